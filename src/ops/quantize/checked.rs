//! Whether a format holds a weight. Quantizing never fails: past a format's range it saturates, or gives zeros or NaN.

use crate::error::error;
use crate::{Block, Device, Element, Format, Result, Tensor};

/// About how many values are on the host at once.
const VALUES_AT_ONCE: usize = 1 << 22;

/// The share of the rows that may pass [`most_error`]. Beside larger rows, the whole's error doesn't show them.
const MOST_SPOILT_ROWS: f64 = 0.25;

/// The RMS below which a row is dead, as training leaves those of unused tokens and neurons. Losing it does no harm.
const DEAD_ROW_RMS: f64 = 1e-4;

/// The RMS error, as a share of the values' RMS, past which the format's range is at fault and not its precision.
fn most_error(format: Format) -> f64 {
    match (format.element().bits(), format.block()) {
        (16.., _) => 1.0 / 64.0,
        (_, None) => 1.0 / 8.0,
        (8.., Some(_)) => 1.0 / 4.0,
        (4.., Some(_)) => 1.0 / 2.0,
        (3, Some(_)) => 5.0 / 8.0,
        // With heavy tails, even the best scale leaves most of the values' energy out.
        (_, Some(_)) => 7.0 / 8.0,
    }
}

/// The share of the values other than zero that may round away. Beside an outlier, the RMS error doesn't show them.
fn most_lost(format: Format) -> f64 {
    if format.element().bits() >= 3 { 0.75 } else { 0.9 }
}

/// A value, and what it became.
#[derive(Clone, Copy)]
struct Change {
    from: f32,
    to: f32,
}

/// Sums of squares, over one row or all.
#[derive(Clone, Copy, Default)]
struct Squares {
    errors: f64,
    values: f64,
}

impl Squares {
    fn plus(self, other: Self) -> Self {
        Self { errors: self.errors + other.errors, values: self.values + other.values }
    }

    fn relative_error(self) -> f64 {
        (self.errors / self.values).sqrt()
    }
}

/// What quantizing did to the values seen so far.
#[derive(Default)]
struct Damage {
    /// The largest value out of range. It is the cause, where others only share its scale.
    out_of_range: Option<Change>,
    /// The largest value whose error is as large as itself.
    largest_lost: Option<Change>,
    lost: u64,
    nonzero: u64,
    /// The rows of every matrix in the batch.
    rows: Vec<Squares>,
    row_length: usize,
}

fn keep_larger(kept: &mut Option<Change>, change: Change) {
    if kept.is_none_or(|kept| change.from.abs().total_cmp(&kept.from.abs()).is_gt()) {
        *kept = Some(change);
    }
}

impl Damage {
    async fn of(device: &Device, original: &Tensor, quantized: &Tensor) -> Result<Self> {
        let (format, shape) = (quantized.format(), quantized.shape());
        if shape.is_empty() {
            return Ok(Self::default());
        }
        let rows = vec![Squares::default(); shape.batch() * shape.rows()];
        let mut damage = Self { rows, row_length: shape.cols(), ..Self::default() };
        let [block_rows, block_cols] = match format.block() {
            Some(Block::Tile { rows, cols }) => [rows as usize, cols as usize],
            _ => [1, 1],
        };
        // Slices start on a block's edge, and on a whole byte of codes.
        let by_rows = block_rows <= block_cols;
        let (length, across, edge) = if by_rows {
            (shape.rows(), shape.cols(), block_rows)
        } else {
            (shape.cols(), shape.rows(), format.element().packet() * block_cols)
        };
        let slice = if by_rows { Tensor::slice_rows } else { Tensor::slice_cols };
        let step = VALUES_AT_ONCE.div_ceil(shape.batch().saturating_mul(across).max(1)).next_multiple_of(edge);
        for start in (0..length).step_by(step) {
            let part = start..length.min(start + step);
            let values = async |tensor| -> Result<Vec<f32>> {
                device.dequantize(&slice(tensor, part.clone())?, Format::F32)?.to_vec_async().await
            };
            let (from, to) = (values(original).await?, values(quantized).await?);
            let (rows, width) = if by_rows { (part, shape.cols()) } else { (0..shape.rows(), part.len()) };
            let rows = (0..shape.batch()).flat_map(|matrix| rows.clone().map(move |row| matrix * shape.rows() + row));
            for (row, (from, to)) in rows.zip(from.chunks(width).zip(to.chunks(width))) {
                damage.add(format, row, from, to);
            }
        }
        Ok(damage)
    }

    fn add(&mut self, format: Format, row: usize, original: &[f32], decoded: &[f32]) {
        let (element, has_scale) = (format.element(), format.block().is_some());
        let [least, most] = [f32::NEG_INFINITY, f32::INFINITY]
            .map(|end| if has_scale { f32::MAX.copysign(end) } else { element.decode(element.encode(end)) });
        for (&from, &to) in original.iter().zip(decoded) {
            let keeps_its_kind = from.is_nan() == to.is_nan() && from.is_finite() == to.is_finite();
            let spoils_a_scale = has_scale && !from.is_finite();
            if !keeps_its_kind || spoils_a_scale || from < least || from > most {
                keep_larger(&mut self.out_of_range, Change { from, to });
            } else if from.is_finite() && from != 0.0 {
                let error = f64::from(to) - f64::from(from);
                self.nonzero += 1;
                self.rows[row].errors += error * error;
                self.rows[row].values += f64::from(from) * f64::from(from);
                if error.abs() >= from.abs().into() {
                    self.lost += 1;
                    keep_larger(&mut self.largest_lost, Change { from, to });
                }
            }
        }
    }

    /// Why `format` does not hold the values, if it doesn't.
    fn fault(&self, format: Format) -> Option<String> {
        match self.out_of_range {
            Some(Change { from, .. }) if !from.is_finite() => return Some(format!("the value {from}")),
            Some(Change { from, to }) => return Some(format!("the value {from:?}, which would become {to:?}")),
            None => {}
        }
        let extent = self.extent(most_error(format), most_lost(format))?;
        Some(match self.largest_lost {
            Some(Change { from, to }) => format!("the value {from:?}, which would become {to:?} ({extent})"),
            None => format!("its values ({extent})"),
        })
    }

    /// How much is damaged, if that is too much.
    fn extent(&self, most_error: f64, most_lost: f64) -> Option<String> {
        let error = self.rows.iter().copied().fold(Squares::default(), Squares::plus).relative_error();
        let lost = self.lost as f64 / self.nonzero as f64;
        let dead = DEAD_ROW_RMS.powi(2) * self.row_length as f64;
        let spoilt = self.rows.iter().filter(|row| row.values > dead && row.relative_error() > most_error).count();
        if lost > most_lost {
            Some(format!("{:.0}% of the values are lost", 100.0 * lost))
        } else if error > most_error {
            Some(format!("the RMS error is {:.0}%", 100.0 * error))
        } else if spoilt as f64 > MOST_SPOILT_ROWS * self.rows.len() as f64 {
            Some(format!("{spoilt} of {} rows are off by over {:.0}%", self.rows.len(), 100.0 * most_error))
        } else {
            None
        }
    }
}

/// Formats with more range than `format`, the most like it first.
fn wider_than(format: Format) -> impl Iterator<Item = Format> {
    let element = format.element();
    let grouped = (element.bits() <= 8).then_some([element, Element::Int8]).into_iter().flatten();
    grouped.filter_map(|element| format!("{element}-g32").parse().ok()).chain([Format::BF16])
}

impl Device {
    /// [`Self::quantize`] for a weight that will be stored: it waits, and fails unless `format` holds the values.
    ///
    /// The error names a value that would overflow, saturate or vanish, and a format that holds them all.
    ///
    /// ```
    /// use tilemul::{BackendKind, Device, Format};
    /// let device = Device::new(BackendKind::Cpu)?;
    /// let weight = device.upload(&[1.0, 1e5_f32], [1, 2])?;
    /// let refusal = device.quantize_checked(&weight, Format::F16).unwrap_err();
    /// assert_eq!(refusal.to_string(), "f16 can't hold the value 100000.0, which would become inf: use bf16");
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    #[cfg(not(target_family = "wasm"))]
    pub fn quantize_checked(&self, tensor: &Tensor, format: Format) -> Result<Tensor> {
        pollster::block_on(self.quantize_checked_async(tensor, format))
    }

    /// [`Self::quantize_checked`], for a browser.
    pub async fn quantize_checked_async(&self, tensor: &Tensor, format: Format) -> Result<Tensor> {
        let quantized = self.quantize(tensor, format)?;
        let is_exact = format == tensor.format() || format == Format::F32;
        let fault = if is_exact { None } else { Damage::of(self, tensor, &quantized).await?.fault(format) };
        let Some(fault) = fault else { return Ok(quantized) };
        drop(quantized);
        let refusal = |wider| error!(InvalidInput, "{format} can't hold {fault}: use {wider}");
        let damage = async |wider| Damage::of(self, tensor, &self.quantize(tensor, wider)?).await;
        for wider in wider_than(format) {
            if damage(wider).await.is_ok_and(|damage| damage.fault(wider).is_none()) {
                return Err(refusal(wider));
            }
        }
        Err(refusal(tensor.format()))
    }

    /// [`Self::quantize_checked`], into `out`, whose format it takes. The check allocates, and if it fails `out` is as it was.
    #[cfg(not(target_family = "wasm"))]
    pub fn quantize_checked_into(&self, tensor: &Tensor, out: &mut Tensor) -> Result<()> {
        pollster::block_on(self.quantize_checked_into_async(tensor, out))
    }

    /// [`Self::quantize_checked_into`], for a browser.
    pub async fn quantize_checked_into_async(&self, tensor: &Tensor, out: &mut Tensor) -> Result<()> {
        self.check_target_of(tensor, out, tensor.shape())?;
        self.copy_into(&self.quantize_checked_async(tensor, out.format()).await?, out)
    }
}
