//! Sampling on CUDA and HIP: a chain of short launches.

use super::kernel::{SPAN, STEP_WORDS, SampleCall, SampleKernel, THREADS};
use crate::backend::native::{Grid, NativeKernel, Queue, Source};
use crate::backend::{PlaneView, arguments};
use crate::hardware::Gpu;
use crate::{Element, Result};

/// Two histograms, sixteen sums of bins, and two nominees for each warp.
const SHARED_BYTES: u32 = 8 * (2 * THREADS + 16 + 2 * THREADS / 32);

arguments! {
    struct SamplePass<'a> {
        include call: SampleCall<'a>,
        write work: Option<&'a PlaneView>,
        value step: u32,
    }
}

impl NativeKernel for SampleKernel {
    fn source(&self, _: &dyn Gpu) -> Result<Source> {
        Ok(Source::new("sample/sample.cu")
            .params::<SamplePass>()
            .element("LOGITS", self.logits)
            .number("DRAWS", self.draws)
            .number("HAS_POSITIONS", self.has_positions)
            .number("ADVANCES", self.advances)
            .number("DIGITS", self.digits())
            .number("COUNTING_STEPS", self.counting_steps())
            .number("STEPS", self.steps())
            .number("STEP_WORDS", STEP_WORDS)
            .number("SPAN", SPAN)
            .number("THREADS", THREADS)
            .number("SHARED_BYTES", SHARED_BYTES))
    }

    fn launch(&self, call: &SampleCall, queue: &mut dyn Queue) -> Result<()> {
        let [work] = queue.workspace([(Element::I32, self.work_shape(call))])?;
        let mut pass = |entry, blocks: u32, step| {
            let grid =
                Grid::new(call.logits.shape.rows as u64 * u64::from(blocks), THREADS)?.shared_bytes(SHARED_BYTES);
            queue.dispatch(entry, grid.starting_early(), &SamplePass { call: *call, work: work.as_ref(), step })
        };
        let spans = call.options.spans();
        pass("nominate", spans, 0)?;
        (0..self.steps()).try_for_each(|step| pass("tally", spans, step))?;
        if self.draws {
            pass("draw", spans, self.steps())?;
        }
        pass("elect", 1, 0)
    }
}

#[test]
fn editors_see_the_headers() {
    let [draws, has_top_k, has_top_p, has_positions, advances] = [true; _];
    let kernel = SampleKernel { logits: Element::F32, draws, has_top_k, has_top_p, has_positions, advances };
    crate::backend::native::editor::check_headers("sample", "h100", &kernel);
}
