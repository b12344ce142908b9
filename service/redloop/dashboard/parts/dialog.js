// Forms open in a dialog, outside the live page, so no update can touch them.

import { send } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { percent, sentence } from "../core/format.js";
import { refresh } from "../core/live.js";
import { meter } from "./blocks.js";
import { valuesOf } from "./fields.js";
import { notice } from "./states.js";

export const closeDialog = () => document.querySelector("dialog[open]")?.close();

function open(title) {
  closeDialog();
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-label", title);
  dialog.addEventListener("close", () => dialog.remove());
  return dialog;
}

const closer = (label) => h("button.button", { type: "button", onclick: closeDialog }, label);

export function showDialog(title, ...content) {
  const dialog = open(title);
  render(dialog, h("div.sheet", h("h2", title), h("div.body", content), h("footer", closer("Close"))));
  dialog.showModal();
}

/** `fields(values)` is drawn again on every input. `submit(values, { onProgress, signal })` may throw. */
export function showForm({ title, intro, fields = () => [], verb, danger = false, submit }) {
  const dialog = open(title);
  const closing = new AbortController();
  let state = {};
  const values = () => valuesOf(dialog.querySelector("form"));

  function draw(changes) {
    state = { ...state, ...changes };
    const { busy, progress, error } = state;
    const form = h(
      "form.sheet",
      { onsubmit, oninput: () => draw() },
      h("h2", title),
      h("div.body", intro && h("p.muted", intro), h("div.fields", fields(values()))),
      error && notice("bad", sentence(error.message)),
      h(
        "footer",
        busy && progress !== null && h("div.progress", meter(progress, "Uploaded"), percent(progress)),
        closer("Close"),
        h("button.button", { class: danger ? "danger" : "primary", "aria-disabled": busy && "true" }, verb),
      ),
    );
    render(dialog, form);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (state.busy) return;
    draw({ busy: true, progress: null, error: null });
    try {
      await submit(values(), { onProgress: (progress) => draw({ progress }), signal: closing.signal });
      dialog.close();
      refresh();
    } catch (error) {
      draw({ busy: false, error });
    }
  }

  dialog.addEventListener("close", () => closing.abort());
  // A browser cannot point at a bad field that is folded away.
  dialog.addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
  draw();
  draw(); // now with the values that the fields start with
  dialog.showModal();
}

export const confirmDeletion = (name, path, consequence, then = () => {}) =>
  showForm({
    title: `Delete ${name}?`,
    intro: `${consequence} This cannot be undone.`,
    verb: "Delete",
    danger: true,
    submit: () => send("DELETE", path).then(then),
  });
