//! One routed or gated matmul: how its operands lie, how it is run, and what it should give.

use std::fmt;
use std::iter::once;

use fastrand::Rng;

use super::super::bound::{self, Expected};
use super::super::case::{Checked, Stop};
use super::super::data::Data;
use super::super::matrix::Matrix;
use super::super::oracle::Values;
use super::super::placement::{Placed, poison};
use super::super::product::{Addend, Product, Side, plan_of};
use super::routes::{Routes, Scheme, Target};
use super::{Sizes, oracle};
use crate::format::Clamp;
use crate::hardware::Hardware;
use crate::ops::matmul::plan::{self, Pairing, Problem, Routed, Signature};
use crate::{Device, Element, Format, Gate, Matmul, Op, Result, Shape, Tensor, Weight};

/// Where the two factors of a gate lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Factors {
    Halves,
    Interleaved,
    /// The up projection is a weight of its own, in this format or else in B's.
    Separate(Option<Format>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Gating {
    pub op: Op,
    pub clamp: Clamp,
    pub factors: Factors,
    pub quantized: Option<Format>,
}

impl Gating {
    pub const SWIGLU: Self = Self { op: Op::Swiglu, clamp: Clamp::GPT_OSS, factors: Factors::Halves, quantized: None };
    pub const GPT_OSS: Self = Self { op: Op::ClampedSwiglu, factors: Factors::Interleaved, ..Self::SWIGLU };

    pub fn gate(self) -> Gate {
        let Clamp { limit, alpha } = self.clamp;
        let gate = if self.op.is_clamped() { Gate::clamped_swiglu(limit, alpha) } else { Gate::new(self.op) };
        if self.factors == Factors::Interleaved { gate.interleaved() } else { gate }
    }
}

/// What A has a row for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rows {
    Tokens,
    /// Each route, or with no routing each token in each matrix of the stack.
    Routes,
    /// The same, with gaps between the matrices.
    ScatteredRoutes,
}

/// A matmul without its sizes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub product: Product,
    pub gating: Option<Gating>,
    pub scheme: Option<Scheme>,
    pub rows: Rows,
    pub act_order: Option<ActOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ActOrder {
    Shared,
    ForEachExpert,
}

/// B and what goes with it.
#[derive(Clone)]
pub(super) struct Weights {
    pub b: Matrix,
    pub up: Option<Matrix>,
    pub bias: Option<Matrix>,
    /// None, one for the stack, or one for each matrix.
    perms: Vec<Vec<u32>>,
}

pub(super) struct PlacedWeights {
    pub b: Box<dyn Weight>,
    pub up: Option<Box<dyn Weight>>,
    pub bias: Option<Tensor>,
}

#[derive(Clone)]
pub(super) struct Inputs {
    pub a: Matrix,
    pub weights: Weights,
    pub addend: Option<Matrix>,
    pub routes: Option<Routes>,
    pub sizes: Sizes,
    data: Data,
}

/// The rows of one matrix as a stack of matrices of `height` rows.
fn as_stack(tensor: &Tensor, height: usize) -> Tensor {
    let restack = |shape: Shape| Shape::from([shape.rows / height, height, shape.cols]);
    let mut stack = tensor.clone();
    stack.view.shape = restack(stack.view.shape);
    for plane in once(&mut stack.view.codes).chain(stack.view.side_planes.iter_mut().map(|(_, plane)| plane)) {
        (plane.shape, plane.batch_stride) = (restack(plane.shape), height as u64 * plane.row_stride);
    }
    stack
}

impl Call {
    /// Neither routed nor gated yet.
    fn new(pair: [Format; 2]) -> Self {
        let product = Product { output: Element::F32, ..Product::new(pair) };
        Self { product, gating: None, scheme: None, rows: Rows::Tokens, act_order: None }
    }

    pub fn routed(pair: [Format; 2], scheme: Scheme) -> Self {
        Self { scheme: Some(scheme), ..Self::new(pair) }
    }

    /// Its alpha keeps the factors where the activation bends.
    pub fn gated(pair: [Format; 2], gating: Gating) -> Self {
        Self { gating: Some(gating), ..Self::new(pair) }.with(|product| product.alpha = 0.125)
    }

    pub fn with(mut self, change: impl FnOnce(&mut Product)) -> Self {
        change(&mut self.product);
        self
    }

    pub fn prepared(self) -> Self {
        Self { product: self.product.prepared(), ..self }
    }

    pub fn result(&self) -> Format {
        self.gating.and_then(|gating| gating.quantized).unwrap_or(Format::plain(self.product.output))
    }

    /// What the planner is asked, if A can be gathered as it lies.
    pub fn problem(&self, hardware: &Hardware, Sizes { experts, tokens, top, n, k }: Sizes) -> Problem {
        let gating = self.gating.map(|Gating { op, factors, .. }| {
            let pairing = if factors == Factors::Interleaved { Pairing::Interleaved } else { Pairing::Apart };
            plan::Gating { op, pairing, result: self.result() }
        });
        let routed =
            self.scheme.map(|scheme| scheme.weights.map_or(Routed::ByRoute, |weights| Routed::Combined { weights }));
        let signature = Signature { gating, routed, ..self.product.signature(hardware) };
        let (batch, m) = if routed.is_some() { (experts, tokens * top) } else { (1, tokens) };
        Problem { signature, batch, m, n: if gating.is_some() { 2 * n } else { n }, k }
    }

    fn up_side(&self) -> Option<Side> {
        let Factors::Separate(format) = self.gating?.factors else { return None };
        Some(Side { format: format.unwrap_or(self.product.b.format), ..self.product.b })
    }

    pub fn weights(&self, rng: &mut Rng, Sizes { experts, n, k, .. }: Sizes, data: Data) -> Weights {
        let both = if self.gating.is_some() { 2 * n } else { n };
        let up = self.up_side().map(|side| side.matrix(rng, data, [experts, n, k]));
        let b = self.product.b.matrix(rng, data, [experts, if up.is_some() { n } else { both }, k]);
        let biases = if rng.u8(..4) == 0 { 1 } else { experts };
        let bias = self.product.bias.map(|element| data.matrix(rng, Format::plain(element), [biases, 1, both]));
        let orders = self.act_order.map_or(0, |order| if order == ActOrder::Shared { 1 } else { experts });
        let mut perms = vec![Vec::from_iter(0..k as u32); orders];
        perms.iter_mut().for_each(|perm| rng.shuffle(perm));
        Weights { b, up, bias, perms }
    }

    pub fn addend(&self, rng: &mut Rng, shape: [usize; 2], data: Data) -> Option<Matrix> {
        self.product.addend_type().map(|element| data.matrix(rng, Format::plain(element), shape))
    }

    /// Whether A's routes are the evenly spaced rows of one matrix.
    fn is_restacked(&self) -> bool {
        let Side { format, transposed, .. } = self.product.a;
        let has_scales_by_row = format.layouts().all(|layout| layout.extent[0] == 1);
        self.rows == Rows::Routes && self.scheme.is_some() && has_scales_by_row && !transposed
    }

    pub fn inputs(&self, rng: &mut Rng, sizes: Sizes, data: Data) -> Inputs {
        let routes = self.scheme.map(|scheme| scheme.routes(rng, sizes, data));
        let sizes = routes.as_ref().map_or(sizes, |&Routes { tokens, top, .. }| Sizes { tokens, top, ..sizes });
        let Sizes { experts, tokens, top, n, k } = sizes;
        let shape = match self.rows {
            Rows::Tokens => [1, tokens, k],
            _ if self.is_restacked() => [1, tokens * top, k],
            _ if routes.is_some() => [tokens, top, k],
            _ => [experts, tokens, k],
        };
        let (a, weights) = (self.product.a.matrix(rng, data, shape), self.weights(rng, sizes, data));
        Inputs { a, weights, addend: self.addend(rng, [tokens, n], data), routes, sizes, data }
    }

    pub fn place_weights(&self, device: &Device, Weights { b, up, bias, perms }: &Weights) -> Result<PlacedWeights> {
        let place = |side: Side, matrix: &Matrix| {
            let mut stored = side.place(device, matrix)?;
            let perms: Vec<&[u8]> = perms.iter().map(|perm| bytemuck::cast_slice(perm)).collect();
            stored.view.perm = (!perms.is_empty()).then(|| device.upload_orders(&perms)).transpose()?;
            self.product.weight(device, stored)
        };
        let bias = bias.as_ref().map(|bias| Placed::new(device, bias, self.product.output_alignment)).transpose()?;
        let up = self.up_side().zip(up.as_ref()).map(|(side, up)| place(side, up)).transpose()?;
        Ok(PlacedWeights { b: place(self.product.b, b)?, up, bias: bias.map(|bias| bias.view) })
    }

    /// The call, but for its routing and its addend.
    pub fn matmul<'a>(&self, device: &'a Device, a: &'a Tensor, weights: &'a PlacedWeights) -> Matmul<'a> {
        let call = device.matmul(a, &*weights.b).alpha(self.product.alpha).output(self.result());
        let call = self.product.activation.into_iter().fold(call, Matmul::activation);
        let call = self.gating.map(Gating::gate).into_iter().fold(call, Matmul::gated);
        weights.up.iter().fold(weights.bias.iter().fold(call, Matmul::bias), |call, up| call.up(&**up))
    }

    /// A row of N for each route, or with no routing for each token in each matrix. `a` is row by row.
    pub fn terms(
        &self,
        a: &[Expected],
        weights: &Weights,
        routes: Option<&Routes>,
        sizes: Sizes,
        tolerance: f64,
    ) -> Vec<Expected> {
        let (Sizes { experts, tokens, top, n, k }, Product { alpha, activation, .. }) = (sizes, self.product);
        let values = |matrix| Values::of(matrix, self.product.b.transposed);
        let (b, up) = (values(&weights.b), weights.up.as_ref().map(values));
        let bias = weights.bias.as_ref().map(|bias| Values::of(bias, false));
        let dense = || (0..experts * tokens).map(|row| Target::Expert(row / tokens)).collect();
        let mut terms = Vec::new();
        for (route, target) in routes.map_or_else(dense, |routes| routes.targets.clone()).into_iter().enumerate() {
            let Target::Expert(expert) = target else {
                terms.extend(vec![Expected::exactly(if target == Target::Stray { f64::NAN } else { 0.0 }); n]);
                continue;
            };
            let token = if routes.is_some() { route / top } else { route % tokens };
            let row = &a[if self.rows == Rows::Tokens { token } else { route } * k..][..k];
            let perm = weights.perms.get(expert).or(weights.perms.first());
            let stored = (0..k).map(|place| row[perm.map_or(place, |perm| perm[place] as usize)]);
            let (row, slacks): (Vec<f64>, Vec<f64>) = stored.map(|value| (value.value, value.slack)).unzip();
            let unsure: Vec<usize> = (0..k).filter(|&place| slacks[place] > 0.0).collect();
            let factor = |col: usize| {
                let weight = up.as_ref().filter(|_| col >= n).unwrap_or(&b).row(expert, col);
                let mut sum = Expected::dot(&row, weight, tolerance);
                sum.slack += unsure.iter().map(|&place| slacks[place] * weight[place].abs()).sum::<f64>();
                let bias = bias.as_ref().map_or(0.0, |bias| bias.row(expert, 0)[col]);
                sum.affine(alpha.into(), [bias, 0.0], tolerance == 0.0)
            };
            terms.extend((0..n).map(|col| match self.gating {
                None => activation.into_iter().fold(factor(col), Expected::activated),
                Some(Gating { op, clamp, factors, .. }) => {
                    let [gate, up] =
                        if factors == Factors::Interleaved { [2 * col, 2 * col + 1] } else { [col, n + col] };
                    oracle::gated(op, clamp, factor(gate), factor(up))
                }
            }));
        }
        terms
    }

    /// The result, from [`Self::terms`].
    pub fn combine(
        &self,
        terms: Vec<Expected>,
        routes: Option<&Routes>,
        addend: Option<&Matrix>,
        n: usize,
    ) -> Vec<Expected> {
        let Some((routes, weights)) = routes.zip(routes.and_then(Routes::weights)) else { return terms };
        let addend = addend.map(|addend| Values::of(addend, false).values);
        let sum = |at: usize| {
            let of_token = at / n * routes.top..(at / n + 1) * routes.top;
            let kept = of_token.filter(|&route| routes.targets[route] != Target::Dropped);
            let terms: Vec<_> = kept.map(|route| [terms[route * n + at % n], weights[route]]).collect();
            oracle::combined(addend.as_ref().map_or(0.0, |addend| addend[at]), &terms, self.product.output)
        };
        (0..routes.tokens * n).map(sum).collect()
    }

    /// Has `run` write into poison, or onto C, and checks every element and the guards. A second run must repeat the bits.
    pub async fn check_output(
        &self,
        device: &Device,
        (routes, addend, sizes): (Option<&Routes>, Option<&Matrix>, Sizes),
        expected: &[Expected],
        run: impl Fn(&mut Tensor) -> Result<()>,
    ) -> Checked {
        let (format, has_stack) = (self.result(), routes.is_some_and(Routes::has_stack));
        let batch = if routes.is_some() { 1 } else { sizes.experts };
        let shape = Shape::from([batch, sizes.tokens * if has_stack { sizes.top } else { 1 }, sizes.n]);
        let before = addend.filter(|_| self.product.addend == Some(Addend::Output)).cloned();
        let before = before.unwrap_or_else(|| Matrix::from_fn(format, shape, |_, element, _| poison(element)));
        let result = async || {
            let out = match format.scaling {
                Some(_) => Placed::between_rows(device, &before)?,
                None => Placed::new(device, &before, self.product.output_alignment)?,
            };
            run(&mut if has_stack { as_stack(&out.view, sizes.top) } else { out.view.clone() })?;
            if let Some(routes) = routes {
                routes.expect_fault(&out.view).await?;
            }
            out.read_planes().await
        };
        let first = result().await?;
        match format.scaling {
            Some(scaling) => oracle::compare_quantized(&first, scaling, expected)?,
            None => bound::compare(first.codes(), expected)?,
        }
        result().await?.expect_codes(&first, |_, _| " as in the first run".into())
    }

    pub async fn check(&self, device: &Device, inputs: &Inputs) -> Checked {
        let (&Inputs { sizes, data, .. }, routes, addend) = (inputs, inputs.routes.as_ref(), inputs.addend.as_ref());
        let device = &self.scheme.unwrap_or(Scheme::IDS).stream(device)?;
        let a = self.product.a.place(device, &inputs.a)?;
        let a = if self.is_restacked() { as_stack(&a, sizes.top) } else { a };
        let weights = self.place_weights(device, &inputs.weights)?;
        let placed_routes = routes.map(|routes| routes.place(device)).transpose()?;
        let c = addend.map(|c| Placed::new(device, c, self.product.output_alignment)).transpose()?;

        let call = self.matmul(device, &a, &weights);
        let call = placed_routes.iter().fold(call, |call, routes| call.routed(routes.routing(device)));
        let call = match &c {
            Some(_) if self.product.addend == Some(Addend::Output) => call.accumulate(),
            Some(c) => call.add_matrix(&c.view),
            None => call,
        };
        let plan = plan_of(device, call).map_err(|stop| stop.context(sizes))?;
        let formats = [self.product.a.format, self.product.b.format];
        let tolerance = if data == Data::Exact { 0.0 } else { bound::tolerance(&plan, formats, sizes.k) };
        let terms = self.terms(&self.activations(&inputs.a), &inputs.weights, routes, sizes, tolerance);
        let expected = self.combine(terms, routes, addend, sizes.n);
        let checked = self.check_output(device, (routes, addend, sizes), &expected, |out| call.run_into(out)).await;
        checked.map_err(|stop| stop.context(format_args!("{sizes}, {data:?} [{plan}]")))
    }

    pub fn activations(&self, a: &Matrix) -> Vec<Expected> {
        Values::of(a, self.product.a.transposed).values.into_iter().map(Expected::exactly).collect()
    }

    /// Checks fresh inputs at each size, after `change`. Sizes that a pinned plan refuses don't count.
    pub async fn check_sizes(
        &self,
        device: &Device,
        rng: &mut Rng,
        sizes: &[(Sizes, Data)],
        change: fn(&mut Inputs),
    ) -> Checked {
        let mut outcome = Err(Stop::Skipped("there is no size to try".into()));
        for &(sizes, data) in sizes {
            let mut inputs = self.inputs(rng, sizes, data);
            change(&mut inputs);
            match self.check(device, &inputs).await {
                Ok(()) => outcome = Ok(()),
                Err(skip @ Stop::Skipped(_)) => outcome = outcome.or(Err(skip)),
                failure => return failure,
            }
        }
        outcome
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gate = |Gating { op, clamp, factors, quantized }| {
            let factors = match factors {
                Factors::Halves => String::new(),
                Factors::Interleaved => "+interleaved".into(),
                Factors::Separate(format) => format.map_or("+up".into(), |format| format!("+up-{format}")),
            };
            let limit = if op.is_clamped() { format!("-{}", clamp.limit) } else { String::new() };
            format!("{op}{limit}{factors}{}", quantized.map_or(String::new(), |format| format!(":{format}")))
        };
        let parts = [
            self.gating.map(gate),
            self.scheme.map(|scheme| scheme.to_string()),
            (self.rows == Rows::Routes).then(|| "stacked".into()),
            (self.rows == Rows::ScatteredRoutes).then(|| "scattered".into()),
            self.act_order.map(|order| if order == ActOrder::Shared { "act-order" } else { "act-orders" }.into()),
        ];
        write!(f, "{}", self.product)?;
        parts.into_iter().flatten().try_for_each(|part: String| write!(f, "/{part}"))
    }
}
