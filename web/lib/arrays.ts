/** The typed array that holds each format without scales. */

import { ensure, text } from "./error.js";

/** f32, i32, u32 and int8 as numbers; f16, bf16, e4m3 and e5m2 as their bits. */
export type Values = Float32Array | Int32Array | Uint32Array | Int8Array | Uint16Array | Uint8Array;

type ArrayType = new (buffer: ArrayBuffer) => Values;

const ARRAY_TYPES = new Map<string, ArrayType>([
  ["f32", Float32Array],
  ["i32", Int32Array],
  ["u32", Uint32Array],
  ["int8", Int8Array],
  ["f16", Uint16Array],
  ["bf16", Uint16Array],
  ["e4m3", Uint8Array],
  ["e5m2", Uint8Array],
]);

/** @internal */
export function arrayType(format: string, remedy: string): ArrayType {
  const type = ARRAY_TYPES.get(format.toLowerCase());
  ensure(type, `no typed array holds ${format} values: ${remedy}`);
  return type;
}

/** Unlike `instanceof`, this knows an array from another frame. @internal */
export function typeName(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

/** @internal */
export function bytesOf(array: ArrayBufferView | undefined, what: string): Uint8Array {
  ensure(ArrayBuffer.isView(array), `${what} must be a typed array, not ${typeName(array)}`);
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

/** @internal */
export function ensureHolds(values: Values, format: string): void {
  const needed = arrayType(text(format, "the format"), "quantize an f32 tensor, or give planes").name;
  const given = typeName(values);
  const fits = given === needed || (given === "Float16Array" && format.toLowerCase() === "f16");
  ensure(fits, `${format} values come in a ${needed}, not a ${given}`);
}
