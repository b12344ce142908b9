import { apiUrl, get, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { className, count, countdown, figure, imageSize, moment, NONE, percent, plural } from "../core/format.js";
import { go, hrefWith } from "../core/router.js";
import { schemaOf } from "../core/schemas.js";
import { can } from "../core/session.js";
import { labelOf, normName } from "../core/wording.js";
import {
  cancelCampaign,
  canRepeat,
  changeBudget,
  changeRadii,
  optionsAsWritten,
  repeatCampaign,
  replayCampaign,
} from "../forms/campaign.js";
import { sweepCampaign } from "../forms/jobs.js";
import { button, menu, toggle } from "../parts/actions.js";
import { facts, heading, link, meter, notes, outOf, stat } from "../parts/blocks.js";
import { fooledCounts, isRejected, widest, withCaution, withinText } from "../parts/campaign-figures.js";
import { campaignProblems, setSubmitting } from "../parts/campaign-problems.js";
import { nextQuery, spending, stampOf } from "../parts/campaign-state.js";
import { chartCard } from "../parts/charts.js";
import { totalsOf } from "../parts/cost.js";
import { confirmDeletion, showDialog } from "../parts/dialog.js";
import { NOTABLE_WAIT } from "../parts/gate.js";
import { imageGrid, loadImages } from "../parts/image-grid.js";
import { kindsOfChange, loadKinds } from "../parts/kinds-of-change.js";
import { optionFacts } from "../parts/options.js";
import { loadUnserved, unservedNotices } from "../parts/unserved.js";
import { verdictOf } from "../parts/verdict.js";

const EXPORTS = {
  "report.html": "One page to hand on",
  "submission.npz": "The best examples, exactly as queried",
  "examples.zip": "The best examples as PNG",
  "images.csv": "A row for each image",
  "summary.json": "The figures and settings",
  "campaign.zip": "Originals and examples, to replay",
};

function exportMenu({ id, options, shape }) {
  const lacking = { "examples.zip": !options.eight_bit, "submission.npz": !shape };
  const offered = Object.entries(EXPORTS).filter(([name]) => !lacking[name]);
  const item = ([name, about]) =>
    h("a", { href: apiUrl(`/campaigns/${id}/exports/${name}`), download: name }, name, h("small.muted", about));
  return menu("Export", offered.map(item));
}

function controls({ campaign, target }) {
  const { id, name, state, submits } = campaign;
  const [path, operates] = [`/campaigns/${id}`, can("operator")];
  const [isRunning, isOpen] = [state === "running", ["running", "paused"].includes(state)];
  const hasEnded = ["finished", "cancelled"].includes(state);
  const canChange = operates && (isOpen || state === "finished");
  const takesSubmissions = target.spec.protocol === "competition" && target.spec.submit;
  const remove = () =>
    confirmDeletion(name, path, "Its examples and history go too. Its calls stay in the audit log.", () => go("/"));
  return [
    operates &&
      isOpen &&
      (isRunning
        ? toggle(path, "Pause", () => post(`${path}/pause`), { symbol: "pause" })
        : toggle(path, "Resume", () => post(`${path}/resume`), { symbol: "play", look: "primary" })),
    operates &&
      hasEnded &&
      campaign.fooled > 0 &&
      button("Replay", () => replayCampaign(campaign), { symbol: "again" }),
    campaign.score !== null && exportMenu(campaign),
    menu(
      "More",
      button("Settings", () => showSettings(campaign)),
      link("/compare", "Compare with another", { first: id }),
      link("/jobs", "Its jobs", { campaign_id: id }),
      link("/audit", "Its calls", { campaign_id: id }),
      link("/audit/changes", "Who did what", { campaign_id: id }),
      canChange && button("Change the budget", () => changeBudget(campaign)),
      canChange && button("Change the radii", () => changeRadii(campaign)),
      canChange &&
        takesSubmissions &&
        button(`Turn submissions ${submits ? "off" : "on"}`, () => setSubmitting(campaign, !submits)),
      operates && canRepeat(campaign) && button("Start another like it", () => repeatCampaign(campaign)),
      operates && hasEnded && button("Measure what survives", () => sweepCampaign(campaign)),
      operates && isOpen && button("Cancel campaign", () => cancelCampaign(campaign), { look: "trouble" }),
      operates && button("Delete", remove, { look: "trouble" }),
    ),
  ];
}

/** What the verdict may advise. */
function nextSteps(campaign) {
  const { still_falling, failed_checks: failed, robust } = campaign.verdict;
  if (!can("operator") || campaign.state !== "finished") return [];
  return [
    (still_falling || failed.length > 0) && button("Raise the budget", () => changeBudget(campaign)),
    failed.some(({ name }) => name === "slope") && button("Waive the slope check", () => changeRadii(campaign)),
    !robust.length && button("Give radii", () => changeRadii(campaign)),
  ];
}

async function showSettings(campaign) {
  const { goal, ...options } = optionsAsWritten(campaign);
  if (options.change) delete options.norm;
  if (!options.confidence) delete options.object_goal;
  const found = Object.entries(campaign.findings).filter(([name]) => !name.endsWith("_note")); // those are on the page
  const settings = facts({
    Target: link(`/targets/${campaign.target_id}`, campaign.target_name),
    "Replies hold": campaign.target_type ?? campaign.output,
    Images: link(`/datasets/${campaign.dataset_id}`, `${count(campaign.images)}: ${imageSize(campaign.shape)}`),
    "Success is": campaign.criterion,
    Goal: Array.isArray(goal) ? "A class for each image" : typeof goal === "number" ? className(campaign, goal) : goal,
    ...optionFacts(await schemaOf("NewCampaign"), { ...options, ...totalsOf(campaign) }),
    "What ran": campaign.methods.join(", "),
    ...Object.fromEntries(found.map(([name, value]) => [labelOf(name), value.toFixed ? figure(value) : value])),
    Surrogates: campaign.surrogates.join(", ") || "None",
    Started: moment(campaign.created_at),
    "Last answer": moment(campaign.measured_at),
  });
  showDialog(`Settings of ${campaign.name}`, settings);
}

function nextSubmission({ next_submission_in, submitted_score, state }, age) {
  const left = next_submission_in - age;
  const last = submitted_score === null ? "Nothing submitted yet" : `Last submitted ${figure(submitted_score)}`;
  return [state !== "running" ? NONE : left > 0 ? countdown(left) : "Open", last];
}

function scoreStat({ score, score_without_already_wrong: without, already_wrong: wrong }) {
  const detail = wrong ? `${figure(without)} without the ${count(wrong)} that needed no change` : "An upper bound";
  return stat("Best score", figure(score), detail);
}

function fooledStat(campaign) {
  const [[fooled, unchanged], { images }] = [fooledCounts(campaign), campaign];
  const detail = unchanged
    ? `${count(fooled - unchanged)} by a change; ${count(unchanged)} needed none`
    : [meter(fooled / images, "Fooled"), percent(fooled / images)];
  return stat(`Fooled${withinText(campaign)}`, outOf(fooled, images), detail);
}

function headline({ campaign, target }, age) {
  const { queries, substitutes, unconfirmed } = campaign;
  const [spent, whole, unit] = spending(campaign);
  const shown = (label, kind) => h("a", { href: hrefWith({ fooled: kind, page: null }) }, label);
  return h(
    "dl.stats",
    // The score is of changes of any size, and a search with radii spends nothing beyond them.
    !isRejected(campaign) && [!widest(campaign) && scoreStat(campaign), fooledStat(campaign)],
    substitutes > 0 && stat("Substitutes", count(substitutes), shown("More like another picture", "substitute")),
    unconfirmed > 0 && stat("Unconfirmed", count(unconfirmed), shown("Smaller, and not exported", "unconfirmed")),
    stat(`Spent, in ${unit}`, outOf(spent, whole), meter(spent / whole, "Spent"), plural(queries, "request")),
    ["running", "paused"].includes(campaign.state) && stat("Next query", ...nextQuery(campaign, age, target.gate)),
    campaign.submits && stat("Next submission", ...nextSubmission(campaign, age)),
  );
}

export const campaignPage = {
  title: ({ campaign }) => campaign.name,
  async load(route, previous) {
    const [campaign, images] = await Promise.all([get(`/campaigns/${route.id}`), loadImages(route)]);
    const stamp = stampOf(campaign);
    const waits = Math.max(campaign.next_query_in, campaign.next_submission_in) >= NOTABLE_WAIT;
    const needsGate = waits || campaign.problem || campaign.submission_problem;
    const isSteady = previous?.target.id === campaign.target_id && !needsGate;
    const [target, charts, kinds] = await Promise.all([
      isSteady ? previous.target : get(`/targets/${campaign.target_id}`),
      stamp === previous?.stamp ? previous.charts : get(`/campaigns/${route.id}/charts`),
      stamp === previous?.stamp ? previous.kinds : loadKinds(campaign),
    ]);
    const unserved = campaign.state === "running" && campaign.round_state === "crafting" && (await loadUnserved());
    return { campaign, images, target, charts, kinds, stamp, unserved };
  },
  view(data, route, age) {
    const { campaign, images, target, charts } = data;
    const { name, state, noisy } = campaign;
    const against = link(`/targets/${target.id}`, campaign.target_name);
    const about = [
      "Against ",
      against,
      ` · ${campaign.criterion} · ${normName(campaign)} · ${imageSize(campaign.shape)}`,
    ];
    return [
      heading(
        { title: name, status: [state, noisy && "noisy"], about, trail: [link("/", "Campaigns")] },
        controls(data),
      ),
      campaignProblems(campaign, target, age),
      unservedNotices(data.unserved),
      campaign.verdict && verdictOf(campaign, ...nextSteps(campaign)),
      headline(data, age),
      notes(campaign.notes.filter((note) => !campaign.submits || !note.startsWith(campaign.submission_problem))),
      kindsOfChange(campaign, data.kinds),
      h(
        "div.cards.three",
        charts.map((each) => chartCard(withCaution(campaign, each))),
      ),
      imageGrid(campaign, images, route),
    ];
  },
};
