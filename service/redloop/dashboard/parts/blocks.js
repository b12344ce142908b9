// The small pieces that pages are laid out from.

import { h } from "../core/dom.js";
import { href } from "../core/router.js";

const TONES = {
  good: ["finished", "done", "ready", "answered", "alive", "active"],
  live: ["running", "reading", "sending", "waiting"],
  warn: ["paused", "unknown", "lost"],
  bad: ["failed", "refused", "unreachable", "gone"],
  ram: ["ram"],
  refine: ["refine"],
  locked: ["locked"],
};

export const badge = (word) =>
  h("span.badge", { class: Object.keys(TONES).find((tone) => TONES[tone].includes(word)) }, word);

export const link = (path, label, query) => h("a", { href: href(path, query) }, label);
export const campaignLink = (id) => id && link(`/campaigns/${id}`, `Campaign ${id}`);

/** `trail` is the links that lead back. */
export const heading = ({ title, status, about, trail = [] }, ...actions) =>
  h(
    "header.heading",
    h(
      "div",
      trail.length > 0 && h("nav.trail", { "aria-label": "Back" }, trail),
      h("div.title", h("h1", title), status && badge(status)),
      about && h("p.muted", about),
    ),
    h("div.actions", actions),
  );

export const card = (title, about, ...content) =>
  h("section.card", { key: title }, h("header", h("h2", title), about && h("p.muted", about)), content);

export const stat = (label, value, ...detail) => h("div.stat", h("dt", label), h("dd.value", value), h("dd", detail));

export const meter = (share, label) => h("progress", { max: 1, value: share, "aria-label": label });

export const notes = (lines) =>
  lines.length > 0 &&
  h(
    "ul.notes.muted",
    lines.map((note) => h("li", note)),
  );

/** A cell of two lines. */
export const stacked = (first, second, tone = "muted") =>
  h("div.stacked", h("div", first), second && h("small", { class: tone }, second));

/** Terms and their values. One without a value is left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => ![null, undefined, false, ""].includes(value));
  return h(
    "dl.facts",
    known.map(([term, value]) => h("div", { key: term }, h("dt", term), h("dd", value))),
  );
}
