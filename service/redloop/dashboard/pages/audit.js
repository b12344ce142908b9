import { apiUrl } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, figure, moment, NONE } from "../core/format.js";
import { href } from "../core/router.js";
import { rowButton } from "../parts/actions.js";
import { badge, clipped, facts, heading, link, stacked } from "../parts/blocks.js";
import { showDialog } from "../parts/dialog.js";
import { EVENT_COLUMNS } from "../parts/events.js";
import { chip, filter, getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

const ACTIONS = [["", "All actions"], "query", "submit", "token", "metadata"];
const OUTCOMES = [["", "All outcomes"], "sending", "answered", "failed", "unknown", "refused", "unreachable"];
const OWNERS = {
  submission: "A submission",
  sweep: "A sweep",
  check: "A check",
  table: "A table",
  target: "The target",
};

/** A campaign that has been deleted keeps its name here, and loses only its link. */
function purpose({ campaign_id: id, campaign_name, campaign_exists, round, owner }) {
  const [name, part] = [campaign_name ?? `Campaign ${id}`, round ? `Round ${round}` : (OWNERS[owner] ?? NONE)];
  if (!id) return part;
  return stacked(clipped(name, campaign_exists ? link(`/campaigns/${id}`, name) : `${name} (deleted)`), part);
}

const showCall = (call) =>
  showDialog(
    `Call ${call.id}`,
    facts({
      Address: h("code", call.url),
      Target: call.target_name && link(`/targets/${call.target_id}`, call.target_name),
      For: purpose(call),
      Outcome: badge(call.outcome),
      Detail: call.detail,
      Sent: moment(call.sent_at),
      Finished: moment(call.finished_at),
      Pictures: call.pictures > 0 && count(call.pictures),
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
  ["For", purpose],
  ["", (call) => rowButton("Details", `of call ${call.id}`, () => showCall(call)), "controls"],
];

function top(route, about, ...filters) {
  const { campaign_id, target_id } = route.query;
  const tab = (path, label) =>
    h("a", { href: href(path, { campaign_id, target_id }), "aria-current": path === route.path && "page" }, label);
  return [
    heading({ title: "Audit log", about }),
    h(
      "div.filters",
      h("nav.tabs", { "aria-label": "Logs" }, tab("/audit", "Calls"), tab("/audit/changes", "Who did what")),
      filters,
      chip(route, "campaign_id", "Campaign"),
      chip(route, "target_id", "Target"),
      chip(route, "job_id", "Job"),
    ),
  ];
}

export const callsPage = {
  title: () => "Audit log",
  load: (route) => getPage("/calls", route.query),
  view: (page, route) => [
    top(
      route,
      "Every call to a target, newest first. Each is recorded before it is sent.",
      filter(route, "action", "Action", ACTIONS),
      filter(route, "outcome", "Outcome", OUTCOMES),
    ),
    listing(page, route, COLUMNS, empty("No calls yet", "Checking a target or starting a campaign makes the first.")),
  ],
};

export const changesPage = {
  title: () => "Audit log",
  load: (route) => getPage("/events", route.query),
  view: (page, route) => [
    top(route, "Who started, changed or deleted what, newest first."),
    listing(page, route, EVENT_COLUMNS, empty("Nothing yet", "Uploading images or registering a target is the first.")),
  ],
};
