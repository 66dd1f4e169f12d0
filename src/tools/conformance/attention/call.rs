//! One call of attention: its data, its run on views into NaN, and its check.

use std::ops::Range;

use fastrand::Rng;

use super::oracle::Head;
use crate::tools::conformance::case::{Checked, Stop, expect_all, pick};
use crate::tools::conformance::data::normal;
use crate::tools::conformance::matrix::{Grid, Index, Matrix};
use crate::tools::conformance::oracle::{Values, decode};
use crate::tools::conformance::placement::{ALIGNED, Placed, poison};
use crate::{Device, Element, Format, KvCache, Plane, Result};

pub(super) const FLOATS: [Element; 3] = [Element::Bf16, Element::F16, Element::F32];

/// All that is compiled into a kernel, so that a case's calls share one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layer {
    pub queries: Element,
    pub cache: Format,
    pub output: Element,
    pub sinks: Option<Element>,
    pub kv_heads: usize,
    pub group: usize,
    pub head_dim: usize,
    pub alignment: u32,
}

impl Layer {
    pub fn random(rng: &mut Rng, cache: Format, head_dim: usize) -> Self {
        Self {
            queries: pick(rng, &FLOATS),
            cache,
            output: pick(rng, &FLOATS),
            sinks: rng.bool().then(|| pick(rng, &FLOATS)),
            kv_heads: 2,
            group: pick(rng, &[1, 2, 3, 4]),
            head_dim,
            alignment: pick(rng, &[ALIGNED, ALIGNED, 4]),
        }
    }

    fn heads(&self) -> usize {
        self.kv_heads * self.group
    }

    /// Rows of `value`, which is near 1 or up to 127 times that.
    pub fn rows(&self, rng: &mut Rng, count: usize, mut value: impl FnMut(&mut Rng, Index) -> f32) -> Matrix {
        let (is_scaled, shape) = (self.cache.scaling.is_some(), [self.kv_heads, count, self.head_dim]);
        Matrix::from_fn(self.cache, shape.into(), |plane, element, index| match plane {
            Plane::Codes if is_scaled => element.encode(2.0 * value(rng, index)),
            Plane::Codes => element.encode(value(rng, index)),
            _ => element.encode((1.0 + rng.f32()) * pick(rng, &[0.125, 0.25, 0.5, -0.25])),
        })
    }
}

pub(super) struct Call {
    pub layer: Layer,
    pub queries: Matrix,
    pub keys: Matrix,
    pub values: Matrix,
    pub sinks: Option<Matrix>,
    pub positions: Vec<i32>,
    pub scale: Option<f32>,
    pub window: Option<usize>,
}

impl Call {
    /// Queries have 8 bits, which no kernel rounds. A key has a large value in a column of its own, so it is missed.
    pub fn new(rng: &mut Rng, layer: Layer, capacity: usize, positions: impl IntoIterator<Item = usize>) -> Self {
        let positions: Vec<i32> = positions.into_iter().map(|position| position as i32).collect();
        let shape = [positions.len(), layer.heads() * layer.head_dim];
        let value = |rng: &mut Rng, [_, key, col]: Index| if key % layer.head_dim == col { 60.0 } else { normal(rng) };
        Self {
            layer,
            queries: Matrix::of_values(layer.queries, shape, |_| (normal(rng) * 64.0).round() / 64.0),
            keys: layer.rows(rng, capacity, |rng, _| normal(rng)),
            values: layer.rows(rng, capacity, value),
            sinks: layer.sinks.map(|element| Matrix::of_values(element, [1, layer.heads()], |_| 2.0 * normal(rng))),
            positions,
            scale: None,
            window: None,
        }
    }

    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// Nothing, if its position is outside the cache.
    fn seen_by(&self, token: usize) -> Range<usize> {
        let end = usize::try_from(self.positions[token]).ok().filter(|&place| place < self.keys.shape.rows);
        end.map_or(0..0, |last| (last + 1).saturating_sub(self.window.unwrap_or(usize::MAX))..last + 1)
    }

    /// Records the call. With `spoils`, each slot that no token sees holds NaN.
    pub fn start(&self, device: &Device, spoils: bool) -> Result<Placed> {
        let mut is_spoilt = vec![spoils; self.keys.shape.rows];
        (0..self.positions.len()).for_each(|token| is_spoilt[self.seen_by(token)].fill(false));
        let place = |matrix: &Matrix| {
            let mut matrix = matrix.clone();
            for plane in [Plane::Codes, Plane::Scale] {
                matrix.change(plane, |element, [_, key, _], code| if is_spoilt[key] { poison(element) } else { code });
            }
            let is_scaled = matrix.format.scaling.is_some();
            if is_scaled { Placed::between_rows(device, &matrix) } else { Placed::new(device, &matrix, ALIGNED) }
        };
        let cache = KvCache::from_tensors(place(&self.keys)?.view, place(&self.values)?.view)?;
        let Layer { output, alignment, .. } = self.layer;
        let queries = Placed::new(device, &self.queries, alignment)?.view;
        let sinks = self.sinks.as_ref().map(|sinks| Placed::new(device, sinks, alignment)).transpose()?;
        let tokens = self.positions.len();
        let positions = device.upload(&self.positions, if spoils { [1, tokens] } else { [tokens, 1] })?;
        let mut out = Placed::new(device, &Matrix::of_values(output, self.queries.shape, |_| 9.0), alignment)?;

        let mut call = device.attention(&queries, &cache, &positions);
        call = self.scale.map_or(call, |scale| call.scale(scale));
        call = self.window.map_or(call, |keys| call.window(keys));
        call = sinks.as_ref().map_or(call, |sinks| call.sinks(&sinks.view));
        call.run_into(&mut out.view).map(|()| out)
    }

    /// The result is right, and has the same bits whatever the slots that no token sees hold.
    pub async fn check(&self, device: &Device) -> Checked {
        let checked = async {
            let got = self.start(device, true)?.read().await?;
            self.expect(&got)?;
            let again = self.start(device, false)?.read().await?.codes;
            let describe = |at| format!("value {at} was {:#x}, and in a second run {:#x}", got.codes[at], again[at]);
            expect_all(again.len(), |at| again[at] == got.codes[at], describe)
        };
        let Self { layer, positions, window, .. } = self;
        let what = format!("{layer:?}, {} tokens from {}, window {window:?}", positions.len(), positions[0]);
        checked.await.map_err(|stop: Stop| stop.context(what))
    }

    /// A head that sees an Inf or a NaN may be NaN in any column, and is not finite in that value's.
    pub fn expect(&self, got: &Grid) -> Checked {
        let Layer { cache, group, head_dim, .. } = self.layer;
        let [queries, keys, values] = [&self.queries, &self.keys, &self.values].map(|matrix| Values::of(matrix, false));
        let sinks = self.sinks.as_ref().map(|sinks| Values::of(sinks, false).values);
        for (index, query) in queries.values.chunks(head_dim).enumerate() {
            let (token, head) = (index / self.layer.heads(), index % self.layer.heads());
            let (seen, first) = (self.seen_by(token), head / group * keys.shape.rows);
            let value = |col: usize| decode(got.element, got.codes[index * head_dim + col]);
            if seen.is_empty() {
                expect_all(head_dim, |col| value(col).is_nan(), |_| format!("stray token {token} is not NaN"))?;
                continue;
            }
            let span = (first + seen.start) * head_dim..(first + seen.end) * head_dim;
            let expected = Head {
                query,
                keys: &keys.values[span.clone()],
                values: &values.values[span],
                scale: self.scale.map_or((head_dim as f64).sqrt().recip(), f64::from),
                sink: sinks.as_ref().map_or(f64::NEG_INFINITY, |sinks| sinks[head]),
            }
            .expected(cache);
            let is_spoilt = expected.iter().any(|expected| !expected.exact.is_finite());
            let is_right = |col: usize| match is_spoilt {
                true => expected[col].exact.is_finite() || !value(col).is_finite(),
                false => expected[col].allows(got.element, value(col)),
            };
            expect_all(head_dim, is_right, |col| {
                let (exact, slack) = (expected[col].exact, expected[col].slack);
                format!("token {token}, head {head}, column {col} is {:e}, not {exact:e} ± {slack:.1e}", value(col))
            })?;
        }
        Ok(())
    }
}
