// Cards: pictures with a caption.

const CARDS_ON_A_PAGE = { singles: 24, pairs: 12, strips: 6 };

const toned = (words) => words && element("span", { class: words.tone }, words.text);
const captionOf = (card) => card.caption.map((words) => [toned(words), " "]);

/** The original photo's address, if a browser can show it. */
function originalOf(card) {
  const isPhoto = /\.(jpe?g|png|webp|bmp|gif|avif)$/i.test(card.source ?? "");
  return isPhoto && `./${card.source.split("/").map(encodeURIComponent).join("/")}`;
}

/** `sources` are tried in turn. `over` lies on the picture. */
function drawPicture(picture, sources, over) {
  const absent = (words) => element("div", { class: "absent" }, words);
  const error = ({ target }) => {
    if (sources.length) target.src = sources.shift();
    else target.parentNode.replaceWith(absent(`Open this page in its run folder to see ${picture.file}`));
  };
  const load = ({ target }) => target.classList.toggle("photo", target.naturalWidth > 100);
  const image = sources.length > 0 && element("img", { load, error, src: sources.shift(), alt: picture.description });
  return element(
    "div",
    { class: `picture ${picture.whose}` },
    picture.titles.length > 0 && element("div", { class: "titles" }, picture.titles.map((each) => element("span", {}, each))),
    image ? element("div", { class: "frame" }, image, over) : absent(`${picture.file} is missing`),
    toned(picture.label),
    picture.note && element("small", {}, picture.note),
  );
}

/** Each answer's lines in its own colour, with their captions. */
function drawStrokes(card) {
  return card.answers.filter((said) => said.strokes.length).map(({ whose, strokes }) => {
    const lines = strokes.map(({ points }) => {
      const isDot = !points.includes(" ");
      return element("polyline", { points: isDot ? `${points} ${points}` : points, class: isDot && "dot" });
    });
    const captions = strokes.filter((each) => each.caption).map(({ points, caption }) => {
      const [x, y] = points.split(" ")[0].split(",").map((each) => Math.min(Math.max(each / 10, 0), 92));
      return element("span", { style: `left: ${Math.min(x, 75)}%; top: ${y}%` }, caption);
    });
    return element("div", { class: `strokes ${whose}` }, element("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" }, lines), captions);
  });
}

function drawStrip(card, images, isLarge) {
  const original = originalOf(card);
  const stand = original && { file: card.source, description: card.source, titles: [], whose: "" };
  const pictures = card.pictures.length ? card.pictures : [stand].filter(Boolean);
  if (!pictures.length) return element("div", { class: "absent" }, "No picture was kept");
  const addressOf = ({ file }) => Object.hasOwn(images, file) && images[file];
  const drawn = pictures.map((picture, at) => {
    const sources = [!at && (isLarge || picture === stand) && original, addressOf(picture)].filter(Boolean);
    const under = isLarge && picture.is_map && element("img", { class: "under", src: addressOf(pictures[0]), alt: "" });
    return drawPicture(picture, sources, at ? under : drawStrokes(card));
  });
  return element("div", { class: "strip" }, drawn);
}

function drawAnswers(card) {
  const line = ({ whose, words }) => words && element("div", { class: `said ${whose}` }, element("i", {}, `${whose} `), words);
  return card.answers.map(line);
}

class CardListing extends Listing {
  constructor(data, article, members) {
    super(data, article, CARDS_ON_A_PAGE[data.layout], members);
    [this.layer, this.channel] = ["Layer", "Channel"].map((title) => columnTitled(data, title));
    this.pictured = this.members.filter((row) => data.cards[row].pictures.length).length;
  }

  mount() {
    this.body.className = `cards ${this.data.layout}`;
    return super.mount(!this.article.page && this.members.length > (this.data.columns.length ? 1 : this.size), this.makeOrders());
  }

  makeOrders() {
    const orders = [null];
    const select = element("select", { name: "order", change: () => this.sortBy(orders[select.selectedIndex]) });
    select.append(new Option("As listed", ""));
    this.data.columns.forEach((column, position) => {
      if (!column.numeric || position === this.channel) return;
      for (const [direction, words] of [[-1, "highest"], [1, "lowest"]]) {
        orders.push({ position, direction });
        select.append(new Option(`${column.title}, ${words} first`, `${column.fact} ${words}`));
      }
    });
    return orders.length > 1 && element("label", {}, "Order", select);
  }

  wordsOf(row) {
    const card = this.data.cards[row];
    const labels = card.pictures.map((picture) => picture.label?.text ?? "");
    const answers = card.answers.map((said) => said.words);
    return [...super.wordsOf(row), ...card.caption.map((words) => words.text), ...labels, ...answers, card.note];
  }

  describe(first, count) {
    const all = this.members.length;
    const cut = this.pictured < all ? `. Pictures were kept for ${counted(this.pictured)} of ${counted(all)}` : "";
    return [...super.describe(first, count), cut];
  }

  drawRows(shown) {
    this.body.replaceChildren(...shown.map((row) => this.drawCard(row)));
  }

  drawCard(row) {
    const card = this.data.cards[row];
    const open = element("button", { type: "button", class: "open", click: () => this.open(row) }, captionOf(card));
    const caption = element("figcaption", {}, drawAnswers(card), open, card.note && element("small", {}, card.note));
    return element("figure", {}, drawStrip(card, this.article.images), caption);
  }

  open(row) {
    const facts = this.data.rows[row];
    const isMap = !this.article.page && Number.isInteger(facts[this.layer]) && Number.isInteger(facts[this.channel]);
    go(isMap ? placeAddress(facts[this.layer], facts[this.channel]) : this.address(row));
  }

  changed(isTyping) {
    this.refresh();
    history[isTyping ? "replaceState" : "pushState"](null, "", this.address());
  }

  /** Its filters, and the card that is open. */
  address(row) {
    const parts = [["list", this.name], ...this.activeFilters.map(({ select }) => [select.name, select.value])];
    if (this.search) parts.push(["search", this.search]);
    if (row !== undefined) parts.push(["open", row]);
    return `#${new URLSearchParams(parts)}`;
  }

  /** The way back from `address`. A value that no card has shows none. */
  restore(parts) {
    const before = this.address();
    const strays = this.data.columns.flatMap(({ fact }, position) => {
      const has = (row) => valuesOf(this.data.rows[row][position]).map(String).includes(parts.get(fact));
      return parts.has(fact) && !this.members.some(has) ? [parts.get(fact)] : [];
    });
    for (const { select } of this.filters) select.value = parts.get(select.name) ?? "";
    for (const { select } of this.filters) select.selectedIndex = Math.max(select.selectedIndex, 0);
    this.isEmptied = strays.length > 0;
    this.search = parts.get("search") ?? "";
    if (this.searchBox) this.searchBox.value = this.search;
    if (before !== this.address() || this.isEmptied || !this.matches.length) this.refresh();
    this.isEmptied = false;
    const row = Number(parts.get("open") ?? NaN);
    if (this.matches.includes(row)) this.turnTo(Math.floor(this.matches.indexOf(row) / this.size));
    return this.data.cards[row] ? row : undefined;
  }

  found() {
    return this.isEmptied ? [] : super.found();
  }
}
