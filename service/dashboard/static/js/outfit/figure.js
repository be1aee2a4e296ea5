// Draws an item from its category, pattern, colour and tone.
//
// Figures have no face. Hair, build and pose come from the id alone, so they are independent of the tone.
// An item that shows no person hangs on a hanger, and one that is not labelled is on a grey mannequin.
import { svg } from "../dom.js";
import { showsNoPerson, toneColor } from "../tones.js";
import { fabric, isPattern } from "./fabrics.js";
import { GARMENTS } from "./garments.js";
import { dot, EDGE, flipped, line, mixed, pair, shape, symmetric } from "./shapes.js";

const HAIR = "#241c1c";
const ARM_DOWN = { d: "M9 47.5Q16 47 18 55L21.5 72L23.5 89", hand: [23.8, 91.5] };
const ARM_ON_HIP = { d: "M9 47.5Q16 47 19.5 54L27 68L18.5 80", hand: [17, 82] };
const PARTED = "M-10.6 26Q-12 11.5 0 11.5Q12 11.5 10.6 26Q9 19.5 3.5 17Q-3 22 -10.6 26Z";
const SWEPT = symmetric("0 11.6, 11.6 11.6 10.4 26, 8.5 17.6 0 17.2");
const curls = (radius, size, y) =>
  [-3, -2, -1, 0, 1, 2, 3].map((at) => dot(radius * Math.sin(at * 0.6), y - radius * Math.cos(at * 0.6), size, HAIR));

// Each hairstyle gives what lies behind the head, and the hairline.
const HAIRSTYLES = [
  () => [shape(symmetric("0 10.5, 13.5 10.5 13.5 27, 14.5 38 9 38.5, 0 38.5"), HAIR), PARTED],
  () => [dot(0, 9.5, 5.4, HAIR), SWEPT],
  () => [curls(10, 5.8, 23), SWEPT],
  () => [shape(symmetric("0 10.5, 13 10.5 13 27, 13 38 15 48, 0 50"), HAIR), PARTED],
  () => [curls(9, 3.3, 22), SWEPT],
];
const named = (item, attribute) => String(item.attributes[attribute]).toLowerCase();

export const canDraw = (item, color) =>
  Boolean(color) && Object.hasOwn(GARMENTS, named(item, "category")) && isPattern(named(item, "pattern"));

export function outfit(item, color) {
  const { tile, paint } = fabric(named(item, "pattern"), color);
  const garment = GARMENTS[named(item, "category")](paint, mixed(color, 76, "#14161a"));
  return svg(
    "svg",
    { viewBox: "-60 0 120 150", class: "outfit", style: { background: mixed(color, 6, "#f3f4f7") } },
    tile,
    showsNoPerson(item) ? hung(garment, paint) : worn(garment, paint, item),
  );
}

function sleeve(arm, garment, paint) {
  const covering = (share) => ({ pathLength: 1, "stroke-dasharray": `${share} 2`, "stroke-linecap": "butt" });
  return [
    line(arm.d, EDGE.stroke, 9.2, covering(garment.sleeve + 0.008)),
    line(arm.d, garment.sleeveColor ?? paint, 8.2, covering(garment.sleeve)),
  ];
}

function worn(garment, paint, item) {
  const luck = [...item.id].reduce((hash, letter) => Math.imul(hash ^ letter.codePointAt(0), 16777619) >>> 0, 7) >>> 4;
  const skin = toneColor(item.skin_tone);
  const shade = mixed(skin, 86, "#2a1408");
  const limb = (d, width) => [line(d, shade, width + 0.8), line(d, skin, width)];
  const arm = (pose) => [limb(`${pose.d}L${pose.hand.join(" ")}`, 5), sleeve(pose, garment, paint)];
  const [behind, hairline] = item.skin_tone ? HAIRSTYLES[luck % HAIRSTYLES.length]() : [];
  const build = [1, 1.12, 1.26][(luck >> 5) % 3];
  return svg(
    "g",
    { transform: (luck >> 9) % 2 ? "scale(-1 1)" : null },
    svg("ellipse", { cy: 143.5, rx: 25, ry: 2.6, fill: "#1b212914" }),
    behind,
    svg(
      "g",
      { transform: `scale(${build} 1)` },
      pair(shape("M1.5 90H13.5Q13 108 11.2 116Q11.4 124 9.2 139H5Q3.4 124 4 116Z", skin)),
      pair(shape("M4.6 137.5Q7 139.5 9.6 137.5Q14 141 13 143.4H4.4Z", "#2c2f38")),
      arm((luck >> 11) % 2 ? ARM_ON_HIP : ARM_DOWN),
      flipped(arm(ARM_DOWN)),
      shape(symmetric("0 32, 3.7 32, 3.7 40, 4.5 42.5 11 44.5, 11 62, 0 62"), skin, {}),
      garment.under,
      garment.body,
    ),
    shape("M-3.8 34H3.8V38Q0 41 -3.8 38Z", shade, {}),
    svg("ellipse", { cy: 25, rx: 9.8, ry: 11.8, fill: skin, ...EDGE }),
    hairline && shape(hairline, HAIR, {}),
  );
}

function hung(garment, paint) {
  const worn = !garment.sleeveColor; // from the shoulders, and not from the waist
  const top = worn ? 41 : 67;
  const hook = line(`M0 ${top}v-5q4.5 -2 4 -6a4 4 0 0 0 -8 0`, "#7d8490", 1.2);
  const bar = line(worn ? "M-14 47L0 40.5L14 47" : "M-15 68H15M-9 68v4M9 68v4", "#b58c5f", 2.4);
  const sleeves = worn && pair(svg("g", {}, sleeve(ARM_DOWN, garment, paint)));
  const middle = 76 + (garment.lift ?? 0);
  return svg(
    "g",
    { transform: `translate(0 75) scale(1.15) translate(0 ${-middle})` },
    hook,
    bar,
    sleeves,
    garment.body,
  );
}
