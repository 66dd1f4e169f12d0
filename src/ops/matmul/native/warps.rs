//! The matmul that each warp runs by itself: `mma.sync`, MFMA and WMMA.

use super::combine::{self, Combine};
use super::{Tiles, common_source, tiles_n};
use crate::Result;
use crate::backend::arguments;
use crate::backend::native::{Grid, Queue, Source};
use crate::format::{Element, Shape};
use crate::hardware::{Gpu, Instruction};
use crate::ops::matmul::MatmulCall;
use crate::ops::matmul::plan::Signature;
use crate::ops::matmul::plan::mma::{MmaPlan, Resources, k_per_split};

arguments! {
    struct MatmulParams<'a> {
        include call: MatmulCall<'a>,
        include tiles: Tiles<'a>,
        include combine: Combine<'a>,
        /// The blocks that share a tile, and the K that each takes.
        value splits: u32,
        value split_k: u32,
    }
}

pub(super) fn source(gpu: &dyn Gpu, signature: &Signature, plan: &MmaPlan) -> Source {
    let (resources, (operand, instruction_k)) = (Resources::new(signature, plan), plan.instruction.operand());
    common_source("matmul/matmul.cu", signature, resources.terms, plan.block, plan.warp)
        .params::<MatmulParams>()
        .choice("Scales", "SCALES", plan.scales)
        .choice("Store", "STORE", plan.store)
        .number("STAGES", plan.stages)
        .element("OPERAND", operand)
        .choice("Scheduler", "SCHEDULER", plan.scheduler)
        .choice("Route", "B_ROUTE", plan.b_route)
        .number("F16_SUMS", plan.instruction.sums_in_f16())
        .number("WIDENS_FP8", plan.instruction.widens_fp8())
        .number("BAND", resources.geometry.band)
        .number("INSTRUCTION_K", instruction_k)
        .number("FRAGMENT_K", resources.fragment_k)
        .number("STEP_K", resources.step_k())
        .number("WARP_M", plan.warp.m)
        .number("WARP_K", plan.warp.k)
        .number("A_K1", plan.a_k1)
        .number("B_K1", plan.b_k1)
        .number("B_IN_FRAGMENTS", resources.b_in_fragments())
        .number("SPLITS_K", plan.split_k > 1)
        .number("TEAM_THREADS", resources.threads() / resources.slices())
        .number("KEPT_LIST_WORDS", 0)
        .number("SHARED_BYTES", resources.shared_bytes())
        .number("RESIDENT_BLOCKS", resources.resident_blocks(&gpu.limits()))
        .macro_value("USES_FMA", u32::from(plan.instruction == Instruction::FmaF32))
}

pub(super) fn launch(queue: &mut dyn Queue, signature: &Signature, plan: &MmaPlan, call: MatmulCall) -> Result<()> {
    let (Shape { batch, rows, .. }, resources) = (call.out.shape, Resources::new(signature, plan));
    let tiles_m = signature.routed.map_or((rows as u32).div_ceil(plan.block.m), |_| call.routed.most_tiles);
    let tiles_n = tiles_n(signature, &call, plan.block.n);
    let tile_count = batch as u64 * u64::from(tiles_m) * u64::from(tiles_n);
    let split_k = k_per_split(signature, plan, call.k());
    let splits = call.k().div_ceil(split_k).max(1) as u32;
    let grid = Grid::new(tile_count * u64::from(splits), resources.threads())?;

    let (parts, cut_tiles) = if plan.split_k > 1 { (grid.blocks, tile_count) } else { (0, 0) };
    let part_shape = [parts, plan.block.m * plan.block.n * signature.parts()].map(|extent| extent as usize).into();
    let [partial_sums, terms] = queue.workspace([(Element::F32, part_shape), combine::terms(signature, &call)])?;
    let [arrivals, column_arrivals] = combine::counters(queue, cut_tiles, plan.block, &call)?;
    let (partial_sums, arrivals, mut call) = (partial_sums.as_ref(), arrivals.as_ref(), call);
    let combine = Combine::new(&mut call, terms.as_ref(), column_arrivals.as_ref());
    let tiles = Tiles { tiles_m, tiles_n, tile_order: plan.tile_order.min(tiles_m), partial_sums, arrivals };
    let params = MatmulParams { call, tiles, combine, splits, split_k: split_k as u32 };
    queue.dispatch("matmul", grid.shared_bytes(resources.shared_bytes()).starting_early(), &params)?;
    combine.finish(queue, &params)
}
