// Joins the splits of each row in their order. The job's columns are those of a head.

import package::attention::options::{LOWEST, QUADS, splits};
import package::attention::result::{Softmax, finish, partial_place};
import package::attention::rows::is_real;
import package::lib::elementwise::{THREADS, locate_run};
import package::lib::launch::Workgroup;
import package::lib::plane as partial;

// The splits whose loads are in flight together.
const TURNS = 8u;

fn partial_quad(at: vec3<u32>, split: u32, quad: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(partial::load(partial_place(at.x, at.y, split, quad)));
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    let at = run.first;
    if run.start >= run.end || !is_real(at.y) { return; }
    var softmax = Softmax(LOWEST, 0.0);
    var sums = vec4(0.0);
    for (var first = 0u; first < splits; first += TURNS) {
        @unroll var summaries: array<vec4<f32>, TURNS>;
        @unroll var terms: array<vec4<f32>, TURNS>;
        var peak = softmax.peak;
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            let split = min(first + turn, splits - 1u);
            summaries[turn] = partial_quad(at, split, QUADS);
            terms[turn] = partial_quad(at, split, at.z / 4u);
            peak = max(peak, summaries[turn].x);
        }
        let fading = exp2(softmax.peak - peak);
        softmax = Softmax(peak, softmax.total * fading);
        sums *= fading;
        @unroll for (var turn = 0u; turn < TURNS; turn++) {
            let factor = select(0.0, exp2(summaries[turn].x - peak), first + turn < splits);
            softmax.total += factor * summaries[turn].y;
            sums += factor * terms[turn];
        }
    }
    finish(at.x, at.y, at.z / 4u, sums, softmax);
}
