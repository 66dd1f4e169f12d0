//! The shader that finds how large each row of an operand is, before a matmul in f16.

use super::Grid;
use super::module::{Access, Module};
use crate::format::{Element, Shift};
use crate::plan::Operand;

const THREADS: u32 = 256;

pub(super) fn module(operand: Operand) -> Module {
    let Operand { format, transposed, .. } = operand;
    let [rows_per_block, k_per_block] = if format.scaling.is_some() { operand.block_extent() } else { [1, 1] };
    let lanes = match k_per_block {
        1 if !transposed => 128,
        ..=64 => 16,
        _ => 8,
    };
    // No code's magnitude, with any zero point taken off, exceeds 2 to this power.
    let code_exponent = match format.shift() {
        _ if format.scaling.is_none() => 0,
        Shift::Zero => 8,
        _ => (format.element.max() as u32).ilog2() + 1,
    };
    let mut module = Module::new(Grid { tile: [1, THREADS / lanes], tiles_per_workgroup: 1, workgroups_per_tile: 1 });
    let source = format.scale_type().unwrap_or(format.element);
    module
        .constant("THREADS", THREADS)
        .constant("LANES", lanes)
        .constant("TRANSPOSED", transposed)
        .constant("ROWS_PER_BLOCK", rows_per_block)
        .constant("K_PER_BLOCK", k_per_block)
        .constant("CODE_EXPONENT", code_exponent)
        .constant("HAS_OFFSET", format.shift() == Shift::Offset)
        .plane("source", source, Access::Read(1))
        .plane("peak", Element::I32, Access::Write(1))
        .include(&["quads", "peaks"]);
    if format.shift() == Shift::Offset {
        module.plane("shift", source, Access::Read(1));
    }
    module
}
