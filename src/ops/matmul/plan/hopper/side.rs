//! Which operand is the instruction's 64-row one: B, unless the two are swapped.
//!
//! Each thread has sums of two rows of that operand, but of a quarter of the other's. So an A with scales for each row
//! and group is quicker there, if B has no such scales. Dense operands swap so that a tile can take any 16 rows of B.

use super::{PersistentPlan, is_dense};
use crate::format::WHOLE_AXIS;
use crate::ops::matmul::plan::{MatmulPins, Problem, Signature};
use crate::plan::{Operand, Tile};

/// Fewer would leave much of a tile's 64-row instructions unused.
const LEAST_SWAPPED_M: usize = 97;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Usual,
    Swapped,
}

/// Whether a tile of `operand` has many scales in each group of K.
pub(super) fn scales_each_row(operand: Operand) -> bool {
    let [rows, cols] = operand.block_extent();
    cols != WHOLE_AXIS && rows != WHOLE_AXIS && !rows.is_multiple_of(64)
}

/// The methods that take a value give the kernel's view of the caller's, or the caller's view of the kernel's.
impl Side {
    /// A warp usually has all of its block's M. Swapped, it has all of its N.
    pub fn of(plan: &PersistentPlan) -> Self {
        if plan.warp.m < plan.block.m && plan.warp.n == plan.block.n { Self::Swapped } else { Self::Usual }
    }

    pub fn worth_trying(problem: &Problem, pins: &MatmulPins) -> impl Iterator<Item = Self> + use<> {
        let Signature { a, b, .. } = problem.signature;
        let has_fewer_scales = scales_each_row(a) && !scales_each_row(b) && !problem.signature.is_fused();
        let helps = has_fewer_scales || is_dense(&problem.signature);
        // A warp has 16 or 32 rows of the 64-row operand.
        let sides = match pins.warp {
            Some(warp) if helps && warp.n > 32 => &[Self::Swapped][..],
            None if helps && problem.m >= LEAST_SWAPPED_M => &[Self::Usual, Self::Swapped],
            _ => &[Self::Usual],
        };
        sides.iter().copied()
    }

    fn tile(self, tile: Tile) -> Tile {
        if self == Self::Swapped { Tile { m: tile.n, n: tile.m, ..tile } } else { tile }
    }

    pub fn signature(self, signature: Signature) -> Signature {
        if self == Self::Swapped { Signature { a: signature.b, b: signature.a, ..signature } } else { signature }
    }

    pub fn problem(self, problem: &Problem) -> Problem {
        let (m, n) = if self == Self::Swapped { (problem.n, problem.m) } else { (problem.m, problem.n) };
        Problem { signature: self.signature(problem.signature), m, n, ..*problem }
    }

    pub fn plan(self, plan: PersistentPlan) -> PersistentPlan {
        PersistentPlan { block: self.tile(plan.block), warp: self.tile(plan.warp), ..plan }
    }

    pub fn pins(self, pins: &MatmulPins) -> MatmulPins {
        MatmulPins {
            block: pins.block.map(|tile| self.tile(tile)),
            warp: pins.warp.map(|tile| self.tile(tile)),
            ..*pins
        }
    }
}
