//! A kernel's source is its files, with a header of constants after the first.

use std::fmt::{Debug, Display};

use crate::format::{Format, ScaleRule};
use crate::plan::cast::{BAND_ROWS, CastPlan, CastSignature, NativeTiles, TOTAL_CHAINS};
use crate::plan::mma::{AmdGpu, Gpu, NvidiaGpu, Resources};
use crate::plan::{Family, Instruction, Kernel, Operand, Order, Plan, Signature};

macro_rules! files {
    ($($path:literal),+) => {
        concat!($("\n#line 1 \"", $path, "\"\n", include_str!(concat!("../../../native_kernels/", $path))),+)
    };
}
pub(super) use files;

const TYPES: &str = files!("common/types.cuh");
const BASICS: &str = files!("common/codecs.cuh", "common/operand.cuh");

/// The matmul's files, with an instruction's own where its lanes are needed, and any reader of its own after the common ones.
macro_rules! matmul_files {
    ($($instruction:literal),+ $(; $reader:literal)?) => {
        files!(
            "common/widen.cuh",
            "common/tile.cuh",
            "common/scales.cuh",
            "common/epilogue.cuh",
            "common/shuffled_tile.cuh",
            "common/fragment.cuh",
            $($instruction,)+
            "common/readers.cuh",
            $($reader,)?
            "common/side.cuh",
            "common/accumulator.cuh",
            "common/matmul.cu"
        )
    };
}

const CAST: &str = files!("common/cast_input.cuh", "common/cast_op.cuh", "common/cast_output.cuh", "common/cast.cu");

/// Named constants, in the terms of `common/types.cuh`, whose enums spell their values as Rust's do.
#[derive(Default)]
pub(super) struct Header(String);

impl Header {
    pub fn number(mut self, name: &str, value: impl Display) -> Self {
        self.0 += &format!("constexpr u32 {name} = {value};\n");
        self
    }

    pub fn choice(mut self, kind: &str, name: &str, value: impl Into<Option<String>>) -> Self {
        self.0 += &format!("constexpr {kind} {name} = {kind}::{};\n", value.into().as_deref().unwrap_or("None"));
        self
    }

    /// For what only the preprocessor can use.
    pub fn macro_value(mut self, name: &str, value: impl Display) -> Self {
        self.0 += &format!("#define {name} {value}\n");
        self
    }

    /// What every family of matmul has.
    pub fn matmul(signature: &Signature, plan: &Plan) -> Self {
        let epilogue = signature.epilogue;
        Self::default()
            .operand("A", signature.a)
            .operand("B", signature.b)
            .choice("Element", "OUTPUT", spelled(epilogue.output))
            .choice("Element", "BIAS", epilogue.bias.map(spelled))
            .choice("Element", "ADDEND", epilogue.addend.map(spelled))
            .choice("Activation", "ACTIVATION", epilogue.activation.map(spelled))
            .choice("Scales", "SCALES", spelled(plan.scales))
            .choice("Store", "STORE", spelled(plan.store))
            .number("BLOCK_M", plan.block.m)
            .number("BLOCK_N", plan.block.n)
            .number("BLOCK_K", plan.block.k)
            .number("WARP_N", plan.warp.n)
            .number("STAGES", plan.stages)
    }

    pub fn operand(mut self, name: &str, operand: Operand) -> Self {
        let ([block_rows, block_cols], format) = (operand.block_extent(), operand.format);
        let members = Self::default()
            .choice("Element", "element", spelled(format.element))
            .choice("Element", "scale", format.scale_type().map(spelled))
            .choice("Shift", "shift", spelled(format.shift()))
            .number("block_rows", block_rows)
            .number("block_cols", block_cols)
            .number("transposed", operand.transposed)
            .number("alignment", operand.alignment)
            .number("fragment_bits", if let Order::Fragments { bits } = operand.order { bits } else { 0 });
        let members: String = members.0.lines().map(|line| format!("    static {line}\n")).collect();
        self.0 += &format!("struct {name} {{\n{members}}};\n");
        self
    }
}

pub(super) fn spelled(value: impl Debug) -> String {
    format!("{value:?}")
}

/// The constants and the files of the matmul that each warp runs by itself.
fn matmul(gpu: &dyn Gpu, signature: &Signature, plan: &Plan, files: &'static str) -> (Header, &'static str) {
    let (resources, (operand, instruction_k)) = (Resources::new(signature, plan), plan.instruction.operand());
    let header = Header::matmul(signature, plan)
        .choice("Element", "OPERAND", spelled(operand))
        .choice("Scheduler", "SCHEDULER", spelled(plan.scheduler))
        .choice("Route", "B_ROUTE", spelled(plan.b_route))
        .number("F16_SUMS", plan.instruction == Instruction::MmaF16Sums)
        .number("WIDENS_FP8", plan.instruction == Instruction::MmaWidenedFp8)
        .number("BAND", resources.geometry.band)
        .number("INSTRUCTION_K", instruction_k)
        .number("FRAGMENT_K", resources.fragment_k)
        .number("STEP_K", resources.step_k())
        .number("WARP_M", plan.warp.m)
        .number("WARP_K", plan.warp.k)
        .number("A_K1", plan.a_k1)
        .number("B_K1", plan.b_k1)
        .number("B_IN_FRAGMENTS", resources.b_in_fragments())
        .number("SPLITS_K", plan.split_k > 1)
        .number("TEAM_THREADS", resources.threads() / resources.slices())
        .number("SHARED_BYTES", resources.shared_bytes())
        .number("RESIDENT_BLOCKS", resources.resident_blocks(&gpu.limits()));
    (header, if plan.instruction == Instruction::FmaF32 { matmul_files!("common/fma.cuh") } else { files })
}

fn cast_header(signature: &CastSignature, plan: &NativeTiles) -> Header {
    let CastSignature { op, axes, .. } = *signature;
    Header::default()
        .choice("Element", "INPUT", spelled(signature.input))
        .choice("Element", "CODE", spelled(signature.element))
        .choice("Encoding", "ENCODING", spelled(signature.encoding))
        .choice("Activation", "ACTIVATION", op.activation().map(spelled))
        .choice("Pairing", "PAIRING", spelled(signature.pairing))
        .choice("Entry", "ENTRY", signature.table().map(spelled))
        .number("GATED", op.is_gated())
        .number("BACKWARD", op.is_backward())
        .number("CLAMPED", op.is_clamped())
        .number("PARTS", signature.parts())
        .number("ROWWISE", axes.has_row())
        .number("COLWISE", axes.has_col())
        .number("ROUND_UP", signature.rule == ScaleRule::Ceil)
        .number("SWIZZLED", signature.swizzled)
        .number("DBIAS", signature.dbias)
        .number("AMAX", signature.amax)
        .number("ALIGNED", signature.aligned)
        .number("WINDOW_START", plan.window_codes().start)
        .number("WINDOW_SIZE", plan.window_codes().len())
        .number("BAND_ROWS", BAND_ROWS)
        .number("TOTAL_CHAINS", TOTAL_CHAINS)
        .number("LANE_COLS", plan.lane_cols)
        .number("LANE_ROWS", plan.lane_rows)
        .number("LANES_ACROSS", plan.lanes_across)
        .number("DEPTH", plan.depth)
        .number("WARPS", plan.warps)
        .number("WALK", plan.walk)
        .number("RESIDENT_BLOCKS", plan.residents)
}

/// CUDA C++ that includes no header.
pub(in crate::backend) fn cuda_source(gpu: &NvidiaGpu, kernel: &Kernel) -> String {
    source(files!("cuda/primitives.cuh"), kernel, |signature, plan| match plan.family {
        Family::Persistent => super::hopper::matmul(signature, plan),
        _ => matmul(gpu, signature, plan, matmul_files!("cuda/warp_matrices.cuh", "cuda/mma.cuh"; "cuda/ldmatrix.cuh")),
    })
}

/// HIP C++ that includes no header. The namespace keeps its names apart from those that hiprtc declares.
pub(in crate::backend) fn hip_source(gpu: &AmdGpu, kernel: &Kernel) -> String {
    let body = source(files!("hip/primitives.cuh"), kernel, |signature, plan| {
        matmul(gpu, signature, plan, matmul_files!("hip/instructions.cuh", "hip/lanes.cuh"))
    });
    format!("namespace tilemul {{{body}}}\n")
}

fn source(
    primitives: &str,
    kernel: &Kernel,
    matmul: impl FnOnce(&Signature, &Plan) -> (Header, &'static str),
) -> String {
    let conversion = |source, target| Header::default().operand("Source", source).operand("Target", target);
    let (Header(header), files) = match *kernel {
        Kernel::Matmul { signature, plan } => matmul(&signature, &plan),
        Kernel::Cast { signature, plan: CastPlan::Native(tiles) } => (cast_header(&signature, &tiles), CAST),
        Kernel::Cast { .. } => (Header::default(), ""),
        Kernel::Quantize { source, target } if target.scaling.is_some() => {
            (conversion(source, Operand::new(target)), files!("common/convert.cuh", "common/quantize.cu"))
        }
        Kernel::Quantize { source, target: Format { element: target, .. } } | Kernel::Dequantize { source, target } => {
            (
                conversion(source, Operand::new(Format::plain(target))),
                files!("common/convert.cuh", "common/dequantize.cu"),
            )
        }
        Kernel::Gather { element } => {
            let plain = Operand::new(Format::plain(element));
            (conversion(plain, plain), files!("common/convert.cuh", "common/gather.cu"))
        }
        Kernel::Prepare { order: Order::Stored, .. } | Kernel::Copy => {
            (Header::default(), files!("common/convert.cuh", "common/copy.cu"))
        }
        Kernel::Prepare { source, order } => {
            (conversion(source, Operand { order, ..source }), files!("common/convert.cuh", "common/prepare.cu"))
        }
    };
    format!("{TYPES}\n{header}{primitives}{BASICS}{files}")
}
