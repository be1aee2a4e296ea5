// The dial, the tones and the filters. Each writes to `state` and calls `changed`.
import { field, fill, h, select } from "../dom.js";
import { decimal, words } from "../format.js";
import { isDescriptive } from "../items.js";
import { toneChip } from "../tones.js";
import { OPERATORS, withRule } from "./state.js";

export function dial(state, changed) {
  const value = h("b", { "aria-hidden": "true" }, decimal(state.diversity));
  const oninput = ({ target }) => {
    state.diversity = target.valueAsNumber;
    fill(value, decimal(state.diversity));
    changed();
  };
  return h(
    "div",
    { class: "dial" },
    h("div", {}, h("label", { for: "diversity" }, "Diversity"), value),
    h("input", { id: "diversity", type: "range", min: 0, max: 1, step: 0.05, value: state.diversity, oninput }),
    h("div", { class: "note" }, h("span", {}, "By utility"), h("span", {}, "Most even")),
  );
}

export function listChoices(state, changed) {
  const choice = (name, choices, read) =>
    select(choices, state[name], {
      onchange: ({ target }) => {
        state[name] = read(target.value);
        changed();
      },
    });
  const lengths = [...new Set([5, 10, 20, 50, 100, state.k])].sort((a, b) => a - b);
  return h(
    "div",
    { class: "row" },
    field("Policy", choice("policy", ["inclusive", "discovery"], String)),
    field("Length", choice("k", lengths, Number)),
  );
}

export function toneChoices(state, catalog, changed) {
  const onchange = ({ currentTarget }) => {
    state.tones = [...currentTarget.querySelectorAll(":checked")].map((box) => box.value);
    changed();
  };
  const box = (tone) =>
    h("label", {}, h("input", { type: "checkbox", value: tone, checked: state.tones.includes(tone) }), toneChip(tone));
  return h("fieldset", { class: "choices", onchange }, h("legend", {}, "Only these tones"), catalog.tones.map(box));
}

/** `seen` gives the items on the page, whose values are suggested. */
export function filters(state, catalog, seen, changed) {
  const names = catalog.attributes.filter(isDescriptive);
  const rules = h("ul", { class: "rules" });
  const suggestions = h("datalist", { id: "values" });
  const attribute = select(
    names.map((name) => [name, words(name)]),
    null,
    { "aria-label": "Attribute" },
  );
  const operator = select(Object.entries(OPERATORS), null, { "aria-label": "Condition", onchange: adapt });
  const value = h("input", {
    "aria-label": "Value",
    placeholder: "Value",
    list: "values",
    required: true,
    onfocus: suggest,
  });

  function adapt() {
    value.disabled = operator.value === "differs";
    Object.assign(value, operator.value === "cap" ? { type: "number", min: 1, max: 500 } : { type: "text" });
  }

  function suggest() {
    const values = operator.value === "cap" ? [] : seen().flatMap((item) => item.attributes[attribute.value] ?? []);
    fill(
      suggestions,
      [...new Set(values)].sort().map((text) => h("option", { value: String(text) })),
    );
  }

  function list() {
    const entry = (rule) => {
      const text = `${words(rule[0])} ${OPERATORS[rule[1]]} ${rule[2]}`.trim();
      const onclick = () => {
        set(state.rules.filter((other) => other !== rule));
        attribute.focus();
      };
      return h(
        "li",
        {},
        text,
        h("button", { type: "button", class: "quiet", "aria-label": `Remove: ${text}`, onclick }, "✕"),
      );
    };
    fill(rules, state.rules.map(entry));
  }

  function set(kept) {
    state.rules = kept;
    list();
    changed();
  }

  function onsubmit(event) {
    event.preventDefault();
    set(withRule(state.rules, [attribute.value, operator.value, value.disabled ? "" : value.value]));
    value.value = "";
  }

  list();
  const form = h(
    "form",
    { class: "filter", onsubmit },
    attribute,
    operator,
    value,
    h("button", {}, "Add"),
    suggestions,
  );
  return h("fieldset", { hidden: !names.length && !state.rules.length }, h("legend", {}, "Filters"), rules, form);
}
