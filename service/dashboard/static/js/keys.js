// The read and admin keys. They stay in this tab, and go when it closes.
import { dialog, field, h, note } from "./dom.js";

const PURPOSES = {
  read: "This service needs a key. Enter the value of EVENRANK_READ_KEY.",
  admin: "Changes need the admin key. Enter the value of EVENRANK_ADMIN_KEY.",
};
const needed = await (await fetch(new URL("../access.json", import.meta.url))).json();
const asking = {};
const slot = (kind) => `evenrank-${kind}-key`;

export const usesKeys = needed.read || needed.admin;
export const usesReadKey = needed.read;

export function forgetKeys() {
  for (const kind of Object.keys(PURPOSES)) sessionStorage.removeItem(slot(kind));
}

/** The key for `read` or `admin` calls, asked for if need be; null where none is needed. */
export async function keyFor(kind, refused = null) {
  if (kind === "admin" && needed.read && !needed.admin) {
    throw new Error("This service takes no changes, because it has no EVENRANK_ADMIN_KEY.");
  }
  if (!needed[kind]) return null;
  if (refused !== null && sessionStorage.getItem(slot(kind)) === refused) sessionStorage.removeItem(slot(kind));
  return sessionStorage.getItem(slot(kind)) ?? (asking[kind] ??= ask(kind, refused !== null));
}

function ask(kind, again) {
  const input = h("input", { type: "password", required: true, autofocus: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    // A header holds bytes, and the service expects the key in UTF-8.
    sessionStorage.setItem(slot(kind), String.fromCharCode(...new TextEncoder().encode(input.value.trim())));
    box.close();
  };
  const box = dialog(
    `Enter the ${kind} key`,
    again && h("p", { class: "notice bad", role: "alert" }, "That key was refused."),
    note(PURPOSES[kind], " It is kept until this tab closes."),
    h("form", { class: "row", onsubmit }, field("Key", input), h("button", { class: "primary" }, "Continue")),
  );
  return new Promise((resolve, reject) =>
    box.addEventListener("close", () => {
      delete asking[kind];
      const key = sessionStorage.getItem(slot(kind));
      if (key === null) reject(new Error(`This needs the ${kind} key.`));
      else resolve(key);
    }),
  );
}
