// One of the two lists: its tones, its relevance and its cards.
import { empty, h, note } from "../dom.js";
import { decimal, sum } from "../format.js";
import { picture } from "../picture.js";
import { itemTone, toneBar, toneChip, whyNoTone } from "../tones.js";
import { explain, WHY_MISSING } from "./why.js";

export const meanRelevance = ({ items }) => sum(items.map((entry) => entry.explain.relevance)) / items.length;

const reasonsOf = (answer) => Object.entries(answer.missing_tones).filter(([, why]) => why !== "not_requested");

/** Whether no eligible item has a tone. */
export const isToneless = (answer) =>
  answer.items.length > 0 &&
  answer.items.every((entry) => !entry.skin_tone) &&
  reasonsOf(answer).every(([, why]) => why === "no_eligible_item");

/** `page` has the catalog, the items by id, and `link`. The diversified list gets the utility list as `baseline`. */
export function list(title, about, answer, page, baseline = null) {
  const { catalog, items } = page;
  const entries = answer.items;
  const counts = catalog.tones.map((tone) => [tone, entries.filter((entry) => entry.skin_tone === tone).length]);
  const coverage = (shown, where = "") => {
    const covered = catalog.tones.filter((tone) => shown.some((entry) => entry.skin_tone === tone)).length;
    const kind = covered === catalog.tones.length ? "good" : "";
    return h("span", { class: `badge ${kind}` }, `${covered} of ${catalog.tones.length} tones${where}`);
  };
  const screen = catalog.first_screen;
  const kinds = entries.filter((entry) => !entry.skin_tone).map((entry) => whyNoTone(items.get(entry.id) ?? entry));
  const others = [...new Set(kinds)].sort().map((text) => [null, kinds.filter((kind) => kind === text).length, text]);
  const missing = isToneless(answer) ? [] : reasonsOf(answer);
  const before = baseline && new Set(baseline.items.map((entry) => entry.id));
  const isLifted = (entry) => Boolean(before) && !before.has(entry.id);
  const arrow = h("span", { class: "lifted" }, "↑");

  function card(entry, at) {
    const item = items.get(entry.id);
    if (!item) return null; // deleted a moment ago
    const onclick = () => explain(entry, item, entries, catalog.floor, baseline !== null);
    return h(
      "li",
      { class: "card", "data-id": item.id },
      h(
        "a",
        { href: page.link(item.id), title: item.title },
        page.picture(item, title),
        h("span", { class: "title" }, item.title),
      ),
      itemTone(item),
      isLifted(entry) && h("span", { class: "lifted", role: "img", "aria-label": "Not in the utility list" }, "↑"),
      h(
        "button",
        { class: "why", "aria-label": `Why is ${item.title} at position ${at + 1}?`, onclick },
        at + 1,
        h("span", {}, "Why?"),
      ),
    );
  }

  return h(
    "section",
    { class: "panel list", "aria-label": title },
    h(
      "header",
      {},
      h("div", {}, h("h2", {}, title), note(about)),
      h(
        "div",
        { class: "scores" },
        coverage(entries),
        entries.length > 0 && note(`Relevance ${decimal(meanRelevance(answer))}`),
      ),
    ),
    h(
      "div",
      {},
      entries.length > screen &&
        h("p", { class: "first-screen" }, coverage(entries.slice(0, screen), ` in the first ${screen}`)),
      toneBar([...counts, ...others], String),
    ),
    entries.length
      ? h("ol", { class: "cards" }, entries.map(card))
      : empty("No item is eligible", note("Remove a filter, or choose more tones.")),
    h(
      "ul",
      { class: "missing" },
      missing.map(([tone, why]) => h("li", {}, toneChip(tone), ` is missing: ${WHY_MISSING[why] ?? why}.`)),
      entries.some(isLifted) && h("li", {}, arrow, " Lifted into the list. Press an item's number to see why."),
    ),
  );
}

/** Keeps each list's pictures between redraws, so that they do not flicker as the dial moves. */
export function keptPictures() {
  const kept = new Map();
  return (item, owner) => {
    const key = `${owner} ${item.skin_tone_label} ${item.id}`;
    return kept.get(key) ?? kept.set(key, picture(item)).get(key);
  };
}
