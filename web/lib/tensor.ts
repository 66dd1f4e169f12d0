/** Tensors on the GPU. */

import { arrayType, bytesOf, type Values } from "./arrays.js";
import { count, ensure, ensureKnown, text } from "./error.js";
import type { BufferPlane } from "./sharing.js";
import * as wasm from "./wasm/tilemul.js";

/** `[rows, cols]`, or `[batch, rows, cols]` for a stack of matrices. */
export type Shape = readonly [number, number] | readonly [number, number, number];

/** The row-major, little-endian arrays of a tensor: the same bytes as in a file, and on every backend. */
export interface Planes<Bytes = Uint8Array<ArrayBuffer>> {
  codes: Bytes;
  scale?: Bytes;
  zero?: Bytes;
  offset?: Bytes;
  tensorScale?: Bytes;
  /** Only an act-order weight has it. */
  perm?: Bytes;
}

/** A tensor of any format in JavaScript's memory. */
export interface HostTensor<Bytes = Uint8Array<ArrayBuffer>> {
  format: string;
  shape: Shape;
  planes: Planes<Bytes>;
}

/** @internal */
export function axesOf(shape: Shape): Uint32Array {
  const isShape = Array.isArray(shape) && (shape.length === 2 || shape.length === 3);
  ensure(isShape, `a shape is [rows, cols] or [batch, rows, cols], not ${JSON.stringify(shape)}`);
  return Uint32Array.from(shape, (axis) => count(axis, "each axis of a shape"));
}

/** @internal */
export function hostOf(host: HostTensor<ArrayBufferView>): wasm.Host {
  ensureKnown(host, ["format", "shape", "planes"]);
  const { format, shape, planes } = host;
  const names = wasm.planeNames(text(format, "the format")) as (keyof Planes)[];
  ensureKnown(planes, names);
  const needed = names.filter((name) => name !== "perm" || planes.perm !== undefined);
  const bytes = needed.map((name) => bytesOf(planes[name], `the plane "${name}" of ${format}`));
  return wasm.Host.of(format, axesOf(shape), bytes);
}

/** A matrix, or a stack of them, in the GPU's memory. A slice or a transpose shares that memory. */
export class Tensor {
  readonly format: string;
  readonly shape: Shape;
  /** The storage for each value, scales included. */
  readonly bitsPerWeight: number;
  #handle: wasm.Tensor | undefined;

  /** @internal */
  constructor(handle: wasm.Tensor) {
    this.#handle = handle;
    this.format = handle.format();
    this.shape = Object.freeze(handle.shape() as Shape);
    this.bitsPerWeight = handle.bitsPerWeight();
  }

  /** @internal */
  static handle(tensor: Tensor, what = "the tensor"): wasm.Tensor {
    ensure(tensor instanceof Tensor, `${what} must be a Tensor`);
    ensure(tensor.#handle, `${what} was freed`);
    return tensor.#handle;
  }

  /** For an argument that is optional or in a list, which the call frees. @internal */
  static share(tensor: Tensor, what: string): wasm.Tensor {
    return Tensor.handle(tensor, what).share();
  }

  /** The same memory, with rows and columns swapped. */
  transpose(): Tensor {
    return new Tensor(Tensor.handle(this).transpose());
  }

  /** The rows from `start` up to, but not including, `end`. */
  sliceRows(start: number, end: number): Tensor {
    return new Tensor(Tensor.handle(this).sliceRows(count(start, "start"), count(end, "end")));
  }

  /** As `sliceRows`, for columns. Neither may start inside a block, nor split a byte of codes. */
  sliceCols(start: number, end: number): Tensor {
    return new Tensor(Tensor.handle(this).sliceCols(count(start, "start"), count(end, "end")));
  }

  /** As `sliceRows`, for the matrices of a stack. */
  sliceBatch(start: number, end: number): Tensor {
    return new Tensor(Tensor.handle(this).sliceBatch(count(start, "start"), count(end, "end")));
  }

  /** The same values, row by row, in another shape. It fails where that takes a copy, which `Device.reshape` makes. */
  reshape(shape: Shape): Tensor {
    return new Tensor(Tensor.handle(this).reshape(axesOf(shape)));
  }

  /** One row with no scales, seen as a matrix whose rows start `rowStride` values apart. */
  asMatrix(shape: Shape, rowStride: number): Tensor {
    return new Tensor(Tensor.handle(this).asMatrix(axesOf(shape), count(rowStride, "the row stride")));
  }

  /**
   * Where each plane lies as it is stored, for your own work on `device.gpu`. Call `device.flush` before you submit
   * that, and leave the bytes between rows as they are. The buffers are then yours too, so `free` won't destroy them.
   */
  buffers(): Planes<BufferPlane> {
    return Tensor.handle(this).buffers() as Planes<BufferPlane>;
  }

  /** Waits, and gives the values row by row, in the format's own array. */
  async read(): Promise<Values> {
    const type = arrayType(this.format, "dequantize the tensor, or read its planes");
    return new type((await this.readPlanes()).planes.codes.buffer);
  }

  /** Waits, and gives the bytes of a tensor of any format. */
  async readPlanes(): Promise<HostTensor> {
    return (await Tensor.handle(this).planes()) as HostTensor;
  }

  /** Gives up this view. The memory goes with the last of its views, after the work that uses it. */
  free(): void {
    this.#handle?.free();
    this.#handle = undefined;
  }
}

/** A weight in the order that its device multiplies fastest. It is only ever a matmul's B. */
export class Prepared {
  readonly format: string;
  readonly shape: Shape;
  #handle: wasm.Prepared | undefined;

  /** @internal */
  constructor(handle: wasm.Prepared) {
    this.#handle = handle;
    this.format = handle.format();
    this.shape = Object.freeze(handle.shape() as Shape);
  }

  /** @internal */
  static handle(weight: Prepared, what: string): wasm.Prepared {
    ensure(weight instanceof Prepared, `${what} must be a prepared weight`);
    ensure(weight.#handle, `${what} was freed`);
    return weight.#handle;
  }

  /** These matrices of a stack, such as one expert's. They share its memory. */
  sliceBatch(start: number, end: number): Prepared {
    return new Prepared(Prepared.handle(this, "the weight").sliceBatch(count(start, "start"), count(end, "end")));
  }

  /** Frees the memory, after the work that uses it. */
  free(): void {
    this.#handle?.free();
    this.#handle = undefined;
  }
}
