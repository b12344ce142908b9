// What an upload turned out to hold.

import { get } from "../core/api.js";
import { count, imageSize } from "../core/format.js";
import { card, facts, link } from "../parts/blocks.js";

export const readImagesResult = {
  load: (job, _route, dataset) => dataset ?? get(`/datasets/${job.dataset_id}`),
  view: (_job, dataset) =>
    card(
      "Result",
      null,
      facts({
        "Data set": link(`/datasets/${dataset.id}`, dataset.name),
        Images: count(dataset.count),
        Size: imageSize(dataset.shape),
        Labels: dataset.labelled ? "Yes" : "No",
      }),
    ),
};
