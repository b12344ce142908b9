import { h } from "../core/dom.js";
import { NONE } from "../core/format.js";
import { can } from "../core/session.js";
import { choiceName } from "../core/wording.js";
import { checkTarget } from "../forms/check.js";
import { editTarget, pasteCurlLine, registerTarget } from "../forms/target.js";
import { button, rowButton } from "../parts/actions.js";
import { clipped, heading, link, stacked } from "../parts/blocks.js";
import { gateState, limitsOf, quotaLeft } from "../parts/gate.js";
import { getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

const controls = (target) => [
  can("operator") && rowButton("Check", target.name, () => checkTarget(target)),
  can("admin") && rowButton("Edit", target.name, () => editTarget(target)),
];

const columns = (age) => [
  ["Target", ({ id, name, spec }) => stacked(link(`/targets/${id}`, name), h("code", spec.url)), "main"],
  ["Protocol", ({ spec }) => stacked(choiceName(spec.protocol), clipped(spec.task ?? spec.model))],
  ["Limits", ({ spec }) => limitsOf(spec)],
  ["Quota", (target) => quotaLeft(target) ?? NONE],
  ["Next query", ({ gate }) => gateState(gate, age)[0], "number"],
  ["", controls, "controls"],
];

export const targetsPage = {
  title: () => "Targets",
  load: (route) => getPage("/targets", route.query),
  view: (page, route, age) => [
    heading(
      { title: "Targets", about: "The classifiers under test, and how often each may be asked." },
      can("admin") && [
        button("Register a target", () => registerTarget(), { symbol: "plus" }),
        button("Paste a curl line", pasteCurlLine, { look: "primary" }),
      ],
    ),
    listing(
      page,
      route,
      columns(age),
      empty("No targets yet", "An admin can paste the curl line that calls your classifier, or fill in a form."),
    ),
  ],
};
