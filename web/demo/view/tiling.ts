/** A plan as a picture: the three matrices cut into tiles, and one tile cut among its threads. */

import type { Subject, Timed } from "../work/compare.js";
import { byId, setText } from "./dom.js";

/** More lines than this would run together. */
const MOST_CELLS = 24;

type Box = [x: number, y: number, width: number, height: number];
type Counts = [rows: number, cols: number];

function shape(tag: string, attributes: Record<string, number | string>, text = ""): SVGElement {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return made;
}

/** A box cut into cells, with the first `marked` rows and columns filled. */
function grid([x, y, width, height]: Box, counts: Counts, marked: Counts, fill: "read" | "written"): SVGElement[] {
  const [rows, cols] = counts.map((count) => Math.min(count, MOST_CELLS));
  const share = (axis: number, cells: number): number => Math.ceil((cells * marked[axis]) / counts[axis]) / cells;
  const across = Array.from({ length: rows + 1 }, (_, row) => `M${x} ${y + (height * row) / rows}h${width}`);
  const down = Array.from({ length: cols + 1 }, (_, col) => `M${x + (width * col) / cols} ${y}v${height}`);
  return [
    shape("rect", { x, y, width: width * share(1, cols), height: height * share(0, rows), class: fill }),
    shape("path", { d: [...across, ...down].join(""), class: "cell" }),
  ];
}

function label(x: number, y: number, text: string): SVGElement {
  return shape("text", { x, y }, text);
}

function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function showTiling({ n, k }: Subject, { m, plan }: Timed): void {
  const [block, thread] = [plan.block, plan.warp].map((tile) => tile.split("x").map(Number));
  const [down, across, deep] = [m, n, k].map((extent, axis) => Math.ceil(extent / block[axis]));
  const splits = Number(plan.split_k);
  const steps = Math.ceil(deep / splits);
  // At decode the threads share out K, and not the tile.
  const [threadsDown, threadsAcross, threadsDeep] = block.map((extent, axis) => Math.ceil(extent / thread[axis]));
  const splitsK = threadsDown * threadsAcross === 1;
  const height = m === 1 ? 14 : 84;
  byId("tiling").replaceChildren(
    label(180, 11, `weightsᵀ, ${k} × ${n}`),
    ...grid([112, 18, 136, 84], [deep, across], [steps, 1], "read"),
    ...grid([1, 110, 103, height], [down, deep], [1, steps], "read"),
    label(52, 124 + height, `input, ${m} × ${k}`),
    ...grid([112, 110, 136, height], [down, across], [1, 1], "written"),
    label(180, 124 + height, `output, ${m} × ${n}`),
    label(338, 11, "one workgroup"),
    ...grid([278, 18, 120, 120], splitsK ? [threadsDeep, 1] : [threadsDown, threadsAcross], [1, 1], "written"),
    label(
      338,
      152,
      splitsK ? `${counted(threadsDeep, "thread")} along K` : `${threadsDown} × ${threadsAcross} threads`,
    ),
    label(338, 166, `${thread.join(" × ")} each`),
  );
  const split = splits > 1 ? ` K is split ${splits} ways, and the parts are added in order.` : "";
  setText(
    "tiling-caption",
    `The ${plan.family} kernel, on ${plan.instruction}: ${counted(down * across * splits, "workgroup")}. ` +
      `Each writes ${block[0]} × ${block[1]} outputs from the shaded strips, in ${counted(steps, "step")} of ` +
      `${block[2]} along K.${split} Not to scale.`,
  );
}
