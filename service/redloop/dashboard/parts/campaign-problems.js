// What has gone wrong with a campaign, each with the buttons that mend it.

import { send } from "../core/api.js";
import { h } from "../core/dom.js";
import { can } from "../core/session.js";
import { optionsIn } from "../core/wording.js";
import { changeBudget, repeatCampaign } from "../forms/campaign.js";
import { checkTarget } from "../forms/check.js";
import { editTarget, reopenGate } from "../forms/target.js";
import { button } from "./actions.js";
import { linkButton } from "./blocks.js";
import { spending } from "./campaign-state.js";
import { problemNotice } from "./states.js";

export const setSubmitting = ({ id }, submit) => send("PATCH", `/campaigns/${id}`, { json: { submit } });
const trustLabels = ({ id }) => send("POST", `/campaigns/${id}/resume`, { query: { trust_labels: true } });

const changeTarget = (target, problem) =>
  can("admin")
    ? button("Change the target's settings", () => editTarget(target, { notable: optionsIn(problem) }))
    : h("span.muted", "An admin can change the target's settings.");

function mends(campaign, target) {
  const [spent, whole] = spending(campaign);
  const hasFailed = campaign.state === "failed";
  return [
    campaign.can_trust_labels && button("Trust the labels and go on", () => trustLabels(campaign)),
    !hasFailed && spent >= whole && button("Raise the budget", () => changeBudget(campaign)),
    can("admin") && target.gate.asked_wait > 0 && button("Reopen the gate", () => reopenGate(target)),
    changeTarget(target, campaign.problem),
    button("Check the target", () => checkTarget(target, campaign.dataset_id)),
    hasFailed && [
      linkButton(`/datasets/${campaign.dataset_id}`, "See the data set"),
      button("Start another like it", () => repeatCampaign(campaign)),
    ],
  ];
}

export function campaignProblems(campaign, target) {
  const { id, state, problem, submits, submission_problem: refusal } = campaign;
  const calls = linkButton("/audit", "See its calls", { campaign_id: id });
  const canSwitch = can("operator") && !["cancelled", "failed"].includes(state);
  return [
    problem &&
      problemNotice(state === "running" ? "warn" : "bad", problem, can("operator") && mends(campaign, target), calls),
    submits &&
      refusal &&
      problemNotice(
        "warn",
        refusal,
        canSwitch && [
          button("Turn submissions off", () => setSubmitting(campaign, false)),
          changeTarget(target, refusal),
        ],
        calls,
      ),
  ];
}
