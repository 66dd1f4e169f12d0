//! The matmul on CUDA and HIP, and what its kernels share.

mod combine;
mod hopper;
mod vector;
mod warps;

use super::plan::{Plan, Signature, Terms};
use super::{MatmulCall, MatmulKernel};
use crate::Result;
use crate::backend::native::{NativeKernel, Queue, Source};
use crate::backend::{PlaneView, arguments};
use crate::hardware::Gpu;
use crate::plan::{Operand, Order, Tile};

arguments! {
    struct Tiles<'a> {
        value tiles_m: u32,
        value tiles_n: u32,
        value tile_order: u32,
        /// For a K that is cut: the sums of each part, and for each tile a count of the parts that are done.
        write partial_sums: Option<&'a PlaneView>,
        write arrivals: Option<&'a PlaneView>,
    }
}

/// Whether a kernel may read the weights before the one ahead of it has ended. Only `prepare` writes such weights, and
/// no later kernel starts until it is done.
fn weights_are_settled(call: &MatmulCall) -> u32 {
    let mut weights = [Some(call.b), call.gate.up].into_iter().flatten();
    weights.all(|weight| weight.order != Order::Stored && !weight.codes.memory.is_foreign()).into()
}

/// The tiles along N, each with `block_n` rows of a weight.
fn tiles_n(signature: &Signature, call: &MatmulCall, block_n: u32) -> u32 {
    let is_interleaved = signature.gating.is_some() && signature.parts() == 1;
    (call.out.shape.cols as u32 * if is_interleaved { 2 } else { 1 }).div_ceil(block_n)
}

/// The constants that all kernels take.
fn common_source(root: &'static str, signature: &Signature, terms: Terms, block: Tile, warp: Tile) -> Source {
    let (Signature { epilogue, gating, routed, .. }, route_weight) = (*signature, signature.route_weight());
    Source::new(root)
        .operand("A", signature.a)
        .operand("B", signature.b)
        .number("A_TERMS", terms.a)
        .number("B_TERMS", terms.b)
        .operand("Result", Operand::new(signature.result()))
        .element("OUTPUT", route_weight.map_or(epilogue.output, |_| signature.term_type()))
        .element("BIAS", epilogue.bias)
        .element("ADDEND", epilogue.addend.filter(|_| route_weight.is_none()))
        .optional("Pairing", "PAIRING", gating.map(|gating| gating.pairing))
        .optional("Activation", "GATE", gating.and_then(|gating| gating.op.activation()))
        .number("CLAMPS", gating.is_some_and(|gating| gating.op.is_clamped()))
        .number("ROUTED", routed.is_some())
        .element("ROUTE_WEIGHT", route_weight)
        .number("TALLEST_COMBINING_TILE", combine::TALLEST_TILE)
        .element("TOTAL_ADDEND", route_weight.and(epilogue.addend))
        .macro_value("HAS_COMBINE_KERNEL", u32::from(route_weight.is_some()))
        .optional("Activation", "ACTIVATION", epilogue.activation)
        .number("BLOCK_M", block.m)
        .number("BLOCK_N", block.n)
        .number("BLOCK_K", block.k)
        .number("WARP_N", warp.n)
}

impl NativeKernel for MatmulKernel {
    fn source(&self, gpu: &dyn Gpu) -> Result<Source> {
        match &self.plan {
            Plan::Mma(plan) => Ok(warps::source(gpu, &self.signature, plan)),
            Plan::Vector(plan) => Ok(vector::source(&self.signature, plan)),
            Plan::Persistent(plan) => Ok(hopper::source(&self.signature, plan)),
            _ => Err(self.misplanned()),
        }
    }

    fn launch(&self, call: &MatmulCall, queue: &mut dyn Queue) -> Result<()> {
        match &self.plan {
            Plan::Mma(plan) => warps::launch(queue, &self.signature, plan, *call),
            Plan::Vector(plan) => vector::launch(queue, &self.signature, plan, *call),
            Plan::Persistent(plan) => hopper::launch(queue, &self.signature, plan, *call),
            _ => Err(self.misplanned()),
        }
    }
}

#[test]
fn editors_see_the_headers() {
    use super::plan::{self, Epilogue, Problem};
    use crate::{Element, Format, Hardware};

    for (folder, device, a, m) in [
        ("matmul", "a100", Format::MXFP8, 4096),
        ("matmul/hip", "mi300x", Format::MXFP8, 4096),
        ("matmul/hopper", "h100", Format::MXFP8, 4096),
        ("matmul/vector", "h100", Format::BF16, 1),
    ] {
        let (hardware, a, b) = (Hardware::named(device).unwrap(), Operand::new(a), Operand::new(Format::MXFP8));
        let b = Operand { order: plan::prepared_order(&hardware, b, a.format), ..b };
        let epilogue = Epilogue { output: Element::Bf16, bias: None, addend: None, activation: None };
        let signature = Signature::new(a, b, epilogue);
        let problem = Problem { signature, batch: 1, m, n: 4096, k: 4096 };
        let plan = plan::choose(&hardware, &problem, &Default::default()).unwrap();
        crate::backend::native::editor::check_headers(folder, device, &MatmulKernel { signature, plan });
    }
}
