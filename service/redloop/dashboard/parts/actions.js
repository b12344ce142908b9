// Buttons, menus, and what happens when one is used.

import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { refresh } from "../core/live.js";
import { icon } from "./icons.js";

const TOAST_MS = 8000;

/** Make a change, and show its effect or why it failed. */
export async function attempt(change) {
  try {
    await change();
    await refresh();
  } catch (error) {
    const toast = Object.assign(document.createElement("div"), { textContent: sentence(error.message) });
    document.getElementById("toasts").append(toast);
    setTimeout(() => toast.remove(), TOAST_MS);
  }
}

export function button(label, onclick, { look, symbol, about } = {}) {
  const props = { type: "button", class: look, "aria-label": about && `${label} ${about}` };
  return h("button.button", { ...props, onclick: () => attempt(onclick) }, symbol && icon(symbol), label);
}

/** For a table's row. `about` names the row to a screen reader. */
export const rowButton = (label, about, onclick) => button(label, onclick, { look: "quiet small", about });

export const menu = (label, ...items) =>
  h("details.menu", { key: label }, h("summary.button", label, icon("down")), h("div.items", items));

function closeMenus(except) {
  for (const open of document.querySelectorAll("details.menu[open]")) {
    if (open === except) continue;
    if (open.contains(document.activeElement)) open.querySelector("summary").focus();
    open.open = false;
  }
}

addEventListener("click", (event) => closeMenus(event.target.closest("summary")?.parentElement), { capture: true });
addEventListener("keydown", (event) => event.key === "Escape" && closeMenus());
