/** Freeing tensors as soon as a piece of work ends, and not whenever the garbage collector comes by. */

export type Keep = <T extends { free(): void }>(tensor: T) => T;

/** Runs `work`, and then frees all that it passed to `keep`. */
export async function scoped<Result>(work: (keep: Keep) => Promise<Result>): Promise<Result> {
  const kept: { free(): void }[] = [];
  try {
    return await work((tensor) => {
      kept.push(tensor);
      return tensor;
    });
  } finally {
    for (const tensor of kept) tensor.free();
  }
}
