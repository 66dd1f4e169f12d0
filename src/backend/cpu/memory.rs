//! Host memory: ours, and the caller's.

use std::alloc::{self, Layout};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use crate::backend::{Foreign, Memory, SharedBytes, downcast};
use crate::error::{ensure, error};
use crate::{Error, Result};

/// What we allocate starts on a cache line, so that no vector straddles two.
const CACHE_LINE: usize = 64;

static BYTES_IN_USE: AtomicU64 = AtomicU64::new(0);

/// Unix grants memory that it doesn't have and kills the process that touches it, so we keep count ourselves.
static CAPACITY: LazyLock<u64> = LazyLock::new(|| {
    let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    physical_memory().into_iter().chain(container).min().unwrap_or(u64::MAX)
});

#[cfg(unix)]
fn physical_memory() -> Option<u64> {
    // SAFETY: `sysconf` takes no pointer, and answers an unknown name with -1.
    let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?)
}

#[cfg(not(unix))]
fn physical_memory() -> Option<u64> {
    None
}

pub(super) fn out_of_memory(bytes: u64) -> Error {
    error!(OutOfMemory, "{bytes} more bytes don't fit in the host's memory")
}

/// Zeroed bytes from the allocator, which are counted against [`CAPACITY`].
pub(super) struct Allocation {
    address: usize,
    layout: Layout,
}

impl Allocation {
    fn zeroed(bytes: u64) -> Option<Self> {
        // Asked for a larger alignment, the allocator would write the zeros, where it can leave that to the system.
        let layout = Layout::array::<u8>(usize::try_from(bytes).ok()?.checked_add(CACHE_LINE)?).ok()?;
        let size = layout.size() as u64;
        let reserve = |used: u64| used.checked_add(size).filter(|&total| total <= *CAPACITY);
        BYTES_IN_USE.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).ok()?;
        // SAFETY: the size is not 0.
        let allocation = Self { address: unsafe { alloc::alloc_zeroed(layout) }.expose_provenance(), layout };
        (allocation.address != 0).then_some(allocation)
    }

    /// Streaming a weight through 4 KiB pages stalls the prefetcher at each one.
    #[cfg(target_os = "linux")]
    fn use_huge_pages(&self, is_wanted: bool) {
        const HUGE_PAGE: usize = 2 << 20;
        let start = self.address.next_multiple_of(HUGE_PAGE);
        let bytes = (self.address + self.layout.size()).saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
        let advice = if is_wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        if bytes > 0 {
            // SAFETY: the pages are ours, and this advice changes no byte of them.
            unsafe { libc::madvise(std::ptr::with_exposed_provenance_mut(start), bytes, advice) };
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        BYTES_IN_USE.fetch_sub(self.layout.size() as u64, Ordering::Relaxed);
        if self.address != 0 {
            // SAFETY: it came from `alloc_zeroed` with this layout.
            unsafe { alloc::dealloc(std::ptr::with_exposed_provenance_mut(self.address), self.layout) };
        }
    }
}

/// In the caller's memory, a plane's offset is its address.
pub(super) enum Buffer {
    Ours(Allocation),
    /// The caller keeps it alive.
    Borrowed,
    /// It can only be read.
    Shared {
        _owner: SharedBytes,
    },
}

impl Buffer {
    pub fn zeroed(bytes: u64) -> Result<Self> {
        let allocation = Allocation::zeroed(bytes).ok_or_else(|| out_of_memory(bytes))?;
        #[cfg(target_os = "linux")]
        allocation.use_huge_pages(true);
        Ok(Self::Ours(allocation))
    }

    pub fn import(start: &Foreign, bytes: u64) -> Result<(Arc<dyn Memory>, u64)> {
        let (buffer, address) = match start {
            Foreign::Address(address) => (Self::Borrowed, *address),
            Foreign::Shared(owner) => (Self::Shared { _owner: owner.clone() }, owner.address),
            #[cfg(feature = "wgpu31")]
            Foreign::Buffer(..) => return Err(start.refusal()),
        };
        let address = if bytes == 0 { CACHE_LINE as u64 } else { address };
        let is_range = address != 0 && usize::try_from(address.saturating_add(bytes).saturating_add(1)).is_ok();
        ensure!(is_range && bytes <= isize::MAX as u64, InvalidInput, "no memory has {bytes} bytes from {address:#x}");
        Ok((Arc::new(buffer), address))
    }

    /// The address that offsets count from.
    pub fn origin(&self) -> usize {
        if let Self::Ours(allocation) = self { allocation.address.next_multiple_of(CACHE_LINE) } else { 0 }
    }

    /// Whether the offsets below `end` are in it. [`Region`](crate::Region) has checked those of the caller's.
    pub fn reaches(&self, end: u64) -> bool {
        let Self::Ours(allocation) = self else { return true };
        end <= (allocation.layout.size() - CACHE_LINE) as u64
    }
}

impl Memory for Buffer {
    fn address(&self) -> Option<u64> {
        Some(self.origin() as u64)
    }

    fn aliases(&self, other: &dyn Memory) -> bool {
        downcast::<Self>(other).is_ok_and(|other| self.origin() == other.origin())
    }

    fn is_read_only(&self) -> bool {
        matches!(self, Self::Shared { .. })
    }

    #[cfg(target_os = "linux")]
    fn mark_sparse(&self) {
        if let Self::Ours(allocation) = self {
            allocation.use_huge_pages(false);
        }
    }
}
