//! Choosing scales by least squares, for formats in which those that follow from a block's range would waste codes.
//!
//! Like the rule, this is the definition that the shaders and kernels repeat, one rounded f32 operation at a time.

use super::rule::{BlockCodes, Range, nonzero_code};
use super::{Element, Format, Scaling, Shift, SuperBlock};

/// A trial maps a block's extreme this many fifths of a step beyond the outermost code.
const TRIALS: std::ops::RangeInclusive<i8> = -5..=9;
const FIFTH: f32 = 0.2;

/// One thread fits a whole block.
pub(crate) const MOST_VALUES: u64 = 256;

impl Format {
    /// Whether its scales are fitted. bitsandbytes' two books keep its rule, the largest magnitude.
    pub(crate) fn is_fitted(self) -> bool {
        let Self { element, scaling: Some(Scaling { block, scale, shift }) } = self else { return false };
        let is_coarse = element.whole_factor().is_some() || (element.is_integer() && element.bits() <= 3);
        let is_small = block.extent().map(u64::from).iter().product::<u64>() <= MOST_VALUES;
        scale.is_integer() || (is_coarse && is_small && scale.is_wide_float() && shift == Shift::None)
    }

    /// Whether the rule would put a block's largest magnitude at the first code past zero. Most values would then
    /// vanish, or in `binary` grow to that size.
    pub(crate) fn is_lost_without_fitting(self) -> bool {
        let has_sign_in_scale = self.element.is_integer() && self.scale_type() != Some(Element::E8M0);
        self.element.bits() <= 2 && self.shift() == Shift::None && !has_sign_in_scale && !self.is_fitted()
    }
}

/// A block's scale and offset, before they are rounded.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fit {
    pub scale: f32,
    pub offset: f32,
}

/// Over a block's values x and the levels q that a trial gives them: Σ1, Σx, Σq, Σq² and Σxq.
#[derive(Default)]
struct Sums {
    count: f32,
    values: f32,
    levels: f32,
    squares: f32,
    products: f32,
}

impl Sums {
    /// The best line through them. Offsets share one factor, so none may be positive.
    fn solve(&self, has_offset: bool) -> Fit {
        if has_offset {
            let determinant = self.count * self.squares - self.levels * self.levels;
            let covariance = self.count * self.products - self.levels * self.values;
            let scale = if determinant > 0.0 { covariance / determinant } else { 0.0 };
            let offset = (self.values - scale * self.levels) / self.count;
            if offset < 0.0 {
                return Fit { scale, offset };
            }
        }
        Fit { scale: if self.squares > 0.0 { self.products / self.squares } else { 0.0 }, offset: 0.0 }
    }
}

impl Fit {
    /// The best of the trials for a block, whose `values` are left divided by the largest magnitude.
    #[cfg_attr(not(target_family = "wasm"), inline(always))]
    pub fn of(format: Format, values: &mut [f32]) -> Self {
        let (element, has_offset) = (format.element, format.shift() == Shift::Offset);
        let range = values.iter().copied().fold(Range::EMPTY, Range::with);
        let amax = range.amax();
        if range.has_nan || amax.is_infinite() {
            return Self { scale: f32::NAN, offset: 0.0 };
        }
        if amax == 0.0 {
            return Self::default();
        }
        values.iter_mut().for_each(|value| *value /= amax);

        // With an offset the range goes from code 0 to the top. Else the extreme goes to the bottom, which is further.
        let (low, high) = (range.low.min(0.0) / amax, range.high / amax);
        let (base, span, outermost, step) = match has_offset {
            true => (low, (high - low).max(f32::EPSILON), element.max(), 1.0),
            false => (0.0, if high > -low { 1.0 } else { -1.0 }, element.least(), -outermost_step(element)),
        };
        let (mut best, mut best_gain) = (Self::default(), 0.0);
        for trial in TRIALS {
            let stretch = (outermost + f32::from(trial) * FIFTH * step) / span;
            let mut sums = Sums::default();
            for &value in &*values {
                let level = element.decode(element.encode((value - base) * stretch));
                sums.count += 1.0;
                sums.values += value;
                sums.levels += level;
                sums.squares += level * level;
                sums.products += level * value;
            }
            // The squared error is Σx² less this.
            let fit = sums.solve(has_offset);
            let gain = fit.scale * sums.products + fit.offset * sums.values;
            if gain > best_gain {
                (best, best_gain) = (fit, gain);
            }
        }
        Self { scale: best.scale * amax, offset: best.offset * amax }
    }

    /// The code of the scale, in a format with no super-blocks.
    pub fn scale_code(self, element: Element, scale_type: Element) -> u32 {
        rounded(element, scale_type, self.scale)
    }
}

fn outermost_step(element: Element) -> f32 {
    if let [least, next, ..] = element.book() { next - least } else { 1.0 }
}

/// Only zero rounds to zero.
fn rounded(element: Element, scale_type: Element, scale: f32) -> u32 {
    if scale == 0.0 { 0 } else { nonzero_code(element, scale_type, scale) }
}

impl SuperBlock {
    /// Fills `record`, which is zeros. Each factor gives the outermost entry to the block that needs the most.
    pub fn quantize(self, element: Element, fits: &[Fit], record: &mut [u8]) {
        let outermost = if self.entry.is_signed() { self.entry.least() } else { self.entry.max() };
        let factor = |part: fn(&Fit) -> f32| {
            let larger = |kept: f32, next: f32| if next.abs() > kept.abs() || next.is_nan() { next } else { kept };
            rounded(element, Self::FACTOR, fits.iter().map(part).fold(0.0, larger) / outermost)
        };
        let factors = BlockCodes { scale: factor(|fit| fit.scale), shift: factor(|fit| fit.offset) };
        let entry = |value: f32, factor: u32| self.entry.encode(value / Self::FACTOR.decode(factor));
        let entries =
            |fit: &Fit| BlockCodes { scale: entry(fit.scale, factors.scale), shift: entry(fit.offset, factors.shift) };
        self.write(factors, fits.iter().map(entries), record);
    }
}
