// A campaign's images as tiles, a page at a time.

import { h } from "../core/dom.js";
import { className, count, figure, imageName, plural } from "../core/format.js";
import { href } from "../core/router.js";
import { normName } from "../core/wording.js";
import { badge } from "./blocks.js";
import { icon } from "./icons.js";
import { chip, filter, getPage, nothingMatches, pager, search } from "./lists.js";
import { campaignThumbnail, hasEntry } from "./pictures.js";

const TILES = 48;
const MOST_CLASS_CHOICES = 1000;
const SORTS = [
  ["", "Input order"],
  ["l2", "Smallest change first"],
  ["-l2", "Largest change first"],
  ["-epsilon", "Largest epsilon first"],
  ["label", "By class"],
  ["name", "By name"],
];
const PICTURES = [
  ["", "Show best examples"],
  ["original", "Show originals"],
  ["difference", "Show differences"],
];
const OUTCOMES = [
  ["", "Fooled or not"],
  ["true", "Fooled"],
  ["false", "Not fooled"],
  ["substitute", "Substitutes"],
  ["unconfirmed", "Unconfirmed examples"],
];

/** The address's query as the API takes it. */
export const imageFilters = ({ phase, fooled, label, search: name, sort = "" }) => ({
  phase,
  ...(["substitute", "unconfirmed"].includes(fooled) ? { [fooled]: true } : { fooled }),
  label,
  search: name,
  sort: sort.replace(/^-/, ""),
  descending: sort.startsWith("-") || null,
});

export const loadImages = ({ id, query }) =>
  getPage(`/campaigns/${id}/images`, { ...imageFilters(query), page: query.page }, TILES);

/** What a reader must know of an image's example, beyond its phase. */
export const cautions = (image) => [image.substitute && "substitute", image.unconfirmed_norm !== null && "unconfirmed"];

function outcome(campaign, image) {
  if (image.at_goal) return "Its label is the goal";
  return hasEntry(image) ? `→ ${className(campaign, image.prediction)}` : "Not fooled";
}

function tile(campaign, image, query) {
  const wanted = ["original", "difference"].includes(query.show) ? query.show : "example";
  const isOverridden = Object.values(image.override).some((value) => value !== null);
  const size = hasEntry(image) && `${normName(campaign)} ${figure(image.norm)}`;
  return h(
    "a.tile",
    { key: image.position, href: href(`/campaigns/${campaign.id}/images/${image.position}`, query) },
    campaignThumbnail(campaign, image, wanted),
    h("div.cautions", cautions(image).filter(Boolean).map(badge)),
    isOverridden && h("span.pinned", { title: "Overridden" }, icon("lock")),
    h("strong", { title: image.name }, imageName(image)),
    h("small", { title: "True class" }, className(campaign, image.label)),
    h("small", { title: "Predicted class" }, outcome(campaign, image)),
    h("div.line", h("span", size), badge(image.phase)),
  );
}

export function imageGrid(campaign, images, route) {
  const phases = Object.entries(campaign.phases).map(([phase, images]) => [phase, `${phase} (${count(images)})`]);
  const names = campaign.class_names;
  const tiles = images.items.map((image) => tile(campaign, image, route.query));
  return h(
    "section.images",
    h("div.title", h("h2", "Images"), h("span.muted", plural(images.total, "image"))),
    h(
      "div.filters",
      search(route, "Search images"),
      filter(route, "phase", "Phase", [["", "All phases"], ...phases]),
      filter(route, "fooled", "Outcome", OUTCOMES),
      names && names.length <= MOST_CLASS_CHOICES
        ? filter(route, "label", "Class", [["", "All classes"], ...names.entries()])
        : chip(route, "label", "Class"),
      filter(route, "sort", "Sort", SORTS),
      filter(route, "show", "Picture", PICTURES),
    ),
    tiles.length ? [h("div.tiles", tiles), pager(images)] : nothingMatches(route),
  );
}
