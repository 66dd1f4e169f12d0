//! Compiling CUDA C++ at run time.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use super::library;
use crate::Result;
use crate::backend::native::runtime::Compile;
use crate::error::{ensure, error};

const FUNCTIONS: [&str; 12] = [
    "nvrtcVersion",
    "nvrtcGetNumSupportedArchs",
    "nvrtcGetSupportedArchs",
    "nvrtcCreateProgram",
    "nvrtcCompileProgram",
    "nvrtcDestroyProgram",
    "nvrtcGetProgramLogSize",
    "nvrtcGetProgramLog",
    "nvrtcGetCUBINSize",
    "nvrtcGetCUBIN",
    "nvrtcGetPTXSize",
    "nvrtcGetPTX",
];

/// NVRTC, set up for one GPU.
pub(super) struct Compiler {
    version: (i32, i32),
    /// The compute capability whose instructions the kernels may use.
    pub capability: u32,
    /// The GPU is newer than NVRTC, so the driver finishes the compilation.
    gives_ptx: bool,
}

/// The shell lines that install an NVRTC whose output a driver for this CUDA version loads.
fn install_lines(driver_major: i32) -> String {
    let (package, folder) = match driver_major {
        12 => ("nvidia-cuda-nvrtc-cu12", "cuda_nvrtc"),
        _ => ("'nvidia-cuda-nvrtc==13.0.*'", "cu13"),
    };
    let (root, path) = if cfg!(windows) {
        let bin = if driver_major == 12 { "bin" } else { "bin\\x86_64" };
        ("$HOME\\nvrtc", format!("$env:PATH = \"$HOME\\nvrtc\\nvidia\\{folder}\\{bin};$env:PATH\""))
    } else {
        ("~/nvrtc", format!("export LD_LIBRARY_PATH=~/nvrtc/nvidia/{folder}/lib:$LD_LIBRARY_PATH"))
    };
    format!("To install one:\n  pip install --target {root} {package}\n  {path}")
}

fn check(status: nvrtcResult) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS, Internal, "NVRTC failed with {status:?}");
    Ok(())
}

impl Compiler {
    pub fn open(driver_major: i32, capability: u32) -> Result<Self> {
        let fix = install_lines(driver_major);
        let found = library::find(&["nvrtc"]);
        let found = found.ok_or_else(|| {
            error!(Unavailable, "the driver is there, but not NVRTC, which compiles the kernels. {fix}")
        })?;
        library::require(found, "NVRTC", &FUNCTIONS).map_err(|reason| error!(Unavailable, "{reason}. {fix}"))?;

        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the functions exist, and each pointer is to as many integers as its function writes.
        let known = unsafe {
            check(sys::nvrtcVersion(&mut major, &mut minor))?;
            check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut known = vec![0; count.max(0) as usize];
            check(sys::nvrtcGetSupportedArchs(known.as_mut_ptr()))?;
            known
        };
        let matches = (12..=driver_major).contains(&major);
        ensure!(matches, Unavailable, "NVRTC {major}.{minor} does not suit this CUDA {driver_major} driver. {fix}");
        let gives_ptx = !known.contains(&(capability as i32));
        Ok(Self { version: (major, minor), capability: if gives_ptx { 80 } else { capability }, gives_ptx })
    }

    fn architecture(&self) -> String {
        match self.capability {
            capability if self.gives_ptx => format!("compute_{capability}"),
            capability @ (90 | 100 | 120) => format!("sm_{capability}a"),
            capability => format!("sm_{capability}"),
        }
    }
}

impl Compile for Compiler {
    fn toolchain(&self) -> String {
        format!("nvrtc {:?} {}", self.version, self.architecture())
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(|_| error!(Internal, "kernel source holds a NUL"));
        let (source, architecture) = (text(source)?, text(&format!("--gpu-architecture={}", self.architecture()))?);
        let options = [architecture.as_ptr(), c"--std=c++17".as_ptr()];
        let mut program = Program(null_mut());
        // SAFETY: every string ends in NUL and outlives the calls, and the counts are those of the arrays.
        let status = unsafe {
            check(sys::nvrtcCreateProgram(&mut program.0, source.as_ptr(), c"tilemul.cu".as_ptr(), 0, null(), null()))?;
            sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr())
        };
        if status != nvrtcResult::NVRTC_SUCCESS {
            let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(error!(Internal, "NVRTC failed with {status:?}: {log}"));
        }
        match self.gives_ptx {
            true => program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
            false => program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
        }
    }
}

struct Program(nvrtcProgram);

impl Program {
    fn output(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        fill: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is live, and `fill` writes the number of bytes that `size` gave.
        unsafe {
            check(size(self.0, &mut length))?;
            let mut bytes = vec![0u8; length];
            check(fill(self.0, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and NVRTC refuses a null one.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn the_install_lines_match_the_driver() {
        assert!(
            super::install_lines(12)
                .contains("nvidia-cuda-nvrtc-cu12\n  export LD_LIBRARY_PATH=~/nvrtc/nvidia/cuda_nvrtc/lib")
        );
        assert!(super::install_lines(13).contains("==13.0.*'\n  export LD_LIBRARY_PATH=~/nvrtc/nvidia/cu13/lib"));
    }
}
