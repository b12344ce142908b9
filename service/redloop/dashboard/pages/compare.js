import { getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, figure, percent } from "../core/format.js";
import { badge, heading, link } from "../parts/blocks.js";
import { curveChart, loadRun, scoreChart } from "../parts/campaign-charts.js";
import { filter, table } from "../parts/lists.js";
import { empty, homeLink, notice } from "../parts/states.js";

const COLUMNS = [
  ["Campaign", ({ id, name, tone }) => h("span.key", { class: tone }, link(`/campaigns/${id}`, name)), "main"],
  ["State", (campaign) => badge(campaign.state)],
  ["Target", (campaign) => campaign.target_name],
  ["Strategy", (campaign) => campaign.options.strategy],
  ["Effort", (campaign) => campaign.options.effort, "number"],
  ["Queries", (campaign) => count(campaign.queries), "number"],
  ["Fooled", (campaign) => percent(campaign.fooled / campaign.images), "number"],
  ["Best score", (campaign) => figure(campaign.score), "number"],
];

function comparison(runs) {
  const rows = runs.map((run, index) => ({ ...run.campaign, tone: ["first", "second"][index] }));
  return [
    rows[0].dataset_id !== rows[1].dataset_id &&
      notice("warn", "These campaigns use different data sets, so their figures are not like for like."),
    h("div.cards.tall", curveChart(runs), scoreChart(runs)),
    table(COLUMNS, rows, (row) => row.tone),
  ];
}

export const comparePage = {
  title: () => "Compare",
  async load({ query: { first, second } }, previous) {
    const ids = first && second ? [first, second].map(Number) : [];
    const runs = await Promise.all(ids.map((id, index) => loadRun(id, previous?.runs[index])));
    return { runs, campaigns: previous?.campaigns ?? (await getAll("/campaigns")) };
  },
  view({ runs, campaigns }, route) {
    const choices = [["", "Choose a campaign"], ...campaigns.map(({ id, name }) => [id, `${name} (#${id})`])];
    return [
      heading({ title: "Compare", about: "Two campaigns on the same axes: two models, or two strategies." }),
      campaigns.length < 2
        ? empty("This takes two campaigns", "Come back when there is a second.", homeLink())
        : [
            h(
              "div.filters",
              filter(route, "first", "First campaign", choices),
              h("span.muted", "with"),
              filter(route, "second", "Second campaign", choices),
            ),
            runs.length ? comparison(runs) : empty("Choose two campaigns", "Their curves will share one chart."),
          ],
    ];
  },
};
