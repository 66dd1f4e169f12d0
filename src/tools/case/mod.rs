//! Cases: a call written as text, which can be planned for any hardware and timed on a device.

mod attention;
mod cast;
mod copy;
mod data;
mod experts;
mod matmul;
mod report;
mod timing;
mod tune;

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use experts::ExpertsCase;
use report::Explanation;
pub use report::Report;
pub use timing::Measurement;
pub use tune::Tuning;

use crate::backend::AnyKernel;
use crate::error::{ensure, error};
use crate::ops::pin;
use crate::plan::Pins;
use crate::{BackendKind, Device, Error, Format, Hardware, Plan, Result};

/// What each kind of case knows of itself.
trait Work {
    /// Takes an option such as `trans-b` or `out-type=f32`. False if it is not for this kind of case.
    fn set(&mut self, name: &str, value: Option<&str>) -> Result<bool>;

    /// Checks what no one option can break, once all are set.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    fn report(&self, hardware: &Hardware, pins: &Pins) -> Result<Explanation>;

    fn kernel(&self, hardware: &Hardware, pins: &Pins) -> Result<Box<dyn AnyKernel>>;

    fn measure(&self, device: &Device) -> Result<Measurement>;

    fn tune(&self, _: &Device, _deadline: Instant, _: tune::Progress) -> Result<Tuning> {
        Err(error!(Unsupported, "only a matmul has plans to tune"))
    }
}

/// Every option that is not a field of a plan.
const FLAGS: &[&str] = &[
    "trans-a",
    "trans-b",
    "f16-sums",
    "unprepared",
    "act-order",
    "round-a",
    "out-type",
    "in-type",
    "format",
    "rule",
    "interleaved",
    "swizzle",
    "experts",
    "top",
    "gated",
    "combined",
    "sliding",
    "capacity",
];

/// A call to plan or to time.
///
/// | text | call |
/// |---|---|
/// | `A:B:MxNxK` | a matmul of two formats, with B prepared |
/// | `moe:A:B:TxHxI,experts=E,top=k` | a SwiGLU layer of experts of width I, from given ids and weights |
/// | `routed:A:B:TxNxK,experts=E,top=k` | one routed matmul, with its sort. It may be `gated` or `combined` |
/// | `OP:AXES:RxC` | a cast of bf16 to mxfp8. `+dbias` and `+amax` may follow the op |
/// | `attention:Q:CACHE:TxHxKVxDxKEYS` | the last T of KEYS tokens, with H heads of D values over KV heads of keys |
/// | `copy`, `copy:MIB` | a kernel that reads 1 GiB, or so many MiB, and writes as much |
///
/// Options follow, after commas: `FIELD=VALUE` pins a field of the plan, and a matmul takes `trans-a`, `trans-b`,
/// `f16-sums`, `unprepared`, `act-order`, `round-a=TYPE` and `out-type=TYPE`. A cast takes `in-type=TYPE`,
/// `format=FORMAT`, `rule=RULE`, `interleaved` and `swizzle`. Attention takes `sliding=KEYS` and `capacity=KEYS`.
///
/// ```
/// use tilemul::tools::Case;
/// use tilemul::Hardware;
/// let case: Case = "bf16:int4-g128:16x8192x8192,out-type=f32".parse()?;
/// println!("{}", case.report(&Hardware::named("h100")?)?);
/// # Ok::<(), tilemul::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    call: String,
    options: Vec<String>,
}

impl Case {
    /// Puts `option` before the case's own, which override it. A flag for another kind of case is left out.
    pub fn with_default(mut self, option: &str) -> Result<Self> {
        let (name, value) = split_option(option);
        if !FLAGS.contains(&name) || parse_call(&self.call)?.set(name, value)? {
            self.options.insert(0, option.into());
        }
        self.work(Pins::default())?;
        Ok(self)
    }

    /// The plan for `hardware`, and why it was chosen.
    pub fn report(&self, hardware: &Hardware) -> Result<Report> {
        let (work, pins) = self.work(Pins::default())?;
        Ok(Report(Explanation {
            case: self.to_string(),
            device: hardware.name().into(),
            ..work.report(hardware, &pins)?
        }))
    }

    /// The source of the kernel that `hardware` would run. It may change in any release.
    pub fn kernel_source(&self, hardware: &Hardware) -> Result<String> {
        let (work, pins) = self.work(Pins::default())?;
        work.kernel(hardware, &pins)?.text(hardware)
    }

    /// Runs the call on random data, checks the result, and times it. A wrong result is an error.
    pub fn measure(&self, device: &Device) -> Result<Measurement> {
        let (work, pins) = self.work(*device.pins())?;
        work.measure(&device.with_pins(pins))
    }

    /// Checks and times the planner's most promising plans, for about `budget`, and keeps the fastest.
    ///
    /// This device then uses it, as do later runs with the same GPU, driver and version of tilemul, for matmuls with
    /// these operands, N and K, and an M up to the same power of two. `progress` hears of each plan that is tried.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// let (device, case) = (tilemul::Device::best()?, "f16:int4-g128:16x8192x8192".parse::<tilemul::tools::Case>()?);
    /// let tuning = case.tune(&device, Duration::from_secs(10), |plan, time| println!("{time:?}: {plan}"))?;
    /// println!("{:?}, down from {:?}", tuning.time(), tuning.untuned_time());
    /// # Ok::<(), tilemul::Error>(())
    /// ```
    pub fn tune(
        &self,
        device: &Device,
        budget: Duration,
        mut progress: impl FnMut(&Plan, Result<Duration, &Error>),
    ) -> Result<Tuning> {
        ensure!(device.backend() != BackendKind::Cpu, Unsupported, "the CPU backend has one plan, so nothing to tune");
        let deadline = Instant::now() + budget.min(Duration::from_secs(u32::MAX.into()));
        let (work, pins) = self.work(*device.pins())?;
        work.tune(&device.with_pins(pins), deadline, &mut |plan, outcome| progress(&Plan(*plan), outcome))
    }

    /// The call with its options applied, and `pins` with the case's own added.
    fn work(&self, mut pins: Pins) -> Result<(Box<dyn Work>, Pins)> {
        let mut work = parse_call(&self.call)?;
        for option in &self.options {
            match split_option(option) {
                (name, value) if FLAGS.contains(&name) => {
                    ensure!(work.set(name, value)?, InvalidInput, "{option} is no option for {}", self.call);
                }
                (field, Some(value)) => pins = pin(pins, field, value)?,
                (name, None) => {
                    let flags = FLAGS.join(", ");
                    return Err(error!(InvalidInput, "unknown option {name:?}: write FIELD=VALUE, or one of {flags}"));
                }
            }
        }
        work.validate().map(|()| (work, pins))
    }
}

fn split_option(option: &str) -> (&str, Option<&str>) {
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

fn parse_call(call: &str) -> Result<Box<dyn Work>> {
    let parts: Vec<&str> = call.split(':').collect();
    let extents = parts.last().and_then(|last| last.split('x').map(|extent| extent.parse().ok()).collect());
    let extents: Vec<usize> = extents.unwrap_or_default();
    ensure!(!extents.contains(&0), InvalidInput, "{call} has a size of 0, which leaves nothing to plan or time");
    match (&parts[..], &extents[..]) {
        (["copy"], _) => Ok(Box::new(copy::CopyCase::new(1024)?)),
        (["copy", _], &[mebibytes]) => Ok(Box::new(copy::CopyCase::new(mebibytes)?)),
        (["attention", queries, cache, _], &[t, h, kv, d, keys]) => {
            Ok(Box::new(attention::AttentionCase::new(queries.parse()?, cache.parse()?, [t, h, kv, d, keys])))
        }
        (["moe", a, b, _], &[t, h, i]) => Ok(Box::new(ExpertsCase::layer(a.parse()?, b.parse()?, [t, h, i]))),
        (["routed", a, b, _], &[t, n, k]) => Ok(Box::new(ExpertsCase::routed(a.parse()?, b.parse()?, [t, n, k]))),
        ([a, b, _], &[m, n, k]) => Ok(Box::new(matmul::MatmulCase::new(a.parse()?, b.parse()?, [m, n, k])?)),
        ([op, axes, _], &[rows, cols]) if axes.parse::<Format>().is_err() => {
            Ok(Box::new(cast::CastCase::new(op, axes.parse()?, [rows, cols])?))
        }
        _ => Err(error!(
            InvalidInput,
            "{call:?} is no case: write A:B:MxNxK, as in bf16:int4-g128:16x8192x8192, \
             moe:A:B:TxHxI,experts=E,top=k, OP:AXES:RxC, as in gelu:both:32768x7168, \
             attention:Q:CACHE:TxHxKVxDxKEYS, or copy"
        )),
    }
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',').map(|part| part.trim().to_owned());
        let case = Self { call: parts.next().unwrap_or_default(), options: parts.collect() };
        case.work(Pins::default())?;
        Ok(case)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.options.iter().fold(self.call.clone(), |text, option| text + "," + option))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_case_says_what_is_wrong() {
        for (text, cause) in [
            ("", "is no case"),
            ("bf16:bf16:4x4", "is no case"),
            ("bf16:fp9:4x4x4", "unknown format"),
            ("bf16:bf16:0x4x4", "a size of 0"),
            ("bf16:bf16:4x4x99999999999", "longer than the limit"),
            ("bf16:bf16:4x4x4,f16-sums", "f16 sums are for f16 x f16"),
            ("bf16:bf16:4x4x4,out-type=i32", "only int8 x int8"),
            ("bf16:bf16:4x4x4,stages=many", "expected a number"),
            ("bf16:bf16:4x4x4,fast", "unknown option"),
            ("tanh:row:4x4", "unknown op"),
            ("gelu:diagonal:4x4", "unknown axes"),
            ("gelu+sum:row:4x4", "+dbias and +amax"),
            ("swiglu:row:4x5", "needs an even width"),
            ("none:row:4x4,format=int8-row,swizzle", "for mxfp8 only"),
            ("none:row:4x4,in-type=int8", "reads f32, f16 or bf16"),
            ("moe:bf16:bf16:4x4x4,experts=8", "as in experts=128,top=8"),
            ("moe:bf16:bf16:4x4x4,experts=2,top=3", "can't have 3 of 2 experts"),
            ("moe:bf16:bf16:4x4x4,experts=2000,top=1", "past the limit of 1024"),
            ("moe:bf16:bf16:9999999x4x4,experts=2,top=1", "routes are past the limit"),
            ("moe:bf16:bf16:4x4x4,experts=2,top=1,gated", "no option for moe"),
            ("routed:bf16:bf16:4x5x4,experts=2,top=1,gated", "needs an even N"),
            ("routed:bf16:bf16:4x4x4,experts=2,top=1,out-type=mxfp8", "out-type is f32"),
            ("attention:f16:int4-g32:1x4x2x64x9", "a KV cache is f16"),
            ("attention:f16:f16:1x4x3x64x9", "no multiple of 3"),
            ("attention:f16:f16:1x4x2x64x9,capacity=8", "at most the capacity"),
            ("attention:f16:f16:1x4x2x64x9,sliding=0", "takes a number of keys"),
            ("copy,trans-a", "no option for copy"),
        ] {
            let error = text.parse::<Case>().expect_err(text).to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_case_overrides_its_defaults() -> Result<()> {
        let case = "f16:f16:8x8x8,stages=2".parse::<Case>()?.with_default("stages=3")?.with_default("trans-b")?;
        assert_eq!(case.to_string(), "f16:f16:8x8x8,trans-b,stages=3,stages=2");
        assert_eq!(case.work(Pins::default())?.1.read::<crate::ops::matmul::plan::MatmulPins>().stages, Some(2));
        assert_eq!("copy".parse::<Case>()?.with_default("trans-b")?.to_string(), "copy");
        Ok(())
    }

    #[test]
    fn every_kind_of_case_is_checked_and_timed() -> Result<()> {
        let device = Device::new(BackendKind::Cpu)?;
        for (text, operations, bytes) in [
            ("copy:1", 0, 2 << 20),
            ("dswiglu+dbias:both:160x64,swizzle", 0, 160 * (128 + 64) + 2 * (160 * 64 + 1024) + 128),
            ("gelu+amax:row:2x130,in-type=f32,format=e4m3-g128", 0, 2 * (520 + 130 + 8) + 4),
            ("f32:f16:3x5x7,trans-a,trans-b,unprepared", 210, 3 * 7 * 4 + 5 * 7 * 2 + 3 * 5 * 4),
            ("moe:f16:f32:1x8x3,experts=4,top=2", 2 * 2 * 72, 2 * 72 * 4 + 16 + 8 + 8 + 16),
            ("routed:f32:int8-row:2x4x8,experts=3,top=3,combined", 2 * 6 * 32, 3 * 48 + 6 * 32 + 24 + 24 + 32),
            ("routed:bf16:f16:1x64x8,experts=2,top=1,gated,out-type=mxfp8", 1024, 1024 + 16 + 4 + 33),
            ("attention:f32:int8-row:2x4x2x8x9,sliding=3,capacity=20", 4 * 6 * 32, 2 * 2 * 4 * 12 + 2 * 256),
            ("int8:int8:2x4x8", 128, 16 + 32 + 32),
            ("bf16:int4-g32-zp:1x2x64,out-type=f32", 256, 128 + (64 + 8 + 4) + 8),
            ("nvfp4:e4m3-128x128:1x1x16,trans-b", 32, (8 + 1 + 4) + (16 + 4) + 2),
        ] {
            let measurement = text.parse::<Case>()?.measure(&device)?;
            assert_eq!((measurement.operations(), measurement.bytes()), (operations, bytes), "{text}");
            assert!(!measurement.time().is_zero());
        }
        Ok(())
    }
}
