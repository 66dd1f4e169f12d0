//! A tile of rows against all their keys. Each lane of a vector is one row, so that no sum crosses lanes.

use std::ops::Range;
use std::slice::ChunksMut;

use super::operands::Operands;
use super::softmax::{Softmax, exp2, higher};
use crate::Result;
use crate::backend::cpu::pieces;
use crate::backend::cpu::simd::{LANES, Simd, Vector, vectorized, with_simd};

const STRIPS: usize = 4;
pub(super) const ROWS: usize = STRIPS * LANES;
/// The keys whose values and weights stay in the nearest cache.
const STEP: usize = 48;

/// A number for each row.
type Across = [Vector; STRIPS];

fn floats(numbers: &mut [Across]) -> &mut [[f32; ROWS]] {
    bytemuck::cast_slice_mut(numbers)
}

/// The softmax of each row, and the keys that it sees.
struct Weigher {
    starts: [u32; ROWS],
    ends: [u32; ROWS],
    peaks: [f32; ROWS],
    totals: [f32; ROWS],
}

impl Weigher {
    #[inline(always)]
    fn sees(&self, row: usize, slot: u32) -> bool {
        (slot >= self.starts[row]) & (slot < self.ends[row])
    }

    /// A weight of 0 would not hide an Inf or a NaN, so each goes straight to the sums of the rows that see it.
    fn take_out_specials(&self, values: ChunksMut<f32>, first: u32, sums: &mut [[f32; ROWS]]) {
        for (value, slot) in values.zip(first..) {
            for (term, sums) in value.iter_mut().zip(&mut *sums).filter(|(term, _)| !term.is_finite()) {
                let special = std::mem::take(term);
                (0..ROWS).filter(|&row| self.sees(row, slot)).for_each(|row| sums[row] += special);
            }
        }
    }

    /// Turns the products with the keys from `first` on into weights, and fades the earlier sums to match.
    #[inline(always)]
    fn weigh(&mut self, scores: &mut [[f32; ROWS]], first: u32, scale: f32, sums: &mut [[f32; ROWS]]) {
        let (mut peaks, mut fadings) = (self.peaks, [0.0; ROWS]);
        for (scores, slot) in scores.iter_mut().zip(first..) {
            for row in 0..ROWS {
                scores[row] = if self.sees(row, slot) { scores[row] * scale } else { f32::NEG_INFINITY };
                peaks[row] = higher(peaks[row], scores[row]);
            }
        }
        for row in 0..ROWS {
            fadings[row] = exp2(self.peaks[row] - peaks[row]);
            self.totals[row] *= fadings[row];
        }
        for scores in scores {
            for row in 0..ROWS {
                scores[row] = exp2(scores[row] - peaks[row]);
                self.totals[row] += scores[row];
            }
        }
        for sums in sums {
            sums.iter_mut().zip(&fadings).for_each(|(sum, fading)| *sum *= fading);
        }
        self.peaks = peaks;
    }
}

pub(super) fn attend(operands: &Operands, head: usize, rows: Range<usize>) -> Result<()> {
    let &Operands { head_dim, width, group, scale, .. } = operands;
    let Softmax { peak, total } = Softmax::EMPTY;
    let mut weigher = Weigher { starts: [u32::MAX; ROWS], ends: [0; ROWS], peaks: [peak; ROWS], totals: [total; ROWS] };
    let mut room = vec![[Vector::ZERO; STRIPS]; 2 * head_dim + STEP];
    let (queries, rest) = room.split_at_mut(head_dim);
    let (sums, scores) = rest.split_at_mut(head_dim);
    let (mut line, mut lines) = (vec![0.0; head_dim], vec![Vector::ZERO; STEP * width]);
    for (lane, row) in rows.clone().enumerate() {
        operands.load_query(head, row, &mut line);
        floats(queries).iter_mut().zip(&line).for_each(|(across, &value)| across[lane] = value);
        let span = operands.span(row / group);
        if !span.is_empty() {
            (weigher.starts[lane], weigher.ends[lane]) = (span.start as u32, span.end as u32);
        }
    }

    let start = weigher.starts.into_iter().fold(u32::MAX, u32::min) as usize;
    let end = weigher.ends.into_iter().fold(0, u32::max) as usize;
    let (strips, stride) = (rows.len().div_ceil(LANES), width * LANES);
    for slots in pieces(&(start..end), STEP) {
        let count = slots.len();
        operands.keys.widen(head, slots.clone(), &mut lines);
        scores.fill([Vector::ZERO; STRIPS]);
        let keys = Factors::<false> { numbers: bytemuck::cast_slice(&lines), stride };
        with_simd!(|simd| keys.multiply(simd, queries, &mut scores[..count.next_multiple_of(2)], strips));
        vectorized!(weigher.weigh(&mut floats(scores)[..count], slots.start as u32, scale, floats(sums)));

        operands.values.widen(head, slots.clone(), &mut lines);
        let values: &mut [f32] = bytemuck::cast_slice_mut(&mut lines[..count * width]);
        let sees_all = |row| weigher.sees(row, slots.start as u32) && weigher.sees(row, slots.end as u32 - 1);
        if !(0..rows.len()).all(sees_all) && !vectorized!(values.iter().fold(true, |all, x| all & x.is_finite())) {
            weigher.take_out_specials(values.chunks_mut(stride), slots.start as u32, floats(sums));
        }
        let values = Factors::<true> { numbers: values, stride };
        with_simd!(|simd| values.multiply(simd, &scores[..count], sums, strips));
    }

    for (lane, row) in rows.enumerate() {
        line.iter_mut().zip(floats(sums)).for_each(|(sum, across)| *sum = across[lane]);
        operands.finish(head, row, &mut line, Softmax { peak: weigher.peaks[lane], total: weigher.totals[lane] })?;
    }
    Ok(())
}

/// A matrix of f32, whose rows or else whose columns lie `stride` apart.
struct Factors<'a, const IS_TRANSPOSED: bool> {
    numbers: &'a [f32],
    stride: usize,
}

impl<const IS_TRANSPOSED: bool> Factors<'_, IS_TRANSPOSED> {
    /// Adds its product with `terms` to the first `strips` of an even number of `sums`.
    fn multiply<S: Simd>(&self, simd: S, terms: &[Across], sums: &mut [Across], strips: usize) {
        let (whole, count) = (sums.len() / 6 * 6, sums.len());
        if const { S::STRIPS == STRIPS } && strips == STRIPS {
            self.add_tiles::<6, STRIPS>(simd, terms, sums, 0..whole, 0);
            return self.add_tiles::<2, STRIPS>(simd, terms, sums, whole..count, 0);
        }
        for strip in 0..strips {
            self.add_tiles::<6, 1>(simd, terms, sums, 0..whole, strip);
            self.add_tiles::<2, 1>(simd, terms, sums, whole..count, strip);
        }
    }

    fn add_tiles<const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: impl Simd,
        terms: &[Across],
        sums: &mut [Across],
        lines: Range<usize>,
        strip: usize,
    ) {
        vectorized!(simd, {
            assert!(strip <= STRIPS - WIDTH);
            for first in lines.step_by(HEIGHT) {
                let (mut tile, mut factors) = ([[Vector::ZERO; WIDTH]; HEIGHT], [&[][..]; HEIGHT]);
                for line in 0..HEIGHT {
                    tile[line].copy_from_slice(&sums[first + line][strip..][..WIDTH]);
                    if !IS_TRANSPOSED {
                        factors[line] = &self.numbers[(first + line) * self.stride..][..terms.len()];
                    }
                }
                for k in 0..terms.len() {
                    let column = if IS_TRANSPOSED { &self.numbers[k * self.stride + first..][..HEIGHT] } else { &[] };
                    for line in 0..HEIGHT {
                        let factor = simd.splat_f32(if IS_TRANSPOSED { column[line] } else { factors[line][k] });
                        for (sum, &term) in tile[line].iter_mut().zip(&terms[k][strip..]) {
                            *sum = simd.mul_add(term, factor, *sum);
                        }
                    }
                }
                for line in 0..HEIGHT {
                    sums[first + line][strip..][..WIDTH].copy_from_slice(&tile[line]);
                }
            }
        });
    }
}
