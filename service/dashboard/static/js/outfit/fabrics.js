// A pattern in a colour, as an SVG paint.
import { svg } from "../dom.js";
import { dot } from "./shapes.js";

const band = (x, y, width, height, fill, opacity) => svg("rect", { x, y, width, height, fill, opacity });

const flower = (x, y, ink) => [
  [0, 1, 2, 3, 4].map((petal) => dot(x + 1.6 * Math.sin(petal * 1.257), y - 1.6 * Math.cos(petal * 1.257), 1.05, ink)),
  dot(x, y, 0.8, "#e9b949"),
];

// Each pattern gives the size of its square tile, and the shapes on the tile.
const PATTERNS = {
  plain: () => [8, []],
  stripes: (ink) => [5.5, band(0, 0, 5.5, 1.7, ink, 0.85)],
  dots: (ink) => [8, [dot(2, 2, 1.15, ink), dot(6, 6, 1.15, ink)]],
  checks: (ink) => [8, [band(0, 0, 8, 3.2, ink, 0.28), band(2.4, 0, 3.2, 8, ink, 0.28)]],
  floral: (ink) => [
    15,
    [flower(3.7, 3.7, ink), flower(11.2, 11.2, ink), dot(11, 3.5, 0.6, ink), dot(3.5, 11, 0.6, ink)],
  ],
};
let made = 0;

export const isPattern = (name) => Object.hasOwn(PATTERNS, name);

export function fabric(pattern, color) {
  // Dark on pale cloth, and white on the rest.
  const ink = `oklch(from ${color} clamp(0.45, (0.86 - l) * 1000, 0.97) 0.015 h)`;
  const [side, marks] = PATTERNS[pattern](ink);
  const id = `fabric-${made++}`;
  const tile = svg(
    "pattern",
    { id, width: side, height: side, patternUnits: "userSpaceOnUse" },
    band(-1, -1, 20, 20, color, 1),
    marks,
  );
  return { tile, paint: pattern === "plain" ? color : `url(#${id})` };
}
