//! Which pairs `wgmma` and TMA can take.

use super::{is_16_bit_float, side};
use crate::format::{Element, Format, Shift};
use crate::hardware::{Instruction, NvidiaGpu};
use crate::ops::matmul::plan::mma::{decodes_exactly, scale_places};
use crate::ops::matmul::plan::{Problem, Scales, Signature, Terms};
use crate::plan::{Operand, Order};

/// The schedule counts stages in 32 bits.
const MOST_K: usize = 1 << 21;

/// Whether TMA can bring `operand` to shared memory in a form that the instruction reads from there.
fn is_read_in_place(operand: Operand, instruction: Instruction) -> bool {
    let (element, (taken, _)) = (operand.format.element, instruction.operand());
    let is_taken = element == taken || (element.is_fp8() && taken.is_fp8());
    let is_laid_out = !operand.is_in_fragments() && operand.alignment == 16 && operand.format.super_block().is_none();
    is_taken && is_laid_out && operand.format.shift() == Shift::None && (!operand.transposed || taken.bits() == 16)
}

/// Whether each warp multiplies on its own, by `mma.sync`.
pub(super) fn is_by_warps(instruction: Instruction) -> bool {
    matches!(instruction, Instruction::MmaBf16 | Instruction::MmaF16)
}

/// Whether `prepare` leaves `weight` as it is for fp8 activations. With few scales to read, shared memory has the
/// bandwidth to feed both operands, and either can be the wide one.
fn suits_fp8_as_stored(weight: Operand) -> bool {
    is_read_in_place(weight, Instruction::WgmmaFp8) && !side::scales_each_row(weight)
}

/// Whether such a weight meets a 16-bit instruction, and is decoded in registers as a prepared one is.
fn decodes_stored(weight: Operand, (instruction, scales): (Instruction, Scales)) -> bool {
    let scales_sums = matches!(scales, Scales::Accumulator | Scales::Epilogue);
    instruction.operand().0.bits() == 16 && scales_sums && suits_fp8_as_stored(weight)
}

/// Whether `ldmatrix` can bring a stored `weight` to registers.
fn has_plain_halves(weight: Operand) -> bool {
    is_16_bit_float(weight.format) && !weight.is_in_fragments() && !weight.transposed && weight.alignment == 16
}

/// Whether a pass before the matmul decodes A to bf16, and B.
pub(super) fn widens(Signature { a, b, .. }: &Signature, path @ (instruction, _): (Instruction, Scales)) -> [bool; 2] {
    let is_narrow = |operand: &Operand| operand.format.element.bits() <= 8 && !operand.is_in_fragments();
    let is_bf16 = instruction.operand().0 == Element::Bf16;
    [is_bf16 && is_narrow(a), is_bf16 && is_narrow(b) && !decodes_stored(*b, path)]
}

/// The shortest stage: one swizzled line of the narrowest operand that comes in lines.
pub(super) fn line_k(weight: Operand, path @ (instruction, _): (Instruction, Scales)) -> u32 {
    1024 / if decodes_stored(weight, path) { 8 } else { instruction.operand().0.bits() }
}

/// Writing all of B and reading it back pays only for many rows, and the workspace never shrinks.
pub(super) fn is_worth_widening_b(problem: &Problem) -> bool {
    const LEAST_ROWS: usize = 256;
    const MOST_VALUES: u128 = 1 << 27;
    problem.rows_per_matrix() >= LEAST_ROWS
        && problem.batch as u128 * problem.n as u128 * problem.k as u128 <= MOST_VALUES
}

fn takes(signature @ Signature { a, b, .. }: Signature, instruction: Instruction, scales: Scales) -> bool {
    let terms = Terms::new(&signature, (instruction, scales));
    let (taken, instruction_k) = instruction.operand();
    let folds = |operand: Operand| scales == Scales::Operand && operand.format.scaling.is_some();
    let [widens_a, widens_b] = widens(&signature, (instruction, scales));
    let takes_stored = |operand: Operand, is_widened: bool| match is_widened {
        true => operand.format.scaling.is_none() || folds(operand),
        false => is_read_in_place(operand, instruction) && !folds(operand),
    };
    let is_in_registers = b.order == Order::Fragments { bits: taken.bits() }
        || decodes_stored(b, (instruction, scales))
        || (has_plain_halves(b) && (is_by_warps(instruction) || terms.b > 1));
    let has_whole_groups = b.block_extent()[1].is_multiple_of(instruction_k);
    let takes_b = match () {
        () if is_in_registers => {
            let is_held = terms.b > 1 || decodes_exactly(b, instruction);
            let adds_offsets = is_by_warps(instruction) && scales == Scales::Accumulator;
            has_whole_groups && is_held && (folds(b) || adds_offsets || b.format.shift() != Shift::Offset)
        }
        // Weights are split only in registers.
        () if terms.b > 1 => false,
        () => takes_stored(b, widens_b) && (widens_b || has_whole_groups),
    };
    // The pass that splits A reads any layout.
    let takes_a = terms.a > 1 || (takes_stored(a, widens_a) && !(is_by_warps(instruction) && a.transposed));
    takes_a && takes_b && (is_in_registers || !is_by_warps(instruction))
}

pub(super) fn paths(gpu: &NvidiaGpu, problem: &Problem) -> Vec<(Instruction, Scales)> {
    use Instruction::{MmaBf16, MmaF16, WgmmaBf16, WgmmaF16, WgmmaFp8, WgmmaInt8};
    let instructions: &[Instruction] = match () {
        () if !gpu.has_wgmma() || !(1..MOST_K).contains(&problem.k) => &[],
        () if problem.signature.is_exact() => &[WgmmaInt8],
        () => &[WgmmaInt8, WgmmaFp8, WgmmaBf16, WgmmaF16, MmaBf16, MmaF16],
    };
    let with_scales =
        |&instruction| scale_places(problem, instruction).into_iter().map(move |scales| (instruction, scales));
    let paths = instructions.iter().flat_map(with_scales);
    paths.filter(|&(instruction, scales)| takes(problem.signature, instruction, scales)).collect()
}

/// The order for a pair whose best one differs from that for `mma.sync`.
pub(in crate::ops::matmul::plan) fn prepared_order(
    gpu: &NvidiaGpu,
    weight: Operand,
    activations: Format,
) -> Option<Order> {
    let elements = [weight.format.element, activations.element];
    let group = weight.block_extent()[1].min(activations.block_extent()[1]);
    match () {
        () if !gpu.has_wgmma() => None,
        // `wgmma` reads these quickest where TMA leaves them.
        () if is_16_bit_float(weight.format) && !weight.transposed => Some(Order::Settled),
        () if elements.iter().any(|element| element.bits() > 8) => None,
        // Scaling the sums this often takes longer than multiplying in bf16.
        () if group < 64 => Some(Order::Fragments { bits: 16 }),
        () if activations.element.is_fp8() && suits_fp8_as_stored(Operand { alignment: 16, ..weight }) => {
            Some(Order::Stored)
        }
        () => None,
    }
}
