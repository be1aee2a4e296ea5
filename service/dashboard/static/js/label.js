// Label: gives a tone to items that have none yet, the most shown first.
import { get, getFile, patch } from "./api.js";
import { bullets, empty, fill, h, heading, note, panel, problem } from "./dom.js";
import { counted, whole, words } from "./format.js";
import { attributeTable, itemLine } from "./items.js";
import { picture } from "./picture.js";
import { toneChip } from "./tones.js";

const TONE_KEYS = "1234567890qw"; // a catalog has up to 12 ranges
const [BATCH, LISTED] = [100, 4];
const SKIP = undefined;

async function download(format) {
  const href = URL.createObjectURL(await getFile("catalog/labels", { format }));
  h("a", { href, download: `labels.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function label({ catalog, signal }) {
  let [queue, left, complete] = [[], 0, true];
  const done = []; // each step's item and tone, the latest last
  const [stage, next, recent, failure] = [h("div", { class: "stage" }), h("div"), h("div"), h("div")];
  const status = h("p", { class: "note", role: "status" });
  const skipped = () => done.filter(({ tone }) => tone === SKIP).length;
  const store = (item, tone) => patch("items", { items: [{ id: item.id, skin_tone: tone }] });
  const outcome = (tone) => (tone === SKIP ? "Skipped" : tone === "none" ? "No person" : words(tone));

  async function refill() {
    const answer = await get("catalog/unlabelled", { limit: BATCH, offset: Math.max(0, skipped() - BATCH / 2) });
    const seen = new Set(done.map(({ item }) => item.id));
    [queue, left, complete] = [answer.items.filter((item) => !seen.has(item.id)), answer.total, answer.complete];
  }

  async function give(tone) {
    const [item] = queue;
    if (!item) return;
    if (tone !== SKIP) {
      await store(item, tone);
      left -= 1;
    }
    done.push({ item: queue.shift(), tone });
    if (!queue.length) await refill();
  }

  async function undo() {
    if (!done.length) return;
    if (done.at(-1).tone !== SKIP) {
      await store(done.at(-1).item, null);
      left += 1;
    }
    queue.unshift(done.pop().item);
  }

  // Key presses are handled in order. If one fails, the later ones are dropped, as they were meant for other items.
  let [steps, failures] = [Promise.resolve(), 0];
  function run(step) {
    const failuresBefore = failures;
    steps = steps.then(async () => {
      if (failures !== failuresBefore) return;
      try {
        await step();
        fill(failure);
      } catch (error) {
        failures += 1;
        fill(failure, problem(error));
      }
      draw();
    });
  }

  const actions = [
    ...catalog.tones.map((tone, at) => [TONE_KEYS[at], toneChip(tone), () => give(tone)]),
    ["n", toneChip(null, "No person"), () => give("none")],
    ["s", "Skip", () => give(SKIP)],
    ["u", "Undo", undo],
  ];
  const buttons = actions.map(([key, name, step]) =>
    h(
      "button",
      { "aria-keyshortcuts": key, onclick: () => run(step) },
      name,
      h("kbd", { "aria-hidden": "true" }, key.toUpperCase()),
    ),
  );

  function onkeydown(event) {
    if (event.repeat || event.altKey || document.querySelector("dialog")) return;
    const [key, held] = [event.key.toLowerCase(), event.ctrlKey || event.metaKey];
    const action = actions.find(([own]) => (held ? key === "z" && own === "u" : key === own));
    if (action) run(action[2]);
  }

  function draw() {
    const [item] = queue;
    const times = (one) => (one.shown >= 0.5 ? `Shown ${counted(one.shown, "time")} lately` : "Not shown lately");
    const finished = left
      ? empty("Only skipped items are left", note("Reload the page to see them again."))
      : empty("Every item is labelled", note("New items without a tone will appear here."));
    const about = item && h("div", {}, h("h2", {}, item.title), note(times(item)), attributeTable(item));
    fill(stage, item ? [picture(item, 800), about] : finished).dataset.id = item?.id ?? "";
    buttons.forEach((button, at) => (button.disabled = actions[at][2] === undo ? !done.length : !item));
    const lines = (some, none) => (some.length ? bullets("lines", some) : note(none));
    const coming = queue.slice(1, 1 + LISTED).map((one) => itemLine(one, times(one)));
    fill(next, lines(coming, "Nothing."));
    const labelled = ({ item: one, tone }) => {
      const known = catalog.tones.includes(tone) ? tone : null;
      return itemLine({ ...one, skin_tone: known, skin_tone_label: tone }, toneChip(known, outcome(tone)));
    };
    fill(recent, lines(done.slice(-LISTED).reverse().map(labelled), "Nothing yet."));
    const toGo = `${complete ? "" : "at least "}${whole(left)} to go`;
    fill(status, `${whole(done.length - skipped())} labelled here · ${toGo}`);
  }

  await refill();
  draw();
  addEventListener("keydown", onkeydown, { signal });
  const exporter = (format, name) => h("button", { onclick: () => run(() => download(format)) }, `Export ${name}`);
  const about =
    "Choose the range of the skin that the picture shows. A label takes effect at once, and survives rebuilds.";
  return [
    heading("Label", about, exporter("csv", "CSV"), exporter("jsonl", "JSON Lines")),
    failure,
    h(
      "div",
      { class: "labelling" },
      h(
        "section",
        { class: "panel", "aria-label": "Item to label" },
        stage,
        h("div", { class: "answers" }, buttons),
        status,
      ),
      h("div", {}, panel("Next", null, next), panel("Just done", null, recent)),
    ),
  ];
}
