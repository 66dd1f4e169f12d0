/** A gate, and a whole layer of experts. */

import { ensure, ensureKnown, flag, real, text } from "./error.js";
import { type Hold, holding, resultOf, weightOf } from "./handles.js";
import { type Routing, routingOf } from "./routing.js";
import { type Prepared, Tensor } from "./tensor.js";
import * as wasm from "./wasm/tilemul.js";

/** A gated activation, `activation(gate) · up`. Unless it is interleaved, the first half of a weight's rows are the gate's. */
export interface Gate {
  /** By default `swiglu`. gpt-oss has `cswiglu`, interleaved. */
  op?: "swiglu" | "geglu" | "qgeglu" | "reglu" | "sreglu" | "cswiglu";
  /** The even rows are the gate's, and the odd ones the up projection's. */
  interleaved?: boolean;
  /** The clamped SwiGLU's L. By default 7. */
  limit?: number;
  /** The clamped SwiGLU's α. By default 1.702. */
  alpha?: number;
}

export interface ExpertsOptions {
  /** By default SwiGLU. */
  gate?: Gate;
  /** The up projections, if they are a stack of their own. `gateUp` is then the gate's alone. */
  up?: Tensor | Prepared;
  /** `[E, 1, 2·I]`, added before the gate. */
  gateUpBias?: Tensor;
  /** `[E, 1, H]`, added to each expert's result before it is weighted. */
  downBias?: Tensor;
  /** `[T, H]`, added to the weighted sum: a residual, or a shared expert's result. It may be `into`. */
  add?: Tensor;
  /** The format between the two matmuls. By default that of `x` if that is f32, f16 or bf16, and otherwise bf16. */
  hidden?: string;
  /** Its default is the same. */
  output?: "f32" | "f16" | "bf16";
  /** As for a matmul. */
  roundActivations?: "f16" | "bf16";
  /** The tensor to write and return, in place of a new one. */
  into?: Tensor;
}

/** @internal */
export function gateOf(hold: Hold, gate: Gate): wasm.Gate {
  ensureKnown(gate, ["op", "interleaved", "limit", "alpha"]);
  const { op = "swiglu", interleaved = false, limit = 7, alpha = 1.702 } = gate;
  ensure(op === "cswiglu" || (gate.limit ?? gate.alpha) === undefined, "only cswiglu takes a limit or an alpha");
  const constants = [real(limit, "the gate's limit"), real(alpha, "the gate's alpha")] as const;
  return hold(wasm.Gate.of(text(op, "the gate's op"), flag(interleaved, "interleaved"), ...constants));
}

/** @internal */
export function experts(
  device: wasm.Device,
  [x, gateUp, down]: [Tensor, Tensor | Prepared, Tensor | Prepared],
  routing: Routing,
  options: ExpertsOptions,
): Tensor {
  ensureKnown(options, ["gate", "up", "gateUpBias", "downBias", "add", "hidden", "output", "roundActivations", "into"]);
  return holding((hold) => {
    const stacks = [weightOf(hold, gateUp, "gateUp"), weightOf(hold, down, "down")] as const;
    const call = hold(wasm.Experts.of(device, Tensor.handle(x, "x"), ...stacks, routingOf(hold, device, routing)));
    if (options.gate !== undefined) call.gate(gateOf(hold, options.gate));
    if (options.up !== undefined) call.up(weightOf(hold, options.up, "up"));
    for (const name of ["gateUpBias", "downBias", "add"] as const) {
      if (options[name] !== undefined) call[name](Tensor.handle(options[name], name));
    }
    for (const name of ["hidden", "output", "roundActivations"] as const) {
      if (options[name] !== undefined) call[name](text(options[name], name));
    }
    return resultOf(call, options.into);
  });
}
