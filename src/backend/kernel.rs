//! What an op hands to a backend: a kernel, which is all that is compiled in, and a call, which is the rest.

use super::native::NativeKernel;
use super::wgsl::{Script, WgslKernel};
use super::{Arguments, Restore};
use crate::Result;
use crate::cache::Key;
use crate::error::error;
use crate::hardware::{Architecture, Hardware};

/// Formats, layouts and a plan: everything that source is made from. It is the key of the compiled program.
pub(crate) trait Kernel: Key {
    /// The memory and the scalars of one run. The op has checked them, and there is something to write.
    type Call<'a>: Arguments + Restore<'a>;
}

/// A kernel's work on the host's cores.
pub(crate) trait CpuKernel: Kernel {
    fn run(&self, call: &Self::Call<'_>) -> Result<()>;
}

/// A kernel that every backend can run.
pub(crate) trait Portable: CpuKernel + NativeKernel + WgslKernel {}
impl<K: CpuKernel + NativeKernel + WgslKernel> Portable for K {}

/// Any [`Portable`] kernel.
pub(crate) trait AnyKernel {
    /// The text that `hardware` compiles. On WebGPU, that of the pass which does most of the work.
    fn text(&self, hardware: &Hardware) -> Result<String>;
}

impl<K: Portable> AnyKernel for K {
    fn text(&self, hardware: &Hardware) -> Result<String> {
        match &hardware.architecture {
            Architecture::Cpu => Err(error!(Unsupported, "the CPU backend compiles no kernel source")),
            // This keeps `native_kernels/` out of a page's download.
            Architecture::Nvidia(_) | Architecture::Amd(_) if cfg!(target_family = "wasm") => {
                Err(error!(Unavailable, "a browser has no CUDA or HIP source"))
            }
            Architecture::Nvidia(gpu) => Ok(self.source(gpu)?.render(super::native::Vendor::Nvidia)),
            Architecture::Amd(gpu) => Ok(self.source(gpu)?.render(super::native::Vendor::Amd)),
            Architecture::WebGpu(adapter) => self.main_module(adapter)?.render(),
        }
    }
}

/// Any [`Portable`] kernel with a call. Each backend takes its own way in.
pub(crate) trait Task {
    fn arguments(&self) -> &dyn Arguments;

    fn run_on_cpu(&self) -> Result<()>;

    #[cfg(not(target_family = "wasm"))]
    fn launch(&self, queue: &mut dyn super::native::Queue) -> Result<()>;

    fn record(&self, script: &mut dyn Script) -> Result<()>;
}

impl<K: Portable> Task for (&K, &K::Call<'_>) {
    fn arguments(&self) -> &dyn Arguments {
        self.1
    }

    fn run_on_cpu(&self) -> Result<()> {
        if super::cpu::IS_BUILT { self.0.run(self.1) } else { Err(error!(Internal, "this build has no CPU backend")) }
    }

    #[cfg(not(target_family = "wasm"))]
    fn launch(&self, queue: &mut dyn super::native::Queue) -> Result<()> {
        self.0.launch(self.1, queue)
    }

    fn record(&self, script: &mut dyn Script) -> Result<()> {
        self.0.record(self.1, script)
    }
}
