// What all of attention's shaders are given.
//
// A job's batch is a head of the cache, and its column is a split of the keys. Its rows are the queries that share that
// head: ROWS_PER_TOKEN for each token, of which the first GROUP are real.

@param const HEAD_DIM = 128u;
@param const GROUP = 4u;
@param const ROWS_PER_TOKEN = 4u;
@param const THREADS = 128u;
// A workgroup's rows, and the keys that it takes in one step.
@param const ROWS = 4u;
@param const KEYS = 64u;
// merge.wesl finishes the results.
@param const IS_PARTIAL = true;

// It includes log2(e): scores are exponents of 2.
@param var<uniform> scale: f32;
@param var<uniform> window: u32;
@param var<uniform> capacity: u32;
@param var<uniform> splits: u32;

const QUADS = HEAD_DIM / 4u;
const OCTETS = HEAD_DIM / 8u;

// The score of a hidden key. WGSL promises nothing for an infinity.
const LOWEST = -0x1.fffffep127f;
