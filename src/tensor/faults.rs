//! Bad indices and logits that a kernel finds in device memory, which the next read reports.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::{Device, Tensor};
use crate::backend::cpu::{Panel, Rows};
use crate::backend::{Memory, PlaneView};
use crate::cache::lock;
use crate::error::error;
use crate::{Element, Error, Result};

/// What was wrong. Kernels write these numbers.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Id = 1,
    MapEntry = 2,
    Offset = 3,
    Position = 4,
    TokenId = 5,
    /// The value is the row.
    Logits = 6,
}

impl Fault {
    /// What a kernel on the CPU does with a bad `value`. The record keeps the first.
    pub(crate) fn report_on_cpu(self, record: &PlaneView, value: i64, bound: u32) -> Result<()> {
        if Rows::new(record)?.code(0, 0, 0) != 0 {
            return Ok(());
        }
        let words: FaultRecord = [self as u32, value as u32, (value >> 32) as u32, bound, 1];
        Panel { batch: 0, rows: 0..1, cols: 0..words.len() }.store(record, &words)
    }
}

/// The fault or 0, the two words of the value, the bound that it broke, and a flag by which one thread claims the record.
type FaultRecord = [u32; 5];

/// A stream's record. It keeps the first fault since it was last read.
#[derive(Default)]
pub(super) struct Watch {
    record: OnceLock<PlaneView>,
    /// What the stream has written that is read through other streams.
    foreign_outputs: Mutex<Vec<Weak<dyn Memory>>>,
}

impl Watch {
    fn has_written(&self, memory: &Arc<dyn Memory>) -> bool {
        lock(&self.foreign_outputs).iter().any(|output| std::ptr::addr_eq(output.as_ptr(), Arc::as_ptr(memory)))
    }
}

fn describe([fault, low, high, bound, _]: FaultRecord) -> Error {
    let value = i64::from(high as i32) << 32 | i64::from(low);
    let is = |kind: Fault| fault == kind as u32;
    let routed = |reason: String| format!("a routed call was given {reason}");
    let message = match () {
        () if is(Fault::Id) => routed(format!("the expert id {value}, but ids lie in 0..{bound}")),
        () if is(Fault::MapEntry) => routed(format!("{value} in its expert map, which takes -1 or 0..{bound}")),
        () if is(Fault::TokenId) => format!("an embedding was given the id {value}, but ids lie in 0..{bound}"),
        () if is(Fault::Position) => format!("a call was given the position {value}, but positions lie in 0..{bound}"),
        () if is(Fault::Logits) => format!("row {value} of the logits can't be sampled: it has a NaN, or only -Inf"),
        () => routed(format!("the offset {value}, but offsets never fall and lie in 0..={bound}")),
    };
    error!(InvalidInput, "{message}")
}

impl Device {
    /// The record for the faults of a call that writes `output`.
    pub(crate) fn fault_record(&self, output: &Tensor) -> Result<&PlaneView> {
        let (watch, memory) = (&self.watch, &output.view.codes.memory);
        if !Arc::ptr_eq(watch, &output.device.watch) && !watch.has_written(memory) {
            let mut outputs = lock(&watch.foreign_outputs);
            outputs.retain(|output| output.strong_count() > 0);
            outputs.push(Arc::downgrade(memory));
        }
        if let Some(record) = watch.record.get() {
            return Ok(record);
        }
        let record = PlaneView::allocate(self.stream(), Element::I32, [1, FaultRecord::default().len()].into())?;
        record.memory.mark_internal();
        let mut watches = lock(self.watches());
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(watch));
        Ok(watch.record.get_or_init(|| record))
    }

    /// The bytes of `planes`, none of them empty. Or else, once, a fault of this stream or of one that wrote the first.
    pub(crate) async fn read_checked(&self, planes: &[&PlaneView]) -> Result<Vec<Vec<u8>>> {
        self.check_not_recording("read a tensor")?;
        let concerns = |watch: &Arc<Watch>| {
            Arc::ptr_eq(watch, &self.watch) || planes.first().is_some_and(|plane| watch.has_written(&plane.memory))
        };
        let watches: Vec<_> = lock(self.watches()).iter().filter_map(Weak::upgrade).filter(concerns).collect();
        let records = watches.iter().filter_map(|watch| watch.record.get());
        let all: Vec<_> = planes.iter().copied().chain(records).collect();
        let mut contents = if all.is_empty() { Vec::new() } else { self.stream().read_together(&all).await? };
        for (plane, bytes) in all[planes.len()..].iter().zip(contents.split_off(planes.len())) {
            let record: FaultRecord = bytemuck::pod_read_unaligned(&bytes);
            if record[0] != 0 {
                self.stream().write(plane, &[0; size_of::<FaultRecord>()])?;
                return Err(describe(record));
            }
        }
        Ok(contents)
    }
}
