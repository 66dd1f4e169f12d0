/** Timing by the page's clock, so that the figures include what the browser adds to each call. */

import type { Device } from "../../lib/index.js";

const SAMPLE_SECONDS = 0.05;
const MOST_CALLS = 4096;

/** The seconds for one warm `call`: the median of three runs, each of enough calls to hide the wait at its end. */
export async function time(device: Device, call: (turn: number) => void): Promise<number> {
  const run = async (calls: number): Promise<number> => {
    const start = performance.now();
    for (let turn = 0; turn < calls; turn++) call(turn);
    await device.synchronize();
    return (performance.now() - start) / 1000;
  };
  await device.synchronize();
  let calls = 1;
  let first = await run(calls);
  while (first < SAMPLE_SECONDS && calls < MOST_CALLS) {
    calls *= first < SAMPLE_SECONDS / 8 ? 4 : 2;
    first = await run(calls);
  }
  const samples = [first, await run(calls), await run(calls)];
  return samples.sort((a, b) => a - b)[1] / calls;
}

/** Enough copies of an input that a call reads it from memory, and not from the GPU's cache. */
export function copiesToRotate(device: Device, bytes: number): number {
  return device.adapter.isSoftware ? 1 : Math.min(32, Math.ceil(128e6 / bytes));
}
