//! What a native kernel can ask of its stream, for the length of one call.

use crate::Result;
use crate::backend::{Arguments, PlaneView, TensorMap};
use crate::error::error;
use crate::format::{Element, Shape};
use crate::hardware::Hardware;

/// The blocks of one launch, along one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    /// The kernel calls `wait_for_previous_kernel`, so it may start before that one ends.
    pub may_start_early: bool,
}

impl Grid {
    pub fn new(blocks: u64, threads: u32) -> Result<Self> {
        let too_many = |_| error!(Unsupported, "{blocks} blocks are more than one launch can hold");
        let blocks = i32::try_from(blocks).map_err(too_many)? as u32;
        Ok(Self { blocks, threads, shared_bytes: 0, may_start_early: false })
    }

    /// For a kernel that loops over its grid: about a thread for each of `items`.
    pub fn looping(items: u64) -> Self {
        const THREADS: u32 = 256;
        const MOST_BLOCKS: u64 = 1 << 20;
        let blocks = items.div_ceil(THREADS.into()).clamp(1, MOST_BLOCKS) as u32;
        Self { blocks, threads: THREADS, shared_bytes: 0, may_start_early: false }
    }

    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    pub fn starting_early(self) -> Self {
        Self { may_start_early: true, ..self }
    }
}

/// The boxes in which Hopper's copy engine moves a plane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TensorTiling {
    /// What a column is taken to be: 1, 2, 4 or 8 bytes.
    pub unit_bytes: u32,
    pub box_rows: u32,
    pub box_cols: u32,
    /// A box's rows are lines of 128 bytes, swizzled in shared memory.
    pub is_swizzled: bool,
    /// A load also brings the neighbour of each cache line into L2.
    pub reads_ahead: bool,
}

pub(crate) trait Queue {
    fn hardware(&self) -> &Hardware;

    /// One row of bytes that hold anything, and are this call's until it asks again.
    fn workspace_row(&mut self, bytes: u64) -> Result<PlaneView>;

    /// One row of 32-bit zeros, which every kernel leaves as zeros.
    fn counters(&mut self, count: u64) -> Result<PlaneView>;

    /// Sets all of a plane's span to zero.
    fn clear(&mut self, plane: &PlaneView) -> Result<()>;

    /// A map orders nothing, so the dispatch that takes it also takes its plane, unless that is in the workspace.
    fn tensor_map(&mut self, plane: &PlaneView, tiling: TensorTiling) -> Result<TensorMap>;

    /// Launches the function `entry`, whose one parameter is the struct that its source declares for `params`.
    fn dispatch(&mut self, entry: &'static str, grid: Grid, params: &dyn Arguments) -> Result<()>;
}

impl dyn Queue + '_ {
    /// Planes that hold anything, one after another in the workspace. Empty ones take no room, and come as `None`.
    pub fn workspace<const COUNT: usize>(
        &mut self,
        planes: [(Element, Shape); COUNT],
    ) -> Result<[Option<PlaneView>; COUNT]> {
        let row_stride = |element: Element, shape: Shape| element.bytes(shape.cols as u64).next_multiple_of(16);
        let bytes = |&(element, shape): &(_, Shape)| (shape.batch * shape.rows) as u64 * row_stride(element, shape);
        let total: u64 = planes.iter().map(bytes).sum();
        if total == 0 {
            return Ok([const { None }; COUNT]);
        }
        let room = self.workspace_row(total)?;
        let mut end = room.offset;
        Ok(planes.map(|plane @ (element, shape)| {
            let (offset, row_stride) = (end, row_stride(element, shape));
            let batch_stride = shape.rows as u64 * row_stride;
            end += bytes(&plane);
            (end > offset).then(|| PlaneView { element, shape, offset, row_stride, batch_stride, ..room.clone() })
        }))
    }
}
