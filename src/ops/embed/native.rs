//! The lookup on CUDA and HIP: a thread for each word of the result.

use super::{EmbedCall, EmbedKernel};
use crate::Result;
use crate::backend::native::{Grid, NativeKernel, Queue, Source};
use crate::hardware::Gpu;

impl NativeKernel for EmbedKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        let source = Source::new("embed/embed.cu").params::<EmbedCall>().operand("Table", self.table);
        Ok(source.element("OUTPUT", self.output).number("REORDERS", self.reorders))
    }

    fn launch(&self, call: &EmbedCall, queue: &mut dyn Queue) -> Result<()> {
        queue.dispatch("embed", Grid::looping(call.out.codes.compact_bytes() / 4).starting_early(), call)
    }
}

#[test]
fn editors_see_the_headers() {
    let table = crate::plan::Operand::new(crate::Format::INT4_G128);
    let kernel = EmbedKernel { table, output: crate::Element::Bf16, reorders: false };
    crate::backend::native::editor::check_headers("embed", "h100", &kernel);
}
