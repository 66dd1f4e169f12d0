/** The error of each weight, as a picture. */

import type { Compared } from "../work/compare.js";
import { byId, percent, setText } from "./dom.js";

/** From no error to the most. Lightness rises all the way, so that it reads without colour too. */
const RAMP = [
  [16, 22, 40],
  [17, 104, 118],
  [226, 178, 76],
  [255, 248, 224],
];

function colourOf(share: number): number[] {
  const position = (share < 1 ? share : 1) * (RAMP.length - 1);
  const low = Math.min(Math.floor(position), RAMP.length - 2);
  return RAMP[low].map((channel, at) => channel + (RAMP[low + 1][at] - channel) * (position - low));
}

export function showHeatMap({ format, heatMap: { rows, cols, errors } }: Compared): void {
  // One outlier would otherwise leave the rest dark.
  const sorted = errors.filter(Number.isFinite).sort();
  const top = sorted[Math.floor(0.995 * sorted.length)] ?? 0;
  const image = new ImageData(cols, rows);
  errors.forEach((error, at) => image.data.set([...colourOf(error === 0 ? 0 : error / top), 255], 4 * at));
  const canvas = Object.assign(byId<HTMLCanvasElement>("heat"), { width: cols, height: rows });
  canvas.getContext("2d")?.putImageData(image, 0, 0);

  const stops = RAMP.map((colour) => `rgb(${colour.join(" ")})`);
  byId("ramp").style.background = `linear-gradient(to right, ${stops.join()})`;
  setText("heat-top", percent(top));
  setText(
    "heat-caption",
    `The first ${rows} × ${cols} weights in ${format}: the error of each, as a share of the RMS weight. ` +
      "Where integers share a scale with an outlier, the whole block lights up.",
  );
}
