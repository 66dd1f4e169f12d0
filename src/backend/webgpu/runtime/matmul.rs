//! The passes of a matmul: finding the rows' peaks if it is done in f16, multiplying, and adding up partial sums.

use super::super::shader::{Product, Shader};
use super::dispatch::{self, Axis, Binding, Piece};
use super::memory::Allocation;
use super::script::{Pass, Script};
use super::stream::{WebGpuStream, Workspace};
use super::tasks::{MATRIX, Names, SOURCE, bindings, planes};
use crate::Result;
use crate::backend::{MatmulTask, PlaneView, View};
use crate::format::{Element, Shape};
use crate::plan::webgpu::{is_boosted, longest_k};
use crate::plan::{Operand, Order};

const A: Names = ["a", "a_scale", "a_shift", "a_tensor_scale"];
const B: Names = ["b", "b_scale", "b_shift", "b_tensor_scale"];

fn peaks_shape(view: &View) -> Shape {
    let Shape { batch, rows, .. } = view.logical_shape();
    Shape { batch, rows: 1, cols: rows }
}

/// The peaks of a prepared weight, which may be only some matrices of its stack.
fn kept_peaks(view: &View) -> Result<Option<PlaneView>> {
    let part = |whole: &PlaneView| {
        let offset = view.codes.offset / view.codes.batch_stride * whole.batch_stride;
        PlaneView { shape: peaks_shape(view), offset, ..whole.clone() }
    };
    Ok(Allocation::of(&view.codes)?.peaks.get().map(part))
}

impl WebGpuStream {
    pub fn matmul(&self, mut product: Product, task: &MatmulTask) -> Result<Script<'_>> {
        let MatmulTask { a, b, out, alpha, bias, addend } = *task;
        let [for_partial, for_a, for_b] = self.workspaces();
        let peaks_of = |view: &View, workspace: &Workspace| match kept_peaks(view)? {
            _ if !is_boosted(&product.plan, view.operand()) => Ok((None, false)),
            Some(kept) => Ok((Some(kept), false)),
            None => workspace.plane(self, peaks_shape(view)).map(|room| (Some(room), true)),
        };
        let ((a_peak, searches_a), (b_peak, searches_b)) = (peaks_of(a, for_a)?, peaks_of(b, for_b)?);
        let mut script = Script::new(self);
        for (view, peak) in [(a, a_peak.as_ref().filter(|_| searches_a)), (b, b_peak.as_ref().filter(|_| searches_b))] {
            if let Some(peak) = peak {
                script = script.then(&self.find_peaks(view, peak)?, &[])?;
            }
        }

        let [a_codes, a_scale, a_shift, a_tensor_scale] = planes(A, a, [Axis::ROW, Axis::K]);
        let [b_codes, b_scale, b_shift, b_tensor_scale] = planes(B, b, [Axis::COL, Axis::K]);
        let a_peak = ("a_peak", a_peak.as_ref(), [Axis::FIXED, Axis::ROW]);
        let b_peak = ("b_peak", b_peak.as_ref(), [Axis::FIXED, Axis::COL]);
        let operands = [a_codes, a_scale, a_shift, a_peak, b_codes, b_scale, b_shift, b_peak];
        let bias = ("bias", bias, [Axis::FIXED, Axis::COL]);
        let epilogue = [a_tensor_scale, b_tensor_scale, bias, ("addend", addend, MATRIX), ("out", Some(out), MATRIX)];

        product.out_is_aligned = u64::from(out.alignment()) >= out.element.bytes(4);
        let (whole, arguments) = (Piece::whole(out.shape, task.k()), [alpha.to_bits()]);
        let class = self.gpu.adapter.class;
        let cut = |bindings: &[Binding]| dispatch::pieces(&self.gpu, whole, bindings, class.longest_k());
        let pipeline = |product: Product, pieces: &[Piece]| {
            let ragged_k = pieces.iter().any(|piece| !piece.k().end.is_multiple_of(product.k_step().into()));
            self.gpu.pipeline(&Shader::Product(Product { ragged_k, ..product }))
        };

        if !product.is_partial && task.k() as u64 <= longest_k(class, &product.signature, &product.plan) {
            let bindings = bindings(operands.into_iter().chain(epilogue))?;
            let pieces = cut(&bindings)?;
            if pieces.iter().all(|piece| piece.k() == whole.k()) {
                let multiplying = Pass { pipeline: pipeline(product, &pieces)?, pieces, bindings };
                return script.then(&multiplying, &arguments);
            }
        }

        let (product, splits) = (Product { is_partial: true, ..product }, product.plan.split_k);
        let partial = for_partial.grouped_rows(self, out.shape, splits as usize)?;
        let partial = [("partial", Some(&partial), [Axis::ROW.times(splits), Axis::COL])];
        let (first, second) =
            (bindings(operands.into_iter().chain(partial))?, bindings(epilogue.into_iter().chain(partial))?);
        let pieces = cut(&first)?;
        let multiplying = Pass { pipeline: pipeline(product, &pieces)?, pieces, bindings: first };
        let adding = Pass {
            pipeline: self.gpu.pipeline(&Shader::Reduction(product.reduction()))?,
            pieces: dispatch::pieces(&self.gpu, Piece::whole(out.shape, 0), &second, 0)?,
            bindings: second,
        };
        script.then(&multiplying, &arguments)?.then(&adding, &arguments)
    }

    /// Finds the peaks of a weight that never changes, so that no matmul has to.
    pub fn keep_peaks(&self, weight: &View) -> Result<()> {
        let room = PlaneView::allocate(self, Element::I32, peaks_shape(weight))?;
        let search = self.find_peaks(weight, Allocation::of(&weight.codes)?.peaks.get_or_init(|| room))?;
        Script::new(self).then(&search, &[])?.record()
    }

    /// The pass that fills `peak` with a bound on each row of `view`, as one row for each matrix.
    fn find_peaks<'a>(&self, view: &'a View, peak: &'a PlaneView) -> Result<Pass<'a>> {
        let [codes, scales, shifts, _] = planes(SOURCE, view, [Axis::COL, Axis::K]);
        let bindings = bindings([codes, scales, shifts, ("peak", Some(peak), MATRIX)])?;
        let whole = Piece::whole(peak.shape, view.logical_shape().cols);
        let pieces = dispatch::pieces(&self.gpu, whole, &bindings, self.gpu.adapter.class.longest_k())?;
        Ok(Pass {
            pipeline: self.gpu.pipeline(&Shader::Peaks(Operand { order: Order::Stored, ..view.operand() }))?,
            pieces,
            bindings,
        })
    }
}
