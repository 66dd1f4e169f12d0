/** The page's end of the worker that holds the model. */

import { JobRunner } from "../jobs.js";
import type { ChatJobs } from "../work/chat.js";

export const jobs = new JobRunner<ChatJobs>(new URL("../work/chat.js", import.meta.url));
