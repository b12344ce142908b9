// The system's theme, until someone picks the other.

const root = document.documentElement;

// A browser may forbid storage; the choice then lasts until the next load.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

const chosen = withStorage((storage) => storage.getItem("theme"));
if (chosen) root.dataset.theme = chosen;

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (theme === system) delete root.dataset.theme;
  else root.dataset.theme = theme;
  withStorage((storage) => (theme === system ? storage.removeItem("theme") : storage.setItem("theme", theme)));
}
