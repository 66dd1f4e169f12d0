//! Plans for Hopper's `wgmma` and TMA: one persistent kernel, from decode to prefill.

mod cost;
mod layout;
mod path;
mod schedule;
mod side;

pub(crate) use layout::Layout;
use layout::WIDEST_BY_WARPS;
pub(super) use path::prepared_order;
pub(crate) use schedule::Schedule;
use side::Side;

use super::terms::splits_activations;
use super::{Family, MatmulPins, Problem, Scales, Signature, Store, Terms};
use crate::format::{Element, Format};
use crate::hardware::{Instruction, NvidiaGpu};
use crate::plan::{Candidate, Tile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PersistentPlan {
    pub instruction: Instruction,
    pub scales: Scales,
    /// What one block multiplies in one stage.
    pub block: Tile,
    /// One warp's share of that.
    pub warp: Tile,
    /// The depth of the ring.
    pub stages: u32,
    pub store: Store,
    /// The most parts, on average, into which the tiles of an incomplete last round are cut.
    pub split_k: u32,
    /// Blocks walk down this many tiles of M before they move along N, to share what is in L2.
    pub tile_order: u32,
    /// The blocks, side by side along N, that share each load of A. With the operands swapped, along M and of B.
    pub cluster: u32,
}

impl PersistentPlan {
    fn path(&self) -> (Instruction, Scales) {
        (self.instruction, self.scales)
    }
}

/// The rows of M that a kernel may have room for. They are close enough that one more row never costs much.
const WIDTHS: [u32; 10] = [8, 16, 32, 48, 64, 96, 128, 160, 192, 256];
/// The rows of B and of A in a block, where the two have changed places.
const SWAPPED_TILES: [[u32; 2]; 6] = [[64, 128], [128, 128], [192, 128], [256, 128], [128, 192], [192, 64]];
const SPLITS: [u32; 8] = [1, 2, 3, 4, 6, 8, 16, 32];
/// Long stages spend less time on barriers, but a ring needs four of them.
const MOST_STAGE_BYTES: u32 = 48 << 10;
const MOST_STAGES: u32 = 6;

/// The least room that a kernel for tiles of `m` rows can have.
fn compiled_width(m: u32) -> u32 {
    WIDTHS.into_iter().find(|&width| width >= m).unwrap_or(m)
}

/// What two plans that leave K whole must share, to give the same bits. None if no other plan does.
///
/// The instruction is not among it: on Hopper, `wgmma` rounds as `mma.sync` does, and alike at every width.
pub(super) fn summation_order(signature: &Signature, plan: &PersistentPlan) -> Option<(Element, Scales, u32)> {
    let layout = Layout::new(signature, plan);
    let group_k = if plan.scales == Scales::Accumulator { layout.group_k() } else { 0 };
    (layout.slices == 1 && !layout.is_swapped).then_some((plan.instruction.operand().0, plan.scales, group_k))
}

fn is_16_bit_float(format: Format) -> bool {
    [Format::BF16, Format::F16].contains(&format)
}

/// Whether both operands are 16-bit floats that the instruction reads where TMA leaves them.
fn is_dense(signature @ Signature { a, b, .. }: &Signature) -> bool {
    let is_in_place = !b.is_in_fragments() && !a.transposed && !b.transposed;
    a.format == b.format && is_16_bit_float(a.format) && is_in_place && !signature.is_fused()
}

/// Whether the weights are 4-bit, with few enough scales to leave room for more rows or longer stages.
fn has_light_weights(signature @ Signature { a, b, .. }: &Signature) -> bool {
    let is_light = b.format.element.bits() == 4 && b.block_extent()[1] >= 128 && b.is_in_fragments();
    is_light && is_16_bit_float(a.format) && !signature.is_fused()
}

/// Whether the stream kernel is quicker: its blocks of 32 rows have little K, and spread well with no need to cut it.
pub(super) fn yields_to_stream(gpu: &NvidiaGpu, problem @ Problem { signature, .. }: &Problem) -> bool {
    const LONGEST_K: usize = 4096;
    let (blocks, room) = (problem.batch * problem.n.div_ceil(32), gpu.multiprocessors as usize);
    let is_small = problem.m <= 16 && problem.k <= LONGEST_K && (room / 3..=room).contains(&blocks);
    gpu.has_wgmma() && is_small && has_light_weights(signature)
}

/// Whether tiles of `width` rows would be so many that a wider one, with K cut, is as quick and saves a kernel.
fn is_too_narrow(width: u32, problem @ Problem { signature, .. }: &Problem, instruction: Instruction) -> bool {
    // Some sums can be kept in their order only by warps, which have no wider tile.
    if path::is_by_warps(instruction) && width == WIDEST_BY_WARPS {
        return false;
    }
    let has_many_tilings = is_dense(signature) || has_light_weights(signature);
    let most_tiles = if width <= 16 || (width == 32 && is_dense(signature)) { 1 } else { 2 };
    has_many_tilings && width < 64 && problem.m > most_tiles * width as usize
}

/// The rows of weights that a block may take beside `width` rows of activations.
fn heights(width: u32, signature: &Signature, instruction: Instruction) -> &'static [u32] {
    let b = signature.b;
    match width {
        // Many rows of weights can share each gather, and a gate needs two bands.
        _ if signature.is_fused() => &[64, 128, 256],
        // Two terms are twice as much to read, which more rows of weights can share.
        0..=32 if splits_activations(signature, instruction) => &[64, 128, 256],
        // Memory bounds 16-bit weights, so a narrower tile would only be one more kernel to compile.
        ..16 if b.format.element.bits() == 16 => &[],
        0..=16 if path::is_by_warps(instruction) && has_light_weights(signature) => &[64, 128],
        0..=16 => &[64, 256],
        32 if has_light_weights(signature) => &[64, 128, 256],
        // Three warpgroups fill a round where N has a factor of 3, or two would need a second.
        96 if has_light_weights(signature) => &[64, 192],
        128 if has_light_weights(signature) => &[64, 128, 192, 256],
        160 | 192 if has_light_weights(signature) => &[64, 128],
        17..=128 => &[64, 128],
        // Half as many tiles often fill one round, where the others would have to be cut.
        160 if b.format.element.bits() == 16 && signature.a.format == b.format && !signature.a.transposed => {
            &[128, 256]
        }
        _ => &[128],
    }
}

/// The same for dense operands, whose shape matters most: a multiprocessor loads little more than it can multiply.
fn dense_heights(width: u32, side: Side) -> &'static [u32] {
    match (side, width) {
        (Side::Swapped, ..96) | (Side::Usual, ..16) => &[],
        (Side::Swapped, 96..=128) => &[128, 192],
        (Side::Swapped, _) | (Side::Usual, 256..) => &[128],
        (Side::Usual, 16) => &[64, 128, 256],
        (Side::Usual, 32..=64) => &[64],
        (Side::Usual, 160) => &[64, 128, 192, 256],
        (Side::Usual, 192) => &[64, 128, 192],
        (Side::Usual, _) => &[64, 128],
    }
}

/// The sets of warpgroups that may share a tile's K, the usual number first.
fn slicings(signature @ Signature { b, .. }: &Signature, [m, n]: [u32; 2], instruction: Instruction) -> &'static [u32] {
    // One warpgroup can't decode fast enough alone, so a low tile gets two. Past 64 rows that leaves room only for
    // short stages, which read 16-bit weights slowly.
    let most_rows = if b.format.element.bits() < 16 { 96 } else { 64 };
    match () {
        // Warps on their own then take two bands, which share each load of the activations.
        () if n == 128 && m <= 16 && path::is_by_warps(instruction) && has_light_weights(signature) => &[2, 1],
        () if is_dense(signature) && m > 32 => &[1],
        () if n != 64 * signature.parts() || m > most_rows => &[1],
        // The batch-invariant mode can't slice, and is quickest at decode with warps that multiply on their own.
        () if path::is_by_warps(instruction) => &[2, 1],
        () => &[2],
    }
}

/// Whether blocks pair up along N, to load A once for both. All is as the kernel sees it.
fn shares_loads(problem: &Problem, side: Side, block: Tile) -> bool {
    let tiles_n = problem.n.div_ceil(block.n as usize);
    match side {
        // That A is the weights, and the tiles lie along the caller's M.
        Side::Swapped if is_dense(&problem.signature) => tiles_n > 1 && block.m > 128 && block.n == 128,
        // These gain nothing, and would be two more kernels.
        Side::Swapped if matches!([block.m, block.n], [64, _] | [192, 128]) => false,
        // A tile with no partner would often cost a round.
        Side::Swapped => tiles_n.is_multiple_of(2),
        // It saves power, which is what limits a long matmul.
        Side::Usual => {
            problem.signature.routed.is_none() && compiled_width(block.m) == 256 && problem.m >= 2048 && tiles_n > 1
        }
    }
}

/// The plan for a path and a tile, with K uncut. The tile's K is that of one slice's stage.
fn plan_at(
    problem: &Problem,
    pins: &MatmulPins,
    side: Side,
    (instruction, scales): (Instruction, Scales),
    tile: Tile,
    slices: u32,
) -> PersistentPlan {
    let line_k = path::line_k(problem.signature.b, (instruction, scales));
    let block = pins.block.unwrap_or(Tile { k: slices * pins.warp.map_or(tile.k, |warp| warp.k), ..tile });
    let warp_k = if block.k >= slices * line_k { block.k / slices } else { block.k };
    let warp = pins.warp.unwrap_or(Tile {
        m: block.m,
        n: if block.n == 256 || (block.n == 128 && slices > 1) { 32 } else { 16 * problem.signature.parts() },
        k: warp_k,
    });
    PersistentPlan {
        instruction,
        scales,
        block,
        warp,
        stages: 1,
        store: pins.store.unwrap_or(if block.m <= 16 && !Layout::stores_by_rows(&problem.signature) {
            Store::Direct
        } else {
            Store::Shuffle
        }),
        split_k: 1,
        tile_order: pins.tile_order.unwrap_or(8),
        cluster: pins.cluster.unwrap_or(if shares_loads(problem, side, block) { 2 } else { 1 }),
    }
}

/// `plan` with as deep a ring as fits, and whether it can then run.
fn with_ring(
    gpu: &NvidiaGpu,
    signature: &Signature,
    pins: &MatmulPins,
    side: Side,
    mut plan: PersistentPlan,
) -> Candidate<PersistentPlan> {
    let verdict = Layout::check_tiles(signature, &plan, side).and_then(|()| {
        let fits = |&stages: &u32| {
            Layout::new(signature, &PersistentPlan { stages, ..plan }).shared_bytes() <= gpu.shared_bytes
        };
        let deepest = (1..=MOST_STAGES * plan.warp.k / plan.block.k).rev().find(fits);
        plan.stages = pins.stages.or(deepest).unwrap_or(1);
        Layout::new(signature, &plan).check(gpu).map(|()| 0.0)
    });
    Candidate { plan, verdict }
}

/// The plan with the longest stage that suits the tile and K, or else with the shortest.
fn longest_stage(
    gpu: &NvidiaGpu,
    problem: &Problem,
    pins: &MatmulPins,
    side: Side,
    path: (Instruction, Scales),
    [m, n, slices]: [u32; 3],
) -> Candidate<PersistentPlan> {
    let signature = &problem.signature;
    let (seen, seen_pins) = (side.problem(problem), side.pins(pins));
    let at = |k: u32| {
        with_ring(
            gpu,
            signature,
            pins,
            side,
            side.plan(plan_at(&seen, &seen_pins, side, path, Tile { m, n, k }, slices)),
        )
    };
    let line_k = path::line_k(seen.signature.b, path);
    let longest = match () {
        // These gain more from a deeper ring than from longer stages.
        () if is_dense(signature) => 128,
        () if n == 128 && slices > 1 && !signature.is_fused() => 256,
        () => 512 / Terms::new(signature, path).a,
    };
    // A routed block has several tiles to fill its ring from, unless it serves one token.
    let least_stages = if signature.routed.is_some() && problem.m > 32 { 3 } else { 4 };
    let fits = |&k: &u32| k > line_k && k <= longest && (k == 128 || least_stages * k as usize <= problem.k);
    let longer = [512, 256, 128].into_iter().filter(fits);
    // A tile that has two bands of many rows decodes one instruction's K at a time, and needs long stages to keep up.
    let most_bytes = if signature.is_fused() && m > 128 { MOST_STAGE_BYTES * 4 / 3 } else { MOST_STAGE_BYTES };
    let suits = |candidate: &Candidate<PersistentPlan>| {
        // A `wgmma` that keeps its own sums holds two stages, so only a third can be on its way.
        let holds_one = path::is_by_warps(path.0) || path.1 == Scales::Accumulator;
        let loads_ahead = (holds_one && !signature.is_fused()) || candidate.plan.stages >= 3;
        // Tables of super-blocks take room, and with two stages a slice the three gatherers have uneven shares.
        let is_uneven = m == 8 && signature.b.format.super_block().is_some() && candidate.plan.stages < 3;
        candidate.verdict.is_ok()
            && loads_ahead
            && !is_uneven
            && Layout::new(signature, &candidate.plan).tile_bytes() <= most_bytes
    };
    longer.map(at).find(suits).unwrap_or_else(|| at(line_k))
}

pub(super) fn candidates(gpu: &NvidiaGpu, problem: &Problem, pins: &MatmulPins) -> Vec<Candidate<PersistentPlan>> {
    Side::worth_trying(problem, pins).flat_map(|side| candidates_on(gpu, problem, pins, side)).collect()
}

fn candidates_on(gpu: &NvidiaGpu, problem: &Problem, pins: &MatmulPins, side: Side) -> Vec<Candidate<PersistentPlan>> {
    let MatmulPins { block, warp, .. } = side.pins(pins);
    let signature = &side.signature(problem.signature);
    let tiles = |instruction| match (block, warp) {
        (Some(block), _) => vec![[block.m, block.n]],
        (None, Some(warp)) => vec![[warp.m, 8 * warp.n]],
        (None, None) if side == Side::Swapped && !is_dense(signature) => SWAPPED_TILES.into(),
        (None, None) => {
            let widths = WIDTHS.into_iter().filter(|&m| !is_too_narrow(m, problem, instruction));
            let beside =
                |m| if is_dense(signature) { dense_heights(m, side) } else { heights(m, signature, instruction) };
            widths.flat_map(|m| beside(m).iter().map(move |&n| [m, n])).collect()
        }
    };
    let splits = pins.split_k.as_ref().map_or(&SPLITS[..], std::slice::from_ref);
    let mut paths = path::paths(gpu, &side.problem(problem));
    // With scales, only the 8-bit instructions are sure to read both operands where TMA leaves them.
    paths.retain(|(instruction, _)| side == Side::Usual || is_dense(signature) || instruction.operand().0.bits() == 8);
    if pins.family != Some(Family::Persistent) && !path::is_worth_widening_b(problem) {
        paths.retain(|&path| !path::widens(&problem.signature, path)[1]);
    }
    let mut candidates = Vec::new();
    for path in paths {
        let sliced = |&[m, n]: &[u32; 2]| slicings(signature, [m, n], path.0).iter().map(move |&slices| [m, n, slices]);
        for tile in tiles(path.0).iter().flat_map(sliced) {
            let Candidate { plan, verdict } = longest_stage(gpu, problem, pins, side, path, tile);
            if verdict.is_err() {
                candidates.push(Candidate { plan: PersistentPlan { split_k: splits[0], ..plan }, verdict });
                continue;
            }
            let is_pinned = block.is_some() || warp.is_some();
            let narrower = if is_pinned { Vec::new() } else { narrower_tiles(problem, side, plan) };
            for plan in [plan].into_iter().chain(narrower) {
                candidates.extend(with_splits(gpu, problem, side, plan, splits));
            }
        }
    }
    candidates
}

/// The plans on the same kernel that cover M with the fewest rows to spare, for each number of tiles.
fn narrower_tiles(problem: &Problem, side: Side, plan: PersistentPlan) -> Vec<PersistentPlan> {
    let (layout, plan) = (Layout::new(&problem.signature, &plan), side.plan(plan));
    let tiles = |m: u32| side.problem(problem).m.div_ceil(m as usize);
    let just_below = layout.tile_ms().into_iter().filter(|&m| m < plan.block.m && compiled_width(m) == plan.block.m);
    let tightest = just_below.filter(|&m| tiles(m - layout.tile_m_step()) > tiles(m));
    tightest
        .map(|m| side.plan(PersistentPlan { block: Tile { m, ..plan.block }, warp: Tile { m, ..plan.warp }, ..plan }))
        .collect()
}

/// `plan` with each of `splits` that gives another schedule, and their times.
fn with_splits(
    gpu: &NvidiaGpu,
    problem: &Problem,
    side: Side,
    plan: PersistentPlan,
    splits: &[u32],
) -> Vec<Candidate<PersistentPlan>> {
    let (seen, layout) = (side.problem(problem), |plan: &PersistentPlan| Layout::new(&problem.signature, plan));
    let extents = seen.tiled_extents(layout(&plan).tile_m);
    let mut plans: Vec<PersistentPlan> = splits.iter().map(|&split_k| PersistentPlan { split_k, ..plan }).collect();
    plans.dedup_by_key(|plan| Schedule::new(gpu, &layout(plan), extents));
    // Warpgroups that store together can't each be the last to end a part.
    plans.retain(|plan| plan.split_k == 1 || layout(plan).storing_team() == 1);
    plans.into_iter().map(|plan| Candidate { verdict: Ok(cost::micros(gpu, &seen, &layout(&plan))), plan }).collect()
}
