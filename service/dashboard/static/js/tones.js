// The catalog's tone ranges, always in words as well as colour.
import { h } from "./dom.js";
import { words } from "./format.js";

const RAMP = [
  [243, 214, 190],
  [214, 161, 118],
  [160, 106, 66],
  [94, 59, 39],
];
const NO_TONE = "#c9ced6";
let names = [];

export const useTones = (tones) => (names = tones);

/** The ranges, however many, are spread evenly from light to dark. */
export function toneColor(tone) {
  if (!names.includes(tone)) return NO_TONE;
  const place = (names.indexOf(tone) / (names.length - 1)) * (RAMP.length - 1);
  const [from, to] = [RAMP[Math.floor(place)], RAMP[Math.ceil(place)]];
  return `rgb(${from.map((level, at) => Math.round(level + (to[at] - level) * (place % 1))).join(" ")})`;
}

export const toneChip = (tone, text = tone ? words(tone) : "No tone") =>
  h("span", { class: "tone" }, h("i", { style: { background: toneColor(tone) } }), text);

export const showsNoPerson = (item) => !item.skin_tone && Boolean(item.skin_tone_label);

export const whyNoTone = (item) => (showsNoPerson(item) ? "No person" : "Not labelled");

export const itemTone = (item) => toneChip(item.skin_tone, item.skin_tone ? undefined : whyNoTone(item));

/** A stacked bar of [tone, amount] pairs, with its figures beneath it. A third element renames the tone. */
export function toneBar(amounts, written) {
  const part = ([tone, amount]) => h("i", { style: { flexGrow: amount * 1000, background: toneColor(tone) } });
  const entry = ([tone, amount, text]) =>
    h("li", { class: amount ? null : "absent" }, toneChip(tone, text), " ", h("b", {}, written(amount, tone)));
  return h(
    "div",
    { class: "tone-bar" },
    h("div", { "aria-hidden": "true" }, amounts.filter(([, amount]) => amount).map(part)),
    h("ul", {}, amounts.map(entry)),
  );
}
