//! Loading NVIDIA's libraries. cudarc would panic where one is missing.

use libloading::Library;

use crate::Result;
use crate::backend::native::runtime::function;
use crate::error::error;

/// The newest functions that we call through cudarc. A driver that has these has the rest.
const NEWEST_FUNCTIONS: [&str; 2] = ["cuDriverGetVersion", "cuLaunchKernelEx"];

/// The first of `files` that is installed. It is never unloaded.
pub(super) fn load_first(files: impl IntoIterator<Item = String>) -> Option<&'static Library> {
    // SAFETY: these are NVIDIA's libraries, whose initializers have no preconditions.
    let library = files.into_iter().find_map(|file| unsafe { Library::new(file) }.ok())?;
    Some(Box::leak(Box::new(library)))
}

/// The driver that cudarc will load, with every function that we call.
pub(super) fn driver() -> Result<&'static Library> {
    let driver = load_first(["libcuda.so", "libcuda.so.1", "nvcuda.dll"].map(String::from));
    let driver = driver.ok_or_else(|| error!(Unavailable, "no NVIDIA driver is installed"))?;
    for name in NEWEST_FUNCTIONS {
        // SAFETY: the address is not used.
        unsafe { function::<*const ()>(driver, name) }
            .map_err(|_| error!(Unavailable, "the NVIDIA driver lacks {name}: update it to 525 or later"))?;
    }
    Ok(driver)
}
