// Starting jobs on files and on a campaign's examples, and submitting predictions.

import { get, getAll, post } from "../core/api.js";
import { count, duration, plural } from "../core/format.js";
import { go } from "../core/router.js";
import { showForm } from "../parts/dialog.js";
import { checkbox, input, number, select } from "../parts/fields.js";

const KINDS = [
  ["watermark-train", "Watermarks: train"],
  ["watermark-evaluate", "Watermarks: evaluate"],
  ["watermark-predict", "Watermarks: predict"],
  ["attribution-train", "Attribution: train"],
  ["attribution-evaluate", "Attribution: evaluate"],
  ["attribution-predict", "Attribution: predict"],
  ["dag", "Attack a detector with DAG"],
  ["survival", "Survival under transformations"],
  ["survival-photos", "Survival in photographs of the sheets"],
];
const AUTOMATIC = "What suits the worker";
const SURVIVAL_METHODS = ["fast", "iterative", "least-likely"];

const start = async (request) => go(`/jobs/${(await post("/jobs", request)).id}`);

function forensicFields(kind, choices) {
  return [
    select("images", "Pictures", choices(/\.zip$/i, "uploads"), { required: true }),
    kind.endsWith("train")
      ? number("epochs", "Epochs", { min: 1, placeholder: AUTOMATIC })
      : select("model", "Model", choices(/\.zip$/i), { required: true }),
    kind === "attribution-train" && [
      input("backbone", "Backbone", { placeholder: AUTOMATIC }),
      select("extra", "More generated images", [["", "None"], ...choices(/\.zip$/i, "uploads")]),
    ],
  ];
}

function evaluationFields({ kind, model }, choices) {
  const isDag = kind === "dag";
  const weights = choices(isDag ? /\.(zip|pth?|safetensors)$/i : /\.safetensors$/i, "uploads");
  const pictures = { dag: /\.zip$/i, survival: /\.(zip|npz|pt)$/i }[kind] ?? /\.(zip|jpe?g|png)$/i;
  const example = isDag ? "facebook/detr-resnet-50" : "timm/resnet50.a1_in1k";
  return [
    select("images", "Pictures", choices(pictures, "uploads"), { required: true }),
    select("model", "Model", [["", "A published one"], ...weights]),
    !model && input("published", "Its name", { required: true, placeholder: example }),
    kind === "survival-photos"
      ? select("sheets", "Sheets", choices(/\.zip$/i), { required: true, hint: "The survival job's results.zip." })
      : number("limit", "Only the first", { min: 1, placeholder: "All pictures" }),
    isDag && [
      select("annotations", "Annotations", choices(/\.json$/i, "uploads"), { required: true, hint: "COCO's JSON." }),
      select("method", "Method", ["quick", "paper"]),
      input("label", "Wrong label", { placeholder: "The method's own", hint: "random, nearest, background or a class." }),
      number("size", "Shorter side", { min: 32, placeholder: "The detector's own" }),
    ],
    kind === "survival" && [
      number("epsilon", "Epsilon", { min: 1, max: 128, placeholder: 16, hint: "On the 0 to 255 scale." }),
      checkbox("averaged", "Also craft examples that average over the transformations"),
    ],
  ];
}

export async function startJob() {
  const files = await getAll("/files");
  const choices = (pattern, only) =>
    files
      .filter((file) => pattern.test(file.name) && !(only === "uploads" && file.job_id))
      .map(({ id, name, job_id }) => [id, job_id ? `${name} (job ${job_id})` : name]);
  const fields = ({ kind = "", model }) => [
    select("kind", "Job", KINDS),
    /^(dag|survival)/.test(kind) ? evaluationFields({ kind, model }, choices) : forensicFields(kind, choices),
  ];
  const submit = ({ published, epsilon, averaged, ...request }) =>
    start({
      model: published,
      epsilons: epsilon && [epsilon],
      methods: averaged ? [...SURVIVAL_METHODS, "averaged"] : undefined,
      ...request,
    });
  showForm({ title: "Start a job", verb: "Start", fields, submit });
}

export async function sweepCampaign({ id }) {
  const { examples, settings, answered, queries, seconds } = await get(`/campaigns/${id}/sweep-cost`);
  const known = answered ? ` Earlier sweeps have answered ${count(answered)} of those.` : "";
  showForm({
    title: "Measure what survives?",
    intro:
      `Its ${plural(examples, "example")} go to the target under ${settings} settings of brightness, contrast, blur, ` +
      `noise, JPEG and print.${known} That costs ${plural(queries, "query", "queries")} beyond the campaign's ` +
      `budget, over ${duration(seconds)}.`,
    verb: `Spend ${plural(queries, "query", "queries")}`,
    submit: () => start({ kind: "survival-campaign", campaign_id: id, queries }),
  });
}

export async function submitTable(file) {
  const targets = (await getAll("/targets")).filter(({ spec }) => spec.submit && spec.protocol === "competition");
  const choices = targets.map(({ id, name, spec }) => [id, `${name} (${spec.task})`]);
  showForm({
    title: `Submit ${file.name}?`,
    intro: "This uses the target's submission slot. The audit log will have its reply.",
    verb: "Submit",
    fields: () => select("target_id", "Target", choices, { required: true, wide: true }),
    async submit(request) {
      await post(`/files/${file.id}/submit`, request);
      go("/audit");
    },
  });
}
