// Each kind of job may bring its own result view: a module in this folder, listed here under the job's `kind`.
//   view(job, extra, route)  describes a finished job's result
//   load(job, route, extra)  optional; fetches `extra`, and is given the last one so that it can keep it

import { dagResult } from "./dag.js";
import { forensicsResult } from "./forensics.js";
import { plainResult } from "./plain.js";
import { readImagesResult } from "./read-images.js";
import { survivalResult } from "./survival.js";

const VIEWS = {
  "read-images": readImagesResult,
  "attribution-train": forensicsResult,
  "attribution-evaluate": forensicsResult,
  "attribution-predict": forensicsResult,
  "watermark-train": forensicsResult,
  "watermark-evaluate": forensicsResult,
  "watermark-predict": forensicsResult,
  dag: dagResult,
  survival: survivalResult,
  "survival-photos": survivalResult,
  "survival-campaign": survivalResult,
};

export const resultView = (kind) => VIEWS[kind] ?? plainResult;
