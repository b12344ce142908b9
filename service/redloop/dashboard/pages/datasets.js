import { count, imageSize, moment, NONE } from "../core/format.js";
import { can } from "../core/session.js";
import { inWords } from "../core/wording.js";
import { uploadImages } from "../forms/inputs.js";
import { button, rowButton } from "../parts/actions.js";
import { badge, heading, link, stacked } from "../parts/blocks.js";
import { confirmDeletion } from "../parts/dialog.js";
import { getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

const onceRead = (cell) => (dataset) => (dataset.state === "ready" ? cell(dataset) : NONE);
const remove = ({ id, name }) => confirmDeletion(name, `/datasets/${id}`, "Its images are removed from the server.");

const COLUMNS = [
  [
    "Data set",
    ({ id, name, problem }) => stacked(link(`/datasets/${id}`, name), problem && inWords(problem), "trouble"),
    "main",
  ],
  ["State", (dataset) => badge(dataset.state)],
  ["Images", onceRead((dataset) => count(dataset.count)), "number"],
  ["Size", onceRead((dataset) => imageSize(dataset.shape))],
  ["Classes", onceRead((dataset) => (dataset.labelled ? count(dataset.classes.length) : "No labels")), "number"],
  ["Split", (dataset) => dataset.split ?? NONE],
  ["Added", (dataset) => moment(dataset.created_at)],
  ["", (dataset) => can("operator") && rowButton("Delete", dataset.name, () => remove(dataset)), "controls"],
];

export const datasetsPage = {
  title: () => "Data sets",
  load: (route) => getPage("/datasets", route.query),
  view: (page, route) => [
    heading(
      { title: "Data sets", about: "The clean images that campaigns start from." },
      can("operator") && button("Upload images", uploadImages, { look: "primary", symbol: "upload" }),
    ),
    listing(
      page,
      route,
      COLUMNS,
      empty("No data sets yet", "An operator can upload a .zip of pictures, or a .pt, .npz or .parquet."),
    ),
  ],
};
