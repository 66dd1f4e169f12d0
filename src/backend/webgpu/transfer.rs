//! Between the host and the device. Buffers are copied in whole words, and a shader does what that can't.

use std::ops::Range;

use wgpu::BufferUsages;

use super::memory::Allocation;
use super::recording::Recording;
use super::stream::WebGpuStream;
use crate::Result;
use crate::backend::wgsl::VECTOR_BYTES;
use crate::backend::{PlaneView, Stream};
use crate::cache::lock;
use crate::error::error;

const WORD: u64 = wgpu::COPY_BUFFER_ALIGNMENT;

/// The most that is staged at once, so that a transfer needs little memory beside its two ends.
const STAGING_BYTES: u64 = 16 << 20;

/// Planes that are no larger come back together, through a buffer that is kept.
const SMALL_READ_BYTES: u64 = 16 << 10;

/// A buffer, and the offset and the length of some bytes in it.
type Part<'a> = (&'a wgpu::Buffer, u64, u64);

fn whole_words(plane: &PlaneView) -> Range<u64> {
    plane.offset / WORD * WORD..plane.span().end.next_multiple_of(WORD)
}

fn is_compact(plane: &PlaneView) -> bool {
    plane.span().end - plane.offset == plane.compact_bytes()
}

impl WebGpuStream {
    fn copy(&self, source: &PlaneView, target: &PlaneView) -> Result<()> {
        Recording::of(self, |script| script.copy(source, target))?.enqueue()
    }

    /// A new plane like `plane`, with no gaps between its rows.
    fn compact_twin(&self, plane: &PlaneView) -> Result<PlaneView> {
        let memory = self.allocate(1, plane.compact_bytes().next_multiple_of(VECTOR_BYTES))?;
        let (row_stride, batch_stride) = (plane.row_bytes(), plane.shape.rows as u64 * plane.row_bytes());
        Ok(PlaneView { memory, offset: 0, row_stride, batch_stride, ..*plane })
    }

    pub fn write_plane(&self, plane: &PlaneView, bytes: &[u8]) -> Result<()> {
        let (memory, is_words) = (Allocation::of(plane)?, (plane.offset | bytes.len() as u64).is_multiple_of(WORD));
        // A buffer is written before the whole of the next submission, so a shader must follow what is recorded.
        let is_in_use = memory.parts(plane.span(), u64::MAX).any(|(chunk, ..)| lock(&self.queue).batch().uses(chunk));
        if is_in_use {
            self.flush()?;
        }
        if is_compact(plane) && is_words && memory.allows(BufferUsages::COPY_DST) && !(is_in_use && self.is_held()) {
            return self.write_words(plane, bytes);
        }
        let twin = self.compact_twin(plane)?;
        self.write_words(&twin, bytes)?;
        self.copy(&twin, plane)
    }

    /// Writes `bytes` at the start of `plane`, with zeros up to the end of the last word.
    fn write_words(&self, plane: &PlaneView, bytes: &[u8]) -> Result<()> {
        for (chunk, offset, part) in Allocation::of(plane)?.parts(plane.span(), STAGING_BYTES) {
            let part = &bytes[(part.start - plane.offset) as usize..(part.end - plane.offset) as usize];
            let (words, rest) = part.split_at(part.len() - part.len() % WORD as usize);
            let mut queue = lock(&self.queue);
            self.gpu.scoped(|| {
                self.gpu.queue.write_buffer(&chunk.raw, offset, words);
                if !rest.is_empty() {
                    let last: [u8; WORD as usize] = std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0));
                    self.gpu.queue.write_buffer(&chunk.raw, offset + words.len() as u64, &last);
                }
            })?;
            queue.staged_bytes += part.len() as u64;
            if queue.staged_bytes >= STAGING_BYTES {
                queue.flush()?;
            }
        }
        Ok(())
    }

    pub async fn read_plane(&self, plane: &PlaneView) -> Result<Vec<u8>> {
        self.flush_before_waiting()?;
        let (span, size) = (plane.span(), plane.compact_bytes());
        let mut bytes = Vec::new();
        let reserved = usize::try_from(size).is_ok_and(|size| bytes.try_reserve_exact(size).is_ok());
        reserved.then_some(()).ok_or_else(|| error!(OutOfMemory, "the host has no room to read {size} bytes"))?;

        // The gaps between rows are read too, and dropped here, unless they are most of a large span.
        let mut plane = plane.clone();
        if span.end - span.start > STAGING_BYTES.max(2 * size)
            || !Allocation::of(&plane)?.allows(BufferUsages::COPY_SRC)
        {
            let twin = self.compact_twin(&plane)?;
            self.copy(&plane, &twin)?;
            self.flush()?;
            plane = twin;
        }
        let (rows, row_bytes) = (plane.shape.rows as u64, plane.row_bytes());
        for (chunk, offset, part) in Allocation::of(&plane)?.parts(whole_words(&plane), STAGING_BYTES) {
            let take_rows = |staged: &[u8]| {
                while (bytes.len() as u64) < size {
                    let (row, done) = (bytes.len() as u64 / row_bytes, bytes.len() as u64 % row_bytes);
                    let row_start = plane.row_offset((row / rows) as usize, (row % rows) as usize);
                    let (start, end) = (row_start + done, part.end.min(row_start + row_bytes));
                    if start >= end {
                        break;
                    }
                    bytes.extend_from_slice(&staged[(start - part.start) as usize..(end - part.start) as usize]);
                }
            };
            self.read_parts(&[(&chunk.raw, offset, part.end - part.start)], take_rows).await?;
        }
        Ok(bytes)
    }

    pub async fn read_planes(&self, planes: &[&PlaneView]) -> Result<Vec<Vec<u8>>> {
        let (mut parts, mut all, mut can_copy) = (Vec::new(), Vec::new(), true);
        for plane in planes {
            let memory = Allocation::of(plane)?;
            can_copy &= memory.allows(BufferUsages::COPY_SRC);
            let own = memory.parts(whole_words(plane), u64::MAX);
            parts.extend(own.map(|(chunk, offset, part)| (&chunk.raw, offset, part.end - part.start)));
        }
        if !can_copy || parts.iter().map(|(.., size)| size).sum::<u64>() > SMALL_READ_BYTES {
            for plane in planes {
                all.push(self.read_plane(plane).await?);
            }
            return Ok(all);
        }
        self.flush_before_waiting()?;
        let take_rows = |mut staged: &[u8]| {
            for plane in planes {
                let (words, rows, length) = (whole_words(plane), plane.shape.rows, plane.row_bytes() as usize);
                let start = |row: usize| (plane.row_offset(row / rows, row % rows) - words.start) as usize;
                all.push(
                    (0..plane.shape.batch * rows).flat_map(|row| &staged[start(row)..][..length]).copied().collect(),
                );
                staged = &staged[(words.end - words.start) as usize..];
            }
        };
        self.read_parts(&parts, take_rows).await?;
        Ok(all)
    }

    /// Waits for submitted work, and shows `parts` to `look`, one after another.
    pub async fn read_parts<T>(&self, parts: &[Part<'_>], look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let (gpu, size) = (&*self.gpu, parts.iter().map(|(.., size)| size).sum::<u64>());
        let spare = lock(&gpu.spare_staging).take_if(|_| size <= SMALL_READ_BYTES);
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let staging = spare.map_or_else(|| gpu.buffer(size.max(SMALL_READ_BYTES), usage), Ok)?;
        gpu.submit(|encoder| {
            let mut start = 0;
            for &(buffer, offset, size) in parts {
                encoder.copy_buffer_to_buffer(buffer, offset, &staging, start, size);
                start += size;
            }
        })?;
        let failed =
            |cause: &dyn std::fmt::Display| gpu.fail(error!(DeviceLost, "reading from the GPU failed: {cause}"));
        let mapped = gpu.completion(|done| staging.map_async(wgpu::MapMode::Read, ..size, done)).await?;
        mapped.map_err(|cause| failed(&cause))?;
        let seen = look(&staging.get_mapped_range(..size).map_err(|cause| failed(&cause))?);
        if size <= SMALL_READ_BYTES {
            staging.unmap();
            *lock(&gpu.spare_staging) = Some(staging);
        } else {
            staging.destroy();
        }
        Ok(seen)
    }
}
