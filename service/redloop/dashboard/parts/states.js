// What stands in for content that is missing, each with what to do next.

import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { href } from "../core/router.js";
import { inWords } from "../core/wording.js";
import { icon } from "./icons.js";

export const empty = (title, advice, ...actions) =>
  h("div.empty", { key: "empty" }, h("h2", title), h("p", advice), h("div.actions", actions));

export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, icon("alert"), h("div", content));

/** A problem, with the buttons and links that mend it. */
export const problemNotice = (tone, text, ...mends) => notice(tone, h("p", inWords(text)), h("div.actions", mends));

export const homeLink = () => h("a.button", { href: href("/") }, "Go to campaigns");

export const loading = () => h("div.loading", { key: "loading", role: "status" }, "Loading…");

export const forbidden = (role) =>
  empty("Not for this token", `Sign in with a token whose role is ${role}.`, homeLink());

export function loadFailure(error, isFinal) {
  if (!isFinal) return empty("This page could not load", `${sentence(error.message)} It will keep trying.`);
  const title = error.status === 404 ? "Not found" : "This address does not work";
  return empty(title, inWords(error.message), homeLink());
}

export const staleNotice = (error) =>
  notice("warn", `${sentence(error.message)} These are the last figures that came; the page will keep trying.`);
