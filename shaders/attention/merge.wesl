// Joins the splits of each row in their order. The job's columns are those of a head.

import package::attention::options::{LOWEST, QUADS, SPLITS};
import package::attention::result::{Softmax, finish, partial_place};
import package::attention::rows::is_real;
import package::lib::elementwise::{THREADS, locate_run};
import package::lib::launch::Workgroup;
import package::lib::plane as partial;

// All their loads are then in flight together.
const HAS_FEW_SPLITS = SPLITS <= 32u;

fn partial_quad(at: vec3<u32>, split: u32, quad: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(partial::load(partial_place(at.x, at.y, split, quad)));
}

@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let run = locate_run(group, thread);
    let at = run.first;
    if run.start >= run.end || !is_real(at.y) { return; }
    var softmax = Softmax(LOWEST, 0.0);
    @unroll(HAS_FEW_SPLITS) for (var split = 0u; split < SPLITS; split++) {
        softmax.peak = max(softmax.peak, partial_quad(at, split, QUADS).x);
    }
    var sums = vec4(0.0);
    @unroll(HAS_FEW_SPLITS) for (var split = 0u; split < SPLITS; split++) {
        let summary = partial_quad(at, split, QUADS);
        let fading = exp2(summary.x - softmax.peak);
        softmax.total += fading * summary.y;
        sums += fading * partial_quad(at, split, at.z / 4u);
    }
    finish(at.x, at.y, at.z / 4u, sums, softmax);
}
