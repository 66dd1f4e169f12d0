//! Plans for WGSL.

mod cost;
mod matrix;
mod range;
mod shaders;
mod stream;
mod tiled;

use std::collections::HashSet;

pub(crate) use matrix::{EXACT_K, is_boosted, stage_parts};
pub(crate) use range::{guards_range, has_late_tensor_scale, is_lifted, lifts_codes};
pub(crate) use shaders::{MainLoop, Pipeline, WgslPlan};
pub(crate) use stream::combining_teams;

use super::{MatmulPins, Problem, Scheduler, Signature};
use crate::format::Format;
use crate::hardware::{Adapter, Class, Instruction};
use crate::plan::{Candidate, Operand, Order, Tile, require};

/// Why a plan can't run.
type Refusal = Result<(), String>;

const SPLITS: [u32; 7] = [1, 2, 4, 8, 16, 32, 64];

const PIPELINES: [(u32, Scheduler); 6] = [
    (1, Scheduler::Intrawave),
    (2, Scheduler::Intrawave),
    (2, Scheduler::Interwave),
    (4, Scheduler::Intrawave),
    (4, Scheduler::Interwave),
    (8, Scheduler::Interwave),
];

fn pipelines(pins: &MatmulPins) -> [Pipeline; PIPELINES.len()] {
    PIPELINES.map(|(stages, scheduler)| Pipeline { stages: pins.stages.unwrap_or(stages), scheduler })
}

pub(super) fn candidates(adapter: &Adapter, problem: &Problem, pins: &MatmulPins) -> Vec<Candidate<WgslPlan>> {
    let signature = &problem.signature;
    let staged = [tiled::plans, matrix::plans].into_iter().flat_map(|plans| plans(adapter, signature, pins));
    let plans = staged.chain(stream::plans(adapter, problem, pins));

    let (mut candidates, mut seen) = (Vec::new(), HashSet::new());
    for plan in plans {
        let is_worth_trying = |&split: &u32| split == 1 || (split * plan.block.k) as usize <= problem.k / 2;
        let splits =
            pins.split_k.map_or_else(|| SPLITS.into_iter().filter(is_worth_trying).collect(), |split| vec![split]);
        for split_k in splits {
            let plan = WgslPlan { split_k, tile_order: pins.tile_order.unwrap_or(plan.tile_order), ..plan };
            if seen.insert(plan) {
                let verdict = check(adapter, signature, &plan).map(|()| cost::micros(adapter, problem, &plan));
                candidates.push(Candidate { plan, verdict });
            }
        }
    }
    candidates
}

/// A weight that would need boosting keeps its peaks from `prepare`.
pub(super) fn prepared_order(adapter: &Adapter, weight: Operand) -> Order {
    let is_boosted = matrix::may_exceed_f16(weight) && !matrix::is_too_fine(weight);
    if adapter.matrices.is_some() && is_boosted { Order::WithPeaks } else { Order::Stored }
}

/// The invocations of a workgroup.
pub(crate) fn threads(adapter: &Adapter, plan: &WgslPlan) -> u32 {
    let WgslPlan { block, warp, .. } = *plan;
    match plan.main_loop {
        MainLoop::Tiled { .. } => (block.m / warp.m) * (block.n / warp.n),
        MainLoop::Cooperative { .. } => (block.m / warp.m) * (block.n / warp.n) * adapter.lanes(),
        MainLoop::Stream => stream::lanes(plan) * stream::abreast(block.n, warp),
    }
}

/// The values in one 16-byte load of `operand`, or the 32 narrow codes that fill whole words. Fewer if their scaling
/// would not come with them, and at least 8.
fn widest_run(Operand { format, .. }: Operand) -> u32 {
    let fits = |&run: &u32| {
        (run * format.element.bits() <= 128 || !format.element.fills_fields()) && has_its_scaling(format, run)
    };
    [32, 16].into_iter().find(fits).unwrap_or(8)
}

/// Whether a run's scales are loaded at once: it lies in one block, or in one super-block.
fn has_its_scaling(format: Format, run: u32) -> bool {
    format.block_extent()[1].is_multiple_of(run) || format.super_block().is_some()
}

/// The neighbouring values that an invocation loads at once, of an operand with `rows` in a tile.
pub(crate) fn run_length(plan: &WgslPlan, threads: u32, operand: Operand, rows: u32) -> u32 {
    match plan.instruction {
        _ if plan.streams() => plan.warp.k,
        Instruction::PackedDot => 16,
        instruction if instruction.is_cooperative() && !operand.transposed => {
            widest_run(operand).min(plan.block.k).min(rows * plan.block.k / threads).max(8)
        }
        _ => 8,
    }
}

/// The planes that the multiplying itself reads. With twins, it has those of B twice.
pub(crate) fn operand_bindings(signature: &Signature, plan: &WgslPlan, has_twins: bool) -> usize {
    let of = |operand: Operand| {
        let late_planes = usize::from(has_late_tensor_scale(signature, operand));
        operand.format.planes().count() - late_planes + usize::from(is_boosted(plan, operand))
    };
    of(signature.a) + of(signature.b) * (1 + usize::from(has_twins)) + usize::from(signature.routed.is_some())
}

fn workgroup_bytes(adapter: &Adapter, signature: &Signature, plan: &WgslPlan) -> u32 {
    let tiles = match plan.main_loop {
        MainLoop::Stream if plan.instruction == Instruction::FmaSubgroup => {
            plan.block.m * plan.block.n * threads(adapter, plan)
        }
        MainLoop::Stream => 4 * plan.block.m * plan.block.n * stream::lanes(plan),
        MainLoop::Cooperative { .. } => matrix::workgroup_bytes(signature, plan),
        MainLoop::Tiled { .. } => tiled::workgroup_bytes(signature, plan),
    };
    tiles + book_bytes(signature)
}

/// The code books that shaders/matmul/book.wesl keeps in workgroup memory.
fn book_bytes(signature: &Signature) -> u32 {
    let books = [signature.a, signature.b].map(|operand| operand.format.element.book());
    books.into_iter().filter(|book| book.len() > 4).map(|book| size_of_val(book) as u32).sum()
}

/// The registers in which an invocation keeps what it has fetched.
fn staging_registers(adapter: &Adapter, signature: &Signature, plan: &WgslPlan) -> u32 {
    let threads = if plan.streams() { stream::lanes(plan) } else { threads(adapter, plan) };
    let of = |operand: Operand, rows: u32| {
        let (run, format) = (run_length(plan, threads, operand, rows), operand.format);
        let scaling_words = if format.super_block().is_some() { 3 } else { format.planes().count() as u32 - 1 };
        (rows * plan.block.k / run).div_ceil(threads) * ((run * format.element.bits()).div_ceil(32) + scaling_words)
    };
    let rows_of_b = if plan.streams() { plan.warp.n } else { plan.block.n };
    plan.steps_held() * (of(signature.a, plan.block.m) + of(signature.b, rows_of_b))
}

fn check(adapter: &Adapter, signature: &Signature, plan: &WgslPlan) -> Refusal {
    let WgslPlan { block, warp, .. } = *plan;
    let extents = [block.m, block.n, block.k, warp.m, warp.n, warp.k];
    require(extents.iter().all(|extent| extent.is_power_of_two()), || "a tile's sides must be powers of two".into())?;
    require(warp.m <= block.m && warp.n <= block.n && warp.k <= block.k, || "the warp tile exceeds the block".into())?;
    let (lie_apart, most) = (signature.parts() == 2, adapter.bindings);
    require(operand_bindings(signature, plan, lie_apart) < most, || {
        format!("the operands and the output need more than {most} bindings")
    })?;
    require(!lie_apart || !signature.b.transposed, || "a gate's factors lie apart in a transposed weight".into())?;
    require(signature.result().scaling.is_none(), || "a quantized result takes a pass of its own".into())?;
    match plan.main_loop {
        MainLoop::Stream => stream::check(signature, plan)?,
        MainLoop::Cooperative { a_k1, .. } => matrix::check(adapter, signature, plan, a_k1)?,
        MainLoop::Tiled { .. } => tiled::check(signature, plan)?,
    }
    let (threads, most) = (threads(adapter, plan), adapter.workgroup_threads);
    require(threads <= most, || format!("it needs {threads} invocations in a workgroup, and the limit is {most}"))?;
    // Each stage is another copy of the main loop, which a software adapter is slow to compile.
    let most = if adapter.class == Class::Software { 3 } else { 8 };
    require(plan.steps_held() <= most, || format!("at most {most} stages wait in registers"))?;
    let registers = staging_registers(adapter, signature, plan);
    require(plan.streams() || registers <= 128, || {
        format!("the stages would take {registers} registers of each invocation, and 128 can be spared")
    })?;
    let (bytes, most) = (workgroup_bytes(adapter, signature, plan), adapter.workgroup_bytes);
    require(bytes <= most, || format!("it needs {bytes} bytes of workgroup memory, and the limit is {most}"))
}

const fn tile(m: u32, n: u32, k: u32) -> Tile {
    Tile { m, n, k }
}
