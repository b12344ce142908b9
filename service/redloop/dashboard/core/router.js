// The address after "#" is all of a page's state, so every view can be bookmarked and shared.

export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const href = (path, query) => withQuery(`#${path}`, query);

function address() {
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(search)) };
}

export function currentRoute(routes) {
  const { path, query } = address();
  const [pattern, page] = routes.find(([each]) => each.test(path));
  return { ...path.match(pattern).groups, path, query, page };
}

/** This page's address with some of its query changed. */
export function hrefWith(changes) {
  const { path, query } = address();
  return href(path, { ...query, ...changes });
}

// The page changes at once, where `location` would let the old one run on for a moment.
function navigate(method, url) {
  history[method](null, "", url);
  dispatchEvent(new Event("hashchange"));
}

export const go = (path) => navigate("pushState", href(path));
export const replaceWith = (url) => navigate("replaceState", url);

/** Replaces the history's entry, so that Back leaves the page instead of undoing each keystroke. */
export const setQuery = (changes) => replaceWith(hrefWith({ page: null, ...changes }));

export const onNavigate = (listener) => addEventListener("hashchange", listener);
