// A form's fields. Each is named as the API names it, and may have a `read(text)` that gives its value.

import { h } from "../core/dom.js";

let problems = {};

/** Describe fields, each with what is wrong with it. `found` is by the fields' names. */
export function withProblems(found, describe) {
  problems = found;
  try {
    return describe();
  } finally {
    problems = {};
  }
}

/** The props that tie a control to the lines under it, and those lines. */
function explained(name, hint) {
  const [id, problem] = [`field-${name}`, problems[name]];
  return [
    { id, name, "aria-invalid": problem && "true", "aria-describedby": `${id}-about` },
    h("div", { id: `${id}-about` }, problem && h("p.trouble", { role: "alert" }, problem), hint && h("small", hint)),
  ];
}

function field(label, tag, { name, hint, wide, ...props }, children) {
  const [tied, about] = explained(name, hint);
  return h(
    "div.field",
    { key: name, class: wide && "wide" },
    h("label", { for: tied.id }, label),
    h(tag, { ...tied, ...props }, children),
    about,
  );
}

const pairOf = (choice) => (Array.isArray(choice) ? choice : [choice, choice]);

/** From [value, label] pairs, or plain words. */
export const optionsOf = (choices) =>
  choices.map(pairOf).map(([value, label]) => h("option", { key: value, value: String(value) }, label));

export const input = (name, label, props) => field(label, "input", { name, autocomplete: "off", ...props });

export const lines = (name, label, props) =>
  field(label, "textarea", { name, rows: 3, wide: true, spellcheck: "false", ...props });

export function select(name, label, choices, props) {
  const read = (text) => choices.map(pairOf).find(([value]) => String(value) === text)[0];
  return field(label, "select", { name, read, ...props }, optionsOf(choices));
}

/** Nothing is chosen for the user unless there is only one. */
export function choose(name, label, choices, { value, nothing = "Choose one", ...props } = {}) {
  const chosen = value ?? (choices.length === 1 ? choices[0][0] : "");
  return select(name, label, [["", nothing], ...choices], { required: true, value: chosen, ...props });
}

export function checkbox(name, label, { hint, ...props } = {}) {
  const [tied, about] = explained(name, hint);
  const box = h("input", { type: "checkbox", ...tied, ...props });
  return h("div.field.wide", { key: name }, h("label.check", box, label), about);
}

/** Any number of the choices, as a list. */
export function checkboxes(name, label, choices, { value = [], hint } = {}) {
  const [tied, about] = explained(name, hint);
  const pairs = choices.map(pairOf);
  const box = ([each, text]) => h("label.check", h("input", { type: "checkbox", checked: value.includes(each) }), text);
  const readAll = (group) => pairs.filter((_, index) => group.elements[index].checked).map(([each]) => each);
  const boxes = h("div.checks", pairs.map(box));
  return h("fieldset.wide", { key: name, ...tied, readAll }, h("legend", label), boxes, about);
}

export const folded = (summary, fields, open = false) =>
  h("details.folded.wide", { key: summary, open }, h("summary", summary), h("div.fields", fields));

export const controlsOf = (form) => [...(form?.elements ?? [])].filter((control) => control.name);

/** An empty field is undefined, so the API's default applies. "rows.0.label" is a field of a list's first item. */
export function valuesOf(form) {
  const values = {};
  for (const control of controlsOf(form)) {
    const [[name, row, column], value] = [control.name.split("."), valueOf(control)];
    if (!column) values[name] = value;
    else if (value !== undefined) ((values[name] ??= [])[row] ??= {})[column] = value;
  }
  return values;
}

export function valueOf(control) {
  if (control.readAll) return control.readAll(control);
  if (control.type === "checkbox") return control.checked;
  if (control.type === "file") return control.files[0];
  const text = control.value.trim();
  return text ? (control.read ?? String)(text) : undefined;
}
