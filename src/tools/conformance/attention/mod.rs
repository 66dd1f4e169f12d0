//! Attention, for each cache and size of head, at a token or two and on prompts.

mod call;
pub(crate) mod oracle;

use fastrand::Rng;

use super::case::{Case, Cases, Checked, Stop, between, pick};
use super::data::normal;
use super::matrix::Matrix;
use crate::{Device, Element, ErrorKind, Format, Plane};
use call::{Call, FLOATS, Layer};

const CACHES: [Format; 3] = [Format::F16, Format::BF16, Format::INT8_ROW];
const HEAD_DIMS: [usize; 9] = [8, 16, 24, 32, 64, 80, 96, 128, 256];
/// The tokens of a step of decoding, and of a prompt.
const PHASES: [(&str, usize); 2] = [("decode", 1), ("prefill", 37)];

/// The first token, one block's keys, keys to split, the last slot, a window, and tokens in any order.
fn decode(cache: Format, head_dim: usize) -> Case {
    Case::new(format!("attention/decode/{cache}/{head_dim}"), async move |device, rng| {
        let (layer, capacity) = (Layer::random(rng, cache, head_dim), between(rng, 500, 600));
        let mut call = Call::new(rng, layer, capacity, [0]);
        for position in [0, between(rng, 1, 255), between(rng, 256, capacity - 2), capacity - 1] {
            call.positions = vec![position as i32];
            call.check(device).await?;
        }
        call.window(between(rng, 1, 400)).check(device).await?;
        Call::new(rng, layer, 330, [300, 2, 329]).window(40).check(device).await
    })
}

/// A whole prompt, one that follows many keys, and one that is longer than its window.
fn prefill(cache: Format, head_dim: usize) -> Case {
    Case::new(format!("attention/prefill/{cache}/{head_dim}"), async move |device, rng| {
        let layer = Layer { kv_heads: if head_dim > 64 { 1 } else { 2 }, ..Layer::random(rng, cache, head_dim) };
        let (tokens, before) = (between(rng, 65, 80), between(rng, 260, 330));
        Call::new(rng, layer, tokens + 3, 0..tokens).check(device).await?;
        Call::new(rng, layer, before + 17, before..before + 17).check(device).await?;
        Call::new(rng, layer, 150, 70..70 + tokens).window(between(rng, 1, 40)).check(device).await
    })
}

fn grouped(group: usize) -> Case {
    Case::new(format!("attention/group/{group}"), async move |device, rng| {
        let cache = pick(rng, &CACHES);
        let layer = Layer { group, kv_heads: 3, sinks: Some(Element::F32), ..Layer::random(rng, cache, 16) };
        for tokens in [1, 2, 19] {
            Call::new(rng, layer, 290, 270..270 + tokens).check(device).await?;
        }
        Ok(())
    })
}

/// As many splits as any device makes.
fn long(cache: Format) -> Case {
    Case::new(format!("attention/long/{cache}"), async move |device, rng| {
        let (layer, last) = (Layer { kv_heads: 1, ..Layer::random(rng, cache, 16) }, between(rng, 8000, 9000));
        Call::new(rng, layer, last + 5, [last]).check(device).await
    })
}

/// Enough rows for the tallest tiles of any GPU, at positions in no order.
fn many_rows(cache: Format) -> Case {
    Case::new(format!("attention/many-rows/{cache}"), async move |device, rng| {
        let layer = Layer { kv_heads: 16, group: 8, ..Layer::random(rng, cache, 8) };
        let positions: Vec<usize> = (0..400).map(|_| between(rng, 0, 99)).collect();
        Call::new(rng, layer, 100, positions).window(9).check(device).await
    })
}

/// Queries with all their bits, and far outside f16's range. Keys and values go as far out as their type can.
async fn ranges(device: &Device, rng: &mut Rng, cache: Format, tokens: usize) -> Checked {
    let layer = Layer { queries: Element::F32, output: Element::F32, ..Layer::random(rng, cache, 32) };
    let [up, down] = if cache == Format::F16 { [6, -16] } else { [30, -30] };
    for [queries, keys, values] in [[0, 0, 0], [40, 0, up], [-40, up, 0], [0, down, down]] {
        let mut call = Call::new(rng, layer, 70, 70 - tokens..70);
        call.queries = Matrix::of_values(layer.queries, call.queries.shape, |_| normal(rng));
        call.queries.amplify(queries);
        call.keys.amplify(keys);
        call.values.amplify(values);
        call.scale = Some(libm::scalbnf(0.1, -queries - keys));
        call.check(device).await?;
    }
    Ok(())
}

/// The first key has a logit far above the rest. At a gap of 12, those together still count.
async fn peaked(device: &Device, rng: &mut Rng, cache: Format, tokens: usize) -> Checked {
    let layer = Layer { kv_heads: 1, group: 1, output: Element::F32, ..Layer::random(rng, cache, 8) };
    let mut call = Call::new(rng, layer, 1000, 1000 - tokens..1000);
    call.queries = Matrix::of_values(layer.queries, call.queries.shape, |_| 1.0);
    call.keys = layer.rows(rng, 1000, |_, [_, key, _]| if key == 0 { 1.0 } else { 0.0 });
    call.keys.change(Plane::Scale, |element, _, _| element.encode(0.5));
    call.values = layer.rows(rng, 1000, |_, [_, key, _]| if key == 0 { 0.0 } else { 1.0 });
    call.values.change(Plane::Scale, |element, _, _| element.encode(0.5));
    for gap in [12.0, 200.0] {
        call.scale = Some(gap / 8.0);
        call.check(device).await?;
    }
    Ok(())
}

/// Sinks that take nothing, and that take all.
async fn extreme_sinks(device: &Device, rng: &mut Rng, cache: Format, tokens: usize) -> Checked {
    let element = pick(rng, &FLOATS);
    let layer = Layer { sinks: Some(element), group: 2, ..Layer::random(rng, cache, 16) };
    let mut call = Call::new(rng, layer, 300, 300 - tokens..300);
    call.sinks = Some(Matrix::of_values(element, [1, 4], |[.., head]| [f32::NEG_INFINITY, -100.0, 6.0, 100.0][head]));
    call.check(device).await
}

/// An Inf and a NaN reach the tokens that see them, and none before or after.
async fn not_finite(device: &Device, rng: &mut Rng, cache: Format, tokens: usize) -> Checked {
    let layer = Layer::random(rng, cache, 32);
    let mut call = Call::new(rng, layer, 120, (0..tokens + 2).map(|token| 3 * token + 2)).window(3);
    let plane = if cache.scaling.is_some() { Plane::Scale } else { Plane::Codes };
    call.values.change(plane, |element, index, code| match index {
        [0, 4, 0] => element.encode(f32::INFINITY),
        [1, 5, 0] | [0, 50, 0] => element.encode(f32::NAN),
        _ => code,
    });
    call.keys.change(plane, |element, index, code| if index == [1, 70, 0] { element.encode(f32::NAN) } else { code });
    call.check(device).await
}

/// The next read fails once, the token is NaN, and the others are right.
async fn stray_position(device: &Device, rng: &mut Rng, cache: Format, tokens: usize) -> Checked {
    let (device, layer) = (device.new_stream()?, Layer::random(rng, cache, 16));
    for stray in [300, -1, i32::MAX, i32::MIN] {
        let mut call = Call::new(rng, layer, 300, 300 - tokens..300);
        call.positions[tokens / 2] = stray;
        let out = call.start(&device, true)?;
        match out.read().await {
            Err(Stop::Error(error))
                if error.kind() == ErrorKind::InvalidInput && error.to_string().contains("position") => {}
            Err(stop) => return Err(stop),
            Ok(_) => return Err(Stop::Wrong(format!("the position {stray} was not reported"))),
        }
        call.expect(&out.read().await?)?;
    }
    Ok(())
}

/// A case for each cache and phase.
fn for_each_phase<Check>(name: &str, check: Check) -> Vec<Case>
where
    Check: AsyncFn(&Device, &mut Rng, Format, usize) -> Checked + Copy + Send + Sync + 'static,
{
    let case = |cache: Format, (phase, tokens): (&str, usize)| {
        let body = async move |device: &Device, rng: &mut Rng| check(device, rng, cache, tokens).await;
        Case::new(format!("attention/{name}/{phase}/{cache}"), body)
    };
    CACHES.into_iter().flat_map(|cache| PHASES.map(|phase| case(cache, phase))).collect()
}

pub(super) fn add(cases: &mut Cases) {
    for case in [decode, prefill] {
        cases.add(2, CACHES.into_iter().flat_map(|cache| HEAD_DIMS.map(|head_dim| case(cache, head_dim))));
    }
    cases.add(1, [1, 3, 5, 7, 8, 16, 20].map(grouped));
    cases.add(1, CACHES.map(long));
    cases.add(0, CACHES.map(many_rows));
    cases.add(1, for_each_phase("range", ranges));
    cases.add(1, for_each_phase("peaked", peaked).into_iter().chain(for_each_phase("sinks", extreme_sinks)));
    cases.add(1, for_each_phase("not-finite", not_finite));
    cases.add(1, for_each_phase("stray", stray_position));
}
