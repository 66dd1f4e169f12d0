/** The page: what each control does, and the results so far. */

import type { Adapter, CheckedCase } from "../lib/index.js";
import { cancel, run, Stopped } from "./jobs.js";
import { perform, showProgress } from "./view/activity.js";
import { showCast, showCheck } from "./view/checks.js";
import { showComparison } from "./view/comparison.js";
import { byId, element, setText } from "./view/dom.js";
import { showHeatMap } from "./view/heat-map.js";
import { showTiling } from "./view/tiling.js";
import type { TimedCast } from "./work/cast.js";
import type { Compared, Request, Subject } from "./work/compare.js";

interface Results {
  browser: string;
  adapter?: Adapter;
  layer?: Subject;
  formats: Compared[];
  cast?: TimedCast;
  conformance?: CheckedCase[];
}

const results: Results = { browser: navigator.userAgent, formats: [] };
/** What each option of the list of layers stands for. */
let layers: Request["layer"][] = [];

function select(id: string): HTMLSelectElement {
  return byId<HTMLSelectElement>(id);
}

function offerLayers(offered: { file: File; name: string; label: string }[]): void {
  layers = [undefined, ...offered];
  select("layer").replaceChildren(new Option("Built-in: random, with outliers"));
  for (const { label } of offered) select("layer").add(new Option(label));
}

function showDetail(): void {
  const compared = results.formats[select("format").selectedIndex];
  byId("detail").hidden = !compared;
  if (!compared || !results.layer) return;
  showHeatMap(compared);
  showTiling(results.layer, select("phase").value === "decode" ? compared.decode : compared.prefill);
}

async function compare(): Promise<void> {
  showProgress("Loading the layer…");
  const request = {
    layer: layers[select("layer").selectedIndex],
    prefillRows: Number(select("rows").value) || undefined,
  };
  await run("compare", request, (progress) => {
    if ("subject" in progress) {
      Object.assign(results, { layer: progress.subject, formats: [] });
      select("format").replaceChildren();
    } else if ("compared" in progress) {
      results.formats.push(progress.compared);
      select("format").add(new Option(progress.compared.format, progress.compared.format, false, true));
    } else if (results.layer) {
      return showProgress(`Measuring ${progress.starting}…`, results.formats.length / results.layer.formatCount);
    }
    if (results.layer) showComparison(results.layer, results.formats);
    showDetail();
  });
}

async function timeCast(): Promise<void> {
  showProgress("Timing the cast…");
  results.cast = await run("cast", select("op").value);
  showCast(results.cast);
}

async function check(): Promise<void> {
  showProgress("Running the conformance sample…");
  const cases: CheckedCase[] = (results.conformance = []);
  const { wasCutShort } = await run("check", null, (checked) => {
    cases.push(checked);
    showCheck(cases, "The sample is not finished.");
  });
  showCheck(
    cases,
    wasCutShort ? "That is as much of the sample as this GPU had time for." : "That is the whole sample.",
  );
}

async function openFile(file: File): Promise<void> {
  showProgress(`Reading the header of ${file.name}…`);
  const matrices = await run("listLayers", file);
  if (matrices.length === 0) throw new Stopped("InvalidFile", `there is no f32, f16 or bf16 matrix in ${file.name}`);
  offerLayers(
    matrices.map(({ name, format, shape }) => ({ file, name, label: `${name} (${format}, ${shape.join(" × ")})` })),
  );
  // Embeddings are seldom quantized, and often come first.
  const firstLinear = matrices.findIndex(({ name }) => !/embed|lm_head|wte|wpe/.test(name));
  select("layer").selectedIndex = 1 + Math.max(0, firstLinear);
  await compare();
}

function download(): void {
  const json = JSON.stringify(results, (key, value: unknown) => (key === "heatMap" ? undefined : value), 2);
  const href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
  element("a", { href, download: "tilemul-results.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function start(): Promise<void> {
  showProgress("Opening the GPU…");
  const { name, isSoftware, instructions } = (results.adapter = await run("describe", null));
  const warning = isSoftware ? " It runs in software, so its speeds are not a GPU's." : "";
  const tier = instructions.length === 0 ? "1 (core WGSL)" : `2 (${instructions.join(", ")})`;
  setText("adapter", `Adapter: ${name}. Kernel tier: ${tier}.${warning}`);
  byId("main").hidden = false;
  await compare();
  await timeCast();
}

function useFile(file: File | undefined): void {
  if (file && results.adapter) void perform(() => openFile(file));
}

byId("compare").onclick = () => perform(compare);
byId("cast").onclick = () => perform(timeCast);
byId("check").onclick = () => perform(check);
byId("cancel").onclick = cancel;
byId("download").onclick = download;
byId("format").onchange = byId("phase").onchange = showDetail;
byId("file").onchange = () => useFile(byId<HTMLInputElement>("file").files?.[0]);
// So that choosing the same file again is a change too.
byId("file").onclick = () => void (byId<HTMLInputElement>("file").value = "");
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  useFile(event.dataTransfer?.files[0]);
};

offerLayers([]);
await perform(start);
if (!results.adapter) setText("adapter", "No GPU is open. Reload the page to try again.");
