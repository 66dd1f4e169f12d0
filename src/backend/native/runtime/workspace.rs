//! The scratch memory that a stream's kernels share.

use std::sync::Arc;

use super::driver::Driver;
use super::memory::Allocation;
use super::order::Turn;
use crate::Result;
use crate::backend::{Allocator, Memory, PlaneView};
use crate::error::{ensure, error};

const ALIGNMENT: u64 = 256;
const GROWTH_STEP: u64 = 1 << 20;

/// Memory that is replaced when it is outgrown. What a graph has captured is kept.
pub(super) struct Growing<D: Driver>(Option<Arc<Allocation<D>>>);

impl<D: Driver> Growing<D> {
    /// The address of at least `bytes`, which are zeros if they are new.
    pub fn reserve(&mut self, turn: &Turn<D>, bytes: u64, joins_graph: bool) -> Result<u64> {
        let allocation = match &mut self.0 {
            Some(allocation) if allocation.bytes >= bytes => allocation,
            slot => {
                // Growing by half at least bounds all that is kept to twice the last size.
                let least = slot.as_ref().map_or(1, |outgrown| outgrown.bytes / 2 * 3);
                slot.insert(Arc::new(Allocation::zeroed(turn, bytes.max(least).next_multiple_of(GROWTH_STEP))?))
            }
        };
        if joins_graph {
            allocation.keep();
        }
        allocation.use_in(turn, true)
    }
}

enum Source<D: Driver> {
    Own(Growing<D>),
    Supplied(PlaneView),
    EachCall(Allocator),
}

pub(super) struct Workspace<D: Driver> {
    source: Source<D>,
    pub most_bytes: u64,
    /// Always ours, since kernels count on finding zeros there.
    pub counters: Growing<D>,
}

impl<D: Driver> Workspace<D> {
    pub fn new() -> Self {
        Self { source: Source::Own(Growing(None)), most_bytes: 0, counters: Growing(None) }
    }

    /// All that it has now.
    pub fn memories(&self) -> impl Iterator<Item = Arc<dyn Memory>> {
        let of = |growing: &Growing<D>| growing.0.clone().map(|allocation| allocation as Arc<dyn Memory>);
        let main = match &self.source {
            Source::Own(own) => of(own),
            Source::Supplied(plane) => Some(plane.memory.clone()),
            Source::EachCall(_) => None,
        };
        main.into_iter().chain(of(&self.counters))
    }

    /// Whether it lasts for only one call.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.source, Source::EachCall(_))
    }

    pub fn supply(&mut self, bytes: PlaneView) -> Result<()> {
        aligned(bytes.offset).map(|_| self.source = Source::Supplied(bytes))
    }

    pub fn take_from(&mut self, allocator: Allocator) {
        self.source = Source::EachCall(allocator);
    }

    /// The address of new memory from the caller's allocator, if there is one.
    pub fn borrow(&self, bytes: u64) -> Result<Option<u64>> {
        let Source::EachCall(allocator) = &self.source else { return Ok(None) };
        ask(allocator, bytes).map(Some)
    }

    pub fn reserve(&mut self, turn: &Turn<D>, bytes: u64, joins_graph: bool) -> Result<u64> {
        self.most_bytes = self.most_bytes.max(bytes);
        match &mut self.source {
            Source::Own(own) => own.reserve(turn, bytes, joins_graph),
            Source::EachCall(allocator) => ask(allocator, bytes),
            Source::Supplied(supplied) => {
                let room = supplied.row_bytes();
                ensure!(
                    bytes <= room,
                    OutOfMemory,
                    "the call needs {bytes} bytes of workspace, but {room} were supplied"
                );
                Allocation::use_plane(supplied, turn, true)
            }
        }
    }
}

fn ask(allocator: &Allocator, bytes: u64) -> Result<u64> {
    let refusal =
        || error!(OutOfMemory, "the call needs {bytes} bytes of workspace, which the allocator does not have");
    aligned(allocator(bytes.max(1)).ok_or_else(refusal)?)
}

fn aligned(address: u64) -> Result<u64> {
    ensure!(
        address.is_multiple_of(ALIGNMENT),
        InvalidInput,
        "a workspace starts on a multiple of {ALIGNMENT} bytes, and {address:#x} is none"
    );
    Ok(address)
}
