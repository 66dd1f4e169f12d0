//! Allocations, which may span several buffers.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use wgpu::BufferUsages;

use super::gpu::Gpu;
use super::lifetime::Closer;
use super::reuse::Bound;
use crate::Result;
use crate::backend::wgsl::{ROUND_CUT, VECTOR_BYTES};
use crate::backend::{Memory, PlaneView, downcast};
use crate::error::ensure;
use crate::hardware::Class;

/// One storage buffer. Recorded dispatches keep it alive until they are submitted.
pub(super) struct Chunk {
    pub raw: wgpu::Buffer,
    pub bytes: u64,
    /// Never reused, so it can name the buffer in a cache.
    pub id: u64,
    /// The caller holds it too, itself or through an encoder.
    is_shared: AtomicBool,
    bound: Arc<Bound>,
    /// Dropped last, since a tensor may outlive its device's other handles.
    _closer: Arc<Closer>,
}

impl Chunk {
    pub fn new(gpu: &Gpu, bytes: u64) -> Result<Arc<Self>> {
        let raw = gpu.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        Ok(Self::of(gpu, raw))
    }

    fn of(gpu: &Gpu, raw: wgpu::Buffer) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = COUNT.fetch_add(1, Ordering::Relaxed);
        let (bound, _closer) = (gpu.bound.clone(), gpu.closer.clone());
        Arc::new(Self { bytes: raw.size(), raw, id, is_shared: false.into(), bound, _closer })
    }

    /// Whether both are one buffer.
    pub fn is(&self, other: &Self) -> bool {
        // wgpu takes two handles to one `GPUBuffer` for two buffers.
        #[cfg(target_family = "wasm")]
        if self.is_shared.load(Ordering::Relaxed) && other.is_shared.load(Ordering::Relaxed) {
            return self.raw.as_webgpu() == other.raw.as_webgpu();
        }
        self.raw == other.raw
    }

    #[cfg(feature = "wgpu31")]
    pub fn share(&self) {
        self.is_shared.store(true, Ordering::Relaxed);
    }
}

impl Drop for Chunk {
    /// A cached bind group would otherwise hold the memory. Submitted work still finishes first.
    fn drop(&mut self) {
        if *self.is_shared.get_mut() {
            self.bound.forget(self);
        } else {
            self.raw.destroy();
        }
    }
}

/// One range of addresses, held in buffers of equal size.
pub(super) struct Allocation {
    chunks: Vec<Arc<Chunk>>,
    chunk_bytes: u64,
}

impl Memory for Allocation {
    fn aliases(&self, other: &dyn Memory) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| other.chunks[0].is(&self.chunks[0]))
    }
}

impl Allocation {
    /// It has at least one vector, so that even an empty plane can be bound.
    pub fn new(gpu: &Gpu, rows: u64, pitch: u64) -> Result<Self> {
        let bytes = (rows * pitch).max(VECTOR_BYTES);
        if bytes > gpu.buffer_bytes && gpu.adapter.class != Class::Discrete && !cfg!(target_family = "wasm") {
            // Such an adapter takes host memory, and would be promised any amount of it a buffer at a time.
            let fits = usize::try_from(bytes).is_ok_and(|bytes| Vec::<u8>::new().try_reserve_exact(bytes).is_ok());
            ensure!(fits, OutOfMemory, "{bytes} bytes are more memory than {} has", gpu.hardware.name());
        }
        let units = [pitch.saturating_mul(ROUND_CUT), pitch];
        let unit = units.into_iter().find(|unit| (1..=gpu.buffer_bytes).contains(unit)).unwrap_or(VECTOR_BYTES);
        let chunk_bytes = if bytes <= gpu.buffer_bytes { bytes } else { gpu.buffer_bytes / unit * unit };
        let chunks = (0..bytes.div_ceil(chunk_bytes))
            .map(|index| Chunk::new(gpu, chunk_bytes.min(bytes - index * chunk_bytes)))
            .collect::<Result<_>>()
            .map_err(|error| error.context(format_args!("allocating {bytes} bytes")))?;
        Ok(Self { chunks, chunk_bytes })
    }

    /// All of a caller's buffer.
    #[cfg(feature = "wgpu31")]
    pub fn foreign(gpu: &Gpu, buffer: wgpu::Buffer) -> Self {
        let chunk = Chunk::of(gpu, buffer);
        chunk.share();
        Self { chunk_bytes: chunk.bytes, chunks: vec![chunk] }
    }

    /// Never reused.
    pub fn id(&self) -> u64 {
        self.chunks[0].id
    }

    pub fn allows(&self, usage: BufferUsages) -> bool {
        self.chunks[0].raw.usage().contains(usage)
    }

    pub fn of(plane: &PlaneView) -> Result<&Self> {
        downcast(&*plane.memory)
    }

    /// The buffer that holds `address`, and the address of that buffer's first byte.
    pub fn chunk_at(&self, address: u64) -> (&Arc<Chunk>, u64) {
        if let [only] = &self.chunks[..] {
            return (only, 0);
        }
        let index = (address / self.chunk_bytes).min(self.chunks.len() as u64 - 1);
        (&self.chunks[index as usize], index * self.chunk_bytes)
    }

    /// Cuts `addresses` into parts of at most `limit` bytes: a buffer, an offset in it, and the part's addresses.
    pub fn parts(&self, addresses: Range<u64>, limit: u64) -> impl Iterator<Item = (&Arc<Chunk>, u64, Range<u64>)> {
        let mut next = addresses.start;
        std::iter::from_fn(move || {
            let (chunk, base) = self.chunk_at(next);
            let part = next..addresses.end.min(base + chunk.bytes).min(next.saturating_add(limit));
            next = part.end;
            (!part.is_empty()).then(|| (chunk, part.start - base, part))
        })
    }
}
