// Monitor: what the service is serving now.
import { get } from "../api.js";
import { fill, h, heading, problem } from "../dom.js";
import { experimentsPanel } from "./experiments.js";
import { coverage, HISTORY_SECONDS, inUse, latency, lorenz, tiles, toneShares } from "./figures.js";

const EVERY_MS = 2000;

export async function monitor({ catalog, signal }) {
  let [history, paused] = [[], false];
  const [failure, figures] = [h("div"), h("div")];
  const [experiments, refreshExperiments] = experimentsPanel();

  async function refresh() {
    const [stats] = await Promise.all([get("stats"), refreshExperiments()]);
    history = [...history.filter(({ time }) => time >= stats.time - HISTORY_SECONDS), stats];
    fill(
      figures,
      tiles(history, catalog),
      h(
        "div",
        { class: "panels" },
        coverage(history, "first-screen coverage", "first_screens"),
        coverage(history, "Div@k", "lists"),
        lorenz(stats),
        toneShares(stats),
        latency(stats),
        inUse(stats, catalog),
      ),
    );
  }

  async function poll() {
    if (signal.aborted) return;
    if (!paused && !document.hidden) {
      await refresh().then(
        () => fill(failure),
        (error) => fill(failure, problem(error)),
      );
    }
    setTimeout(poll, EVERY_MS);
  }

  await refresh();
  setTimeout(poll, EVERY_MS);
  const onclick = ({ target }) => fill(target, (paused = !paused) ? "Go on updating" : "Pause updates");
  const about = "Lists and latency since this replica started. Updated every 2 seconds.";
  return [heading("Monitor", about, h("button", { onclick }, "Pause updates")), failure, figures, experiments];
}
