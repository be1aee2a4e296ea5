// Shows a report, which a plain link could not fetch with the key, in a frame where nothing can run.
import { getFile } from "./api.js";
import { h, problem } from "./dom.js";

const name = new URLSearchParams(location.search).get("name") ?? "";
try {
  const src = URL.createObjectURL(await getFile("experiments/report", { name }));
  // With no origin, its links to its own sections would be refused.
  document.body.append(h("iframe", { sandbox: "allow-same-origin", src, title: `Report on ${name}` }));
} catch (error) {
  document.body.append(h("main", {}, problem(error)));
}
