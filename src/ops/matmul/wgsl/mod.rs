//! The passes of a matmul: finding the rows' peaks if it is done in f16, multiplying, and adding up partial sums.

mod finish;
mod operand;
mod peaks;
mod planes;
mod product;
#[cfg(test)]
mod tests;

use finish::Finish;
pub(in crate::ops) use peaks::{Peaks, find_peaks, peaks_shape};
use planes::Planes;
use product::{ByToken, Product, SecondLook};

use super::plan::Plan;
use super::plan::webgpu::WgslPlan;
use super::{MatmulCall, MatmulKernel};
use crate::Result;
use crate::backend::arguments;
use crate::backend::wgsl::{Axis, Bindings, Module, Piece, Script, Shader, WgslKernel};
use crate::format::Element;
use crate::hardware::Adapter;

const PARTIAL_WORKSPACE: usize = 0;
const DOUBT_WORKSPACE: usize = 3;

/// Sums of int8 products can outgrow i32 from twice this K. Longer ones are made in pieces of it.
const INTEGER_PIECE_K: u64 = 1 << 16;

arguments! {
    struct Scalars {
        value alpha: f32,
        value swiglu_limit: f32,
        value swiglu_alpha: f32,
        value half_cols: u32,
        value routes: u32,
        value sources_row: u32,
        value tiles_row: u32,
        value listed_tiles: u32,
    }
}

impl Scalars {
    fn new(&MatmulCall { out, alpha, gate, routed, .. }: &MatmulCall, job: &Piece) -> Self {
        Self {
            alpha,
            swiglu_limit: gate.swiglu_limit,
            swiglu_alpha: gate.swiglu_alpha,
            half_cols: out.shape.cols as u32,
            routes: routed.tokens * routed.top,
            sources_row: routed.sources_row,
            tiles_row: routed.tiles_row,
            listed_tiles: job.listed_tiles.unwrap_or(0) as u32,
        }
    }
}

impl MatmulKernel {
    fn wgsl_plan(&self) -> Result<WgslPlan> {
        if let Plan::Wgsl(plan) = self.plan { Ok(plan) } else { Err(self.misplanned()) }
    }
}

fn with_ragged_k(product: Product, pieces: &[Piece]) -> Product {
    let ragged_k = pieces.iter().any(|piece| !piece.k().end.is_multiple_of(product.k_step().into()));
    Product { ragged_k, ..product }
}

fn multiply(
    script: &mut dyn Script,
    product: Product,
    (job, pieces): (&Piece, &[Piece]),
    bindings: Bindings,
    scalars: &Scalars,
) -> Result<()> {
    let (product, WgslPlan { block, split_k, .. }) = (with_ragged_k(product, pieces), product.plan);
    let tiles = job.length(0) * job.length(1).div_ceil(block.m.into()) * job.length(2).div_ceil(block.n.into());
    let words = product
        .prefers_second_look(script.adapter())
        .then(|| tiles * u64::from(split_k * product.threads * product.doubt_words()));
    let Some(words) = words.filter(|words| 4 * words <= script.binding_limits().bytes) else {
        return script.dispatch(&product, pieces, &bindings, scalars);
    };

    let (product, left_over) =
        (Product { leaves_doubts: true, ..product }, script.workspace(DOUBT_WORKSPACE, [1, words as usize].into(), 1)?);
    let bindings = bindings.plane("left_over", &left_over, [Axis::WHOLE; 2]);
    // The next piece of K adds to this one's sums, so those must be whole first.
    pieces.chunks(1).try_for_each(|piece| {
        script.dispatch(&product, piece, &bindings, scalars)?;
        script.dispatch(&SecondLook(product), piece, &bindings, scalars)
    })
}

impl WgslKernel for MatmulKernel {
    fn main_module(&self, adapter: &Adapter) -> Result<Module> {
        Ok(Product::new(adapter, self.signature, self.wgsl_plan()?, Finish::new(&self.signature)).module())
    }

    fn record(&self, call: &MatmulCall, script: &mut dyn Script) -> Result<()> {
        let (signature, plan, out, k) = (self.signature, self.wgsl_plan()?, call.out, call.k() as u64);
        let planes = Planes::new(script, signature, &plan, call)?;
        let outgrows_i32 = signature.is_exact() && out.element != Element::I32 && k >= 2 * INTEGER_PIECE_K;
        let mut finish = Finish::new(&signature);
        finish.is_exact &= !outgrows_i32;
        finish.out_is_aligned = u64::from(out.alignment()) >= out.element.bytes(4);
        (finish.has_twins, finish.top) = (planes.has_twins(), planes.rows_per_result());

        let (product, class) = (Product::new(script.adapter(), signature, plan, finish), script.adapter().class);
        let product = Product { loads_whole_records: planes.has_whole_records(), ..product };
        let (job, by_token) = (planes.job(), product.by_token(script.adapter()));
        let scalars = Scalars::new(call, &job);
        let piece_k = class.longest_k().min(if outgrows_i32 { INTEGER_PIECE_K } else { u64::MAX });

        if (!product.is_partial || by_token.is_some()) && k <= piece_k {
            let bindings = planes.operands().and(planes.epilogue(Axis::ROW.per(finish.top)));
            let pieces = script.cut(job, &bindings, piece_k)?;
            match by_token {
                // It needs all the experts at once.
                Some(ByToken(product)) if pieces == [job] => {
                    let tokens = Piece { listed_tiles: Some(call.routed.tokens.into()), ..job };
                    return script.dispatch(&ByToken(with_ragged_k(product, &pieces)), &[tokens], &bindings, &scalars);
                }
                None if pieces.iter().all(|piece| planes.can_finish(piece)) => {
                    return multiply(script, product, (&job, &pieces), bindings, &scalars);
                }
                _ => {}
            }
        }

        let (product, shape) = (Product { is_partial: true, ..product }, planes.sums_shape());
        let per_result = finish.top * plan.split_k;
        let partial = script.workspace(PARTIAL_WORKSPACE, shape, per_result as usize)?;
        let bindings = planes.operands().plane("partial", &partial, [Axis::ROW.times(plan.split_k), Axis::COL]);
        let pieces = script.cut(job, &bindings, piece_k)?;
        multiply(script, product, (&job, &pieces), bindings, &scalars)?;

        let bindings = planes.late_epilogue().plane("partial", &partial, [Axis::ROW.times(per_result), Axis::COL]);
        script.run(&product.reduction(), shape, &bindings, &scalars)
    }
}
