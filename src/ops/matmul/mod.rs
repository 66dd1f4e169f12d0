//! `activation(alpha·A·Bᵀ + bias + C)`.

mod act_order;
mod cpu;
mod experts;
mod gate;
mod kernel;
mod native;
pub(crate) mod plan;
mod routed;
mod warm_up;
pub(super) mod wgsl;

#[cfg(not(target_family = "wasm"))]
pub(crate) use act_order::check_rounding;
pub(crate) use act_order::gathered_format;
pub use experts::Experts;
pub use gate::Gate;
pub(crate) use kernel::MatmulKernel;
use kernel::{MatmulCall, RoutedCall};
use plan::{Epilogue, Problem, Routed, Signature};

use super::Prepared;
use crate::backend::View;
use crate::cache::lock;
use crate::error::{ensure, error};
use crate::plan::Operand;
use crate::{Activation, Device, Element, Format, Result, Routing, Shape, Tensor};

/// The most products of two int8 whose sum always fits i32.
const LONGEST_I32_SUM: usize = i32::MAX as usize / (128 * 128);

mod sealed {
    pub trait Sealed {
        fn operand(&self) -> Operand<'_>;
    }

    /// Keeps a prepared weight's tensor out of the user's reach.
    pub struct Operand<'a>(pub(in crate::ops) &'a crate::Tensor);
}

/// A matmul's B: a [`Tensor`] or a [`Prepared`] weight.
pub trait Weight: sealed::Sealed {}

impl Weight for Tensor {}
impl sealed::Sealed for Tensor {
    fn operand(&self) -> sealed::Operand<'_> {
        sealed::Operand(self)
    }
}

impl Weight for Prepared {}
impl sealed::Sealed for Prepared {
    fn operand(&self) -> sealed::Operand<'_> {
        sealed::Operand(&self.0)
    }
}

#[derive(Clone, Copy, Debug)]
enum Addend<'a> {
    None,
    Tensor(&'a Tensor),
    Output,
    /// Two were asked for, which is an error.
    Several,
}

/// How a matmul is tiled and scheduled.
///
/// It prints for people to read. Its fields, and the plans chosen, may change in any release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan(pub(crate) plan::Plan);

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A call to [`Device::matmul`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run` or `run_into`"]
pub struct Matmul<'a> {
    device: &'a Device,
    a: &'a Tensor,
    b: &'a Tensor,
    alpha: f32,
    bias: Option<&'a Tensor>,
    addend: Addend<'a>,
    activation: Option<Activation>,
    output: Option<Format>,
    f16_sums: bool,
    rounding: Option<Format>,
    gate: Option<Gate>,
    up: Option<&'a Tensor>,
    routing: Option<(Routing<'a>, Routed)>,
}

impl Device {
    /// `A·Bᵀ`, from A `[M, K]` and B `[N, K]` in any two formats.
    ///
    /// Either may be a stack of matrices. An operand that is one matrix serves the whole stack.
    pub fn matmul<'a>(&'a self, a: &'a Tensor, b: &'a (impl Weight + ?Sized)) -> Matmul<'a> {
        Matmul {
            device: self,
            a,
            b: b.operand().0,
            alpha: 1.0,
            bias: None,
            addend: Addend::None,
            activation: None,
            output: None,
            f16_sums: false,
            rounding: None,
            gate: None,
            up: None,
            routing: None,
        }
    }
}

impl<'a> Matmul<'a> {
    /// Multiplies the product by `alpha`.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds `bias`, `[1, N]`, to every row.
    pub fn bias(self, bias: &'a Tensor) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Adds `c`, `[M, N]`. It may be the output itself. A call adds one matrix at most.
    pub fn add_matrix(self, c: &'a Tensor) -> Self {
        self.adding(Addend::Tensor(c))
    }

    /// Adds what the output of [`Self::run_into`] already holds.
    pub fn accumulate(self) -> Self {
        self.adding(Addend::Output)
    }

    /// Applies `activation` last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// The result's type: f32, f16, bf16, or i32 for unscaled int8.
    ///
    /// Unless set, it is A's if that is f32, f16 or bf16, i32 for unscaled int8, and otherwise bf16. An i32 result takes
    /// a K of at most 131,071, past which its sums could overflow.
    pub fn output(self, format: Format) -> Self {
        Self { output: Some(format), ..self }
    }

    /// Lets f16 x f16 keep its sums in f16, which is faster on some GPUs, less exact, and can overflow.
    pub fn f16_sums(self) -> Self {
        Self { f16_sums: true, ..self }
    }

    /// Records the matmul into a new tensor.
    pub fn run(self) -> Result<Tensor> {
        let accumulates = matches!(self.addend, Addend::Output);
        ensure!(!accumulates, InvalidInput, "a new tensor has nothing to accumulate onto: use `run_into`");
        let problem = self.problem(self.output)?;
        let out = self.device.zeros(problem.signature.result(), self.result_shape(&problem))?;
        self.launch(&problem, &out)?;
        Ok(out)
    }

    /// Records the matmul into `out`, whose type it takes. Once warm, this allocates nothing.
    ///
    /// Every view of the same memory sees the result.
    pub fn run_into(self, out: &mut Tensor) -> Result<()> {
        self.launch(&self.problem_into(out)?, out)
    }

    /// The plan that [`Self::run`] would use.
    pub fn plan(self) -> Result<Plan> {
        self.plan_for(&self.problem(self.output)?).map(Plan)
    }

    /// With a gate that is a pass of its own, the plan is B's.
    fn plan_for(&self, problem: &Problem) -> Result<plan::Plan> {
        if self.unfused_gate(problem).is_none() {
            return self.device.plan(problem);
        }
        self.device.plan(&problem.without_gate(self.b.shape().rows))
    }

    /// Checks that the result can go to `out`.
    fn problem_into(&self, out: &Tensor) -> Result<Problem> {
        let (format, asked) = (out.format(), self.output.unwrap_or(out.format()));
        ensure!(asked == format, InvalidInput, "the output is {format}, but {asked} was asked for");
        let problem = self.problem(Some(format))?;
        let shape = self.result_shape(&problem);
        self.device.check_owns("the output", out)?;
        let View { transposed, perm, shares_scales, .. } = &out.view;
        ensure!(!transposed, InvalidInput, "the output can't be a transposed view");
        ensure!(perm.is_none() && !shares_scales, InvalidInput, "the output can't be in act-order, or share scales");
        ensure!(out.shape() == shape, InvalidInput, "the product is {shape}, but the output is {}", out.shape());
        if self.routing.is_some() {
            routed::as_one_matrix(out)?;
        }

        let apart_from_output = self.addend_tensor().filter(|c| !c.view.codes.is(&out.view.codes));
        let named = [
            ("A", Some(self.a)),
            ("B", Some(self.b)),
            ("the up projection", self.up),
            ("the bias", self.bias),
            ("C", apart_from_output),
        ];
        let of_routing = self.routing.iter().flat_map(|(routing, _)| routing.inputs());
        for (name, input) in named.into_iter().chain(of_routing.map(|input| ("the routing", Some(input)))) {
            let overlaps = input.is_some_and(|input| input.view.may_overlap(&out.view));
            ensure!(!overlaps, InvalidInput, "the output overlaps {name}");
        }
        Ok(problem)
    }

    fn result_shape(&self, problem: &Problem) -> Shape {
        let cols = if self.gate.is_some() { problem.n / 2 } else { problem.n };
        let Some((routing, routed)) = &self.routing else { return Shape::from([problem.batch, problem.m, cols]) };
        let Shape { rows: tokens, cols: top, .. } = self.routes(routing);
        let has_stack = *routed == Routed::ByRoute && !routing.is_by_offsets();
        if has_stack { Shape::from([tokens, top, cols]) } else { Shape::from([tokens, cols]) }
    }

    fn adding(self, addend: Addend<'a>) -> Self {
        Self { addend: if matches!(self.addend, Addend::None) { addend } else { Addend::Several }, ..self }
    }

    fn addend_tensor(&self) -> Option<&'a Tensor> {
        if let Addend::Tensor(c) = self.addend { Some(c) } else { None }
    }

    /// Checks a tensor that the epilogue reads.
    fn check_plain(&self, name: &str, tensor: &Tensor, output: Format) -> Result<()> {
        self.device.check_owns(name, tensor)?;
        let format = tensor.format();
        if output == Format::I32 {
            ensure!(
                format == output,
                InvalidInput,
                "{name} is {format}, but an i32 result takes only i32: ask for a float output"
            );
        } else {
            ensure!(format.is_plain_float(), InvalidInput, "{name} is {format}, but must be f32, f16 or bf16");
        }
        ensure!(!tensor.view.transposed, InvalidInput, "{name} can't be a transposed view");
        Ok(())
    }

    fn problem(&self, output: Option<Format>) -> Result<Problem> {
        self.device.check_owns("A", self.a)?;
        self.device.check_owns("B", self.b)?;
        let (a, b) = (self.a.shape(), self.b.shape());
        ensure!(a.cols == b.cols, InvalidInput, "A has K = {} but B has K = {}", a.cols, b.cols);
        let (batch, m) = match &self.routing {
            Some((routing, routed)) => (b.batch, self.check_routed(routing, *routed)?),
            None => (if a.batch == 1 { b.batch } else { a.batch }, a.rows),
        };
        ensure!(b.batch == 1 || b.batch == batch, InvalidInput, "A is a stack of {batch} but B of {}", b.batch);

        let output = output.unwrap_or(match plan::default_output(self.a.format(), self.b.format()) {
            Element::I32 if self.gate.is_some() || self.routing.is_some() => Format::BF16,
            element => Format::plain(element),
        });
        let (gating, n) = (self.gating(output)?, self.weight_rows());
        // A result is quantized from f32.
        let output = if output.scaling.is_some() { Format::F32 } else { output };
        let c_shape = self.routing.map_or([batch, m, n], |(routing, _)| [1, self.routes(&routing).rows, n]);
        for (name, tensor, needed) in [("the bias", self.bias, [batch, 1, n]), ("C", self.addend_tensor(), c_shape)] {
            let Some(tensor) = tensor else { continue };
            self.check_plain(name, tensor, output)?;
            let (given, needed) = (tensor.shape(), Shape::from(needed));
            let fits = given == needed || given == Shape { batch: 1, ..needed };
            ensure!(fits, InvalidInput, "{name} is {given}, but the product needs {needed}");
        }
        let addend = match self.addend {
            Addend::None => None,
            Addend::Tensor(c) => Some(c.format().element),
            Addend::Output => Some(output.element),
            Addend::Several => return Err(error!(InvalidInput, "a matmul adds one matrix, but several were given")),
        };
        let bias = self.bias.map(|bias| bias.format().element);
        let epilogue = Epilogue { output: output.element, bias, addend, activation: self.activation };
        let mut activations = self.activations(&self.a.view)?;
        if self.routing.is_some()
            && !self.a.format().element.is_index()
            && routed::gatherable(&self.a.view, &self.b.view).is_none()
        {
            activations = Operand::new(self.rounding.unwrap_or(routed::decoded_format(&self.a.view)));
        }
        let signature = Signature {
            a: activations,
            b: self.b.view.operand(),
            epilogue,
            f16_sums: self.f16_sums,
            gating,
            routed: self.routing.map(|(_, routed)| routed),
        };
        signature.validate()?;
        ensure!(
            output != Format::I32 || self.alpha == 1.0,
            InvalidInput,
            "an i32 result takes no alpha: ask for a float output"
        );
        ensure!(
            output != Format::I32 || a.cols <= LONGEST_I32_SUM,
            InvalidInput,
            "an i32 result could overflow at K = {}, past the limit of {LONGEST_I32_SUM}: ask for a float output",
            a.cols
        );
        Ok(Problem { signature, batch, m, n, k: a.cols })
    }

    fn launch(&self, problem: &Problem, out: &Tensor) -> Result<()> {
        let (device, views) = (self.device, (&self.a.view, &out.view));
        if out.shape().is_empty() {
            return Ok(());
        }
        if let Some((routing, _)) = &self.routing {
            let (tile_rows, scratch) = (self.tile_rows(problem)?, &mut *lock(&device.layer_scratch));
            let routing = routing.needing_table(self.has_many_orders());
            let sorted = routing.sort(device, scratch, (self.routes(&routing), problem.batch), [tile_rows; 2], out)?;
            return self.launch_sorted(problem, (&sorted, 0), out, scratch);
        }
        match self.unfused_gate(problem) {
            Some(gate) => self.multiply_then_gate(gate, views, RoutedCall::default(), &mut lock(&device.layer_scratch)),
            None => self.multiply(problem, views, RoutedCall::default()),
        }
    }

    /// Records the kernel itself.
    fn multiply(&self, problem: &Problem, (a, out): (&View, &View), routed: RoutedCall) -> Result<()> {
        let kernel = MatmulKernel { signature: problem.signature, plan: self.device.plan(problem)? };
        let program = self.device.program(&kernel)?;
        let (gate, out) = (self.gate_call(out), &out.codes);
        let addend = match self.addend {
            Addend::Output => Some(out),
            _ => self.addend_tensor().map(|c| &c.view.codes),
        };
        let bias = self.bias.map(|bias| &bias.view.codes);
        self.device.in_order_of(&self.b.view, (a, problem.signature.a.format), routed, |a, routed| {
            let call = MatmulCall { a, b: &self.b.view, out, alpha: self.alpha, bias, addend, gate, routed };
            self.device.launch_program(&program, &kernel, &call)
        })
    }
}
