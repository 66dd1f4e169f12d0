//! The scratch memory that a stream's kernels share.

use super::driver::Driver;
use super::memory::Allocation;
use super::order::Turn;
use crate::Result;
use crate::backend::PlaneView;
use crate::error::ensure;

const ALIGNMENT: u64 = 256;
const GROWTH_STEP: u64 = 1 << 20;

/// Memory that is replaced when it is outgrown. What a graph has captured is kept.
pub(super) struct Growing<D: Driver>(Option<Allocation<D>>);

impl<D: Driver> Growing<D> {
    /// The address of at least `bytes`, which are zeros if they are new.
    pub fn reserve(&mut self, turn: &Turn<D>, bytes: u64, joins_graph: bool) -> Result<u64> {
        let allocation = match &mut self.0 {
            Some(allocation) if allocation.bytes >= bytes => allocation,
            slot => {
                // Growing by half at least bounds all that is kept to twice the last size.
                let least = slot.as_ref().map_or(1, |outgrown| outgrown.bytes / 2 * 3);
                slot.insert(Allocation::zeroed(turn, bytes.max(least).next_multiple_of(GROWTH_STEP))?)
            }
        };
        if joins_graph {
            allocation.keep();
        }
        allocation.use_in(turn, true)
    }
}

pub(super) struct Workspace<D: Driver> {
    own: Growing<D>,
    supplied: Option<PlaneView>,
    pub most_bytes: u64,
    /// Always ours, since kernels count on finding zeros there.
    pub counters: Growing<D>,
}

impl<D: Driver> Workspace<D> {
    pub fn new() -> Self {
        Self { own: Growing(None), supplied: None, most_bytes: 0, counters: Growing(None) }
    }

    pub fn supply(&mut self, bytes: PlaneView) -> Result<()> {
        let address = bytes.offset;
        ensure!(
            address.is_multiple_of(ALIGNMENT),
            InvalidInput,
            "a workspace starts on a multiple of {ALIGNMENT} bytes, and {address:#x} is none"
        );
        (self.own, self.supplied) = (Growing(None), Some(bytes));
        Ok(())
    }

    pub fn reserve(&mut self, turn: &Turn<D>, bytes: u64, joins_graph: bool) -> Result<u64> {
        self.most_bytes = self.most_bytes.max(bytes);
        let Some(supplied) = &self.supplied else { return self.own.reserve(turn, bytes, joins_graph) };
        let room = supplied.row_bytes();
        ensure!(bytes <= room, OutOfMemory, "the call needs {bytes} bytes of workspace, but {room} were supplied");
        Allocation::use_plane(supplied, turn, true)
    }
}
