/** Errors, and the checks that WebAssembly can't make: it would take -1 or "two" for some other number. */

/** What went wrong, in terms that a program can act on. A later release may add kinds. */
export type ErrorKind =
  "InvalidInput" | "InvalidFile" | "Unsupported" | "Unavailable" | "OutOfMemory" | "DeviceLost" | "Io" | "Internal";

/** What every call throws, or rejects with. */
export interface TilemulError extends Error {
  readonly kind: ErrorKind;
}

/** @internal */
export function failure(kind: ErrorKind, message: string): TilemulError {
  return Object.assign(new Error(message), { kind });
}

/** @internal */
export function ensure(condition: unknown, message: string): asserts condition {
  if (!condition) throw failure("InvalidInput", message);
}

/** @internal */
export function messageOf(cause: unknown): string {
  return cause instanceof Error ? cause.message : String(cause);
}

/** @internal */
export function text(value: unknown, what: string): string {
  ensure(typeof value === "string", `${what} must be a string, not ${String(value)}`);
  return value;
}

/** @internal */
export function real(value: unknown, what: string): number {
  ensure(typeof value === "number", `${what} must be a number, not ${String(value)}`);
  return value;
}

/** @internal */
export function flag(value: unknown, what: string): boolean {
  ensure(typeof value === "boolean", `${what} must be true or false, not ${String(value)}`);
  return value;
}

/** @internal */
export function count(value: unknown, what: string): number {
  const isCount = typeof value === "number" && Number.isInteger(value) && value >= 0 && value < 2 ** 31;
  ensure(isCount, `${what} must be a whole number from 0 to 2^31 - 1, not ${String(value)}`);
  return value;
}

/** A count that may pass 32 bits. @internal */
export function byteCount(value: unknown, what: string): number {
  const isCount = Number.isSafeInteger(value) && (value as number) >= 0;
  ensure(isCount, `${what} must be a whole number of bytes, not ${String(value)}`);
  return value as number;
}

/** Checks an option only if it was given. @internal */
export function ifGiven<Given, Checked>(
  check: (value: Given, what: string) => Checked,
  value: Given | undefined,
  what: string,
): Checked | undefined {
  return value === undefined ? undefined : check(value, what);
}

/** @internal */
export function list<T>(value: readonly T[], what: string): readonly T[] {
  ensure(Array.isArray(value), `${what} must be an array, not ${String(value)}`);
  return value;
}

/** Calls that are being recorded, of which those after an `await` would be left out. @internal */
export function atOnce<T>(calls: () => T): () => T {
  ensure(typeof calls === "function", `the calls must be a function, not ${String(calls)}`);
  return () => {
    const result = calls();
    ensure(!(result instanceof Promise), "calls that are being recorded can't be async");
    return result;
  };
}

/** A misspelt option would otherwise be left out of the result without a word. @internal */
export function ensureKnown(options: object, known: readonly string[]): void {
  ensure(typeof options === "object" && options !== null, `expected an object with some of: ${known.join(", ")}`);
  for (const name of Object.keys(options)) {
    ensure(known.includes(name), `${JSON.stringify(name)} is not one of: ${known.join(", ")}`);
  }
}
