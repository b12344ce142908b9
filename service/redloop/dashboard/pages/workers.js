import { moment, NONE } from "../core/format.js";
import { badge, campaignLink, heading, link, stacked } from "../parts/blocks.js";
import { getPage, listing } from "../parts/lists.js";
import { empty, notice } from "../parts/states.js";

const ADVICE = "With a broker, start one with “redloop worker”. Without, the server starts its own: see its log.";

const COLUMNS = [
  ["Worker", ({ name, only_campaign: only }) => stacked(name, only && ["Only for ", campaignLink(only)]), "main"],
  ["State", (worker) => badge(worker.alive ? "alive" : "gone")],
  ["Takes", (worker) => worker.lane ?? "any job"],
  ["Device", (worker) => worker.device],
  ["Doing", ({ job_id, alive }) => (job_id ? link(`/jobs/${job_id}`, `Job ${job_id}`) : alive ? "Idle" : NONE)],
  ["Started", (worker) => moment(worker.started_at)],
  ["Last seen", (worker) => moment(worker.seen_at)],
];

export const workersPage = {
  title: () => "Workers",
  load: (route) => getPage("/workers", route.query),
  view: (page, route) => [
    heading({ title: "Workers", about: "The processes that run jobs. One that has gone stays listed for a day." }),
    page.offset === 0 && page.items[0]?.alive === false && notice("warn", `No worker is alive. ${ADVICE}`),
    listing(page, route, COLUMNS, empty("No workers", ADVICE), (worker) => worker.name),
  ],
};
