//! Choosing the next token from its logits.

mod cpu;
mod kernel;
mod native;
mod wgsl;

use kernel::{SampleCall, SampleKernel, SampleOptions};

use crate::error::ensure;
use crate::{Device, Format, Result, Tensor};

/// So many probabilities of 39 bits have a sum that fits 64.
const LARGEST_VOCABULARY: usize = 1 << 24;

/// A call to [`Device::sample`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `run_into`"]
pub struct Sample<'a> {
    device: &'a Device,
    logits: &'a Tensor,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    seed: u64,
    positions: Option<&'a Tensor>,
    advances: bool,
}

impl Device {
    /// Chooses an id from each row of `logits`, which are f32, f16 or bf16. A row has 1 to 2^24 of them.
    ///
    /// Unless a temperature is set, this is the argmax, and the lowest id wins a tie. A logit of -Inf is never chosen.
    /// If a row has a NaN, or only -Inf, the next read fails.
    ///
    /// ```
    /// let device = tilemul::Device::best()?;
    /// let (logits, mut position) = (device.upload(&[0.0_f32, 9.0, 8.0], [1, 3])?, device.upload(&[5_i32], [1, 1])?);
    /// assert_eq!(device.sample(&logits).run()?.to_vec::<i32>()?, [1]);
    /// let drawn = device.sample(&logits).temperature(0.8).top_k(2).seed(7).advance(&mut position).run()?;
    /// assert_ne!(drawn.to_vec::<i32>()?, [0]);
    /// assert_eq!(position.to_vec::<i32>()?, [6]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn sample<'a>(&'a self, logits: &'a Tensor) -> Sample<'a> {
        let (temperature, top_k, top_p) = (0.0, usize::MAX, 1.0);
        Sample { device: self, logits, temperature, top_k, top_p, seed: 0, positions: None, advances: false }
    }
}

impl<'a> Sample<'a> {
    /// Above 0, the id is drawn from the softmax of `logits / temperature`.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Draws only from the `top_k` highest logits, and any that equal the last of them.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// After the temperature and top-k, draws only from the fewest highest logits that hold this share of the
    /// probability, and any that equal the last of them.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// A draw's luck depends only on this, on its row's number and on its position.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Each row's position, as a row or a column of i32 or u32. With them, each replay of a recording draws anew.
    pub fn positions(self, positions: &'a Tensor) -> Self {
        Self { positions: Some(positions), advances: false, ..self }
    }

    /// As [`Self::positions`], and then adds 1 to each.
    pub fn advance(self, positions: &'a mut Tensor) -> Self {
        Self { positions: Some(positions), advances: true, ..self }
    }

    /// Records the op into a new row of i32.
    pub fn run(self) -> Result<Tensor> {
        self.check()?;
        let mut ids = self.device.zeros(Format::I32, [1, self.logits.shape().rows])?;
        self.run_into(&mut ids).map(|()| ids)
    }

    /// Records the op into `ids`, a row or a column of i32 or u32. This allocates nothing once warm.
    pub fn run_into(self, ids: &mut Tensor) -> Result<()> {
        let (device, logits, (kernel, options)) = (self.device, &self.logits.view.codes, self.check()?);
        let list = |name, tensor| device.token_list(name, tensor, Some(logits.shape.rows));
        let (chosen, positions) = (list("the ids", ids)?, self.positions.map(|tensor| list("the positions", tensor)));
        let positions = positions.transpose()?;
        let advanced = self.positions.filter(|_| self.advances);
        let overlaps = self.positions.is_some_and(|positions| positions.view.may_overlap(&ids.view))
            || advanced.into_iter().chain([&*ids]).any(|output| output.view.may_overlap(&self.logits.view));
        ensure!(!overlaps, InvalidInput, "the ids, the positions and the logits can't overlap");
        if logits.shape.rows == 0 {
            return Ok(());
        }
        let (fault_record, positions) = (device.fault_record(ids)?, positions.as_ref());
        let advanced = advanced.and(positions);
        device.launch(&kernel, &SampleCall { logits, positions, advanced, ids: &chosen, fault_record, options })
    }

    fn check(&self) -> Result<(SampleKernel, SampleOptions)> {
        let Self { logits, temperature, top_k, top_p, seed, advances, .. } = *self;
        self.device.check_owns("the tensor of logits", logits)?;
        let (format, shape) = (logits.format(), logits.shape());
        ensure!(format.is_plain_float(), InvalidInput, "the logits must be f32, f16 or bf16, not {format}");
        ensure!(!logits.view.transposed, InvalidInput, "the logits can't be a transposed view");
        let fits = shape.batch == 1 && (1..=LARGEST_VOCABULARY).contains(&shape.cols);
        ensure!(
            fits,
            InvalidInput,
            "the logits are {shape}, but must be one matrix of 1 to {LARGEST_VOCABULARY} columns"
        );
        let is_usable = temperature >= 0.0 && temperature.is_finite();
        ensure!(is_usable, InvalidInput, "a temperature must be finite and not negative, not {temperature}");
        ensure!(top_k > 0, InvalidInput, "top-k must be at least 1");
        ensure!(top_p > 0.0 && top_p <= 1.0, InvalidInput, "top-p must be above 0 and at most 1, not {top_p}");
        let draws = temperature > 0.0;
        let kernel = SampleKernel {
            logits: format.element,
            draws,
            has_top_k: draws && top_k < shape.cols,
            has_top_p: draws && top_p < 1.0,
            has_positions: self.positions.is_some() && (draws || advances),
            advances,
        };
        let options = SampleOptions {
            vocabulary: shape.cols as u32,
            temperature: temperature.clamp(libm::exp2f(-100.0), libm::exp2f(100.0)),
            top_k: top_k.min(shape.cols) as u32,
            top_p,
            seed_low: seed as u32,
            seed_high: (seed >> 32) as u32,
        };
        Ok((kernel, options))
    }
}
