//! Which matmuls could leave f32's range on the way to a sum. shaders/matmul/range.wesl has the remedies.

use super::WgslPlan;
use crate::format::{Element, Format};
use crate::ops::matmul::plan::{Scales, Signature};
use crate::plan::Operand;

/// Whether the operand's codes or its block scales have the exponents of an f32.
fn spans_f32(Operand { format, .. }: Operand) -> bool {
    [format.element].into_iter().chain(format.scale_type()).any(|element| element.max() > Element::F16.max())
}

/// Whether a step on the way to a sum could leave f32's range, though the values and their products lie within it.
pub(crate) fn guards_range(signature: &Signature) -> bool {
    let Signature { a, b, .. } = *signature;
    // Sums of f16 times integer codes stay far from both ends, and one scale then gives a true partial sum.
    let has_tame_sums =
        a.format == Format::F16 && b.format.element.is_integer() && b.format.scale_type() != Some(Element::E8M0);
    signature.is_scaled() && (spans_f32(a) || spans_f32(b)) && !has_tame_sums
}

/// Whether it is enough to lift B's codes, which is free as they are decoded.
pub(crate) fn lifts_codes(signature @ Signature { a, b, .. }: &Signature, plan: &WgslPlan) -> bool {
    let has_tame_weights = b.format.element.is_integer() && !spans_f32(*b) && !b.format.has_tensor_scale();
    let scales_sums = plan.streams() && plan.scales == Scales::Accumulator;
    scales_sums && has_tame_weights && a.format.is_plain_float() && guards_range(signature)
}

/// Whether A and B are multiplied 2^23 times too large, so that nothing underflows before the last scale is applied.
pub(crate) fn is_lifted(signature: &Signature, plan: &WgslPlan) -> [bool; 2] {
    let Signature { a, b, .. } = *signature;
    // Even with whole codes, the products of tiny values can cancel to a subnormal sum.
    let has_tiny_sums =
        plan.scales == Scales::Accumulator && (!b.format.element.is_integer() || a.format.element.has_f32_range());
    let lifts_a = a.format.scaling.is_some() || (has_tiny_sums && !lifts_codes(signature, plan));
    let may_underflow = [lifts_a, b.format.scaling.is_some()];
    may_underflow.map(|may| may && guards_range(signature) && !plan.instruction.is_cooperative())
}

/// A tensor scale waits for the epilogue, unless sums without it could leave f32's range.
pub(crate) fn has_late_tensor_scale(signature: &Signature, operand: Operand) -> bool {
    operand.format.has_tensor_scale() && !guards_range(signature)
}
