//! Into a prepared order and back, on CUDA and HIP.

use super::{PrepareCall, PrepareKernel};
use crate::Result;
use crate::backend::native::{Grid, NativeKernel, Queue, Source};
use crate::hardware::Gpu;
use crate::plan::Operand;

impl NativeKernel for PrepareKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        let target = Operand { order: self.order, ..self.source };
        Ok(Source::new("prepare/prepare.cu")
            .operand("Source", self.source)
            .operand("Target", target)
            .params::<PrepareCall>())
    }

    fn launch(&self, call: &PrepareCall, queue: &mut dyn Queue) -> Result<()> {
        queue.dispatch("prepare", Grid::looping(call.target.codes.compact_bytes() / 16), call)?;
        queue.dispatch("settle", Grid::new(1, 1)?, call)
    }
}

#[test]
fn editors_see_the_headers() {
    let (source, order) = (Operand::new(crate::Format::INT4_G128), crate::plan::Order::Fragments { bits: 16 });
    crate::backend::native::editor::check_headers("prepare", "h100", &PrepareKernel { source, order });
}
