// What each category looks like. A garment is its sleeves, its body, and the plain clothes worn with it.
import { dot, line, pair, shape, symmetric } from "./shapes.js";

const SCOOP = "0 50, 5.5 50 6.5 42.4, 13.5 44.5, 15.5 52 13.5 60";
const CREW = "0 46, 4.5 46 5.5 42, 14 44.2, 16.5 52 14.5 60";
const VEE = "0 54, 6 42.2, 13.5 44.5, 15.5 52 13.5 60";
const WAIST = "0 72, 11.8 72";
const WIDE_LEGS = "15.5 80 16 92, 17 136, 2.6 136, 0 93";
const SEAM = "#1b212955";
const [DENIM, LINEN] = ["#46526a", "#faf8f3"];

const seam = (d) => line(d, SEAM, 0.6);
const belt = (width, color) => shape(symmetric(`0 71, ${width} 71, ${width + 0.4} 74.6, 0 74.6`), color);
const shirt = () => shape(symmetric(`${SCOOP}, 11.8 73, 0 73`), LINEN);
const jeans = () => shape(symmetric(`${WAIST}, 15.5 81 14.5 93, 10.8 135, 3.6 135, 0 92`), DENIM);
const lapels = (trim, end) => pair(shape(`M5 40.5L10.5 44L9 49L11 51L1 ${end}Z`, trim));

// `sleeve` is the share of the arm that is covered; `lift` moves the garment up to hang from a hanger.
export const GARMENTS = {
  dress: (cloth, trim) => ({
    sleeve: 0.36,
    body: [
      shape(symmetric(`${VEE}, 11.5 72, 20 88 25 117, 13 121 0 121`), cloth),
      belt(11.8, trim),
      pair(seam("M6 84Q9 100 10 117")),
    ],
  }),
  top: (cloth) => ({
    sleeve: 0.46,
    lift: -16,
    under: jeans(),
    body: shape(symmetric(`${SCOOP}, 13 72 15.5 84, 8 86.5 0 86.5`), cloth),
  }),
  knitwear: (cloth, trim) => ({
    sleeve: 0.94,
    lift: -16,
    under: jeans(),
    body: [
      shape(symmetric(`${CREW}, 16.5 74 15 83, 0 83`), cloth),
      shape(symmetric("0 83, 15 83, 14.6 87.5, 0 88"), trim),
      line("M-5.5 42.2Q0 49 5.5 42.2", trim, 2.4),
    ],
  }),
  jacket: (cloth, trim) => ({
    sleeve: 0.94,
    lift: -16,
    under: [shirt(), jeans()],
    body: [
      pair(shape("M5.5 41.5L14.5 44.2Q16.5 52 14.5 60Q14 74 17 88L4.5 90Q2.5 76 3 62Z", cloth)),
      pair(shape("M5 40.5L10.5 44L9 49L11 51L3 66Z", trim)),
      pair(line("M8 79L13.5 78.4", trim, 1.6)),
    ],
  }),
  coat: (cloth, trim) => ({
    sleeve: 0.94,
    under: [shirt(), jeans()],
    body: [
      shape(symmetric("0 60, 5.5 41.5, 14.5 44.2, 16.5 52 14.5 60, 13.5 72, 18.5 90 20 118, 10 120 0 120"), cloth),
      lapels(trim, 62),
      seam("M0 60V120"),
      belt(13.8, trim),
      [82, 91].map((y) => dot(2.6, y, 1.1, trim)),
      pair(line("M10 86L14 92", trim, 1.4)),
    ],
  }),
  skirt: (cloth, trim) => ({
    sleeve: 0.36,
    sleeveColor: LINEN,
    lift: 8,
    under: shirt(),
    body: [
      shape(symmetric(`${WAIST}, 19 86 24 115, 12 119 0 119`), cloth),
      belt(11.8, trim),
      pair(seam("M3 78L4.5 117M8.5 78L14 116")),
    ],
  }),
  trousers: (cloth, trim) => ({
    sleeve: 0.36,
    sleeveColor: LINEN,
    lift: 18,
    under: shirt(),
    body: [shape(symmetric(`${WAIST}, ${WIDE_LEGS}`), cloth), belt(11.8, trim), seam("M0 75V86")],
  }),
  jumpsuit: (cloth, trim) => ({
    sleeve: 0.36,
    lift: 6,
    body: [shape(symmetric(`${VEE}, 11.8 72, ${WIDE_LEGS}`), cloth), belt(12, trim), seam("M0 54V71")],
  }),
};
