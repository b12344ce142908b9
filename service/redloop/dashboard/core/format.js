// Numbers, times and names as people read them. `redloop.figures` gives the same text for the report.

export const NONE = "–";

const orNone = (format) => (value) => (value === null || value === undefined ? NONE : format(value));
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export const count = orNone((value) => value.toLocaleString("en"));
export const figure = orNone((value) => value.toLocaleString("en", { maximumSignificantDigits: 4 }));
export const percent = orNone((share) => share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 }));
export const moment = orNone((text) => MOMENT.format(new Date(text)));
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const imageName = ({ name }) => (/^\d+$/.test(name) ? `Image ${name}` : name);
export const imageSize = (shape) =>
  shape?.length ? `${shape[2]} × ${shape[1]}, ${shape[0] === 1 ? "grey" : "colour"}` : "Mixed sizes";

/** A message that starts with an address or a file's name keeps its case. */
export const sentence = (text) =>
  text.replace(/^(?!redloop)[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()) + (/[.!?]$/.test(text) ? "" : ".");

/** In a form that the API takes back: 0.2s, 15m, 1h 30m. */
export function duration(seconds) {
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 1 ? 3 : 1))}s`;
  const whole = Math.ceil(seconds);
  const parts = { h: Math.floor(whole / 3600), m: Math.floor(whole / 60) % 60, s: whole % 60 };
  return Object.entries(parts)
    .filter(([, amount]) => amount)
    .map(([unit, amount]) => amount + unit)
    .join(" ");
}

export function countdown(seconds) {
  const whole = Math.ceil(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const padded = (amount) => String(amount).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(whole % 60)}`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(Math.max(size, 1)) / 3), 3);
  return `${Number((size / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB"][power]}`;
}

/** It keeps the end, which is often what tells two names apart. */
export function shortened(name, most = 60) {
  const letters = [...name];
  return letters.length > most ? `${letters.slice(0, most - 13).join("")}…${letters.slice(-12).join("")}` : name;
}

export const className = (campaign, index) =>
  index === null ? NONE : shortened(campaign.class_names?.[index] ?? `class ${index}`, 40);
