// Fills the page's sections, and follows the addresses #layer=3, #map=3:12 and #FACT=VALUE.

const articles = JSON.parse(document.getElementById("listings").textContent);
const listings = articles.flatMap((article) =>
  Object.entries(article.sections).map(([id, data]) => {
    const listing = data.cards ? new CardListing(data, article) : new TableListing(data, article);
    document.getElementById(id).querySelector(".unscripted").replaceWith(listing.mount());
    return listing;
  }),
);

/** Without this, a link to the address that the page already has would do nothing. */
function forgetAddress() {
  if (location.hash) history.replaceState(null, "", location.href.split("#")[0]);
}

function follow() {
  const [name, value] = [...new URLSearchParams(location.hash.slice(1))][0] ?? [];
  const gallery = listings.find(({ data }) => data.columns.some((column) => name && column.fact === name));
  if (name === "layer") showLayer(articles[0], Number(value));
  else if (name === "map") showMap(articles[0], ...value.split(":").map(Number));
  else if (gallery) {
    gallery.showOnly(name, value);
    gallery.root.closest("section").scrollIntoView();
    gallery.status.focus({ preventScroll: true });
    forgetAddress();
  } else panel.close();
}

const tables = listings.filter(({ data }) => !data.cards);
addEventListener("beforeprint", () => tables.forEach((table) => table.draw(PRINTED_ROWS)));
addEventListener("afterprint", () => tables.forEach((table) => table.draw()));
addEventListener("hashchange", follow);
panel.addEventListener("close", () => panel.open || forgetAddress());
panel.addEventListener("click", (event) => event.target === panel && panel.close());
follow();
document.documentElement.classList.add("scripted");
