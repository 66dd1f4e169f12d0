//! How long a persistent plan takes. The figures are fitted to an H200.

use super::{Layout, PersistentPlan, Schedule, has_light_weights, is_dense, side};
use crate::format::{Element, Format, Shape};
use crate::hardware::NvidiaGpu;
use crate::ops::matmul::plan::{Problem, Scales, Terms};
use crate::plan::Operand;

/// Under load, the clock settles at about this share of its highest.
const SUSTAINED_CLOCK: f64 = 0.89;
const SUSTAINED_BANDWIDTH: f64 = 0.85;
/// From the end of the kernel before to the first full stage.
const START_CLOCKS: f64 = 3500.0;
/// Of the shorter of two things that overlap, this share still adds to the time.
const EXPOSED: f64 = 0.04;
/// What the L2 cache keeps of operands that every multiprocessor reads, and the share of the rest that it misses.
const CACHED_BYTES: f64 = 20e6;
const MOST_MISSED: f64 = 0.75;
const STORED_SUMS_PER_CLOCK: f64 = 16.0;
/// Finding a routed tile, and where its rows go.
const ROUTED_TILE_CLOCKS: f64 = 1000.0;
const GATHER_LATENCY_CLOCKS: f64 = 1500.0;
const JOINED_SUMS_PER_CLOCK: f64 = 2.3;

/// The figures that depend on what bounds a tile.
struct Pace {
    /// What TMA brings to one multiprocessor in a clock, of the kernel's A and of its B.
    loaded_bytes: [f64; 2],
    stage_clocks: f64,
    /// Writing a part, counting it and reading the others are trips to L2.
    join_clocks: f64,
    /// What uneven cuts take, in joins.
    uneven_joins: f64,
    /// The share that does not overlap, of the quicker of multiplying and reading memory.
    exposed: f64,
}

impl Pace {
    const USUAL: Self = Self {
        loaded_bytes: [50.0, 50.0],
        stage_clocks: 60.0,
        join_clocks: 3500.0,
        uneven_joins: 1.8,
        exposed: EXPOSED,
    };
    const FOLDED_INTEGERS: Self = Self { stage_clocks: 0.0, join_clocks: 1950.0, uneven_joins: 1.7, ..Self::USUAL };
    /// With nothing to decode or scale, the loads bound a tile.
    const DENSE: Self =
        Self { loaded_bytes: [80.0, 62.0], join_clocks: 1050.0, uneven_joins: 2.5, exposed: 0.26, ..Self::USUAL };
    /// Every weight then comes from memory, of which one multiprocessor gets less than of L2.
    const DENSE_FOR_DECODE: Self = Self { loaded_bytes: [80.0, 40.0], ..Self::DENSE };
    const SWAPPED_DENSE: Self = Self { loaded_bytes: [52.0, 67.0], ..Self::DENSE };
    const SWAPPED_SCALED: Self = Self { exposed: EXPOSED, ..Self::SWAPPED_DENSE };

    fn of(layout: &Layout) -> Self {
        match (is_dense(&layout.signature), layout.is_swapped) {
            (false, false) if folds_light_integers(layout) => Self::FOLDED_INTEGERS,
            (false, false) => Self::USUAL,
            (true, false) if layout.tile_m <= 32 => Self::DENSE_FOR_DECODE,
            (true, false) => Self::DENSE,
            (true, true) => Self::SWAPPED_DENSE,
            (false, true) => Self::SWAPPED_SCALED,
        }
    }
}

/// Such values take their scale at no measurable cost as they are widened.
fn is_mx_fp8(format: Format) -> bool {
    format.element.is_fp8() && format.scale_type() == Some(Element::E8M0)
}

/// Of prepared weights that meet 16-bit activations, in a tile narrow enough to hold both bands' partial sums.
fn has_two_integer_bands(layout: &Layout) -> bool {
    let PersistentPlan { block, warp, .. } = layout.plan;
    let is_integer = layout.is_in_registers() && layout.is_decoded() && layout.staged_b.format.element.is_integer();
    is_integer && layout.signature.a.format.element.bits() == 16 && warp.n == 32 && block.m <= 32
}

/// Whether light integer weights take their scales as they are decoded, for `wgmma` past decode's few rows.
fn folds_light_integers(layout: &Layout) -> bool {
    let is_light = has_light_weights(&layout.signature) && layout.staged_b.format.element.is_integer();
    is_light && layout.plan.scales == Scales::Operand && !layout.is_by_warps() && layout.plan.block.m > 16
}

/// What further terms add to [`instruction_clocks`].
fn splitting_clocks(layout: &Layout) -> f64 {
    let (width, Terms { a, b }) = (f64::from(layout.plan.block.m), layout.terms);
    let of_b = f64::from(b - 1);
    if layout.is_by_warps() {
        // Reading the activations is what takes the time, and two bands share it.
        let of_a = f64::from(a - 1) * if layout.plan.warp.n == 32 { 0.87 } else { 1.4 };
        let offsets = if layout.adds_offsets() { 8.0 * width / f64::from(layout.group_k()) } else { 0.0 };
        of_a * width + of_b * (45.0 + 0.4 * width) + offsets
    } else {
        let pieces = f64::from(layout.plan.block.m / layout.piece_m());
        f64::from(layout.terms.products() - 1) * (0.52 * width).max(32.0 * pieces) + 15.0 * of_b
    }
}

/// A multiprocessor's clocks for one instruction's K of 64 weight rows, with their decoding and scaling.
fn instruction_clocks(layout: &Layout) -> f64 {
    let PersistentPlan { block, warp, instruction, scales, .. } = layout.plan;
    let (width, (_, instruction_k)) = (f64::from(layout.tile_m), instruction.operand());
    if folds_light_integers(layout) {
        // The last term is for loading the activations, which all of a tile's rows of weights share.
        let clocks = 25.4 + width * (0.305 + 17.9 / f64::from(block.n));
        return if layout.consumers() == 3 { 1.06 * clocks } else { clocks };
    }
    let groups_per_instruction = f64::from(instruction_k) / f64::from(layout.group_k());
    let is_decoded = layout.is_decoded();
    // Two bands of small floats take more instructions than a `wgmma` hides.
    let slow_decoding =
        if warp.n == 32 && !layout.staged_b.format.element.is_integer() && block.m > 32 { 6.0 } else { 0.0 };
    let clocks = match scales {
        // Two bands share each load of the activations.
        _ if layout.is_by_warps() => {
            let scaling = match scales {
                Scales::Operand if is_mx_fp8(layout.staged_b.format) => 0.0,
                Scales::Operand => 5.0,
                _ => 2.0 * groups_per_instruction,
            };
            (if warp.n == 32 { 17.0 } else { 19.0 }) + 0.87 * width + scaling
        }
        // Integers are decoded with no multiply, and one band's sums are scaled while the other's are multiplied.
        Scales::Accumulator if has_two_integer_bands(layout) => 23.5 + (0.42 + 0.9 * groups_per_instruction) * width,
        Scales::Accumulator => {
            let is_light = !layout.is_in_registers() && !side::scales_each_row(layout.staged_a);
            let scaling = if is_light { 0.9 } else { 2.2 } * groups_per_instruction;
            // With scales for each row of both, short groups leave no instruction in flight while their sums are scaled.
            let scales_both = side::scales_each_row(layout.staged_a) && side::scales_each_row(layout.staged_b);
            let waiting = if scales_both { 2.1 * groups_per_instruction.powi(2) } else { 0.0 };
            // Each piece reads the weights again.
            let narrow_pieces = if warp.n == 32 && block.m > 32 && layout.piece_m() == 32 { 1.0 } else { 0.0 };
            // Swapped, two warpgroups with several pieces a stage hide the least scaling.
            let overlap = match (layout.is_swapped, layout.consumers(), block.m) {
                (false, ..) => 1.0,
                (true, 1 | 3, _) | (true, _, ..=128) => 0.875,
                (true, _, 192) => 0.99,
                (true, ..) => 1.06,
            };
            (28.0 + 0.42 * width) * (1.0 + scaling + waiting + narrow_pieces) * overlap
        }
        _ if is_decoded => 28.0 + 0.42 * width + slow_decoding,
        _ if is_dense(&layout.signature) => 10.0 + 0.48 * width,
        _ => 10.0 + 0.52 * width,
    };
    let clocks = clocks + splitting_clocks(layout);
    // With no other warpgroup to take turns with, the tensor cores wait for the decoding.
    let is_alone = layout.consumers() * layout.slices == 1 && (is_decoded || scales == Scales::Accumulator);
    if is_alone { 1.35 * clocks } else { clocks }
}

/// With two bands of many rows there are registers for only one instruction's weights ahead, so each stage starts late.
/// Dense 16-bit weights, which are only copied, measure no such delay.
fn with_shallow_steps(layout: &Layout, math: f64) -> f64 {
    let PersistentPlan { block, warp, instruction, .. } = layout.plan;
    let is_shallow = layout.is_in_registers() && warp.n == 32 && block.m > 128 && !layout.tile_m_varies();
    if is_shallow { math * (1.0 + 1.05 * f64::from(instruction.operand().1) / f64::from(block.k)) } else { math }
}

/// Three warps take turns to copy a stage's routed rows, 16 at a time, and to wait for them, as far as the ring allows.
fn gathering_clocks(layout: &Layout) -> f64 {
    let block = layout.plan.block;
    let lines = f64::from(block.k * layout.staged_a.format.element.bits() / 1024);
    let turn = GATHER_LATENCY_CLOCKS + f64::from(block.m) / 16.0 * (90.0 + 140.0 * lines);
    let in_flight = (f64::from(layout.plan.stages) - 1.5).min(3.0);
    if layout.signature.routed.is_some() { turn / in_flight } else { 0.0 }
}

fn overlapped(first: f64, second: f64, exposed: f64) -> f64 {
    first.max(second) + exposed * first.min(second)
}

/// What the last round reads from memory, if its tiles are cut unevenly. No two blocks are then at the same K at once,
/// so they share only what stays in L2.
fn scattered_bytes(problem: &Problem, layout: &Layout, schedule: &Schedule) -> f64 {
    let PersistentPlan { block, cluster, tile_order, .. } = layout.plan;
    let Schedule { cut_tiles, tiles_m, .. } = *schedule;
    if !schedule.cuts_unevenly() || tiles_m == 1 || layout.signature.routed.is_some() {
        return 0.0;
    }
    let bytes = |operand: Operand, rows: u32| operand.format.element.bytes(u64::from(rows) * problem.k as u64) as f64;
    let (of_a, of_b) = (bytes(layout.staged_a, layout.tile_m), bytes(layout.staged_b, cluster * block.n));
    let down = tiles_m.min(tile_order).min(cut_tiles);
    let distinct = f64::from(down) * of_a + f64::from(cut_tiles.div_ceil(down)) * of_b;
    let missed = MOST_MISSED * (1.0 - CACHED_BYTES / distinct).max(0.0);
    distinct + missed * (f64::from(cut_tiles) * (of_a + of_b) - distinct)
}

pub(super) fn micros(gpu: &NvidiaGpu, problem: &Problem, layout: &Layout) -> f64 {
    let PersistentPlan { block, instruction, .. } = layout.plan;
    let schedule = Schedule::new(gpu, layout, problem.tiled_extents(block.m));
    let math = f64::from(block.n / 64 * block.k / instruction.operand().1) * instruction_clocks(layout);
    let pace = Pace::of(layout);
    let loads = layout.loaded_bytes().into_iter().zip(pace.loaded_bytes);
    let loading = loads.map(|(bytes, rate)| f64::from(bytes) / rate).sum();
    let working = with_shallow_steps(layout, math).max(loading);
    let stage = overlapped(working, gathering_clocks(layout), EXPOSED) + pace.stage_clocks;

    let rounds = schedule.whole_tiles.div_ceil(schedule.clusters.into()) as f64;
    let cut_stages = schedule.cut_stages().div_ceil(schedule.cutting_clusters);
    let busy = (rounds * f64::from(schedule.tile_stages) + f64::from(cut_stages)) * stage;

    // All the room is staged for the store, but only the tile's own rows are joined.
    let [room, sums] = [block.m, layout.tile_m].map(|m| f64::from(m * block.n));
    let routing = if problem.signature.routed.is_some() { ROUTED_TILE_CLOCKS } else { 0.0 };
    let stores = (rounds + f64::from(cut_stages.min(1))) * (room / STORED_SUMS_PER_CLOCK + routing);
    let parts = f64::from(schedule.cutting_clusters) / f64::from(schedule.cut_tiles.max(1));
    let joins = match schedule.cut_tiles {
        0 => 0.0,
        _ if schedule.cuts_unevenly() => pace.uneven_joins,
        _ => 1.0,
    };
    let joining = joins * (pace.join_clocks + sums * (6.0 + parts) / 8.0 / JOINED_SUMS_PER_CLOCK);

    let clocks_per_micro = SUSTAINED_CLOCK * f64::from(gpu.clock_mhz);
    // The caller's weights, and the tiles that read each of them.
    let (weights, rows, readers) = match layout.is_swapped {
        true => (layout.staged_a, problem.m, f64::from(schedule.tiles_n * layout.plan.cluster)),
        false => (layout.staged_b, problem.n, problem.row_tiles(layout.tile_m) / problem.matrices()),
    };
    let weights = problem.matrices() * weights.format.bytes(Shape::from([rows, problem.k])) as f64;
    let joined = if schedule.cut_tiles > 0 {
        4.0 * sums * f64::from(schedule.cutting_clusters * layout.plan.cluster)
    } else {
        0.0
    };
    // Blocks that read the same weights drift apart, and then miss some of them in L2.
    let rereading = if readers > 1.5 { 1.15 } else { 1.0 };
    let bytes_per_micro = SUSTAINED_BANDWIDTH * 1e3 * f64::from(gpu.gigabytes_per_second);
    let memory = (rereading * weights + joined) / bytes_per_micro;
    let cut_micros = f64::from(cut_stages) * stage / clocks_per_micro;
    let starving = (scattered_bytes(problem, layout, &schedule) / bytes_per_micro - cut_micros).max(0.0);
    // With nothing to decode, warps on their own keep up with `wgmma` only for one instruction's rows.
    let lag = if layout.is_by_warps() && !layout.is_decoded() && problem.rows_per_matrix() > 16 { 1.15 } else { 1.0 };
    lag * overlapped(busy / clocks_per_micro + starving, memory, pace.exposed)
        + (START_CLOCKS + stores + joining) / clocks_per_micro
        + widened_bytes(problem, layout) / bytes_per_micro
}

/// What the pass before the matmul reads and writes.
fn widened_bytes(problem: &Problem, layout: &Layout) -> f64 {
    let bytes = |stored: Operand, staged: Operand, rows: f64, passes: bool| {
        let bits = if passes { stored.format.element.bits() + staged.format.element.bits() } else { 0 };
        rows * problem.k as f64 * f64::from(bits) / 8.0
    };
    let [widens_a, widens_b] = layout.widens();
    bytes(problem.signature.a, layout.staged_a, problem.rows(), widens_a || layout.terms.a > 1)
        + bytes(problem.signature.b, layout.staged_b, problem.batch as f64 * problem.n as f64, widens_b)
}
