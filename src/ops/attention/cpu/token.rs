//! One token's rows against a split of its keys. A vector runs along the head.

use std::ops::Range;

use pulp::cast;

use super::operands::Operands;
use super::softmax::{Softmax, exp2, higher};
use crate::Result;
use crate::backend::cpu::pieces;
use crate::backend::cpu::simd::{LANES, Simd, Vector, vectorized, with_simd};

/// The keys of one job. It is fixed, so that no result depends on the number of threads.
const SPLIT: usize = 256;
/// The keys or values that are widened at a time, for each row to use.
const STEP: usize = LANES;

/// For each row of a token, its weighted sums over some keys.
pub(super) struct Partial {
    sums: Vec<Vector>,
    softmaxes: Vec<Softmax>,
}

pub(super) fn splits(operands: &Operands, token: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    pieces(&operands.span(token), SPLIT)
}

pub(super) fn attend(operands: &Operands, head: usize, token: usize, slots: Range<usize>) -> Partial {
    let &Operands { width, group, scale, .. } = operands;
    let mut queries = vec![Vector::ZERO; group * width];
    for (row, query) in (token * group..).zip(queries.chunks_mut(width)) {
        operands.load_query(head, row, bytemuck::cast_slice_mut(query));
    }
    let (mut lines, steps) = (vec![Vector::ZERO; STEP * width], slots.len().div_ceil(STEP));
    let mut scores = vec![[0.0; STEP]; group * steps];
    for (step, slots) in pieces(&slots, STEP).enumerate() {
        operands.keys.widen(head, slots, &mut lines);
        with_simd!(|simd| vectorized!(simd, {
            for (query, scores) in queries.chunks(width).zip(scores.chunks_mut(steps)) {
                for (keys, scores) in lines.chunks(4 * width).zip(scores[step].as_chunks_mut().0) {
                    *scores = four_dots(simd, query, keys);
                }
            }
        }));
    }

    let softmaxes = scores.chunks_mut(steps).map(|scores| vectorized!(weigh(scores, slots.len(), scale))).collect();
    let mut sums = queries;
    sums.fill(Vector::ZERO);
    for (step, slots) in pieces(&slots, STEP).enumerate() {
        operands.values.widen(head, slots.clone(), &mut lines);
        with_simd!(|simd| vectorized!(simd, {
            for (sums, weights) in sums.chunks_mut(width).zip(scores.chunks(steps)) {
                let (weights, whole) = (&weights[step][..slots.len()], width / 4 * 4);
                for first in (0..whole).step_by(4) {
                    add_weighted::<4>(simd, sums, first, weights, &lines);
                }
                for first in whole..width {
                    add_weighted::<1>(simd, sums, first, weights, &lines);
                }
            }
        }));
    }
    Partial { sums, softmaxes }
}

/// Joins a token's splits in their order, and stores its rows.
pub(super) fn finish(operands: &Operands, head: usize, token: usize, partials: &[&Partial]) -> Result<()> {
    let &Operands { width, group, .. } = operands;
    let mut sums = vec![0.0; width * LANES];
    for member in 0..group {
        let mut softmax = Softmax::EMPTY;
        sums.fill(0.0);
        for partial in partials {
            let [own, others] = softmax.join(partial.softmaxes[member]);
            let terms: &[f32] = bytemuck::cast_slice(&partial.sums[member * width..]);
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = *sum * own + term * others);
        }
        operands.finish(head, token * group + member, &mut sums, softmax)?;
    }
    Ok(())
}

#[inline(always)]
fn four_dots(simd: impl Simd, query: &[Vector], keys: &[Vector]) -> [f32; 4] {
    let (mut chains, mut lines) = ([Vector::ZERO; 4], [query; 4]);
    for (key, line) in lines.iter_mut().enumerate() {
        *line = &keys[key * query.len()..][..query.len()];
    }
    for (at, &factors) in query.iter().enumerate() {
        for (chain, line) in chains.iter_mut().zip(lines) {
            *chain = simd.mul_add(line[at], factors, *chain);
        }
    }
    // Two rounds leave each key's sum over a quarter in its own lane of that quarter.
    let even = add_halves(simd, chains[0], chains[2]);
    let odd = add_halves(simd, chains[1], chains[3]);
    let [mut dots, second, third, fourth]: [[f32; 4]; 4] = cast(add_halves(simd, even, odd));
    for key in 0..4 {
        dots[key] = (dots[key] + third[key]) + (second[key] + fourth[key]);
    }
    dots
}

#[inline(always)]
fn add_halves(simd: impl Simd, a: Vector, b: Vector) -> Vector {
    simd.add(simd.zip_low(a, b), simd.zip_high(a, b))
}

/// Turns the first `count` products into weights.
#[inline(always)]
fn weigh(scores: &mut [[f32; STEP]], count: usize, scale: f32) -> Softmax {
    scores.as_flattened_mut()[count..].fill(f32::NEG_INFINITY);
    let (mut peaks, mut totals) = ([Softmax::EMPTY.peak; STEP], [0.0; STEP]);
    for scores in &mut *scores {
        for (score, peak) in scores.iter_mut().zip(&mut peaks) {
            *score *= scale;
            *peak = higher(*peak, *score);
        }
    }
    let peak = peaks.into_iter().fold(Softmax::EMPTY.peak, higher);
    for score in scores.as_flattened_mut() {
        *score = exp2(*score - peak);
    }
    for weights in scores {
        totals.iter_mut().zip(weights).for_each(|(total, weight)| *total += *weight);
    }
    Softmax { peak, total: totals.iter().sum() }
}

/// Adds to `COUNT` vectors of `sums`, from `first` on.
#[inline(always)]
fn add_weighted<const COUNT: usize>(
    simd: impl Simd,
    sums: &mut [Vector],
    first: usize,
    weights: &[f32],
    lines: &[Vector],
) {
    let mut chains = [Vector::ZERO; COUNT];
    chains.copy_from_slice(&sums[first..][..COUNT]);
    for (&weight, line) in weights.iter().zip(lines.chunks(sums.len())) {
        for (chain, &terms) in chains.iter_mut().zip(&line[first..][..COUNT]) {
            *chain = simd.mul_add(terms, simd.splat_f32(weight), *chain);
        }
    }
    sums[first..][..COUNT].copy_from_slice(&chains);
}
