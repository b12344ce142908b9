import { h } from "../core/dom.js";
import { count, duration } from "../core/format.js";
import { can } from "../core/session.js";
import { checkTarget, editTarget, PROTOCOLS, registerTarget } from "../forms/target.js";
import { button, rowButton } from "../parts/actions.js";
import { facts, heading, stacked } from "../parts/blocks.js";
import { confirmDeletion, showDialog } from "../parts/dialog.js";
import { getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

const remove = ({ id, name }) =>
  confirmDeletion(name, `/targets/${id}`, "Its key goes too. Its calls stay in the audit log.");

function showSettings({ name, spec }) {
  const settings = Object.entries(spec).map(([key, value]) => [key, [value].flat().join(", ")]);
  showDialog(`Settings of ${name}`, facts(Object.fromEntries(settings)));
}

const controls = (target) => [
  rowButton("Settings", target.name, () => showSettings(target)),
  can("operator") && rowButton("Check", target.name, () => checkTarget(target)),
  can("admin") && rowButton("Edit", target.name, () => editTarget(target)),
  can("admin") && rowButton("Delete", target.name, () => remove(target)),
];

const COLUMNS = [
  ["Target", ({ name, spec }) => stacked(name, h("code", spec.url)), "main"],
  ["Protocol", ({ spec }) => stacked(PROTOCOLS[spec.protocol] ?? spec.protocol, spec.task ?? spec.model)],
  ["Cooldown", ({ spec }) => duration(spec.query_every), "number"],
  ["Images per query", ({ spec }) => count(spec.batch_size), "number"],
  ["Key", (target) => (target.has_key ? "Stored" : "None")],
  ["", controls, "controls"],
];

export const targetsPage = {
  title: () => "Targets",
  load: (route) => getPage("/targets", route.query),
  view: (page, route) => [
    heading(
      { title: "Targets", about: "The classifiers under test, and how often each may be asked." },
      can("admin") && button("Register a target", registerTarget, { look: "primary", symbol: "plus" }),
    ),
    listing(
      page,
      route,
      COLUMNS,
      empty("No targets yet", "An admin can register one. To try things out, “redloop practice” serves one."),
    ),
  ],
};
