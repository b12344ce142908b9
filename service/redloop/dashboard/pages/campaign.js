import { apiUrl, getAll, post, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { className, count, countdown, figure, imageSize, moment, NONE, percent, sentence } from "../core/format.js";
import { go, href } from "../core/router.js";
import { can } from "../core/session.js";
import { cancelCampaign, changeBudget } from "../forms/campaign.js";
import { sweepCampaign } from "../forms/jobs.js";
import { button, menu } from "../parts/actions.js";
import { facts, heading, link, meter, notes, stat } from "../parts/blocks.js";
import { curveChart, loadRun, phaseChart, scoreChart } from "../parts/campaign-charts.js";
import { confirmDeletion, showDialog } from "../parts/dialog.js";
import { imageGrid, loadImages } from "../parts/image-grid.js";
import { nextQuery } from "../parts/next-query.js";
import { notice } from "../parts/states.js";

const EXPORTS = {
  "report.html": "One page to hand on",
  "submission.npz": "The best examples, exactly as queried",
  "examples.zip": "The best examples as PNG",
  "images.csv": "A row for each image",
  "summary.json": "The figures and settings",
};

function exportMenu({ id, options }) {
  const offered = Object.entries(EXPORTS).filter(([name]) => name !== "examples.zip" || options.eight_bit);
  const item = ([name, about]) =>
    h("a", { href: apiUrl(`/campaigns/${id}/exports/${name}`), download: name }, name, h("small.muted", about));
  return menu("Export", offered.map(item));
}

function controls(campaign) {
  const { id, name, state } = campaign;
  const [path, operates] = [`/campaigns/${id}`, can("operator")];
  const [isRunning, isOpen] = [state === "running", ["running", "paused"].includes(state)];
  const hasEnded = ["finished", "cancelled"].includes(state);
  const remove = () =>
    confirmDeletion(name, path, "Its examples and history go too. Its calls stay in the audit log.", () => go("/"));
  return [
    operates &&
      isOpen &&
      (isRunning
        ? button("Pause", () => post(`${path}/pause`), { symbol: "pause" })
        : button("Resume", () => post(`${path}/resume`), { symbol: "play", look: "primary" })),
    operates &&
      state === "failed" &&
      button("Trust the labels and go on", () => send("POST", `${path}/resume`, { query: { trust_labels: true } })),
    campaign.score !== null && exportMenu(campaign),
    menu(
      "More",
      button("Settings", () => showSettings(campaign)),
      h("a", { href: href("/compare", { first: id }) }, "Compare with another"),
      link("/jobs", "Its jobs", { campaign_id: id }),
      link("/audit", "Its calls", { campaign_id: id }),
      operates && (isOpen || state === "finished") && button("Change the budget", () => changeBudget(campaign)),
      operates && hasEnded && button("Measure what survives", () => sweepCampaign(campaign)),
      operates && isOpen && button("Cancel campaign", () => cancelCampaign(campaign), { look: "trouble" }),
      operates && button("Delete", remove, { look: "trouble" }),
    ),
  ];
}

function goalText(campaign) {
  const { goal } = campaign.options;
  if (Array.isArray(goal)) return "A class for each image";
  return typeof goal === "number" ? className(campaign, goal) : (goal ?? "Any wrong class");
}

async function showSettings(campaign) {
  const { options } = campaign;
  const surrogates = (await getAll("/surrogates")).filter(({ id }) => campaign.surrogate_ids.includes(id));
  const settings = facts({
    Target: campaign.target_name,
    "Replies hold": campaign.output,
    Images: `${count(campaign.images)} of ${imageSize(campaign.shape)}`,
    Pixels: options.eight_bit ? "8-bit" : "Floating point",
    Goal: goalText(campaign),
    Strategy: options.strategy,
    Surrogates: surrogates.map(({ name }) => name).join(", ") || "None",
    Effort: options.effort,
    Seed: options.seed,
    "Labels trusted": options.trust_labels && "Yes",
    Started: moment(campaign.created_at),
  });
  showDialog(`Settings of ${campaign.name}`, settings);
}

function nextSubmission({ next_submission_in, submitted_score, state }, age) {
  if (next_submission_in === null) return [NONE, "Submissions are off"];
  const left = next_submission_in - age;
  const last = submitted_score === null ? "Nothing submitted yet" : `Last submitted ${figure(submitted_score)}`;
  return [state !== "running" ? NONE : left > 0 ? countdown(left) : "Open", last];
}

function headline(campaign, age) {
  const { fooled, images, queries, rounds, already_wrong: wrong } = campaign;
  const outOf = (part, whole) => [count(part), h("small", ` / ${count(whole)}`)];
  return h(
    "dl.stats",
    stat(
      "Best score",
      figure(campaign.score),
      wrong
        ? `${figure(campaign.score_without_already_wrong)} without the ${count(wrong)} that needed no change`
        : "An upper bound",
    ),
    stat("Fooled", outOf(fooled, images), meter(fooled / images, "Fooled"), percent(fooled / images)),
    stat(
      "Queries left",
      outOf(rounds - queries, rounds),
      meter(1 - queries / rounds, "Left"),
      `${count(queries)} spent`,
    ),
    stat("Next query", ...nextQuery(campaign, age)),
    stat("Next submission", ...nextSubmission(campaign, age)),
  );
}

export const campaignPage = {
  title: ({ run }) => run.campaign.name,
  async load(route, previous) {
    const run = await loadRun(route.id, previous?.run);
    return { run, images: await loadImages(route) };
  },
  view({ run, images }, route, age) {
    const { campaign } = run;
    const { name, state, problem, options } = campaign;
    const about = [`Against ${campaign.target_name}`, `${options.strategy} strategy`, imageSize(campaign.shape)];
    const calls = link("/audit", "See its calls", { campaign_id: campaign.id });
    return [
      heading(
        { title: name, status: state, about: about.join(" · "), trail: [link("/", "Campaigns")] },
        controls(campaign),
      ),
      problem && notice(state === "running" ? "warn" : "bad", `${sentence(problem)} `, calls),
      headline(campaign, age),
      h("div.cards.three", scoreChart([run]), curveChart([run]), phaseChart(run)),
      notes(campaign.notes),
      imageGrid(campaign, images, route),
    ];
  },
};
