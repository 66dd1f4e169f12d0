/** The tabs that measure and check: what each control does, and the results so far. */

import type { Adapter } from "../lib/index.js";
import { onPick } from "./files.js";
import { JobRunner } from "./jobs.js";
import { perform, showIdle, showProgress } from "./view/activity.js";
import { type Conformance, showCast, showCheck } from "./view/checks.js";
import { showComparison, titleOf } from "./view/comparison.js";
import { byId, element, setText } from "./view/dom.js";
import { showHeatMap } from "./view/heat-map.js";
import { showTiling } from "./view/tiling.js";
import type { TimedCast } from "./work/cast.js";
import type { Compared, Subject } from "./work/compare.js";
import type { Layer } from "./work/layers.js";
import type { Jobs } from "./work/worker.js";

interface Results {
  browser: string;
  adapter?: Adapter;
  layer?: Subject;
  formats: Compared[];
  cast?: TimedCast;
  conformance?: Conformance;
}

const jobs = new JobRunner<Jobs>(new URL("work/worker.js", import.meta.url));
const results: Results = { browser: navigator.userAgent, formats: [] };
/** What each option of the list of layers stands for. */
let layers: (Layer | undefined)[] = [];
let hasStarted = false;

function select(id: string): HTMLSelectElement {
  return byId<HTMLSelectElement>(id);
}

function offerLayers(offered: Layer[]): void {
  layers = [undefined, ...offered];
  select("layer").replaceChildren(new Option("Built-in: random, with outliers"));
  for (const { name, format, shape } of offered) {
    select("layer").add(new Option(`${name} (${format}, ${shape.join(" × ")})`));
  }
}

/** A result goes as soon as the controls no longer describe it. */
function clearComparison(): void {
  Object.assign(results, { layer: undefined, formats: [] });
  select("format").replaceChildren();
  byId("comparison").hidden = byId("detail").hidden = true;
}

function showDetail(): void {
  const compared = results.formats[select("format").selectedIndex];
  byId("detail").hidden = !compared;
  if (!compared || !results.layer) return;
  setText("detail-subject", titleOf(results.layer));
  showHeatMap(compared);
  showTiling(results.layer, select("phase").value === "decode" ? compared.decode : compared.prefill);
}

async function compare(): Promise<void> {
  clearComparison();
  showProgress("Loading the layer…");
  const request = {
    layer: layers[select("layer").selectedIndex],
    prefillRows: Number(select("rows").value) || undefined,
  };
  await jobs.run("compare", request, (progress) => {
    if ("subject" in progress) {
      results.layer = progress.subject;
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
  showCast((results.cast = undefined));
  showProgress("Timing the cast…");
  results.cast = await jobs.run("cast", select("op").value);
  showCast(results.cast);
}

async function check(): Promise<void> {
  showCheck((results.conformance = undefined));
  showProgress("Running the conformance sample…");
  // Whatever ends the run early leaves it marked so.
  const conformance: Conformance = { total: 0, wasCutShort: true, cases: [] };
  try {
    await jobs.run("check", null, (progress) => {
      if ("total" in progress) conformance.total = progress.total;
      else conformance.cases.push(progress);
      showProgress("Running the conformance sample…", conformance.cases.length / conformance.total);
      showCheck((results.conformance = conformance), true);
    });
    conformance.wasCutShort = conformance.cases.length < conformance.total;
  } finally {
    showCheck(results.conformance);
  }
}

async function openFiles(files: File[]): Promise<void> {
  clearComparison();
  offerLayers([]);
  showProgress(`Reading ${files.length === 1 ? files[0].name : `${files.length} files`}…`);
  const offered = await jobs.run("listLayers", files);
  offerLayers(offered);
  // Embeddings are seldom quantized, and often come first.
  const firstLinear = offered.findIndex(({ name }) => !/embed|embd|lm_head|wte|wpe/.test(name));
  select("layer").selectedIndex = 1 + Math.max(0, firstLinear);
  await compare();
}

function download(): void {
  const json = JSON.stringify(results, (key, value: unknown) => (key === "heatMap" ? undefined : value), 2);
  const href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
  element("a", { href, download: "tilemul-results.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Measures the built-in layer, unless something has been asked for before. */
export function startComparing(): void {
  if (hasStarted) return;
  start(async () => {
    await compare();
    await timeCast();
  });
}

export function compareFiles(files: File[] | Promise<File[]>): void {
  start(async () => openFiles(await files));
}

/** Whichever work comes first opens the GPU. */
function start(work: () => Promise<void>): void {
  hasStarted = true;
  void perform(async () => {
    if (!results.adapter) await describeAdapter();
    await work();
  });
}

async function describeAdapter(): Promise<void> {
  showProgress("Opening the GPU…");
  const { name, isSoftware, instructions } = (results.adapter = await jobs.run("describe", null));
  const warning = isSoftware ? " It runs in software, so its speeds are not a GPU's." : "";
  const tier = instructions.length === 0 ? "1 (core WGSL)" : `2 (${instructions.join(", ")})`;
  setText("adapter", `Adapter: ${name}. Kernel tier: ${tier}.${warning}`);
}

function changeComparison(): void {
  jobs.cancel("compare");
  clearComparison();
  showIdle("Press Compare to measure this layer.");
}

function changeCast(): void {
  jobs.cancel("cast");
  showCast((results.cast = undefined));
}

byId("compare").onclick = () => start(compare);
byId("cast").onclick = () => start(timeCast);
byId("check").onclick = () => start(check);
byId("cancel").onclick = () => jobs.cancel();
byId("layer").onchange = byId("rows").onchange = changeComparison;
byId("op").onchange = changeCast;
byId("download").onclick = download;
byId("format").onchange = byId("phase").onchange = showDetail;
onPick(byId("drop"), compareFiles);
offerLayers([]);
