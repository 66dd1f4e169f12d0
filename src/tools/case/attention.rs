//! Attention, as a case: T tokens at the last of so many positions.

use super::timing::{next_output, time_first_call, time_rotating};
use super::{Explanation, Measurement, Work, data};
use crate::backend::AnyKernel;
use crate::error::{ensure, error};
use crate::ops::attention::{AttentionKernel, check_cache};
use crate::plan::Pins;
use crate::tools::conformance::attention::oracle::Head;
use crate::{Device, Format, Hardware, KvCache, Result, Shape, Tensor};

pub(super) struct AttentionCase {
    queries: Format,
    cache: Format,
    tokens: usize,
    heads: usize,
    kv_heads: usize,
    head_dim: usize,
    keys: usize,
    window: usize,
    capacity: usize,
}

impl AttentionCase {
    pub fn new(queries: Format, cache: Format, [tokens, heads, kv_heads, head_dim, keys]: [usize; 5]) -> Self {
        Self { queries, cache, tokens, heads, kv_heads, head_dim, keys, window: keys, capacity: keys }
    }

    fn planned(&self, hardware: &Hardware) -> AttentionKernel {
        let sizes = [self.tokens, self.heads, self.kv_heads, self.head_dim];
        AttentionKernel::typical(hardware, [self.queries, self.cache], sizes)
    }

    fn seen_by(&self, token: usize) -> std::ops::Range<usize> {
        let end = self.keys - self.tokens + token + 1;
        end.saturating_sub(self.window)..end
    }

    fn check(&self, device: &Device, queries: &Tensor, cache: &KvCache, out: &Tensor) -> Result<()> {
        let read = |tensor: Tensor| -> Result<Vec<f64>> {
            Ok(device.dequantize(&tensor, Format::F32)?.to_vec::<f32>()?.into_iter().map(f64::from).collect())
        };
        let heads = data::sample(self.heads, 4).into_iter();
        for (token, head) in heads.flat_map(|head| data::sample(self.tokens, 3).into_iter().map(move |t| (t, head))) {
            let (cols, kv_head) = (head * self.head_dim..(head + 1) * self.head_dim, head * self.kv_heads / self.heads);
            let own = |tensor: &Tensor| read(tensor.slice_rows(token..token + 1)?.slice_cols(cols.clone())?);
            let seen = |all: &Tensor| read(all.slice_batch(kv_head..kv_head + 1)?.slice_rows(self.seen_by(token))?);
            let (query, keys, values) = (&own(queries)?, &seen(cache.keys())?, &seen(cache.values())?);
            let (scale, sink) = ((self.head_dim as f64).sqrt().recip(), f64::NEG_INFINITY);
            let expected = Head { query, keys, values, scale, sink }.expected(self.cache);
            for (got, expected) in own(out)?.into_iter().zip(expected) {
                let (is_right, exact) = (expected.allows(self.queries.element, got), expected.exact);
                ensure!(is_right, Internal, "wrong result: head {head} of token {token} has {got}, not {exact}");
            }
        }
        Ok(())
    }
}

impl Work for AttentionCase {
    fn set(&mut self, name: &str, value: Option<&str>) -> Result<bool> {
        let count = || {
            let count = value.and_then(|value| value.parse().ok()).filter(|&count| count > 0);
            count.ok_or_else(|| error!(InvalidInput, "{name} takes a number of keys, as in {name}=4096"))
        };
        match name {
            "sliding" => self.window = count()?,
            "capacity" => self.capacity = count()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn validate(&self) -> Result<()> {
        let Self { queries, tokens, heads, kv_heads, keys, capacity, .. } = *self;
        check_cache(self.cache, kv_heads, capacity, self.head_dim)?;
        ensure!(queries.is_plain_float(), InvalidInput, "queries are f32, f16 or bf16, not {queries}");
        ensure!(heads.is_multiple_of(kv_heads), InvalidInput, "{heads} heads are no multiple of {kv_heads}");
        let fits = tokens <= keys && keys <= capacity;
        ensure!(fits, InvalidInput, "{keys} keys must be at least the {tokens} tokens, and at most the capacity");
        Shape::from([tokens, heads.saturating_mul(self.head_dim)]).checked().map(drop)
    }

    fn report(&self, hardware: &Hardware, _: &Pins) -> Result<Explanation> {
        let path = "keys and values stream past the queries, under a running softmax";
        Ok(Explanation::without_choice(path, self.planned(hardware).fields()))
    }

    fn kernel(&self, hardware: &Hardware, _: &Pins) -> Result<Box<dyn AnyKernel>> {
        Ok(Box::new(self.planned(hardware)))
    }

    fn measure(&self, device: &Device) -> Result<Measurement> {
        let Self { tokens, heads, kv_heads, head_dim, keys, capacity, .. } = *self;
        let shape = Shape::from([tokens, heads * head_dim]);
        let queries = data::random(device, self.queries, shape, 1)?;
        let positions: Vec<u32> = (keys - tokens..keys).map(|position| position as u32).collect();
        let positions = device.upload(&positions, [1, tokens])?;
        let random = |seed| data::random(device, self.cache, [kv_heads, capacity, head_dim].into(), seed);
        let zeros = || device.zeros(self.queries, shape);
        let attend = |(cache, out): &mut (KvCache, Tensor)| {
            device.attention(&queries, cache, &positions).window(self.window).run_into(out)
        };
        let mut first = (KvCache::from_tensors(random(2)?, random(3)?)?, zeros()?);
        let (first_call, ()) = time_first_call(device, || attend(&mut first))?;
        self.check(device, &queries, &first.0, &first.1)?;

        let another = |(cache, out): &(KvCache, Tensor)| {
            let [keys, values] = [cache.keys(), cache.values()].map(|tensor| data::duplicate(device, tensor));
            Ok((KvCache::from_tensors(keys?, values?)?, next_output(device, out, zeros)?))
        };
        let cache_bytes = |keys| 2 * self.cache.bytes([kv_heads, keys, head_dim].into());
        let (time, _) = time_rotating(device, first, cache_bytes(capacity), another, attend)?;
        let pairs: u64 = (0..tokens).map(|token| self.seen_by(token).len() as u64).sum();
        let bytes = cache_bytes(keys - self.seen_by(0).start) + 2 * self.queries.bytes(shape);
        Ok(Measurement { time, first_call, operations: 4 * pairs * shape.cols as u64, bytes, plan: String::new() })
    }
}
