//! What happens to A before the kernel meets it. An act-order weight stores its columns in another order, so A's are
//! put in that order too. And f32 may be rounded, on request.

use super::Matmul;
use super::kernel::RoutedCall;
use crate::backend::View;
use crate::cache::lock;
use crate::error::ensure;
use crate::format::{Shift, WHOLE_AXIS};
use crate::hardware::Hardware;
use crate::ops::route::table;
use crate::plan::Operand;
use crate::{Device, Element, Format, Result, Shape};

/// A's format once its columns are in a weight's order. Scales that change along K can't follow them, so such an A is
/// decoded. It is rounded to bf16 only where that lets it stay on matrix cores, as a plan that folds its scales would.
pub(crate) fn gathered_format(hardware: &Hardware, Operand { format, transposed, .. }: Operand) -> Format {
    let keeps_significands = format.scale_type().is_none_or(|scale| scale == Element::E8M0);
    match format.element.bits() {
        _ if format.is_plain_float() => format,
        8 if format.block_extent()[1] == WHOLE_AXIS && !transposed => format,
        ..=8 if keeps_significands || (hardware.has_matrix_cores() && format.shift() == Shift::None) => Format::BF16,
        _ => Format::F32,
    }
}

pub(crate) fn check_rounding(a: Format, rounded: Format) -> Result<()> {
    ensure!(a == Format::F32, InvalidInput, "only f32 activations can be rounded, not {a}");
    let is_16_bit = [Format::BF16, Format::F16].contains(&rounded);
    ensure!(is_16_bit, InvalidInput, "activations are rounded to bf16 or f16, not {rounded}");
    Ok(())
}

impl Matmul<'_> {
    /// Rounds A, which is f32, to `format`, which is bf16 or f16. The result's type is still f32 unless set.
    ///
    /// On matrix cores that is two or three times as fast for many rows. The product is that of the rounded values,
    /// with the error bound of their type, and f16 overflows past 65504.
    ///
    /// ```
    /// use tilemul::{Device, Format};
    /// let device = Device::best()?;
    /// let (x, one) = (device.upload(&[257.0_f32], [1, 1])?, device.upload(&[1_i8], [1, 1])?);
    /// assert_eq!(device.matmul(&x, &one).run()?.to_vec::<f32>()?, [257.0]);
    /// assert_eq!(device.matmul(&x, &one).round_activations(Format::BF16).run()?.to_vec::<f32>()?, [256.0]);
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn round_activations(self, format: Format) -> Self {
        Self { rounding: Some(format), ..self }
    }

    /// Whether the matrices of a weight differ in act-order, so that a row of A has an order for each that it meets.
    pub(super) fn has_many_orders(&self) -> bool {
        self.up.iter().chain([&self.b]).any(|weight| weight.view.has_many_orders())
    }

    /// `a` as the matmul's kernel meets it.
    pub(super) fn activations(&self, a: &View) -> Result<Operand> {
        let b = &self.b.view;
        for (name, view) in [("A", a), ("B", b)] {
            let is_along_k = view.perm.is_none() || !view.transposed;
            ensure!(
                is_along_k,
                Unsupported,
                "{name} is an act-order weight, which can't be transposed: dequantize it first"
            );
        }
        self.rounding.iter().try_for_each(|&rounded| check_rounding(a.format, rounded))?;
        let is_reordered = a.perm.is_some() || b.perm.is_some();
        Ok(match self.rounding {
            _ if a.shape.is_empty() || a.format.element.is_index() => a.operand(),
            Some(rounded) => Operand::new(rounded),
            None if is_reordered => {
                let format = gathered_format(self.device.hardware(), a.operand());
                // Scales can't follow rows that repeat.
                Operand::new(if b.has_many_orders() && format.scaling.is_some() { Format::F32 } else { format })
            }
            None => a.operand(),
        })
    }
}

impl Device {
    /// Calls `multiply` with `a` in `format`, its columns in the order that `b` stores its own.
    ///
    /// If each matrix of `b` has its own, `a` then has a matrix for each, or a row for each route.
    pub(super) fn in_order_of(
        &self,
        b: &View,
        (a, format): (&View, Format),
        mut routed: RoutedCall,
        multiply: impl FnOnce(&View, RoutedCall) -> Result<()>,
    ) -> Result<()> {
        if (a.perm.is_none() && b.perm.is_none() && a.format == format) || a.shape.is_empty() {
            return multiply(a, routed);
        }
        let shape = a.logical_shape();
        let experts = routed.table.filter(|_| b.has_many_orders()).map(table::experts_of);
        let taken_shape = match &experts {
            Some(experts) => {
                routed.sources_row = table::ROUTES as u32;
                Shape { rows: experts.shape.cols, ..shape }
            }
            None if b.has_many_orders() => Shape { batch: b.shape.batch, ..shape },
            None => shape,
        };
        // Held to the end, so that another thread's gather can't come between ours and our matmul.
        let mut scratch = lock(&self.scratch);
        let undo = a.perm.as_ref().map(|perm| ("in the true order", Some(&perm.places), None, shape));
        let take =
            b.perm.as_ref().map(|perm| ("in the weight's order", Some(&perm.columns), experts.as_ref(), taken_shape));
        let round = undo.or(take).is_none().then_some(("rounded", None, None, shape));
        let mut current = a.clone();
        for (purpose, columns, experts, shape) in [undo, take, round].into_iter().flatten() {
            let target = scratch.plane(self, purpose, format.element, shape)?;
            if format.scaling.is_some() {
                // The scales are those of whole rows, and stay as they are.
                self.gather(&View::of_codes(&current.codes), columns, &target)?;
                current.codes = target;
            } else {
                self.gather_routes(&current, columns, experts, &target)?;
                current = View::of_codes(&target);
            }
        }
        multiply(&current, routed)
    }
}
