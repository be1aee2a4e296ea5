// The panels of Monitor, from the answers of GET /stats. `history` holds them, the newest last.
import { empty, h, note, panel, table, tile } from "../dom.js";
import { counted, decimal, milliseconds, percent, sum, whole, words } from "../format.js";
import { toneBar } from "../tones.js";
import { lineChart } from "./charts.js";

export const HISTORY_SECONDS = 240;
const SMOOTHED_OVER = 5; // answers
const KINDS = { inclusive: "first", utility: "second", discovery: "third", impressions: "first", saves: "third" };
const total = (stats, name) => sum(Object.values(stats.policies).map((policy) => policy[name]));
const ratio = (part, all) => (all ? percent(part / all, 1) : "–");

export function tiles(history, catalog) {
  const [now, earlier] = [history.at(-1), history.slice(-SMOOTHED_OVER)[0]];
  const lists = total(now, "lists");
  const rate = (lists - total(earlier, "lists")) / (now.time - earlier.time);
  const [latency, spread] = [now.routes["/related-items"], now.concentration.impressions];
  return h(
    "dl",
    { class: "tiles" },
    tile(
      "First screen",
      ratio(total(now, "first_screens_all_tones"), total(now, "first_screens")),
      `held every tone in the first ${catalog.first_screen}`,
    ),
    tile("Div@k", ratio(total(now, "lists_all_tones"), lists), "of all lists held every tone"),
    tile(
      "Lists served",
      whole(lists),
      rate >= 0 ? `${decimal(rate, rate < 100 ? 1 : 0)} a second now` : "since the start",
    ),
    tile(
      "Latency",
      latency ? milliseconds(latency.p50_ms) : "–",
      latency ? `median; ${milliseconds(latency.p99_ms)} at p99` : "median",
    ),
    tile("Gini", spread ? decimal(spread.gini) : "–", "of impressions; 0 is even"),
  );
}

export function toneShares({ policies }) {
  const row = ([name, policy]) =>
    h(
      "div",
      { class: "policy" },
      h("h3", {}, name),
      note(
        `First screen ${ratio(policy.first_screens_all_tones, policy.first_screens)} · ` +
          `Div@k ${percent(policy.div_at_k, 1)} · ${counted(policy.lists, "list")}`,
      ),
      toneBar(
        Object.entries(policy.weighted_tone_shares),
        (share, tone) => `${percent(share)} (${percent(policy.tone_shares[tone])})`,
      ),
    );
  const rows = Object.entries(policies).map(row);
  const none = empty(
    "No lists served yet",
    note("Browsing here does not count. Run a request from Compare's “Copy as curl”."),
  );
  const about = "Of the labelled items listed, weighted by position (and unweighted)";
  return panel("Tone shares", about, rows.length ? rows : none);
}

/** `counter` names the lists that the measure is taken over. */
export function coverage(history, measure, counter) {
  const now = history.at(-1);
  const span = [20, 60, 120].find((seconds) => seconds >= now.time - history[0].time) ?? HISTORY_SECONDS;
  const recent = (name) =>
    history.flatMap((stats, at) => {
      const gain = (figure) =>
        (stats.policies[name]?.[figure] ?? 0) -
        (history[Math.max(0, at - SMOOTHED_OVER)].policies[name]?.[figure] ?? 0);
      const [lists, covered] = [gain(counter), gain(`${counter}_all_tones`)];
      return lists > 0 ? [[1 - (now.time - stats.time) / span, covered / lists]] : [];
    });
  const chart = lineChart({
    description: `Live ${measure} of each policy over the last ${span} seconds`,
    across: "Seconds ago",
    tick: (share) => String((1 - share) * span),
    series: Object.keys(now.policies).map((name) => ({ name, kind: KINDS[name], points: recent(name), marked: true })),
  });
  return panel(`Live ${measure}`, "Of the latest lists, while this page is open", chart);
}

export function lorenz({ concentration }) {
  const curves = Object.entries(concentration).map(([name, { gini, lorenz }]) => ({
    name: `${words(name)}, Gini ${decimal(gini)}`,
    kind: KINDS[name],
    points: lorenz.map((share, at) => [at / (lorenz.length - 1), share]),
  }));
  const chart = lineChart({
    description: `Lorenz curves. ${curves.map((curve) => curve.name).join(". ")}`,
    across: "Items, from least to most popular",
    tick: percent,
    series: [
      ...curves,
      {
        name: "Even",
        kind: "reference",
        points: [
          [0, 0],
          [1, 1],
        ],
      },
    ],
  });
  return panel("Lorenz curve", "The share that goes to the least popular items", chart);
}

export function latency({ routes, stages }) {
  const row = (name, times) => [
    name,
    whole(times.count),
    ...[times.mean_ms, times.p50_ms, times.p99_ms].map(milliseconds),
  ];
  const rows = [
    ...Object.entries(routes)
      .filter(([name]) => name !== "other")
      .map(([name, times]) => row(name, times)),
    ...Object.entries(stages).map(([name, times]) => row(`Stage: ${name}`, times)),
  ];
  const content = rows.length ? table(["Of", "Count", "Mean", "p50", "p99"], rows) : empty("No requests yet");
  return panel("Latency", "Inside the service; percentiles are estimates", content);
}

export function inUse(stats, catalog) {
  const facts = [
    ["Snapshot", stats.snapshot],
    ["Catalog", `${counted(stats.items, "item")} of ${counted(catalog.dimensions, "dimension")}`],
    ["Model", stats.model ?? "None trained yet"],
    [
      "Default policy",
      `${catalog.defaults.policy}, diversity ${catalog.defaults.diversity}, k = ${catalog.defaults.k}`,
    ],
    [
      "Store",
      h(
        "span",
        { class: `badge ${stats.degraded ? "bad" : "good"}` },
        stats.degraded ? "Down: lists are degraded" : "Up",
      ),
    ],
    ["Degraded lists", whole(total(stats, "lists_degraded"))],
  ];
  return panel("In use", "On the replica that answered", table(null, facts, "facts"));
}
