// What the results of jobs share: the files that the job made, its charts and its pictures.

import { apiUrl, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { card } from "./blocks.js";

export const loadMade = async (job) => (await get("/files", { job_id: job.id })).items;
export const loadCharts = (job) => get(`/jobs/${job.id}/charts`);

export function examples(job, about, detail = () => null) {
  const figure = (example, number) =>
    h(
      "figure",
      h("img", { loading: "lazy", alt: example.name, src: apiUrl(`/jobs/${job.id}/examples/${number}`) }),
      h("figcaption", h("strong", example.name), h("span.muted", detail(example))),
    );
  return job.result.examples.length > 0 && card("Examples", about, h("div.gallery", job.result.examples.map(figure)));
}
