// Forms open in a dialog, outside the live page, so no update can touch them.

import { send } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { percent } from "../core/format.js";
import { refresh } from "../core/live.js";
import { meter } from "./blocks.js";
import { valuesOf, withProblems } from "./fields.js";
import { missingFrom, problemsOf } from "./problems.js";
import { notice } from "./states.js";

const TYPING_PAUSE_MS = 300;

export const closeDialog = () => document.querySelector("dialog[open]")?.close();

function open(title) {
  closeDialog();
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-label", title);
  dialog.addEventListener("close", () => dialog.remove());
  return dialog;
}

const closer = (label) => h("button.button", { type: "button", onclick: closeDialog }, label);

export function showDialog(title, content, { actions, wide = false } = {}) {
  const dialog = open(title);
  dialog.classList.toggle("wide", wide);
  render(dialog, h("div.sheet", h("h2", title), h("div.body", content), h("footer", closer("Close"), actions)));
  dialog.showModal();
}

/**
 * fields(values)   is drawn again on every input
 * preview(values)  optional; fetches and describes what submitting would do, once nothing is missing
 * submit(values, { onProgress, signal, initial })  may throw, as may `preview`
 */
export function showForm({ title, intro, fields = () => [], preview, verb, danger = false, submit }) {
  const dialog = open(title);
  const closing = new AbortController();
  let [state, edits] = [{ beside: {} }, 0];
  const form = () => dialog.querySelector("form");
  const values = () => valuesOf(form());

  function draw(changes) {
    state = { ...state, ...changes };
    const { busy, progress, beside, general, previewed, stale } = state;
    const described = withProblems(beside, () => fields(values()));
    const sheet = h(
      "form.sheet",
      { onsubmit, oninput, novalidate: true },
      h("h2", title),
      h("div.body", intro && h("div.muted", intro), h("div.fields", described)),
      general && notice("bad", general),
      previewed && h("div.preview", { role: "status", "aria-busy": stale && "true" }, previewed),
      h(
        "footer",
        busy && progress !== null && h("div.progress", meter(progress, "Uploaded"), percent(progress)),
        closer("Close"),
        h("button.button", { class: danger ? "danger" : "primary", "aria-disabled": (busy || stale) && "true" }, verb),
      ),
    );
    render(dialog, sheet);
    for (const fold of dialog.querySelectorAll("details:has([aria-invalid])")) fold.open = true;
  }

  function oninput({ target }) {
    const { [target.name || target.closest("fieldset").name]: _mended, ...beside } = state.beside;
    draw({ beside });
    draw(); // a change can bring new fields, whose values others depend on
    if (preview) lookAhead(TYPING_PAUSE_MS);
  }

  /** Until it is known, the form cannot be sent: nobody agrees to a cost that they were not shown. */
  async function lookAhead(pause) {
    const mine = ++edits;
    if (Object.keys(missingFrom(form())).length) return draw({ previewed: null, stale: false });
    draw({ stale: true });
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (mine !== edits) return;
    const outcome = await preview(values()).then(
      (previewed) => ({ previewed, beside: {}, general: null }),
      (error) => ({ previewed: null, ...problemsOf(error, form()) }),
    );
    if (mine === edits) draw({ ...outcome, stale: false });
  }

  function refuse(problems) {
    draw({ busy: false, ...problems });
    dialog.querySelector("[aria-invalid]")?.focus();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (state.busy || state.stale) return;
    const missing = missingFrom(form());
    if (Object.keys(missing).length) return refuse({ beside: missing, general: null });
    draw({ busy: true, progress: null, beside: {}, general: null });
    try {
      await submit(values(), { onProgress: (progress) => draw({ progress }), signal: closing.signal, initial });
      dialog.close();
      refresh();
    } catch (error) {
      refuse(problemsOf(error, form()));
    }
  }

  dialog.addEventListener("close", () => closing.abort());
  draw();
  draw(); // now with the values that the fields start with
  const initial = values();
  dialog.showModal();
  if (preview) lookAhead(0);
}

export const confirmDeletion = (name, path, consequence, then = () => {}) =>
  showForm({
    title: `Delete ${name}?`,
    intro: `${consequence} This cannot be undone.`,
    verb: "Delete",
    danger: true,
    submit: () => send("DELETE", path).then(then),
  });
