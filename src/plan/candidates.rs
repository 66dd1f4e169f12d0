//! From the plans that a planner lists to the one that runs.

use std::cmp::{Ordering, Reverse};

use super::{Breach, Fields};

/// An op's plan, as pins see it.
pub(crate) trait Pinnable {
    type Pins: Fields;

    /// The value of each field that its family has.
    fn pins(&self) -> Self::Pins;

    /// What runs it, as the subject of a sentence.
    fn kernel(&self) -> &'static str;

    /// Why `pins` rule it out, if they do.
    fn honours(&self, pins: &Self::Pins) -> Result<(), String> {
        let Some(Breach { field, is_missing }) = pins.broken_by(&self.pins()) else { return Ok(()) };
        let field = Self::Pins::NAMES[field];
        Err(match is_missing {
            true => format!("{} has no field {field}", self.kernel()),
            false => format!("no kernel for this call has that {field}"),
        })
    }
}

/// A plan that was considered.
pub(crate) struct Candidate<P> {
    pub plan: P,
    /// The estimated time in microseconds, or why the plan can't run.
    pub verdict: Result<f64, String>,
}

impl<P> Candidate<P> {
    pub fn map<Q>(self, wrap: impl FnOnce(P) -> Q) -> Candidate<Q> {
        Candidate { plan: wrap(self.plan), verdict: self.verdict }
    }
}

/// Among the refused, the plan that honours more of the pins has the more telling reason.
#[derive(PartialEq, PartialOrd)]
enum Standing {
    Runs { precedence: u32, micros: f64 },
    Refused,
    BreaksPin { field: Reverse<usize>, is_missing: bool },
}

/// Refuses those that break a pin, and puts the quickest first and the refused last. A plan with a lower `precedence`
/// comes first, whatever the estimates.
pub(crate) fn rank<P: Pinnable>(
    candidates: Vec<Candidate<P>>,
    pins: &P::Pins,
    precedence: impl Fn(&P) -> u32,
) -> Vec<Candidate<P>> {
    let judged = |Candidate { plan, verdict }: Candidate<P>| {
        let standing = match (pins.broken_by(&plan.pins()), &verdict) {
            (Some(Breach { field, is_missing }), _) => Standing::BreaksPin { field: Reverse(field), is_missing },
            (None, Err(_)) => Standing::Refused,
            (None, &Ok(micros)) => Standing::Runs { precedence: precedence(&plan), micros },
        };
        (standing, Candidate { verdict: plan.honours(pins).and(verdict), plan })
    };
    let mut ranked: Vec<_> = candidates.into_iter().map(judged).collect();
    ranked.sort_by(|(first, _), (second, _)| first.partial_cmp(second).unwrap_or(Ordering::Equal));
    ranked.into_iter().map(|(_, candidate)| candidate).collect()
}

/// The first of `ranked`, or why it can't run.
pub(crate) fn best<P>(ranked: impl IntoIterator<Item = Candidate<P>>) -> Result<P, String> {
    let Candidate { plan, verdict } = ranked.into_iter().next().ok_or("no kernel has the fields that were set")?;
    verdict.map(|_| plan)
}

/// A rule that a plan must keep.
pub(crate) fn require(condition: bool, reason: impl FnOnce() -> String) -> Result<(), String> {
    if condition { Ok(()) } else { Err(reason()) }
}
