//! What has been bound before. An engine makes the same calls on the same memory again and again.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::batch::Dispatch;
use super::memory::{Allocation, Chunk};
use super::script::Script;
use super::stream::WebGpuStream;
use crate::Result;
use crate::backend::{CastTask, MatmulTask, PlaneView, Stream, View};
use crate::cache::{Cache, lock};
use crate::format::{Clamp, Shape};

const GENERATION_SIZE: usize = 2048;

/// Each binding's chunk and bytes.
type Places = Vec<(u64, Range<u64>)>;

pub(super) struct Bound {
    pub groups: Cache<(wgpu::BindGroupLayout, Places), wgpu::BindGroup>,
    /// By whether they are held too, since such calls have workspaces of their own.
    scripts: Cache<(Call, bool), Arc<KeptScript>>,
}

/// It keeps no memory alive.
struct KeptScript {
    dispatches: Vec<Arc<Dispatch>>,
    chunks: Vec<Weak<Chunk>>,
}

/// All that a call's script depends on, as words that are quick to hash.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Call(Vec<u64>);

impl Call {
    /// The program fixes each operand's format and transposition.
    pub fn matmul(program: u64, task: &MatmulTask) -> Result<Self> {
        let MatmulTask { a, b, out, alpha, bias, addend } = *task;
        let [a, b] = [a, b].map(|View { codes, scale, shift, tensor_scale, .. }| {
            [Some(codes), scale.as_ref(), shift.as_ref(), tensor_scale.as_ref()]
        });
        Self::new(program, &[alpha], a.into_iter().chain(b).chain([Some(out), bias, addend]))
    }

    pub fn cast(program: u64, task: &CastTask) -> Result<Self> {
        let CastTask { x, grad, skip, table, clamp, row, row_scale, col, col_scale, dbias, amax } = task;
        let Clamp { limit, alpha } = *clamp;
        let optional = [grad, skip, table, row, row_scale, col, col_scale, dbias, amax].map(Option::as_ref);
        Self::new(program, &[limit, alpha], optional.into_iter().chain([Some(x)]))
    }

    fn new<'a>(program: u64, scalars: &[f32], planes: impl Iterator<Item = Option<&'a PlaneView>>) -> Result<Self> {
        let mut words = Vec::with_capacity(64);
        words.push(program);
        words.extend(scalars.iter().map(|scalar| u64::from(scalar.to_bits())));
        for (role, plane) in (0..).zip(planes) {
            let Some(plane @ &PlaneView { memory: _, element, shape, offset, row_stride, batch_stride }) = plane else {
                continue;
            };
            let Shape { batch, rows, cols } = shape;
            words.extend([role, Allocation::of(plane)?.id(), offset, row_stride, batch_stride]);
            words.extend([element as usize, batch, rows, cols].map(|word| word as u64));
        }
        Ok(Self(words))
    }
}

impl Bound {
    pub fn new() -> Self {
        Self { groups: Cache::new(GENERATION_SIZE), scripts: Cache::new(GENERATION_SIZE) }
    }

    /// Lets go of the buffer of a chunk that is being dropped.
    pub fn forget(&self, chunk: &Chunk) {
        self.groups.retain(|(_, places), _| places.iter().all(|(id, _)| *id != chunk.id));
        self.forget_stale_scripts();
    }

    fn forget_stale_scripts(&self) {
        self.scripts.retain(|_, kept| kept.chunks.iter().all(|chunk| chunk.strong_count() > 0));
    }
}

impl WebGpuStream {
    /// Records what `write` gives for `call`, or what it gave before.
    pub fn record_call<'a>(&self, call: Call, write: impl Fn() -> Result<Script<'a>>) -> Result<()> {
        let mut _alive = Vec::new();
        let kept = self.gpu.bound.scripts.get_or_make(&(call, self.is_held()), || {
            let Script { dispatches, chunks, .. } = write()?;
            let kept = KeptScript { dispatches, chunks: chunks.iter().map(Arc::downgrade).collect() };
            _alive = chunks;
            Ok(Arc::new(kept))
        })?;
        if let Some(chunks) = kept.chunks.iter().map(Weak::upgrade).collect() {
            return lock(&self.queue).record(&kept.dispatches, chunks);
        }
        // A larger workspace has replaced the one that it used.
        self.gpu.bound.forget_stale_scripts();
        write()?.record()
    }
}
