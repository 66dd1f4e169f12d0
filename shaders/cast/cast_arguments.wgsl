// What every pass of a cast is given. The main pass has a slab of the rows at a time, and counts them from its first.

fn row_count() -> u32 { return params.arguments[0].x; }
fn slab_row() -> u32 { return params.arguments[0].y; }
fn all_rows() -> u32 { return params.arguments[0].z; }
fn col_count() -> u32 { return params.arguments[0].w; }
// The width of `a` and of `g`.
fn half_cols() -> u32 { return params.arguments[1].x; }
fn bands_start() -> u32 { return params.arguments[1].y; }
fn limit() -> u32 { return params.arguments[1].z; }
fn alpha() -> u32 { return params.arguments[1].w; }

// The small planes share one binding, `totals`: a header, then each row's peak, then each band's sums.
const SKIP_INDEX = 0u;
const AMAX_INDEX = 1u;

fn row_peak_index(row: u32) -> u32 { return HEADER_WORDS + slab_row() + row; }
fn band_sum_index(band: u32, col: u32) -> u32 { return bands_start() + band * ((col_count() + 3u) / 4u * 4u) + col; }
