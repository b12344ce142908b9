// Attribution and watermark jobs: the figures, a confusion matrix or ROC, what they made, and the images by score.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, figure, percent } from "../core/format.js";
import { linearAxis } from "../parts/axes.js";
import { card, facts, stat } from "../parts/blocks.js";
import { chart } from "../parts/charts.js";
import { fileTable } from "../parts/file-table.js";
import { table } from "../parts/lists.js";
import { loadVerdicts, verdictGrid } from "../parts/verdict-grid.js";

const SHADES = 4;
const shares = { format: percent, axis: () => linearAxis([1]) };
const isTraining = (job) => job.kind.endsWith("-train");

const headline = (job, { metric, score, interval, auc, images, unreadable }) =>
  h(
    "dl.stats",
    metric && stat(metric, figure(score), interval && `From ${interval.map(figure).join(" to ")}`),
    auc !== undefined && stat("Area under the ROC", figure(auc)),
    stat("Images", count(images), isTraining(job) && "Held out from training"),
    !isTraining(job) && stat("Unreadable", count(unreadable), unreadable > 0 && "Not scored; they come first below"),
  );

function confusionMatrix({ classes, confusion }) {
  const cell = (column) => (row) => {
    const [images, all] = [confusion[row][column], confusion[row].reduce((a, b) => a + b)];
    const shade = `shade-${Math.ceil((SHADES * images) / (all || 1))}`;
    return h("span.confusion", { class: `${row === column ? "right" : "wrong"} ${shade}` }, count(images));
  };
  const columns = [["True", (row) => classes[row]], ...classes.map((name, column) => [name, cell(column), "number"])];
  return card("Confusion matrix", "Rows are true, and columns predicted", table(columns, [...classes.keys()], String));
}

const roc = (points) =>
  card(
    "ROC",
    "Share of marked images caught, against the share of clean ones flagged",
    chart({
      label: "ROC",
      series: [{ name: "caught", tone: "first", points }],
      x: { label: "False positives", ...shares },
      y: shares,
    }),
  );

function byClass({ by_class, by_stage = {} }) {
  const rates = (each) => (each.tpr === undefined ? percent(each) : `${percent(each.tpr)}, ${percent(each.fpr)} false`);
  const caught = Object.entries(by_class).map(([name, each]) => [name, rates(each)]);
  const stages = Object.entries(by_stage).map(([stage, images]) => [`Decided by ${stage}`, count(images)]);
  return card("By class", "The share of each that is caught", facts(Object.fromEntries([...caught, ...stages])));
}

export const forensicsResult = {
  async load(job, route, kept) {
    const address = JSON.stringify(route.query);
    const made = (await get("/files", { job_id: job.id })).items;
    if (isTraining(job)) return { made };
    return { made, address, verdicts: kept?.address === address ? kept.verdicts : await loadVerdicts(job, route) };
  },
  view: (job, { made, verdicts }, route) => [
    headline(job, job.result),
    job.result.metric &&
      h("div.cards", job.result.roc ? roc(job.result.roc) : confusionMatrix(job.result), byClass(job.result)),
    made.length > 0 && fileTable(made),
    verdicts && verdictGrid(job, verdicts, route),
  ],
};
