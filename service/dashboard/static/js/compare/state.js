// What is being compared. It is kept in the URL, so a view can be shared and Back works.
import { address } from "../api.js";
import { usesReadKey } from "../keys.js";

export const OPERATORS = {
  is: "is",
  not: "is not",
  gte: "is at least",
  lte: "is at most",
  differs: "differs from this item's",
  cap: "repeats at most",
};

export function readState(query, catalog) {
  const number = (name, low, high) => {
    const given = Number.parseFloat(query.get(name));
    return given >= low && given <= high ? given : catalog.defaults[name];
  };
  const rules = query.getAll("rule").map((rule) => rule.match(/^([^]*?) (\w+) ([^]*)$/)?.slice(1));
  return {
    item: query.get("item"),
    policy: (query.get("policy") ?? catalog.defaults.policy) === "discovery" ? "discovery" : "inclusive",
    diversity: number("diversity", 0, 1),
    k: Math.round(number("k", 1, 500)),
    tones: query.getAll("tone").filter((tone) => catalog.tones.includes(tone)),
    rules: rules.filter((rule) => rule && Object.hasOwn(OPERATORS, rule[1])).reduce(withRule, []),
  };
}

export function linkTo({ item, policy, diversity, k, tones, rules }) {
  const pairs = [
    ...Object.entries({ item, policy, diversity, k }),
    ...tones.map((tone) => ["tone", tone]),
    ...rules.map((rule) => ["rule", rule.join(" ")]),
  ];
  return `#/compare?${new URLSearchParams(pairs)}`;
}

/** The body of POST /related-items. */
export function requestOf({ item, policy, diversity, k, tones, rules }) {
  const body = { item_id: item, k, policy, diversity, ...(tones.length && { skin_tones: tones }) };
  const table = (name) => (body[name] ??= Object.create(null));
  for (const [attribute, operator, value] of rules) {
    const number = Number.isFinite(Number(value)) ? Number(value) : value;
    if (operator === "differs") (body.exclude_same ??= []).push(attribute);
    else if (operator === "cap") table("max_per")[attribute] = number;
    else if (operator === "is") (table("filters")[attribute] ??= []).push(value);
    else if (operator === "not") ((table("filters")[attribute] ??= {}).not ??= []).push(value);
    else (table("filters")[attribute] ??= {})[operator] = number;
  }
  return body;
}

/** A filter is either a list of values or operators, so a new rule replaces any rules of the other kind. */
export function withRule(rules, rule) {
  const [attribute, operator, value] = rule;
  const isFilter = (kind) => !["differs", "cap"].includes(kind);
  const clashes = ([name, kind, given]) =>
    name === attribute &&
    (kind === operator
      ? given === value || !["is", "not"].includes(kind)
      : isFilter(kind) && isFilter(operator) && [kind, operator].includes("is"));
  return [...rules.filter((other) => !clashes(other)), rule];
}

export function curlOf(state) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(address("related-items").href)}`,
    "-H 'Content-Type: application/json'",
    ...(usesReadKey ? ['-H "Authorization: Bearer $EVENRANK_READ_KEY"'] : []),
    `-d ${quoted(JSON.stringify(requestOf(state)))}`,
  ].join(" \\\n  ");
}
