// What a campaign has spent, and what it is waiting for.

import { countdown, NONE, percent } from "../core/format.js";

/** It changes whenever the campaign's figures may have, so what is costly is fetched again only then. */
export const stampOf = ({ id, state, answered, rounds_spent, round_state, score, options }) =>
  JSON.stringify([id, state, answered, rounds_spent, round_state, score, options]);

/** The part, the whole and the unit of the limit that the user set. */
export const spending = ({ asked, budget, rounds, rounds_spent }) =>
  budget ? [asked, budget, "images"] : [rounds_spent, rounds, "rounds"];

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
