/** The speed of the fused activation and MXFP8 cast. */

import type { Device, Tensor } from "../../lib/index.js";
import type { Budget } from "./budget.js";
import { normalValues } from "./data.js";
import { scoped } from "./scope.js";
import { copiesToRotate, time } from "./timing.js";

export interface TimedCast {
  op: string;
  shape: [number, number];
  /** The input read once, and both outputs written once. */
  bytes: number;
  seconds: number;
}

function bytesOf({ shape: [rows, cols], bitsPerWeight }: Tensor): number {
  return (rows * cols * bitsPerWeight) / 8;
}

export function timeCast(device: Device, { castShape: shape }: Budget, op: string): Promise<TimedCast> {
  return scoped(async (keep) => {
    const values = keep(device.upload(normalValues(shape[0] * shape[1], 5), shape));
    const length = copiesToRotate(device, bytesOf(values) / 2);
    const inputs = Array.from({ length }, () => keep(device.quantize(values, "bf16")));
    const into = keep(device.cast(inputs[0], { op, axes: "both" }));
    const seconds = await time(device, (turn) => device.cast(inputs[turn % length], { op, axes: "both", into }));
    const bytes = [inputs[0], into.row, into.col].reduce((sum, tensor) => sum + (tensor ? bytesOf(tensor) : 0), 0);
    return { op, shape, bytes, seconds };
  });
}
