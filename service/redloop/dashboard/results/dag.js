// DAG: mAP and recall before and after, by class too, and the boxes side by side.

import { h } from "../core/dom.js";
import { count, figure, plural } from "../core/format.js";
import { notes, stat } from "../parts/blocks.js";
import { examples, loadMade } from "../parts/evaluation.js";
import { fileTable } from "../parts/file-table.js";
import { table } from "../parts/lists.js";

const ABOUT =
  "Clean on the left, adversarial on the right. A blue box finds an annotated object, and an orange one does not.";

const fall = (clean, adversarial) => h("span", h("span.muted", `${figure(clean)} → `), figure(adversarial));

function byClass(result) {
  const boxes = result.by_class.reduce((sum, row) => sum + row.boxes, 0);
  const all = {
    ...result,
    name: "All classes",
    boxes,
    ap_clean: result.map_clean,
    ap_adversarial: result.map_adversarial,
  };
  const recall = (level) => (row) => fall(row.recall_clean[level], row.recall_adversarial[level]);
  const columns = [
    ["Class", (row) => row.name, "main"],
    ["Boxes", (row) => count(row.boxes), "number"],
    ["AP", (row) => fall(row.ap_clean, row.ap_adversarial), "number"],
    ...Object.keys(result.recall_clean).map((level) => [`Recall at ${level}`, recall(level), "number"]),
  ];
  return table(columns, [all, ...result.by_class], (row) => row.category_id ?? "all");
}

const headline = (result) =>
  h(
    "dl.stats",
    stat("Clean mAP", figure(result.map_clean), `${result.model}, ${plural(result.images, "image")}`),
    stat("Adversarial mAP", figure(result.map_adversarial), "On the saved 8-bit images"),
    stat("Steps an image", figure(result.mean_steps), `The ${result.method} method, label ${result.label}`),
    stat("Largest change", result.largest_change, `Of 255; ${figure(result.mean_rms_change)} root mean square`),
  );

export const dagResult = {
  load: loadMade,
  view: (job, made) => [
    headline(job.result),
    notes(job.result.notes),
    made.length > 0 && fileTable(made),
    examples(job, ABOUT, (example) => plural(example.steps, "step")),
    byClass(job.result),
  ],
};
