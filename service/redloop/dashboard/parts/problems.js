// What is wrong with a form, as a sentence beside each field that it is about.

import { inWords } from "../core/wording.js";
import { controlsOf, valueOf } from "./fields.js";

const ASKING = { "select-one": "Choose one.", file: "Choose a file." };

const labelText = (control) => (control.labels?.[0] ?? control.querySelector("legend")).textContent;

export function missingFrom(form) {
  const missing = controlsOf(form).filter((control) => control.required && valueOf(control) === undefined);
  return Object.fromEntries(missing.map(({ name, type }) => [name, ASKING[type] ?? "Fill this in."]));
}

/** The API names a field by its dotted path, or else at the start of its message. What fits no field is `general`. */
export function problemsOf(error, form) {
  const controls = controlsOf(form).toSorted((a, b) => b.name.length - a.name.length);
  const leading = error.message.match(/^(\w+)(?::| (?=must |may |needs ))\s*(.*)$/s);
  const told = error.fields ?? (leading ? { [leading[1]]: leading[2] } : {});
  const beside = {};
  let placed = 0;
  for (const [path, words] of Object.entries(told)) {
    const control = controls.find(({ name }) => `.${path}.`.includes(`.${name}.`));
    if (!control) continue;
    placed++;
    const whole = /^(must|may|needs|is) /.test(words) ? `${labelText(control)} ${words}` : words;
    beside[control.name] ??= (control.reword ?? inWords)(whole);
  }
  return { beside, general: placed && placed === Object.keys(told).length ? null : inWords(error.message) };
}
