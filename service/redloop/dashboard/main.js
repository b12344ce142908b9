// Shows the sign-in form or the page that the address names.

import { render } from "./core/dom.js";
import { follow } from "./core/live.js";
import { currentRoute, onNavigate } from "./core/router.js";
import { onSessionChange, restoreSession, session } from "./core/session.js";
import { signInPage } from "./pages/sign-in.js";
import { closeDialog } from "./parts/dialog.js";
import { shell } from "./parts/shell.js";
import { ROUTES } from "./routes.js";

const app = document.getElementById("app");
let following = null;

function show() {
  const previous = following?.stop();
  const route = currentRoute(ROUTES);
  const moved = route.path !== previous?.route.path;
  if (moved || !session.user) closeDialog();
  if (!session.user) {
    following = null;
    document.title = "Sign in · redloop";
    render(app, signInPage(show));
    document.getElementById("token").focus();
    return;
  }
  following = follow(route, previous, (content) => render(app, shell(route, content)));
  if (previous && route.page !== previous.route.page) {
    scrollTo(0, 0);
    document.querySelector("main").focus({ preventScroll: true });
  }
}

await restoreSession();
onNavigate(show);
onSessionChange(show);
show();
