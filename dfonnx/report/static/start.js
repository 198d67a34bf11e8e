// Fills the page's sections, and follows the address: #layer=3, #map=3:12, or #list=NAME&FACT=VALUE&search=TEXT&open=ROW.

const articles = JSON.parse(document.getElementById("listings").textContent);
const listings = articles.flatMap((article) =>
  Object.entries(article.sections).map(([id, data]) => {
    const listing = new (data.is_gallery ? Gallery : data.cards ? CardListing : TableListing)(data, article);
    listing.name ??= id;
    document.getElementById(id).querySelector(".unscripted").replaceWith(listing.mount());
    return listing;
  }),
);
const [galleries, tables] = [true, false].map((wanted) => listings.filter(({ data }) => Boolean(data.cards) === wanted));

/** Back undoes it, unless it `replaces` the last step. */
function go(address, replaces) {
  history[replaces ? "replaceState" : "pushState"](null, "", address || location.href.split("#")[0]);
  follow(false);
}

/** An address without a list's name is for the mistakes, or else for the first cards that have its fact. */
function listingOf(parts) {
  const [first] = parts.keys();
  if (parts.has("list")) return galleries.find(({ name }) => name === parts.get("list"));
  const fitting = galleries.filter(({ data }) => data.columns.some(({ fact }) => first && fact === first));
  return fitting.find(({ data }) => data.is_gallery) ?? fitting[0];
}

function follow(scrolls) {
  const parts = new URLSearchParams(location.hash.slice(1));
  if (parts.has("layer")) return showLayer(articles[0], Number(parts.get("layer")));
  if (parts.has("map")) return showMap(articles[0], ...parts.get("map").split(":").map(Number));
  const listing = listingOf(parts);
  for (const other of galleries) if (other !== listing) other.restore(new URLSearchParams());
  const row = listing?.restore(parts);
  if (listing && scrolls) listing.root.closest("section").scrollIntoView();
  if (row !== undefined) return showCard(listing, row);
  panel.close();
  if (listing && scrolls) listing.status.focus({ preventScroll: true });
}

/** The user has closed the panel, so the address must no longer open it. */
function leavePanel() {
  const parts = new URLSearchParams(location.hash.slice(1));
  if (panel.open || !["open", "layer", "map"].some((name) => parts.has(name))) return;
  history.pushState(null, "", parts.has("open") ? listingOf(parts).address() : location.href.split("#")[0]);
}

addEventListener("beforeprint", () => tables.forEach((table) => table.draw(PRINTED_ROWS)));
addEventListener("afterprint", () => tables.forEach((table) => table.draw()));
addEventListener("popstate", () => follow(true));
panel.addEventListener("close", leavePanel);
panel.addEventListener("click", (event) => event.target === panel && panel.close());
panel.addEventListener("keydown", ({ key, altKey }) => {
  if (!altKey && key.startsWith("Arrow")) panel.querySelector(`[data-key=${key}]`)?.click();
});
follow(true);
document.documentElement.classList.add("scripted");
