// The experiments, each with its latest report and its switch.
import { get, patch } from "../api.js";
import { bullets, dialog, empty, fill, h, note, panel, problem } from "../dom.js";
import { percent } from "../format.js";

const SENTENCES_SHOWN = 3;

function report({ name, written_at: written, verdict, simulated, has_page: hasPage }) {
  const sentences = (some) => bullets("verdict", some);
  const rest = verdict.slice(SENTENCES_SHOWN);
  return h(
    "div",
    { class: "report" },
    h(
      "div",
      { class: "row" },
      note(`Report of ${new Date(written).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`),
      simulated && h("span", { class: "badge simulated" }, "Simulated"),
      hasPage && h("a", { href: `static/report.html?${new URLSearchParams({ name })}` }, "Open the report"),
    ),
    sentences(verdict.slice(0, SENTENCES_SHOWN)),
    rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), sentences(rest)),
  );
}

function confirmSwitch({ name, running }, done) {
  const verb = running ? "Stop" : "Resume";
  const failure = h("div");
  const onclick = async () => {
    try {
      await patch("experiments", { name, running: !running });
      box.close();
      done();
    } catch (error) {
      fill(failure, problem(error));
    }
  };
  const effect = running ? "get the service's own settings" : "go back to their arms";
  const box = dialog(
    `${verb} ${name}?`,
    h("p", {}, `Its users ${effect}, on every replica.`),
    failure,
    h("button", { class: "primary", onclick }, `${verb} the experiment`),
  );
}

function experiment(one, refresh) {
  const arms = one.variants.map(({ name, policy, share }) => `${name} (${policy}) ${percent(share)}`).join(", ");
  const trigger = Object.keys(one.trigger).length ? `, on items with ${JSON.stringify(one.trigger)}` : "";
  const badge = h("span", { class: `badge ${one.running ? "good" : ""}` }, one.running ? "Running" : "Stopped");
  const button = h("button", { onclick: () => confirmSwitch(one, refresh) }, one.running ? "Stop" : "Resume");
  const command = h("code", {}, `evenrank analyze LOG --out DATA/reports/${one.name}`);
  return h(
    "article",
    {},
    h("div", { class: "spread" }, h("h3", {}, one.name, " ", badge), button),
    note(`${+(one.traffic * 100).toPrecision(3)}% of users${trigger}. Arms: ${arms}.`),
    one.report ? report(one.report) : h("p", {}, "No report yet. Write one with ", command),
  );
}

/** The panel, and a function that brings it up to date. It is redrawn only on a change, to keep the focus. */
export function experimentsPanel() {
  const content = h("div", { class: "experiments" });
  let shown = "";
  async function refresh() {
    const answer = await get("experiments");
    if (shown === (shown = JSON.stringify(answer))) return;
    const articles = [
      ...answer.experiments.map((one) => experiment(one, refresh)),
      ...answer.other_reports.map((one) => h("article", {}, h("h3", {}, one.name), report(one))),
    ];
    fill(
      content,
      articles.length ? articles : empty("No experiments", note("Add an [[experiments]] table to the settings file.")),
    );
  }
  return [panel("Experiments", null, content), refresh];
}
