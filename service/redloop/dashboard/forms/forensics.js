// Starting attribution and watermark jobs, and submitting their predictions.

import { getAll, post } from "../core/api.js";
import { go } from "../core/router.js";
import { showForm } from "../parts/dialog.js";
import { input, number, select } from "../parts/fields.js";

const KINDS = [
  ["watermark-train", "Watermarks: train"],
  ["watermark-evaluate", "Watermarks: evaluate"],
  ["watermark-predict", "Watermarks: predict"],
  ["attribution-train", "Attribution: train"],
  ["attribution-evaluate", "Attribution: evaluate"],
  ["attribution-predict", "Attribution: predict"],
];
const AUTOMATIC = "What suits the worker";

const choicesOf = (files) => files.map(({ id, name, job_id }) => [id, job_id ? `${name} (job ${job_id})` : name]);

export async function startJob() {
  const zips = (await getAll("/files")).filter((file) => /\.zip$/i.test(file.name));
  const pictures = choicesOf(zips.filter((file) => !file.job_id));
  const fields = ({ kind = "" }) => [
    select("kind", "Job", KINDS),
    select("images", "Pictures", pictures, { required: true }),
    kind.endsWith("train")
      ? number("epochs", "Epochs", { min: 1, placeholder: AUTOMATIC })
      : select("model", "Model", choicesOf(zips), { required: true }),
    kind === "attribution-train" && [
      input("backbone", "Backbone", { placeholder: AUTOMATIC }),
      select("extra", "More generated images", [["", "None"], ...pictures]),
    ],
  ];
  const submit = async (request) => go(`/jobs/${(await post("/jobs", request)).id}`);
  showForm({ title: "Start a job", verb: "Start", fields, submit });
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
