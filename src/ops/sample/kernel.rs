//! What sampling hands to its backend, and how a GPU goes about it.
//!
//! A draw is the argmax of the scaled logits plus Gumbel noise, so it needs no sum and no sort. Top-k and top-p only set a
//! floor under the logits that take part. Each finds its floor by radix selection, a byte of the logit's key at a time,
//! from histograms of counts or of probabilities. Those are integers, so the order of their sums does not matter.
//!
//! | pass | blocks for a row | does |
//! |---|---|---|
//! | nominate | one for each span | finds the span's highest logit |
//! | tally, once a step | the same | settles the last step's byte, and makes the next histogram |
//! | draw | the same | finds the span's highest score |
//! | elect | one | picks the best of the spans, and advances the position |

use crate::backend::{Kernel, PlaneView, arguments};
use crate::{Element, Shape};

/// Also the bins of a histogram.
pub(super) const THREADS: u32 = 256;
/// The logits of one block.
pub(super) const SPAN: u32 = 8 * THREADS;
/// Two for each bin, and then the four of the search so far.
pub(super) const STEP_WORDS: u32 = 2 * THREADS + 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SampleKernel {
    pub logits: Element,
    /// Else it is an argmax, with neither filter.
    pub draws: bool,
    pub has_top_k: bool,
    pub has_top_p: bool,
    pub has_positions: bool,
    pub advances: bool,
}

impl SampleKernel {
    /// The bytes of an f32 that tell logits apart.
    pub fn digits(&self) -> u32 {
        (9 + self.logits.properties().mantissa_bits).div_ceil(8)
    }

    /// Those of top-k, which come first.
    pub fn counting_steps(&self) -> u32 {
        u32::from(self.has_top_k) * self.digits()
    }

    pub fn steps(&self) -> u32 {
        self.counting_steps() + u32::from(self.has_top_p) * self.digits()
    }

    /// For each row: the steps' words, then a key and an id for each span's highest logit, then for its highest score.
    pub fn work_shape(&self, call: &SampleCall) -> Shape {
        Shape { cols: (self.steps() * STEP_WORDS + 4 * call.options.spans()) as usize, ..call.logits.shape }
    }
}

arguments! {
    pub(super) struct SampleOptions {
        value vocabulary: u32,
        /// Within 2^±100, if the kernel draws.
        value temperature: f32,
        value top_k: u32,
        value top_p: f32,
        value seed_low: u32,
        value seed_high: u32,
    }
}

impl SampleOptions {
    pub fn spans(&self) -> u32 {
        self.vocabulary.div_ceil(SPAN)
    }
}

arguments! {
    pub(super) struct SampleCall<'a> {
        read logits: &'a PlaneView,
        read positions: Option<&'a PlaneView>,
        /// The positions again, if they advance.
        write advanced: Option<&'a PlaneView>,
        write ids: &'a PlaneView,
        write fault_record: &'a PlaneView,
        include options: SampleOptions,
    }
}

impl Kernel for SampleKernel {
    type Call<'a> = SampleCall<'a>;
}
