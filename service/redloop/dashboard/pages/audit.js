import { apiUrl } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, figure, moment, NONE } from "../core/format.js";
import { rowButton } from "../parts/actions.js";
import { badge, campaignLink, facts, heading, stacked } from "../parts/blocks.js";
import { showDialog } from "../parts/dialog.js";
import { chip, filter, getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

const ACTIONS = [["", "All actions"], "query", "submit"];
const OUTCOMES = [["", "All outcomes"], "sending", "answered", "failed", "unknown", "refused", "unreachable"];

const showCall = (call) =>
  showDialog(
    `Call ${call.id}`,
    facts({
      Address: h("code", call.url),
      Outcome: badge(call.outcome),
      Detail: call.detail,
      Sent: moment(call.sent_at),
      Finished: moment(call.finished_at),
      Request: bytes(call.request_bytes),
      "Its SHA-256": h("code", call.request_sha256),
      "Our score": call.score !== null && figure(call.score),
      "The target's score": call.remote_score !== null && figure(call.remote_score),
      Reply:
        call.status &&
        h("a", { href: apiUrl(`/calls/${call.id}/reply`), download: true }, `Download (HTTP ${call.status})`),
    }),
  );

const COLUMNS = [
  [
    "Address",
    (call) => stacked(h("code", call.url), call.detail, call.outcome === "answered" ? "muted" : "trouble"),
    "main",
  ],
  ["Sent", (call) => moment(call.sent_at)],
  ["Action", (call) => call.action],
  ["Outcome", (call) => badge(call.outcome)],
  ["HTTP", (call) => call.status ?? NONE, "number"],
  [
    "For",
    (call) => (call.campaign_id ? [campaignLink(call.campaign_id), call.round && `, round ${call.round}`] : NONE),
  ],
  ["", (call) => rowButton("Details", `of call ${call.id}`, () => showCall(call)), "controls"],
];

export const auditPage = {
  title: () => "Audit log",
  load: (route) => getPage("/calls", route.query),
  view: (page, route) => [
    heading({ title: "Audit log", about: "Every call to a target, newest first. Each is recorded before it is sent." }),
    h(
      "div.filters",
      filter(route, "action", "Action", ACTIONS),
      filter(route, "outcome", "Outcome", OUTCOMES),
      chip(route, "campaign_id", "Campaign"),
    ),
    listing(page, route, COLUMNS, empty("No calls yet", "Checking a target or starting a campaign makes the first.")),
  ],
};
