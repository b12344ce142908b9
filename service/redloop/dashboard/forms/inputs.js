// Adding data sets, surrogates and files.

import { getAll, post, upload } from "../core/api.js";
import { plural } from "../core/format.js";
import { showForm } from "../parts/dialog.js";
import { input, select } from "../parts/fields.js";

const CHANNELS = [
  ["", "As in the file"],
  [3, "Colour"],
  [1, "Grey"],
];

export const readyItems = async (path) => (await getAll(path)).filter((item) => item.state === "ready");

export function datasetField(datasets, props) {
  const choices = datasets.map((dataset) => [dataset.id, `${dataset.name} (${plural(dataset.count, "image")})`]);
  return select("dataset_id", "Data set", choices, props);
}

const fileField = (accept) => input("file", "File", { type: "file", accept, required: true, wide: true });

export const uploadImages = () =>
  showForm({
    title: "Upload images",
    intro:
      "A .pt or .npz with images and labels, or a .zip of pictures with a folder per class or a labels.csv. " +
      "Labels are optional. Up to 2 GB.",
    verb: "Upload",
    fields: () => [
      fileField(".pt,.npz,.zip"),
      input("resize", "Resize", {
        placeholder: "Keep the size",
        hint: "Such as 224, or 320x240 for width and height.",
      }),
      select("channels", "Channels", CHANNELS),
    ],
    submit: ({ file, ...reading }, transfer) => upload("/datasets", { name: file.name, ...reading }, file, transfer),
  });

export const addTimmSurrogate = () =>
  showForm({
    title: "Add a timm model",
    intro: "A worker downloads its weights and checks that it loads.",
    verb: "Add",
    fields: () => input("name", "Model", { required: true, wide: true, placeholder: "timm/resnet50.a1_in1k" }),
    submit: (values) => post("/surrogates", values),
  });

export const uploadSurrogate = () =>
  showForm({
    title: "Upload a surrogate",
    intro: "A file that “redloop surrogate train” wrote, of up to 512 MB.",
    verb: "Upload",
    fields: () => fileField(),
    submit: ({ file }, transfer) => upload("/surrogate-files", { name: file.name }, file, transfer),
  });

export const uploadFile = () =>
  showForm({
    title: "Upload a file",
    intro: "A zip of pictures, a model, COCO annotations or a CSV of predictions, of up to 2 GB.",
    verb: "Upload",
    fields: () => fileField(),
    submit: ({ file }, transfer) => upload("/files", { name: file.name }, file, transfer),
  });
