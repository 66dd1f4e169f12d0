/** The options of a matmul. */

import { ensureKnown, flag, real, text } from "./error.js";
import { type Gate, gateOf } from "./experts.js";
import { holding, weightOf } from "./handles.js";
import { type Routing, routingOf } from "./routing.js";
import { type Prepared, Tensor } from "./tensor.js";
import * as wasm from "./wasm/tilemul.js";

/** The result is `activation(alpha·A·Bᵀ + bias + add)`, computed in f32 and rounded once. */
export interface MatmulOptions {
  alpha?: number;
  /** `[1, N]`. */
  bias?: Tensor;
  /** `[M, N]`. It may be `into`. */
  add?: Tensor;
  activation?: "gelu" | "silu" | "qgelu" | "relu" | "srelu";
  /** Takes the place of `add` and `activation`. The result has half as many columns as B has rows. */
  gate?: Gate;
  /** For a gate whose two weights are separate: B is the gate's. A bias has the gate's columns and then these. */
  up?: Tensor | Prepared;
  /** Makes B a stack of experts. A is `[T, K]`, or `[T, top, K]` with a row for each route. A bias may be `[E, 1, N]`. */
  routing?: Routing;
  /**
   * By default A's format if that is f32, f16 or bf16, i32 for int8 x int8, and otherwise bf16. A gate can also give
   * scaled 8-bit codes, such as `int8-g32`.
   */
  output?: "f32" | "f16" | "bf16" | "i32" | `${"e4m3" | "e5m2" | "int8" | "mxfp8"}${string}`;
  /** Rounds an f32 A first. The product is that of the rounded values. */
  roundActivations?: "f16" | "bf16";
  /** Lets f16 x f16 keep its sums in f16, which is less exact, and can overflow. */
  f16Sums?: boolean;
  /** The tensor to write and return, in place of a new one. */
  into?: Tensor;
}

const OPTIONS = [
  "alpha",
  "bias",
  "add",
  "activation",
  "gate",
  "up",
  "routing",
  "output",
  "roundActivations",
  "f16Sums",
];

/** @internal */
export function withMatmul<T>(
  device: wasm.Device,
  [a, b]: [Tensor, Tensor | Prepared],
  options: MatmulOptions,
  use: (call: wasm.Matmul) => T,
): T {
  ensureKnown(options, [...OPTIONS, "into"]);
  const { alpha = 1, bias, add, gate, up, routing, f16Sums = false } = options;
  return holding((hold) => {
    const call = hold(wasm.Matmul.of(device, Tensor.handle(a, "A"), weightOf(hold, b, "B"), real(alpha, "alpha")));
    if (bias !== undefined) call.bias(Tensor.handle(bias, "the bias"));
    if (add !== undefined) call.add(Tensor.handle(add, "add"));
    if (gate !== undefined) call.gate(gateOf(hold, gate));
    if (up !== undefined) call.up(weightOf(hold, up, "up"));
    if (routing !== undefined) call.routing(routingOf(hold, device, routing));
    for (const name of ["activation", "output", "roundActivations"] as const) {
      if (options[name] !== undefined) call[name](text(options[name], name));
    }
    call.f16Sums = flag(f16Sums, "f16Sums");
    return use(call);
  });
}
