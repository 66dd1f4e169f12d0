//! Device memory, allocated and freed in the order of the streams that use it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::driver::Driver;
use super::gpu::{Gpu, Kept};
use super::order::{Turn, Uses};
use crate::Result;
use crate::backend::{Memory, PlaneView, downcast};
use crate::cache::lock;
use crate::error::ensure;

/// All the memory that the caller owns, as one. An offset in it is an address, so overlaps show.
pub(super) struct AddressSpace;

impl Memory for AddressSpace {
    fn address(&self) -> Option<u64> {
        Some(0)
    }

    fn is_foreign(&self) -> bool {
        true
    }
}

pub(super) struct Allocation<D: Driver> {
    gpu: Arc<Gpu<D>>,
    address: u64,
    pub bytes: u64,
    uses: Mutex<Uses<D>>,
    is_internal: AtomicBool,
    is_kept: AtomicBool,
}

impl<D: Driver> Memory for Allocation<D> {
    fn address(&self) -> Option<u64> {
        Some(self.address)
    }

    fn mark_internal(&self) {
        self.is_internal.store(true, Relaxed);
    }
}

impl<D: Driver> Allocation<D> {
    pub fn zeroed(turn: &Turn<D>, bytes: u64) -> Result<Self> {
        let gpu = &turn.stream.gpu;
        let (calls, name, total) = (gpu.calls(), gpu.driver.name(), gpu.driver.memory_bytes());
        ensure!(bytes <= total, OutOfMemory, "{bytes} bytes are more than the {total} of {name}'s memory");
        let mut allocation = Self {
            gpu: gpu.clone(),
            address: 0,
            bytes,
            uses: Mutex::default(),
            is_internal: false.into(),
            is_kept: false.into(),
        };
        if bytes > 0 {
            allocation.use_in(&turn.of_single_work(), true)?;
            // SAFETY: the stream is live, and exactly the bytes allocated are cleared.
            turn.just_once(|stream| unsafe {
                let mut address = 0;
                let status = match &calls.pool {
                    Some(pool) => (pool.allocate)(&mut address, bytes as usize, stream),
                    None => (calls.allocate)(&mut address, bytes as usize),
                };
                D::check(status).map_err(|error| error.context(format_args!("can't allocate {bytes} bytes")))?;
                allocation.address = address;
                D::check((calls.fill)(address, 0, bytes as usize, stream))
            })?;
        }
        Ok(allocation)
    }

    /// Its address, for work in `turn`.
    pub fn use_in(&self, turn: &Turn<D>, writes: bool) -> Result<u64> {
        lock(&self.uses).add(turn, writes).map(|()| self.address)
    }

    /// From now on it is freed only when the device closes.
    pub fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }

    /// Keeps a plane's memory for a graph that has captured it, unless the caller can do that.
    pub fn keep_if_internal(plane: &PlaneView) {
        let allocation = (&*plane.memory as &dyn Any).downcast_ref::<Self>();
        allocation.filter(|allocation| allocation.is_internal.load(Relaxed)).inspect(|allocation| allocation.keep());
    }

    /// The address of a plane's first byte.
    pub fn address_of(plane: &PlaneView) -> Result<u64> {
        Ok(Self::holding(plane)?.map_or(0, |allocation| allocation.address) + plane.offset)
    }

    /// The same, for work in `turn`.
    pub fn use_plane(plane: &PlaneView, turn: &Turn<D>, writes: bool) -> Result<u64> {
        Ok(Self::holding(plane)?.map_or(Ok(0), |allocation| allocation.use_in(turn, writes))? + plane.offset)
    }

    /// Notes that work in `turn` uses `memory`, unless that is the caller's.
    pub fn use_memory(memory: &dyn Memory, turn: &Turn<D>, writes: bool) -> Result<()> {
        (memory as &dyn Any).downcast_ref::<Self>().map_or(Ok(()), |ours| ours.use_in(turn, writes).map(drop))
    }

    /// The allocation that holds all of a plane, unless that is at a bare address.
    fn holding(plane: &PlaneView) -> Result<Option<&Self>> {
        if (&*plane.memory as &dyn Any).is::<AddressSpace>() {
            return Ok(None);
        }
        let allocation: &Self = downcast(&*plane.memory)?;
        let fits = plane.shape.is_empty() || plane.span().end <= allocation.bytes;
        ensure!(fits, Internal, "a view runs past its memory");
        Ok(Some(allocation))
    }
}

impl<D: Driver> Drop for Allocation<D> {
    fn drop(&mut self) {
        let (gpu, calls, address) = (&self.gpu, self.gpu.calls(), self.address);
        // SAFETY: the stream comes after all work on this memory, and both ways of freeing wait for it.
        let free = |stream| unsafe {
            match &calls.pool {
                Some(pool) => D::check((pool.free)(address, stream)),
                None => gpu.synchronize(stream).and_then(|()| D::check((calls.free)(address))),
            }
        };
        if address != 0 && (self.is_kept.load(Relaxed) || lock(&self.uses).after_all(gpu, free).is_err()) {
            gpu.keep(Kept::Memory(address));
        }
    }
}
