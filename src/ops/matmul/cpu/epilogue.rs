//! From a tile's sums to the output.

use std::ops::Range;

use super::product::{Scratch, Tile};
use crate::Result;
use crate::backend::PlaneView;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::{Panel, Quantizer, Rows, RowsMut, blocks, codecs, curves, widen_ranges};
use crate::format::rule::{self, BlockCodes};
use crate::format::{Activation, Element, Format};
use crate::ops::matmul::MatmulCall;
use crate::ops::matmul::plan::Signature;

#[derive(Clone, Copy)]
pub(super) struct Epilogue<'a> {
    pub alpha: f32,
    pub bias: Option<&'a PlaneView>,
    pub addend: Option<&'a PlaneView>,
    pub activation: Option<Activation>,
    pub out: &'a PlaneView,
    /// The format and the scales of a gated result that is quantized.
    pub quantized: Option<(Format, &'a PlaneView)>,
}

impl<'a> Epilogue<'a> {
    pub fn new(signature: &Signature, &MatmulCall { alpha, bias, addend, out, gate, .. }: &MatmulCall<'a>) -> Self {
        let quantized = gate.out_scale.map(|scales| (signature.result(), scales));
        Self { alpha, bias, addend, activation: signature.epilogue.activation, out, quantized }
    }

    /// Finishes each row of `tile` with the bias of `matrix`, into the matrix and row of the output that `places` gives.
    pub fn store(
        &self,
        tile: &Tile,
        scratch: &mut Scratch,
        matrix: usize,
        places: impl Iterator<Item = [usize; 2]>,
    ) -> Result<()> {
        let (mut out, cols) = (RowsMut::new(self.out)?, &tile.cols);
        for (index, place) in places.enumerate() {
            let within = index * tile.stride()..index * tile.stride() + cols.len();
            if self.out.element == Element::I32 {
                let terms = [self.bias.zip(Some([matrix, 0])), self.addend.zip(Some(place))].into_iter().flatten();
                let totals = &mut scratch.totals[within];
                for (plane, place) in terms {
                    let terms: &[i32] = bytemuck::cast_slice(row_of(plane, place)?);
                    totals.iter_mut().zip(&terms[cols.clone()]).for_each(|(total, &term)| *total += i64::from(term));
                }
                let results: &mut [i32] = bytemuck::cast_slice_mut(out.columns(place, cols));
                let saturated = totals.iter().map(|&total| total.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
                results.iter_mut().zip(saturated).for_each(|(result, total)| *result = total);
                continue;
            }
            let sums: &mut [f32] = &mut bytemuck::cast_slice_mut(&mut scratch.sums)[within];
            self.scale_and_bias(sums, matrix, cols)?;
            self.addend.iter().try_for_each(|addend| add_row(sums, 1.0, addend, place, cols))?;
            if let Some(activation) = self.activation {
                curves::activate(activation, sums);
            }
            codecs::encode(self.out.element, sums, out.columns(place, cols));
        }
        Ok(())
    }

    /// Applies alpha, and adds `cols` of the bias of `matrix`.
    pub fn scale_and_bias(&self, sums: &mut [f32], matrix: usize, cols: &Range<usize>) -> Result<()> {
        if self.alpha != 1.0 {
            vectorized!(sums.iter_mut().for_each(|sum| *sum *= self.alpha));
        }
        self.bias.iter().try_for_each(|bias| add_row(sums, 1.0, bias, [matrix, 0], cols))
    }

    /// Rounds or quantizes `values` into `cols` of a row of the output. They are whole blocks, or end the row.
    pub fn write(&self, values: &[f32], place @ [batch, row]: [usize; 2], cols: &Range<usize>) -> Result<()> {
        let mut out = RowsMut::new(self.out)?;
        let Some((format @ Format { scaling: Some(scaling), .. }, scales)) = self.quantized else {
            codecs::encode(self.out.element, values, out.columns(place, cols));
            return Ok(());
        };
        let width = format.block_extent()[1] as usize;
        let grid = Panel { batch, rows: row..row + 1, cols: cols.clone() }.blocks([1, width]);
        let (mut ranges, mut quantizer) = (vec![rule::Range::EMPTY; grid.len()], Quantizer::new(format, cols.len()));
        widen_ranges(&mut ranges, values, cols, width);
        let choose = |(range, (_, span))| {
            let codes = BlockCodes::choose(format.element, scaling, range, 1.0);
            quantizer.set(codes.decode(scaling, 1.0), span);
            codes.scale
        };
        grid.store(scales, &Vec::from_iter(ranges.into_iter().zip(blocks(cols, width)).map(choose)))?;
        quantizer.write(values, out.columns(place, cols));
        Ok(())
    }
}

/// One matrix serves a whole stack.
fn row_of(plane: &PlaneView, [batch, row]: [usize; 2]) -> Result<&[u8]> {
    Ok(Rows::new(plane)?.row(batch % plane.shape.batch, row))
}

/// Adds `weight` times some columns of a row of `plane`.
pub(super) fn add_row(
    sums: &mut [f32],
    weight: f32,
    plane: &PlaneView,
    place: [usize; 2],
    cols: &Range<usize>,
) -> Result<()> {
    const PIECE: usize = 256;
    let (row, mut terms) = (row_of(plane, place)?, [0.0; PIECE]);
    for (sums, first) in sums.chunks_mut(PIECE).zip(cols.clone().step_by(PIECE)) {
        codecs::decode(plane.element, row, first, &mut terms[..sums.len()]);
        vectorized!(sums.iter_mut().zip(&terms).for_each(|(sum, term)| *sum += weight * term));
    }
    Ok(())
}
