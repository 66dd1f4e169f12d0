//! A stream, for the length of one task.

use super::driver::{Driver, Launch, Raw};
use super::graph::Footprint;
use super::memory::Allocation;
use super::module::Module;
use super::order::Turn;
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
    /// Where launches go: the turn's stream, or one that captures them for a recording.
    pub target: Raw,
    /// That of the recording.
    pub footprint: Option<&'a mut Footprint>,
}

impl<D: Driver> TaskQueue<'_, D> {
    /// A graph keeps the workspace that it was captured with, even once the stream has outgrown that.
    fn hold_workspace(&mut self) {
        if let Some(footprint) = &mut self.footprint {
            self.workspace.memories().for_each(|memory| footprint.add(&memory, true));
        }
    }
}

impl<D: Driver> Queue for TaskQueue<'_, D> {
    fn hardware(&self) -> &Hardware {
        &self.turn.stream.gpu.hardware
    }

    fn workspace_row(&mut self, bytes: u64) -> Result<PlaneView> {
        let address = self.workspace.reserve(self.turn, bytes, self.joins_graph)?;
        self.hold_workspace();
        Ok(self.turn.stream.gpu.row_at(address, bytes))
    }

    fn counters(&mut self, count: u64) -> Result<PlaneView> {
        let address = self.workspace.counters.reserve(self.turn, 4 * count, self.joins_graph)?;
        self.hold_workspace();
        Ok(self.turn.stream.gpu.row_at(address, 4 * count))
    }

    fn clear(&mut self, plane: &PlaneView) -> Result<()> {
        if let Some(footprint) = &mut self.footprint {
            footprint.add(&plane.memory, true);
        }
        let gpu = &self.turn.stream.gpu;
        let (address, span) = (Allocation::use_plane(plane, self.turn, true)?, plane.span());
        // SAFETY: the span lies within the plane's memory, which is freed only after this turn.
        D::check(unsafe { (gpu.calls().fill)(address, 0, (span.end - span.start) as usize, self.target) })
    }

    fn tensor_map(&mut self, plane: &PlaneView, tiling: TensorTiling) -> Result<TensorMap> {
        self.turn.stream.gpu.driver.tensor_map(plane, Allocation::<D>::address_of(plane)?, tiling)
    }

    fn dispatch(&mut self, entry: &'static str, grid: Grid, params: &dyn Arguments) -> Result<()> {
        let gpu = &self.turn.stream.gpu;
        let params = self.packer.pack(params, &mut |plane, usage| {
            if self.joins_graph {
                Allocation::<D>::keep_if_internal(plane);
            }
            if let Some(footprint) = &mut self.footprint {
                footprint.add(&plane.memory, usage == Usage::Write);
            }
            Allocation::use_plane(plane, self.turn, usage == Usage::Write)
        })?;
        let function = self.module.function(self.turn, entry, grid.shared_bytes, self.joins_graph)?;
        // SAFETY: the module's source declares this struct, whose planes lie within memory that outlives this turn.
        unsafe { gpu.driver.launch(self.target, function, &Launch { grid, params }) }
    }
}
