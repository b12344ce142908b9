// Tables, with their filters and pages kept in the address.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { hrefWith, setQuery } from "../core/router.js";
import { optionsOf } from "./fields.js";
import { icon } from "./icons.js";
import { empty } from "./states.js";

export function getPage(path, { page, ...filters }, limit = 25) {
  const index = Math.max(Number.parseInt(page, 10) || 1, 1) - 1;
  return get(path, { ...filters, limit, offset: index * limit });
}

/** A column is [heading, cell(row), optional class]. */
export function table(columns, rows, keyOf = (row) => row.id) {
  const cells = (row) => columns.map(([label, cell, look]) => h("td", { class: look, "data-label": label }, cell(row)));
  const headings = columns.map(([label, , look]) => h(label ? "th" : "td", { class: look }, label));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
  return h("div.table", h("table", h("thead", h("tr", headings)), h("tbody", body)));
}

export function pager({ items, total, limit, offset }) {
  const page = offset / limit + 1;
  const step = (label, symbol, to, exists) =>
    h("a.button.square", { href: exists && hrefWith({ page: to }), "aria-label": label, role: "link" }, icon(symbol));
  return (
    total > limit &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      h("span.muted", `${count(offset + 1)}–${count(offset + items.length)} of ${count(total)}`),
      step("Previous page", "left", page - 1, page > 1),
      step("Next page", "right", page + 1, offset + limit < total),
    )
  );
}

export const nothingMatches = (route) =>
  empty("Nothing matches", "Try wider filters.", h("a.button", { href: `#${route.path}` }, "Clear filters"));

export const isFiltered = (route) => Object.keys(route.query).length > 0;

/** One page of a list. `whenEmpty` is for a list that is empty without any filter. */
export function listing(page, route, columns, whenEmpty, keyOf) {
  if (page.items.length) return [table(columns, page.items, keyOf), pager(page)];
  return isFiltered(route) ? nothingMatches(route) : whenEmpty;
}

export function filter(route, name, label, choices) {
  const onchange = (event) => setQuery({ [name]: event.target.value });
  return h("select", { "aria-label": label, value: route.query[name] ?? "", onchange }, optionsOf(choices));
}

export function search(route, label) {
  const oninput = (event) => setQuery({ search: event.target.value });
  const value = route.query.search ?? "";
  return h("input", { type: "search", "aria-label": label, placeholder: label, maxlength: 200, value, oninput });
}

/** A filter that a link has set, which a click removes. */
export const chip = (route, name, label) =>
  route.query[name] &&
  h(
    "a.button.chip",
    { href: hrefWith({ [name]: null, page: null }), title: "Remove" },
    h("span.clipped", `${label} ${route.query[name]}`),
    "×",
  );
