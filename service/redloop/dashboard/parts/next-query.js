// What a campaign is waiting for.

import { countdown, NONE, percent } from "../core/format.js";

/** A headline, and a few words that explain it. */
export function nextQuery(campaign, age) {
  if (campaign.state !== "running") return [NONE, `The campaign is ${campaign.state}`];
  if (campaign.round_state === "sending") return ["Sending", "Waiting for the target's reply"];
  if (campaign.next_query_in === null) return [NONE, "The budget is spent"];
  const progress = campaign.progress ?? null;
  const crafting = progress === null ? "Waiting for a worker" : `Crafting, ${percent(progress)} done`;
  const isReady = campaign.round_state === "ready";
  const left = campaign.next_query_in - age;
  if (left > 0) return [countdown(left), isReady ? "Candidates are ready" : crafting];
  return isReady
    ? ["Now", "The gate is open"]
    : ["Crafting", progress === null ? crafting : `${percent(progress)} done`];
}
