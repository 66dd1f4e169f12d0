//! A rough model of a plan's time. It has only to rank the plans for one problem.

use super::matrix::WORKING_REGISTERS;
use super::stream::{abreast, has_long_runs};
use super::{
    MainLoop, Pipeline, WgslPlan, combining_teams, is_boosted, stage_parts, staging_registers, threads, workgroup_bytes,
};
use crate::hardware::{Adapter, Class, Instruction};
use crate::ops::matmul::plan::{Problem, Scales, Scheduler};
use crate::plan::{Operand, Order};

/// What one core does in a microsecond.
const INSTRUCTIONS: f64 = 200_000.0;
const BYTES: f64 = 28_000.0;

/// The invocations that a core needs to keep its units busy.
const BUSY_THREADS: f64 = 256.0;
const DISPATCH_MICROS: f64 = 2.5;
/// From issuing a round of loads to having their values.
const LATENCY_MICROS: f64 = 0.9;
/// The wait at the two barriers of each part of a stage. Workgroups that share a core hide part of each other's.
const BARRIER_MICROS: f64 = 0.1;

/// The instructions in which a streaming invocation looks up a routed tile and its rows.
const LOOKING_UP: f64 = 80.0;
/// How much longer than modelled a routed pass takes on cooperative matrices, as measured on the short tiles that
/// compete with streaming.
const ROUTED_MATRIX_PENALTY: f64 = 1.8;

/// What each further stage costs, as a share of the work. Each takes registers, of which a small GPU has few, and
/// time to compile.
const fn stage_penalty(class: Class) -> f64 {
    match class {
        Class::Discrete => 0.02,
        Class::Integrated => 0.25,
        Class::Software => 1.0,
    }
}

/// What a workgroup does.
struct Effort {
    /// In instructions, for each index of K and once at the end.
    per_k: f64,
    finishing: f64,
    /// What one invocation holds.
    registers: f64,
}

/// The instructions that loading and decoding one value takes.
fn decoding(Operand { format, .. }: Operand, plan: &WgslPlan) -> f64 {
    let element = format.element;
    let usual = if format.is_plain_float() || plan.instruction.is_cooperative() { 1.5 } else { 2.5 };
    let unpacking = match element.book().len() {
        // Digits of base 3 are multiplied out.
        3 => 3.5,
        // A long book is read from workgroup memory, in f32.
        5.. => 1.5,
        // Narrow codes straddle words.
        _ if !element.fills_fields() => 0.25,
        _ => 0.0,
    };
    // A block's entries take a dozen to find and multiply.
    let entries = if format.super_block().is_some() { 12.0 / f64::from(format.block_extent()[1]) } else { 0.0 };
    usual + unpacking + entries
}

fn effort(adapter: &Adapter, problem @ Problem { signature, .. }: &Problem, plan: &WgslPlan) -> Effort {
    let [m, n, k, warp_m, warp_n] = [plan.block.m, plan.block.n, plan.block.k, plan.warp.m, plan.warp.n].map(f64::from);
    let (sums, threads) = (m * n, f64::from(threads(adapter, plan)));
    let terms = plan.terms(signature);
    let [of_a, of_b, products] = [terms.a, terms.b, terms.products()].map(f64::from);
    // Splitting a value takes a few more, and then each term is written.
    let staging =
        m * decoding(signature.a, plan) * (2.0 * of_a - 1.0) + n * decoding(signature.b, plan) * (2.0 * of_b - 1.0);
    let fetched = f64::from(staging_registers(adapter, signature, plan));
    if plan.streams() {
        let adding = if plan.instruction == Instruction::FmaSubgroup { 4.0 } else { 12.0 };
        let locating = if signature.routed.is_some() { 20.0 + LOOKING_UP } else { 20.0 };
        let loading_a = if has_long_runs(signature, plan.warp.k) { 12.0 } else { 0.5 };
        // Invocations abreast each decode A, but share its loads.
        let abreast = f64::from(abreast(plan.block.n, plan.warp));
        let per_k = sums + staging + (abreast - 1.0) * m * decoding(signature.a, plan) + loading_a * m;
        let own_sums = sums / abreast;
        return Effort {
            per_k,
            finishing: threads * (locating + adding * own_sums),
            registers: 8.0 + own_sums + fetched,
        };
    }
    let is_halved = stage_parts(signature, plan) == 2;
    // What a multiply-add costs, and a value read from workgroup memory, and one written to it.
    let (multiplying, reading, writing) = match plan.instruction {
        Instruction::PackedDot => (0.5 + if signature.is_exact() { 0.0 } else { 4.0 / k }, 0.25, 0.5),
        _ if matches!(plan.main_loop, MainLoop::Cooperative { a_k1: 1, .. }) => (0.06, 1.0, 2.0),
        Instruction::Cooperative8 | Instruction::Cooperative16 => (0.06, 1.0, 1.5),
        Instruction::MadI32 => (2.0, 2.0, 2.0),
        _ => (1.0, 2.0, 2.0),
    };
    // Loads of whole cache lines leave more of the port that they share with workgroup memory.
    let writing = if is_halved { writing - 0.25 } else { writing };
    let per_k = sums * (products * multiplying + of_b * reading / warp_m + of_a * reading / warp_n) + writing * staging;
    let held =
        sums / threads * if plan.instruction == Instruction::PackedDot && !signature.is_exact() { 2.0 } else { 1.0 };
    // A deep queue of wide loads crowds out the operands, and sooner if many sums and the scales need registers too.
    let scales_in_f16 = plan.instruction.is_cooperative() && plan.scales == Scales::Operand;
    let is_crowded = fetched > 48.0 || (scales_in_f16 && held + fetched > 104.0);
    // A halved stage leaves no room for the masks of a ragged K, or for boosting two wide operands.
    let is_ragged = !problem.k.is_multiple_of(plan.block.k as usize);
    let overflows = is_halved && (is_ragged || (fetched > 48.0 && is_boosted(plan, signature.a)));
    let per_k = if (plan.steps_held() > 1 && is_crowded) || overflows { 1.25 * per_k } else { per_k };
    // A compiler with few registers to give keeps less in flight.
    let least_working = 56.min(adapter.cores.most_registers / 2 - 8);
    let working =
        f64::from(if plan.instruction.is_cooperative() && !is_halved { WORKING_REGISTERS } else { least_working });
    Effort { per_k, finishing: 30.0 * sums, registers: working + held + fetched }
}

/// How long `residents` workgroups stand idle in each step of K, if it has `parts` and takes them `step` together.
fn idling(plan: &WgslPlan, parts: f64, residents: f64, step: f64) -> f64 {
    let Some(Pipeline { stages, scheduler }) = plan.pipeline() else {
        // Nothing is fetched ahead, so only the other workgroups cover a load.
        return (LATENCY_MICROS - (1.0 - 1.0 / residents) * step).max(0.0);
    };
    // The steps that pass while a load is in flight.
    let covering = match (stages, scheduler) {
        // These loads start before the stores to workgroup memory, or with only one part left to multiply.
        (1, _) if plan.instruction.is_cooperative() => 1.3 / parts,
        (_, Scheduler::Interwave) => 1.0,
        (_, Scheduler::Intrawave) => stages.into(),
    };
    (LATENCY_MICROS - covering * step).max(0.0) / f64::from(stages) + parts * BARRIER_MICROS * residents.sqrt()
}

/// The time of the pass that multiplies, if memory had no limit to its speed.
fn computing(adapter: &Adapter, problem: &Problem, plan: &WgslPlan) -> f64 {
    let Effort { per_k, finishing, registers } = effort(adapter, problem, plan);
    let WgslPlan { block, split_k, .. } = *plan;
    let parts = |length: usize, part: u32| length.div_ceil(part as usize) as f64;
    let tiles = problem.row_tiles(block.m) * parts(problem.n, block.n);
    let per_core = (tiles * f64::from(split_k) / f64::from(adapter.cores.count)).ceil();
    let steps = parts(problem.k, block.k * split_k);
    let stage_parts = stage_parts(&problem.signature, plan);
    let penalty = 1.0 + stage_penalty(adapter.class) * f64::from(plan.steps_held() * stage_parts - 1);
    let (step, finishing) = (f64::from(block.k) * per_k * penalty / INSTRUCTIONS, finishing / INSTRUCTIONS);
    if adapter.class == Class::Software {
        return per_core * (steps * step + finishing);
    }

    let (cores, threads) = (adapter.cores, threads(adapter, plan));
    // The lanes that a workgroup leaves empty in its subgroups still take their turn.
    let step = step * f64::from(threads.next_multiple_of(cores.lanes)) / f64::from(threads);
    let (threads, core_registers) = (f64::from(threads), f64::from(cores.registers));
    let step =
        if registers > f64::from(cores.most_registers).min(core_registers / threads) { 2.0 * step } else { step };
    // A core has little more workgroup memory than one workgroup may take.
    let by_memory = adapter.workgroup_bytes.max(32 << 10) / workgroup_bytes(adapter, &problem.signature, plan);
    let by_registers = (core_registers / threads / registers).floor();
    let residents = by_registers.min(by_memory.into()).min(per_core).max(1.0);
    let fullness = residents * threads / BUSY_THREADS;
    // A streaming invocation with several rows of A has more to do for each wait, as long as A stays in the caches.
    let is_small_batch = adapter.class == Class::Discrete && problem.rows() <= 16.0 && block.m >= 4;
    let waiting = if is_small_batch && problem.signature.routed.is_none() { 0.25 } else { 1.0 };
    let busy = if plan.streams() { fullness / (fullness + waiting) } else { fullness.clamp(0.25, 1.0) };
    let idle =
        (per_core / residents).ceil() * steps * idling(plan, stage_parts.into(), residents, residents * step / busy);
    let is_routed_on_matrices = problem.signature.routed.is_some() && plan.instruction.is_cooperative();
    let time = LATENCY_MICROS + per_core * (steps * step + finishing) / busy + idle;
    if is_routed_on_matrices { ROUTED_MATRIX_PENALTY * time } else { time }
}

pub(super) fn micros(adapter: &Adapter, problem: &Problem, plan: &WgslPlan) -> f64 {
    let (signature, [batch, _, n, k]) = (problem.signature, problem.extents().map(|extent| extent as f64));
    let (bandwidth, splits) = (BYTES * f64::from(adapter.cores.count), f64::from(plan.split_k));
    let bytes = |operand: Operand, rows: f64| rows * k * f64::from(operand.format.element.bits()) / 8.0;
    let (rows, computing) = (problem.rows(), computing(adapter, problem, plan));
    let reading = (bytes(signature.a, rows) + bytes(signature.b, problem.matrices() * n)) / bandwidth;

    let pass = |bytes: f64| DISPATCH_MICROS + bytes / bandwidth;
    let rounds = (k / adapter.class.longest_k() as f64).ceil();
    let is_combined = signature.route_weight().is_some();
    let combines_later = is_combined && combining_teams(adapter, &signature, plan).is_none();
    let reducing = if rounds * splits > 1.0 || combines_later { pass(rounds * 8.0 * rows * n * splits) } else { 0.0 };
    let boosting = |operand: Operand, rows: f64| match operand.format.scaling {
        _ if !is_boosted(plan, operand) || operand.order == Order::WithPeaks => 0.0,
        // Decoding a value takes about as long as reading four bytes.
        Some(_) => pass(4.0 * rows * k),
        None => pass(bytes(operand, rows)),
    };
    // The two overlap, but never perfectly.
    let multiplying = DISPATCH_MICROS + computing.max(reading) + 0.2 * computing.min(reading);
    multiplying + reducing + boosting(signature.a, rows) + boosting(signature.b, batch * n)
}
