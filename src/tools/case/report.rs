//! What the planner chose, and why.

use std::fmt;

use serde::{Serialize, Serializer};

/// The most runners-up, and the most reasons for refusal, that a report lists.
const LISTED: usize = 6;

/// A plan's fields, as pins spell them.
pub(super) type Fields = Vec<(String, String)>;

/// A plan, and its estimated microseconds or why it can't run.
pub(super) struct Considered {
    pub fields: Fields,
    pub verdict: Result<f64, String>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct RunnerUp {
    estimated_micros: f64,
    /// The fields in which it differs from the plan.
    differs: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Refusal {
    reason: String,
    plans: usize,
    /// How the first of them differs from the plan.
    example: String,
}

/// The plan for a [`Case`](super::Case), why it won, and what else was considered.
///
/// It prints for people to read, and may change in any release.
#[derive(Clone, Debug)]
pub struct Report(pub(super) Explanation);

impl Report {
    /// The same, as a JSON object.
    pub fn to_json(&self) -> String {
        serde_json::json!(self.0).to_string()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Explanation {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) case: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) device: String,
    #[serde(serialize_with = "as_map")]
    pub(super) plan: Fields,
    pub(super) path: String,
    pub(super) why: String,
    pub(super) estimated_micros: Option<f64>,
    pub(super) runners_up: Vec<RunnerUp>,
    pub(super) refused: Vec<Refusal>,
    /// The second matmul of a layer of experts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) down: Option<Box<Explanation>>,
}

/// Counts are numbers, and the rest is text.
fn as_map<S: Serializer>(fields: &Fields, serializer: S) -> Result<S::Ok, S::Error> {
    let value = |text: &str| text.parse::<u32>().map_or_else(|_| text.into(), serde_json::Value::from);
    serializer.collect_map(fields.iter().map(|(name, text)| (name, value(text))))
}

impl Explanation {
    pub(super) fn without_choice(path: impl Into<String>, plan: Fields) -> Self {
        Self { plan, path: path.into(), why: "it is the only kernel for this call".into(), ..Self::default() }
    }

    /// `considered` is in the planner's order, with the winner first.
    pub(super) fn of_choice(path: String, considered: Vec<Considered>) -> Self {
        let total = considered.len();
        let mut considered = considered.into_iter();
        let Some(winner) = considered.next() else { return Self::default() };
        let (mut runners_up, mut refused) = (Vec::new(), Vec::<Refusal>::new());
        for Considered { fields, verdict } in considered {
            let changed = fields.iter().filter(|field| !winner.fields.contains(field));
            let differs = changed.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",");
            match verdict {
                Ok(estimated_micros) => runners_up.push(RunnerUp { estimated_micros, differs }),
                Err(reason) => match refused.iter_mut().find(|refusal| refusal.reason == reason) {
                    Some(refusal) => refusal.plans += 1,
                    None => refused.push(Refusal { reason, plans: 1, example: differs }),
                },
            }
        }
        let why = match (runners_up.len() + 1, winner.verdict.as_ref()) {
            (2.., Ok(micros)) => format!(
                "its estimate of {micros:.1} us is the least in its family. {} plans can run, out of {total} considered",
                runners_up.len() + 1
            ),
            _ => format!("it is the only plan that can run, out of {total} considered"),
        };
        runners_up.truncate(LISTED);
        refused.truncate(LISTED);
        let estimated_micros = winner.verdict.ok();
        Self { plan: winner.fields, path, why, estimated_micros, runners_up, refused, ..Self::default() }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Explanation { case, device, down, .. } = &self.0;
        match down {
            None => write!(f, "{case} on {device}\n{}", self.0),
            Some(down) => write!(f, "{case} on {device}\n\ngate and up:\n{}\n\ndown:\n{down}", self.0),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plan, path, why, runners_up, refused, .. } = self;
        for (name, value) in plan {
            writeln!(f, "  {name:14}{value}")?;
        }
        write!(f, "\npath: {path}\nwhy: {why}")?;
        if !runners_up.is_empty() {
            write!(f, "\n\nrunners-up:")?;
        }
        for RunnerUp { estimated_micros, differs } in runners_up {
            write!(f, "\n{estimated_micros:10.1} us  {differs}")?;
        }
        if !refused.is_empty() {
            write!(f, "\n\nrefused:")?;
        }
        for Refusal { reason, plans, example } in refused {
            let others = if *plans > 1 { format!(" and {} more", plans - 1) } else { String::new() };
            write!(f, "\n  {example}{others}: {reason}")?;
        }
        Ok(())
    }
}
