//! One dispatch: its parameters, its workgroups, and the part of each buffer that it binds.

use std::ops::Range;
use std::sync::Arc;

use super::gpu::Gpu;
use super::memory::{Allocation, Chunk};
use crate::Result;
use crate::backend::wgsl::{Binding, Grid, Piece};
use crate::backend::{Arguments, PlaneView, Value};
use crate::error::error;

pub(super) const PARAMS_BYTES: u64 = size_of::<Params>() as u64;
pub(super) const MOST_PLANES: usize = 12;
const MOST_WORKGROUPS: u64 = 65535;

/// `Params` of shaders/lib/launch.wesl.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Params {
    pub start: [u32; 4],
    pub end: [u32; 4],
    pub scalars: [u32; 8],
    pub planes: [[u32; 4]; MOST_PLANES],
}

impl Params {
    pub fn new(piece: &Piece, scalars: &dyn Arguments) -> Result<Self> {
        let (start, end) = (piece.start.map(|x| x as u32), piece.end.map(|x| x as u32));
        let mut params = Self { start, end, ..Self::default() };
        let mut words = params.scalars.iter_mut();
        scalars.visit(&mut |value, _| {
            let (Value::Bits32(bits), Some(word)) = (value, words.next()) else {
                return Err(error!(Internal, "a shader's scalars are at most eight, of one word each"));
            };
            *word = bits;
            Ok(())
        })?;
        Ok(params)
    }
}

impl Piece {
    /// The box that its tiles cover. A tile takes as long however little of it is used.
    pub(super) fn in_whole_tiles(mut self, grid: Grid) -> Self {
        for (axis, size) in [1, 2].into_iter().zip(grid.tile.map(u64::from)) {
            self.start[axis] -= self.start[axis] % size;
            self.end[axis] = self.end[axis].next_multiple_of(size);
        }
        if let Some(tiles) = self.listed_tiles {
            self.end[1] = self.start[1] + tiles * u64::from(grid.tile[0]);
        }
        self
    }

    pub(super) fn workgroups(&self, grid: Grid) -> [u32; 2] {
        let tiles = |axis: usize| self.in_whole_tiles(grid).length(axis) / u64::from(grid.tile[axis - 1]);
        let count = self.repeats() * tiles(1) * tiles(2) * u64::from(grid.workgroups_per_tile);
        let count = count.div_ceil(grid.tiles_per_workgroup.into());
        let folds = count.div_ceil(MOST_WORKGROUPS).max(1);
        [count.div_ceil(folds) as u32, folds as u32]
    }
}

/// Part of one buffer.
#[derive(Clone)]
pub(super) struct Window {
    pub chunk: Arc<Chunk>,
    pub bytes: Range<u64>,
    /// The address, within the plane's allocation, of the first byte.
    pub address: u64,
}

impl Window {
    /// The least that can be bound for `piece`, if one binding can hold it.
    pub fn of(gpu: &Gpu, binding: &Binding, piece: &Piece) -> Option<Self> {
        let addresses = binding.addresses(piece);
        let (chunk, base) = Allocation::of(binding.plane).ok()?.chunk_at(addresses.start);
        let bytes = (addresses.start - base) / gpu.binding_alignment * gpu.binding_alignment..addresses.end - base;
        let fits = bytes.end <= chunk.bytes && bytes.end - bytes.start <= gpu.binding_bytes;
        fits.then(|| Self { chunk: chunk.clone(), address: base + bytes.start, bytes })
    }

    /// `Plane` of shaders/lib/launch.wesl. Addresses there wrap, so only the low 32 bits matter.
    pub fn params(&self, plane: &PlaneView) -> [u32; 4] {
        let batch_stride = if plane.shape.batch == 1 { 0 } else { plane.batch_stride };
        let last = self.bytes.end - self.bytes.start - 1;
        [plane.offset.wrapping_sub(self.address), plane.row_stride, batch_stride, last].map(|x| x as u32)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.chunk.is(&other.chunk) && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}
