// The images of an attribution or watermark job, by score.

import { apiUrl } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, figure, plural } from "../core/format.js";
import { filter, getPage, nothingMatches, pager, search } from "./lists.js";

const TILES = 48;
const ORDERS = [
  ["", "Highest score first"],
  ["true", "Lowest score first"],
];

export const loadVerdicts = (job, { query }) => getPage(`/jobs/${job.id}/verdicts`, query, TILES);

function tile(job, { position, name, score, label, truth, stage, problem }) {
  const picture = problem
    ? h("div.pixels.missing", "Unreadable")
    : h("img.pixels", { loading: "lazy", alt: "", src: apiUrl(`/jobs/${job.id}/verdicts/${position}/picture`) });
  return h(
    "div.tile",
    { key: position, title: problem },
    picture,
    h("strong", { title: name }, name),
    truth && h("small", { title: "True class" }, truth),
    label && h("small", { title: "Predicted class" }, `→ ${label}`),
    !problem && h("div.line", h("span", figure(score)), h("span.muted", { title: "Decided by" }, stage)),
  );
}

export function verdictGrid(job, verdicts, route) {
  const labels = Object.entries(job.result.by_label).map(([label, images]) => [label, `${label} (${count(images)})`]);
  const tiles = verdicts.items.map((verdict) => tile(job, verdict));
  return h(
    "section.images",
    h("div.title", h("h2", "Images"), h("span.muted", plural(verdicts.total, "image"))),
    h(
      "div.filters",
      search(route, "Search images"),
      labels.length > 0 && filter(route, "label", "Verdict", [["", "All verdicts"], ...labels]),
      filter(route, "ascending", "Sort", ORDERS),
    ),
    tiles.length ? [h("div.tiles", tiles), pager(verdicts)] : nothingMatches(route),
  );
}
