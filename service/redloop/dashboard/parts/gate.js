// A target's limits, and how they stand.

import { count, countdown, duration } from "../core/format.js";

export const limitsOf = ({ rate, query_every }) =>
  [rate, query_every > 0 && `${duration(query_every)} apart`].filter(Boolean).join(", ") || "None";

export const quotaLeft = ({ spec, gate }) => spec.quota && `${count(gate.quota_left)} left of ${spec.quota}`;

/** A headline, and a few words that explain it. */
export function gateState({ opens_in, asked_wait, out, quota_left }, age) {
  const left = opens_in - age;
  if (out) return ["Sending", "Waiting for the target's reply"];
  if (left <= 0) return quota_left === 0 ? ["Shut", "The quota is used up"] : ["Now", "The gate is open"];
  return [countdown(left), asked_wait > age ? "The target asked for this wait" : "By its limits, or after a failure"];
}
