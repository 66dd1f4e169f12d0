//! Finding the driver and NVRTC before cudarc does, since it panics when one is missing.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

use libloading::Library;

use crate::Result;
use crate::error::error;

/// The files that cudarc tries, in its order, less those that only CUDA 11 and older have.
/// Its own list is compiled out when the program links CUDA, as one that uses candle does.
fn file_names(name: &str) -> [String; 5] {
    let (stem, major) = (format!("{DLL_PREFIX}{name}"), cudarc::driver::sys::CUDA_VERSION / 1000);
    [
        format!("{stem}{DLL_SUFFIX}"),
        format!("{stem}64_{major}0_0{DLL_SUFFIX}"),
        format!("{stem}{DLL_SUFFIX}.{major}"),
        format!("{stem}{DLL_SUFFIX}.12"),
        format!("{stem}{DLL_SUFFIX}.1"),
    ]
}

/// The first library that cudarc would load under any of `names`. It is never unloaded.
pub(super) fn find(names: &[&str]) -> Option<&'static Library> {
    let mut files = names.iter().flat_map(|name| file_names(name));
    // SAFETY: these are NVIDIA's libraries, whose initializers have no preconditions.
    let library = files.find_map(|file| unsafe { Library::new(file) }.ok())?;
    Some(Box::leak(Box::new(library)))
}

/// Checks that `library` has every function that we will call.
pub(super) fn require(library: &Library, what: &str, functions: &[&str]) -> Result<()> {
    // SAFETY: the addresses are not used.
    let missing = functions.iter().find(|&&function| unsafe { library.get::<*const ()>(function) }.is_err());
    missing.map_or(Ok(()), |function| {
        Err(error!(Unavailable, "{what} lacks {function}: install one for CUDA 12 or later"))
    })
}
