// Choosing a tile's scales from the peaks that its lanes have shared, and storing them.

#if SWIZZLED
// The word of four blocks' scales. A line is a row, or for a columnwise cast a column, of `length` values.
fn swizzled_place(line: u32, block: u32, length: u32) -> vec3<u32> {
    return vec3(0u, line / 128u * ((length + 127u) / 128u) + block / 4u, line % 32u * 16u + line % 128u / 32u * 4u);
}
#endif

#if ROWWISE
fn block_peak(block: u32) -> u32 {
    var keys = Quad(ZERO_KEY);
#for first in range(0, BLOCK_COLS // LANE_COLS, 4)
    {
        let at = block * BLOCK_LANES + {{ first }}u;
        keys = higher(keys, Quad(row_keys[at], row_keys[at + 1u], row_keys[at + 2u], row_keys[at + 3u]), IGNORES_NAN);
    }
#endfor
    return peaks_of(Quad(highest(keys, IGNORES_NAN))).x;
}

#if not FINDS_PEAKS
fn choose_row_scales(corner: vec2<u32>) {
    for (var block = lane.index; block < TILE_ROWS * BLOCKS_ACROSS; block += THREADS) {
#if ENCODING == "Row"
        row_scales[block] = scale_for(atomicLoad(&totals[row_peak_index(min(corner.x + block, row_count() - 1u))]));
#else
        row_scales[block] = scale_for(block_peak(block));
#endif
    }
}

// A word holds the scales of 128 columns, or of a whole row.
fn store_row_scales(corner: vec2<u32>) {
    const PER_WORD = 32u / ROW_SCALE_ELEMENT.bits;
    for (var block = lane.index * PER_WORD; block < TILE_ROWS * BLOCKS_ACROSS; block += THREADS * PER_WORD) {
        let row = corner.x + block / BLOCKS_ACROSS;
        let col = corner.y + block % BLOCKS_ACROSS * BLOCK_COLS;
#if ENCODING == "Mx"
        let word = pack_bytes(Quad(row_scales[block], row_scales[block + 1u], row_scales[block + 2u], row_scales[block + 3u]));
#else
        let word = row_scales[block];
#endif
#if SWIZZLED
        let at = swizzled_place(slab_row() + row, col / BLOCK_COLS, col_count());
#else
        let at = vec3(0u, row, col / BLOCK_COLS);
#endif
        let is_stored = (row < params.end.row) & (col < {{ "1u" if ENCODING == "Row" else "end_col" }});
        if is_stored { row_scale[row_scale_index(row_scale_address(at))] = word; }
    }
}
#endif
#endif

#if COLWISE
fn choose_col_scales(corner: vec2<u32>) {
    for (var quad = lane.index; quad < TILE_QUADS; quad += THREADS) {
        var keys = col_parts[quad];
#for down in range(1, THREADS // LANES_ACROSS)
        keys = higher(keys, col_parts[{{ down }}u * TILE_QUADS + quad], true);
#endfor
        let peaks = peaks_of(keys);
        let scales = Quad(scale_for(peaks.x), scale_for(peaks.y), scale_for(peaks.z), scale_for(peaks.w));
        col_scales[quad] = scales;
        store_col_scales(corner.x / 32u, corner.y + 4u * quad, scales);
    }
}

#if SWIZZLED
// A workgroup walks down four blocks, so one lane writes every byte of a word, in turn.
fn store_col_scales(block: u32, first_col: u32, scales: Quad) {
    if first_col >= (end_col + 127u) / 128u * 128u { return; }
    for (var i = 0u; i < 4u; i++) {
        let index = col_scale_index(col_scale_address(swizzled_place(first_col + i, slab_row() / 32u + block, all_rows())));
        col_scale[index] = (col_scale[index] >> 8u) | (scales[i] << 24u);
    }
}
#else
fn store_col_scales(block: u32, first_col: u32, scales: Quad) {
    if first_col < end_col { col_scale[col_scale_index(col_scale_address(vec3(0u, block, first_col)))] = pack_bytes(scales); }
}
#endif
#endif
