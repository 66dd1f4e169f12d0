//! The worker threads.

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;
use crate::error::error;

/// A pool of our own, because every thread of the caller's may be waiting for its turn on the device.
fn pool() -> Result<&'static ThreadPool> {
    static POOL: LazyLock<Result<ThreadPool>> = LazyLock::new(|| {
        let pool = ThreadPoolBuilder::new().thread_name(|index| format!("tilemul-{index}")).build();
        pool.map_err(|reason| error!(Unavailable, "can't start threads: {reason}"))
    });
    POOL.as_ref().map_err(Clone::clone)
}

pub(super) fn count() -> Result<usize> {
    Ok(pool()?.current_num_threads())
}

/// Runs `work`, and any parallel iterator in it, on our threads.
pub(super) fn install(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let pool = pool()?;
    if rayon::current_thread_index().is_none() {
        return pool.install(work);
    }
    // A rayon worker takes other jobs while it waits, and one of them might wait for the turn that it holds.
    std::thread::scope(|scope| {
        let waiter = std::thread::Builder::new().spawn_scoped(scope, || pool.install(work));
        let waiter = waiter.map_err(|reason| error!(OutOfMemory, "can't start a thread: {reason}"))?;
        waiter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Calls `work` with each index below `count`, in parallel.
pub(super) fn for_each(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    if count <= 1 { (0..count).try_for_each(work) } else { install(|| (0..count).into_par_iter().try_for_each(&work)) }
}
