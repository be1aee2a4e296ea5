// Calls the service's public API.
import { keyFor } from "./keys.js";

/** Relative to this file, so that the dashboard also works under a proxy's path prefix. */
export const address = (path) => new URL(`../../${path}`, import.meta.url);

async function call(method, path, query = {}, body = undefined) {
  const kind = method === "PATCH" ? "admin" : "read";
  const url = address(path);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  for (let refused = null; ;) {
    const key = await keyFor(kind, refused);
    const headers = { "Content-Type": "application/json", ...(key !== null && { Authorization: `Bearer ${key}` }) };
    const answer = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => {
      throw new Error("The service does not answer. Check that it is running.");
    });
    if (answer.ok) return answer;
    if (key === null || ![401, 403].includes(answer.status)) {
      throw Object.assign(new Error(await cause(answer)), { status: answer.status });
    }
    refused = key;
  }
}

async function cause(answer) {
  const { detail = `the service answered ${answer.status}` } = await answer.json().catch(() => ({}));
  const named = ({ loc, msg }) => [loc.slice(1).join("."), msg].filter(Boolean).join(": ");
  const text = Array.isArray(detail) ? detail.map(named).join("; ") : detail;
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}

export const get = async (path, query) => (await call("GET", path, query)).json();
export const getFile = async (path, query) => (await call("GET", path, query)).blob();
export const post = async (path, body) => (await call("POST", path, {}, body)).json();
export const patch = async (path, body) => (await call("PATCH", path, {}, body)).json();

/** A map from each id that still exists to its item. */
export async function lookUp(ids) {
  const { items } = await post("catalog/lookup", { ids: [...new Set(ids)] });
  return new Map(items.map((item) => [item.id, item]));
}
