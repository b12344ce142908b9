import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, figure, moment } from "../core/format.js";
import { can } from "../core/session.js";
import { inWords } from "../core/wording.js";
import { newCampaign } from "../forms/campaign.js";
import { button } from "../parts/actions.js";
import { badge, heading, link, linkButton, meter, stacked } from "../parts/blocks.js";
import { sparkline } from "../parts/charts.js";
import { chip, filter, getPage, isFiltered, listing, search } from "../parts/lists.js";
import { nextQuery, spending } from "../parts/campaign-state.js";
import { empty, notice } from "../parts/states.js";

const STATES = [["", "All states"], "running", "paused", "finished", "cancelled", "failed"];

const totalOf = async (path, query) => (await get(path, { ...query, limit: 1 })).total;
const share = (part, whole, unit) =>
  h("div.share", `${count(part)} / ${count(whole)} ${unit}`, meter(part / whole, unit));

const columns = (age) => [
  [
    "Campaign",
    ({ id, name, problem, created_at }) =>
      stacked(
        link(`/campaigns/${id}`, name),
        problem ? inWords(problem) : moment(created_at),
        problem ? "trouble" : "muted",
      ),
    "main",
  ],
  ["State", (campaign) => badge(campaign.state)],
  ["Best score", (campaign) => figure(campaign.score), "number"],
  ["Trend", (campaign) => sparkline(campaign.sparkline)],
  ["Fooled", (campaign) => share(campaign.fooled, campaign.images, "images")],
  ["Spent", (campaign) => share(...spending(campaign))],
  ["Next query", (campaign) => nextQuery(campaign, age)[0], "number"],
];

function firstSteps({ datasets, targets }) {
  if (!can("operator")) return empty("No campaigns yet", "They appear here when an operator starts one.");
  const step = (isDone, title, about, action) =>
    h("li.card", { class: isDone && "done" }, h("h2", title), h("p.muted", about), action);
  return h(
    "ol.steps",
    step(
      datasets > 0,
      "Upload images",
      "A zip of photos, or arrays, of what your model classifies.",
      linkButton("/datasets", "Go to data sets"),
    ),
    step(
      targets > 0,
      "Register a target",
      "An admin pastes the curl line that calls your model, and gives its rate limit.",
      linkButton("/targets", "Go to targets"),
    ),
    step(
      false,
      "Start a campaign",
      "Set a budget and the sizes of change that matter, and get a verdict.",
      button("Set one up", () => newCampaign()),
    ),
  );
}

export const campaignsPage = {
  title: () => "Campaigns",
  async load(route) {
    const page = await getPage("/campaigns", route.query);
    const isRunning = page.items.some((campaign) => campaign.state === "running");
    const [datasets, targets] = page.total ? [] : await Promise.all([totalOf("/datasets"), totalOf("/targets")]);
    return { page, datasets, targets, lacksWorker: isRunning && !(await totalOf("/workers", { alive: true })) };
  },
  view: (data, route, age) => [
    heading(
      { title: "Campaigns", about: "Each looks for the smallest changes that fool one target on one set of images." },
      can("operator") && button("New campaign", () => newCampaign(), { look: "primary", symbol: "plus" }),
    ),
    data.lacksWorker &&
      notice("warn", "No worker is alive, so nothing is being crafted. ", link("/workers", "See workers")),
    (data.page.total > 0 || isFiltered(route)) &&
      h(
        "div.filters",
        search(route, "Search campaigns"),
        filter(route, "state", "State", STATES),
        chip(route, "dataset_id", "Data set"),
        chip(route, "target_id", "Target"),
      ),
    listing(data.page, route, columns(age), firstSteps(data)),
  ],
};
