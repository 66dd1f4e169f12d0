//! The matmul for the one row of a decode step.

use super::combine::{self, Combine};
use super::{Tiles, common_source, tiles_n, weights_are_settled};
use crate::Result;
use crate::backend::arguments;
use crate::backend::native::{Grid, Queue, Source};
use crate::format::Shape;
use crate::hardware::Instruction;
use crate::ops::matmul::MatmulCall;
use crate::ops::matmul::plan::vector::VectorPlan;
use crate::ops::matmul::plan::{Signature, Terms};

arguments! {
    struct MatmulParams<'a> {
        include call: MatmulCall<'a>,
        include tiles: Tiles<'a>,
        include combine: Combine<'a>,
        value weights_are_settled: u32,
    }
}

pub(super) fn source(signature: &Signature, plan: &VectorPlan) -> Source {
    let terms = Terms::new(signature, (plan.instruction, plan.scales));
    common_source("matmul/vector/matmul.cu", signature, terms, plan.block, plan.warp)
        .params::<MatmulParams>()
        .choice("Scales", "SCALES", plan.scales)
        .element("OPERAND", plan.instruction.operand().0)
        .macro_value("IN_FRAGMENTS", u32::from(signature.b.is_in_fragments()))
        .macro_value("BY_FMA", u32::from(plan.instruction == Instruction::FmaF32))
        .number("KEPT_LIST_WORDS", 0)
        .number("SHARED_BYTES", plan.shared_bytes(signature))
        .number("RESIDENT_BLOCKS", plan.resident_blocks(signature))
}

pub(super) fn launch(queue: &mut dyn Queue, signature: &Signature, plan: &VectorPlan, call: MatmulCall) -> Result<()> {
    let Shape { batch, rows, .. } = call.out.shape;
    let tiles_m = signature.routed.map_or(rows as u32, |_| call.routed.most_tiles);
    let tiles_n = tiles_n(signature, &call, plan.block.n);
    let grid = Grid::new(batch as u64 * u64::from(tiles_m) * u64::from(tiles_n), plan.threads(signature))?;

    let [terms] = queue.workspace([combine::terms(signature, &call)])?;
    let [_, column_arrivals] = combine::counters(queue, 0, plan.block, &call)?;
    let (weights_are_settled, mut call) = (weights_are_settled(&call), call);
    let combine = Combine::new(&mut call, terms.as_ref(), column_arrivals.as_ref());
    let tiles = Tiles { tiles_m, tiles_n, tile_order: 1, partial_sums: None, arrivals: None };
    let params = MatmulParams { call, tiles, combine, weights_are_settled };
    queue.dispatch("matmul", grid.shared_bytes(plan.shared_bytes(signature)).starting_early(), &params)?;
    combine.finish(queue, &params)
}
