//! The shader that finds how large each row of an operand is, and what f16 loses of it, before a matmul in f16.

use super::operand::Reading;
use crate::Result;
use crate::backend::wgsl::{Access, Axis, Bindings, Grid, Module, Piece, Script, Shader};
use crate::backend::{PlaneView, View, arguments};
use crate::format::{Element, Shape};
use crate::plan::{Operand, Order};

const THREADS: u32 = 256;

arguments! {
    pub(in crate::ops) struct Round {
        value round_number: u32,
    }
}

/// A row of peaks for each matrix.
pub(in crate::ops) fn peaks_shape(view: &View) -> Shape {
    let Shape { batch, rows, .. } = view.logical_shape();
    Shape { batch, rows: 1, cols: rows }
}

/// Adds the passes that fill `peaks` with a summary of each row of `view`.
pub(in crate::ops) fn find_peaks(script: &mut dyn Script, view: &View, peaks: &PlaneView) -> Result<()> {
    let bindings =
        Bindings::new().tensor("source", "source_", view, [Axis::COL, Axis::K]).plane("peak", peaks, Axis::MATRIX);
    let whole = Piece::whole(peaks.shape, view.logical_shape().cols);
    let pieces = script.cut(whole, &bindings, script.adapter().class.longest_k())?;
    // What a row loses depends on its peak, which is known only once all of K has been seen.
    let rounds = if pieces.iter().all(|piece| piece.k() == whole.k()) { 1 } else { 2 };
    let shader = Peaks::of(view.operand());
    (0..rounds).try_for_each(|round_number| script.dispatch(&shader, &pieces, &bindings, &Round { round_number }))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct Peaks(Operand);

impl Peaks {
    pub fn of(operand: Operand) -> Self {
        Self(Operand { order: Order::Stored, ..operand })
    }
}

impl Shader for Peaks {
    type Scalars = Round;

    fn describe(&self) -> Module {
        let Operand { format, transposed, alignment, .. } = self.0;
        let lanes = if transposed { 16 } else { 128 };
        let loads_vectors = format.scaling.is_none() && format.element.bits() == 16 && !transposed && alignment == 16;
        let mut module = Module::new("matmul/peaks", Grid::workgroup_for_each([1, THREADS / lanes]));
        let reading = Reading { run: if loads_vectors { 8 } else { 1 }, ..Reading::default() };
        reading.add_to(&mut module, "source", self.0);
        module.constant("THREADS", THREADS).constant("LANES", lanes).constant("GUARDS_RANGE", true);
        module.plane("peak", Element::I32, Access::Write(1));
        module
    }
}
