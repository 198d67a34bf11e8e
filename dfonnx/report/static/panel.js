// The panel that opens one card, or gathers all that the page's listings hold of one layer or map.

const panel = document.querySelector("dialog");

const placeAddress = (layer, channel) => (channel === undefined ? `#layer=${layer}` : `#map=${layer}:${channel}`);

function showPanel(title, links, ...content) {
  const close = element("button", { type: "button", class: "close", click: () => panel.close() }, "Close");
  const top = element("div", { class: "top" }, element("h2", { id: "panel-title" }, title), close);
  const nearby = links.some(Boolean) && element("div", { class: "nearby" }, links);
  panel.replaceChildren(element("div", {}, top, nearby, content));
  if (!panel.open) panel.showModal();
  close.focus();
}

function drawFacts(data, row, left = []) {
  const facts = data.columns.map((column, position) => {
    const value = data.rows[row][position];
    if (isMissing(value) || left.includes(column.title)) return null;
    return element("div", {}, element("dt", {}, heading(column)), element("dd", {}, cellText(value, column)));
  });
  return element("dl", { class: "facts" }, facts);
}

function drawLarge(card, article, caption) {
  const note = card.note && element("small", {}, card.note);
  const change = ({ target }) => figure.classList.toggle("laid", target.checked);
  const box = element("label", {}, element("input", { type: "checkbox", name: "laid", change }), "Lay the maps over the image");
  const words = element("figcaption", {}, drawAnswers(card), caption, note, card.pictures.some((each) => each.is_map) && box);
  const figure = element("figure", { class: "large" }, drawStrip(card, article.images, true), words);
  return figure;
}

/** With the way to the cards before and after it, among those that pass the filters. */
function showCard(listing, row) {
  const { data, article, matches } = listing;
  const [card, at] = [data.cards[row], matches.indexOf(row)];
  const step = (by, key, words) => {
    const click = () => go(listing.address(matches[at + by]), true);
    return at >= 0 && at + by in matches && element("button", { type: "button", class: "close", "data-key": key, click }, words);
  };
  const place = at >= 0 && element("span", { class: "place" }, `${counted(at + 1)} of ${counted(matches.length)}`);
  const own = data.is_gallery ? [element("label", {}, listing.drawTick(row), "Tick"), drawKey(data)] : [];
  const links = [step(-1, "ArrowLeft", "‹ Back"), place, step(1, "ArrowRight", "Next ›"), ...own];
  showPanel(captionOf(card).flat(), links, drawLarge(card, article), drawFacts(data, row));
}

/** Each listing that has rows about this layer, or about this one map of it, with those rows. */
function mentions(article, layer, channel) {
  return Object.values(article.sections).flatMap((data) => {
    const [layers, channels] = ["Layer", "Channel"].map((title) => columnTitled(data, title));
    const isAbout = (row) => row[layers] === layer && (channel === undefined || row[channels] === channel);
    const rows = layers < 0 ? [] : [...data.rows.keys()].filter((row) => isAbout(data.rows[row]));
    return rows.length ? [{ data, rows, ofMaps: channels >= 0 }] : [];
  });
}

function showLayer(article, layer) {
  const found = mentions(article, layer);
  if (!found.length) return;
  const content = found.map(({ data, rows, ofMaps }) => {
    if (data.cards) return rows.map((row) => drawLarge(data.cards[row], article, captionOf(data.cards[row])));
    if (!ofMaps) return rows.map((row) => drawFacts(data, row, ["Layer"]));
    return [element("h3", {}, "Its maps"), new TableListing(data, article, rows).mount()];
  });
  const link = (other, words) => mentions(article, other).length > 0 && element("a", { href: placeAddress(other) }, words);
  const links = [link(layer - 1, `‹ Layer ${layer - 1}`), link(layer + 1, `Layer ${layer + 1} ›`)];
  const isSummary = (_, at) => !found[at].ofMaps;
  showPanel(`Layer ${layer}`, links, ...content.filter(isSummary), ...content.filter((...each) => !isSummary(...each)));
}

function showMap(article, layer, channel) {
  const found = mentions(article, layer, channel);
  if (!found.length) return;
  const [cards, tables] = [true, false].map((wanted) => found.filter(({ data }) => Boolean(data.cards) === wanted));
  const facts = (tables.length ? tables : cards).map(({ data, rows }) => drawFacts(data, rows[0], ["Layer", "Channel"]));
  const pictures = cards.map(({ data, rows }) => drawLarge(data.cards[rows[0]], article));
  const pictured = mentions(article, layer).some(({ data }) => data.cards);
  const absent = !cards.length && pictured && element("p", { class: "note" }, "Only the layer's worst maps have pictures.");
  const links = [element("a", { href: placeAddress(layer) }, `All of layer ${layer}`)];
  showPanel(`Layer ${layer}, channel ${channel}`, links, ...facts, ...pictures, absent);
}
