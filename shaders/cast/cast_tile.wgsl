// An op and a cast, from one read of the input.
//
// A lane holds LANE_ROWS runs of a tile in registers. Lanes pool their peaks in workgroup memory, where each
// block's scale is chosen once, and then cast what they hold. A workgroup walks down WALK tiles.

#macro each_row()
#if DEPTH == 1
for (var i = 0u; i < LANE_ROWS; i++) {
{{ caller() }}}
#else
#for i in range(LANE_ROWS)
{ let i = {{ i }}u;
{{ caller() }}}
#endfor
#endif
#endmacro
#set QUADS = LANE_COLS // 4

const LANES_DOWN = THREADS / LANES_ACROSS;
const TILE_ROWS = LANES_DOWN * LANE_ROWS;
const TILE_COLS = LANES_ACROSS * LANE_COLS;
const QUADS = LANE_COLS / 4u;
const TILE_QUADS = TILE_COLS / 4u;
// Rowwise, the blocks across a tile and the lanes across a block.
const BLOCKS_ACROSS = TILE_COLS / BLOCK_COLS;
const BLOCK_LANES = BLOCK_COLS / LANE_COLS;

var<workgroup> row_keys: array<u32, TILE_ROWS * LANES_ACROSS>;
var<workgroup> row_scales: array<u32, TILE_ROWS * BLOCKS_ACROSS>;
// Each lane's part of its columns' peaks, and at last of their sums.
var<workgroup> col_parts: array<Quad, LANES_DOWN * TILE_QUADS>;
var<workgroup> col_scales: array<Quad, TILE_QUADS>;
var<workgroup> is_skipped: u32;

struct Lane { index: u32, down: u32, across: u32 }

var<private> lane: Lane;
var<private> tile: array<array<Run, LANE_ROWS>, PARTS>;
var<private> sums: array<array<vec4<f32>, QUADS>, PARTS>;
var<private> amax_key: u32;
// The column at which the part that is being stored ends.
var<private> end_col: u32;

// `corner` is always the first row and column of a tile.
fn tile_row(i: u32) -> u32 { return lane.down + i * LANES_DOWN; }
fn lane_col(corner: vec2<u32>) -> u32 { return corner.y + lane.across * LANE_COLS; }
fn lane_quad(quad: u32) -> u32 { return lane.across * QUADS + quad; }
fn lane_block(i: u32) -> u32 { return tile_row(i) * BLOCKS_ACROSS + lane.across / BLOCK_LANES; }
fn lane_place(corner: vec2<u32>, i: u32) -> vec3<u32> { return vec3(0u, corner.x + tile_row(i), lane_col(corner)); }
fn is_inside(at: vec3<u32>) -> bool { return (at.y < row_count()) & (at.z < end_col); }

fn compute_row(inputs: Inputs, col: u32) -> array<Run, PARTS> {
#if ACTIVATION == "None" and ENCODING != "Plain" and not DBIAS
    return array<Run, PARTS>(inputs.a);
#elif ENTRY == "Rounded"
    return array<Run, PARTS>(run_of(array(rounded_curve(codes_of(inputs.a, 0u)), rounded_curve(codes_of(inputs.a, 1u)))));
#else
    var rounded: array<array<Quad, QUADS>, PARTS>;
#for quad in range(QUADS)
    let z{{ quad }} = apply_op(inputs, {{ quad }}u, col);
#for part in range(PARTS)
    rounded[{{ part }}][{{ quad }}] = narrow(z{{ quad }}[{{ part }}]);
    if DBIAS { sums[{{ part }}][{{ quad }}] += floats(z{{ quad }}[{{ part }}]); }
#endfor
#endfor
    return array<Run, PARTS>(run_of(rounded[0]){{ ", run_of(rounded[1])" if PARTS == 2 else "" }});
#endif
}

fn compute_tile(corner: vec2<u32>) {
    let col = lane_col(corner);
    let sums_before = sums;
    is_careful = false;
    needs_care = false;
    var inputs: array<Inputs, LANE_ROWS>;
#call each_row()
    inputs[i] = load(corner.x + tile_row(i), col);
#endcall
    if (corner.x + TILE_ROWS > row_count()) | (corner.y + TILE_COLS > tiled_cols()) {
#call each_row()
        inputs[i] = trimmed(inputs[i], corner.x + tile_row(i), col);
#endcall
    }
#call each_row()
    let runs = compute_row(inputs[i], col);
#for part in range(PARTS)
    tile[{{ part }}][i] = runs[{{ part }}];
#endfor
#endcall
    if needs_care {
        sums = sums_before;
        compute_carefully(corner.x, col);
    }
}

// Each row pushes the others up, so that the tile is only ever indexed by constants.
fn compute_carefully(top: u32, col: u32) {
    is_careful = true;
    for (var i = 0u; i < LANE_ROWS; i++) {
        let row = top + tile_row(i);
        let runs = compute_row(trimmed(load(row, col), row, col), col);
#for part in range(PARTS)
#for i in range(1, LANE_ROWS)
        tile[{{ part }}][{{ i - 1 }}] = tile[{{ part }}][{{ i }}];
#endfor
        tile[{{ part }}][LANE_ROWS - 1u] = runs[{{ part }}];
#endfor
    }
}

// Shares the lane's peaks along each axis, and tells whether it holds a NaN.
fn share_peaks(part: u32) -> bool {
    var down: array<Quad, QUADS>;
    var seen = Quad();
#call each_row()
    var along = Quad(ZERO_KEY);
#for quad in range(QUADS)
    {
        let keys = keys_of(tile[part][i], {{ quad }}u);
        along = {{ "keys" if loop.first else "higher(along, keys, IGNORES_NAN)" }};
        down[{{ quad }}] = higher(down[{{ quad }}], keys, true);
        seen |= keys;
    }
#endfor
#if ROWWISE and ENCODING != "Plain"
    row_keys[tile_row(i) * LANES_ACROSS + lane.across] = highest(along, IGNORES_NAN);
#endif
#endcall
#for quad in range(QUADS)
    amax_key = max(amax_key, highest(down[{{ quad }}], true));
#if COLWISE
    col_parts[lane.down * TILE_QUADS + lane_quad({{ quad }}u)] = down[{{ quad }}];
#endif
#endfor
    return any(seen >= Quad(SIGN));
}

#if ENCODING == "Plain"
fn cast_part(corner: vec2<u32>, part: u32) {
    share_peaks(part);
#call each_row()
    let at = lane_place(corner, i);
    if is_inside(at) { row_codes[row_codes_index(row_codes_address(at))] = tile[part][i]; }
#endcall
}
#elif FINDS_PEAKS
// Before the cast, for scales that cover a row.
fn cast_part(corner: vec2<u32>, part: u32) {
    share_peaks(part);
    workgroupBarrier();
    for (var row = lane.index; row < TILE_ROWS; row += THREADS) {
        if corner.x + row < row_count() { atomicMax(&totals[row_peak_index(corner.x + row)], block_peak(row)); }
    }
    workgroupBarrier();
}
#else
fn cast_part(corner: vec2<u32>, part: u32) {
    let has_nan = share_peaks(part);
    workgroupBarrier();
#if ROWWISE
    choose_row_scales(corner);
#endif
#if COLWISE
    choose_col_scales(corner);
#endif
    workgroupBarrier();
#if ROWWISE
    store_row_scales(corner);
#endif
    let marks = cast_quickly(corner, part);
    if !has_nan & all(marks < Quad(UNUSUAL)) { return; }
    cast_exactly(corner, part);
}

#set sides = (["row"] if ROWWISE else []) + (["col"] if COLWISE else [])
fn row_scales_at(i: u32, quad: u32) -> Quad { return Quad(row_scales[lane_block(i)]); }
fn col_scales_at(i: u32, quad: u32) -> Quad { return col_scales[lane_quad(quad)]; }

// Gives the marks of every scale that it used.
fn cast_quickly(corner: vec2<u32>, part: u32) -> Quad {
    var marks = Quad();
#if COLWISE
#for quad in range(QUADS)
    let col_scales{{ quad }} = col_scales_at(0u, {{ quad }}u);
    marks |= marks_of(col_scales{{ quad }});
#endfor
#endif
#call each_row()
    let at = lane_place(corner, i);
#if ROWWISE
    let scales = row_scales_at(i, 0u);
    marks |= marks_of(scales);
#endif
#for side in sides
    var {{ side }}_words: vec2<u32>;
#for quad in range(QUADS)
    {{ side }}_words[{{ quad }}] = quick_codes(codes_of(tile[part][i], {{ quad }}u), {{ "scales" if side == "row" else "col_scales" ~ quad }});
#endfor
    if is_inside(at) { store_{{ side }}_codes(at, {{ side }}_words); }
#endfor
#endcall
    return marks;
}

// For any values and scales. Its loops work on a copy, so that the tile itself can stay in registers.
fn cast_exactly(corner: vec2<u32>, part: u32) {
    var runs: array<Run, LANE_ROWS>;
#call each_row()
    runs[i] = tile[part][i];
#endcall
    for (var i = 0u; i < LANE_ROWS; i++) {
        let at = lane_place(corner, i);
        if !is_inside(at) { return; }
#for side in sides
        store_{{ side }}_codes(at, exact_words(runs[i], {{ side }}_scales_at(i, 0u), {{ side }}_scales_at(i, QUADS - 1u)));
#endfor
    }
}

fn exact_words(run: Run, first_scales: Quad, last_scales: Quad) -> vec2<u32> {
    var words: vec2<u32>;
    for (var i = 0u; i < LANE_COLS; i++) {
        let code = exact_code(values_of(run, i / 4u)[i % 4u], select(first_scales, last_scales, i >= 4u)[i % 4u]) << (i % 4u * 8u);
        words |= select(vec2(code, 0u), vec2(0u, code), i >= 4u);
    }
    return words;
}

#for side in sides
fn store_{{ side }}_codes(at: vec3<u32>, words: vec2<u32>) {
    {{ side }}_codes[{{ side }}_codes_index({{ side }}_codes_address(at))] = words{{ ".x" if QUADS == 1 else "" }};
}
#endfor
#endif

#if DBIAS
// A workgroup is one band, and each of the four lanes down has summed one of its chains.
fn store_band_sums(corner: vec2<u32>, part: u32) {
    workgroupBarrier();
#for quad in range(QUADS)
    col_parts[lane.down * TILE_QUADS + lane_quad({{ quad }}u)] = bits(sums[part][{{ quad }}]);
#endfor
    workgroupBarrier();
    for (var col = lane.index; col < TILE_COLS && corner.y + col < (part + 1u) * tiled_cols(); col += THREADS) {
        var chains: vec4<f32>;
#for chain in range(4)
        chains[{{ chain }}] = bitcast<f32>(col_parts[{{ chain }}u * TILE_QUADS + col / 4u][col % 4u]);
#endfor
        let index = band_sum_index((slab_row() + corner.x) / BAND_ROWS, corner.y + col);
        atomicStore(&totals[index], bitcast<u32>((chains.x + chains.y) + (chains.z + chains.w)));
    }
}
#endif

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let tiles_across = (params.end.col + TILE_COLS - 1u) / TILE_COLS;
    let top = workgroup_index(group) / tiles_across * WALK * TILE_ROWS;
    let left = workgroup_index(group) % tiles_across * TILE_COLS;
    if top >= params.end.row { return; }
#if SKIPS
    if thread == 0u { is_skipped = atomicLoad(&totals[SKIP_INDEX]); }
    if workgroupUniformLoad(&is_skipped) != 0u { return; }
#endif
    lane = Lane(thread, thread / LANES_ACROSS, thread % LANES_ACROSS);

    {{ "let row = top;" if WALK == 1 else "for (var row = top; row < min(top + WALK * TILE_ROWS, params.end.row); row += TILE_ROWS)" }} {
        compute_tile(vec2(row, left));
#for part in range(PARTS)
        end_col = {{ part + 1 }}u * tiled_cols();
        cast_part(vec2(row, left + {{ part }}u * half_cols()), {{ part }}u);
#endfor
    }
#if DBIAS
#for part in range(PARTS)
    store_band_sums(vec2(top, left + {{ part }}u * half_cols()), {{ part }}u);
#endfor
#endif
#if AMAX
    let amax = peaks_of(Quad(amax_key)).x;
    if amax > atomicLoad(&totals[AMAX_INDEX]) { atomicMax(&totals[AMAX_INDEX], amax); }
#endif
}
