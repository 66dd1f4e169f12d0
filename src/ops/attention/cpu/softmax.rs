//! Weights as powers of two, in code that the compiler can vectorize.

/// 2^x for an x of at most 0, to a relative 2^-22. It is 0 where a product with it would soon be subnormal, and slow.
#[inline(always)]
pub(super) fn exp2(x: f32) -> f32 {
    /// Added to a number, it leaves the nearest integer in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let shifted = x + ROUNDER;
    let rest = (x - (shifted - ROUNDER)) * std::f32::consts::LN_2;
    let high = 1.0 / 24.0 + rest * (1.0 / 120.0 + rest * (1.0 / 720.0));
    let series = 1.0 + rest * (1.0 + rest * (0.5 + rest * (1.0 / 6.0 + rest * high)));
    if x < -100.0 { 0.0 } else { series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23) }
}

/// It takes one instruction, where `f32::max` takes three. A NaN score shows in its weight anyway.
#[inline(always)]
pub(super) fn higher(peak: f32, score: f32) -> f32 {
    if score > peak { score } else { peak }
}

/// A key's weight is `2^(score - peak)`, and `total` is the sum of the weights.
#[derive(Clone, Copy)]
pub(super) struct Softmax {
    pub peak: f32,
    pub total: f32,
}

impl Softmax {
    /// Its peak is finite, so that a hidden key's score of -Inf weighs 0.
    pub const EMPTY: Self = Self { peak: f32::MIN, total: 0.0 };

    /// Takes in the keys of `other`, and gives what the sums of each are multiplied by.
    pub fn join(&mut self, other: Self) -> [f32; 2] {
        let peak = higher(self.peak, other.peak);
        let [own, others] = [self.peak, other.peak].map(|earlier| exp2(earlier - peak));
        *self = Self { peak, total: self.total * own + other.total * others };
        [own, others]
    }
}

#[test]
fn the_exponential_is_libms() {
    for x in (-100_000..=0).map(|step| step as f32 / 1000.0) {
        assert!((f64::from(exp2(x)) / libm::exp2(x.into()) - 1.0).abs() < 2.0_f64.powi(-21), "{x}");
    }
    assert_eq!([0.0, -101.0, f32::MIN, f32::NEG_INFINITY].map(exp2), [1.0, 0.0, 0.0, 0.0]);
    assert!(exp2(f32::NAN).is_nan());
}
