//! One head of one token in f64, and how far from it a result may be.

use crate::tools::conformance::oracle::decode;
use crate::{Element, Format};

/// What one head of one token attends to.
pub(crate) struct Head<'a> {
    pub query: &'a [f64],
    /// The rows that it sees, one after another.
    pub keys: &'a [f64],
    pub values: &'a [f64],
    pub scale: f64,
    /// -Inf if it has none.
    pub sink: f64,
}

/// A right value, and the error that docs/attention.md allows before the result is rounded.
#[derive(Clone, Copy)]
pub(crate) struct Expected {
    pub exact: f64,
    pub slack: f64,
}

impl Expected {
    pub fn allows(self, element: Element, value: f64) -> bool {
        let [low, high] =
            [-self.slack, self.slack].map(|off| decode(element, element.encode((self.exact + off) as f32)));
        (low..=high).contains(&value)
    }
}

impl Head<'_> {
    pub fn expected(&self, cache: Format) -> Vec<Expected> {
        let width = self.query.len();
        let (mut logits, mut reach) = (Vec::new(), if self.sink.is_finite() { self.sink.abs() } else { 0.0 });
        for key in self.keys.chunks(width) {
            let (mut sum, mut magnitudes) = (0.0, 0.0);
            for (key, query) in key.iter().zip(self.query) {
                sum += key * query;
                magnitudes += (key * query).abs();
            }
            logits.push(self.scale * sum);
            reach = reach.max(self.scale * magnitudes);
        }
        let peak = logits.iter().copied().fold(self.sink, f64::max);
        let total: f64 = logits.iter().chain([&self.sink]).map(|logit| (logit - peak).exp()).sum();

        let (mut sums, mut largest) = (vec![[0.0; 2]; width], 0.0_f64);
        for (logit, values) in logits.iter().zip(self.values.chunks(width)) {
            let weight = (logit - peak).exp() / total;
            for ([sum, magnitudes], value) in sums.iter_mut().zip(values) {
                *sum += weight * value;
                *magnitudes += weight * value.abs();
                largest = largest.max(value.abs());
            }
        }
        let unit = if cache == Format::BF16 { 2_f64.powi(-8) } else { 2_f64.powi(-11) };
        // Queries that bf16 holds lose nothing to its rounding, so they are held to f16's bound.
        let is_short = self.query.iter().all(|query| query.to_bits().trailing_zeros() >= 45);
        let share = 3.0 * unit + (5.0 * reach * if is_short { 2_f64.powi(-11) } else { unit }).exp_m1();
        let floor = logits.len() as f64 * 2_f64.powi(-23) * largest + 2_f64.powi(-80);
        sums.into_iter().map(|[exact, magnitudes]| Expected { exact, slack: share * magnitudes + floor }).collect()
    }
}
