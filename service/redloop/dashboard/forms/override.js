// A person's say over one image.

import { send } from "../core/api.js";
import { imageName } from "../core/format.js";
import { showForm } from "../parts/dialog.js";
import { number, select } from "../parts/fields.js";

const AUTOMATIC = "Left to the strategy";

export const setOverride = (campaign, image, json) =>
  send("PUT", `/campaigns/${campaign.id}/images/${image.position}/override`, { json });

export function editOverride(campaign, image) {
  const { phase, epsilon, kappa } = image.override;
  const phases = [["", AUTOMATIC], "ram", ...(image.fooled ? ["refine"] : []), "locked"];
  const amount = { min: 0, max: 10000, step: "any", placeholder: AUTOMATIC };
  showForm({
    title: `Override ${imageName(image)}`,
    intro: "It applies from the very next query, and holds until you change it.",
    verb: "Save",
    fields: () => [
      select("phase", "Phase", phases, { value: phase, wide: true }),
      number("epsilon", "Epsilon", { ...amount, value: epsilon, hint: "The largest L2 to try." }),
      number("kappa", "Kappa", { ...amount, value: kappa, hint: "The margin to ask of the surrogates." }),
    ],
    submit: (values) => setOverride(campaign, image, values),
  });
}
