//! How each instruction spreads over a warp.

use super::gcd;
use crate::format::Element;
use crate::plan::{Instruction, Scales, Signature};

#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub lanes: u32,
    /// The rows of weights that it takes. Both operands are read so many rows at a time.
    pub band: u32,
    /// The rows of activations that it takes.
    pub height: u32,
    /// The K that gives each lane 16 bytes of a band, or its own if that is more.
    pub full_k: u32,
}

impl Geometry {
    pub fn of(instruction: Instruction) -> Self {
        use Instruction::*;
        let (lanes, band, height) = match instruction {
            Mfma32x2F32 | Mfma32x8F16 | Mfma32x16F16 | Mfma32x8Bf16 | Mfma32x16Bf16 | Mfma32x8Int8 | Mfma32x16Int8
            | Mfma32x32Int8 | Mfma32x16Fp8 | MfmaScale32x64 => (64, 32, 32),
            Mfma16x4F32 | Mfma16x16F16 | Mfma16x32F16 | Mfma16x16Bf16 | Mfma16x32Bf16 | Mfma16x16Int8
            | Mfma16x32Int8 | Mfma16x64Int8 | Mfma16x32Fp8 | MfmaScale16x128 => (64, 16, 16),
            WmmaF16 | WmmaBf16 | WmmaInt8 | WmmaFp8 => (32, 16, 16),
            _ => (32, 16, 8),
        };
        let (taken, k) = instruction.operand();
        let full_k = if instruction == FmaF32 { k } else { k.max(lanes / band * 128 / taken.bits()) };
        Self { lanes, band, height, full_k }
    }
}

/// The K that is read together. It spans several of AMD's instructions, unless scales change among them.
pub(super) fn fragment_k(signature: &Signature, instruction: Instruction, scales: Scales) -> u32 {
    let ((taken, own_k), full_k) = (instruction.operand(), Geometry::of(instruction).full_k);
    let within_groups = [signature.a, signature.b].iter().fold(full_k, |k, side| gcd(side.block_extent()[1], k));
    let follows_groups = matches!(scales, Scales::Operand | Scales::Accumulator) && taken != Element::F32;
    if follows_groups && within_groups >= own_k { within_groups } else { full_k }
}
