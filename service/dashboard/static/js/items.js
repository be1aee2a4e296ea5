// Ways to show an item that several views share.
import { h, table } from "./dom.js";
import { plain, words } from "./format.js";
import { picture } from "./picture.js";

const UNSHOWN = new Set(["title", "name", "image_url", "image_path", "image_sha256"]);

export const isDescriptive = (attribute) => !UNSHOWN.has(attribute);

export const compareLink = (id) => `#/compare?${new URLSearchParams({ item: id })}`;

export function attributeTable(item) {
  const shown = Object.entries(item.attributes).filter(([name]) => isDescriptive(name));
  return table(null, [["Id", item.id], ...shown.map(([name, value]) => [words(name), plain(value)])], "facts");
}

/** A small picture beside the title, with `detail` under it. */
export const itemLine = (item, ...detail) =>
  h("span", { class: "item-line" }, picture(item), h("span", {}, h("b", {}, item.title), h("small", {}, detail)));
