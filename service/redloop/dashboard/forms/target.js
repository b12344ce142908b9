// Registering a target, changing it and checking it.

import { post, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration } from "../core/format.js";
import { link } from "../parts/blocks.js";
import { showDialog, showForm } from "../parts/dialog.js";
import { checkbox, folded, input, lines, number, select } from "../parts/fields.js";
import { notice } from "../parts/states.js";
import { datasetField, readyItems } from "./inputs.js";

export const PROTOCOLS = {
  competition: "Competition",
  oip: "Open Inference (Triton, KServe)",
  tfserving: "TensorFlow Serving",
  mlflow: "MLflow",
  json: "Plain JSON",
};
const LAYOUTS = [
  ["nchw", "Channels first (NCHW)"],
  ["nhwc", "Channels last (NHWC)"],
];
const OUTPUTS = [["", "Tell from the first reply"], "logits", "probabilities", "top-k", "labels"];

const nameField = (value) => input("name", "Name", { required: true, maxlength: 200, value });
// "new-password" stops a browser from filling in the dashboard's own token, which would then go to the target.
const keyField = (placeholder) =>
  input("key", "Key", {
    type: "password",
    autocomplete: "new-password",
    placeholder,
    hint: "Stored encrypted, and never shown again.",
  });
const queryCooldown = (value) =>
  input("query_every", "Query cooldown", { required: true, value, hint: "From a reply to the next query: 15m, 0.2s." });
const submitCooldown = (value) => input("submit_every", "Submission cooldown", { required: true, value });

function pixelFields({ protocol, dtype }) {
  const hint = protocol === "json" ? "A dotted path in the JSON." : "The tensor's name.";
  const perChannel = { pattern: "[\\d\\s.,eE+\\-]+", title: "Numbers, separated by commas" };
  return folded(
    "Pixels and tensors",
    select("layout", "Layout", LAYOUTS),
    select("dtype", "Type", ["float32", "float64", "uint8", "png"]),
    input("input_name", "Input name", { hint }),
    input("output_name", "Output name", { hint }),
    dtype?.startsWith("float") && [
      input("mean", "Mean", { ...perChannel, hint: "Per channel, subtracted after scaling to the range." }),
      input("std", "Standard deviation", { ...perChannel, hint: "Per channel, divided by after that." }),
      select("range", "Range", ["0..1", "0..255", "-1..1"]),
    ],
  );
}

function targetFields(values) {
  const competition = values.protocol === "competition";
  return [
    nameField(),
    select("protocol", "Protocol", Object.entries(PROTOCOLS)),
    input("url", "Address", { type: "url", required: true, placeholder: "https://models.example.com" }),
    competition && input("task", "Task", { required: true }),
    ["oip", "tfserving"].includes(values.protocol) && input("model", "Model", { required: true }),
    keyField("If it needs one"),
    queryCooldown("15m"),
    !competition && pixelFields(values),
    folded(
      "Limits and authentication",
      number("batch_size", "Images per query", { min: 1, max: 10000, placeholder: "100" }),
      input("timeout", "Timeout", { placeholder: "60s" }),
      input("auth_header", "Header for the key", { placeholder: competition ? "X-API-Key" : "Authorization: Bearer" }),
      competition && [submitCooldown("5m"), checkbox("submit", "Submit the best examples", { checked: true })],
    ),
    folded(
      "Replies and classes",
      select("output", "Replies hold", OUTPUTS),
      number("classes", "Number of classes", { min: 2, hint: "For replies that do not show them all." }),
      lines("class_names", "Class names", { hint: "One a line, in the order of the scores." }),
    ),
  ];
}

const numbersOf = (text) => text?.match(/[^\s,]+/g)?.map(Number);

export const registerTarget = () =>
  showForm({
    title: "Register a target",
    intro: "A classifier that you own or may test. The service calls no other address.",
    verb: "Register",
    fields: targetFields,
    submit: ({ mean, std, class_names, ...plain }) =>
      post("/targets", {
        ...plain,
        mean: numbersOf(mean),
        std: numbersOf(std),
        class_names: class_names?.split(/\s*\n\s*/),
      }),
  });

export const editTarget = ({ id, name, spec, has_key }) =>
  showForm({
    title: `Edit ${name}`,
    intro:
      "The address and protocol are fixed, so that a stored key cannot be sent elsewhere. " +
      "A shorter cooldown applies after the next call.",
    verb: "Save",
    fields: () => [
      nameField(name),
      keyField(has_key ? "Unchanged" : "None"),
      queryCooldown(duration(spec.query_every)),
      spec.protocol === "competition" && submitCooldown(duration(spec.submit_every)),
    ],
    submit: (json) => send("PATCH", `/targets/${id}`, { json }),
  });

export async function checkTarget({ id, name, spec }) {
  const [title, datasets] = [`Check ${name}`, await readyItems("/datasets")];
  if (!datasets.length) {
    return showDialog(title, h("p", "A check sends clean images. ", link("/datasets", "Upload some"), " first."));
  }
  return showForm({
    title,
    intro:
      "This sends clean images and explains the reply. It spends one query, " +
      `so the next must wait out the cooldown of ${duration(spec.query_every)}.`,
    verb: "Spend one query",
    fields: () => datasetField(datasets, { wide: true }),
    async submit(values) {
      const { usable, findings } = await post(`/targets/${id}/check`, { dataset_id: Number(values.dataset_id) });
      const verdict = usable
        ? h("div.notice.good", "A campaign would work with these settings.")
        : notice("bad", "A campaign would not work with these settings.");
      showDialog(
        title,
        verdict,
        h(
          "ul.notes",
          findings.map((finding) => h("li", finding)),
        ),
      );
    },
  });
}
