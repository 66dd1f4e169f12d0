//! Plans for shaders/matmul/tiled.wesl.

use super::{MainLoop, Refusal, WgslPlan, pipelines, tile};
use crate::format::Shift;
use crate::hardware::{Adapter, Class, Instruction};
use crate::ops::matmul::plan::{MatmulPins, Scales, Signature};
use crate::plan::{Operand, Tile, require};

/// A workgroup's tile, and an invocation's.
const TILES: &[(Tile, Tile)] = &[
    (tile(128, 128, 16), tile(8, 8, 4)),
    (tile(128, 64, 16), tile(8, 8, 4)),
    (tile(64, 128, 16), tile(8, 8, 4)),
    (tile(64, 64, 32), tile(8, 4, 4)),
    (tile(32, 32, 32), tile(4, 4, 4)),
    (tile(16, 64, 32), tile(4, 4, 4)),
];

const PACKED_TILES: &[(Tile, Tile)] = &[
    (tile(128, 128, 64), tile(8, 8, 16)),
    (tile(128, 64, 64), tile(8, 8, 16)),
    (tile(128, 64, 32), tile(8, 8, 16)),
    (tile(64, 64, 128), tile(8, 4, 16)),
    (tile(32, 32, 32), tile(4, 4, 16)),
    (tile(16, 64, 128), tile(4, 4, 16)),
];

pub(super) fn plans(adapter: &Adapter, signature: &Signature, pins: &MatmulPins) -> Vec<WgslPlan> {
    let scaled = |scales| if signature.is_scaled() { scales } else { Scales::None };
    let scalar = if signature.is_exact() { Instruction::MadI32 } else { Instruction::FmaF32 };
    let mut kinds = vec![(scalar, scaled(Scales::Operand), TILES)];
    if adapter.has_packed_dot && signature.a.format.element.is_integer() && signature.b.format.element.is_integer() {
        kinds.push((Instruction::PackedDot, scaled(Scales::Accumulator), PACKED_TILES));
    }
    let mut plans = Vec::new();
    for (instruction, scales, tiles) in kinds {
        let is_offered = |(_, warp): &&(Tile, Tile)| warp.m * warp.n <= adapter.cores.most_sums;
        for &(block, warp) in tiles.iter().filter(is_offered) {
            // Outer products need the fewest registers, but read scalars, which only some compilers join up.
            let usual =
                if adapter.class == Class::Discrete && instruction != Instruction::PackedDot { 1 } else { warp.k };
            let k1 = |operand: Operand, pin: Option<u32>| match pin {
                _ if operand.transposed => 1,
                Some(k1) if k1 == warp.k || (k1 == 1 && instruction != Instruction::PackedDot) => k1,
                _ => usual,
            };
            let (a_k1, b_k1) = (k1(signature.a, pins.a_k1), k1(signature.b, pins.b_k1));
            let (block, warp) = (pins.block.unwrap_or(block), pins.warp.unwrap_or(warp));
            let plan =
                |pipeline| WgslPlan::new(MainLoop::Tiled { pipeline, a_k1, b_k1 }, instruction, scales, block, warp);
            plans.extend(pipelines(pins).map(plan));
        }
    }
    plans
}

pub(super) fn check(signature: &Signature, plan: &WgslPlan) -> Refusal {
    let WgslPlan { block, warp, instruction, .. } = *plan;
    let k = if instruction == Instruction::PackedDot { 16 } else { 4 };
    require(warp.m >= 4 && warp.n >= 4 && warp.k == k, || format!("an invocation multiplies patches of 4x4x{k}"))?;
    require(warp.m * warp.n <= 128, || "an invocation's registers hold at most 128 sums".into())?;
    require(block.m >= 2 * warp.m, || "a workgroup has at least two rows of invocations".into())?;
    require(block.m.min(block.n).min(block.k) >= 8, || "a stage is loaded in runs of 8".into())?;
    if instruction == Instruction::PackedDot {
        require(block.k <= 128, || "a stage of packed dot products has a K of at most 128".into())?;
        for Operand { format, transposed, .. } in [signature.a, signature.b] {
            require(!transposed, || "packed dot products read along K, so no operand can be transposed".into())?;
            require(format.shift() == Shift::None, || format!("the shifted codes of {format} don't fit in int8"))?;
            let has_one_scale = format.block_extent()[1].is_multiple_of(block.k);
            require(has_one_scale, || format!("the scale of {format} changes within a stage of {}", block.k))?;
        }
    }
    Ok(())
}

pub(super) fn workgroup_bytes(signature: &Signature, plan: &WgslPlan) -> u32 {
    let block = plan.block;
    let row = match plan.instruction {
        Instruction::PackedDot if signature.is_exact() => block.k,
        Instruction::PackedDot => block.k + 4,
        _ => 4 * block.k,
    };
    (block.m + block.n) * row
}
