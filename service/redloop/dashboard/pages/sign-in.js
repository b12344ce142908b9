import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { session, signIn } from "../core/session.js";
import { brand } from "../parts/shell.js";
import { notice } from "../parts/states.js";

const NOT_VALID = "That token is not valid. Check it, or ask an admin for a new one.";

let problem = null;

export function signInPage(redraw) {
  async function onsubmit(event) {
    event.preventDefault();
    const token = document.getElementById("token").value.trim();
    problem = /^[ -~]+$/.test(token) ? null : NOT_VALID; // anything else cannot go in a header
    try {
      if (!problem) await signIn(token);
    } catch (error) {
      problem = error.status === 401 ? NOT_VALID : sentence(error.message);
    }
    if (problem) redraw();
  }

  return h(
    "main.sign-in",
    brand(),
    h(
      "form.card",
      { onsubmit },
      h("header", h("h1", "Sign in"), h("p.muted", "Measure how small a change fools your image classifier.")),
      problem ? notice("bad", problem) : session.ended && notice("warn", "Your session has ended. Sign in again."),
      h("input", { hidden: true, autocomplete: "username", value: "redloop" }), // for password managers
      // The field has no name, so no submission of the form can put it in an address.
      h(
        "div.field",
        h("label", { for: "token" }, "Token"),
        h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" }),
      ),
      h("button.button.primary", "Sign in"),
    ),
    h(
      "p.muted",
      "Ask an admin for a token. On its first start the server writes one to ",
      h("code", "admin-token"),
      " in its home folder.",
    ),
  );
}
