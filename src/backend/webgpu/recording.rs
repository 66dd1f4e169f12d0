//! Binding a call's passes to its memory, as dispatches that are ready to be recorded.

use std::sync::Arc;

use super::batch::{Dispatch, bind};
use super::dispatch::{Params, Window};
use super::memory::Chunk;
use super::pipeline::Pipeline;
use super::stream::WebGpuStream;
use crate::Result;
use crate::backend::wgsl::{AnyShader, Binding, BindingLimits, Bindings, CopyShader, Piece, Script};
use crate::backend::{Arguments, NoArguments, PlaneView};
use crate::cache::lock;
use crate::error::error;
use crate::format::{Element, Shape};
use crate::hardware::Adapter;

/// Dispatches that run in order. They may share workspace with any call's, so no other may come between them.
pub(super) struct Recording<'a> {
    stream: &'a WebGpuStream,
    pub dispatches: Vec<Arc<Dispatch>>,
    /// Each one that they bind.
    pub chunks: Vec<Arc<Chunk>>,
    /// They count on memory that is new.
    pub runs_once: bool,
}

impl Script for Recording<'_> {
    fn adapter(&self) -> &Adapter {
        &self.stream.gpu.adapter
    }

    fn binding_limits(&self) -> BindingLimits {
        BindingLimits { bytes: self.stream.gpu.binding_bytes, alignment: self.stream.gpu.binding_alignment }
    }

    fn fits(&self, binding: &Binding, piece: &Piece) -> bool {
        Window::of(&self.stream.gpu, binding, piece).is_some()
    }

    fn collide(&self, bindings: [&Binding; 2], piece: &Piece) -> bool {
        let [first, second] = bindings.map(|binding| Window::of(&self.stream.gpu, binding, piece));
        first.zip(second).is_some_and(|(first, second)| first.overlaps(&second))
    }

    fn workspace(&mut self, index: usize, shape: Shape, group: usize) -> Result<PlaneView> {
        self.stream.workspaces()[index].grouped_rows(self.stream, shape, group)
    }

    fn zeros(&mut self, element: Element, shape: Shape) -> Result<PlaneView> {
        self.runs_once = true;
        PlaneView::allocate(self.stream, element, shape)
    }

    fn add(
        &mut self,
        shader: &dyn AnyShader,
        pieces: &[Piece],
        bindings: &Bindings,
        scalars: &dyn Arguments,
    ) -> Result<()> {
        let pipeline = self.stream.gpu.pipeline(shader)?;
        pieces.iter().try_for_each(|piece| self.add_piece(&pipeline, bindings, piece, Params::new(piece, scalars)?))
    }
}

impl<'a> Recording<'a> {
    /// The passes that `write` adds.
    pub fn of(stream: &'a WebGpuStream, write: impl FnOnce(&mut dyn Script) -> Result<()>) -> Result<Self> {
        let mut recording = Self { stream, dispatches: Vec::new(), chunks: Vec::new(), runs_once: false };
        write(&mut recording).map(|()| recording)
    }

    pub fn enqueue(self) -> Result<()> {
        lock(&self.stream.queue).record(&self.dispatches, self.chunks)
    }

    fn add_piece(
        &mut self,
        pipeline: &Arc<Pipeline>,
        bindings: &Bindings,
        piece: &Piece,
        mut params: Params,
    ) -> Result<()> {
        let mut windows = Vec::with_capacity(pipeline.module.slots.len());
        for (slot, plane) in pipeline.module.slots.iter().zip(&mut params.planes) {
            let binding = bindings.0.iter().find(|binding| binding.name == slot.name);
            let found = binding.and_then(|binding| Some((binding, Window::of(&self.stream.gpu, binding, piece)?)));
            let (binding, window) =
                found.ok_or_else(|| error!(Internal, "the shader's plane {} can't be bound", slot.name))?;
            *plane = window.params(binding.plane);
            windows.push(window);
        }
        let pipeline = self.resolve_sharing(pipeline, &mut windows)?;
        self.push(pipeline, windows, piece, params)
    }

    /// WebGPU lets one dispatch read a buffer that it writes only through writable bindings that don't overlap.
    /// So an input in an output's buffer is declared writable too, or failing that is copied.
    fn resolve_sharing(&mut self, pipeline: &Arc<Pipeline>, windows: &mut [Window]) -> Result<Arc<Pipeline>> {
        let mut shared = 0;
        for slot in (0..windows.len()).filter(|&slot| !pipeline.is_written(slot)) {
            let input = &windows[slot];
            let writable = (0..windows.len()).filter(|&other| pipeline.is_written(other) || shared >> other & 1 == 1);
            let neighbours = writable.map(|other| &windows[other]).filter(|other| other.chunk.is(&input.chunk));
            match neighbours.map(|other| other.overlaps(input)).max() {
                Some(true) => windows[slot] = self.set_aside(slot, &windows[slot])?,
                Some(false) => shared |= 1 << slot,
                None => {}
            }
        }
        if shared == 0 { Ok(pipeline.clone()) } else { pipeline.sharing(&self.stream.gpu, shared) }
    }

    fn set_aside(&mut self, slot: usize, window: &Window) -> Result<Window> {
        let bytes = window.bytes.end - window.bytes.start;
        let spare = Window { chunk: self.stream.spare(slot, bytes)?, bytes: 0..bytes, address: window.address };
        let one_row = Piece::whole([1, bytes as usize].into(), 0);
        let mut params = Params::new(&one_row, &NoArguments {})?;
        params.planes[..2].fill([0, 0, 0, bytes as u32 - 1]);
        let copying = self.stream.gpu.pipeline(&CopyShader::Vectors)?;
        self.push(copying, vec![window.clone(), spare.clone()], &one_row, params)?;
        Ok(spare)
    }

    fn push(&mut self, pipeline: Arc<Pipeline>, windows: Vec<Window>, piece: &Piece, params: Params) -> Result<()> {
        let (gpu, layout) = (&*self.stream.gpu, &pipeline.layout);
        let places = windows.iter().map(|window| (window.chunk.id, window.bytes.clone())).collect();
        let bindings = gpu.bound.groups.get_or_make(&(layout.clone(), places), || {
            bind(gpu, layout, windows.iter().map(|window| (&window.chunk.raw, window.bytes.clone())))
        })?;
        let (workgroups, work) =
            (piece.workgroups(pipeline.module.grid), piece.in_whole_tiles(pipeline.module.grid).work());
        let bytes = windows.iter().map(|window| window.bytes.end - window.bytes.start).sum();
        self.dispatches.push(Arc::new(Dispatch { pipeline, bindings, params, workgroups, work, bytes }));
        for Window { chunk, .. } in windows {
            if self.chunks.iter().all(|known| known.id != chunk.id) {
                self.chunks.push(chunk);
            }
        }
        Ok(())
    }
}
