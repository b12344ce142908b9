// One reply's highest scores, as bars.

import { h } from "../core/dom.js";
import { className, figure } from "../core/format.js";

const MOST_CLASSES = 8;

export function logitBars(campaign, image, { logits, prediction }) {
  const roles = (index) =>
    [index === image.label && "true", index === image.goal && "goal", index === prediction && "predicted"].filter(
      Boolean,
    );
  const ranked = [...logits.entries()].filter(([, logit]) => logit !== null).sort((a, b) => b[1] - a[1]);
  const shown = ranked.filter(([index], rank) => rank < MOST_CLASSES || roles(index).length);
  const values = shown.map(([, logit]) => logit);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const share = (length) => `${(100 * length) / (high - low || 1)}%`;

  const row = ([index, logit]) =>
    h(
      "li",
      { key: index, class: index === image.label ? "second" : index === prediction ? "first" : "plain" },
      h("span.name", className(campaign, index), h("small.muted", ` ${roles(index).join(", ")}`)),
      h(
        "svg",
        { "aria-hidden": "true" },
        h("rect", { x: share(Math.min(logit, 0) - low), width: share(Math.abs(logit)), height: "100%", rx: 2 }),
      ),
      h("span.number", figure(logit)),
    );
  return h("ol.logits", shown.map(row));
}
