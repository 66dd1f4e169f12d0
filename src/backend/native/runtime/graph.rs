//! Timing calls as a graph, which leaves the host's time out.

use std::ptr::null_mut;
use std::time::Duration;

use super::driver::{Driver, RELAXED_CAPTURE, Scoped};
use super::order::RawStream;
use crate::Result;

/// Captures the calls that `record` makes on `stream`, and times `samples` replays of them.
pub(super) fn time<D: Driver>(
    stream: &RawStream<D>,
    samples: usize,
    record: impl FnOnce() -> Result<()>,
) -> Result<Vec<Duration>> {
    let (handle, calls) = (stream.handle.0, stream.gpu.calls());
    // SAFETY: the stream is live, each object is made before it is used, and every replay is waited for.
    stream.gpu.enter(|| unsafe {
        let mut graph = Scoped(null_mut(), calls.destroy_graph);
        D::check((calls.begin_capture)(handle, RELAXED_CAPTURE))?;
        let recorded = record();
        recorded.and(D::check((calls.end_capture)(handle, &mut graph.0)))?;
        let mut replay = Scoped(null_mut(), calls.destroy_replay);
        D::check((calls.create_replay)(&mut replay.0, graph.0, 0))?;

        let [mut start, mut end] = [(); 2].map(|()| Scoped(null_mut(), calls.destroy_event));
        D::check((calls.create_event)(&mut start.0, 0))?;
        D::check((calls.create_event)(&mut end.0, 0))?;
        let sample = |_| {
            let mut millis = 0.0;
            D::check((calls.record_event)(start.0, handle))?;
            D::check((calls.launch_replay)(replay.0, handle))?;
            D::check((calls.record_event)(end.0, handle))?;
            D::check((calls.synchronize_event)(end.0))?;
            D::check((calls.millis_between)(&mut millis, start.0, end.0))?;
            Ok(Duration::from_nanos((f64::from(millis) * 1e6) as u64))
        };
        (0..samples).map(sample).collect()
    })
}
