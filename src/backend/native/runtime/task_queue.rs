//! A stream, for the length of one task.

use super::driver::{Driver, Launch};
use super::memory::Allocation;
use super::module::Module;
use super::order::{RawStream, Turn};
use super::workspace::Workspace;
use crate::Result;
use crate::backend::native::params::Packer;
use crate::backend::native::{Grid, Queue, TensorTiling};
use crate::backend::{Arguments, PlaneView, TensorMap, Usage};
use crate::hardware::Hardware;

pub(super) struct TaskQueue<'a, D: Driver> {
    pub turn: &'a Turn<'a, D>,
    pub module: &'a Module<D>,
    pub workspace: &'a mut Workspace<D>,
    pub packer: &'a mut Packer,
    /// The caller is capturing a graph, and may replay it at any later time.
    pub joins_graph: bool,
}

impl<D: Driver> Queue for TaskQueue<'_, D> {
    fn hardware(&self) -> &Hardware {
        &self.turn.stream.gpu.hardware
    }

    fn workspace_row(&mut self, bytes: u64) -> Result<PlaneView> {
        let address = self.workspace.reserve(self.turn, bytes, self.joins_graph)?;
        Ok(self.turn.stream.gpu.row_at(address, bytes))
    }

    fn counters(&mut self, count: u64) -> Result<PlaneView> {
        let address = self.workspace.counters.reserve(self.turn, 4 * count, self.joins_graph)?;
        Ok(self.turn.stream.gpu.row_at(address, 4 * count))
    }

    fn clear(&mut self, plane: &PlaneView) -> Result<()> {
        let RawStream { gpu, handle, .. } = &**self.turn.stream;
        let (address, span) = (Allocation::use_plane(plane, self.turn, true)?, plane.span());
        // SAFETY: the span lies within the plane's memory, which is freed only after this turn.
        D::check(unsafe { (gpu.calls().fill)(address, 0, (span.end - span.start) as usize, handle.0) })
    }

    fn tensor_map(&mut self, plane: &PlaneView, tiling: TensorTiling) -> Result<TensorMap> {
        self.turn.stream.gpu.driver.tensor_map(plane, Allocation::<D>::address_of(plane)?, tiling)
    }

    fn dispatch(&mut self, entry: &'static str, grid: Grid, params: &dyn Arguments) -> Result<()> {
        let RawStream { gpu, handle, .. } = &**self.turn.stream;
        let params = self.packer.pack(params, &mut |plane, usage| {
            if self.joins_graph {
                Allocation::<D>::keep_if_internal(plane);
            }
            Allocation::use_plane(plane, self.turn, usage == Usage::Write)
        })?;
        let function = self.module.function(self.turn, entry, grid.shared_bytes, self.joins_graph)?;
        // SAFETY: the module's source declares this struct, whose planes lie within memory that outlives this turn.
        unsafe { gpu.driver.launch(handle.0, function, &Launch { grid, params }) }
    }
}
