// Shows the view that the URL names.
import { get } from "./api.js";
import { compare } from "./compare/view.js";
import { fill, h, problem } from "./dom.js";
import { gaps } from "./gaps.js";
import { forgetKeys, usesKeys } from "./keys.js";
import { label } from "./label.js";
import { monitor } from "./monitor/view.js";
import { useTones } from "./tones.js";

const VIEWS = { compare, monitor, label, gaps };
const main = document.querySelector("main");
let leaving = null;

async function show() {
  const [, asked, query] = location.hash.match(/^#\/(\w+)\??(.*)$/) ?? [];
  const name = Object.hasOwn(VIEWS, asked) ? asked : "compare";
  const arriving = leaving === null;
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · evenrank`;
  }
  let content;
  main.ariaBusy = "true";
  try {
    const catalog = await get("catalog");
    useTones(catalog.tones);
    content = await VIEWS[name]({ catalog, query: new URLSearchParams(query), signal });
  } catch (error) {
    content = [problem(error), h("button", { onclick: show }, "Try again")];
  }
  if (signal.aborted) return;
  fill(main, content).ariaBusy = null;
  scrollTo(0, 0);
  if (!arriving) main.focus({ preventScroll: true });
}

const forget = document.getElementById("forget");
forget.hidden = !usesKeys;
forget.addEventListener("click", () => {
  forgetKeys();
  location.reload();
});
addEventListener("hashchange", show);
show();
