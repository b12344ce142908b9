// What surrounds every page: the menu, and who is signed in.

import { h } from "../core/dom.js";
import { href } from "../core/router.js";
import { can, session, signOut } from "../core/session.js";
import { toggleTheme } from "../core/theme.js";
import { attempt } from "./actions.js";
import { icon } from "./icons.js";

const MENU = {
  Evaluate: { campaigns: "Campaigns", compare: "Compare", evaluations: "Evaluations" },
  Inputs: { datasets: "Data sets", targets: "Targets", surrogates: "Surrogates" },
  Service: { jobs: "Jobs", workers: "Workers", audit: "Audit log", tokens: "Tokens" },
};

export const brand = () => h("span.brand", h("img", { src: "dashboard/logo.svg", alt: "" }), "redloop");

const iconButton = (name, label, onclick) =>
  h("button.button.quiet.square", { onclick, title: label, "aria-label": label }, icon(name));

export function shell(route, content) {
  const section = route.path.split("/")[1] || "campaigns";
  const link = ([name, label]) =>
    (name !== "tokens" || can("admin")) &&
    h("a", { href: href(`/${name}`), "aria-current": name === section && "page" }, icon(name), label);
  return h(
    "div.shell",
    { key: "shell" },
    h("button.button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "aside.sidebar",
      h("a.home", { href: href("/") }, brand()),
      h(
        "nav",
        { "aria-label": "Main" },
        Object.entries(MENU).map(([group, links]) => [h("span.group", group), Object.entries(links).map(link)]),
      ),
      h(
        "div.account",
        h("div.who", h("strong", session.user.name), h("span.muted", session.user.role)),
        iconButton("theme", "Switch theme", toggleTheme),
        iconButton("leave", "Sign out", () => attempt(signOut)),
      ),
    ),
    h("main", { tabindex: -1 }, content),
  );
}
