// A workgroup's rows, and the keys that they see.

import package::attention::options::{KEYS, ROWS, THREADS, splits};
import package::attention::rows::{NO_KEYS, Span, span_of};
import package::lib::launch::{Workgroup, locate_tile, params, workgroup_index};

struct Tile { head: u32, first_row: u32, split: u32 }

var<workgroup> spans: array<Span, ROWS>;
var<workgroup> walk: Span;

// The last rows of a prompt see the most keys, so they start first.
fn locate(group: Workgroup) -> Tile {
    let at = locate_tile(group.count.x * group.count.y - 1u - workgroup_index(group), vec2(ROWS, 1u), 1u);
    return Tile(at.x, at.y, at.z);
}

fn is_past_the_end(tile: Tile) -> bool { return tile.head >= params.end.batch; }

fn find_spans(tile: Tile, thread: u32) {
    for (var row = thread; row < ROWS; row += THREADS) { spans[row] = span_of(tile.first_row + row); }
}

// This split's share of the keys from the first that any row sees to the last. It is a barrier, and needs `spans`.
fn share_of_keys(tile: Tile, thread: u32) -> Span {
    workgroupBarrier();
    if thread == 0u {
        var whole = NO_KEYS;
        for (var row = 0u; row < ROWS; row++) {
            whole = Span(min(whole.start, spans[row].start), max(whole.end, spans[row].end));
        }
        let first = min(whole.start, whole.end);
        let length = (whole.end - first + splits * KEYS - 1u) / (splits * KEYS) * KEYS;
        let start = first + tile.split * length;
        walk = Span(start, min(start + length, whole.end));
    }
    return workgroupUniformLoad(&walk);
}
