//! The threads and the vector instructions of the device whose call this thread is working on.

use std::any::Any;
use std::cell::{Cell, RefCell};

use super::simd::InstructionSet;
use super::threads::Pool;
use crate::Result;
use crate::cache::Shared;

thread_local! {
    /// Only a call's own thread has it, and not during a job, so loops within a job are serial.
    static POOL: Cell<Option<Pool>> = const { Cell::new(None) };
    static THREADS: Cell<usize> = const { Cell::new(1) };
    static INSTRUCTIONS: Cell<InstructionSet> = const { Cell::new(InstructionSet::BASELINE) };
    /// A worker's ends with it. A call's own thread has the device's, so that nothing outlives the device.
    static KEPT: RefCell<Vec<Box<dyn Kept>>> = const { RefCell::new(Vec::new()) };
}

/// Room that a kernel uses again in later calls.
pub(crate) trait Kept: Any + Shared {}
impl<T: Any + Shared> Kept for T {}

pub(super) struct Cores {
    /// It is away during a call, and a panic drops it.
    pool: Option<Pool>,
    threads: usize,
    instructions: InstructionSet,
    kept: Vec<Box<dyn Kept>>,
}

impl Cores {
    pub fn new(threads: usize, instructions: InstructionSet) -> Self {
        Self { pool: None, threads, instructions, kept: Vec::new() }
    }

    /// Lends them to `call`.
    pub fn run<T>(&mut self, call: impl FnOnce() -> T) -> T {
        POOL.set(self.pool.take().or_else(|| Some(Pool::new(self.threads))));
        THREADS.set(self.threads);
        INSTRUCTIONS.set(self.instructions);
        KEPT.set(std::mem::take(&mut self.kept));
        let result = call();
        (self.pool, self.kept) = (POOL.take(), KEPT.take());
        result
    }
}

/// Calls `work` with this thread's `T`, as its last use on this device left it.
pub(crate) fn with_kept<T: Kept + Default, R>(work: impl FnOnce(&mut T) -> R) -> R {
    let earlier = KEPT.with_borrow_mut(|all| {
        let index = all.iter().position(|kept| (&**kept as &dyn Any).is::<T>())?;
        (all.swap_remove(index) as Box<dyn Any>).downcast().ok()
    });
    let mut kept: Box<T> = earlier.unwrap_or_default();
    let result = work(&mut kept);
    KEPT.with_borrow_mut(|all| all.push(kept));
    result
}

pub(crate) fn instructions() -> InstructionSet {
    INSTRUCTIONS.get()
}

/// How many threads [`for_each`] has. A result must not depend on it.
pub(crate) fn threads() -> usize {
    THREADS.get()
}

/// Calls `work` with each index below `jobs`, in parallel. A thread tends to get consecutive ones.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn for_each(jobs: usize, work: impl Fn(usize) -> Result<()> + Shared) -> Result<()> {
    let Some(mut pool) = POOL.take() else { return (0..jobs).try_for_each(work) };
    let instructions = instructions();
    let result = pool.for_each(jobs, move || INSTRUCTIONS.set(instructions), &work);
    POOL.set(Some(pool));
    result
}

#[cfg(target_family = "wasm")]
pub(crate) fn for_each(jobs: usize, work: impl Fn(usize) -> Result<()> + Shared) -> Result<()> {
    (0..jobs).try_for_each(work)
}
