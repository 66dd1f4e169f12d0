//! The passes that each task takes, and the planes that they are given.

use super::super::shader::{CastPass, Conversion, MOST_BINDINGS, Shader, Step};
use super::Deferred;
use super::dispatch::{Axis, Binding};
use super::memory::VECTOR_BYTES;
use super::reuse::Call;
use super::stream::WebGpuStream;
use crate::Result;
use crate::backend::{PlaneView, Task, View};
use crate::error::error;
use crate::format::{Element, Plane, Shape};
use crate::plan::Order;

/// The names of a tensor's codes, scales, shifts and tensor scales in a shader.
pub(super) type Names = [&'static str; 4];

pub(super) const SOURCE: Names = ["source", "scale", "shift", "tensor_scale"];
const TARGET: Names = ["out", "scale", "shift", "tensor_scale"];

pub(super) const MATRIX: [Axis; 2] = [Axis::ROW, Axis::COL];
const SCALAR: [Axis; 2] = [Axis::FIXED; 2];

/// The planes that are present.
pub(super) fn bindings<'a>(
    planes: impl IntoIterator<Item = (&'static str, Option<&'a PlaneView>, [Axis; 2])>,
) -> Result<Vec<Binding<'a>>> {
    let mut present = Vec::with_capacity(MOST_BINDINGS);
    for (name, plane, axes) in planes {
        if let Some(plane) = plane {
            present.push(Binding::new(name, plane, axes)?);
        }
    }
    Ok(present)
}

/// The planes of a view whose logical rows and columns follow these axes.
pub(super) fn planes(
    names: Names,
    view: &View,
    [rows, cols]: [Axis; 2],
) -> [(&'static str, Option<&PlaneView>, [Axis; 2]); 4] {
    let [rows, cols] = if view.transposed { [cols, rows] } else { [rows, cols] };
    let [block_rows, block_cols] = view.format.block_extent();
    let blocks = [rows.per(block_rows), cols.per(block_cols)];
    [
        (names[0], Some(&view.codes), [rows, cols]),
        (names[1], view.scale.as_ref(), blocks),
        (names[2], view.shift.as_ref(), blocks),
        (names[3], view.tensor_scale.as_ref(), SCALAR),
    ]
}

impl WebGpuStream {
    pub fn run_task(&self, Deferred { kernel, id }: &Deferred, task: &Task) -> Result<()> {
        match (*task, Shader::main_pass(&self.gpu.adapter, kernel)) {
            (Task::Matmul(task), Shader::Product(product)) => {
                self.record_call(Call::matmul(*id, &task)?, || self.matmul(product, &task))
            }
            (Task::Cast(task), Shader::Cast(CastPass::Codes(tiling))) => {
                self.record_call(Call::cast(*id, task)?, || self.cast(tiling, task))
            }
            (Task::Matmul(_) | Task::Cast(_), _) => Err(error!(Internal, "a task was launched with another's kernel")),
            (Task::Quantize { source, target }, _) => self.quantize(source, target),
            (Task::Dequantize { source, target }, shader) => {
                let planes = planes(SOURCE, source, MATRIX).into_iter().chain([("out", Some(target), MATRIX)]);
                self.run(&shader, target.shape, &bindings(planes)?, &[])
            }
            (Task::Prepare { source, target }, _) => {
                source.planes().zip(target.planes()).try_for_each(|(source, target)| self.copy(source, target))?;
                if target.order == Order::WithPeaks { self.keep_peaks(target) } else { Ok(()) }
            }
            (Task::Gather { source, columns, target }, shader) => {
                let whole_rows = [Axis::ROW, Axis::FIXED.times(source.shape.cols as u32)];
                let planes = [
                    ("source", Some(source), whole_rows),
                    ("columns", Some(columns), [Axis::FIXED, Axis::COL]),
                    ("out", Some(target), MATRIX),
                ];
                self.run(&shader, target.shape, &bindings(planes)?, &[])
            }
            (Task::Copy { source, target }, _) => self.copy(source, target),
        }
    }

    fn quantize(&self, source: &View, target: &View) -> Result<()> {
        let (format, shape) = (target.format, target.shape);
        let shader = |step| Shader::Conversion(Conversion::quantize(source.operand(), format, step));
        let [values, ..] = planes(SOURCE, source, MATRIX);
        if format.scaling.is_some() {
            let (blocks, [block_rows, block_cols]) =
                (format.plane_layout(Plane::Scale, shape).1, format.block_extent());
            let ranges = PlaneView::allocate(self, Element::I32, Shape { cols: 3 * blocks.cols, ..blocks })?;
            let peak = target.tensor_scale.as_ref().map(|plane| PlaneView::allocate(self, plane.element, plane.shape));
            let peak = peak.transpose()?;
            let peak = ("peak", peak.as_ref(), SCALAR);

            let of_values = [Axis::ROW.per(block_rows), Axis::COL.per(block_cols).times(3)];
            self.run(
                &shader(Step::Ranges),
                shape,
                &bindings([values, ("ranges", Some(&ranges), of_values), peak])?,
                &[],
            )?;
            let of_blocks = [
                ("ranges", Some(&ranges), [Axis::ROW, Axis::COL.times(3)]),
                peak,
                ("scale", target.scale.as_ref(), MATRIX),
                ("shift", target.shift.as_ref(), MATRIX),
                ("tensor_scale", target.tensor_scale.as_ref(), SCALAR),
            ];
            self.run(&shader(Step::Scales), blocks, &bindings(of_blocks)?, &[])?;
        }
        self.run(
            &shader(Step::Codes),
            shape,
            &bindings(planes(TARGET, target, MATRIX).into_iter().chain([values]))?,
            &[],
        )
    }

    /// Copies between two planes of one shape and type, and leaves what is between the target's rows.
    pub fn copy(&self, source: &PlaneView, target: &PlaneView) -> Result<()> {
        let row_bytes = source.row_bytes();
        let in_vectors = [source.alignment().into(), target.alignment().into(), row_bytes];
        let shader = if in_vectors.iter().all(|bytes| bytes.is_multiple_of(VECTOR_BYTES)) {
            Shader::CopyVectors
        } else {
            Shader::CopyBytes { is_aligned: target.alignment() >= 4 }
        };
        // A row's bytes can outnumber what a shader's column can count.
        const LONGEST_ROW: u64 = 1 << 30;
        (0..row_bytes).step_by(LONGEST_ROW as usize).try_for_each(|skipped| {
            let shape = Shape { cols: (row_bytes - skipped).min(LONGEST_ROW) as usize, ..source.shape };
            let [source, target] = [source, target].map(|plane| PlaneView {
                element: Element::Int8,
                shape,
                offset: plane.offset + skipped,
                ..plane.clone()
            });
            self.run(
                &shader,
                shape,
                &bindings([("source", Some(&source), MATRIX), ("out", Some(&target), MATRIX)])?,
                &[],
            )
        })
    }
}
