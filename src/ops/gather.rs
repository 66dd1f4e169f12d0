//! Act-order weights. Their columns are stored in another order, so a matmul first puts A's in that order too.

use std::collections::HashMap;

use crate::backend::{Permutation, PlaneView, Task, View};
use crate::cache::lock;
use crate::error::ensure;
use crate::format::WHOLE_AXIS;
use crate::plan::{Kernel, Operand};
use crate::{Device, Element, Format, Result, Shape, Tensor};

/// A stream's room for reordered activations, by the bytes of a row, the step, and whether the calls are held.
///
/// What it outgrows is kept, as a captured graph may still use it. Sizes double, so that costs at most as much again.
#[derive(Default)]
pub(crate) struct Scratch(HashMap<(u64, Step, bool), Vec<PlaneView>>);

/// What happens to A, in order. Each step is taken only if it is needed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Decode,
    UndoOwnOrder,
    TakeWeightsOrder,
}

impl Scratch {
    fn plane(&mut self, device: &Device, element: Element, shape: Shape, step: Step) -> Result<PlaneView> {
        // Every K shares one of a few widths, so that the room stays bounded.
        let row_stride = element.bytes(shape.cols as u64).next_power_of_two().max(16);
        let planes = self.0.entry((row_stride, step, device.stream().is_held())).or_default();
        let rows = shape.batch * shape.rows;
        if planes.last().is_none_or(|largest| largest.shape.rows < rows) {
            let room = Shape::from([rows.next_power_of_two(), row_stride as usize]);
            planes.push(PlaneView::allocate(device.stream(), Element::Int8, room)?);
        }
        let batch_stride = shape.rows as u64 * row_stride;
        Ok(PlaneView { element, shape, batch_stride, ..planes[planes.len() - 1].clone() })
    }
}

/// A gather moves whole bytes and no scales. Any other A is first decoded, to a type that holds its values.
fn gathered_format(&View { format, transposed, .. }: &View) -> Format {
    let keeps_significands = format.scale_type().is_none_or(|scale| scale == Element::E8M0);
    match format.element.bits() {
        _ if format.is_plain_float() => format,
        8 if format.block_extent()[1] == WHOLE_AXIS && !transposed => format,
        ..=8 if keeps_significands => Format::BF16,
        _ => Format::F32,
    }
}

/// A as the matmul's kernel meets it.
pub(super) fn activations(a: &View, b: &View) -> Result<Operand> {
    for (name, view) in [("A", a), ("B", b)] {
        let is_along_k = view.perm.is_none() || !view.transposed;
        ensure!(
            is_along_k,
            Unsupported,
            "{name} is an act-order weight, which can't be transposed: dequantize it first"
        );
    }
    let is_reordered = (a.perm.is_some() || b.perm.is_some()) && !a.shape.is_empty() && a.format != Format::I32;
    Ok(if is_reordered { Operand::new(gathered_format(a)) } else { a.operand() })
}

impl Device {
    /// Calls `multiply` with `a`, its columns in the order that `b` stores its own.
    pub(super) fn in_order_of(&self, b: &View, a: &View, multiply: impl FnOnce(&View) -> Result<()>) -> Result<()> {
        if (a.perm.is_none() && b.perm.is_none()) || a.shape.is_empty() {
            return multiply(a);
        }
        // Held to the end, so that another thread's gather can't come between ours and our matmul.
        let mut scratch = lock(&self.scratch);
        let (format, shape) = (gathered_format(a), a.logical_shape());
        let mut current = a.clone();
        if a.format != format || a.transposed {
            current = View::of_codes(&scratch.plane(self, format.element, shape, Step::Decode)?);
            let kernel = Kernel::Dequantize { source: a.operand(), target: format.element };
            self.launch(&kernel, &Task::Dequantize { source: a, target: &current.codes })?;
        }
        let undo = a.perm.as_ref().map(|perm| (Step::UndoOwnOrder, &perm.places));
        let take = b.perm.as_ref().map(|perm| (Step::TakeWeightsOrder, &perm.columns));
        for (step, columns) in undo.into_iter().chain(take) {
            let target = scratch.plane(self, format.element, shape, step)?;
            self.gather(&current.codes, columns, &target)?;
            current.codes = target;
        }
        multiply(&current)
    }

    pub(super) fn dequantize_permuted(&self, tensor: &Tensor, perm: &Permutation, format: Format) -> Result<Tensor> {
        let stored =
            Tensor { device: self.clone(), view: View { perm: None, transposed: false, ..tensor.view.clone() } };
        let result = self.undo_order(&self.dequantize(&stored, format)?, perm)?;
        if tensor.view.transposed { self.dequantize(&result.transpose(), format) } else { Ok(result) }
    }

    /// The floats in `stored`, with their columns back in the matrix's own order.
    pub(super) fn undo_order(&self, stored: &Tensor, perm: &Permutation) -> Result<Tensor> {
        let result = self.zeros(stored.format(), stored.shape())?;
        if !result.shape().is_empty() {
            self.gather(&stored.view.codes, &perm.places, &result.view.codes)?;
        }
        Ok(result)
    }

    fn gather(&self, source: &PlaneView, columns: &PlaneView, target: &PlaneView) -> Result<()> {
        self.launch(&Kernel::Gather { element: target.element }, &Task::Gather { source, columns, target })
    }
}
