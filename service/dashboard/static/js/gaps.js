// Supply gaps: where the catalog has no relevant item of some tone.
import { get, lookUp } from "./api.js";
import { empty, field, h, heading, note, panel, select, table, tile } from "./dom.js";
import { counted, percent, sum, whole, words } from "./format.js";
import { compareLink, isDescriptive, itemLine } from "./items.js";
import { itemTone, toneChip } from "./tones.js";

const chips = (some) => h("span", { class: "chips" }, some);

const MOST_NUMBERS = 12; // distinct values: few enough for sizes, and too few for prices

/** Whether an attribute is worth grouping by, judged on a few items. Hex colours and prices are not. */
function makesGroups(name, sample) {
  const values = sample.map((item) => item.attributes[name]);
  const numbers = new Set(values.filter((value) => typeof value === "number"));
  return numbers.size <= MOST_NUMBERS && !values.some((value) => /^#[0-9a-f]{6}$/i.test(value));
}

function scarcest({ categories }, { tones }) {
  const lacking = (tone) => sum(categories.map(({ missing }) => missing[tone] ?? 0));
  const tone = tones.reduce((most, other) => (lacking(other) > lacking(most) ? other : most));
  return tile("Most often missing", toneChip(tone), `for ${counted(lacking(tone), "item")} of the groups below`);
}

function groups({ grouped_by: grouping, categories }) {
  const row = (group) => [
    group.category ?? (grouping ? "No value" : "All items"),
    chips(Object.entries(group.missing).map(([tone, count]) => toneChip(tone, `${words(tone)} (${whole(count)})`))),
    [
      h("meter", { value: group.items_with_gap, max: group.items, "aria-hidden": "true" }),
      `${whole(group.items_with_gap)} of ${whole(group.items)}`,
    ],
    whole(group.traffic_with_gap),
  ];
  const columns = [words(grouping ?? "group"), "Tones to source", "With a gap", "Requests"];
  const requested = categories.some((group) => Math.round(group.traffic_with_gap) > 0);
  const order = requested ? "The most requested first" : "None of these has been requested lately";
  return panel("What to source", order, table(columns, categories.map(row), "gaps"));
}

function focalItems(found, items) {
  const row = (gap) => [
    h("a", { href: compareLink(gap.id) }, itemLine(items.get(gap.id), itemTone(items.get(gap.id)), gap.category)),
    chips(gap.missing.map((tone) => toneChip(tone))),
    whole(gap.traffic),
  ];
  const rows = found.items.filter((gap) => items.has(gap.id)).map(row);
  const about = `${rows.length < found.items_with_gap ? `The first ${rows.length}. ` : ""}Open one to see its lists`;
  return panel("Items with a gap", about, table(["Item", "Nothing relevant in", "Requests"], rows, "gaps"));
}

export async function gaps({ catalog, query }) {
  const [found, sample] = await Promise.all([
    get("catalog/gaps", { group_by: query.get("by"), limit: 50 }),
    get("catalog/items", { limit: 100 }),
  ]);
  const items = await lookUp(found.items.map((gap) => gap.id));
  const names = catalog.attributes
    .filter((name) => name === found.grouped_by || (isDescriptive(name) && makesGroups(name, sample.items)))
    .map((name) => [name, words(name)]);
  const onchange = ({ target }) => (location.hash = `#/gaps?${new URLSearchParams({ by: target.value })}`);
  const grouping = select([...(found.grouped_by ? [] : [["", "Nothing"]]), ...names], found.grouped_by, { onchange });
  const about =
    "Items for which the catalog has nothing relevant in some tone. Sourcing can mend that; ranking cannot.";
  const none = found.checked
    ? empty("No gaps", note("Every item that was checked has a relevant item of every tone."))
    : empty("Nothing to check", note("No item here has a tone yet. Give some in Label."));
  return [
    heading("Supply gaps", about, names.length > 0 && field("Group by", grouping)),
    !found.complete && h("p", { class: "notice" }, "Time ran out, so only part of the catalog was checked."),
    h(
      "dl",
      { class: "tiles" },
      tile("Items checked", whole(found.checked), `the busiest and a sample, of ${whole(catalog.items)}`),
      tile(
        "With a gap",
        found.checked ? percent(found.items_with_gap / found.checked, 1) : "–",
        found.checked ? counted(found.items_with_gap, "item") : "nothing was checked",
      ),
      found.items_with_gap > 0 && scarcest(found, catalog),
    ),
    found.items_with_gap
      ? h("div", { class: "halves" }, groups(found), focalItems(found, items))
      : h("div", { class: "panel" }, none),
  ];
}
