// Before a matmul in f16: for each row of an operand, an f32 exponent field that all its finite values lie below.
// `source` is the operand's values or, if it has them, its scales. The rows are this dispatch's columns.

const ROWS = THREADS / LANES;

var<workgroup> found: array<u32, THREADS>;

fn finite_field(value: f32) -> u32 {
    let field = magnitude(bitcast<u32>(value)) >> 23u;
    return select(field, 0u, field == 255u);
}

fn bound(batch: u32, row: u32, step: u32) -> u32 {
    let block = vec2(row / ROWS_PER_BLOCK, step);
    let at = vec3(batch, select(block, block.yx, TRANSPOSED));
    var field = finite_field(to_float(SOURCE_ELEMENT, source_code(at))) + CODE_EXPONENT;
#if HAS_OFFSET
    field = max(field, finite_field(to_float(SHIFT_ELEMENT, shift_code(at)))) + 1u;
#endif
    return field + 1u;
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let tile = locate_tile(workgroup_index(group), vec2(1u, ROWS), 1u);
    if tile.x >= params.end.batch { return; }
    // Neighbouring invocations read neighbouring values.
    let mine = select(vec2(thread / LANES, thread % LANES), vec2(thread % ROWS, thread / ROWS), TRANSPOSED);
    let row = tile.z + mine.x;
    let end = (params.end.k + K_PER_BLOCK - 1u) / K_PER_BLOCK;
    var highest = 0u;
    for (var step = params.start.k / K_PER_BLOCK + mine.y; step < end; step += 4u * LANES) {
#for i in range(4)
        highest = max(highest, bound(tile.x, row, min(step + {{ i }}u * LANES, end - 1u)));
#endfor
    }
    found[mine.y * ROWS + mine.x] = highest;
    workgroupBarrier();

    if thread < ROWS && has_col(tile.z + thread) {
        let index = peak_index(peak_address(vec3(tile.x, 0u, tile.z + thread)));
        highest = select(peak_code(vec3(tile.x, 0u, tile.z + thread)), 0u, params.start.k == 0u);
        for (var lane = 0u; lane < LANES; lane++) { highest = max(highest, found[lane * ROWS + thread]); }
        peak[index] = highest;
    }
}
