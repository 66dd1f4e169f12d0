//! All that lies between a layer's projections and its attention, in one launch.

use super::{Rope, RopeCall, RopeKernel};
use crate::backend::PlaneView;
use crate::error::ensure;
use crate::{Device, Element, KvCache, Result, Shape, Tensor};

/// A call to [`Device::append`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Append<'a> {
    device: &'a Device,
    cache: &'a KvCache,
    keys: &'a Tensor,
    values: &'a Tensor,
    positions: &'a Tensor,
    queries: Option<&'a Tensor>,
    rope: Option<&'a Rope>,
    /// Of the queries and of the keys.
    weights: Option<[&'a Tensor; 2]>,
    epsilon: f32,
}

impl Device {
    /// Stores each token's keys and values, `[T, kv_heads * head_dim]`, in the row of `cache` that its position names.
    ///
    /// They are f32, f16 or bf16, and may be slices of one tensor. `positions` is a row or a column of i32 or u32, no two
    /// of them equal. A token whose position is past the cache is not stored, and the next read fails.
    ///
    /// ```
    /// use tilemul::{Device, Format, f16};
    /// let device = Device::best()?;
    /// let (mut cache, rope) = (device.kv_cache(Format::F16, 1, 4, 8)?, device.rope_table(8, 1e4).run()?);
    /// let (qkv, position) = (device.upload(&[1.0_f32; 32], [1, 32])?, device.upload(&[3_i32], [1, 1])?);
    /// let (mut q, k, v) = (qkv.slice_cols(0..16)?, qkv.slice_cols(16..24)?, qkv.slice_cols(24..32)?);
    /// device.append(&mut cache, &k, &v, &position).rope(&rope).queries(&mut q).run()?;
    /// assert_eq!(cache.values().slice_rows(3..4)?.to_vec::<f16>()?, [f16::ONE; 8]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn append<'a>(
        &'a self,
        cache: &'a mut KvCache,
        keys: &'a Tensor,
        values: &'a Tensor,
        positions: &'a Tensor,
    ) -> Append<'a> {
        Append { device: self, cache, keys, values, positions, queries: None, rope: None, weights: None, epsilon: 0.0 }
    }
}

impl<'a> Append<'a> {
    /// Rotates the keys on their way, and any queries.
    pub fn rope(self, rope: &'a Rope) -> Self {
        Self { rope: Some(rope), ..self }
    }

    /// Also normalizes and rotates these in place. They have the keys' type, and a multiple of their heads.
    pub fn queries(self, queries: &'a mut Tensor) -> Self {
        Self { queries: Some(queries), ..self }
    }

    /// First takes the RMS norm of each head of queries and of keys, as Qwen3 does. Each weight is `[1, head_dim]`.
    pub fn norms(self, query_weight: &'a Tensor, key_weight: &'a Tensor, epsilon: f32) -> Self {
        Self { weights: Some([query_weight, key_weight]), epsilon, ..self }
    }

    /// Records the op. This allocates nothing once warm.
    pub fn run(self) -> Result<()> {
        let Self { device, cache, keys, rope, epsilon, .. } = self;
        let (query_heads, norms, tokens) = (self.check_activations()?, self.check_norms()?, keys.shape().rows);
        let positions = device.token_list("the positions", self.positions, Some(tokens))?;
        if let Some(Rope { turns, head_dim, .. }) = rope {
            device.check_owns("the rope", turns)?;
            let needed = cache.head_dim();
            ensure!(
                *head_dim == needed,
                InvalidInput,
                "the rope is for heads of {head_dim}, but the cache's have {needed}"
            );
        }
        self.check_overlaps()?;
        if tokens == 0 {
            return Ok(());
        }
        let queries = self.queries.filter(|_| query_heads > 0);
        let codes = |tensor: &'a Tensor| -> &'a PlaneView { &tensor.view.codes };
        // A read of any of them reports the fault.
        let mut fault_record = None;
        for output in [cache.keys(), cache.values()].into_iter().chain(queries) {
            fault_record = Some(device.fault_record(output)?);
        }
        let call = RopeCall {
            queries: queries.map(codes),
            out: None,
            keys: Some(codes(keys)),
            values: Some(codes(self.values)),
            key_cache: Some(&cache.keys().view),
            value_cache: Some(&cache.values().view),
            positions: Some(&positions),
            turns: rope.map(|rope| codes(&rope.turns)),
            query_weight: self.weights.map(|weights| codes(weights[0])),
            key_weight: self.weights.map(|weights| codes(weights[1])),
            fault_record,
            tokens: tokens as u32,
            query_heads,
            kv_heads: cache.kv_heads() as u32,
            capacity: cache.capacity() as u32,
            gain: rope.map_or(1.0, |rope| rope.gain),
            epsilon,
        };
        let kernel = RopeKernel::new(keys.format().element, cache.head_dim(), rope);
        device.rotate_into(&RopeKernel { norms, cache: Some(cache.format()), ..kernel }, call, queries)
    }

    /// Gives the heads of queries.
    fn check_activations(&self) -> Result<u32> {
        let Self { device, cache, keys, .. } = *self;
        device.check_owns("the cache", cache.keys())?;
        let (kv_heads, format, tokens) = (cache.kv_heads() as u32, keys.format(), keys.shape().rows);
        let heads_of = |name: &str, tensor: &Tensor| {
            let heads = device.check_heads(name, tensor, cache.head_dim())?;
            let is_alike = (tensor.format(), tensor.shape().rows) == (format, tokens);
            ensure!(is_alike, InvalidInput, "{name} are {tensor:?}, but the keys have {tokens} rows of {format}");
            Ok(heads)
        };
        for (name, tensor) in [("the keys", keys), ("the values", self.values)] {
            let heads = heads_of(name, tensor)?;
            ensure!(heads == kv_heads, InvalidInput, "{name} have {heads} heads, but the cache has {kv_heads}");
        }
        let heads = self.queries.map_or(Ok(0), |queries| heads_of("the queries", queries))?;
        let is_grouped = heads.is_multiple_of(kv_heads);
        ensure!(is_grouped, InvalidInput, "{heads} heads of queries are no multiple of the cache's {kv_heads}");
        Ok(heads)
    }

    /// Gives the weights' type.
    fn check_norms(&self) -> Result<Option<Element>> {
        let Some(weights) = self.weights else { return Ok(None) };
        let (format, shape, epsilon) = (weights[0].format(), Shape::from([1, self.cache.head_dim()]), self.epsilon);
        for weight in weights {
            self.device.check_heads("a norm's weight", weight, 1)?;
            let fits = (weight.format(), weight.shape()) == (format, shape);
            ensure!(fits, InvalidInput, "a norm's weight is {weight:?}, but both must be {format} {shape}");
        }
        let is_positive = epsilon.is_normal() && epsilon > 0.0;
        ensure!(is_positive, InvalidInput, "epsilon must be positive and finite, not {epsilon}");
        Ok(Some(format.element))
    }

    fn check_overlaps(&self) -> Result<()> {
        let inputs = || [self.keys, self.values, self.positions].into_iter().chain(self.weights.into_iter().flatten());
        let meets = |output: &Tensor, input: &Tensor| output.view.may_overlap(&input.view);
        let overlaps = self.queries.is_some_and(|queries| inputs().any(|input| meets(queries, input)));
        ensure!(!overlaps, InvalidInput, "the queries overlap another input");
        let in_cache = |input| meets(self.cache.keys(), input) || meets(self.cache.values(), input);
        ensure!(!inputs().chain(self.queries).any(in_cache), InvalidInput, "the cache overlaps an input");
        Ok(())
    }
}
