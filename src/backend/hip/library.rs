//! Finding ROCm at run time, so that a program starts without it.

use std::path::{Path, PathBuf};

use libloading::Library;

use crate::Result;
use crate::backend::native::runtime::{Status, function};
use crate::error::{ensure, error};

/// The major versions whose interfaces we follow, newest first.
const MAJORS: [u32; 2] = [7, 6];

/// The HIP runtime. Libraries are never unloaded.
pub(super) struct Rocm {
    pub runtime: &'static Library,
    /// Major, minor and patch.
    pub version: [u32; 3],
    folder: PathBuf,
    major: u32,
}

fn runtime_file(major: u32) -> String {
    format!("libamdhip64.so.{major}")
}

fn load(path: &Path) -> Option<&'static Library> {
    // SAFETY: these are AMD's libraries, whose initializers have no preconditions.
    Some(Box::leak(Box::new(unsafe { Library::new(path) }.ok()?)))
}

/// Whether the process already has this runtime. A caller's streams and pointers mean nothing to any other.
fn is_loaded(major: u32) -> bool {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).contains(&runtime_file(major))
}

impl Rocm {
    /// Looks on the loader's path, under `HIP_PATH` and `ROCM_PATH`, and in `/opt/rocm`.
    pub fn find() -> Result<Self> {
        let named = ["HIP_PATH", "ROCM_PATH"].into_iter().filter_map(std::env::var_os).filter(|root| !root.is_empty());
        let installed = named.chain(["/opt/rocm".into()]).map(|root| Path::new(&root).join("lib"));
        let mut majors = MAJORS;
        majors.sort_by_key(|&major| !is_loaded(major));
        let mut places = [PathBuf::new()].into_iter().chain(installed);
        let found = places.find_map(|folder| {
            majors.iter().find_map(|&major| Some((load(&folder.join(runtime_file(major)))?, folder.clone(), major)))
        });
        let (runtime, folder, major) = found.ok_or_else(|| {
            error!(
                Unavailable,
                "ROCm 6 or 7 is not installed: if it is, set ROCM_PATH to the folder that holds its lib"
            )
        })?;

        let mut packed = 0;
        // SAFETY: this is the function's signature, and it writes one integer.
        let status = unsafe {
            function::<unsafe extern "C" fn(*mut u32) -> Status>(runtime, "hipRuntimeGetVersion")?(&mut packed)
        };
        ensure!(status == 0, Unavailable, "ROCm can't tell its version (HIP error {status})");
        Ok(Self { runtime, version: [packed / 10_000_000, packed / 100_000 % 100, packed % 100_000], folder, major })
    }

    /// The compiler that came with the runtime.
    pub fn hiprtc(&self) -> Result<&'static Library> {
        let file = format!("libhiprtc.so.{}", self.major);
        load(&self.folder.join(&file))
            .ok_or_else(|| error!(Unavailable, "the HIP runtime is there, but not {file}, which compiles the kernels"))
    }
}
