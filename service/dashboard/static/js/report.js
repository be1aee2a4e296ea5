// Shows a report in a frame where no script can run. A plain link to the report could not send the key.
import { getFile } from "./api.js";
import { h, problem } from "./dom.js";

const name = new URLSearchParams(location.search).get("name") ?? "";
try {
  const src = URL.createObjectURL(await getFile("experiments/report", { name }));
  // Without an origin, the browser would refuse the report's links to its own sections.
  document.body.append(h("iframe", { sandbox: "allow-same-origin", src, title: `Report on ${name}` }));
} catch (error) {
  document.body.append(h("main", {}, problem(error)));
}
