import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { className, count, figure, imageName, imageSize, NONE } from "../core/format.js";
import { href, replaceWith, setQuery } from "../core/router.js";
import { can } from "../core/session.js";
import { normName } from "../core/wording.js";
import { editOverride, lock, unlock } from "../forms/override.js";
import { button, toggle } from "../parts/actions.js";
import { card, facts, heading, link } from "../parts/blocks.js";
import { amountText, isInside, sizeText, widest } from "../parts/campaign-figures.js";
import { stampOf } from "../parts/campaign-state.js";
import { chartCard } from "../parts/charts.js";
import { optionsOf } from "../parts/fields.js";
import { icon } from "../parts/icons.js";
import { cautions, imageFilters } from "../parts/image-grid.js";
import { logitBars } from "../parts/logits.js";
import { viewer } from "../parts/pictures.js";
import { notice } from "../parts/states.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

const gridQuery = ({ round, ...query }) => query;

/** The grid's order, held still while stepping: locking an image must not lose one's place. */
async function loadOrder({ id, query }, previous) {
  const filters = imageFilters(query);
  const stamp = JSON.stringify([id, filters]);
  if (stamp === previous?.stamp) return previous;
  return { stamp, positions: await get(`/campaigns/${id}/images/order`, filters) };
}

/** Its charts, and the reply of one round: the one asked for, or else the best or the last. */
async function loadHistory(path, image, { query }) {
  const [charts, rounds] = await Promise.all([get(`${path}/charts`), get(`${path}/answered-rounds`)]);
  const round = [Number(query.round), image.best_round].find((each) => rounds.includes(each)) ?? rounds.at(-1);
  return { charts, rounds, shown: round && (await get(`${path}/history`, { round })).items[0] };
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
  const [label, change] = image.phase === "locked" ? ["Unlock", unlock] : ["Lock", lock];
  const subject = `image ${image.position} of ${campaign.id}`;
  return h(
    "div.actions",
    !image.already_wrong && !image.at_goal && toggle(subject, label, () => change(campaign, image), { symbol: "lock" }),
    button("Override", () => editOverride(campaign, image)),
  );
}

/** Boxes and embeddings have no classes, only outcomes such as "found" and "missed". */
const hasClasses = ({ target_type: type }) => type === null || type === "text";

function pictures({ campaign, image }) {
  const seenAs = (index) =>
    index !== null && `${hasClasses(campaign) ? "Predicted" : "Outcome"}: ${className(campaign, index)}`;
  return viewer(campaign, image, [
    { kind: "original", title: "Original", caption: seenAs(image.clean_prediction) },
    { kind: "example", title: image.substitute ? "Substitute" : "Best example", caption: seenAs(image.prediction) },
    { kind: "difference", title: "Difference", caption: "Amplified; grey is no change" },
  ]);
}

function warnings({ campaign, image }) {
  const robust = widest(campaign);
  const counts = (size) =>
    robust && isInside(campaign, size) ? "It counts against the robust accuracy all the same." : "It does not count.";
  const smaller = image.unconfirmed_norm;
  return [
    image.substitute &&
      notice("warn", `This is more a version of another picture than of its own original. ${counts(image.norm)}`),
    smaller !== null &&
      notice("warn", `An example at ${sizeText(campaign, smaller)} was not confirmed by a repeat. ${counts(smaller)}`),
    image.fooled &&
      !isInside(campaign, image.norm) &&
      notice("warn", `This example lies beyond ${robust.label}, the largest radius. It does not count.`),
  ];
}

function lockedBy({ campaign, image }) {
  if (image.phase !== "locked") return null;
  if (image.override.phase === "locked") return image.overridden_by ?? "A person";
  if (image.already_wrong || image.at_goal) return "Nobody: there is nothing to search for";
  return `The ${campaign.options.strategy} strategy`;
}

function summary({ campaign, image }, route) {
  const isOverridden = Object.values(image.override).some((value) => value !== null);
  const pinned = (name, write) =>
    image.override[name] === null ? write(image[name]) : `${write(image.override[name])}, pinned`;
  const predicted = image.prediction ?? image.clean_prediction;
  const sameClass = link(`/campaigns/${route.id}`, className(campaign, image.label), { label: image.label });
  return card(
    "Result",
    image.already_wrong && "It needed no change, so it counts as distance 0",
    facts({
      "Locked by": lockedBy({ campaign, image }),
      "True class": hasClasses(campaign) && (image.label === null ? NONE : sameClass),
      [hasClasses(campaign) ? "Predicted class" : "Outcome"]: className(campaign, predicted),
      Goal: image.goal !== null && className(campaign, image.goal),
      Change: image.change,
      [campaign.unit ? "Strength" : normName(campaign)]: amountText(campaign, image.norm),
      "Part of the score": figure(image.distance),
      "Found in round": count(image.best_round),
      Epsilon: pinned("epsilon", (size) => amountText(campaign, size)),
      Kappa: pinned("kappa", figure),
      Size: imageSize(image.shape),
      Phase: image.override.phase && `${image.phase}, pinned`,
      "Overridden by": isOverridden && image.overridden_by,
    }),
  );
}

function reply({ campaign, image, history: { rounds, shown } }, route) {
  const title = campaign.target_type ? "Answer" : "Remote logits";
  if (!shown?.logits) return card(title, null, h("div.chart.blank", "There is no answer to show yet."));
  const choices = rounds.map((round) => [round, `Round ${round}${round === image.best_round ? ", the best" : ""}`]);
  const onchange = (event) => setQuery({ round: event.target.value, page: route.query.page });
  return card(
    title,
    `${shown.fooled ? "Fooled" : "Not fooled"} at ${sizeText(campaign, shown.norm)}, margin ${figure(shown.margin)}`,
    h("select.corner", { "aria-label": "Round", value: String(shown.round), onchange }, optionsOf(choices)),
    shown.answer && h("p", shown.answer),
    hasClasses(campaign) && logitBars(campaign, image, shown),
  );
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
    const stamp = [path, route.query.round, stampOf(campaign)].join();
    const history = stamp === previous?.stamp ? previous.history : await loadHistory(path, image, route);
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
      heading(
        { title: imageName(image), status: [image.phase, ...cautions(image)], trail },
        stepper(data, route),
        controls(data),
      ),
      warnings(data),
      h("div.cards.lead", pictures(data), summary(data, route)),
      h("div.cards", reply(data, route), history.charts.map(chartCard)),
    ];
  },
};
