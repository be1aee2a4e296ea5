// Drawing aids. The canvas is 120 × 150, with x = 0 down the middle of the figure.
import { svg } from "../dom.js";

export const EDGE = { stroke: "#1b212938", "stroke-width": 0.6, "stroke-linejoin": "round" };

export const shape = (d, fill, more = EDGE) => svg("path", { d, fill, ...more });

export const line = (d, stroke, width, more = {}) =>
  svg("path", {
    d,
    fill: "none",
    stroke,
    "stroke-width": width,
    "stroke-linecap": "round",
    "stroke-linejoin": "round",
    ...more,
  });

export const dot = (cx, cy, r, fill) => svg("circle", { cx, cy, r, fill });

export const mixed = (color, share, other) => `color-mix(in srgb, ${color} ${share}%, ${other})`;

export const flipped = (...parts) => svg("g", { transform: "scale(-1 1)" }, parts);

export const pair = (part) => [part, flipped(part.cloneNode(true))];

/** A closed outline from its right half: steps of "x y", or "cx cy x y" for a curve, between commas. */
export function symmetric(half) {
  const steps = half.split(",").map((step) => step.trim().split(/\s+/).map(Number));
  const draw = (step) => `${step.length > 2 ? "Q" : "L"}${step.join(" ")}`;
  const back = steps.slice(1).map((step, at) => {
    const [x, y] = steps[at].slice(-2);
    return step.length > 2 ? [-step[0], step[1], -x, y] : [-x, y];
  });
  const [x, y] = steps.at(-1).slice(-2);
  return `M${steps[0].join(" ")}${[...steps.slice(1), [-x, y], ...back.reverse()].map(draw).join("")}Z`;
}
