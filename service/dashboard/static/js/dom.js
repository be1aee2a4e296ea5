// Builds elements. Text only ever becomes a text node, so no title can turn into markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces the children. Lists are flattened, and null and false left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const problem = (error) => h("p", { class: "notice bad", role: "alert" }, error.message);

export const bullets = (kind, entries) => h("ul", { class: kind }, entries.map(bullet));
const bullet = (entry) => h("li", {}, entry);

export const note = (...text) => h("p", { class: "note" }, text);

export const empty = (title, ...text) => h("div", { class: "empty" }, h("h2", {}, title), text);

export const heading = (title, text, ...tools) =>
  h("div", { class: "heading" }, h("div", {}, h("h1", {}, title), note(text)), h("div", { class: "row" }, tools));

export const panel = (title, about, ...content) =>
  h("section", { class: "panel", "aria-label": title }, h("h2", {}, title), about && note(about), content);

export const field = (name, control) => h("label", { class: "field" }, h("span", {}, name), control);

export const tile = (name, value, detail) =>
  h("div", { class: "tile" }, h("dt", {}, name), h("dd", { class: "value" }, value), h("dd", {}, detail));

/** `choices` are values, or pairs of a value and its words. */
export function select(choices, chosen, attributes = {}) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  const option = ([value, words]) => h("option", { value, selected: value === chosen }, words);
  return h("select", attributes, pairs.map(option));
}

/** The first cell of each row is its header. */
export function table(columns, rows, kind = "figures") {
  const cell = (content) => h("td", {}, content);
  const header = (scope) => (content) => h("th", { scope }, content);
  const line = ([first, ...rest]) => h("tr", {}, header("row")(first), rest.map(cell));
  const head = columns && h("thead", {}, h("tr", {}, columns.map(header("col"))));
  return h("div", { class: "scroll" }, h("table", { class: kind }, head, h("tbody", {}, rows.map(line))));
}

export function dialog(title, ...content) {
  const close = h("button", { class: "quiet", "aria-label": "Close", onclick: () => box.close() }, "✕");
  const box = h(
    "dialog",
    { "aria-label": title, onclose: () => box.remove() },
    h("header", {}, h("h2", {}, title), close),
    content,
  );
  document.body.append(box);
  box.showModal();
  return box;
}

/** Wraps a request so that, when calls overlap, only the newest one ever settles. */
export function newest(request) {
  let calls = 0;
  return (...values) => {
    const call = ++calls;
    return new Promise((resolve, reject) =>
      request(...values).then(
        (answer) => call === calls && resolve(answer),
        (error) => call === calls && reject(error),
      ),
    );
  };
}

export function debounced(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}
