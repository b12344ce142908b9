import { moment } from "../core/format.js";
import { session } from "../core/session.js";
import { newToken, revokeToken } from "../forms/token.js";
import { button, rowButton } from "../parts/actions.js";
import { badge, heading, stacked } from "../parts/blocks.js";
import { getPage, listing } from "../parts/lists.js";

const COLUMNS = [
  ["Token", (token) => stacked(token.name, token.id === session.user.id && "You are signed in with this one"), "main"],
  ["Role", (token) => token.role],
  ["State", (token) => badge(token.revoked_at ? "revoked" : "active")],
  ["Created", (token) => moment(token.created_at)],
  ["Revoked", (token) => moment(token.revoked_at)],
  ["", (token) => !token.revoked_at && rowButton("Revoke", token.name, () => revokeToken(token)), "controls"],
];

export const tokensPage = {
  role: "admin",
  title: () => "Tokens",
  load: (route) => getPage("/tokens", route.query),
  view: (page, route) => [
    heading(
      { title: "Tokens", about: "One signs in here, and also serves the command line and the API." },
      button("New token", newToken, { look: "primary", symbol: "plus" }),
    ),
    listing(page, route, COLUMNS),
  ],
};
