//! From a matmul and a hardware description to a plan. Pure functions, with no GPU types.

pub(crate) mod cpu;
mod fields;
pub(crate) mod hopper;
mod invariant;
pub(crate) mod mma;
mod problem;
mod terms;
pub(crate) mod tuned;
mod variants;
pub(crate) mod vector;
pub(crate) mod webgpu;

pub(crate) use fields::{Family, MatmulPins, Route, Scales, Scheduler, Store};
pub(crate) use problem::{Epilogue, Gating, Pairing, Problem, Routed, Signature, default_output};
pub(crate) use terms::Terms;
pub(crate) use variants::Plan;

use crate::error::error;
use crate::format::Format;
use crate::hardware::{Architecture, Hardware};
use crate::plan::{Candidate, Operand, Order, Pins, best, planned_rows, rank};
use crate::{Result, backend};

/// What each family that `hardware` has offers. They take `pins` as hints, and may not honour them.
fn offered(hardware: &Hardware, problem: &Problem, pins: &MatmulPins) -> Vec<Candidate<Plan>> {
    fn all<P>(variant: fn(P) -> Plan, candidates: Vec<Candidate<P>>) -> impl Iterator<Item = Candidate<Plan>> {
        candidates.into_iter().map(move |candidate| candidate.map(variant))
    }
    let problem = &Problem { m: planned_rows(problem.m), ..*problem };
    match &hardware.architecture {
        Architecture::Cpu if !backend::cpu::IS_BUILT => Vec::new(),
        Architecture::Cpu => all(Plan::Panel, cpu::candidates(problem, pins)).collect(),
        // This keeps their planners out of a page's download.
        Architecture::Nvidia(_) | Architecture::Amd(_) if cfg!(target_family = "wasm") => Vec::new(),
        Architecture::Nvidia(gpu) => all(Plan::Persistent, hopper::candidates(gpu, problem, pins))
            .chain(all(Plan::Vector, vector::candidates(gpu, problem, pins)))
            .chain(all(Plan::Mma, mma::candidates(gpu, problem, pins)))
            .collect(),
        Architecture::Amd(gpu) => all(Plan::Mma, mma::candidates(gpu, problem, pins)).collect(),
        Architecture::WebGpu(adapter) => all(Plan::Wgsl, webgpu::candidates(adapter, problem, pins)).collect(),
    }
}

fn ranked(hardware: &Hardware, problem: &Problem, pins: &MatmulPins) -> Vec<Candidate<Plan>> {
    let streams = matches!(&hardware.architecture, Architecture::Nvidia(gpu) if hopper::yields_to_stream(gpu, problem));
    // The estimates for different kernels are not exact enough to compare.
    let precedence = |plan: &Plan| match plan.family() {
        Family::Vector => 0,
        Family::Stream if streams => 1,
        Family::Persistent => 2,
        _ => 3,
    };
    rank(offered(hardware, problem, pins), pins, precedence)
}

/// Every plan considered for `problem`, best first, with the refused ones last.
pub(crate) fn candidates(hardware: &Hardware, problem: &Problem, pins: &Pins) -> Vec<Candidate<Plan>> {
    let list = if pins.is_batch_invariant() { invariant::candidates } else { ranked };
    list(hardware, problem, &pins.read())
}

/// The plan with the least estimated time.
pub(crate) fn choose(hardware: &Hardware, problem: &Problem, pins: &Pins) -> Result<Plan> {
    let Signature { a, b, .. } = problem.signature;
    best(candidates(hardware, problem, pins)).map_err(|reason| {
        error!(Unsupported, "no plan for {} x {} on {}: {reason}", a.format, b.format, hardware.name())
    })
}

/// The order that `prepare` gives `weight`, for activations that are expected in this format.
pub(crate) fn prepared_order(hardware: &Hardware, weight: Operand, activations: Format) -> Order {
    match &hardware.architecture {
        // A record then serves 256 rows at one K, which no fragment has a use for.
        Architecture::Nvidia(_) | Architecture::Amd(_)
            if weight.transposed && weight.format.super_block().is_some() =>
        {
            Order::Stored
        }
        Architecture::Nvidia(gpu) => hopper::prepared_order(gpu, weight, activations)
            .unwrap_or_else(|| mma::prepared_order(gpu, weight, activations)),
        Architecture::Amd(gpu) => mma::prepared_order(gpu, weight, activations),
        Architecture::WebGpu(adapter) => webgpu::prepared_order(adapter, weight),
        Architecture::Cpu => cpu::prepared_order(weight),
    }
}
