//! Plans for `mma.sync`, MFMA and WMMA: each path that a pair can take, on each tiling.

mod cost;
mod geometry;
mod path;
mod resources;

pub(super) use path::{decodes_exactly, folds_exactly, scale_places};
pub(crate) use resources::{Resources, unit_k};

use super::{Epilogue, MatmulPins, Problem, Route, Scales, Scheduler, Signature, Store, Terms};
use crate::format::{Element, Format, Shape, Shift, WHOLE_AXIS};
use crate::hardware::{Geometry, Gpu, Hardware, Instruction, Limits};
use crate::plan::{Candidate, Operand, Order, Tile, gcd};

/// The `tiled` family, or `stream` if the block's warps split K. One kernel serves both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MmaPlan {
    pub instruction: Instruction,
    pub scales: Scales,
    /// What one block multiplies in one stage.
    pub block: Tile,
    /// One warp's share of that.
    pub warp: Tile,
    /// An operand's tile in shared memory is `[K0][rows][K1]`, with K0·K1 the K of a stage.
    pub a_k1: u32,
    pub b_k1: u32,
    pub stages: u32,
    pub scheduler: Scheduler,
    pub b_route: Route,
    pub store: Store,
    /// The blocks that share each output tile's K. Their sums are added in order.
    pub split_k: u32,
    /// Blocks walk down this many tiles of M before they move along N, to share what is in L2.
    pub tile_order: u32,
}

/// A warp's M and N, and the warps that a block has along M, N and K.
type Tiling = ([u32; 2], [u32; 3]);

const TILINGS: [Tiling; 20] = [
    ([64, 64], [2, 4, 1]),
    ([64, 64], [2, 2, 1]),
    ([128, 32], [1, 8, 1]),
    ([128, 32], [1, 4, 1]),
    ([64, 32], [2, 4, 1]),
    ([32, 64], [4, 2, 1]),
    ([64, 32], [1, 4, 1]),
    ([32, 32], [2, 4, 1]),
    ([32, 32], [2, 2, 1]),
    ([16, 32], [2, 2, 1]),
    ([64, 64], [1, 1, 4]),
    ([64, 32], [1, 1, 4]),
    ([32, 64], [1, 1, 8]),
    ([32, 32], [1, 1, 4]),
    ([16, 64], [1, 1, 8]),
    ([16, 32], [1, 1, 8]),
    ([16, 32], [1, 1, 4]),
    ([8, 64], [1, 1, 8]),
    ([8, 32], [1, 1, 8]),
    ([8, 32], [1, 1, 4]),
];
const SPLITS: [u32; 7] = [1, 2, 3, 4, 8, 16, 32];
const MOST_STAGES: u32 = 4;

/// The block's tile and the warp's. A pinned one replaces the tiling's own, and the other follows it.
fn tiles(([m, n], [warps_m, warps_n, slices]): Tiling, k: u32, pins: &MatmulPins) -> (Tile, Tile) {
    let within = |block: Tile| Tile { m: m.min(block.m), n: n.min(block.n), k: (block.k / slices).max(1) };
    let warp = pins.warp.or(pins.block.map(within)).unwrap_or(Tile { m, n, k });
    (pins.block.unwrap_or(Tile { m: warp.m * warps_m, n: warp.n * warps_n, k: warp.k * slices }), warp)
}

/// A copy is much slower if it scatters a line over shared memory, so a tile keeps its operand's lines whole.
fn natural_k1(operand: Operand, rows: u32) -> u32 {
    let bits = operand.format.element.field_bits();
    match operand.order {
        Order::Stored | Order::Settled if !operand.transposed => 1024 / bits,
        Order::Stored if rows >= 16 && rows * bits >= 128 => 1,
        _ => 128 / bits,
    }
}

/// Halves a stage's `k` where two stages would not fit, but keeps a whole fragment and a whole prepared unit.
fn fitting_k(gpu: &Limits, signature: &Signature, path: (Instruction, Scales), tiling: Tiling, k: u32) -> u32 {
    let (([m, n], [warps_m, warps_n, slices]), Signature { a, b, .. }) = (tiling, signature);
    let is_prepared = b.order == Order::Fragments { bits: path.0.operand().0.bits() };
    let b_rows = if is_prepared && warps_m == 1 { 0 } else { n * warps_n };
    let [a_bits, b_bits] = [a, b].map(|operand| operand.format.element.field_bits());
    let stage_bytes = (m * warps_m * a_bits + b_rows * b_bits) * slices * k / 8;
    let unit_k = if is_prepared { unit_k(gpu.lanes, b.format.element) } else { 16 };
    (if 2 * stage_bytes > gpu.shared_bytes { k / 2 } else { k }).max(unit_k).max(Geometry::of(path.0).full_k)
}

/// Doubles a stage's `k` where a warp of 128 rows then takes its weights' scales half as often, and the ring still fits.
fn deepened_k(gpu: &Limits, signature: &Signature, path: (Instruction, Scales), tiling: Tiling, k: u32) -> u32 {
    let (([m, n], [warps_m, warps_n, _]), Signature { a, b, .. }) = (tiling, signature);
    let [a_bits, b_bits] = [a, b].map(|operand| operand.format.element.field_bits());
    let stage_bytes = (m * warps_m * a_bits + n * warps_n * b_bits) * 2 * k / 8;
    let folds_whole_stages = path.1 == Scales::Operand && b.block_extent()[1].is_multiple_of(2 * k);
    let has_room = warps_m * warps_n == 8 && MOST_STAGES * stage_bytes <= gpu.shared_bytes;
    let is_plain = a_bits == 16 && b.format.shift() == Shift::None && !signature.is_fused();
    if m == 128 && folds_whole_stages && is_plain && has_room { 2 * k } else { k }
}

/// Where copies pass through registers a third stage adds none in flight, and shared memory is what limits a block.
fn spare_shared_memory(gpu: &Limits, resources: &Resources, pins: &MatmulPins) -> MmaPlan {
    let plan = resources.plan;
    let is_b_unshared = resources.b_in_fragments() && plan.block.m == plan.warp.m;
    MmaPlan {
        stages: pins.stages.unwrap_or(2),
        b_route: pins.b_route.unwrap_or(if is_b_unshared { Route::Direct } else { Route::Shared }),
        store: pins.store.unwrap_or(if resources.shuffled_bytes() > gpu.shared_bytes {
            Store::Direct
        } else {
            Store::Shuffle
        }),
        ..plan
    }
}

/// The plan for one path on one tiling, with K unsplit.
fn candidate(
    gpu: &Limits,
    signature: &Signature,
    pins: &MatmulPins,
    path: (Instruction, Scales),
    tiling: Tiling,
) -> Candidate<MmaPlan> {
    let (instruction, scales) = path;
    // A stage is 128 bytes of a row: of the weights as stored if they stream, else of the instruction's type.
    let streams = tiling.1[2] > 1 && instruction != Instruction::FmaF32;
    let bits = if streams { signature.b.format.element.bits().max(8) } else { instruction.operand().0.bits() };
    let mut k = if instruction == Instruction::FmaF32 { 16 } else { 1024 / bits };
    if !gpu.has_async_copies || Terms::new(signature, path).a > 1 {
        k = fitting_k(gpu, signature, path, tiling, k);
    } else if signature.b.order == (Order::Fragments { bits: instruction.operand().0.bits() }) {
        k = deepened_k(gpu, signature, path, tiling, k).max(unit_k(gpu.lanes, signature.b.format.element));
    }
    let (block, warp) = tiles(tiling, k, pins);
    let mut plan = MmaPlan {
        instruction,
        scales,
        block,
        warp,
        a_k1: pins.a_k1.unwrap_or(natural_k1(signature.a, block.m).min(warp.k)),
        b_k1: pins.b_k1.unwrap_or(natural_k1(signature.b, block.n).min(warp.k)),
        stages: 2,
        scheduler: pins.scheduler.unwrap_or(Scheduler::Intrawave),
        b_route: pins.b_route.unwrap_or(Route::Shared),
        store: pins.store.unwrap_or(Store::Shuffle),
        split_k: 1,
        // The blocks that run together read least if they form a square.
        tile_order: pins.tile_order.unwrap_or(if gpu.has_small_cache { gpu.multiprocessors.isqrt() } else { 8 }),
    };
    let verdict = Resources::check_tiles(block, warp, instruction).and_then(|()| {
        let resources = Resources::new(signature, &plan);
        if !gpu.has_async_copies {
            plan = spare_shared_memory(gpu, &resources, pins);
            return Resources::new(signature, &plan).check(gpu).map(|()| 0.0);
        }
        // Four warps can't fill a multiprocessor, so such a block leaves room for a second.
        let share = if resources.threads() <= 128 { gpu.shared_bytes / 2 - 512 } else { gpu.shared_bytes };
        plan.stages = pins.stages.unwrap_or((share / resources.stage_bytes()).clamp(2, MOST_STAGES));
        Resources::new(signature, &plan).check(gpu).map(|()| 0.0)
    });
    Candidate { plan, verdict }
}

/// In all matrices. A tile has `block.n` rows of each part.
fn tile_count(problem: &Problem, block: Tile) -> f64 {
    problem.row_tiles(block.m) * problem.n.div_ceil((block.n * problem.signature.parts()) as usize) as f64
}

pub(super) fn candidates(gpu: &dyn Gpu, problem: &Problem, pins: &MatmulPins) -> Vec<Candidate<MmaPlan>> {
    let (signature, limits) = (&problem.signature, gpu.limits());
    let mut candidates: Vec<Candidate<MmaPlan>> = Vec::new();
    for path in path::paths(gpu, problem) {
        let mut unsplit = Vec::from(TILINGS.map(|tiling| candidate(&limits, signature, pins, path, tiling)));
        unsplit.dedup_by_key(|candidate| candidate.plan);
        for Candidate { plan, verdict } in unsplit {
            let tiles = tile_count(problem, plan.block);
            let leaves_room = |splits: u32| tiles * f64::from(splits) <= 4.0 * f64::from(limits.multiprocessors);
            let pays =
                |&splits: &u32| splits == 1 || (leaves_room(splits) && problem.k >= (splits * plan.block.k) as usize);
            for split_k in pins.split_k.map_or_else(|| SPLITS.into_iter().filter(pays).collect(), |splits| vec![splits])
            {
                let plan = MmaPlan { split_k, ..plan };
                let verdict = verdict.clone().and_then(|_| {
                    let resources = Resources::new(signature, &plan);
                    resources.check(&limits).map(|()| cost::micros(gpu, problem, &resources))
                });
                candidates.push(Candidate { plan, verdict });
            }
        }
    }
    candidates
}

/// The K that each block of a split takes: whole stages, and whole groups of both operands where K holds several.
pub(crate) fn k_per_split(signature: &Signature, plan: &MmaPlan, k: usize) -> usize {
    let whole_groups = |unit: usize, operand: Operand| {
        let group = operand.block_extent()[1];
        let multiple = unit * (group / gcd(group, unit as u32)) as usize;
        if group == WHOLE_AXIS || multiple >= k { unit } else { multiple }
    };
    let unit = [signature.a, signature.b].into_iter().fold(plan.warp.k as usize, whole_groups);
    k.div_ceil(plan.split_k as usize).max(1).next_multiple_of(unit).min(k.max(1))
}

/// Fragment order for the instruction that the pair would use on a large square problem.
pub(super) fn prepared_order(gpu: &dyn Gpu, weight: Operand, activations: Format) -> Order {
    let epilogue = Epilogue { output: Element::F32, bias: None, addend: None, activation: None };
    let signature = Signature::new(Operand::new(activations), weight, epilogue);
    let problem = Problem { signature, batch: 1, m: 4096, n: 4096, k: 4096 };
    let reads_whole_units = |&(instruction, scales): &(Instruction, Scales)| {
        geometry::fragment_k(&signature, instruction, scales) == Geometry::of(instruction).full_k
    };
    match path::paths(gpu, &problem).into_iter().find(reads_whole_units).map(|(instruction, _)| instruction.operand().0)
    {
        Some(Element::F32) | None => Order::Stored,
        Some(taken) => Order::Fragments { bits: taken.bits() },
    }
}

/// The shape of the codes of an `[N, K]` weight in fragment order: a row for 16 of N, in whole units.
pub(crate) fn fragment_plane(hardware: &Hardware, element: Element, weight: Shape) -> Shape {
    let unit_k = hardware.matrix_gpu().map_or(1, |gpu| unit_k(gpu.limits().lanes, element)) as usize;
    Shape { rows: weight.rows.div_ceil(16), cols: 16 * weight.cols.next_multiple_of(unit_k), ..weight }
}
