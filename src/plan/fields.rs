//! The plan: how one matmul is tiled and scheduled.

use serde::{Deserialize, Serialize};

use crate::format::Element;

/// A kernel skeleton.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Family {
    /// The CPU: decode a panel, multiply it in f32.
    Panel,
    /// A block stages tiles of A and B in shared memory, and each warp multiplies its part.
    Tiled,
    /// Small M: the weights stream past once, and a block's warps split K.
    Stream,
    /// Hopper: a block for each multiprocessor walks the tiles, with warps that only load and warps that only multiply.
    Persistent,
}

/// What multiplies. Both operands are decoded to its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Instruction {
    #[serde(rename = "fma.f32")]
    FmaF32,
    /// The same, with a workgroup's sums added up by subgroup operations.
    #[serde(rename = "fma.f32.subgroup")]
    FmaSubgroup,
    /// Exact, for unscaled int8.
    #[serde(rename = "mad.i32")]
    MadI32,
    /// WGSL's `dot4I8Packed`.
    #[serde(rename = "dot4.i8")]
    PackedDot,
    #[serde(rename = "coop.8x8.f16")]
    Cooperative8,
    #[serde(rename = "coop.16x16.f16")]
    Cooperative16,
    #[serde(rename = "m16n8k16.f16")]
    MmaF16,
    #[serde(rename = "m16n8k16.f16.f16")]
    MmaF16Sums,
    #[serde(rename = "m16n8k16.bf16")]
    MmaBf16,
    #[serde(rename = "m16n8k32.s8")]
    MmaInt8,
    #[serde(rename = "m16n8k32.fp8")]
    MmaFp8,
    /// The same fragments, widened in registers: for a chip whose `mma.sync` can't reach fp8 units.
    #[serde(rename = "m16n8k16.f16.fp8")]
    MmaWidenedFp8,
    #[serde(rename = "wgmma.f16")]
    WgmmaF16,
    #[serde(rename = "wgmma.bf16")]
    WgmmaBf16,
    #[serde(rename = "wgmma.s8")]
    WgmmaInt8,
    #[serde(rename = "wgmma.fp8")]
    WgmmaFp8,
    #[serde(rename = "mfma.32x32x2.f32")]
    Mfma32x2F32,
    #[serde(rename = "mfma.16x16x4.f32")]
    Mfma16x4F32,
    #[serde(rename = "mfma.32x32x8.f16")]
    Mfma32x8F16,
    #[serde(rename = "mfma.16x16x16.f16")]
    Mfma16x16F16,
    #[serde(rename = "mfma.32x32x16.f16")]
    Mfma32x16F16,
    #[serde(rename = "mfma.16x16x32.f16")]
    Mfma16x32F16,
    #[serde(rename = "mfma.32x32x8.bf16")]
    Mfma32x8Bf16,
    #[serde(rename = "mfma.16x16x16.bf16")]
    Mfma16x16Bf16,
    #[serde(rename = "mfma.32x32x16.bf16")]
    Mfma32x16Bf16,
    #[serde(rename = "mfma.16x16x32.bf16")]
    Mfma16x32Bf16,
    #[serde(rename = "mfma.32x32x8.i8")]
    Mfma32x8Int8,
    #[serde(rename = "mfma.16x16x16.i8")]
    Mfma16x16Int8,
    #[serde(rename = "mfma.32x32x16.i8")]
    Mfma32x16Int8,
    #[serde(rename = "mfma.16x16x32.i8")]
    Mfma16x32Int8,
    #[serde(rename = "mfma.32x32x32.i8")]
    Mfma32x32Int8,
    #[serde(rename = "mfma.16x16x64.i8")]
    Mfma16x64Int8,
    #[serde(rename = "mfma.32x32x16.fp8")]
    Mfma32x16Fp8,
    #[serde(rename = "mfma.16x16x32.fp8")]
    Mfma16x32Fp8,
    #[serde(rename = "mfma_scale.32x32x64.fp8")]
    MfmaScale32x64,
    #[serde(rename = "mfma_scale.16x16x128.fp8")]
    MfmaScale16x128,
    #[serde(rename = "wmma.f16")]
    WmmaF16,
    #[serde(rename = "wmma.bf16")]
    WmmaBf16,
    #[serde(rename = "wmma.i8")]
    WmmaInt8,
    #[serde(rename = "wmma.fp8")]
    WmmaFp8,
}

impl Instruction {
    /// The type of its operands, and the K that it consumes. The fp8 instruction takes e5m2 too.
    pub const fn operand(self) -> (Element, u32) {
        match self {
            Self::FmaF32 | Self::FmaSubgroup => (Element::F32, 4),
            Self::MadI32 => (Element::I32, 4),
            Self::PackedDot => (Element::Int8, 4),
            Self::Cooperative8 => (Element::F16, 8),
            Self::MmaF16 | Self::MmaF16Sums | Self::WgmmaF16 | Self::Cooperative16 => (Element::F16, 16),
            Self::MmaBf16 | Self::WgmmaBf16 => (Element::Bf16, 16),
            Self::MmaInt8 | Self::WgmmaInt8 => (Element::Int8, 32),
            Self::MmaFp8 | Self::MmaWidenedFp8 | Self::WgmmaFp8 => (Element::E4M3, 32),
            Self::Mfma32x2F32 => (Element::F32, 2),
            Self::Mfma16x4F32 => (Element::F32, 4),
            Self::Mfma32x8F16 => (Element::F16, 8),
            Self::Mfma16x16F16 => (Element::F16, 16),
            Self::Mfma32x16F16 => (Element::F16, 16),
            Self::Mfma16x32F16 => (Element::F16, 32),
            Self::Mfma32x8Bf16 => (Element::Bf16, 8),
            Self::Mfma16x16Bf16 => (Element::Bf16, 16),
            Self::Mfma32x16Bf16 => (Element::Bf16, 16),
            Self::Mfma16x32Bf16 => (Element::Bf16, 32),
            Self::Mfma32x8Int8 => (Element::Int8, 8),
            Self::Mfma16x16Int8 => (Element::Int8, 16),
            Self::Mfma32x16Int8 => (Element::Int8, 16),
            Self::Mfma16x32Int8 => (Element::Int8, 32),
            Self::Mfma32x32Int8 => (Element::Int8, 32),
            Self::Mfma16x64Int8 => (Element::Int8, 64),
            Self::Mfma32x16Fp8 => (Element::E4M3, 16),
            Self::Mfma16x32Fp8 => (Element::E4M3, 32),
            Self::MfmaScale32x64 => (Element::E4M3, 64),
            Self::MfmaScale16x128 => (Element::E4M3, 128),
            Self::WmmaF16 => (Element::F16, 16),
            Self::WmmaBf16 => (Element::Bf16, 16),
            Self::WmmaInt8 => (Element::Int8, 16),
            Self::WmmaFp8 => (Element::E4M3, 16),
        }
    }
}

/// Where block scales are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scales {
    /// There are none.
    None,
    /// Into the operand, as it is decoded.
    Operand,
    /// By the matrix instruction, which takes them beside the codes.
    Instruction,
    /// To each group's partial sum.
    Accumulator,
    /// Once, to the finished sum: no scale changes along K.
    Epilogue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scheduler {
    /// Each warp loads its next step while it multiplies this one.
    Intrawave,
    /// The warps load a step, meet, and multiply it together.
    Interwave,
}

/// How B reaches the registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Route {
    Shared,
    Direct,
}

/// How sums leave the registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Store {
    /// Each thread writes the sums that it holds.
    Direct,
    /// Through shared memory, so that each thread writes a wide vector.
    Shuffle,
}

/// Extents along M, N and K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

impl Serialize for Tile {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}x{}x{}", self.m, self.n, self.k))
    }
}

/// How a matmul is tiled and scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Plan {
    pub(crate) family: Family,
    pub(crate) instruction: Instruction,
    pub(crate) scales: Scales,
    /// What one block, or workgroup, multiplies in one stage.
    pub(crate) block: Tile,
    /// One warp's share of that. Where no matrix instruction ties lanes together, one invocation's.
    pub(crate) warp: Tile,
    /// An operand's tile in shared memory is `[K0][rows][K1]`, with K0·K1 the K of a stage.
    pub(crate) a_k1: u32,
    pub(crate) b_k1: u32,
    pub(crate) stages: u32,
    pub(crate) scheduler: Scheduler,
    pub(crate) b_route: Route,
    pub(crate) store: Store,
    /// The blocks that share each output tile's K. Their sums are added in order.
    pub(crate) split_k: u32,
    /// Blocks walk down this many tiles of M before they move along N, to share what is in L2.
    pub(crate) tile_order: u32,
    /// The blocks, side by side along N, that share each load of A. With the operands swapped, along M and of B.
    pub(crate) cluster: u32,
}

impl Plan {
    /// A plan with one stage and nothing split or reordered.
    pub(crate) const fn simple(
        family: Family,
        instruction: Instruction,
        scales: Scales,
        block: Tile,
        warp: Tile,
    ) -> Self {
        Self {
            family,
            instruction,
            scales,
            block,
            warp,
            a_k1: 1,
            b_k1: 1,
            stages: 1,
            scheduler: Scheduler::Interwave,
            b_route: Route::Shared,
            store: Store::Direct,
            split_k: 1,
            tile_order: 1,
            cluster: 1,
        }
    }

    /// Each field's name and value, as a pin spells them.
    pub(crate) fn fields(&self) -> Vec<(String, String)> {
        let text = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match serde_json::to_value(self) {
            Ok(serde_json::Value::Object(fields)) => {
                fields.into_iter().map(|(name, value)| (name, text(value))).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fields: Vec<String> = self.fields().iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.pad(&fields.join(" "))
    }
}
