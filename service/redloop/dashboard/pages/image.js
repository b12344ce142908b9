import { get, getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import { className, count, figure, imageName, NONE } from "../core/format.js";
import { href, replaceWith, setQuery } from "../core/router.js";
import { can } from "../core/session.js";
import { editOverride, setOverride } from "../forms/override.js";
import { button } from "../parts/actions.js";
import { card, facts, heading, link } from "../parts/blocks.js";
import { BY_ROUND } from "../parts/campaign-charts.js";
import { chart } from "../parts/charts.js";
import { optionsOf } from "../parts/fields.js";
import { icon } from "../parts/icons.js";
import { imageFilters, pictureUrl } from "../parts/image-grid.js";
import { logitBars } from "../parts/logits.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

const gridQuery = ({ round, ...query }) => query;

/** The grid's order, held still while stepping: locking an image must not lose one's place. */
async function loadOrder({ id, query }, previous) {
  const filters = imageFilters(query);
  const stamp = JSON.stringify([id, filters]);
  if (stamp === previous?.stamp) return previous;
  return { stamp, positions: (await getAll(`/campaigns/${id}/images`, filters)).map((image) => image.position) };
}

function neighbour({ positions }, route, step) {
  const position = positions[positions.indexOf(Number(route.position)) + step];
  return position !== undefined && href(`/campaigns/${route.id}/images/${position}`, gridQuery(route.query));
}

function stepper({ order, image }, route) {
  const place = order.positions.indexOf(image.position) + 1;
  const step = (label, symbol, by) =>
    h(
      "a.button.square",
      { href: neighbour(order, route, by), role: "link", "aria-label": label, title: `${label} (${symbol} arrow)` },
      icon(symbol),
    );
  return h(
    "nav.pager",
    { "aria-label": "Images" },
    place > 0 && h("span.muted", `${count(place)} of ${count(order.positions.length)}`),
    step("Previous image", "left", -1),
    step("Next image", "right", 1),
  );
}

function controls({ campaign, image }) {
  if (!can("operator") || ["cancelled", "failed"].includes(campaign.state)) return null;
  const setPhase = (phase) => () => setOverride(campaign, image, { ...image.override, phase });
  const isLocked = image.phase === "locked";
  return h(
    "div.actions",
    !image.already_wrong &&
      button(isLocked ? "Unlock" : "Lock", setPhase(isLocked ? null : "locked"), { symbol: "lock" }),
    button("Override", () => editOverride(campaign, image)),
  );
}

function pictures({ campaign, image }) {
  const picture = (kind, title, caption) =>
    h(
      "figure.picture",
      kind === "original" || image.fooled
        ? h("img.pixels", { alt: title, src: pictureUrl(campaign, image, kind) })
        : h("div.pixels.missing", "Not fooled yet"),
      h("figcaption", h("strong", title), h("span.muted", caption)),
    );
  const seenAs = (index) => index !== null && `Predicted: ${className(campaign, index)}`;
  return h(
    "div.pictures",
    picture("original", "Original", seenAs(image.clean_prediction)),
    picture("example", "Best example", seenAs(image.prediction)),
    picture("difference", "Difference", "Amplified; grey is no change"),
  );
}

function summary({ campaign, image }, route) {
  const overridden = Object.entries(image.override).filter(([, value]) => value !== null);
  const sameClass = link(`/campaigns/${route.id}`, className(campaign, image.label), { label: image.label });
  return card(
    "Result",
    image.already_wrong && "It needed no change, so it counts as distance 0",
    facts({
      "True class": image.label === null ? NONE : sameClass,
      "Predicted class": className(campaign, image.prediction ?? image.clean_prediction),
      Goal: image.goal !== null && className(campaign, image.goal),
      L2: figure(image.l2),
      Distance: figure(image.distance),
      "Found in round": count(image.best_round),
      Epsilon: figure(image.epsilon),
      Kappa: figure(image.kappa),
      Override: overridden.map((pair) => pair.join(" ")).join(", "),
    }),
  );
}

function reply({ campaign, image, history }, route) {
  const answered = history.filter((each) => each.logits);
  const inRound = (round) => answered.find((each) => each.round === round);
  const shown = inRound(Number(route.query.round)) ?? inRound(image.best_round) ?? answered.at(-1);
  if (!shown)
    return card("Remote logits", null, h("div.chart.blank", "The target has not answered for this image yet."));
  const choices = answered.map(({ round }) => [
    round,
    `Round ${round}${round === image.best_round ? ", the best" : ""}`,
  ]);
  const onchange = (event) => setQuery({ round: event.target.value, page: route.query.page });
  return card(
    "Remote logits",
    `${shown.fooled ? "Fooled" : "Not fooled"} at L2 ${figure(shown.l2)}, margin ${figure(shown.margin)}`,
    h("select.corner", { "aria-label": "Round", value: String(shown.round), onchange }, optionsOf(choices)),
    logitBars(campaign, image, shown),
  );
}

function byRound(history, label, about, names) {
  const series = Object.entries(names).map(([field, name], index) => ({
    name,
    tone: ["first", "second"][index],
    points: history.map((each) => [each.round, each[field]]),
  }));
  return card(label, about, chart({ label, series, x: BY_ROUND, nothing: "No values so far." }));
}

export const imagePage = {
  title: ({ image }) => imageName(image),
  async load(route, previous) {
    const path = `/campaigns/${route.id}/images/${route.position}`;
    const [campaign, image, order] = await Promise.all([
      get(`/campaigns/${route.id}`),
      get(path),
      loadOrder(route, previous?.order),
    ]);
    // A history holds every class's logit in every round, which is too much to poll.
    const stamp = [path, campaign.queries, campaign.round_state, campaign.score].join();
    const history = stamp === previous?.stamp ? previous.history : await getAll(`${path}/history`);
    return { campaign, image, order, history, stamp };
  },
  onKey(event, { order }, route) {
    const next = event.key in STEPS && neighbour(order, route, STEPS[event.key]);
    if (next) replaceWith(next);
  },
  view(data, route) {
    const { campaign, image, history } = data;
    const trail = [link("/", "Campaigns"), link(`/campaigns/${route.id}`, campaign.name, gridQuery(route.query))];
    return [
      heading({ title: imageName(image), status: image.phase, trail }, stepper(data, route), controls(data)),
      h("div.cards.lead", pictures(data), summary(data, route)),
      h(
        "div.cards",
        reply(data, route),
        byRound(history, "Margin by round", "Above 0 when the target is fooled", { margin: "margin" }),
        byRound(history, "Epsilon by round", "The largest L2 to try, and the best found", {
          best_l2: "best L2",
          epsilon: "epsilon",
        }),
        byRound(history, "Kappa by round", "The margin asked of the surrogates", { kappa: "kappa" }),
      ),
    ];
  },
};
