// Issuing and revoking tokens.

import { post, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { button } from "../parts/actions.js";
import { showDialog, showForm } from "../parts/dialog.js";
import { input, select } from "../parts/fields.js";

const ROLES = {
  viewer: "Reads everything, and exports.",
  operator: "Also uploads, checks targets and runs campaigns.",
  admin: "Also manages targets and tokens.",
};

export const newToken = () =>
  showForm({
    title: "New token",
    verb: "Create",
    fields: ({ role }) => [
      input("name", "Name", { required: true, maxlength: 200, hint: "Who or what will use it." }),
      select("role", "Role", Object.keys(ROLES), { hint: ROLES[role] }),
    ],
    async submit(values) {
      const { name, token } = await post("/tokens", values);
      // Browsers offer the clipboard only over HTTPS and on loopback.
      const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(token));
      showDialog(`Token for ${name}`, [
        h("p.muted", "Copy it now: it is shown only once."),
        h("div.secret", h("code", token), copy),
      ]);
    },
  });

export const revokeToken = ({ id, name }) =>
  showForm({
    title: `Revoke ${name}?`,
    intro: "It stops working at once, and every browser signed in with it is signed out.",
    verb: "Revoke",
    danger: true,
    submit: () => send("DELETE", `/tokens/${id}`),
  });
