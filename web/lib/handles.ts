/** The WebAssembly objects that a call makes on its way. */

import { Prepared, Tensor } from "./tensor.js";
import * as wasm from "./wasm/tilemul.js";

/** Frees the object once the call is over, so that it keeps no tensor's memory. @internal */
export type Hold = <Handle extends { free(): void }>(handle: Handle) => Handle;

/** @internal */
export function holding<T>(call: (hold: Hold) => T): T {
  const held: { free(): void }[] = [];
  try {
    return call((handle) => {
      held.push(handle);
      return handle;
    });
  } finally {
    for (const handle of held) handle.free();
  }
}

/** @internal */
export function weightOf(hold: Hold, weight: Tensor | Prepared, what: string): wasm.Weight {
  if (weight instanceof Prepared) return hold(wasm.Weight.prepared(Prepared.handle(weight, what)));
  return hold(wasm.Weight.of(Tensor.handle(weight, what)));
}

/** Runs a call into `into`, or else into a new tensor. @internal */
export function resultOf(call: wasm.Matmul | wasm.Experts, into: Tensor | undefined): Tensor {
  if (into === undefined) return new Tensor(call.run());
  call.runInto(Tensor.handle(into, "into"));
  return into;
}

/** The result of a call that makes a tensor only if it has no `into`. @internal */
export function madeOr(into: Tensor | undefined, made: wasm.Tensor | undefined): Tensor {
  return into ?? new Tensor(made as wasm.Tensor);
}
