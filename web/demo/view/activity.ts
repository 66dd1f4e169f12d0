/** The strip that says which measurement is running. */

import { Stopped } from "../jobs.js";
import { byId, setText } from "./dom.js";
import { ProblemBox } from "./problem.js";

const REMEDIES = {
  OutOfMemory: "Pick a smaller layer or fewer rows, or close other tabs that use the GPU.",
  InvalidFile: "Choose whole .safetensors or .gguf files, together with the model's config.json. One shard will do.",
  InvalidInput: "Pick another layer or file.",
  Unsupported: "Pick another layer or file.",
  Io: "Check that the file is still there and the page's server is up, and try again.",
  Internal: "This is a fault in tilemul or in the GPU's driver. Please report it, with the downloaded JSON.",
};
const problem = new ProblemBox("problem", REMEDIES, () => byId("status"));

let latest = 0;

/** With no `done`, the bar only shows that something is running. */
export function showProgress(text: string, done?: number): void {
  setText("status", text);
  const bar = byId<HTMLProgressElement>("progress");
  if (done === undefined) bar.removeAttribute("value");
  else bar.value = done;
}

/** Replaces what the last work ended with, unless other work is running. */
export function showIdle(text: string): void {
  if (!byId("cancel").hidden) return;
  problem.hide();
  setText("status", text);
}

function showBusy(isBusy: boolean): void {
  if (document.activeElement === byId("cancel")) byId("status").focus({ preventScroll: true });
  byId("progress").hidden = byId("cancel").hidden = !isBusy;
  byId("download").hidden = isBusy;
}

function showProblem(stopped: Stopped): void {
  setText("status", stopped.kind === "Cancelled" ? stopped.message : "Stopped.");
  if (stopped.kind !== "Cancelled") problem.show(stopped);
}

/** Shows `work` as running until it ends, or until other work takes its place. */
export async function perform(work: () => Promise<void>): Promise<void> {
  const turn = ++latest;
  problem.hide();
  showBusy(true);
  try {
    await work();
    setText("status", "Done.");
  } catch (error) {
    if (turn === latest) showProblem(Stopped.from(error));
  }
  if (turn === latest) showBusy(false);
}
