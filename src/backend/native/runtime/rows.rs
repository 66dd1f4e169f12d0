//! Copies between the host and a plane.

use crate::backend::PlaneView;

/// Evenly spaced rows of a plane, which one call to the driver can copy.
pub(in crate::backend) struct Rows {
    pub device: u64,
    pub(super) host: usize,
    pub count: usize,
    pub bytes: usize,
    pub pitch: usize,
}

impl Rows {
    /// All of `plane`, which starts at `address`, with each run's place among the plane's compact bytes.
    pub(super) fn of(plane: &PlaneView, address: u64) -> impl Iterator<Item = Self> {
        const MOST_PITCH: u64 = i32::MAX as u64;
        let (shape, bytes) = (plane.shape, plane.row_bytes() as usize);
        let base = address - plane.offset;
        let count = match () {
            () if plane.row_stride > MOST_PITCH => 1,
            () if plane.batch_stride == shape.rows as u64 * plane.row_stride => shape.batch * shape.rows,
            () => shape.rows,
        };
        (0..shape.batch * shape.rows).step_by(count.max(1)).map(move |first| {
            let device = base + plane.row_offset(first / shape.rows, first % shape.rows);
            Self { device, host: first * bytes, count, bytes, pitch: plane.row_stride as usize }
        })
    }

    pub fn is_contiguous(&self) -> bool {
        self.count == 1 || self.pitch == self.bytes
    }
}
