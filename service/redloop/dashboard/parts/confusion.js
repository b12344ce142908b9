// Which classes are taken for which.

import { h } from "../core/dom.js";
import { count, percent } from "../core/format.js";
import { card, clipped } from "./blocks.js";
import { table } from "./lists.js";

const SHADES = 4;
const MOST_CLASSES = 30;
const MOST_MISTAKES = 15;

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

function matrix(classes, confusion) {
  const row = (counts, truth) => {
    const cell = (images, said) => {
      const shade = `shade-${Math.ceil((SHADES * images) / (sum(counts) || 1))}`;
      const title = `${classes[truth]} → ${classes[said]}`;
      return h("td", { class: `${truth === said ? "good" : "bad"} ${shade}`, title }, count(images));
    };
    return h("tr", h("th", { scope: "row" }, clipped(classes[truth])), counts.map(cell));
  };
  const headings = classes.map((name) => h("th", { scope: "col" }, clipped(name)));
  return h(
    "div.confusion",
    { tabindex: 0 },
    h("table", h("thead", h("tr", h("td"), headings)), h("tbody", confusion.map(row))),
  );
}

function commonestMistakes(classes, confusion) {
  const cells = confusion.flatMap((counts, truth) => counts.map((images, said) => ({ truth, said, images })));
  const mistakes = cells
    .filter(({ truth, said, images }) => images && truth !== said)
    .sort((a, b) => b.images - a.images);
  const columns = [
    ["True", ({ truth }) => classes[truth], "main"],
    ["Taken for", ({ said }) => classes[said], "main"],
    ["Images", ({ images }) => count(images), "number"],
    ["Of its class", ({ truth, images }) => percent(images / sum(confusion[truth])), "number"],
  ];
  if (!mistakes.length) return h("p.muted", "No image was taken for another class.");
  return table(columns, mistakes.slice(0, MOST_MISTAKES), ({ truth, said }) => `${truth} ${said}`);
}

export const confusionMatrix = ({ classes, confusion }) =>
  classes.length <= MOST_CLASSES
    ? card("Confusion matrix", "Rows are true, and columns predicted", matrix(classes, confusion))
    : card(
        "Commonest mistakes",
        `${count(classes.length)} classes are too many for a matrix`,
        commonestMistakes(classes, confusion),
      );
