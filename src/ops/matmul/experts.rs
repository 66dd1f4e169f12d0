//! A whole layer of experts: two routed matmuls on one sort.

use super::plan::{Problem, Routed};
use super::{Gate, Matmul, Weight};
use crate::cache::lock;
use crate::error::ensure;
use crate::{Device, Format, Result, Routing, Shape, Tensor};

/// A call to [`Device::experts`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `run_into`"]
pub struct Experts<'a> {
    device: &'a Device,
    routing: Routing<'a>,
    gate_up: Matmul<'a>,
    /// Its A is still the layer's input.
    down: Matmul<'a>,
    hidden: Option<Format>,
}

impl Device {
    /// Sends each row of `x`, `[T, H]`, through its experts' gated MLPs, and sums their results by the route weights.
    ///
    /// `gate_up` is `[E, 2·I, H]` and `down` is `[E, H, I]`. The result is `[T, H]`, or `[T, top, H]` with no weights.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let gate_up = device.prepare(&device.zeros(Format::INT4_G128, [8, 2 * 128, 256])?).run()?;
    /// let down = device.prepare(&device.zeros(Format::INT4_G128, [8, 256, 128])?).run()?;
    /// let (x, logits) = (device.zeros(Format::BF16, [3, 256])?, device.zeros(Format::F32, [3, 8])?);
    /// let y = device.experts(&x, &gate_up, &down, device.route(&logits, 2).renormalize()).run()?;
    /// assert_eq!(y.shape(), x.shape());
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn experts<'a>(
        &'a self,
        x: &'a Tensor,
        gate_up: &'a (impl Weight + ?Sized),
        down: &'a (impl Weight + ?Sized),
        routing: impl Into<Routing<'a>>,
    ) -> Experts<'a> {
        let routing = routing.into();
        let gate_up =
            Matmul { routing: Some((routing, Routed::ByRoute)), ..self.matmul(x, gate_up).gated(Gate::SWIGLU) };
        Experts { device: self, routing, gate_up, down: self.matmul(x, down).routed(routing), hidden: None }
    }
}

impl<'a> Experts<'a> {
    /// The gated activation. Unless set, it is [`Gate::SWIGLU`].
    pub fn gate(self, gate: Gate) -> Self {
        Self { gate_up: self.gate_up.gated(gate), ..self }
    }

    /// For a gate and an up projection in separate stacks, as GGUF has them: `gate_up` is then the gate's alone.
    pub fn up(self, up: &'a (impl Weight + ?Sized)) -> Self {
        Self { gate_up: self.gate_up.up(up), ..self }
    }

    /// Adds `bias`, `[E, 1, 2·I]`, before the gate.
    pub fn gate_up_bias(self, bias: &'a Tensor) -> Self {
        Self { gate_up: self.gate_up.bias(bias), ..self }
    }

    /// Adds `bias`, `[E, 1, H]`, to each expert's result before it is weighted.
    pub fn down_bias(self, bias: &'a Tensor) -> Self {
        Self { down: self.down.bias(bias), ..self }
    }

    /// The format between the two matmuls: any that [`Matmul::gated`] gives.
    ///
    /// Unless set, it is that of `x` if that is f32, f16 or bf16, and otherwise bf16.
    pub fn hidden(self, format: Format) -> Self {
        Self { hidden: Some(format), ..self }
    }

    /// As [`Matmul::round_activations`], for an f32 `x`. Unless set, the hidden format is then this one too.
    pub fn round_activations(self, format: Format) -> Self {
        Self { gate_up: self.gate_up.round_activations(format), hidden: self.hidden.or(Some(format)), ..self }
    }

    /// Adds `c`, `[T, H]`, to the weighted sum: a residual, or a shared expert's result. It may be the output itself.
    pub fn add_matrix(self, c: &'a Tensor) -> Self {
        Self { down: self.down.add_matrix(c), ..self }
    }

    /// The result's type: f32, f16 or bf16. Unless set, it is as for [`Self::hidden`].
    pub fn output(self, format: Format) -> Self {
        Self { down: self.down.output(format), ..self }
    }

    /// Records the layer into a new tensor.
    pub fn run(self) -> Result<Tensor> {
        let usual = self.gate_up.problem(None)?;
        let shape = self.down.result_shape(&Problem { n: self.down.b.shape().rows, ..usual });
        let mut out = self.device.zeros(self.down.output.unwrap_or(usual.signature.result()), shape)?;
        self.run_into(&mut out).map(|()| out)
    }

    /// Records the layer into `out`, whose type it takes. Once warm, this allocates nothing.
    pub fn run_into(self, out: &mut Tensor) -> Result<()> {
        let Self { device, routing, gate_up, .. } = self;
        let first = gate_up.problem(self.hidden)?;
        let (shape, given) = (gate_up.result_shape(&first), self.down.b.shape());
        let needed = Shape::from([first.batch, given.rows, shape.cols]);
        ensure!(given == needed, InvalidInput, "the down projection is {given}, but the gate's result needs {needed}");

        let scratch = &mut *lock(&device.layer_scratch);
        let hidden = scratch.tensor(device, "hidden", first.signature.result(), shape)?;
        let down = Matmul { a: &hidden, ..self.down };
        let second = down.problem_into(out)?;
        if out.shape().is_empty() {
            return Ok(());
        }
        let tile_rows = [gate_up.tile_rows(&first)?, down.tile_rows(&second)?];
        let routing = routing.needing_table(gate_up.has_many_orders() || down.has_many_orders());
        let sorted = routing.sort(device, scratch, (gate_up.routes(&routing), first.batch), tile_rows, out)?;
        if !shape.is_empty() {
            gate_up.launch_sorted(&first, (&sorted, 0), &hidden, scratch)?;
        }
        down.launch_sorted(&second, (&sorted, 1), out, scratch)
    }
}
