//! Appending to a KV cache, with each of the things that the same launch can do.

use fastrand::Rng;

use super::super::case::{Case, Cases, Checked, expect_all, pick};
use super::super::data::{Data, normal};
use super::super::matrix::Matrix;
use super::super::oracle::Values;
use super::super::placement::{ALIGNED, Placed};
use super::super::products::FLOATS;
use super::rope::{LAYOUTS, Rotation};
use super::{Within, expect_fault, expect_within, token_list};
use crate::{Device, Element, Format, KvCache, Shape, f16};

const CACHES: [Format; 3] = [Format::F16, Format::BF16, Format::INT8_ROW];
const CAPACITY: usize = 11;
const KV_HEADS: usize = 2;
const EPSILON: f32 = 1e-6;
const NORM_TOLERANCE: f64 = 1.0 / (1 << 18) as f64;

#[derive(Clone, Copy)]
struct Variant {
    name: &'static str,
    rotates: bool,
    normalizes: bool,
    /// The queries for each head of the cache.
    group: usize,
    /// All three inputs are slices of one tensor.
    is_joined: bool,
    positions: [u32; 4],
}

const WHOLE: Variant =
    Variant { name: "norms", rotates: true, normalizes: true, group: 3, is_joined: true, positions: [10, 0, 4, 5] };
const VARIANTS: [Variant; 6] = [
    WHOLE,
    Variant { name: "norms-apart", is_joined: false, ..WHOLE },
    Variant { name: "norms-alone", rotates: false, group: 1, ..WHOLE },
    Variant { name: "rope", normalizes: false, ..WHOLE },
    Variant { name: "plain", rotates: false, normalizes: false, group: 0, ..WHOLE },
    Variant { name: "stray-position", positions: [3, CAPACITY as u32, 9, 1], ..WHOLE },
];

fn normalize(head: &mut [Within], weight: &[f64]) {
    let mean = head.iter().map(|(value, _)| value * value).sum::<f64>() / head.len() as f64;
    for (value, weight) in head.iter_mut().zip(weight) {
        let exact = value.0 * weight / (mean + f64::from(EPSILON)).sqrt();
        *value = (exact, NORM_TOLERANCE * exact.abs());
    }
}

/// `stored` holds what was `before`, apart from `heads` in the rows that their tokens' `positions` name.
fn expect_cache(stored: &Matrix, before: &Matrix, heads: &[&[Within]], positions: &[u32]) -> Checked {
    let mut expected: Vec<Within> = Values::of(before, false).values.into_iter().map(|value| (value, 0.0)).collect();
    let is_scaled = stored.format.block().is_some();
    for (index, head) in heads.iter().enumerate().filter(|(index, _)| positions[index / KV_HEADS] < CAPACITY as u32) {
        let row = index % KV_HEADS * CAPACITY + positions[index / KV_HEADS] as usize;
        let peak = head.iter().fold(0.0, |peak: f64, (value, _)| peak.max(value.abs()));
        let half_step = if is_scaled { 0.501 * peak / 127.0 } else { 0.0 };
        for (place, &(value, slack)) in expected[row * head.len()..].iter_mut().zip(*head) {
            *place = (value, slack + half_step);
        }
    }
    if !is_scaled {
        return expect_within(stored.codes(), &expected);
    }
    let values = Values::of(stored, false).values;
    let describe = |at: usize| format!("the cache's value {at} is {}, not {}", values[at], expected[at].0);
    expect_all(values.len(), |at| (values[at] - expected[at].0).abs() <= expected[at].1, describe)
}

async fn check(device: &Device, rng: &mut Rng, format: Format, variant: Variant, sizes: [usize; 2]) -> Checked {
    let (Variant { positions, group, .. }, [head_dim, rotated]) = (variant, sizes);
    let rotation = Rotation { scaling: "yarn", layout: pick(rng, &LAYOUTS).1, head_dim, rotated };
    let (element, weight_type) = (pick(rng, &FLOATS), pick(rng, &FLOATS));
    let ends = [0, group, group + 1, group + 2].map(|heads| heads * KV_HEADS * head_dim);
    // With a norm, the squares of one token's queries and keys are past the type's range.
    let large = if variant.normalizes { element.max() / 4.0 } else { 30.0 };
    let joined = Matrix::of_values(element, [positions.len(), ends[3]], |[_, token, col]| {
        normal(rng) * [1.0, 1e-4, if col < ends[2] { large } else { 30.0 }, 0.0][token]
    });
    let weights = [(); 2].map(|()| Matrix::of_values(weight_type, [1, head_dim], |_| 1.0 + normal(rng)));
    let before = [(); 2].map(|()| Data::Random.matrix(rng, format, [KV_HEADS, CAPACITY, head_dim]));

    let placed = Placed::new(device, &joined, pick(rng, &[ALIGNED, ALIGNED, element.bits() / 8]))?;
    let part = |index: usize| {
        let whole = if variant.is_joined || index == 0 { placed.view.clone() } else { joined.upload(device)? };
        whole.slice_cols(ends[index]..ends[index + 1])
    };
    let (mut queries, keys, values) = (part(0)?, part(1)?, part(2)?);
    let (key_room, value_room) = (Placed::between_rows(device, &before[0])?, Placed::between_rows(device, &before[1])?);
    let mut cache = KvCache::from_tensors(key_room.view.clone(), value_room.view.clone())?;
    let (rope, on_device) = (rotation.upload(device)?, token_list(device, &positions, rng.bool())?);
    let (query_weight, key_weight) = (weights[0].upload(device)?, weights[1].upload(device)?);
    let call = device.append(&mut cache, &keys, &values, &on_device);
    let call = if variant.rotates { call.rope(&rope) } else { call };
    let call = if variant.normalizes { call.norms(&query_weight, &key_weight, EPSILON) } else { call };
    if group > 0 { call.queries(&mut queries) } else { call }.run()?;
    if positions.contains(&(CAPACITY as u32)) {
        expect_fault(&key_room.view, &format!("the position {CAPACITY}, but positions lie in 0..{CAPACITY}")).await?;
    }

    let given: Vec<Within> = Values::of(&joined, false).values.into_iter().map(|value| (value, 0.0)).collect();
    let (mut turned, mut in_place) = (given.clone(), given);
    let part_of = |index: usize| ends.partition_point(|&end| end <= index * head_dim % ends[3]) - 1;
    for (index, head) in turned.chunks_mut(head_dim).enumerate().filter(|&(index, _)| part_of(index) < 2) {
        let position = positions[index * head_dim / ends[3]];
        if variant.normalizes {
            normalize(head, &Values::of(&weights[part_of(index)], false).values);
        }
        if variant.rotates {
            rotation.turn(head, position);
        }
        if part_of(index) == 0 {
            let place = &mut in_place[index * head_dim..][..head_dim];
            if position < CAPACITY as u32 { place.copy_from_slice(head) } else { place.fill((f64::NAN, 0.0)) }
        }
    }
    expect_within(&placed.read().await?, &in_place).map_err(|stop| stop.context("the inputs"))?;
    for (part, name, room) in [(1, "the keys", &key_room), (2, "the values", &value_room)] {
        let heads = turned.chunks(head_dim).enumerate().filter(|&(index, _)| part_of(index) == part);
        let heads: Vec<_> = heads.map(|(_, head)| head).collect();
        expect_cache(&room.read_planes().await?, &before[part - 1], &heads, &positions)
            .map_err(|stop| stop.context(name))?;
    }
    Ok(())
}

fn appending(format: Format, variant: Variant) -> Case {
    Case::new(format!("append/{format}/{}", variant.name), async move |device, rng| {
        // The suite's other cases would otherwise see its faults.
        let device = &device.new_stream()?;
        for sizes in [pick(rng, &[[64, 64], [128, 128]]), pick(rng, &[[8, 8], [80, 20], [256, 64], [200, 200]])] {
            check(device, rng, format, variant, sizes).await.map_err(|stop| stop.context(format_args!("{sizes:?}")))?;
        }
        Ok(())
    })
}

/// Each head is past one WebGPU binding.
fn huge() -> Case {
    const LENGTH: usize = 300_000;
    let case = Case::new("huge/append", async |device, _| {
        let (mut cache, positions) = (device.kv_cache(Format::F16, 2, LENGTH, 256)?, [LENGTH - 1, 0, LENGTH / 2]);
        let ones = Matrix::of_values(Element::F32, Shape::from([3, 512]), |[_, token, col]| {
            (1 + token + col / 256 * 3) as f32
        });
        let (ones, on_device) = (ones.upload(device)?, token_list(device, &positions.map(|at| at as u32), false)?);
        device.append(&mut cache, &ones, &ones, &on_device).run()?;
        for (token, position) in positions.into_iter().enumerate() {
            for tensor in [cache.keys(), cache.values()] {
                let got: Vec<f16> = tensor.slice_rows(position..position + 1)?.to_vec_async().await?;
                let is_right = |at: usize| got[at].to_f32() == (1 + token + at / 256 * 3) as f32;
                expect_all(512, is_right, |at| format!("value {at} at position {position} is {}", got[at]))?;
            }
        }
        Ok(())
    });
    case.huge()
}

pub(super) fn add(cases: &mut Cases) {
    for format in CACHES {
        cases.add(1, VARIANTS.map(|variant| appending(format, variant)));
    }
    cases.add(0, [huge()]);
}
