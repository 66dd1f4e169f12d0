//! Binding a call's passes to its memory, as dispatches that are ready to be recorded.

use std::sync::Arc;

use super::super::shader::Shader;
use super::batch::{Dispatch, bind};
use super::dispatch::{Binding, Params, Piece, Window};
use super::gpu::Pipeline;
use super::memory::Chunk;
use super::stream::WebGpuStream;
use crate::Result;
use crate::cache::lock;
use crate::error::error;

/// One shader over a whole job.
pub(super) struct Pass<'a> {
    pub pipeline: Arc<Pipeline>,
    pub pieces: Vec<Piece>,
    pub bindings: Vec<Binding<'a>>,
}

/// Dispatches that run in order. They may share workspace with any call's, so no other may come between them.
pub(super) struct Script<'a> {
    stream: &'a WebGpuStream,
    pub dispatches: Vec<Arc<Dispatch>>,
    /// Each one that they bind.
    pub chunks: Vec<Arc<Chunk>>,
}

impl<'a> Script<'a> {
    pub fn new(stream: &'a WebGpuStream) -> Self {
        Self { stream, dispatches: Vec::new(), chunks: Vec::new() }
    }

    pub fn then(mut self, pass: &Pass, arguments: &[u32]) -> Result<Self> {
        pass.pieces.iter().try_for_each(|piece| self.add_piece(pass, piece, arguments))?;
        Ok(self)
    }

    pub fn record(self) -> Result<()> {
        lock(&self.stream.queue).record(&self.dispatches, self.chunks)
    }

    fn add_piece(&mut self, Pass { pipeline, bindings, .. }: &Pass, piece: &Piece, arguments: &[u32]) -> Result<()> {
        let mut params = Params::new(piece, arguments);
        let mut windows = Vec::with_capacity(pipeline.slots.len());
        for ((name, _), plane) in pipeline.slots.iter().zip(&mut params.planes) {
            let binding = bindings.iter().find(|binding| binding.name == name);
            let found = binding.and_then(|binding| Some((binding, binding.window(&self.stream.gpu, piece)?)));
            let (binding, window) =
                found.ok_or_else(|| error!(Internal, "the shader's plane {name} can't be bound"))?;
            *plane = binding.params(&window);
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
            let neighbours = writable.map(|other| &windows[other]).filter(|other| other.chunk.raw == input.chunk.raw);
            match neighbours.map(|other| other.overlaps(input)).max() {
                Some(true) => windows[slot] = self.set_aside(slot, &windows[slot])?,
                Some(false) => shared |= 1 << slot,
                None => {}
            }
        }
        if shared == 0 { Ok(pipeline.clone()) } else { self.stream.gpu.sharing_pipeline(&pipeline.shader, shared) }
    }

    fn set_aside(&mut self, slot: usize, window: &Window) -> Result<Window> {
        let bytes = window.bytes.end - window.bytes.start;
        let spare = Window { chunk: self.stream.spare(slot, bytes)?, bytes: 0..bytes, address: window.address };
        let one_row = Piece { start: [0; 4], end: [1, 1, bytes, 0] };
        let mut params = Params::new(&one_row, &[]);
        params.planes[..2].fill([0, 0, 0, bytes as u32 - 1]);
        let copying = self.stream.gpu.pipeline(&Shader::CopyVectors)?;
        self.push(copying, vec![window.clone(), spare.clone()], &one_row, params)?;
        Ok(spare)
    }

    fn push(&mut self, pipeline: Arc<Pipeline>, windows: Vec<Window>, piece: &Piece, params: Params) -> Result<()> {
        let (gpu, layout) = (&*self.stream.gpu, &pipeline.layout);
        let places = windows.iter().map(|window| (window.chunk.id, window.bytes.clone())).collect();
        let bindings = gpu.bound.groups.get_or_make(&(layout.clone(), places), || {
            bind(gpu, layout, windows.iter().map(|window| (&window.chunk.raw, window.bytes.clone())))
        })?;
        let (workgroups, work) = (piece.workgroups(pipeline.grid), piece.in_whole_tiles(pipeline.grid).work());
        self.dispatches.push(Arc::new(Dispatch { pipeline, bindings, params, workgroups, work }));
        for Window { chunk, .. } in windows {
            if self.chunks.iter().all(|known| known.id != chunk.id) {
                self.chunks.push(chunk);
            }
        }
        Ok(())
    }
}
