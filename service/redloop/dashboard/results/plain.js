// For a kind of job with no view of its own: its result as it is stored.

import { h } from "../core/dom.js";
import { card } from "../parts/blocks.js";

export const plainResult = {
  view: ({ result }) => result && card("Result", null, h("pre", { tabindex: 0 }, JSON.stringify(result, null, 2))),
};
