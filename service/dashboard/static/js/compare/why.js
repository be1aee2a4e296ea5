// Says in words why an item is where it is, and why a tone is missing.
import { dialog, h, note, table } from "../dom.js";
import { decimal, words } from "../format.js";
import { attributeTable, itemLine } from "../items.js";
import { itemTone } from "../tones.js";

export const WHY_MISSING = {
  no_eligible_item: "no such item is eligible",
  below_floor: "no such item is relevant enough",
  not_diversified: "ranked too low to appear",
  no_place: "the list has no place left",
  capped: "a cap or the list's length keeps it out",
};

function reason(entry, position, list, floor) {
  const { utility_rank: rank, relevance } = entry.explain;
  const tone = words(entry.skin_tone ?? "").toLowerCase();
  const alike = list.slice(0, position - 1).filter((other) => other.skin_tone === entry.skin_tone).length;
  const before = alike ? `${alike} of the ${position - 1} items before it` : "no item before it";
  if (rank === position) return `It stands where its utility puts it, at ${position}.`;
  if (rank < position) {
    const crowded = tone && alike ? ` Its tone, ${tone}, is already on ${before}.` : "";
    return `It moved down from ${rank} to ${position}, as other items were lifted.${crowded}`;
  }
  const moved = `It moved up from ${rank} among the candidates to ${position}`;
  if (!tone || relevance < floor) return `${moved}, as caps or the spread of content ruled out items above it.`;
  return `${moved}. Its tone, ${tone}, is on ${before}, and its relevance clears the floor of ${decimal(floor)}.`;
}

export function explain(entry, item, list, floor, diversified) {
  const position = list.indexOf(entry) + 1;
  const { similarity, relevance, terms, utility_rank: rank } = entry.explain;
  const passedOver = !diversified && rank !== position;
  const figures = [
    ["Cosine similarity", decimal(similarity, 3)],
    ["Relevance", decimal(relevance, 3)],
    ...Object.entries(terms).map(([name, term]) => [`Utility from ${name.replace(":", " ")}`, decimal(term, 3)]),
    ["Utility", decimal(entry.score, 3)],
    ["Rank by utility", rank],
  ];
  dialog(
    `Why it is at position ${position}`,
    itemLine(item, itemTone(item)),
    h(
      "p",
      {},
      passedOver
        ? `It ranks ${rank} by utility; a cap ruled out items above it.`
        : reason(entry, position, list, floor),
    ),
    table(null, figures),
    note("Relevance is 0 for an item picked at random, and 1 for a typical good match."),
    h("details", {}, h("summary", {}, "Attributes"), attributeTable(item)),
  );
}
