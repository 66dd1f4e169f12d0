// After a cast: gives amax and dbias. A workgroup takes QUADS quads of columns, with a lane for each chain of bands.

var<workgroup> chains: array<array<vec4<f32>, QUADS>, TOTAL_CHAINS>;

@compute @workgroup_size(QUADS, TOTAL_CHAINS)
fn main(group: Workgroup, @builtin(local_invocation_id) lane: vec3<u32>) {
    let header = totals[0];
    if header[SKIP_INDEX] != 0u { return; }
    let col = 4u * (workgroup_index(group) * QUADS + lane.x);
#if AMAX
    if (col == 0u) & (lane.y == 0u) { amax[amax_index(amax_address(vec3(0u)))] = header[AMAX_INDEX]; }
#endif
#if DBIAS
    let bands = select(0u, (all_rows() + BAND_ROWS - 1u) / BAND_ROWS, col < col_count());
    var sum = vec4(0.0f);
    for (var first = lane.y; first < bands; first += IN_FLIGHT_BANDS * TOTAL_CHAINS) {
#for i in range(IN_FLIGHT_BANDS)
        let band{{ i }} = first + {{ i }}u * TOTAL_CHAINS;
        sum += bitcast<vec4<f32>>(select(vec4(0u), totals[band_sum_index(min(band{{ i }}, bands - 1u), col) / 4u], band{{ i }} < bands));
#endfor
    }
    chains[lane.y][lane.x] = sum;
    workgroupBarrier();
    if (lane.y > 0u) | (col >= col_count()) { return; }
    for (var chain = 1u; chain < TOTAL_CHAINS; chain++) { sum += chains[chain][lane.x]; }
    let total = bitcast<vec4<u32>>(sum);
    let codes = vec4(encode(OUT_ELEMENT, total.x), encode(OUT_ELEMENT, total.y), encode(OUT_ELEMENT, total.z), encode(OUT_ELEMENT, total.w));
    store_quad(vec3(0u, 0u, col), codes);
#endif
}
