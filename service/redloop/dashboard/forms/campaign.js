// Starting a campaign, and changing one.

import { getAll, post } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, plural } from "../core/format.js";
import { go } from "../core/router.js";
import { link } from "../parts/blocks.js";
import { showDialog, showForm } from "../parts/dialog.js";
import { checkbox, folded, input, number, select } from "../parts/fields.js";
import { datasetField, readyItems } from "./inputs.js";

const BUDGET = { min: 1, max: 10000, required: true };
const STRATEGIES = [
  ["learned", "Learned"],
  ["lock-and-ram", "Lock and ram"],
];
const PIXELS = [
  ["", "8-bit if the images are picture files"],
  ["true", "8-bit"],
  ["false", "Floating point"],
];

function goalOf(text) {
  if (/^\d+$/.test(text)) return Number(text);
  return /^\d+([\s,]+\d+)+$/.test(text) ? text.split(/[\s,]+/).map(Number) : text;
}

function leastTime(rounds, target) {
  const waiting = (rounds - 1) * target?.spec.query_every;
  return `The clean query counts too.${waiting > 0 ? ` The cooldowns alone take ${duration(waiting)}.` : ""}`;
}

export async function newCampaign() {
  const [datasets, targets, surrogates] = await Promise.all([
    readyItems("/datasets"),
    getAll("/targets"),
    readyItems("/surrogates"),
  ]);
  if (!datasets.length || !targets.length) {
    return showDialog(
      "A campaign needs images and a target",
      !datasets.length && h("p", "No data set is ready. ", link("/datasets", "Upload images"), "."),
      !targets.length && h("p", "There is no target. An admin can ", link("/targets", "register one"), "."),
    );
  }
  const targetChoices = targets.map((target) => [target.id, target.name]);
  const targetOf = (values) => targets.find((target) => target.id === Number(values.target_id));
  const boxOf = (surrogate) => `surrogate-${surrogate.id}`;

  return showForm({
    title: "New campaign",
    intro: "It starts at once, and spends the target's queries no faster than its cooldown allows.",
    verb: "Start campaign",
    fields: (values) => [
      datasetField(datasets),
      select("target_id", "Target", targetChoices),
      input("name", "Name", { maxlength: 200, placeholder: "Optional" }),
      select("strategy", "Strategy", STRATEGIES),
      number("rounds", "Budget, in queries", {
        ...BUDGET,
        value: 24,
        hint: leastTime(values.rounds, targetOf(values)),
      }),
      number("effort", "Effort", {
        value: 1,
        min: 0.05,
        max: 100,
        step: "any",
        hint: "Scales each round's computation.",
      }),
      input("goal", "Goal", {
        placeholder: "Any wrong class",
        hint: "A class's name or number, or a number per image.",
      }),
      select("eight_bit", "Pixels", PIXELS, { hint: "8-bit examples survive being saved as PNG." }),
      h(
        "fieldset.wide",
        h("legend", "Surrogates"),
        surrogates.map((surrogate) => checkbox(boxOf(surrogate), surrogate.name)),
        !surrogates.length && h("small", "Optional. None is ready; add them on the Surrogates page."),
      ),
      folded(
        "More settings",
        number("seed", "Seed", { min: 0, placeholder: "0" }),
        checkbox("trust_labels", "Go on even if the target gets most clean images wrong"),
      ),
    ],
    async submit(values) {
      const { name, strategy, rounds, effort, seed, trust_labels, goal, eight_bit } = values;
      const campaign = await post("/campaigns", {
        ...{ name, strategy, rounds, effort, seed, trust_labels },
        dataset_id: Number(values.dataset_id),
        target_id: Number(values.target_id),
        surrogate_ids: surrogates.filter((surrogate) => values[boxOf(surrogate)]).map(({ id }) => id),
        goal: goal && goalOf(goal),
        eight_bit: eight_bit && eight_bit === "true",
      });
      go(`/campaigns/${campaign.id}`);
    },
  });
}

export const changeBudget = (campaign) =>
  showForm({
    title: "Change the budget",
    intro: `Spent so far: ${plural(campaign.queries, "query", "queries")}. A finished campaign goes on if you allow more.`,
    verb: "Save",
    fields: () => number("rounds", "Total queries", { ...BUDGET, min: campaign.queries || 1, value: campaign.rounds }),
    submit: (values) => post(`/campaigns/${campaign.id}/extend`, values),
  });

export const cancelCampaign = (campaign) =>
  showForm({
    title: `Cancel ${campaign.name}?`,
    intro: "It cannot be resumed. What it has found can still be exported.",
    verb: "Cancel campaign",
    danger: true,
    submit: () => post(`/campaigns/${campaign.id}/cancel`),
  });
