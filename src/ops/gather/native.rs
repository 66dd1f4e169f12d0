//! The gather on CUDA and HIP.

use super::{GatherCall, GatherKernel};
use crate::Result;
use crate::backend::native::{Grid, NativeKernel, Queue, Source};
use crate::hardware::Gpu;

const LEAST_THREADS: u64 = 256;
const MOST_THREADS: u64 = 1024;
/// Enough for a block on each multiprocessor.
const LEAST_BLOCKS: u64 = 128;
/// What a block can have on every GPU.
const MOST_SHARED_BYTES: u64 = 64 << 10;

impl NativeKernel for GatherKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        let source = Source::new("gather/gather.cu").params::<GatherCall>().operand("Source", self.source);
        Ok(source.element("TARGET", self.target).number("REORDERS", self.reorders).number("IS_ROUTED", self.is_routed))
    }

    fn launch(&self, call: &GatherCall, queue: &mut dyn Queue) -> Result<()> {
        let (shape, row_bytes) = (call.target.shape, call.target.codes.row_bytes().next_multiple_of(16));
        let rows = shape.batch as u64 * shape.rows as u64;
        let by_rows = self.reorders && row_bytes <= MOST_SHARED_BYTES;
        let shares = (LEAST_BLOCKS / rows.max(1)).clamp(1, 8);
        // With few rows, only the time of one trip to memory counts.
        let threads = if shares > 1 { (row_bytes / 16).next_power_of_two() } else { 0 };
        match Grid::new(rows * shares, threads.clamp(LEAST_THREADS, MOST_THREADS) as u32).ok().filter(|_| by_rows) {
            Some(grid) => queue.dispatch("gather_rows", grid.shared_bytes(row_bytes as u32).starting_early(), call),
            None => queue.dispatch("gather", Grid::looping(rows * row_bytes / 16).starting_early(), call),
        }
    }
}

#[test]
fn editors_see_the_headers() {
    let source = crate::plan::Operand::new(crate::Format::MXFP8);
    let kernel = GatherKernel { source, target: crate::Element::Bf16, reorders: true, is_routed: false };
    crate::backend::native::editor::check_headers("gather", "h100", &kernel);
}
