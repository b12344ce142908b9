import { empty, homeLink } from "../parts/states.js";

export const notFoundPage = {
  title: () => "Not found",
  load: async () => null,
  view: () => empty("Not found", "There is no page at this address.", homeLink()),
};
