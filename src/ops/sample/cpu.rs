//! Sampling on the host's cores, a row at a time.

use super::{SampleCall, SampleKernel, SampleOptions};
use crate::Result;
use crate::backend::CpuKernel;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::{Rows, RowsMut, codecs, for_each};
use crate::ops::route::cpu::read_words;
use crate::tensor::Fault;

/// Marks the id of a row that can't be sampled, until that is reported.
const UNUSABLE: u32 = u32::MAX;
/// More than any id's noise, in nats.
const MOST_NOISE: f64 = 23.0;

impl CpuKernel for SampleKernel {
    fn run(&self, call: &SampleCall) -> Result<()> {
        let SampleCall { logits, positions, advanced, ids, fault_record, options } = *call;
        let positions = positions.map_or_else(|| Ok(vec![0; logits.shape.rows]), read_words)?;
        let store = |plane, row: usize, word: u32| {
            RowsMut::new(plane).map(|mut rows| rows.row(0, row).copy_from_slice(&word.to_le_bytes()))
        };
        for_each(logits.shape.rows, |row| {
            let mut values = vec![0.0; logits.shape.cols];
            codecs::decode(self.logits, Rows::new(logits)?.row(0, row), 0, &mut values);
            let luck = Luck::new([options.seed_low, options.seed_high, positions[row], row as u32]);
            advanced.map_or(Ok(()), |advanced| store(advanced, row, positions[row].wrapping_add(1)))?;
            store(ids, row, self.choose(&values, &options, luck).map_or(UNUSABLE, |id| id as u32))
        })?;
        for (row, _) in read_words(ids)?.into_iter().enumerate().filter(|&(_, id)| id == UNUSABLE) {
            Fault::Logits.report_on_cpu(fault_record, row as i64, 0)?;
            store(ids, row, 0)?;
        }
        Ok(())
    }
}

/// An integer that sorts as the number does, with NaN above all.
#[inline(always)]
fn key_of(logit: f32) -> i32 {
    let bits = (logit + 0.0).to_bits() as i32;
    if logit.is_nan() { i32::MAX } else { bits ^ (bits >> 31 & i32::MAX) }
}

impl SampleKernel {
    fn choose(&self, logits: &[f32], options: &SampleOptions, luck: Luck) -> Option<usize> {
        let highest = vectorized!(logits.iter().fold(i32::MIN, |highest, &logit| highest.max(key_of(logit))));
        let first = logits.iter().position(|&logit| key_of(logit) == highest);
        let first = first.filter(|&id| logits[id] > f32::NEG_INFINITY)?;
        if !self.draws {
            return Some(first);
        }
        let (peak, coldness) = (logits[first], f64::from(options.temperature).recip());
        let gap = |logit: f32| if logit == peak { 0.0 } else { (f64::from(logit) - f64::from(peak)) * coldness };
        let floor = self.floor(logits, options, gap);
        let mut best = (luck.noise(first), first);
        for (id, &logit) in logits.iter().enumerate() {
            if logit >= floor && gap(logit) + MOST_NOISE > best.0 {
                let score = gap(logit) + luck.noise(id);
                best = if score > best.0 { (score, id) } else { best };
            }
        }
        Some(best.1)
    }

    /// The lowest logit that takes part.
    fn floor(&self, logits: &[f32], options: &SampleOptions, gap: impl Fn(f32) -> f64) -> f32 {
        let mut floor = f32::NEG_INFINITY;
        if self.has_top_k {
            floor = *logits.to_vec().select_nth_unstable_by(options.top_k as usize - 1, |a, b| b.total_cmp(a)).1;
        }
        if !self.has_top_p {
            return floor;
        }
        let weighed = |&logit: &f32| (logit, f64::from(libm::expf(gap(logit) as f32)));
        let mut kept: Vec<_> = logits.iter().filter(|&&logit| logit >= floor).map(weighed).collect();
        let total: f64 = kept.iter().map(|(_, weight)| weight).sum();
        let mut needed = f64::from(options.top_p) * total;
        // All that are lighter than this weigh less together than what is to be dropped, so they need no sorting.
        let least = (total - needed) / kept.len() as f64;
        kept.retain(|&(_, weight)| weight >= least);
        kept.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        for (logit, weight) in kept {
            (floor, needed) = (logit, needed - weight);
            if needed <= 0.0 {
                break;
            }
        }
        floor
    }
}

/// The key of one draw's noise. The GPUs' kernels repeat this.
#[derive(Clone, Copy)]
struct Luck([u32; 2]);

/// MurmurHash3's finalizer.
fn mix(word: u32) -> u32 {
    let word = (word ^ word >> 16).wrapping_mul(0x85EB_CA6B);
    let word = (word ^ word >> 13).wrapping_mul(0xC2B2_AE35);
    word ^ word >> 16
}

impl Luck {
    fn new(words: [u32; 4]) -> Self {
        Self(
            [0x9E37_79B9, 0x7F4A_7C15]
                .map(|start| words.iter().fold(start, |key, word| mix(key ^ word).wrapping_add(start))),
        )
    }

    /// From the Gumbel distribution.
    fn noise(self, id: usize) -> f64 {
        let bits = mix(mix(id as u32 ^ self.0[0]).wrapping_add(self.0[1]));
        -libm::log(-libm::log1p(-libm::ldexp(f64::from(bits) + 0.5, -32)))
    }
}
