import { can } from "../core/session.js";
import { startJob } from "../forms/jobs.js";
import { uploadFile } from "../forms/inputs.js";
import { button } from "../parts/actions.js";
import { heading } from "../parts/blocks.js";
import { FILE_COLUMNS } from "../parts/file-table.js";
import { getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

export const filesPage = {
  title: () => "Evaluations",
  load: (route) => getPage("/files", route.query),
  view: (page, route) => [
    heading(
      { title: "Evaluations", about: "Files for attribution, watermarks, DAG and survival, and what those jobs made." },
      can("operator") && [
        button("Upload a file", uploadFile, { symbol: "upload" }),
        page.total > 0 && button("Start a job", () => startJob(), { look: "primary", symbol: "plus" }),
      ],
    ),
    listing(
      page,
      route,
      FILE_COLUMNS,
      empty("No files yet", "An operator can upload a zip of pictures, and start a job on it."),
    ),
  ],
};
