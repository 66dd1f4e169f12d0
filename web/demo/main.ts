/** The page: its tabs, and what they share. */

import { findAdapter } from "../lib/adapter.js";
import { compareFiles, startComparing } from "./bench.js";
import { chatWithFiles } from "./chat/models.js";
import { droppedFiles } from "./files.js";
import { byId, setText } from "./view/dom.js";
import { currentTab, showTab, watchTabs } from "./view/tabs.js";

function explainMissingGpu(cause: Error): void {
  setText("no-gpu-cause", `Cause: ${cause.message}.`);
  byId("no-gpu").hidden = false;
  byId("main").hidden = byId("tabs").hidden = true;
}

function drop(event: DragEvent): void {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  if (byId("main").hidden) return;
  const files = droppedFiles(event.dataTransfer);
  if (currentTab() === "chat") return chatWithFiles(files);
  compareFiles(files);
  showTab("formats");
}

/** The first press may have put another button in its place, as Stop does with Resume. */
function ignoreRepeat(event: UIEvent): void {
  const isRepeat = event instanceof KeyboardEvent ? event.repeat && event.key === "Enter" : event.detail > 1;
  if (!isRepeat || !(event.target as Element).closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

document.addEventListener("click", ignoreRepeat, { capture: true });
document.addEventListener("keydown", ignoreRepeat, { capture: true });
document.ondrop = drop;
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondragover = (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};

const hasGpu = findAdapter().then(
  ({ info }) => ((byId("software").hidden = !info.isFallbackAdapter), true),
  (cause: Error) => (explainMissingGpu(cause), false),
);
watchTabs(async (tab) => {
  byId("bench").hidden = tab === "chat";
  if (tab === "formats" && (await hasGpu)) startComparing();
});
