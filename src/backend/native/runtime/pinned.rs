//! Host memory that the GPU writes by itself, so that several small reads take one wait.

use std::ptr::null_mut;

use super::driver::{Driver, Handle};
use super::gpu::Gpu;
use crate::Result;
use crate::cache::lock;

pub(super) const PINNED_BYTES: usize = 64 << 10;

/// A buffer of [`PINNED_BYTES`]. Freeing one waits for the whole GPU, so it goes back to a pool.
pub(super) struct Pinned<'a, D: Driver> {
    gpu: &'a Gpu<D>,
    pub start: *mut u8,
}

impl<'a, D: Driver> Pinned<'a, D> {
    pub fn take(gpu: &'a Gpu<D>) -> Result<Self> {
        let mut start = lock(&gpu.pinned).pop().map_or(null_mut(), |buffer| buffer.0);
        if start.is_null() {
            // SAFETY: the GPU is current, and the function writes one pointer.
            gpu.enter(|| D::check(unsafe { (gpu.calls().allocate_pinned)(&mut start, PINNED_BYTES, 0) }))?;
        }
        Ok(Self { gpu, start: start.cast() })
    }
}

impl<D: Driver> Drop for Pinned<'_, D> {
    fn drop(&mut self) {
        lock(&self.gpu.pinned).push(Handle(self.start.cast()));
    }
}
