//! The conformance suite: one list of cases for every backend, judged by a plain f64 oracle.

mod act_order;
pub(super) mod attention;
mod batches;
mod block_scales;
mod bound;
mod case;
mod cast;
mod codes;
mod cpu;
mod data;
mod decoding;
mod experts;
mod faults;
mod hopper;
mod huge;
mod matrix;
mod norms;
mod oracle;
mod placement;
mod plans;
mod product;
mod products;
mod quantize;
mod shards;
#[cfg(not(target_family = "wasm"))]
mod streams;
mod targets;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use crate::hardware::Hardware;
use crate::plan::Pins;
use crate::{Device, ErrorKind};
use case::{Case, Cases, Stop};

/// How one case of the suite ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every result was right.
    Passed,
    /// The case could not run on this device, for this reason.
    Skipped(String),
    /// What was wrong, on one line.
    Failed(String),
}

/// One case of the suite, once it has run.
#[derive(Clone, Debug)]
pub struct CheckedCase {
    name: String,
    verdict: Verdict,
}

impl CheckedCase {
    /// The case's group, then what it varies, with slashes between.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it ended.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }
}

/// A call to [`Device::check`].
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Check<'a> {
    device: &'a Device,
    full: bool,
    seed: u64,
    text: String,
    threads: Option<usize>,
    shard: (usize, usize),
}

impl Device {
    /// The conformance suite, to run on this device. Its cases and their names may change in any release.
    ///
    /// ```
    /// use tilemul::tools::Verdict;
    /// use tilemul::{BackendKind, Device};
    /// let cases = Device::new(BackendKind::Cpu)?.check().matching("fault/empty").run(|_| ());
    /// assert!(cases.iter().all(|case| *case.verdict() == Verdict::Passed));
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn check(&self) -> Check<'_> {
        Check { device: self, full: false, seed: 0, text: String::new(), threads: None, shard: (1, 1) }
    }
}

impl Check<'_> {
    /// Whether to run every case, and not a sample. Some of them take 9 GB of the device's memory.
    pub fn full(self, full: bool) -> Self {
        Self { full, ..self }
    }

    /// Chooses the sample, the shapes and the data.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs only the cases with `text` in their names. They get the same data as in a whole run.
    pub fn matching(self, text: &str) -> Self {
        Self { text: text.into(), ..self }
    }

    /// How many cases [`Self::run`] runs at once. Unless set, one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Deals the cases into `count` shards and runs only shard `number`, counted from 1. Any other number runs none.
    pub fn shard(self, number: usize, count: usize) -> Self {
        Self { shard: (number, count), ..self }
    }

    /// How many cases a whole run has.
    pub fn count(&self) -> usize {
        self.cases().len()
    }

    /// Gives each case: to `progress` as it ends, and all of them at last.
    #[cfg(not(target_family = "wasm"))]
    pub fn run(self, progress: impl FnMut(&CheckedCase) + Send) -> Vec<CheckedCase> {
        use std::panic::{AssertUnwindSafe, catch_unwind};
        use std::sync::Mutex;
        use std::time::Instant;

        use crate::cache::lock;

        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let (huge, small): (Vec<_>, Vec<_>) = self.cases().into_iter().partition(|case| case.is_huge);
        let log = Mutex::new(Log::new(progress));
        for (cases, threads) in [(small, self.threads.unwrap_or_else(cores)), (huge, 1)] {
            let (queue, device, seed) = (Mutex::new(cases.iter()), self.device, self.seed);
            let next = || lock(&queue).next();
            let work = || {
                while let Some(case) = next() {
                    let (start, refusal) = (Instant::now(), lock(&log).refusal());
                    let run = AssertUnwindSafe(|| refusal.and_then(|()| pollster::block_on(case.run(device, seed))));
                    let outcome = catch_unwind(run).unwrap_or_else(|_| Err(Stop::Wrong("it panicked".into())));
                    tracing::debug!("{} took {:.2} s", case.name, start.elapsed().as_secs_f64());
                    lock(&log).record(case, outcome);
                }
            };
            spread(threads, work);
        }
        std::mem::take(&mut lock(&log).cases)
    }

    /// [`Self::run`], for a browser: one case at a time.
    pub async fn run_async(self, progress: impl FnMut(&CheckedCase)) -> Vec<CheckedCase> {
        let mut log = Log::new(progress);
        for case in self.cases() {
            let outcome = async { log.refusal().and(Ok(case.run(self.device, self.seed)))?.await }.await;
            log.record(&case, outcome);
        }
        log.cases
    }

    fn cases(&self) -> Vec<Case> {
        let wanted = |case: &Case| (self.full || case.in_sample) && case.name.contains(&self.text);
        let mut cases = all_cases(self.device.hardware(), *self.device.pins(), self.seed);
        cases.retain(wanted);
        // The groups take turns, so that a run that is cut short has tried some of each.
        let mut turns = HashMap::<String, usize>::new();
        let mut numbered: Vec<(usize, Case)> = Vec::new();
        for case in cases {
            let group = case.name.split('/').next().unwrap_or_default();
            numbered.push((*turns.entry(group.into()).and_modify(|turn| *turn += 1).or_default(), case));
        }
        numbered.sort_by_key(|(turn, _)| *turn);
        let (number, count) = self.shard;
        let dealt = numbered.into_iter().zip((1..=count).cycle());
        dealt.filter_map(|((_, case), shard)| (shard == number).then_some(case)).collect()
    }
}

fn all_cases(hardware: &Hardware, pins: Pins, seed: u64) -> Vec<Case> {
    let mut cases = Cases::new(hardware, pins, seed);
    for add in [
        quantize::add,
        codes::add,
        cast::add,
        norms::add,
        attention::add,
        decoding::add,
        products::add,
        plans::add,
        cpu::add,
        faults::add,
        act_order::add,
        shards::add,
        targets::add,
        batches::add,
        #[cfg(not(target_family = "wasm"))]
        streams::add,
        huge::add,
        experts::add,
        block_scales::add,
    ] {
        add(&mut cases);
    }
    cases.finish()
}

/// Runs `work` on this thread, and on as many more as can be started.
#[cfg(not(target_family = "wasm"))]
fn spread(threads: usize, work: impl Fn() + Sync) {
    std::thread::scope(|scope| {
        let _ = (1..threads).try_for_each(|_| std::thread::Builder::new().spawn_scoped(scope, &work).map(drop));
        work();
    });
}

struct Log<Progress> {
    progress: Progress,
    cases: Vec<CheckedCase>,
    is_device_lost: bool,
}

impl<Progress: FnMut(&CheckedCase)> Log<Progress> {
    fn new(progress: Progress) -> Self {
        Self { progress, cases: Vec::new(), is_device_lost: false }
    }

    /// Once the device is lost every case would fail, and bury the one that is to blame.
    fn refusal(&self) -> Result<(), Stop> {
        if self.is_device_lost { Err(Stop::Skipped("the device was lost".into())) } else { Ok(()) }
    }

    fn record(&mut self, case: &Case, outcome: Result<(), Stop>) {
        let verdict = match outcome {
            Ok(()) => Verdict::Passed,
            Err(Stop::Skipped(reason)) => Verdict::Skipped(reason),
            Err(Stop::Wrong(what)) => Verdict::Failed(what),
            Err(Stop::Error(error)) if case.is_huge && error.kind() == ErrorKind::OutOfMemory => {
                Verdict::Skipped(error.to_string())
            }
            Err(Stop::Error(error)) => {
                self.is_device_lost |= error.kind() == ErrorKind::DeviceLost;
                Verdict::Failed(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
            }
        };
        let checked = CheckedCase { name: case.name.clone(), verdict };
        (self.progress)(&checked);
        self.cases.push(checked);
    }
}
