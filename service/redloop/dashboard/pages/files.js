import { can } from "../core/session.js";
import { startJob } from "../forms/forensics.js";
import { uploadFile } from "../forms/inputs.js";
import { button } from "../parts/actions.js";
import { heading } from "../parts/blocks.js";
import { FILE_COLUMNS } from "../parts/file-table.js";
import { getPage, listing } from "../parts/lists.js";
import { empty } from "../parts/states.js";

export const filesPage = {
  title: () => "Forensics",
  load: (route) => getPage("/files", route.query),
  view: (page, route) => [
    heading(
      { title: "Forensics", about: "Pictures, models and predictions, for attribution and watermark detection." },
      can("operator") && [
        button("Upload a file", uploadFile, { symbol: "upload" }),
        page.total > 0 && button("Start a job", startJob, { look: "primary", symbol: "plus" }),
      ],
    ),
    listing(
      page,
      route,
      FILE_COLUMNS,
      empty("No files yet", "An operator can upload a zip with a folder for each class, and train a model on it."),
    ),
  ],
};
