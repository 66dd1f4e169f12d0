//! Compiling HIP C++ at run time.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use super::library::Rocm;
use super::properties::Properties;
use crate::Result;
use crate::backend::native::runtime::{Compile, Raw, Status, function};
use crate::error::{ensure, error};

type Texts = *const *const c_char;

/// A pair of functions that give the length of one of a program's outputs, and its bytes.
struct Output(unsafe extern "C" fn(Raw, *mut usize) -> Status, unsafe extern "C" fn(Raw, *mut u8) -> Status);

/// hiprtc, set up for one GPU.
pub(super) struct Compiler {
    create: unsafe extern "C" fn(*mut Raw, *const c_char, *const c_char, i32, Texts, Texts) -> Status,
    compile: unsafe extern "C" fn(Raw, i32, Texts) -> Status,
    destroy: unsafe extern "C" fn(*mut Raw) -> Status,
    log: Output,
    code: Output,
    version: [u32; 3],
    architecture: String,
}

fn check(status: Status) -> Result<()> {
    ensure!(status == 0, Internal, "hiprtc failed with error {status}");
    Ok(())
}

impl Output {
    /// # Safety
    /// The program is live.
    unsafe fn of(&self, program: Raw) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the second function writes the bytes that the first counted, and at most a NUL after them.
        unsafe {
            check(self.0(program, &mut length))?;
            let mut bytes = vec![0; length + 1];
            check(self.1(program, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}

impl Compiler {
    pub fn open(rocm: &Rocm, properties: &Properties) -> Result<Self> {
        // hiprtc crashes on a target that it doesn't know, so it is never asked.
        let (target, [major, minor, _]) = (properties.gpu.target, rocm.version);
        let (chip, [least_major, least_minor]) = (target.name, target.least_rocm);
        ensure!(
            [major, minor] >= target.least_rocm,
            Unavailable,
            "ROCm {major}.{minor} can't compile for {chip}: install {least_major}.{least_minor} or later"
        );
        let hiprtc = rocm.hiprtc()?;
        // SAFETY: each field's type is that of its function in hiprtc.h.
        unsafe {
            Ok(Self {
                create: function(hiprtc, "hiprtcCreateProgram")?,
                compile: function(hiprtc, "hiprtcCompileProgram")?,
                destroy: function(hiprtc, "hiprtcDestroyProgram")?,
                log: Output(function(hiprtc, "hiprtcGetProgramLogSize")?, function(hiprtc, "hiprtcGetProgramLog")?),
                code: Output(function(hiprtc, "hiprtcGetCodeSize")?, function(hiprtc, "hiprtcGetCode")?),
                version: rocm.version,
                architecture: properties.architecture.clone(),
            })
        }
    }
}

impl Compile for Compiler {
    fn toolchain(&self) -> String {
        format!("hiprtc {:?} {}", self.version, self.architecture)
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(|_| error!(Internal, "kernel source holds a NUL"));
        let (source, architecture) = (text(source)?, text(&format!("--offload-arch={}", self.architecture))?);
        let options = [architecture.as_ptr(), c"-O3".as_ptr(), c"-std=c++17".as_ptr()];
        let mut program = null_mut();
        // SAFETY: every string ends in NUL and outlives the calls, and the program is live until it is destroyed.
        unsafe {
            check((self.create)(&mut program, source.as_ptr(), c"tilemul.hip".as_ptr(), 0, null(), null()))?;
            let code = match (self.compile)(program, options.len() as i32, options.as_ptr()) {
                0 => self.code.of(program),
                status => self.log.of(program).and_then(|log| {
                    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                    Err(error!(Internal, "hiprtc failed for {} with error {status}: {log}", self.architecture))
                }),
            };
            (self.destroy)(&mut program);
            code
        }
    }
}
