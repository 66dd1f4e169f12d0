//! Reordering columns, for weights that store theirs in another order, and changing their type on the way.

mod cpu;
mod native;
mod wgsl;

use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::plan::Operand;
use crate::{Device, Element, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct GatherKernel {
    source: Operand,
    /// f32, f16 or bf16, or the source's own format if that is whole bytes with no scales.
    target: Element,
    reorders: bool,
    is_routed: bool,
}

arguments! {
    /// Column j of `target` becomes column `columns[j]` of `source`, or with none its column j, as dequantizing gives it.
    ///
    /// They have separate memory. One matrix of `source`, or one row of `columns`, serves a whole stack. The padding of
    /// `target`'s aligned rows may be written, and that of `columns` is zeros.
    struct GatherCall<'a> {
        read source: &'a View,
        read columns: Option<&'a PlaneView>,
        write target: &'a View,
        /// If `target` is one matrix with a row for each route, one row of i32 that gives each its matrix of `columns`.
        /// A route that no expert takes, whose entry is negative, gets the first.
        read experts: Option<&'a PlaneView>,
        /// The rows of `target` that each row of `source` gives.
        value repeats: u32,
    }
}

impl Kernel for GatherKernel {
    type Call<'a> = GatherCall<'a>;
}

impl GatherKernel {
    /// Whether codes only move.
    fn keeps_codes(&self) -> bool {
        self.source.format == crate::Format::plain(self.target) && !self.source.transposed
    }
}

impl Device {
    /// It ignores any order that `source` has of its own.
    pub(super) fn gather(&self, source: &View, columns: Option<&PlaneView>, target: &PlaneView) -> Result<()> {
        self.gather_routes(source, columns, None, target)
    }

    /// The same, with the [`GatherCall::experts`] of a routed matmul if there are any.
    pub(super) fn gather_routes(
        &self,
        source: &View,
        columns: Option<&PlaneView>,
        experts: Option<&PlaneView>,
        target: &PlaneView,
    ) -> Result<()> {
        let (reorders, is_routed) = (columns.is_some(), experts.is_some());
        let kernel = GatherKernel { source: source.operand(), target: target.element, reorders, is_routed };
        let repeats = if is_routed { (target.shape.rows / source.shape.rows) as u32 } else { 1 };
        self.launch(&kernel, &GatherCall { source, columns, target: &View::of_codes(target), experts, repeats })
    }
}
