// The search box: a combobox that offers items at random until something is typed.
import { get } from "../api.js";
import { debounced, fill, h, newest } from "../dom.js";
import { whole } from "../format.js";
import { itemLine } from "../items.js";
import { itemTone } from "../tones.js";

export const anySeed = () => Math.floor(Math.random() * 2 ** 32);

export function searchBox(catalog, choose, signal) {
  let [found, askedFor, shownFor, active] = [[], null, null, 0];
  const find = newest((q) => get("catalog/items", { q, limit: 30, seed: anySeed() }));
  const options = h("ul", { id: "found", role: "listbox", "aria-label": "Items", tabindex: -1 });
  const status = h("p", { class: "note", role: "status" });
  const popup = h(
    "div",
    { class: "popup", hidden: true, onmousedown: (event) => event.preventDefault() },
    options,
    status,
  );
  const input = h("input", {
    type: "search",
    role: "combobox",
    "aria-label": "Search for an item",
    "aria-controls": "found",
    "aria-expanded": "false",
    "aria-autocomplete": "list",
    "aria-keyshortcuts": "/",
    autocomplete: "off",
    maxlength: 256,
    placeholder: `Search ${whole(catalog.items)} items by word or id`,
    oninput: debounced(() => askedFor !== input.value && search(), 150),
    onclick: search,
    onblur: () => open(false),
    onkeydown,
  });

  function open(wanted) {
    popup.hidden = !wanted;
    input.ariaExpanded = String(wanted);
  }

  function activate(at) {
    active = (at + found.length) % found.length;
    [...options.children].forEach((option, place) => (option.ariaSelected = String(place === active)));
    input.setAttribute("aria-activedescendant", options.children[active]?.id ?? "");
    options.children[active]?.scrollIntoView({ block: "nearest" });
  }

  function pick(item) {
    open(false);
    if (item) choose(item.id);
  }

  async function search() {
    askedFor = input.value;
    try {
      const { items, complete } = await find(input.value);
      found = items;
      fill(status, !complete ? "Only part of the catalog was searched in time." : !items.length && "No item matches.");
    } catch (error) {
      found = [];
      fill(status, error.message);
    }
    const option = (item, at) =>
      h(
        "li",
        { id: `found-${at}`, role: "option", onclick: () => pick(item) },
        itemLine(item, itemTone(item), item.id),
      );
    fill(options, found.map(option));
    open(document.activeElement === input);
    activate(0);
    shownFor = askedFor;
  }

  async function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (event.key === "Escape") open(false);
    if (step) {
      event.preventDefault();
      if (popup.hidden) search();
      else activate(active + step);
    }
    if (event.key === "Enter") {
      if (popup.hidden || shownFor !== input.value) await search();
      if (found.length) pick(found[active]);
    }
  }

  function shortcut(event) {
    if (event.key !== "/" || event.target.closest("input, select, dialog")) return;
    event.preventDefault();
    input.focus();
  }
  addEventListener("keydown", shortcut, { signal });
  return h("div", { class: "search", role: "search" }, input, popup);
}
