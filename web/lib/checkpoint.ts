/** Tensors from a model's safetensors or GGUF files, of which only the bytes that are needed are read. */

import { count, ensureKnown, text } from "./error.js";
import { forWasm, ranged } from "./files.js";
import { ensureLoaded } from "./init.js";
import type { HostTensor } from "./tensor.js";
import * as wasm from "./wasm/tilemul.js";

export interface StoredTensor {
  readonly name: string;
  /** Its format, or the file's name for a type that has none, such as `I64`. */
  readonly format: string;
  /** Of any rank, outermost axis first. */
  readonly shape: readonly number[];
}

/** An open model. */
export class Checkpoint {
  /** In order of name. A quantized weight is one tensor, however many it is stored as. */
  readonly tensors: readonly StoredTensor[];
  readonly #handle: wasm.Checkpoint;
  readonly #names: string[];

  /** @internal */
  constructor(handle: wasm.Checkpoint, names: string[]) {
    this.tensors = handle.tensors();
    this.#handle = handle;
    this.#names = names;
  }

  /** The name of the file that holds a tensor. A `Blob` has an empty one. */
  fileOf(name: string): string {
    return this.#names[this.#handle.fileOf(text(name, "the name"))];
  }

  /**
   * A tensor's planes, for `uploadPlanes`. A vector is one row, and all the axes before the last two are one stack.
   * @param options.rows Reads only this many rows, from the top of a matrix without scales.
   */
  async read(name: string, options: { rows?: number } = {}): Promise<HostTensor> {
    ensureKnown(options, ["rows"]);
    const rows = options.rows === undefined ? undefined : count(options.rows, "rows");
    return (await this.#handle.read(text(name, "the name"), rows)) as HostTensor;
  }
}

/**
 * Lists the tensors of a safetensors or GGUF file, or of the files of a model's folder. It needs no GPU.
 * @param options.config The text of the model's `config.json`, in place of any among the files.
 */
export async function openCheckpoint(
  files: Blob | readonly Blob[],
  options: { config?: string } = {},
): Promise<Checkpoint> {
  ensureLoaded();
  const all = [files].flat().map(ranged);
  ensureKnown(options, ["config"]);
  if (options.config !== undefined) all.unshift(ranged(new File([text(options.config, "config")], "config.json")));
  const [names, sizes, read] = forWasm(all);
  return new Checkpoint(await wasm.Checkpoint.open(names, sizes, read), names);
}
