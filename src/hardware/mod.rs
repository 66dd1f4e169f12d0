//! Devices as plain data: one description a chip family.

mod amd;
mod gpu;
mod instruction;
mod nvidia;
#[cfg(any(feature = "cuda", feature = "webgpu"))]
mod stand_in;
mod webgpu;

pub(crate) use amd::AmdGpu;
#[cfg(feature = "hip")]
pub(crate) use amd::{TARGETS, Target};
pub(crate) use gpu::{Gpu, Limits};
pub(crate) use instruction::{Geometry, Instruction};
pub(crate) use nvidia::NvidiaGpu;
#[cfg(any(test, feature = "webgpu"))]
pub(crate) use webgpu::Cores;
pub(crate) use webgpu::{Adapter, Class, Matrices};

use crate::Result;
use crate::error::error;

#[derive(Clone, Debug)]
pub(crate) enum Architecture {
    Cpu,
    Nvidia(NvidiaGpu),
    Amd(AmdGpu),
    WebGpu(Adapter),
}

/// What the planner knows of a device.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub(crate) name: String,
    pub(crate) architecture: Architecture,
}

const BUILT_IN: [(&str, Architecture); 19] = [
    ("t4", Architecture::Nvidia(NvidiaGpu::T4)),
    ("a100", Architecture::Nvidia(NvidiaGpu::A100)),
    ("rtx4090", Architecture::Nvidia(NvidiaGpu::RTX4090)),
    ("h100", Architecture::Nvidia(NvidiaGpu::H100)),
    ("b200", Architecture::Nvidia(NvidiaGpu::B200)),
    ("rtx5090", Architecture::Nvidia(NvidiaGpu::RTX5090)),
    ("mi100", Architecture::Amd(AmdGpu::MI100)),
    ("mi250", Architecture::Amd(AmdGpu::MI250)),
    ("mi300x", Architecture::Amd(AmdGpu::MI300X)),
    ("mi355x", Architecture::Amd(AmdGpu::MI355X)),
    ("rx7600", Architecture::Amd(AmdGpu::RX7600)),
    ("rx7900", Architecture::Amd(AmdGpu::RX7900)),
    ("strix-halo", Architecture::Amd(AmdGpu::STRIX_HALO)),
    ("rx9070", Architecture::Amd(AmdGpu::RX9070)),
    ("webgpu-baseline", Architecture::WebGpu(Adapter::BASELINE)),
    ("apple-m", Architecture::WebGpu(Adapter::APPLE_M)),
    ("intel-arc", Architecture::WebGpu(Adapter::INTEL_ARC)),
    ("adreno", Architecture::WebGpu(Adapter::ADRENO)),
    ("mali", Architecture::WebGpu(Adapter::MALI)),
];

impl Hardware {
    /// The descriptions that can be planned for without the device.
    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.into_iter().map(|(name, architecture)| Self { name: name.into(), architecture })
    }

    /// One of [`Self::built_in`], such as `h100` or `webgpu-baseline`.
    pub fn named(name: &str) -> Result<Self> {
        Self::built_in().find(|hardware| hardware.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            error!(InvalidInput, "unknown device {name:?}: the built-in descriptions are {names}")
        })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is the CPU, or an adapter that only imitates a GPU. A browser's adapter does not say.
    pub fn is_software(&self) -> bool {
        matches!(self.architecture, Architecture::Cpu | Architecture::WebGpu(Adapter { class: Class::Software, .. }))
    }

    pub(crate) fn has_matrix_cores(&self) -> bool {
        !matches!(self.architecture, Architecture::Cpu | Architecture::WebGpu(Adapter { matrices: None, .. }))
    }

    /// The matrix instructions that the kernels use on it, for people to read.
    pub fn matrix_instructions(&self) -> Vec<String> {
        match &self.architecture {
            Architecture::Cpu => Vec::new(),
            Architecture::Nvidia(gpu) => gpu.matrix_instructions(),
            Architecture::Amd(gpu) => gpu.matrix_instructions(),
            Architecture::WebGpu(adapter) => adapter.matrix_instructions(),
        }
    }

    /// The most that its memory moves, from its clock and the width of its bus. Only CUDA and HIP tell.
    pub fn peak_bytes_per_second(&self) -> Option<f64> {
        self.matrix_gpu().map(|gpu| f64::from(gpu.limits().gigabytes_per_second) * 1e9)
    }

    /// The most multiplications and additions that it does on the type of a plan's `instruction`, from its size and
    /// clock. Only CUDA and HIP tell.
    pub fn peak_operations_per_second(&self, instruction: &str) -> Option<f64> {
        let (gpu, instruction) = (self.matrix_gpu()?, serde_json::from_value(instruction.into()).ok()?);
        let Limits { multiprocessors, clock_mhz, .. } = gpu.limits();
        Some(2e6 * gpu.peak_products(instruction) * f64::from(multiprocessors) * f64::from(clock_mhz))
    }

    /// It, if it runs the native kernels.
    pub(crate) fn matrix_gpu(&self) -> Option<&dyn Gpu> {
        match &self.architecture {
            Architecture::Nvidia(gpu) => Some(gpu),
            Architecture::Amd(gpu) => Some(gpu),
            Architecture::Cpu | Architecture::WebGpu(_) => None,
        }
    }
}
