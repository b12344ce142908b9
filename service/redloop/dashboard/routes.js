// Every page, by its address. core/live.js says what a page is, and parts/shell.js holds the menu.

import { callsPage, changesPage } from "./pages/audit.js";
import { campaignPage } from "./pages/campaign.js";
import { campaignsPage } from "./pages/campaigns.js";
import { comparePage } from "./pages/compare.js";
import { datasetPage } from "./pages/dataset.js";
import { datasetsPage } from "./pages/datasets.js";
import { filesPage } from "./pages/files.js";
import { imagePage } from "./pages/image.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { notFoundPage } from "./pages/not-found.js";
import { surrogatesPage } from "./pages/surrogates.js";
import { targetPage } from "./pages/target.js";
import { targetsPage } from "./pages/targets.js";
import { tokensPage } from "./pages/tokens.js";
import { workersPage } from "./pages/workers.js";

export const ROUTES = [
  [/^\/(campaigns)?$/, campaignsPage],
  [/^\/campaigns\/(?<id>\d+)$/, campaignPage],
  [/^\/campaigns\/(?<id>\d+)\/images\/(?<position>\d+)$/, imagePage],
  [/^\/compare$/, comparePage],
  [/^\/evaluations$/, filesPage],
  [/^\/datasets$/, datasetsPage],
  [/^\/datasets\/(?<id>\d+)$/, datasetPage],
  [/^\/targets$/, targetsPage],
  [/^\/targets\/(?<id>\d+)$/, targetPage],
  [/^\/surrogates$/, surrogatesPage],
  [/^\/jobs$/, jobsPage],
  [/^\/jobs\/(?<id>\d+)$/, jobPage],
  [/^\/workers$/, workersPage],
  [/^\/audit$/, callsPage],
  [/^\/audit\/changes$/, changesPage],
  [/^\/tokens$/, tokensPage],
  [/^/, notFoundPage],
];
