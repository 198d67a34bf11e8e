// Sorting, filtering and paging, for tables and cards alike. listing.py says what a listing holds.

const PRINTED_ROWS = 100;
const collator = new Intl.Collator("en", { numeric: true });

const columnTitled = (data, title) => data.columns.findIndex((column) => column.title === title);

function compared(first, second, direction) {
  const [one, other] = [first, second].map((value) => (Array.isArray(value) ? (value.at(-1) ?? null) : value));
  if (isMissing(one) || isMissing(other)) return isMissing(one) - isMissing(other); // last in either direction
  const areNumbers = typeof one === "number" && typeof other === "number";
  return direction * (areNumbers ? one - other : collator.compare(String(one), String(other)));
}

class Listing {
  /** `members` are the positions of the rows to list, if not all. A subclass has `drawRows(positions)`. */
  constructor(data, article, size, members) {
    Object.assign(this, { data, article, size, page: 0, order: null, search: "" });
    this.members = members ?? [...data.rows.keys()];
    this.total = members ? members.length : data.total;
    this.filters = [];
    this.body = element("div");
    this.status = element("span", { class: "status", role: "status", tabindex: -1 });
  }

  /** Draws it for the first time, and returns its element. */
  mount(hasControls, ...more) {
    const turn = (label, name, target) => {
      const button = element("button", { type: "button", "aria-label": name, click: () => this.turnTo(target()) }, label);
      return { button, target };
    };
    this.turns = [
      turn("«", "First page", () => 0),
      turn("‹ Back", "Previous page", () => Math.max(0, this.page - 1)),
      turn("Next ›", "Next page", () => Math.min(this.lastPage, this.page + 1)),
      turn("»", "Last page", () => this.lastPage),
    ];
    this.pager = element("span", { class: "pager" }, this.turns.map((each) => each.button));
    const controls = hasControls && element("div", { class: "controls" }, this.makeFilters(), more, this.makeSearch());
    this.bar = element("div", { class: "bar" }, this.status, this.pager);
    this.root = element("div", { class: "listing" }, controls, this.bar, this.body);
    this.refresh();
    return this.root;
  }

  makeFilters() {
    return this.data.columns.map((column, position) => {
      if (!column.filter) return null;
      const values = [...new Set(this.members.flatMap((row) => this.data.rows[row][position]))];
      const choices = values.filter((value) => !isMissing(value)).sort((one, other) => compared(one, other, 1));
      if (values.length < 2) return null;
      const select = element("select", { name: column.fact ?? column.title, change: () => this.changed() });
      select.append(new Option("All", ""), ...choices.map((choice) => new Option("", choice)));
      this.filters.push({ position, column, choices, select });
      return element("label", {}, column.title, select);
    });
  }

  makeSearch() {
    const input = (event) => {
      this.search = event.target.value.trim().toLowerCase();
      this.changed(true);
    };
    this.searchBox = element("input", { type: "search", name: "search", input });
    return element("label", {}, "Search", this.searchBox);
  }

  /** The user has changed a filter. */
  changed() {
    this.refresh();
  }

  sortBy(order) {
    this.order = order;
    this.refresh();
  }

  turnTo(page) {
    this.page = page;
    this.draw();
  }

  get lastPage() {
    return Math.max(0, Math.ceil(this.matches.length / this.size) - 1);
  }

  get activeFilters() {
    return this.filters.filter(({ select }) => select.selectedIndex > 0);
  }

  wordsOf(row) {
    return this.data.rows[row].map((value, position) => cellText(value, this.data.columns[position]));
  }

  found() {
    if (!this.search) return this.members;
    this.texts ??= new Map(this.members.map((row) => [row, this.wordsOf(row).join("\n").toLowerCase()]));
    return this.members.filter((row) => this.texts.get(row).includes(this.search));
  }

  refresh() {
    const { rows } = this.data;
    const found = this.found();
    const passing = (filters) => {
      const wanted = filters.map(({ position, choices, select }) => [position, choices[select.selectedIndex - 1]]);
      return found.filter((row) => wanted.every(([position, value]) => valuesOf(rows[row][position]).includes(value)));
    };
    // A choice's count is what choosing it would show, given the other filters.
    for (const filter of this.filters) {
      const counts = new Map(filter.choices.map((choice) => [choice, 0]));
      for (const row of passing(this.activeFilters.filter((other) => other !== filter))) {
        for (const value of valuesOf(rows[row][filter.position])) counts.set(value, counts.get(value) + 1);
      }
      filter.choices.forEach((choice, at) => {
        filter.select.options[at + 1].text = printable(`${choice} (${counted(counts.get(choice))})`);
      });
    }
    this.matches = passing(this.activeFilters);
    if (this.order) {
      const { position, direction } = this.order;
      this.matches.sort((one, other) => compared(rows[one][position], rows[other][position], direction));
    }
    this.turnTo(0);
  }

  draw(size = this.size) {
    const first = this.matches.length <= size ? 0 : this.page * this.size;
    const shown = this.matches.slice(first, first + size);
    this.drawRows(shown);
    this.status.replaceChildren(...this.describe(first, shown.length));
    this.bar.hidden = !this.searchBox && shown.length === this.total;
    this.pager.hidden = this.lastPage === 0;
    // A disabled button would drop the keyboard's focus.
    for (const { button, target } of this.turns) button.setAttribute("aria-disabled", target() === this.page);
  }

  describe(first, count) {
    const span = count ? `${counted(first + 1)}–${counted(first + count)}` : "0";
    const conditions = this.activeFilters.map(({ column, select }) => `${column.title.toLowerCase()} ${select.value}`);
    if (this.search) conditions.push(`“${this.search}”`);
    if (this.article.page) {
      return [`${count} of ${counted(this.total)}. `, element("a", { href: this.article.page }, "See them all")];
    }
    let words = `${span} of ${counted(this.matches.length)}`;
    if (conditions.length) words += ` with ${conditions.join(", ")}, out of ${counted(this.members.length)}`;
    if (this.total > this.members.length) {
      words += `. This page holds ${counted(this.members.length)} of ${counted(this.total)}: result.json has the rest`;
    }
    return [printable(words)];
  }
}

class TableListing extends Listing {
  constructor(data, article, members) {
    super(data, article, data.folded ? 10 : 25, members);
    [this.layer, this.channel] = ["Layer", "Channel"].map((title) => columnTitled(data, title));
  }

  mount() {
    this.headings = this.data.columns.map((column, position) => {
      const label = heading(column);
      const button = label && element("button", { type: "button", click: () => this.cycleOrder(position) }, label);
      return element("th", { scope: "col", class: column.numeric && "number" }, button);
    });
    this.rows = element("tbody");
    const head = element("thead", {}, element("tr", {}, this.headings));
    this.body.append(element("table", { class: this.data.wide ? "rows wide" : "rows" }, head, this.rows));
    return super.mount(this.members.length > this.size);
  }

  /** Numbers go from the highest first, and text from A. A third press brings back the run's own order. */
  cycleOrder(position) {
    const first = this.data.columns[position].numeric ? -1 : 1;
    const now = this.order?.position === position ? this.order.direction : 0;
    const direction = now ? (now === first ? -first : 0) : first;
    for (const each of this.headings) each.removeAttribute("aria-sort");
    if (direction) this.headings[position].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    this.sortBy(direction ? { position, direction } : null);
  }

  drawRows(shown) {
    const cell = (row, column, position) => {
      const [text, href] = [cellText(row[position], column), this.linkOf(row, position)];
      const attributes = { "data-label": heading(column), class: column.numeric && "number" };
      return element("td", attributes, href ? element("a", { href }, text) : text);
    };
    const line = (row) => element("tr", {}, this.data.columns.map((column, position) => cell(row, column, position)));
    this.rows.replaceChildren(...shown.map((row) => line(this.data.rows[row])));
  }

  linkOf(row, position) {
    const { shows } = this.data.columns[position];
    if (shows) return `#${new URLSearchParams({ [shows]: row[position] })}`;
    if (!Number.isInteger(row[this.layer])) return null;
    if (position === this.layer) return placeAddress(row[this.layer]);
    return position === this.channel && placeAddress(row[this.layer], row[this.channel]);
  }
}
