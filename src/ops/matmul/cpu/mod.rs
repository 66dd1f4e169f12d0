//! The matmul on the host's cores. B is read in [strips](crate::backend::cpu::strips), so each lane of a vector is one
//! column of the result: no sum crosses lanes, and a vector of scales serves a vector of sums.
//!
//! A chunk of a strip goes through short loops in the nearest cache, each of which knows one thing about the format.
//! So the code grows with the sum of the widths, scalings and tiles, and not with their product.

mod activations;
mod epilogue;
mod gate;
mod kernels;
mod product;
mod routed;
mod scales;
mod unpack;
mod widen;

use std::ops::Range;

use activations::Sources;
use epilogue::Epilogue;
use gate::Gate;
use product::{Product, Scratch, Tile};

use super::plan::Plan;
use super::plan::cpu::PanelPlan;
use super::{MatmulCall, MatmulKernel};
use crate::Result;
use crate::backend::CpuKernel;
use crate::backend::cpu::simd::LANES;
use crate::backend::cpu::{for_each, threads, with_kept};
use crate::cache::Shared;

impl CpuKernel for MatmulKernel {
    fn run(&self, call: &MatmulCall) -> Result<()> {
        let Self { signature, plan: Plan::Panel(plan) } = self else { return Err(self.misplanned()) };
        let product = Product::new([call.a, call.b], signature, *plan)?;
        let gate = signature.gating.map(|gating| Gate::new(gating.op, &call.gate, &product)).transpose()?;
        let tiler = Tiler { plan, call, product, gate, epilogue: Epilogue::new(signature, call) };
        if let Some(routed) = signature.routed {
            return routed::run(routed, tiler);
        }
        let (shape, height) = (call.out.shape, plan.block.m as usize);
        let down = shape.rows.div_ceil(height);
        tiler.for_each_tile([shape.batch * down, shape.rows.min(height)], |band, cols| {
            let (batch, first) = (band / down, band % down * height);
            let rows = first..shape.rows.min(first + height);
            // One matrix serves a whole stack.
            let sources = Sources { batch: batch % call.a.shape.batch, rows: rows.clone(), table: None };
            tiler.make(Tile { sources, batch: batch % call.b.shape.batch, cols }, batch, rows.map(|row| [batch, row]))
        })
    }
}

/// All that a call's tiles share.
struct Tiler<'a> {
    plan: &'a PanelPlan,
    call: &'a MatmulCall<'a>,
    product: Product<'a>,
    gate: Option<Gate<'a>>,
    epilogue: Epilogue<'a>,
}

impl Tiler<'_> {
    /// Multiplies `tile`, and stores it as [`Epilogue::store`] does.
    fn make(&self, tile: Tile, matrix: usize, places: impl Iterator<Item = [usize; 2]>) -> Result<()> {
        let Self { product, epilogue, .. } = self;
        with_kept(|scratch: &mut Scratch| match &self.gate {
            Some(gate) => gate.multiply((product, epilogue), tile, scratch, matrix, places),
            None => product.multiply(&tile, scratch).and_then(|()| epilogue.store(&tile, scratch, matrix, places)),
        })
    }

    /// Calls `work` with each of some bands of about `rows` rows, and each range of the result's columns.
    fn for_each_tile(
        &self,
        [bands, rows]: [usize; 2],
        work: impl Fn(usize, Range<usize>) -> Result<()> + Shared,
    ) -> Result<()> {
        /// So that a slow thread leaves some to the others.
        const JOBS_PER_THREAD: usize = 6;
        /// Any fewer are done before another core hears of them.
        const LEAST_PRODUCTS: usize = 1 << 15;
        let Self { plan, call, epilogue, .. } = self;
        let cols = call.out.shape.cols;
        let even_share = cols.div_ceil((threads() * JOBS_PER_THREAD).div_ceil(bands.max(1)));
        let least = LEAST_PRODUCTS / rows.saturating_mul(call.k()).max(1);
        let group = if rows > 1 && cols >= threads() * kernels::MOST_STRIPS * LANES / bands.max(1) {
            kernels::MOST_STRIPS
        } else {
            1
        };
        let width = even_share.max(least).next_multiple_of(group * LANES).min(plan.block.n as usize);
        let sharing_a_scale = epilogue.quantized.map_or(1, |(format, _)| format.block_extent()[1]);
        let width = width.next_multiple_of(sharing_a_scale as usize);
        let across = cols.div_ceil(width);
        for_each(bands * across, |job| {
            let first = job % across * width;
            work(job / across, first..cols.min(first + width))
        })
    }
}
