/** The ops between a decoder's matmuls, and recordings. Ids and positions are a row or a column of i32 or u32. */

import { count, ensure, ensureKnown, flag, ifGiven, real, text } from "./error.js";
import { type Hold, holding, madeOr, weightOf } from "./handles.js";
import { Rope } from "./rope.js";
import { type Prepared, Tensor } from "./tensor.js";
import * as wasm from "./wasm/tilemul.js";

/** One sequence's keys and values, each `[kvHeads, capacity, headDim]`. A token's position is its row. */
export interface KvCache {
  readonly keys: Tensor;
  readonly values: Tensor;
}

export interface EmbedOptions {
  /** By default the table's format if that is one of these, and otherwise f32. */
  output?: "f32" | "f16" | "bf16";
  /** The tensor to write and return, in place of a new one. */
  into?: Tensor;
}

export interface AppendOptions {
  /** Rotates the keys on their way, and any queries. */
  rope?: Rope;
  /** These are normalized and rotated too, in place. */
  queries?: Tensor;
  /** First takes the RMS norm of each head of queries and of keys, as Qwen3 does. Each weight is `[1, headDim]`. */
  norms?: { queries: Tensor; keys: Tensor; epsilon: number };
}

export interface AttentionOptions {
  /** What multiplies each `q·k`. By default `1 / sqrt(headDim)`. */
  scale?: number;
  /** A token sees only its last so many keys, its own among them. */
  window?: number;
  /** `[1, heads]`: one more logit for each head, which joins the softmax and has no value. */
  sinks?: Tensor;
  /** By default the format of the queries. */
  output?: "f32" | "f16" | "bf16";
  /** The tensor to write and return, in place of a new one. */
  into?: Tensor;
}

export interface SampleOptions {
  /** By default 0, which takes the highest logit. */
  temperature?: number;
  topK?: number;
  topP?: number;
  /** A draw's luck depends only on this, on its row's number and on its position. */
  seed?: number;
  /** Each row's. With them, each replay of a recording draws anew. */
  positions?: Tensor;
  /** Adds 1 to each of the positions afterwards. */
  advance?: boolean;
  /** The ids to write and return, in place of new ones. */
  into?: Tensor;
}

/** Calls that `Device.record` has kept. It keeps their tensors' memory. */
export class Recording {
  #handle: wasm.Recording | undefined;

  /** @internal */
  constructor(handle: wasm.Recording) {
    this.#handle = handle;
  }

  /** Runs the calls as if they were made now, on what their tensors now hold. */
  replay(): void {
    ensure(this.#handle, "the recording was freed");
    this.#handle.replay();
  }

  free(): void {
    this.#handle?.free();
    this.#handle = undefined;
  }
}

function cacheOf(hold: Hold, cache: KvCache): wasm.KvCache {
  ensureKnown(cache, ["keys", "values"]);
  return hold(wasm.KvCache.of(Tensor.handle(cache.keys, "cache.keys"), Tensor.handle(cache.values, "cache.values")));
}

function normsOf(norms: NonNullable<AppendOptions["norms"]>): wasm.HeadNorms {
  ensureKnown(norms, ["queries", "keys", "epsilon"]);
  const [queries, keys] = (["queries", "keys"] as const).map((name) => Tensor.handle(norms[name], `norms.${name}`));
  return wasm.HeadNorms.of(queries, keys, real(norms.epsilon, "epsilon"));
}

/** @internal */
export function embed(device: wasm.Device, table: Tensor | Prepared, ids: Tensor, options: EmbedOptions): Tensor {
  ensureKnown(options, ["output", "into"]);
  const { output, into } = options;
  return holding((hold) => {
    const inputs = [weightOf(hold, table, "the table"), Tensor.handle(ids, "the ids")] as const;
    return madeOr(into, device.embed(...inputs, ifGiven(text, output, "output"), ifGiven(Tensor.share, into, "into")));
  });
}

/** @internal */
export function append(
  device: wasm.Device,
  cache: KvCache,
  [keys, values, positions]: [Tensor, Tensor, Tensor],
  options: AppendOptions,
): void {
  ensureKnown(options, ["rope", "queries", "norms"]);
  holding((hold) =>
    device.append(
      cacheOf(hold, cache),
      Tensor.handle(keys, "the keys"),
      Tensor.handle(values, "the values"),
      Tensor.handle(positions, "the positions"),
      ifGiven(normsOf, options.norms, "norms"),
      ifGiven(Rope.handle, options.rope, "rope")?.share(),
      ifGiven(Tensor.share, options.queries, "the queries"),
    ),
  );
}

/** @internal */
export function attention(
  device: wasm.Device,
  [queries, cache, positions]: [Tensor, KvCache, Tensor],
  options: AttentionOptions,
): Tensor {
  ensureKnown(options, ["scale", "window", "sinks", "output", "into"]);
  const made = holding((hold) =>
    device.attention(
      Tensor.handle(queries, "the queries"),
      cacheOf(hold, cache),
      Tensor.handle(positions, "the positions"),
      ifGiven(real, options.scale, "scale"),
      ifGiven(count, options.window, "window"),
      ifGiven(text, options.output, "output"),
      ifGiven(Tensor.share, options.sinks, "sinks"),
      ifGiven(Tensor.share, options.into, "into"),
    ),
  );
  return madeOr(options.into, made);
}

/** @internal */
export function sample(device: wasm.Device, logits: Tensor, options: SampleOptions): Tensor {
  ensureKnown(options, ["temperature", "topK", "topP", "seed", "positions", "advance", "into"]);
  const { temperature = 0, topK, topP, seed = 0, positions, advance = false, into } = options;
  ensure(!advance || positions !== undefined, "there are no positions to advance");
  const made = device.sample(
    Tensor.handle(logits, "the logits"),
    real(temperature, "temperature"),
    ifGiven(count, topK, "topK"),
    ifGiven(real, topP, "topP"),
    count(seed, "seed"),
    flag(advance, "advance"),
    ifGiven(Tensor.share, positions, "the positions"),
    ifGiven(Tensor.share, into, "into"),
  );
  return madeOr(into, made);
}
