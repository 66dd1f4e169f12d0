/** Seeded random inputs. */

/** A prime, so that repeating the values lines up with no row and no block. */
const POPULATION = 262_139;

/** `count` values from N(0,1). */
export function normalValues(count: number, seed: number): Float32Array {
  let state = Math.imul(seed, 0x9e3779b9) | 1;
  const uniform = (): number => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  const draw = (): number => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
  const population = Float32Array.from({ length: Math.min(count, POPULATION) }, draw);
  const values = new Float32Array(count);
  for (let start = 0; start < count; start += POPULATION) values.set(population.subarray(0, count - start), start);
  return values;
}

/** Like a trained layer: rows of different sizes, and a few columns of outliers. */
export function builtInWeights(rows: number, cols: number): Float32Array {
  const weights = normalValues(rows * cols, 1);
  const rowSizes = normalValues(rows, 2).map((z) => 0.02 * Math.exp(0.3 * z));
  const colSizes = normalValues(cols, 3).map((z) => (z > 2.3 ? 4 : 1));
  for (let row = 0; row < rows; row++) {
    for (let col = 0; col < cols; col++) weights[row * cols + col] *= rowSizes[row] * colSizes[col];
  }
  return weights;
}
