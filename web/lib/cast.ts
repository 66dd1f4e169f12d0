/** An activation and a cast. */

import { ensure, ensureKnown, flag, ifGiven, real, text } from "./error.js";
import { madeOr } from "./handles.js";
import { Tensor } from "./tensor.js";
import * as wasm from "./wasm/tilemul.js";

/** The options of an activation. */
export interface OpOptions {
  /** The gradient for a backward op. */
  grad?: Tensor;
  /** A gated op takes even and odd columns, in place of the two halves. */
  interleaved?: boolean;
  /** The clamped SwiGLU's L. By default 7. */
  limit?: number;
  /** The clamped SwiGLU's α. By default 1.702. */
  alpha?: number;
}

export interface CastOptions extends OpOptions {
  /** Any format that `quantize` takes. By default `mxfp8`. */
  format?: string;
  /** What to compute first, such as `gelu`, `swiglu` or `dgelu`. By default `none`. */
  op?: string;
  /** Which way the blocks run. By default `row`. */
  axes?: "row" | "col" | "both";
  /** How MX scales are rounded. By default `ceil`, with which nothing clips. */
  rule?: "ceil" | "floor";
  /** Gives `swizzledRow` and `swizzledCol` in place of `row` and `col`. */
  swizzle?: boolean;
  /** One i32. Unless it is 0 when the GPU reaches this call, the outputs stay as they are. */
  skipIf?: Tensor;
  /** Tensors to write, in place of new ones. */
  targets?: { row?: Tensor; col?: Tensor; dbias?: Tensor; amax?: Tensor };
  dbias?: boolean;
  amax?: boolean;
  /** The result of a cast like this one, to write and return in place of a new one. */
  into?: CastResult;
}

/** An MXFP8 result with its scales in the order that cuBLAS reads on Blackwell. */
export interface Swizzled {
  readonly codes: Tensor;
  /** The e8m0 bytes as `int8`, with a row of 512 for each tile of 128 x 4 scales. */
  readonly scales: Tensor;
}

/** The tensors that a cast writes. One that it was not asked for is undefined. */
export class CastResult {
  /** With blocks along its rows. */
  readonly row: Tensor | undefined;
  /** With blocks down its columns. */
  readonly col: Tensor | undefined;
  readonly swizzledRow: Swizzled | undefined;
  readonly swizzledCol: Swizzled | undefined;
  /** The sum of each column of the op's result. */
  readonly dbias: Tensor | undefined;
  /** The largest magnitude of the op's result. */
  readonly amax: Tensor | undefined;
  #handle: wasm.CastOutput | undefined;

  /** @internal */
  constructor(handle: wasm.CastOutput) {
    this.#handle = handle;
    const parts = [handle.row(), handle.col(), handle.dbias(), handle.amax()];
    [this.row, this.col, this.dbias, this.amax] = parts.map((part) => part && new Tensor(part));
    [this.swizzledRow, this.swizzledCol] = [true, false].map((isRowwise) => {
      const [codes, scales] = handle.swizzled(isRowwise).map((part) => new Tensor(part));
      return codes && { codes, scales };
    });
  }

  /** @internal */
  static handle(result: CastResult): wasm.CastOutput {
    ensure(result instanceof CastResult, "into must be the result of a cast");
    ensure(result.#handle, "into was freed");
    return result.#handle;
  }

  /** Frees all of its tensors. */
  free(): void {
    const swizzled = [this.swizzledRow, this.swizzledCol].flatMap((side) => [side?.codes, side?.scales]);
    for (const part of [this.row, this.col, this.dbias, this.amax, ...swizzled, this.#handle]) part?.free();
    this.#handle = undefined;
  }
}

const OP_OPTIONS = ["grad", "interleaved", "limit", "alpha", "into"];
const OPTIONS = ["format", "op", "axes", "rule", "swizzle", "skipIf", "targets", "dbias", "amax", ...OP_OPTIONS];
const TARGETS = ["row", "col", "dbias", "amax"] as const;

/** @internal */
export function cast(device: wasm.Device, input: Tensor, options: CastOptions): CastResult {
  ensureKnown(options, OPTIONS);
  const { format = "mxfp8", op = "none", axes = "row", rule = "ceil", grad, skipIf, targets = {}, into } = options;
  ensureKnown(targets, TARGETS);
  const names = [text(format, "the format"), text(op, "the op"), text(axes, "axes"), text(rule, "the rule")] as const;
  const call = wasm.Cast.of(device, Tensor.handle(input, "the input"), ...names);
  try {
    if (grad !== undefined) call.grad(Tensor.handle(grad, "the grad"));
    if (skipIf !== undefined) call.skipIf(Tensor.handle(skipIf, "skipIf"));
    for (const [index, name] of TARGETS.entries()) {
      if (targets[name] !== undefined) call.target(index, Tensor.handle(targets[name], `targets.${name}`));
    }
    for (const name of ["limit", "alpha"] as const) {
      if (options[name] !== undefined) call[name] = real(options[name], name);
    }
    for (const name of ["interleaved", "swizzle", "dbias", "amax"] as const)
      call[name] = flag(options[name] ?? false, name);
    if (into === undefined) return new CastResult(call.run());
    call.runInto(CastResult.handle(into));
    return into;
  } finally {
    call.free();
  }
}

/** @internal */
export function activate(device: wasm.Device, x: Tensor, op: string, options: OpOptions & { into?: Tensor }): Tensor {
  ensureKnown(options, OP_OPTIONS);
  const { interleaved = false, limit, alpha, grad, into } = options;
  const made = device.activate(
    Tensor.handle(x, "x"),
    text(op, "the op"),
    flag(interleaved, "interleaved"),
    ifGiven(real, limit, "limit"),
    ifGiven(real, alpha, "alpha"),
    ifGiven(Tensor.share, grad, "the grad"),
    ifGiven(Tensor.share, into, "into"),
  );
  return madeOr(into, made);
}
