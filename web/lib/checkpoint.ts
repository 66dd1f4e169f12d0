/** Tensors from a safetensors or GGUF file, of which only the bytes that are asked for are read. */

import { isPlain, typeName } from "./arrays.js";
import { count, ensure, ensureKnown, failure, messageOf, text } from "./error.js";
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

async function readRange(file: Blob, start: number, end: number): Promise<Uint8Array<ArrayBuffer>> {
  try {
    return new Uint8Array(await file.slice(start, end).arrayBuffer());
  } catch (cause) {
    throw failure("Io", `can't read bytes ${start} to ${end} of the file: ${messageOf(cause)}`);
  }
}

/** An open file. */
export class Checkpoint {
  /** In order of name. */
  readonly tensors: readonly StoredTensor[];
  readonly #file: Blob;
  readonly #header: wasm.Header;
  readonly #config: string | undefined;

  /** @internal */
  constructor(file: Blob, header: wasm.Header, config: string | undefined) {
    this.tensors = header.tensors() as StoredTensor[];
    this.#file = file;
    this.#header = header;
    this.#config = config;
  }

  /**
   * A tensor's planes, for `uploadPlanes`. A vector is one row, and all the axes before the last two are one stack.
   * @param options.rows Reads only this many rows, from the top of a matrix without scales.
   */
  async read(name: string, options: { rows?: number } = {}): Promise<HostTensor> {
    ensureKnown(options, ["rows"]);
    const stored = this.tensors.find((tensor) => tensor.name === name);
    ensure(stored, `there is no tensor named ${JSON.stringify(name)}`);
    if (options.rows !== undefined) return this.#readTop(stored, count(options.rows, "rows"));
    const parts = this.#header.ranges(name).map(({ start, end }) => readRange(this.#file, start, end));
    return this.#header.read(name, await Promise.all(parts), this.#config) as HostTensor;
  }

  async #readTop({ name, format, shape }: StoredTensor, rows: number): Promise<HostTensor> {
    const [{ start, end }, ...scales] = this.#header.ranges(name);
    const isPlainMatrix = isPlain(format) && scales.length === 0 && shape.length === 2;
    ensure(isPlainMatrix, `${name} is not a matrix without scales, so it can only be read whole`);
    ensure(rows <= shape[0], `${name} has ${shape[0]} rows, not ${rows}`);
    const codes = await readRange(this.#file, start, start + rows * ((end - start) / shape[0] || 0));
    return { format, shape: [rows, shape[1]], planes: { codes } };
  }
}

/**
 * Reads the header of a safetensors or GGUF file. It needs no GPU.
 * @param options.config The text of the model's `config.json`, for weights that another tool has quantized.
 */
export async function openCheckpoint(file: Blob, options: { config?: string } = {}): Promise<Checkpoint> {
  ensureLoaded();
  ensure(["Blob", "File"].includes(typeName(file)), `the file must be a File or a Blob, not ${typeName(file)}`);
  ensureKnown(options, ["config"]);
  const config = options.config === undefined ? undefined : text(options.config, "config");
  let parsed: wasm.Header | number = 0;
  while (typeof parsed === "number") parsed = wasm.Header.parse(await readRange(file, 0, parsed), file.size);
  return new Checkpoint(file, parsed, config);
}
