/** Reading ranges of the user's files. */

import { typeName } from "./arrays.js";
import { ensure, failure, messageOf } from "./error.js";

/** A file of which any range can be read. @internal */
export interface RangedFile {
  name: string;
  size: number;
  read(start: number, end: number): Promise<Uint8Array>;
}

/** @internal */
export function ranged(file: Blob): RangedFile {
  ensure(["Blob", "File"].includes(typeName(file)), `a file must be a File or a Blob, not ${typeName(file)}`);
  const name = (file as Partial<File>).name ?? "";
  const read = async (start: number, end: number): Promise<Uint8Array> => {
    try {
      return new Uint8Array(await file.slice(start, end).arrayBuffer());
    } catch (cause) {
      throw failure("Io", `can't read bytes ${start} to ${end} of ${name || "the file"}: ${messageOf(cause)}`);
    }
  };
  return { name, size: file.size, read };
}

/** The files as a WebAssembly module takes them. @internal */
export function forWasm(
  files: RangedFile[],
): [string[], Float64Array, (file: number, start: number, end: number) => Promise<Uint8Array>] {
  const sizes = Float64Array.from(files, ({ size }) => size);
  return [files.map(({ name }) => name), sizes, (file, start, end) => files[file].read(start, end)];
}
