//! The kernels that a cast records: its own, then `quantize` for a format that it lacks, and any copies.

use super::output::NAMES;
use super::plan::{self, CastSignature};
use super::{Cast, CastCall, CastKernel, CastOutput};
use crate::backend::{PlaneView, View};
use crate::format::{Clamp, Slot, Table};
use crate::ops::quantize;
use crate::ops::target::{Detours, is_in_units, is_in_vectors};
use crate::{BackendKind, Op, Result};

/// As [`CastOutput::slots`].
type Slots<'a> = [Option<&'a PlaneView>; 6];

impl Cast<'_> {
    pub(super) fn record(
        &self,
        signature: CastSignature,
        clamp: Clamp,
        out: &CastOutput,
        detours: &mut Detours,
    ) -> Result<()> {
        let is_fused = self.request.fused_encoding(signature.input).is_some();
        let mut stand_ins = [const { None }; 4];
        for (index, view) in out.views().into_iter().enumerate() {
            let is_quantized_apart = !is_fused && index < 2;
            let Some(view) = view.filter(|_| out.is_given[index] || is_quantized_apart) else { continue };
            let is_direct = |slot, plane: &PlaneView| match is_quantized_apart {
                // Only a copy can heed the flag.
                true if self.skip.is_some() => false,
                true => !out.is_given[index] || quantize::is_direct(view, slot, plane),
                false => self.stores_directly(view, slot, plane),
            };
            stand_ins[index] = Some(detours.stand_in(NAMES[index], view, is_direct)?);
        }
        let [row, col, dbias, amax] = stand_ins.each_ref().map(Option::as_ref);
        let mut slots = out.slots();
        for (first, view) in [(0, row), (2, col), (4, dbias), (5, amax)] {
            let planes = view.into_iter().flat_map(View::planes).take(2);
            slots[first..].iter_mut().zip(planes).for_each(|(slot, plane)| *slot = Some(plane));
        }
        if is_fused {
            return self.launch(signature, clamp, slots);
        }

        let mut result = self.x.view.clone();
        if signature.op != Op::None || signature.dbias || signature.amax {
            result = detours.room("the op's result", self.x.format(), self.result_shape())?;
            self.launch(signature, clamp, [Some(&result.codes), None, None, None, slots[4], slots[5]])?;
        }
        [row, col].into_iter().flatten().try_for_each(|target| {
            let source = View { transposed: target.transposed, ..result.clone() };
            self.device.encode(&source, &View { transposed: false, ..target.clone() }, false)
        })
    }

    /// Whether the cast's kernel can write this plane of the caller's `target` where it is.
    fn stores_directly(&self, target: &View, slot: Slot, plane: &PlaneView) -> bool {
        match slot {
            Slot::Scale if target.format.block_extent()[0] == 1 => {
                self.device.backend() != BackendKind::WebGpu || is_in_units(plane, 4)
            }
            _ => is_in_vectors(plane),
        }
    }

    fn launch(&self, signature: CastSignature, clamp: Clamp, slots: Slots) -> Result<()> {
        let (device, shape) = (self.device, self.result_shape());
        let plan = plan::choose(device.hardware(), &signature, [shape.rows, shape.cols], device.pins())?;
        let table = plan.table(&signature).map(|entry| Table::new(signature.op, signature.input, entry, clamp));
        let table = table.map(|table| device.table(table)).transpose()?;
        (0..shape.batch).try_for_each(|index| {
            let matrix = |plane: &PlaneView| plane.matrix(index);
            let (x, grad) = (matrix(&self.x.view.codes), self.grad.map(|grad| matrix(&grad.view.codes)));
            let outputs = slots.map(|plane| plane.map(matrix));
            let [row_codes, row_scales, col_codes, col_scales, dbias, amax] = outputs.each_ref().map(Option::as_ref);
            let call = CastCall {
                x: &x,
                grad: grad.as_ref(),
                skip: self.skip.map(|flag| &flag.view.codes),
                table: table.as_ref(),
                row_codes,
                row_scales,
                col_codes,
                col_scales,
                dbias,
                amax,
                limit: clamp.limit,
                alpha: clamp.alpha,
            };
            device.launch(&CastKernel { signature, plan }, &call)
        })
    }
}
