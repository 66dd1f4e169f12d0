//! The norm on the host's cores, a row at a time.

use super::{RmsNormCall, RmsNormKernel};
use crate::backend::cpu::simd::{LANES, vectorized};
use crate::backend::cpu::{Panel, Quantizer, Rows, RowsMut, blocks, codecs, for_each_panel, panel_of, widen_ranges};
use crate::backend::{CpuKernel, View};
use crate::format::rule::{BlockCodes, Range};
use crate::{Plane, Result};

impl CpuKernel for RmsNormKernel {
    fn run(&self, &RmsNormCall { x, weight, residual, out, epsilon }: &RmsNormCall) -> Result<()> {
        let cols = out.shape.cols;
        let weight = Panel { batch: 0, rows: 0..1, cols: 0..cols }.values(&View::of_codes(weight))?;
        for_each_panel(out.shape, [panel_of(out)[0], cols], |panel| {
            let (mut values, mut earlier) = (vec![0.0; cols], vec![0.0; residual.map_or(0, |_| cols)]);
            let mut quantizer = out.format.scaling.map(|_| Quantizer::new(out.format, cols));
            for row in panel.rows {
                codecs::decode(x.element, Rows::new(x)?.row(panel.batch, row), 0, &mut values);
                if let Some(residual) = residual {
                    let mut rows = RowsMut::new(residual)?;
                    let bytes = rows.row(panel.batch, row);
                    codecs::decode(self.input, bytes, 0, &mut earlier);
                    vectorized!(values.iter_mut().zip(&earlier).for_each(|(value, earlier)| *value += earlier));
                    codecs::encode(self.input, &values, bytes);
                    codecs::decode(self.input, bytes, 0, &mut values);
                }
                vectorized!(normalize(&mut values, &weight, epsilon));
                match &mut quantizer {
                    Some(quantizer) => {
                        codecs::round(self.rounding(), &mut values);
                        store_quantized(quantizer, &values, out, [panel.batch, row])?;
                    }
                    None => {
                        codecs::encode(out.format.element, &values, RowsMut::new(&out.codes)?.row(panel.batch, row))
                    }
                }
            }
            Ok(())
        })
    }
}

#[inline(always)]
pub(in crate::ops) fn normalize(values: &mut [f32], weight: &[f32], epsilon: f32) {
    let square = |value: f32| f64::from(value) * f64::from(value);
    let (mut chains, (whole, rest)) = ([0.0; LANES], values.as_chunks::<LANES>());
    for values in whole {
        chains.iter_mut().zip(values).for_each(|(chain, &value)| *chain += square(value));
    }
    let squares: f64 = rest.iter().map(|&value| square(value)).chain(chains).sum();
    let factor = (squares / values.len() as f64 + f64::from(epsilon)).sqrt().recip();
    for (value, weight) in values.iter_mut().zip(weight) {
        *value = (f64::from(*value) * factor) as f32 * weight;
    }
}

pub(in crate::ops) fn store_quantized(
    quantizer: &mut Quantizer,
    values: &[f32],
    out: &View,
    [batch, row]: [usize; 2],
) -> Result<()> {
    let Some((scaling, plane)) = out.format.scaling.zip(out.plane(Plane::Scale)) else { return Ok(()) };
    let (cols, width) = (0..values.len(), scaling.block.extent()[1] as usize);
    let mut ranges = vec![Range::EMPTY; plane.shape.cols];
    widen_ranges(&mut ranges, values, &cols, width);
    let choose = |(range, (_, span))| {
        let chosen = BlockCodes::choose(out.format.element, scaling, range, 1.0);
        quantizer.set(chosen.decode(scaling, 1.0), span);
        chosen.scale
    };
    let scales: Vec<u32> = ranges.into_iter().zip(blocks(&cols, width)).map(choose).collect();
    quantizer.write(values, RowsMut::new(&out.codes)?.row(batch, row));
    Panel { batch, rows: row..row + 1, cols: 0..scales.len() }.store(plane, &scales)
}
