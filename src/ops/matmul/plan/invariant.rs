//! Plans under which a row's result has the same bits, whatever rows it is multiplied with.
//!
//! Bits follow from the order of the sums along K. So K is never split, and one reference plan fixes that order.

use super::{Family, MatmulPins, Plan, Problem, Scales, hopper, ranked};
use crate::hardware::{Architecture, Hardware};
use crate::plan::Candidate;

/// Between decode and prefill, so that the reference plan is not hopeless at either.
const REFERENCE_ROWS: usize = 64;

pub(super) fn candidates(hardware: &Hardware, problem: &Problem, pins: &MatmulPins) -> Vec<Candidate<Plan>> {
    let can_split = !matches!(hardware.architecture, Architecture::Cpu);
    let pins = MatmulPins { split_k: can_split.then_some(1), ..*pins };
    let mut references = ranked(hardware, &Problem { batch: 1, m: REFERENCE_ROWS, ..*problem }, &pins);
    let order = |plan: &Plan| match plan {
        Plan::Persistent(plan) => hopper::summation_order(&problem.signature, plan),
        _ => None,
    };
    let serves_every_m = |Candidate { plan, verdict }: &Candidate<Plan>| {
        plan.family() != Family::Persistent || verdict.is_err() || order(plan).is_some()
    };
    references.retain(serves_every_m);
    // Scaling long groups' sums costs prefill a quarter, where folding the scales would cost decode a third.
    let scales_long_groups = |plan: &Plan| matches!(order(plan), Some((_, Scales::Accumulator, 128..)));
    if references.first().is_some_and(|best| order(&best.plan).is_some_and(|(element, ..)| element.bits() == 16)) {
        references.sort_by_key(|reference| !(reference.verdict.is_ok() && scales_long_groups(&reference.plan)));
    }
    references.truncate(1);
    for reference in &mut references {
        if problem.signature.a.transposed {
            reference.verdict = Err("the batch-invariant mode takes no transposed A".into());
        }
    }
    match references[..] {
        [Candidate { plan: plan @ Plan::Persistent(_), verdict: Ok(_) }] => {
            let mut candidates = ranked(hardware, problem, &MatmulPins { family: Some(Family::Persistent), ..pins });
            candidates.retain(|other| other.verdict.is_ok() && order(&other.plan) == order(&plan));
            candidates
        }
        _ => references,
    }
}
