import { get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { moment, percent, sentence } from "../core/format.js";
import { can } from "../core/session.js";
import { button } from "../parts/actions.js";
import { card, facts, heading, link, meter } from "../parts/blocks.js";
import { showForm } from "../parts/dialog.js";
import { jobSubject, timeTaken } from "../parts/job-facts.js";
import { notice } from "../parts/states.js";
import { resultView } from "../results/index.js";

const nameOf = (job) => `${job.kind} #${job.id}`;

function consequence({ round, kind }) {
  if (round) return "This pauses its campaign, which you can resume.";
  return kind === "survival-campaign" ? "Its answers are kept for the next sweep." : "Its work so far is lost.";
}

const cancel = (job) =>
  showForm({
    title: `Cancel ${nameOf(job)}?`,
    intro: consequence(job),
    verb: "Cancel job",
    danger: true,
    submit: () => post(`/jobs/${job.id}/cancel`),
  });

const details = (job) =>
  facts({
    Kind: link("/jobs", job.kind, { kind: job.kind }),
    For: jobSubject(job),
    Progress: h("div.progress", meter(job.progress, "Progress"), percent(job.progress)),
    Worker: job.worker,
    Attempts: job.attempts,
    Created: moment(job.created_at),
    Started: moment(job.started_at),
    Took: timeTaken(job),
  });

export const jobPage = {
  title: ({ job }) => nameOf(job),
  async load(route, previous) {
    const job = await get(`/jobs/${route.id}`);
    const kept = previous?.job.id === job.id ? previous.extra : undefined;
    return { job, extra: job.state === "done" ? await resultView(job.kind).load?.(job, route, kept) : undefined };
  },
  view: ({ job, extra }, route) => [
    heading(
      { title: nameOf(job), status: job.state, trail: [link("/jobs", "Jobs")] },
      can("operator") && !job.finished_at && button("Cancel job", () => cancel(job)),
    ),
    job.error &&
      notice(
        job.state === "failed" ? "bad" : "warn",
        { failed: "", waiting: "The last query: " }[job.state] ?? "An attempt ended: ",
        sentence(job.error),
      ),
    job.state === "done" && resultView(job.kind).view(job, extra, route),
    h(
      "div.cards.lead",
      card("Log", null, job.log ? h("pre", { tabindex: 0 }, job.log) : h("p.muted", "Nothing has been logged.")),
      card("Details", null, details(job)),
    ),
  ],
};
