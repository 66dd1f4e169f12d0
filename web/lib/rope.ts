/** Rotary embeddings. */

import { count, ensure, ensureKnown, flag, ifGiven, real } from "./error.js";
import * as wasm from "./wasm/tilemul.js";

/** How frequencies are lowered to lengthen a model's context. The fields are those of a config's `rope_scaling`. */
export type RopeScaling =
  | { type: "linear"; factor: number }
  | { type: "llama3"; factor: number; originalContext: number; lowFreqFactor: number; highFreqFactor: number }
  | {
      type: "yarn";
      factor: number;
      originalContext: number;
      /** By default 32. */
      betaFast?: number;
      /** By default 1. */
      betaSlow?: number;
      /** By default true. */
      truncate?: boolean;
      /** By default `0.1 ln(factor) + 1`. */
      attentionFactor?: number;
    }
  /** Each pair's frequency is divided by its own factor, as by a GGUF's `rope_freqs.weight`. */
  | { type: "factors"; factors: Iterable<number> };

export interface RopeOptions {
  /** Which two values of a head turn together. By default `halves`. */
  layout?: "halves" | "pairs";
  /** Turns only so many of a head's values, from the first. */
  rotated?: number;
  scaling?: RopeScaling;
}

/** The frequencies of a rotary embedding, on the GPU. */
export class Rope {
  #handle: wasm.Rope | undefined;

  /** @internal */
  constructor(handle: wasm.Rope) {
    this.#handle = handle;
  }

  /** @internal */
  static handle(rope: Rope): wasm.Rope {
    ensure(rope instanceof Rope, "the rope must come from ropeTable");
    ensure(rope.#handle, "the rope was freed");
    return rope.#handle;
  }

  free(): void {
    this.#handle?.free();
    this.#handle = undefined;
  }
}

function scalingOf(scaling: RopeScaling): wasm.Scaling {
  if (scaling?.type === "linear") {
    ensureKnown(scaling, ["type", "factor"]);
    return wasm.Scaling.linear(real(scaling.factor, "factor"));
  }
  if (scaling?.type === "factors") {
    ensureKnown(scaling, ["type", "factors"]);
    ensure(Symbol.iterator in Object(scaling.factors), "factors must be an array of numbers");
    return wasm.Scaling.factors(Float32Array.from(scaling.factors, (factor) => real(factor, "each factor")));
  }
  ensure(["llama3", "yarn"].includes(scaling?.type), "a scaling's type is linear, llama3, yarn or factors");
  const both = [real(scaling.factor, "factor"), count(scaling.originalContext, "originalContext")] as const;
  if (scaling.type === "llama3") {
    ensureKnown(scaling, ["type", "factor", "originalContext", "lowFreqFactor", "highFreqFactor"]);
    const [low, high] = (["lowFreqFactor", "highFreqFactor"] as const).map((name) => real(scaling[name], name));
    return wasm.Scaling.llama3(...both, low, high);
  }
  ensureKnown(scaling, ["type", "factor", "originalContext", "betaFast", "betaSlow", "truncate", "attentionFactor"]);
  const { betaFast = 32, betaSlow = 1, truncate = true, attentionFactor } = scaling;
  const blend = [real(betaFast, "betaFast"), real(betaSlow, "betaSlow"), flag(truncate, "truncate")] as const;
  return wasm.Scaling.yarn(...both, ...blend, ifGiven(real, attentionFactor, "attentionFactor"));
}

/** @internal */
export function ropeTable(device: wasm.Device, headDim: number, base: number, options: RopeOptions): Rope {
  ensureKnown(options, ["layout", "rotated", "scaling"]);
  const { layout = "halves", rotated, scaling } = options;
  ensure(["halves", "pairs"].includes(layout), `a layout is halves or pairs, not ${String(layout)}`);
  const table = device.ropeTable(
    count(headDim, "headDim"),
    real(base, "the base"),
    layout === "pairs",
    ifGiven(count, rotated, "rotated"),
    ifGiven(scalingOf, scaling, "scaling"),
  );
  return new Rope(table);
}
