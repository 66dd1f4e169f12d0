//! The lookup on WebGPU. A table that one binding can't hold takes a dispatch for each part.

use super::{EmbedCall, EmbedKernel};
use crate::backend::arguments;
use crate::backend::wgsl::{Access, Axis, Bindings, Module, Script, Shader, WgslKernel};
use crate::hardware::Adapter;
use crate::ops::tokens::Lookup;
use crate::plan::Operand;
use crate::{Element, Result};

arguments! {
    pub(super) struct TableRows {
        value table_rows: u32,
        value run_rows: u32,
    }
}

impl Shader for EmbedKernel {
    type Scalars = TableRows;

    fn describe(&self) -> Module {
        let (mut module, format) = (Module::elementwise("embed/embed", 4), self.table.format);
        module
            .block_format(format)
            .constant("REORDERS", self.reorders)
            .plane("source", format.element, Access::Read(1))
            .side_planes("", format, Access::Read(1))
            .plane("ids", Element::I32, Access::Read(1))
            .plane("fault_record", Element::I32, Access::Atomic)
            .quad_output(self.output, true);
        if self.reorders {
            module.plane("places", Element::I32, Access::Read(1));
        }
        module
    }
}

impl WgslKernel for EmbedKernel {
    fn main_module(&self, _: &Adapter) -> Result<Module> {
        Ok(self.module())
    }

    fn record(&self, call: &EmbedCall, script: &mut dyn Script) -> Result<()> {
        let EmbedCall { table, places, ids, out, fault_record } = *call;
        let Lookup { pieces, bindings, run_rows } = Lookup::cut(script, out.shape, table.shape.rows, |rows| {
            let cols = if self.reorders { Axis::FIXED.times(table.shape.cols as u32) } else { Axis::COL };
            Bindings::new()
                .tensor("source", "", table, [rows, cols])
                .plane("places", places, [Axis::FIXED, Axis::COL])
                .plane("ids", ids, [Axis::ROW, Axis::FIXED])
                .plane("fault_record", fault_record, [Axis::FIXED, Axis::WHOLE])
                .plane("out", &out.codes, Axis::MATRIX)
        })?;
        // One shader serves every alignment, and a prepared table's planes are the stored ones.
        let shader = Self { table: Operand::new(table.format), ..*self };
        script.dispatch(&shader, &pieces, &bindings, &TableRows { table_rows: table.shape.rows as u32, run_rows })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::wgsl::translation::{Capabilities, formats, translate};

    #[test]
    fn it_needs_only_core_wgsl() {
        for format in formats().step_by(4) {
            let kernel = EmbedKernel { table: Operand::new(format), output: Element::F16, reorders: true };
            translate(kernel, Capabilities::empty());
        }
    }
}
