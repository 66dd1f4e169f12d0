//! What a backend does: memory, compile, launch, time. It knows no op, picks no tile and checks no shape.

mod arguments;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "hip")]
mod hip;
mod kept;
mod kernel;
pub(crate) mod native;
mod options;
mod select;
mod view;
#[cfg(feature = "webgpu")]
mod webgpu;
pub(crate) mod wgsl;

use std::any::Any;
use std::ffi::c_void;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use arguments::{
    Argument, Arguments, Field, Kind, NoArguments, Restore, TensorMap, Usage, Value, Visitor, arguments,
};
pub(crate) use kept::{Bundle, KeptCall};
pub(crate) use kernel::CpuKernel;
pub(crate) use kernel::{AnyKernel, Kernel, Portable, Task};
pub use options::DeviceOptions;
pub use select::BackendKind;
pub(crate) use view::{Permutation, PlaneView, View};
#[cfg(feature = "wgpu31")]
pub(crate) use webgpu::foreign as wgpu_foreign;

use crate::Result;
use crate::cache::Shared;
use crate::hardware::Hardware;

/// Work that ends later. A browser's belongs to one thread.
#[cfg(not(target_family = "wasm"))]
pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;
#[cfg(target_family = "wasm")]
pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// One allocation. Dropping it frees the memory after the work already recorded on it.
pub(crate) trait Memory: Any + Shared {
    /// Where it starts, on a device that has pointers.
    fn address(&self) -> Option<u64> {
        None
    }

    /// Whether `other` has the same addresses, as two wrappings of a caller's buffer do.
    fn aliases(&self, _other: &dyn Memory) -> bool {
        false
    }

    /// Whether the caller wrapped it, and so may write it with kernels that the library knows nothing of.
    fn is_foreign(&self) -> bool {
        false
    }

    fn is_read_only(&self) -> bool {
        false
    }

    /// Says that the library holds it and the caller can't, so that it must outlive any graph that captures it.
    fn mark_internal(&self) {}

    /// Says that much of it may never be used, so that the host should commit it in small pages.
    fn mark_sparse(&self) {}
}

/// Host bytes, which live as long as any clone of this.
#[derive(Clone)]
pub(crate) struct SharedBytes {
    address: u64,
    _owner: Arc<dyn Send + Sync>,
}

impl SharedBytes {
    /// With their length.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> (Self, u64) {
        let owner = Arc::new(owner);
        let bytes = (*owner).as_ref();
        let (address, length) = (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u64);
        (Self { address, _owner: owner }, length)
    }
}

impl std::fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x}", self.address)
    }
}

/// The start of some memory that the caller owns.
#[derive(Clone, Debug)]
pub(crate) enum Foreign {
    Address(u64),
    Shared(SharedBytes),
    /// With an offset.
    #[cfg(feature = "wgpu31")]
    Buffer(wgpu::Buffer, u64),
}

impl Foreign {
    /// The error of a backend that has no such memory.
    fn refusal(&self) -> crate::Error {
        match self {
            Self::Address(_) => crate::error::error!(Unsupported, "only CUDA, HIP and the CPU have device pointers"),
            Self::Shared(_) => crate::error::error!(Unsupported, "only the CPU can share host memory: upload it"),
            #[cfg(feature = "wgpu31")]
            Self::Buffer(..) => crate::error::error!(Unsupported, "only WebGPU has wgpu's buffers"),
        }
    }

    fn address(&self) -> Option<u64> {
        match *self {
            Self::Address(address) => Some(address),
            Self::Shared(_) => None,
            #[cfg(feature = "wgpu31")]
            Self::Buffer(..) => None,
        }
    }
}

/// A compiled [`Kernel`].
pub(crate) trait Program: Any + Shared {}

/// One device.
pub(crate) trait Backend: Shared {
    fn hardware(&self) -> &Hardware;

    /// The versions of the driver and the compiler, which tuned plans are kept under.
    fn driver(&self) -> String;

    /// A new, empty queue of work.
    fn stream(&self) -> Result<Box<dyn Stream>>;

    /// The caller's own CUDA or HIP stream.
    ///
    /// # Safety
    /// As for [`crate::Device::on_raw_stream`].
    unsafe fn raw_stream(&self, _handle: *mut c_void) -> Result<Box<dyn Stream>> {
        Err(native_only("raw streams"))
    }

    /// The memory that holds `_bytes` from `start` on, and their offset in it. Ranges that may overlap share a memory.
    fn import(&self, start: &Foreign, _bytes: u64) -> Result<(Arc<dyn Memory>, u64)> {
        Err(start.refusal())
    }

    /// The caller keeps the result, and compiles a kernel only once.
    fn compile(&self, kernel: &dyn AnyKernel) -> Result<Arc<dyn Program>>;
}

/// The caller's memory for one call: the address of so many bytes, if it has them.
pub(crate) type Allocator = Box<dyn Fn(u64) -> Option<u64> + Send + Sync>;

/// Work that runs in the order it was recorded. A stream owns its workspace and parameter slots.
pub(crate) trait Stream: Any + Shared {
    /// `rows * pitch` bytes of zeros, with `pitch` a multiple of 16. Either may be 0.
    /// A backend whose buffers are limited in size splits the memory between rows.
    fn allocate(&self, rows: u64, pitch: u64) -> Result<Arc<dyn Memory>>;

    /// Fills a plane from its compact bytes, and touches nothing between its rows.
    fn write(&self, plane: &PlaneView, bytes: &[u8]) -> Result<()>;

    /// Waits, and gives a plane's compact bytes or any failure of earlier work.
    fn read<'a>(&'a self, plane: &'a PlaneView) -> Pending<'a, Vec<u8>>;

    /// The same for several planes, none of them empty. If they are small, a GPU is waited for only once.
    fn read_together<'a>(&'a self, planes: &'a [&'a PlaneView]) -> Pending<'a, Vec<Vec<u8>>> {
        Box::pin(async move {
            let mut all = Vec::new();
            for plane in planes {
                all.push(self.read(plane).await?);
            }
            Ok(all)
        })
    }

    /// Records `task` with the program that was compiled for its kernel.
    fn launch(&self, program: &dyn Program, task: &dyn Task) -> Result<()>;

    /// `calls` as one thing to launch, if that is quicker than launching each. Nothing runs yet.
    fn bundle(&self, _calls: &[KeptCall]) -> Result<Option<Box<dyn Bundle>>> {
        Ok(None)
    }

    /// The most workspace that any task has needed.
    fn workspace_bytes(&self) -> Result<u64> {
        Err(native_only("a workspace that the caller manages"))
    }

    /// Takes all later workspace from this one row.
    fn set_workspace(&self, _bytes: PlaneView) -> Result<()> {
        self.workspace_bytes().map(drop)
    }

    /// Asks this for all later workspace.
    fn set_allocator(&self, _allocator: Allocator) -> Result<()> {
        self.workspace_bytes().map(drop)
    }

    /// One row of bytes from that allocator, for this call alone, if there is one.
    fn borrow(&self, _bytes: u64) -> Result<Option<PlaneView>> {
        Ok(None)
    }

    /// Whether this thread's calls are being kept to run at some later time, and so need scratch memory of their own.
    fn is_held(&self) -> bool {
        false
    }

    /// Starts the recorded work.
    fn flush(&self) -> Result<()>;

    /// Waits for the recorded work.
    fn synchronize(&self) -> Pending<'_, ()>;

    /// The device's time for each of `samples` runs of the calls that `record` makes, which are already warm.
    fn time<'a>(&'a self, samples: usize, record: &'a dyn Recorder) -> Pending<'a, Vec<Duration>>;
}

/// Calls to be timed.
pub(crate) trait Recorder: Fn() -> Result<()> + Shared {}
impl<T: Fn() -> Result<()> + Shared> Recorder for T {}

fn native_only(what: &str) -> crate::Error {
    crate::error::error!(Unsupported, "only CUDA and HIP have {what}")
}

/// A backend's own type, from behind [`Memory`] or [`Program`].
fn downcast<T: Any>(value: &dyn Any) -> Result<&T> {
    value.downcast_ref().ok_or_else(|| crate::error::error!(Internal, "an object reached the wrong backend"))
}
