//! A gated tile: one thread makes both factors, and they never leave its cache.

use std::ops::Range;

use super::epilogue::Epilogue;
use super::product::{Product, Scratch, Tile};
use crate::Result;
use crate::backend::cpu::curves;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::strips::room;
use crate::format::{Clamp, Curve, Op};
use crate::ops::matmul::kernel::GateCall;

pub(super) struct Gate<'a> {
    op: Op,
    clamp: Clamp,
    /// The up projection's product and its first row, unless its rows lie between the gate's.
    up: Option<(Product<'a>, usize)>,
}

fn shifted(cols: &Range<usize>, by: usize) -> Range<usize> {
    cols.start + by..cols.end + by
}

impl<'a> Gate<'a> {
    pub fn new(op: Op, call: &GateCall<'a>, product: &Product<'a>) -> Result<Self> {
        let up = call.up.map(|up| product.with_weight(up)).transpose()?;
        let clamp = Clamp { limit: call.swiglu_limit, alpha: call.swiglu_alpha };
        Ok(Self { op, clamp, up: up.zip(Some(call.first_up_row as usize)) })
    }

    /// Makes the columns of the result that `tile` names, as [`Epilogue::store`] places them.
    pub fn multiply(
        &self,
        (product, epilogue): (&Product, &Epilogue),
        tile: Tile,
        scratch: &mut Scratch,
        matrix: usize,
        places: impl Iterator<Item = [usize; 2]>,
    ) -> Result<()> {
        let (cols, width) = (tile.cols.clone(), tile.cols.len());
        let (last, rows) = match &self.up {
            Some((up, first_row)) => {
                product.multiply(&tile, scratch)?;
                std::mem::swap(&mut scratch.sums, &mut scratch.gates);
                (up, shifted(&cols, *first_row))
            }
            None => (product, 2 * cols.start..2 * cols.end),
        };
        let tile = Tile { cols: rows, ..tile };
        last.multiply(&tile, scratch)?;

        for (index, place) in places.enumerate() {
            let start = index * tile.stride();
            let sums: &mut [f32] = &mut bytemuck::cast_slice_mut(&mut scratch.sums)[start..][..tile.cols.len()];
            let gates: &mut [f32] = if self.up.is_some() {
                let gates = &mut bytemuck::cast_slice_mut(&mut scratch.gates)[start..][..width];
                epilogue.scale_and_bias(gates, matrix, &cols)?;
                epilogue.scale_and_bias(sums, matrix, &shifted(&cols, epilogue.out.shape.cols))?;
                gates
            } else {
                epilogue.scale_and_bias(sums, matrix, &tile.cols)?;
                let gates = &mut bytemuck::cast_slice_mut(room(&mut scratch.gates, width))[..width];
                (0..width).for_each(|col| (gates[col], sums[col]) = (sums[2 * col], sums[2 * col + 1]));
                gates
            };
            let Self { op, clamp, .. } = *self;
            curves::follow(op, clamp, false, gates);
            vectorized!(for (value, &up) in gates.iter_mut().zip(&*sums) {
                [*value, _] = op.combine(Curve { value: *value, slope: 0.0 }, [0.0, up, 0.0], clamp.limit);
            });
            epilogue.write(gates, place, &cols)?;
        }
        Ok(())
    }
}
