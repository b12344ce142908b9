// How a job is described, in the list and on its own page.

import { duration, NONE } from "../core/format.js";
import { campaignLink, link } from "./blocks.js";

export function jobSubject(job) {
  if (job.campaign_id) return [campaignLink(job.campaign_id), job.round && `, round ${job.round}`];
  if (job.dataset_id) return link(`/datasets/${job.dataset_id}`, `Data set ${job.dataset_id}`);
  if (job.surrogate_id) return link("/surrogates", `Surrogate ${job.surrogate_id}`);
  return link("/evaluations", "Evaluations");
}

export const timeTaken = ({ started_at, finished_at }) =>
  started_at && finished_at ? duration(Math.round((new Date(finished_at) - new Date(started_at)) / 100) / 10) : NONE;
