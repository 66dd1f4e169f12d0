//! Attention on CUDA and HIP: one launch, whose blocks find their keys from the positions.

use super::plan::Tiling;
use super::{AttentionCall, AttentionKernel};
use crate::backend::native::{Grid, NativeKernel, Queue, Source};
use crate::backend::{PlaneView, arguments};
use crate::error::error;
use crate::hardware::Gpu;
use crate::{Element, Result, Shape};

arguments! {
    struct AttentionParams<'a> {
        include call: AttentionCall<'a>,
        /// A `Partial` for each band, split and row, and a count for each band. Neither is there with one split.
        write partials: Option<&'a PlaneView>,
        write arrivals: Option<&'a PlaneView>,
        value tokens: u32,
        value splits: u32,
    }
}

impl AttentionKernel {
    fn tiling(&self) -> Result<Tiling> {
        self.tiling.ok_or_else(|| error!(Internal, "this attention was planned for another backend"))
    }
}

impl NativeKernel for AttentionKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        let (tiling, cache) = (self.tiling()?, self.cache.element);
        Ok(Source::new("attention/attention.cu")
            .params::<AttentionParams>()
            .element("QUERY", self.queries)
            .element("CACHE", cache)
            .element("OPERAND", if cache.is_wide_float() { cache } else { Element::F16 })
            .element("OUTPUT", self.output)
            .element("SINK", self.sinks)
            .number("HEAD_DIM", self.head_dim)
            .number("GROUP", self.group)
            .number("ALIGNED", self.is_aligned)
            .number("BLOCK_ROWS", tiling.block_rows())
            .number("ROW_WARPS", tiling.row_warps)
            .number("ROW_TILES", tiling.row_tiles)
            .number("KEY_WARPS", tiling.key_warps)
            .number("KEY_TILES", tiling.key_tiles)
            .number("STAGES", tiling.stages)
            .number("UNSPLIT_STEPS", tiling.unsplit_steps())
            .number("SHARED_BYTES", tiling.shared_bytes()))
    }

    fn launch(&self, call: &AttentionCall, queue: &mut dyn Queue) -> Result<()> {
        let gpu = queue.hardware().matrix_gpu().ok_or_else(|| error!(Internal, "this device has no matrix cores"))?;
        let (tiling, limits) = (self.tiling()?, gpu.limits());
        let (tokens, cache) = (call.queries.shape.rows as u32, call.keys.shape);
        let bands = tiling.bands(u64::from(tokens * self.group)) * cache.batch as u64;
        let splits = tiling.splits(&limits, bands, call.window.saturating_add(tokens - 1).min(cache.rows as u32));
        let grid = Grid::new(bands * u64::from(splits), tiling.warps() * limits.lanes)?;

        let split_rows = if splits > 1 { grid.blocks * tiling.block_rows() } else { 0 };
        let [partials] =
            queue.workspace([(Element::F32, Shape::from([split_rows as usize, tiling.partial_words() as usize]))])?;
        let arrivals = partials.as_ref().map(|_| queue.counters(bands)).transpose()?;
        let (partials, arrivals) = (partials.as_ref(), arrivals.as_ref());
        let params = AttentionParams { call: *call, partials, arrivals, tokens, splits };
        queue.dispatch("attention", grid.shared_bytes(tiling.shared_bytes()).starting_early(), &params)
    }
}

#[test]
fn editors_see_the_headers() {
    let (hardware, format) = (crate::Hardware::named("h100").unwrap(), crate::Format::BF16);
    let kernel = AttentionKernel::typical(&hardware, [format; 2], [1, 32, 8, 128]);
    crate::backend::native::editor::check_headers("attention", "h100", &kernel);
}
