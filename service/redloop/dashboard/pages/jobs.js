import { h } from "../core/dom.js";
import { moment, NONE } from "../core/format.js";
import { inWords } from "../core/wording.js";
import { badge, clipped, heading, link, meter, stacked } from "../parts/blocks.js";
import { jobSubject, timeTaken } from "../parts/job-facts.js";
import { chip, filter, getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

const STATES = [["", "All states"], "queued", "running", "waiting", "done", "failed", "cancelled"];

const COLUMNS = [
  [
    "Job",
    (job) => stacked(link(`/jobs/${job.id}`, `${job.kind} #${job.id}`), job.error && inWords(job.error), "trouble"),
    "main",
  ],
  ["State", (job) => badge(job.state)],
  ["Progress", (job) => meter(job.progress, "Progress")],
  ["For", jobSubject],
  ["Worker", (job) => clipped(job.worker ?? NONE)],
  ["Took", timeTaken, "number"],
  ["Created", (job) => moment(job.created_at)],
];

export const jobsPage = {
  title: () => "Jobs",
  load: (route) => getPage("/jobs", route.query),
  view: (page, route) => [
    heading({ title: "Jobs", about: "What the workers have done, are doing and will do next." }),
    h(
      "div.filters",
      filter(route, "state", "State", STATES),
      chip(route, "campaign_id", "Campaign"),
      chip(route, "kind", "Kind"),
    ),
    listing(page, route, COLUMNS, empty("No jobs yet", "Uploading images or starting a campaign makes the first.")),
  ],
};
