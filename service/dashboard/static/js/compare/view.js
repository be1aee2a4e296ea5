// Compare: an item's utility list beside its diversified one.
import { get, lookUp, post } from "../api.js";
import { debounced, dialog, empty, fill, h, newest, note, problem } from "../dom.js";
import { percent } from "../format.js";
import { attributeTable } from "../items.js";
import { areUpright, picture } from "../picture.js";
import { itemTone } from "../tones.js";
import { dial, filters, listChoices, toneChoices } from "./controls.js";
import { isToneless, keptPictures, list, meanRelevance } from "./list.js";
import { anySeed, searchBox } from "./search.js";
import { curlOf, linkTo, readState, requestOf } from "./state.js";

async function someItem(seed) {
  const { items } = await get("catalog/items", { seed });
  return (items.find((item) => item.skin_tone) ?? items[0])?.id;
}

async function fetchLists(state) {
  const request = { ...requestOf(state), explain: true, preview: true };
  const lists = await Promise.all([
    post("related-items", { ...request, policy: "utility" }),
    post("related-items", request),
  ]);
  return [...lists, await lookUp([state.item, ...lists.flatMap(({ items }) => items.map((entry) => entry.id))])];
}

const idsOf = ({ items }) => JSON.stringify(items.map((entry) => entry.id));

const nothingToSpread = (same) =>
  h(
    "p",
    { class: "notice" },
    same ? "The lists are the same because no" : "No",
    " eligible item has a skin tone. To have tones to spread, ",
    h("a", { href: "#/label" }, "give some in Label"),
    ".",
  );

async function showCurl(state) {
  const command = curlOf(state);
  const status = h("p", { class: "note", role: "status" });
  dialog("This request as curl", h("pre", { tabindex: 0 }, command), status);
  try {
    await navigator.clipboard.writeText(command);
    fill(status, "Copied. Unlike browsing here, running it counts as traffic.");
  } catch {
    fill(status, "The browser keeps the clipboard from this page; select the command to copy it.");
  }
}

export async function compare({ catalog, query, signal }) {
  const state = readState(query, catalog);
  state.item ??= await someItem(0);
  if (!state.item) return empty("The catalog is empty", note("Add items with PUT /items, or run evenrank build."));

  const link = (item) => linkTo({ ...state, item });
  const page = { catalog, items: new Map(), link, picture: keptPictures() };
  const focal = h("section", { class: "focal", "aria-label": "Focal item" });
  const lists = h("div", { class: "lists" });
  const summary = h("p", { class: "hidden", role: "status" });
  const latest = newest(fetchLists);

  async function refresh() {
    if (signal.aborted) return;
    history.replaceState(null, "", linkTo(state));
    try {
      const [utility, diversified, items] = await latest(state);
      page.items = items;
      const [item, kept] = [items.get(state.item), meanRelevance(diversified) / meanRelevance(utility)];
      const about = meanRelevance(utility) > 0 ? `Keeps ${percent(kept, 1)} of the relevance` : "Spread over tones";
      root.classList.toggle("upright", areUpright([...items.values()]));
      if (item && !focal.hasChildNodes()) describe(item);
      fill(
        lists,
        isToneless(diversified) && nothingToSpread(idsOf(utility) === idsOf(diversified)),
        list("By utility", "The nearest items, best first", utility, page),
        list(
          "Diversified",
          diversified.policy === "utility" ? "Outside the ranking trigger" : about,
          diversified,
          page,
          utility,
        ),
      );
      fill(summary, `The diversified list has ${lists.lastChild.querySelector(".badge").textContent}. ${about}.`);
    } catch (error) {
      fill(lists, problem(error));
    }
  }

  function describe(item) {
    const attributes = h("details", {}, h("summary", {}, "Attributes"), attributeTable(item));
    fill(focal, picture(item), h("div", {}, note("Related to"), h("h1", {}, item.title), itemTone(item)), attributes);
  }

  const changed = debounced(refresh, 40);
  const go = (item) => (location.hash = link(item));
  const shuffle = () => someItem(anySeed()).then(go, (error) => fill(lists, problem(error)));
  const root = h(
    "div",
    { class: "compare" },
    h(
      "div",
      { class: "toolbar" },
      searchBox(catalog, go, signal),
      h("button", { onclick: shuffle }, "Random item"),
      h("button", { onclick: () => showCurl(state) }, "Copy as curl"),
    ),
    h(
      "aside",
      { class: "panel" },
      focal,
      dial(state, changed),
      h(
        "details",
        { class: "more", open: matchMedia("(min-width: 1000px)").matches },
        h("summary", {}, "Tones, filters and policy"),
        toneChoices(state, catalog, changed),
        filters(state, catalog, () => [...page.items.values()], changed),
        listChoices(state, changed),
      ),
    ),
    lists,
    summary,
  );
  await refresh();
  return root;
}
