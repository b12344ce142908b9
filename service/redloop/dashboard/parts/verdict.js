// What a campaign has found, in the report's words and figures.

import { h } from "../core/dom.js";
import { percent } from "../core/format.js";
import { inWords } from "../core/wording.js";
import { badge, stat } from "./blocks.js";
import { accuracyText, amountText, isInLevels, isRejected, withinText } from "./campaign-figures.js";

const interval = ({ low, high }) => `95% interval: ${percent(low)} to ${percent(high)}`;

const robustStat = (each) =>
  stat(
    `Accuracy at ${each.label}`,
    [accuracyText(each), each.still_falling && !each.rejected && h("small", " still falling")],
    each.rejected ? "See the failed checks" : interval(each),
    each.floor !== null && `; white box ${percent(each.floor)}`,
  );

const detectionStat = ({ label, radius, map, recall }) =>
  stat(`mAP ${label}`, `${radius === 0 ? "" : "≤ "}${percent(map)}`, `Recall: ${percent(recall)}`);

const failedCheck = ({ name, problem, advice }) =>
  h(
    "li",
    h("span", h("small.muted", "Failed check"), h("code", name)),
    h("div", h("p", inWords(problem)), h("p", h("strong", "To do: "), inWords(advice))),
  );

/** An inconclusive verdict's second sentence is its first failed check, so the list takes its place. */
const findings = ({ sentences, outcome, failed_checks: failed }) => [
  sentences.slice(0, outcome === "inconclusive" ? 1 : 2).map((each) => h("p.finding", inWords(each))),
  outcome && failed.length > 0 && h("ul.failed-checks", { "aria-label": "Failed checks" }, failed.map(failedCheck)),
];

export function verdictOf(campaign, ...actions) {
  const { verdict, state } = campaign;
  const { caveat, tone, outcome, clean, robust, median_change: median, slope_estimate: estimate } = verdict;
  const hasUnit = campaign.unit || isInLevels(campaign);
  const size = ({ norm, levels }, sign = "") => [sign + amountText(campaign, norm), !hasUnit && levels];
  return h(
    "section.verdict",
    { class: tone, "aria-label": "Verdict" },
    h(
      "header",
      h(
        "div.title",
        h("h2", ["finished", "cancelled"].includes(state) ? "Verdict" : "Verdict so far"),
        outcome && badge(outcome),
      ),
      findings(verdict),
      h("small.muted", inWords(caveat), verdict.white_box && ` ${verdict.white_box.remark}`),
      verdict.detections?.remark && h("small.muted", verdict.detections.remark),
      actions.some(Boolean) && h("div.actions", actions),
    ),
    h(
      "dl.stats",
      stat("Clean accuracy", percent(clean.accuracy), interval(clean)),
      robust.map(robustStat),
      verdict.detections?.qualities.map(detectionStat),
      median && !isRejected(campaign) && stat(`Median change${withinText(campaign)}`, ...size(median)),
      estimate && stat("White-box distance, by the slope", ...size(estimate, "≈ ")),
    ),
  );
}
