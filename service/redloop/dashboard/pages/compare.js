import { apiUrl, get, getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, figure, imageName, percent, plural } from "../core/format.js";
import { hrefWith } from "../core/router.js";
import { inWords, namesApart } from "../core/wording.js";
import { badge, clipped, heading, link, notes } from "../parts/blocks.js";
import { stampOf } from "../parts/campaign-state.js";
import { chartCard } from "../parts/charts.js";
import { filter, table } from "../parts/lists.js";
import { empty, homeLink, problemNotice } from "../parts/states.js";

const TONES = { worse: "bad", same: "plain", better: "good" };

const CAMPAIGN_COLUMNS = [
  [
    "Campaign",
    ({ id, name, tone }) => h("span.key", { class: tone }, link(`/campaigns/${id}`, name), ` (#${id})`),
    "main",
  ],
  ["State", (campaign) => badge(campaign.state)],
  ["Target", (campaign) => clipped(campaign.target_name)],
  ["Strategy", (campaign) => campaign.options.strategy],
  ["Images asked", (campaign) => count(campaign.asked), "number"],
  ["Fooled", (campaign) => percent(campaign.fooled / campaign.images), "number"],
  ["Best score", (campaign) => figure(campaign.score), "number"],
];

const TEST_COLUMNS = [
  ["Measure", (test) => test.title, "main"],
  ["Old", (test) => test.old, "number"],
  ["New", (test) => test.new, "number"],
  ["Images worse", (test) => count(test.worse), "number"],
  ["Images better", (test) => count(test.better), "number"],
  ["p", (test) => (test.p_value < 0.0001 ? "< 0.0001" : figure(test.p_value)), "number"],
  ["New is", (test) => badge(test.outcome)],
];

const changeColumns = ({ first, second }) => [
  ["Image", imageName, "main"],
  ["Old", (image) => link(`/campaigns/${first}/images/${image.old_position}`, image.old)],
  ["New", (image) => link(`/campaigns/${second}/images/${image.new_position}`, image.new)],
  ["New is", (image) => badge(image.outcome)],
];

const pairPath = ({ first, second }) => `/campaigns/${Number(first)}/compare/${Number(second)}`;

function pairedResult({ refused, outcome, sentence, tests, notes: remarks }, { query }) {
  if (refused) {
    const anyway = h("a.button", { href: hrefWith({ different_attacks: true }) }, "Compare them all the same");
    return problemNotice("warn", refused, refused.includes("attacks differ") && anyway);
  }
  const page = apiUrl(`${pairPath(query)}/page`, { different_attacks: query.different_attacks });
  return [
    h(
      "section.verdict",
      { class: TONES[outcome], "aria-label": "Paired result" },
      h(
        "header",
        h("div.title", h("h2", "Paired result"), badge(outcome)),
        h("p.finding", inWords(sentence)),
        notes(remarks),
        h("div.actions", h("a.button", { href: page, download: "comparison.html" }, "Download as a page")),
      ),
    ),
    table(TEST_COLUMNS, tests, (test) => test.title),
  ];
}

function changedImages({ changed = [], changed_count: all }, { query }) {
  const about = all > changed.length ? `The first ${count(changed.length)} of ${count(all)}` : plural(all, "image");
  return (
    changed.length > 0 &&
    h(
      "section.images",
      h("div.title", h("h2", "Images that changed"), h("span.muted", about)),
      table(changeColumns(query), changed, (image) => image.old_position),
    )
  );
}

/** Pairing thousands of images takes seconds, so the page does not wait for it. One request is out at a time. */
function pairImages(query, stamp, earlier) {
  if (earlier?.isOut || earlier?.stamp === stamp) return earlier;
  const pairing = { stamp, isOut: true, result: earlier?.result };
  get(pairPath(query), { different_attacks: query.different_attacks }).then(
    (result) => Object.assign(pairing, { isOut: false, result }),
    ({ status, message }) =>
      Object.assign(pairing, { isOut: false, result: { refused: message }, stamp: status === 409 && stamp }),
  );
  return pairing;
}

async function loadPair(query, previous) {
  const address = JSON.stringify(query);
  const kept = previous?.address === address ? previous : {};
  const pair = await Promise.all([query.first, query.second].map((id) => get(`/campaigns/${Number(id)}`)));
  const stamp = pair.map(stampOf).join();
  const charts =
    stamp === kept.stamp ? kept.charts : await get(`/campaigns/${pair[0].id}/charts`, { versus: pair[1].id });
  return { address, pair, stamp, charts, pairing: pairImages(query, stamp, kept.pairing) };
}

function comparison({ pair, charts, pairing: { result } }, route) {
  const rows = pair.map((campaign, index) => ({ ...campaign, tone: ["first", "second"][index] }));
  return [
    result ? pairedResult(result, route) : h("p.muted", { role: "status" }, "Pairing their images…"),
    h("div.cards.tall", charts.map(chartCard)),
    table(CAMPAIGN_COLUMNS, rows, (row) => row.tone),
    result && changedImages(result, route),
  ];
}

export const comparePage = {
  title: () => "Compare",
  load: async ({ query }, previous) => ({
    campaigns: previous?.campaigns.length > 1 ? previous.campaigns : await getAll("/campaigns"),
    chosen: query.first && query.second && (await loadPair(query, previous?.chosen)),
  }),
  view({ campaigns, chosen }, route) {
    const choices = (which) => [["", `Choose the ${which} one`], ...namesApart(campaigns)];
    return [
      heading({ title: "Compare", about: "Two campaigns, image by image: is the new model worse than the old?" }),
      campaigns.length < 2
        ? empty("This takes two campaigns", "Come back when there is a second.", homeLink())
        : [
            h(
              "div.filters",
              filter(route, "first", "Old campaign", choices("old")),
              h("span.muted", "with"),
              filter(route, "second", "New campaign", choices("new")),
            ),
            chosen ? comparison(chosen, route) : empty("Choose two campaigns", "They need the same images."),
          ],
    ];
  },
};
