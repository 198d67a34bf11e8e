// The mistakes: cards whose answers can be switched off, and which can be ticked and saved as a table.

// What a spreadsheet would take for a formula, a number, a date or a truth value. cells.py reads the apostrophe away.
const ACTIVE = /^(\s*[=+\-@']|[\t\r\n]|(?=\D*\d)[\d\s.,:/%eE+-]+$|(true|false)$)/i;

const csvCell = (text) => `"${(ACTIVE.test(text) && !/^(0|[1-9]\d{0,8})$/.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;

/** A saved table may lie anywhere, so it names each file from the root, where the page is a file itself. */
function pathOf(source) {
  if (location.protocol !== "file:") return source;
  const address = new URL(`./${source.split("/").map(encodeURIComponent).join("/")}`, location.href);
  return (address.host && `//${address.host}`) + decodeURIComponent(address.pathname).replace(/^\/(?=[A-Za-z]:)/, "");
}

/** The key to the colours. It switches an answer off in the cards and in the panel alike. */
function drawKey(data) {
  const present = new Set(data.cards.flatMap((card) => card.answers.map((said) => said.whose)));
  const classes = document.documentElement.classList;
  const boxes = ["label", "baseline", "candidate"].filter((whose) => present.has(whose)).map((whose) => {
    const change = ({ target }) => {
      classes.toggle(`without-${whose}`, !target.checked);
      for (const box of document.querySelectorAll(`.answers [name=${whose}]`)) box.checked = target.checked;
    };
    const box = element("input", { type: "checkbox", name: whose, checked: !classes.contains(`without-${whose}`), change });
    return element("label", { "data-whose": whose }, box, whose);
  });
  return boxes.length > 0 && element("div", { class: "answers" }, boxes);
}

class Gallery extends CardListing {
  ticked = new Set();
  name = "mistakes";

  mount() {
    this.save = element("button", { type: "button", class: "save", click: () => this.download() });
    this.clear = element("button", { type: "button", class: "clear", click: () => this.untick() }, "Untick all");
    const root = super.mount();
    this.bar.before(element("div", { class: "bar" }, drawKey(this.data), element("span", { class: "pager" }, this.clear, this.save)));
    return root;
  }

  /** The ticked ones, or else all that pass the filters. */
  get chosen() {
    return this.ticked.size ? [...this.ticked].sort((one, other) => one - other) : this.matches;
  }

  drawTick(row) {
    const change = ({ target }) => {
      this.ticked[target.checked ? "add" : "delete"](row);
      for (const box of document.querySelectorAll(`.tick[value="${row}"]`)) box.checked = target.checked;
      this.count();
    };
    const about = { "aria-label": `Tick ${this.data.cards[row].caption[0].text}`, checked: this.ticked.has(row) };
    return element("input", { type: "checkbox", class: "tick", value: row, change, ...about });
  }

  drawCard(row) {
    const figure = super.drawCard(row);
    figure.append(this.drawTick(row));
    return figure;
  }

  draw(size) {
    super.draw(size);
    this.count();
  }

  count() {
    this.save.textContent = `Save ${counted(this.chosen.length)} ${this.ticked.size ? "ticked" : "listed"} as CSV`;
    this.save.disabled = !this.chosen.length;
    this.clear.hidden = !this.ticked.size;
  }

  untick() {
    this.ticked.clear();
    this.draw();
  }

  /** For images that have no file, the table has their ids. */
  table() {
    const cards = this.chosen.map((row) => this.data.cards[row]);
    const hasLabels = cards.some((card) => card.label_cell !== null);
    const rows = cards.map((card) => [card.source ? pathOf(card.source) : card.caption[0].text, card.label_cell ?? ""]);
    const lines = [["file", "label"], ...rows].map((row) => row.slice(0, 1 + hasLabels).map(csvCell).join(","));
    return `\ufeff${lines.join("\r\n")}\r\n`;
  }

  download() {
    const href = URL.createObjectURL(new Blob([this.table()], { type: "text/csv" }));
    element("a", { href, download: "mistakes.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }
}
