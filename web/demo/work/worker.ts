/** The worker that measures and checks. The page cancels a job by ending it. */

import { type Adapter, type CheckedCase, Device, init } from "../../lib/index.js";
import { type Budget, measureBudget } from "./budget.js";
import { type TimedCast, timeCast } from "./cast.js";
import { compare, type Progress, type Request } from "./compare.js";
import { type Layer, listLayers } from "./layers.js";
import { type Handlers, serve } from "./serve.js";

export interface Jobs {
  describe: { input: null; progress: never; result: Adapter };
  listLayers: { input: File[]; progress: never; result: Layer[] };
  compare: { input: Request; progress: Progress; result: void };
  cast: { input: string; progress: never; result: TimedCast };
  check: { input: null; progress: { total: number } | CheckedCase; result: void };
}

let device: Device | undefined;
let budget: Budget | undefined;

async function open(): Promise<Device> {
  return (device ??= await Device.open());
}

async function openWithBudget(): Promise<[Device, Budget]> {
  return [await open(), (budget ??= await measureBudget(await open()))];
}

const handlers: Handlers<Jobs> = {
  describe: async () => (await open()).adapter,
  listLayers,
  compare: async (request, report) => compare(...(await openWithBudget()), request, report),
  cast: async (op) => timeCast(...(await openWithBudget()), op),
  check: async (_, report) => {
    const [device, { checkSeconds }] = await openWithBudget();
    report({ total: await device.countCases() });
    const signal = AbortSignal.timeout(1000 * checkSeconds);
    await device.check({ onCase: report, signal });
  },
};

serve(handlers, init);
