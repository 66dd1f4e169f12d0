//! The host's cores. A call does its work before it returns.

pub(crate) mod codecs;
mod cores;
pub(crate) mod curves;
mod memory;
mod panel;
mod quantizer;
mod rows;
pub(crate) mod simd;
pub(crate) mod strips;
mod threads;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cores::Cores;
pub(crate) use cores::{for_each, instructions, threads, with_kept};
pub(crate) use panel::{Panel, Scales, blocks, decode_row, for_each_panel, panel_of, pieces};
pub(crate) use quantizer::{Quantizer, widen_ranges};
pub(crate) use rows::{Rows, RowsMut, copy};
use simd::InstructionSet;

use super::{
    AnyKernel, Backend, DeviceOptions, Foreign, Memory, Pending, PlaneView, Program, Recorder, Stream, Task, Usage,
    Value,
};
use crate::Result;
use crate::cache::lock;
use crate::error::ensure;
use crate::format::{Element, Shape};
use crate::hardware::{Architecture, Hardware};

/// Where it is not, a test of this keeps the CPU's code out of a page's download.
pub(crate) const IS_BUILT: bool = cfg!(any(not(target_family = "wasm"), feature = "wasm-cpu"));
const MOST_THREADS: usize = if cfg!(target_family = "wasm") { 1 } else { 1024 };

pub(super) fn open(options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
    super::select::open_among(1, options.index, |_| Ok(()))?;
    // This heeds the process's affinity and its cgroup's quota.
    let allowed = || std::thread::available_parallelism().map_or(1, |count| count.get().min(MOST_THREADS));
    let threads = options.threads.unwrap_or_else(allowed);
    ensure!((1..=MOST_THREADS).contains(&threads), InvalidInput, "it takes 1 to {MOST_THREADS} threads, not {threads}");
    let (set, instructions) = InstructionSet::choose(options.instruction_set.as_deref())?;
    let plural = if threads == 1 { "" } else { "s" };
    let name = format!("{} CPU, {set}, {threads} thread{plural}", std::env::consts::ARCH);
    let queue = Queue::new(threads, instructions);
    Ok(Arc::new(Cpu { hardware: Hardware { name, architecture: Architecture::Cpu }, queue }))
}

/// A plane of zeros, for a kernel's own use.
pub(crate) fn allocate(element: Element, shape: Shape) -> Result<PlaneView> {
    PlaneView::allocate(&Queue::new(1, InstructionSet::BASELINE), element, shape)
}

struct Cpu {
    hardware: Hardware,
    queue: Queue,
}

/// There is nothing to compile.
struct Nothing;

impl Program for Nothing {}

impl Backend for Cpu {
    fn hardware(&self) -> &Hardware {
        &self.hardware
    }

    fn driver(&self) -> String {
        "none".into()
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(self.queue.clone()))
    }

    fn import(&self, start: &Foreign, bytes: u64) -> Result<(Arc<dyn Memory>, u64)> {
        memory::Buffer::import(start, bytes)
    }

    fn compile(&self, _: &dyn AnyKernel) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(Nothing))
    }
}

/// Calls take turns, so that none sees another half done. Each uses every core anyway.
#[derive(Clone)]
struct Queue {
    cores: Arc<Mutex<Cores>>,
}

impl Queue {
    fn new(threads: usize, instructions: InstructionSet) -> Self {
        Self { cores: Arc::new(Mutex::new(Cores::new(threads, instructions))) }
    }
}

impl Stream for Queue {
    fn allocate(&self, rows: u64, pitch: u64) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(memory::Buffer::zeroed(rows.saturating_mul(pitch))?))
    }

    fn write(&self, plane: &PlaneView, bytes: &[u8]) -> Result<()> {
        lock(&self.cores).run(|| rows::write_compact(plane, bytes))
    }

    fn read<'a>(&'a self, plane: &'a PlaneView) -> Pending<'a, Vec<u8>> {
        Box::pin(async { lock(&self.cores).run(|| rows::read_compact(plane)) })
    }

    fn launch(&self, _: &dyn Program, task: &dyn Task) -> Result<()> {
        // Before the call writes any of its outputs.
        task.arguments().visit(&mut |value, usage| match (value, usage) {
            (Value::Plane(Some(plane)), Usage::Write) => RowsMut::new(plane).map(drop),
            (Value::Tensor(Some(view)), Usage::Write) => {
                view.planes().try_for_each(|plane| RowsMut::new(plane).map(drop))
            }
            _ => Ok(()),
        })?;
        lock(&self.cores).run(|| task.run_on_cpu())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self) -> Pending<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn time<'a>(&'a self, samples: usize, record: &'a dyn Recorder) -> Pending<'a, Vec<Duration>> {
        let sample = move |_| {
            let start = Instant::now();
            record().map(|()| start.elapsed())
        };
        Box::pin(async move { (0..samples).map(sample).collect() })
    }
}
