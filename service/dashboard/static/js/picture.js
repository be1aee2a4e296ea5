// An item's picture: its image_url, its local file, a drawing, a swatch of its colour, or its initials.
import { getFile } from "./api.js";
import { fill, h } from "./dom.js";
import { canDraw, outfit } from "./outfit/figure.js";

const refused = new Set(); // sources that failed, so that moving the dial does not ask again

export function picture(item, side = 320) {
  const frame = h("div", { class: "picture", "aria-hidden": "true" });
  const { image_url: url, image_path: path } = item.attributes;
  const sources = [];
  if (/^(https?:\/\/|\/\/|data:image\/)/i.test(url ?? "")) sources.push([url, async () => url]);
  if (path)
    sources.push([path, async () => URL.createObjectURL(await getFile("catalog/picture", { id: item.id, side }))]);

  async function tryNext() {
    const [name, source] = sources.find(([name]) => !refused.has(name)) ?? [];
    if (!source) return fill(frame, standIn(item));
    const onerror = () => refused.add(name) && tryNext();
    const src = await source().catch((error) => void (error.status === 404 ? onerror() : fill(frame, standIn(item))));
    if (!src) return;
    const onload = () => URL.revokeObjectURL(src);
    fill(frame, h("img", { alt: "", loading: "lazy", referrerpolicy: "no-referrer", src, onload, onerror }));
  }
  tryNext();
  return frame;
}

/** Whether these items' pictures fit a portrait frame best. */
export const areUpright = (items) => items.some((item) => item.attributes.image_url || canDraw(item, colorOf(item)));

function colorOf({ attributes: { color, colour } }) {
  const given = String(color ?? colour ?? "").trim();
  const spellings = [given, `#${given}`, given.replaceAll(" ", "")];
  return spellings.find((text) => /^(#\w+|\w+|(rgb|hsl)a?\([\d\s.,%/]+\))$/.test(text) && CSS.supports("color", text));
}

function standIn(item) {
  const color = colorOf(item);
  if (canDraw(item, color)) return outfit(item, color);
  if (color) return h("div", { class: "swatch", style: { backgroundColor: color } });
  const initials = (item.title.match(/[\p{L}\p{N}]+/gu) ?? []).slice(0, 2).map((word) => [...word][0]);
  return h("div", { class: "initials" }, initials.join("").toUpperCase());
}
