// Line charts on a scale from 0 to 1.
import { h, svg } from "../dom.js";
import { percent } from "../format.js";

const [WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM] = [420, 250, 42, 10, 18, 42];
const x = (share) => LEFT + share * (WIDTH - LEFT - RIGHT);
const y = (share) => HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM);
const QUARTERS = [0, 0.25, 0.5, 0.75, 1];

/** Each series has a `name`, `points` of [x, y], and a `kind` that gives it both a colour and a dash. */
export function lineChart({ description, across, tick, series }) {
  const text = (at, down, anchor, words) => svg("text", { x: at, y: down, "text-anchor": anchor }, words);
  const drawn = ({ kind, points, marked }) => [
    svg("polyline", { class: `series ${kind}`, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }),
    marked && points.slice(-1).map(([a, b]) => svg("circle", { class: `mark ${kind}`, cx: x(a), cy: y(b), r: 3.5 })),
  ];
  const key = ({ kind, name }) =>
    h(
      "li",
      {},
      svg("svg", { viewBox: "0 0 24 8", width: 24 }, svg("path", { class: `series ${kind}`, d: "M1 4H23" })),
      name,
    );
  return h(
    "figure",
    { class: "chart" },
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description },
      QUARTERS.map((share) => [
        svg("path", { class: "grid", d: `M${x(0)} ${y(share)}H${x(1)}` }),
        text(LEFT - 7, y(share) + 4, "end", percent(share)),
        text(x(share), y(0) + 17, "middle", tick(share)),
      ]),
      text(x(0.5), HEIGHT - 5, "middle", across),
      series.map(drawn),
    ),
    h("ul", {}, series.map(key)),
  );
}
