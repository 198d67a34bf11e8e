// Cards: pictures with a caption.

const CARDS_ON_A_PAGE = { singles: 24, pairs: 12, strips: 6 };

const toned = (words) => words && element("span", { class: words.tone }, words.text);
const captionOf = (card) => card.caption.map((words) => [toned(words), " "]);

function drawPicture(picture, images) {
  const absent = (words) => element("div", { class: "absent" }, words);
  const error = (event) => event.target.replaceWith(absent(`Open this page in its run folder to see ${picture.file}`));
  const source = Object.hasOwn(images, picture.file) && images[picture.file];
  const load = ({ target }) => target.classList.toggle("photo", target.naturalWidth > 100);
  return element(
    "div",
    { class: "picture" },
    picture.titles.length > 0 && element("div", { class: "titles" }, picture.titles.map((each) => element("span", {}, each))),
    source ? element("img", { load, error, src: source, alt: picture.description }) : absent(`${picture.file} is missing`),
    toned(picture.label),
    picture.note && element("small", {}, picture.note),
  );
}

function drawStrip(card, images) {
  if (!card.pictures.length) return element("div", { class: "absent" }, "No picture was kept");
  return element("div", { class: "strip" }, card.pictures.map((picture) => drawPicture(picture, images)));
}

class CardListing extends Listing {
  constructor(data, article, members) {
    super(data, article, CARDS_ON_A_PAGE[data.layout], members);
    [this.layer, this.channel] = ["Layer", "Channel"].map((title) => columnTitled(data, title));
    this.pictured = this.members.filter((row) => data.cards[row].pictures.length).length;
  }

  mount() {
    this.body.className = `cards ${this.data.layout}`;
    return super.mount(!this.article.page && this.members.length > 1, this.makeOrders());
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
    return [...super.wordsOf(row), ...card.caption.map((words) => words.text), ...labels, card.note];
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
    const caption = element("figcaption", {}, open, card.note && element("small", {}, card.note));
    return element("figure", {}, drawStrip(card, this.article.images), caption);
  }

  open(row) {
    const facts = this.data.rows[row];
    const isMap = !this.article.page && Number.isInteger(facts[this.layer]) && Number.isInteger(facts[this.channel]);
    if (isMap) location.hash = placeAddress(facts[this.layer], facts[this.channel]);
    else showCard(this.data, row, this.article);
  }
}
