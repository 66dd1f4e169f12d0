/** How much work this device can do in a moment. WebGPU doesn't tell, so a few matmuls find out. */

import type { Device } from "../../lib/index.js";
import { scoped } from "./scope.js";
import { time } from "./timing.js";

export interface Budget {
  /** `[N, K]`. */
  builtInLayer: [number, number];
  /** Of a larger layer, only the first rows are compared. */
  mostWeights: number;
  /** The multiply-adds of one matmul at prefill. */
  prefillWork: number;
  castShape: [number, number];
  /** When the conformance sample is cut short. */
  checkSeconds: number;
}

const SOFTWARE: Budget = {
  builtInLayer: [256, 512],
  mostWeights: 2 ** 18,
  prefillWork: 2 ** 23,
  castShape: [256, 512],
  checkSeconds: 40,
};

async function multiplyAddsPerSecond(device: Device): Promise<number> {
  for (let side = 256; ; side *= 2) {
    const seconds = await scoped((keep) => {
      const square = keep(device.zeros([side, side], "f16"));
      const into = keep(device.matmul(square, square));
      return time(device, () => device.matmul(square, square, { into }));
    });
    if (seconds > 0.004 || side === 2048) return side ** 3 / seconds;
  }
}

export async function measureBudget(device: Device): Promise<Budget> {
  if (device.adapter.isSoftware) return SOFTWARE;
  const rate = await multiplyAddsPerSecond(device);
  const side = rate > 5e11 ? 4096 : rate > 2e10 ? 2048 : 512;
  return {
    builtInLayer: [side, side],
    mostWeights: 4 * side * side,
    prefillWork: 0.02 * rate,
    castShape: [side, 2 * side],
    checkSeconds: 600,
  };
}
