//! NVRTC and hiprtc, whose interfaces differ only in name.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use libloading::Library;

use super::driver::{Raw, Status, function};
use crate::Result;
use crate::error::{ensure, error};

type Texts = *const *const c_char;

/// The two functions that give one of a program's results.
struct Output {
    size: unsafe extern "C" fn(program: Raw, bytes: *mut usize) -> Status,
    fill: unsafe extern "C" fn(program: Raw, bytes: *mut u8) -> Status,
}

pub(in crate::backend) struct Rtc {
    prefix: &'static str,
    /// After the source and its name come the count, the texts and the names of headers.
    create: unsafe extern "C" fn(program: *mut Raw, *const c_char, *const c_char, i32, Texts, Texts) -> Status,
    compile: unsafe extern "C" fn(program: Raw, count: i32, options: Texts) -> Status,
    destroy: unsafe extern "C" fn(program: *mut Raw) -> Status,
    log: Output,
    image: Output,
}

impl Rtc {
    /// `prefix` starts the name of each function, and `image` is what they call the result that is wanted.
    ///
    /// # Safety
    /// `library` is NVRTC or hiprtc.
    pub unsafe fn new(library: &'static Library, prefix: &'static str, image: &str) -> Result<Self> {
        // SAFETY: each field's type is that of its function in nvrtc.h and in hiprtc.h.
        unsafe {
            let output = |name: &str| -> Result<Output> {
                let size = function(library, &format!("{prefix}Get{name}Size"))?;
                Ok(Output { size, fill: function(library, &format!("{prefix}Get{name}"))? })
            };
            Ok(Self {
                prefix,
                create: function(library, &format!("{prefix}CreateProgram"))?,
                compile: function(library, &format!("{prefix}CompileProgram"))?,
                destroy: function(library, &format!("{prefix}DestroyProgram"))?,
                log: output("ProgramLog")?,
                image: output(image)?,
            })
        }
    }

    pub fn compile(&self, file_name: &CStr, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(|_| error!(Internal, "kernel source holds a NUL"));
        let (source, texts) = (text(source)?, options.iter().copied().map(text).collect::<Result<Vec<_>>>()?);
        let (pointers, mut program) = (Vec::from_iter(texts.iter().map(|text| text.as_ptr())), null_mut());
        // SAFETY: every string ends in NUL and outlives the calls, and the program is live until it is destroyed.
        unsafe {
            self.check((self.create)(&mut program, source.as_ptr(), file_name.as_ptr(), 0, null(), null()))?;
            let image = match (self.compile)(program, pointers.len() as i32, pointers.as_ptr()) {
                0 => self.read(&self.image, program),
                status => self.read(&self.log, program).and_then(|log| {
                    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                    Err(error!(Internal, "{} {} failed with error {status}: {log}", self.prefix, options.join(" ")))
                }),
            };
            (self.destroy)(&mut program);
            image
        }
    }

    fn check(&self, status: Status) -> Result<()> {
        ensure!(status == 0, Internal, "{} failed with error {status}", self.prefix);
        Ok(())
    }

    /// # Safety
    /// The program is live.
    unsafe fn read(&self, output: &Output, program: Raw) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the second function writes the bytes that the first counted, and at most a NUL after them.
        unsafe {
            self.check((output.size)(program, &mut length))?;
            let mut bytes = vec![0; length + 1];
            self.check((output.fill)(program, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}
