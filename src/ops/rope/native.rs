//! The rotation and the append on CUDA and HIP: a warp for each head of each token.

use super::{RopeCall, RopeKernel};
use crate::backend::native::{Grid, NativeKernel, Queue, Source};
use crate::hardware::Gpu;
use crate::plan::Operand;
use crate::{Format, Result};

const THREADS: u32 = 128;

impl NativeKernel for RopeKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        Ok(Source::new("rope/rope.cu")
            .params::<RopeCall>()
            .element("INPUT", self.input)
            .element("WEIGHT", self.norms.unwrap_or(self.input))
            .operand("Cache", Operand::new(self.cache.unwrap_or(Format::F16)))
            .number("NORMALIZES", self.norms.is_some())
            .number("APPENDS", self.cache.is_some())
            .number("HEAD_DIM", self.head_dim)
            .number("ROTATED", self.rotated)
            .number("HALF", self.half())
            .number("THREADS", THREADS))
    }

    fn launch(&self, call: &RopeCall, queue: &mut dyn Queue) -> Result<()> {
        let lanes = queue.hardware().matrix_gpu().map_or(1, |gpu| gpu.limits().lanes);
        let warps = u64::from(call.tokens) * u64::from(call.query_heads + 2 * call.kv_heads);
        queue.dispatch("rope", Grid::new(warps.div_ceil((THREADS / lanes).into()), THREADS)?.starting_early(), call)
    }
}

#[test]
fn editors_see_the_headers() {
    let (input, layout, cache) = (crate::Element::Bf16, super::RopeLayout::Halves, Some(Format::INT8_ROW));
    let kernel = RopeKernel { input, head_dim: 128, rotated: 128, layout, norms: Some(input), cache };
    crate::backend::native::editor::check_headers("rope", "h100", &kernel);
}
