//! The norm on CUDA and HIP: a block for each row.

use super::{RmsNormCall, RmsNormKernel};
use crate::Result;
use crate::backend::native::{Grid, NativeKernel, Queue, Source};
use crate::hardware::Gpu;
use crate::plan::Operand;

const MOST_THREADS: u32 = 1024;
/// The values that a thread takes at a time.
const RUN: usize = 8;
/// A word for each warp, for each of the three things that a block pools.
const SHARED_BYTES: u32 = 3 * 4 * MOST_THREADS / 32;

impl NativeKernel for RmsNormKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        Ok(Source::new("rms_norm/rms_norm.cu")
            .params::<RmsNormCall>()
            .element("INPUT", self.input)
            .element("WEIGHT", self.weight)
            .element("ROUNDING", self.rounding())
            .operand("Output", Operand::new(self.output))
            .number("HAS_RESIDUAL", self.has_residual)
            .number("ALIGNED", self.is_aligned)
            .number("RUN", RUN as u32)
            .number("MOST_THREADS", MOST_THREADS))
    }

    fn launch(&self, call: &RmsNormCall, queue: &mut dyn Queue) -> Result<()> {
        let rows = call.x.shape.batch as u64 * call.x.shape.rows as u64;
        // One sweep if it can be, of whole warps on any chip.
        let threads = (call.x.shape.cols.div_ceil(RUN) as u32).next_multiple_of(64).min(MOST_THREADS);
        queue.dispatch("rms_norm", Grid::new(rows, threads)?.shared_bytes(SHARED_BYTES).starting_early(), call)
    }
}

#[test]
fn editors_see_the_headers() {
    let (input, output) = (crate::Element::Bf16, crate::Format::MXFP8);
    let kernel = RmsNormKernel { input, weight: input, output, has_residual: true, is_aligned: true };
    crate::backend::native::editor::check_headers("rms_norm", "h100", &kernel);
}
