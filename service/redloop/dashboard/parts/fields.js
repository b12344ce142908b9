// A form's fields. Each is named as the API names it.

import { h } from "../core/dom.js";

function field(label, tag, { name, hint, wide, ...props }, children) {
  const id = `field-${name}`;
  return h(
    "div.field",
    { key: name, class: wide && "wide" },
    h("label", { for: id }, label),
    h(tag, { id, name, "aria-describedby": hint && `${id}-hint`, ...props }, children),
    hint && h("small", { id: `${id}-hint` }, hint),
  );
}

/** From [value, label] pairs, or plain words. */
export const optionsOf = (choices) =>
  choices.map((choice) => {
    const [value, label] = Array.isArray(choice) ? choice : [choice, choice];
    return h("option", { key: value, value: String(value) }, label);
  });

export const input = (name, label, props) => field(label, "input", { name, autocomplete: "off", ...props });
export const number = (name, label, props) => input(name, label, { type: "number", ...props });
export const lines = (name, label, props) => field(label, "textarea", { name, rows: 3, wide: true, ...props });
export const select = (name, label, choices, props) => field(label, "select", { name, ...props }, optionsOf(choices));

export const checkbox = (name, label, props) =>
  h("label.check.wide", { key: name }, h("input", { type: "checkbox", name, ...props }), label);

export const folded = (summary, ...fields) =>
  h("details.folded.wide", { key: summary }, h("summary", summary), h("div.fields", fields));

/** Empty fields are left out, so the API's defaults apply. */
export function valuesOf(form) {
  const named = [...(form?.elements ?? [])].filter((control) => control.name);
  return Object.fromEntries(named.map((control) => [control.name, valueOf(control)]).filter(([, each]) => each !== ""));
}

function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "file") return control.files[0] ?? "";
  return control.type === "number" && control.value ? control.valueAsNumber : control.value.trim();
}
