//! The fields of a matmul's plans, which docs/plans.md defines.

use serde::{Deserialize, Serialize};

use crate::hardware::Instruction;
use crate::plan::{Tile, count, fields, word};

/// A kernel skeleton.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Family {
    /// The CPU: a thread takes a panel of the result through all of K.
    Panel,
    /// A block stages tiles of A and B in shared memory, and each warp multiplies its part.
    Tiled,
    /// Small M: the weights stream past once, and a block's warps split K.
    Stream,
    /// Hopper: a block for each multiprocessor walks the tiles, with warps that only load and warps that only multiply.
    Persistent,
    /// Hopper, one row: small blocks load weights straight to registers, and their warps split K.
    Vector,
}

/// Where block scales are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scales {
    /// There are none.
    None,
    /// Into the operand, as it is decoded.
    Operand,
    /// By the matrix instruction, which takes them beside the codes.
    Instruction,
    /// To each group's partial sum.
    Accumulator,
    /// Once, to the finished sum: no scale changes along K.
    Epilogue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scheduler {
    /// Each warp loads its next step while it multiplies this one.
    Intrawave,
    /// The warps load a step, meet, and multiply it together.
    Interwave,
}

/// How B reaches the registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Route {
    Shared,
    Direct,
}

/// How sums leave the registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Store {
    /// Each thread writes the sums that it holds.
    Direct,
    /// Through shared memory, so that each thread writes a wide vector.
    Shuffle,
}

fields! {
    /// The fields of every family. A plan has only its own.
    MatmulPins {
        family: Family = word,
        instruction: Instruction = word,
        scales: Scales = word,
        block: Tile = Tile::parse,
        warp: Tile = Tile::parse,
        a_k1: u32 = count,
        b_k1: u32 = count,
        stages: u32 = count,
        scheduler: Scheduler = word,
        b_route: Route = word,
        store: Store = word,
        split_k: u32 = count,
        tile_order: u32 = count,
        cluster: u32 = count,
    }
}
