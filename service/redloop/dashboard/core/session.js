// Who is signed in. The token is traded at once for a cookie that scripts cannot read, and is kept nowhere.

import { apiEvents, get, send } from "./api.js";

const ROLES = ["viewer", "operator", "admin"];
// Says only that asking /me is worth it: a browser logs every 401 as an error. It lasts as long as the session.
const HINT = "redloop_signed_in=1";
const HINT_SECONDS = 7 * 86400;

export const session = { user: null, ended: false };
export const can = (role) => ROLES.indexOf(session.user?.role) >= ROLES.indexOf(role);
export const onSessionChange = (listener) => apiEvents.addEventListener("session", listener);

function become(user, { ended = false } = {}) {
  Object.assign(session, { user, ended });
  document.cookie = `${HINT}; max-age=${user ? HINT_SECONDS : 0}; samesite=lax`;
  apiEvents.dispatchEvent(new Event("session"));
}

export async function restoreSession() {
  if (!document.cookie.split("; ").includes(HINT)) return;
  try {
    session.user = await get("/me");
  } catch (error) {
    if (error.status === 401) become(null, { ended: true });
  }
}

export async function signIn(token) {
  become(await send("POST", "/session", { headers: { Authorization: `Bearer ${token}` } }));
}

export async function signOut() {
  await send("DELETE", "/session");
  become(null);
}

apiEvents.addEventListener("unauthenticated", () => session.user && become(null, { ended: true }));
