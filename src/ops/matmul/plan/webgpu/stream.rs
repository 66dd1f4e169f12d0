//! Plans for shaders/matmul/stream.wesl.

use super::{MainLoop, Refusal, WgslPlan, book_bytes, has_its_scaling, tile, widest_run};
use crate::format::Shift;
use crate::hardware::{Adapter, Class, Instruction};
use crate::ops::matmul::plan::{MatmulPins, Problem, Scales, Signature};
use crate::plan::{Tile, require};

/// The rows of A and of B that a workgroup takes, and those of B whose runs an invocation holds at once.
const ROWS: [[u32; 3]; 6] = [[1, 4, 4], [2, 4, 4], [4, 4, 4], [8, 4, 4], [4, 16, 8], [8, 8, 4]];
/// Experts are narrow and many, so there more rows of B must share the cost of starting and finishing a workgroup.
const ROUTED_ROWS: [[u32; 3]; 5] = [[1, 4, 4], [1, 8, 8], [2, 8, 8], [4, 8, 8], [8, 4, 4]];
/// So must they share runs of A that are slow to load. The last takes laps, in each of which an offset has to sum A again.
const ROWS_FOR_LONG_RUNS: [[u32; 3]; 9] =
    [[1, 4, 4], [1, 8, 8], [2, 4, 4], [2, 8, 8], [4, 4, 4], [4, 8, 8], [4, 32, 8], [8, 16, 4], [1, 16, 4]];
const THREADS: [u32; 4] = [32, 64, 128, 256];
const LONGEST_STEP: u32 = 4096;

/// Whether a GPU spends longer fetching the shader than running it. Super-blocks make for long ones, and after a
/// layer's weights have passed, no cache holds them. The smallest tile with half a run then wins.
fn is_brief(adapter: &Adapter, problem: &Problem) -> bool {
    const WEIGHTS_PER_CORE: f64 = 200_000.0;
    let weights = problem.matrices() * problem.n as f64 * problem.k as f64;
    adapter.class == Class::Discrete
        && problem.rows_per_matrix() == 1
        && problem.signature.b.format.super_block().is_some()
        && weights <= WEIGHTS_PER_CORE * f64::from(adapter.cores.count)
}

pub(super) fn plans(
    adapter: &Adapter,
    problem @ Problem { signature, .. }: &Problem,
    pins: &MatmulPins,
) -> Vec<WgslPlan> {
    let (format, is_brief) = (signature.b.format, is_brief(adapter, problem));
    let run = pins.warp.map_or(widest_run(signature.b).min(if is_brief { 16 } else { 32 }), |warp| warp.k);
    let scales = match format.scaling {
        // A wide code may be as far from its value as its scale is from 1.
        Some(_) if format.element.is_wide_float() => Scales::Operand,
        // Unsigned codes leave their offset to the sums too, as its product with the sum of A's values.
        Some(scaling) if scaling.shift == Shift::Offset && format.element.is_signed() => Scales::Operand,
        Some(_) if has_its_scaling(format, run) => Scales::Accumulator,
        _ if signature.is_scaled() => Scales::Operand,
        _ => Scales::None,
    };
    let mut instructions = vec![if signature.is_exact() { Instruction::MadI32 } else { Instruction::FmaF32 }];
    if adapter.has_subgroups && !signature.is_exact() {
        instructions.push(Instruction::FmaSubgroup);
    }

    let rows = match signature.routed {
        _ if is_brief => &ROWS[..1],
        Some(_) => &ROUTED_ROWS,
        None if has_long_runs(signature, run) && format.shift() == Shift::Offset => &ROWS_FOR_LONG_RUNS[..8],
        None if has_long_runs(signature, run) => &ROWS_FOR_LONG_RUNS,
        None => &ROWS,
    };
    let mut plans = Vec::new();
    let listed = |m, n| rows.iter().copied().find(|listed| listed[..2] == [m, n]);
    let pinned =
        pins.block.or(pins.warp).map(|Tile { m, n, .. }| listed(m, n).unwrap_or([m, n, if n > 8 { 4 } else { n }]));
    for [m, n, held] in pinned.map_or(rows.to_vec(), |pinned| vec![pinned]) {
        let warp = tile(m, pins.warp.map_or(held, |warp| warp.n), run);
        let step = |threads: u32| (threads * run).min(LONGEST_STEP);
        for k in pins.block.map_or(THREADS.map(step).to_vec(), |block| vec![block.k]) {
            let plan = |&instruction| WgslPlan::new(MainLoop::Stream, instruction, scales, tile(m, n, k), warp);
            plans.extend(instructions.iter().map(plan));
        }
    }
    plans
}

/// The invocations that share out a step of K.
pub(super) fn lanes(plan: &WgslPlan) -> u32 {
    plan.block.k / plan.warp.k
}

/// The neighbouring invocations that take the same K, each for its own of a workgroup's `block_n` rows of B.
pub(super) fn abreast(block_n: u32, warp: Tile) -> u32 {
    if warp.m == 1 { 1 } else { (block_n / warp.n).max(1) }
}

/// Whether each run of A fills a cache line. A subgroup's loads then all meet the same banks, and take turns.
pub(super) fn has_long_runs(signature: &Signature, run: u32) -> bool {
    signature.a.format.element.bytes(run.into()) >= 128
}

/// The most routes of a token that a workgroup takes at once, if it can also make their weighted sum.
pub(crate) fn combining_teams(adapter: &Adapter, signature: &Signature, plan: &WgslPlan) -> Option<u32> {
    let (block, lanes) = (plan.block, lanes(plan));
    let is_combined = signature.route_weight().is_some();
    let takes_single_rows = plan.streams() && block.m == 1 && plan.split_k == 1 && block.n <= lanes;
    let by_memory = ((adapter.workgroup_bytes - book_bytes(signature)) / (4 * block.n)).saturating_sub(2) / (lanes + 1);
    Some(by_memory.min(THREADS[THREADS.len() - 1] / lanes))
        .filter(|&teams| is_combined && takes_single_rows && teams > 0)
}

pub(super) fn check(signature: &Signature, plan: &WgslPlan) -> Refusal {
    let warp = plan.warp;
    let is_k_major = !signature.a.transposed && !signature.b.transposed;
    require(is_k_major, || "the stream kernel reads along K, so neither operand can be transposed".into())?;
    require(warp.m == plan.block.m, || "an invocation takes all of the block's rows of A".into())?;
    let own_n = plan.block.n / abreast(plan.block.n, warp);
    require(own_n >= 4 && warp.m * own_n <= 64, || "an invocation holds 4 to 64 sums, four columns at a time".into())?;
    require(own_n == plan.block.n || plan.instruction != Instruction::FmaSubgroup, || {
        "a subgroup's invocations must have the same rows of B".into()
    })?;
    require((8..=32).contains(&warp.k), || "an invocation loads 8 to 32 values of a row at once".into())?;
    require(plan.block.k >= 16 * warp.k, || "at least 16 invocations must share out K, to add up their sums".into())
}
