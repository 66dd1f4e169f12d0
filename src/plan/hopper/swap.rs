//! Plans in which A and B change places.
//!
//! Each thread has sums of two rows of the instruction's 64-row operand, but of a quarter of its wide one. So an A with
//! scales for each row and group is quicker as the 64-row operand, where B has no such scales.

use super::{candidates_among, path};
use crate::format::WHOLE_AXIS;
use crate::plan::mma::NvidiaGpu;
use crate::plan::{Candidate, Operand, Pins, Plan, Problem, Signature, Tile};

/// The rows of B and of A in a block.
const TILES: [[u32; 2]; 3] = [[64, 128], [128, 128], [256, 128]];
/// TMA is slow to fill the rows that fewer would leave empty.
const LEAST_M: usize = 97;
/// The columns of a line of output, at most.
const LINE: u32 = 64;

/// Whether a tile of `operand` has many scales in each group of K.
pub(super) fn scales_each_row(operand: Operand) -> bool {
    let [rows, cols] = operand.block_extent();
    cols != WHOLE_AXIS && rows != WHOLE_AXIS && !rows.is_multiple_of(64)
}

/// A warp usually has all of its block's M, and here all of its N.
pub(super) fn is_swapped(plan: &Plan) -> bool {
    plan.warp.m < plan.block.m && plan.warp.n == plan.block.n
}

fn tile(tile: Tile) -> Tile {
    Tile { m: tile.n, n: tile.m, ..tile }
}

pub(super) fn signature(signature: &Signature) -> Signature {
    Signature { a: signature.b, b: signature.a, ..*signature }
}

pub(super) fn plan(plan: &Plan) -> Plan {
    Plan { block: tile(plan.block), warp: tile(plan.warp), ..*plan }
}

pub(super) fn candidates(gpu: &NvidiaGpu, problem: &Problem, pins: &Pins) -> Vec<Candidate> {
    let is_worth_it = scales_each_row(problem.signature.a) && !scales_each_row(problem.signature.b);
    let has_whole_lines = [pins.block, pins.warp].into_iter().flatten().all(|tile| tile.n.is_multiple_of(LINE));
    if !is_worth_it || problem.m < LEAST_M || !has_whole_lines {
        return Vec::new();
    }
    let problem = &Problem { signature: signature(&problem.signature), m: problem.n, n: problem.m, ..*problem };
    let pins = &Pins { block: pins.block.map(tile), warp: pins.warp.map(tile), ..*pins };
    let mut paths = path::paths(gpu, problem);
    // These instructions read both operands where TMA leaves them.
    paths.retain(|(instruction, _)| instruction.operand().0.bits() == 8);
    let candidates = candidates_among(gpu, problem, pins, paths, TILES.into()).into_iter();
    candidates.map(|candidate| Candidate { plan: plan(&candidate.plan), ..candidate }).collect()
}
