//! Timing calls on the device.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::cache::lock;
use crate::error::{ensure, error};
use crate::{BackendKind, Device, Result};

/// Calls rotate over this many bytes of inputs, so that they read memory and not a cache.
const ROTATION_BYTES: u64 = 300_000_000;
const MOST_INPUT_SETS: u64 = 48;
const MOST_SAMPLES: u128 = 15;
/// A device that is slow for the case gets fewer input sets and samples, to finish in about this time.
const PATIENCE: Duration = Duration::from_secs(3);
/// The host's share is timed over calls that keep the device busy for about this long.
const HOST_BURST: Duration = Duration::from_millis(20);
const MOST_HOST_CALLS: u128 = 200;

impl Device {
    /// The device's time for everything that `calls` records: the median of `samples` runs, after a warm-up.
    ///
    /// `calls` may be recorded once and replayed, so it should use `run_into`, and neither allocate nor read.
    pub fn time(&self, samples: usize, mut calls: impl FnMut() -> Result<()> + Send) -> Result<Duration> {
        ensure!((1..=1 << 20).contains(&samples), InvalidInput, "timing takes 1 to 2^20 samples, not {samples}");
        calls()?;
        self.synchronize()?;
        // The first replays run while the clocks are still rising.
        let discarded = samples / 5;
        let calls = Mutex::new(calls);
        let times = pollster::block_on(self.stream().time(discarded + samples, &|| lock(&calls)()))?;
        let mut times: Vec<Duration> = times.into_iter().skip(discarded).collect();
        times.sort();
        times.get(times.len() / 2).copied().ok_or_else(|| error!(Internal, "the backend timed nothing"))
    }
}

/// The wait for a call that has not been made before, with its planning and compiling.
pub(super) fn time_first_call<T>(device: &Device, call: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    device.synchronize()?;
    let start = Instant::now();
    let result = call()?;
    device.synchronize().map(|()| (start.elapsed(), result))
}

/// As many sets of inputs as defeat the caches, if calls are quick enough. `another` copies the first set.
/// The number is how many samples over all of them there is time for.
pub(super) fn rotation<Set: Send>(
    device: &Device,
    mut first: Set,
    input_bytes: u64,
    another: impl Fn(&Set) -> Result<Set>,
    call: impl Fn(&mut Set) -> Result<()> + Sync,
) -> Result<(Vec<Set>, usize)> {
    let once = device.time(1, || call(&mut first))?;
    let affordable_calls = PATIENCE.as_nanos() / once.as_nanos().max(1);
    let wanted = (ROTATION_BYTES / input_bytes + 1).clamp(2, MOST_INPUT_SETS);
    let count = (affordable_calls / 5).clamp(1, wanted.into());
    let mut sets = vec![first];
    for _ in 1..count {
        sets.push(another(&sets[0])?);
    }
    Ok((sets, (affordable_calls / count).clamp(3, MOST_SAMPLES) as usize))
}

/// The output for one more set of inputs. On WebGPU it is the first set's, since calls that share no buffer overlap.
pub(super) fn next_output<Out: Clone>(device: &Device, first: &Out, fresh: impl Fn() -> Result<Out>) -> Result<Out> {
    if device.backend() == BackendKind::WebGpu { Ok(first.clone()) } else { fresh() }
}

/// The times of one warm call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    device: Duration,
    host: Duration,
}

/// Times `call` over a [`rotation`] of inputs.
pub(super) fn time_rotating<Set: Send>(
    device: &Device,
    first: Set,
    input_bytes: u64,
    another: impl Fn(&Set) -> Result<Set>,
    call: impl Fn(&mut Set) -> Result<()> + Sync,
) -> Result<(Timing, Vec<Set>)> {
    let (mut sets, samples) = rotation(device, first, input_bytes, another, &call)?;
    let count = sets.len();
    let time = device.time(samples, || sets.iter_mut().try_for_each(&call))? / count as u32;

    // Few enough calls that no queue fills up and makes the host wait.
    let calls = (HOST_BURST.as_nanos() / time.as_nanos().max(1)).clamp(1, MOST_HOST_CALLS) as usize;
    let mut bursts = [Duration::ZERO; 3];
    for burst in &mut bursts {
        let start = Instant::now();
        (0..calls).try_for_each(|index| call(&mut sets[index % count]))?;
        device.flush()?;
        *burst = start.elapsed();
        device.synchronize()?;
    }
    bursts.sort();
    Ok((Timing { device: time, host: bursts[1] / calls as u32 }, sets))
}

/// The speed of a [`Case`](super::Case) whose result was right.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub(super) time: Timing,
    pub(super) first_call: Duration,
    pub(super) operations: u64,
    pub(super) bytes: u64,
    pub(super) plan: String,
}

impl Measurement {
    /// The median time of one call, with everything that it launches.
    pub fn time(&self) -> Duration {
        self.time.device
    }

    /// The host's time to record and submit one warm call, among many. On the CPU that is the whole call.
    pub fn host_time(&self) -> Duration {
        self.time.host
    }

    /// The wait for the first call, with whatever planning and compiling it needed.
    pub fn first_call_time(&self) -> Duration {
        self.first_call
    }

    /// 2·M·N·K for a matmul, 4·D for each key that a head attends to, and otherwise 0.
    pub fn operations(&self) -> u64 {
        self.operations
    }

    /// The least that a call can move: each input read once, and each output written once.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The plan that ran, for people to read.
    pub fn plan(&self) -> &str {
        &self.plan
    }
}
