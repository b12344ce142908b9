// A person's say over one image.

import { send } from "../core/api.js";
import { imageName } from "../core/format.js";
import { schemaOf } from "../core/schemas.js";
import { showForm } from "../parts/dialog.js";
import { select } from "../parts/fields.js";
import { optionFields } from "../parts/options.js";

const AUTOMATIC = "Left to the strategy";

const setOverride = (campaign, image, json) =>
  send("PUT", `/campaigns/${campaign.id}/images/${image.position}/override`, { json });

const hasExample = (image) => image.fooled || image.unconfirmed_norm !== null;

export const lock = (campaign, image) => setOverride(campaign, image, { ...image.override, phase: "locked" });

/** A phase that a person sets outranks the strategy's own lock. With none, the strategy would lock it again. */
export function unlock(campaign, image) {
  const phase = hasExample(image) ? "refine" : image.override.phase ? null : "ram";
  return setOverride(campaign, image, { ...image.override, phase });
}

export async function editOverride(campaign, image) {
  const schema = await schemaOf("Override");
  const phases = [["", AUTOMATIC], "ram", ...(hasExample(image) ? ["refine"] : []), "locked"];
  const adjusted = { epsilon: { placeholder: AUTOMATIC }, kappa: { placeholder: AUTOMATIC } };
  const special = (name, _, props) =>
    name === "phase" ? select(name, "Phase", phases, { ...props, wide: true }) : null;
  showForm({
    title: `Override ${imageName(image)}`,
    intro: "It applies from the very next query, and holds until you change it.",
    verb: "Save",
    fields: () => Object.values(optionFields(schema, { start: image.override, adjusted, special })),
    submit: (values) => setOverride(campaign, image, values),
  });
}
