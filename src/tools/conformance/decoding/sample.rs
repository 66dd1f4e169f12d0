//! Sampling: which ids may be drawn, by a sort in f64, and how often each is.

use fastrand::Rng;

use super::super::case::{Case, Cases, Checked, Stop, between, expect_all, pick};
use super::super::data::normal;
use super::super::matrix::Matrix;
use super::super::oracle::Values;
use super::super::placement::{ALIGNED, Placed};
use super::super::products::FLOATS;
use super::{expect_fault, token_list};
use crate::{Device, Element, Format, Sample};

/// Ids are pooled until this many draws are expected of them. None comes by chance once in 10^10 times.
const POOL: f64 = 23.5;

#[derive(Clone, Copy, Debug)]
struct Options {
    temperature: f32,
    top_k: usize,
    /// Top-p is set halfway through the probability of the logit of this rank, and of its equals.
    last_rank: Option<usize>,
}

const FREE: Options = Options { temperature: 1.0, top_k: usize::MAX, last_rank: None };

impl Options {
    /// Top-p, and each id that may be drawn with its probability, from the likeliest down.
    fn odds(&self, logits: &[f64]) -> (f32, Vec<(usize, f64)>) {
        let mut ids: Vec<usize> = (0..logits.len()).collect();
        ids.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let (peak, floor) = (logits[ids[0]], logits[ids[self.top_k.min(ids.len()) - 1]]);
        let weight = |id: usize| {
            if logits[id] == peak { 1.0 } else { ((logits[id] - peak) / f64::from(self.temperature)).exp() }
        };
        let mass = |has: &dyn Fn(f64) -> bool| (0..logits.len()).filter(|&id| has(logits[id])).map(weight).sum::<f64>();
        let last = self.last_rank.map_or(floor, |rank| logits[ids[rank]]);
        let (above, through) = (mass(&|logit| logit > last), mass(&|logit| logit >= last));
        let top_p = self.last_rank.map_or(1.0, |_| (above + through) / 2.0 / mass(&|logit| logit >= floor));
        ids.retain(|&id| logits[id] >= last && weight(id) > 0.0);
        (top_p as f32, ids.into_iter().map(|id| (id, weight(id) / through)).collect())
    }
}

fn expect_draws(draws: &[i32], odds: &[(usize, f64)]) -> Checked {
    let ranks: Vec<_> = draws.iter().map(|&draw| odds.iter().position(|&(id, _)| id as i32 == draw)).collect();
    expect_all(draws.len(), |at| ranks[at].is_some(), |at| format!("{} was drawn, but takes no part", draws[at]))?;
    let (mut first, mut expected) = (0, 0.0);
    for (rank, (_, probability)) in odds.iter().enumerate() {
        expected += probability * draws.len() as f64;
        if expected >= POOL || rank + 1 == odds.len() {
            let count = ranks.iter().flatten().filter(|drawn| (first..=rank).contains(drawn)).count() as f64;
            if (count - expected).abs() > 6.0 * expected.sqrt() + 4.0 || (count == 0.0 && expected >= POOL) {
                return Err(Stop::Wrong(format!(
                    "ranks {first} to {rank} were drawn {count} times, not about {expected:.1}"
                )));
            }
            (first, expected) = (rank + 1, 0.0);
        }
    }
    Ok(())
}

/// Draws `count` times from one row of logits.
async fn check(device: &Device, rng: &mut Rng, row: &Matrix, options: Options, count: usize) -> Checked {
    let (top_p, odds) = options.odds(&Values::of(row, false).values);
    let (row, zeros) = (row.upload(device)?, device.zeros(Format::I32, [1, count])?);
    let logits = device.embed(&row, &zeros).run()?;
    let call = device.sample(&logits).temperature(options.temperature).top_k(options.top_k).top_p(top_p);
    let draws = call.seed(rng.u64(..)).run()?.to_vec_async().await?;
    expect_draws(&draws, &odds).map_err(|stop| stop.context(format_args!("{row:?}, {options:?}")))
}

fn argmax(element: Element) -> Case {
    Case::new(format!("sample/argmax/{element}"), async move |device, rng| {
        for [rows, cols] in [[3, 1], [5, between(rng, 2, 300)], [5, between(rng, 4000, 7000)], [1, 151_936]] {
            let marks = [(); 2].map(|()| between(rng, 0, cols - 1));
            let logits = Matrix::of_values(element, [rows, cols], |[_, row, col]| match (row, marks.contains(&col)) {
                (0, _) if col == cols - 1 => 7.0,
                (1, true) => f32::INFINITY,
                (2, is_marked) => {
                    if is_marked {
                        -element.max()
                    } else {
                        f32::NEG_INFINITY
                    }
                }
                (3, _) => {
                    if col % 2 == 0 {
                        -0.0
                    } else {
                        0.0
                    }
                }
                _ => normal(rng).round(),
            });
            let placed = Placed::new(device, &logits, pick(rng, &[ALIGNED, element.bits() / 8]))?;
            let mut ids = Placed::new(device, &Matrix::of_values(Element::I32, [rows, 1], |_| 9.0), 4)?;
            device.sample(&placed.view).top_k(2).run_into(&mut ids.view)?;
            let (got, values) = (ids.read().await?.codes, Values::of(&logits, false));
            let best = |row: usize| {
                let row = values.row(0, row);
                (0..cols).fold(0, |best, id| if row[id] > row[best] { id } else { best })
            };
            let describe = |row| format!("row {row} of {} gave {}, not {}", logits.shape, got[row], best(row));
            expect_all(rows, |row| got[row] as usize == best(row), describe)?;
        }
        Ok(())
    })
}

fn frequencies(name: &str, options: Options) -> Case {
    Case::new(format!("sample/frequencies/{name}"), async move |device, rng| {
        let row =
            Matrix::of_values(
                pick(rng, &FLOATS),
                [1, 12],
                |[.., id]| if id == 5 { f32::NEG_INFINITY } else { 2.0 * normal(rng) },
            );
        check(device, rng, &row, options, 500).await
    })
}

/// The logits round the cut are neighbours in their type, the last that is kept has an equal, and thousands lie just below.
fn cut(element: Element, name: &str, options: Options) -> Case {
    Case::new(format!("sample/cut/{name}/{element}"), async move |device, rng| {
        let mut steps: Vec<u32> = [0, 1, 1, 2, 3].into_iter().chain((0..2200).map(|_| rng.u32(4..8))).collect();
        rng.shuffle(&mut steps);
        // Both lie where the steps cross a byte of the code.
        let (top, is_negative) = pick(rng, &[(element.encode(2.0) + 1, false), (element.encode(-2.0) - 2, true)]);
        let code = |id: usize| if is_negative { top + steps[id] } else { top - steps[id] };
        let row = Matrix::from_fn(Format::plain(element), [1, steps.len()].into(), |_, _, [.., id]| code(id));
        check(device, rng, &row, options, 75).await
    })
}

/// Far more candidates than a block could hold.
fn wide(name: &str, options: Options) -> Case {
    Case::new(format!("sample/wide/{name}"), async move |device, rng| {
        let row = Matrix::of_values(Element::F32, [1, 6000], |_| 0.5 * normal(rng));
        check(device, rng, &row, options, 72).await
    })
}

fn whole_vocabulary() -> Case {
    Case::new("sample/wide/vocabulary", async |device, rng| {
        let row = Matrix::of_values(Element::F32, [1, 151_936], |_| normal(rng));
        check(device, rng, &row, Options { top_k: 50, last_rank: Some(20), ..FREE }, 2).await
    })
}

fn extremes() -> Case {
    Case::new("sample/extremes", async |device, rng| {
        let (most, infinity) = (f32::MAX, f32::INFINITY);
        for (logits, temperature) in [
            ([infinity, most, -infinity, infinity], 1.0),
            ([-most, most, most, 0.0], 1.0),
            ([-most, -infinity, -most, -infinity], 1e20),
            ([1e6, 1e6 - 0.0625, 0.0, 1e6], 1e-30),
            ([0.0, -1.0, -0.0, -1.0], 1e-3),
        ] {
            let row = Matrix::of_values(Element::F32, [1, 4], |[.., id]| logits[id]);
            check(device, rng, &row, Options { temperature, top_k: 3, last_rank: Some(0) }, 48).await?;
            check(device, rng, &row, Options { temperature, ..FREE }, 48).await?;
        }
        Ok(())
    })
}

fn unusable() -> Case {
    Case::new("sample/unusable", async |device, _| {
        let device = &device.new_stream()?;
        for bad in [[1.0, f32::NAN, f32::INFINITY], [-f32::NAN, 0.0, 0.0], [f32::NEG_INFINITY; 3]] {
            let logits = device.upload([[-99.0, -99.0, 99.0], bad].as_flattened(), [2, 3])?;
            for temperature in [0.0, 1.0] {
                let ids = device.sample(&logits).temperature(temperature).top_k(2).top_p(0.5).run()?;
                expect_fault(&ids, "row 1 of the logits").await?;
                let ids: Vec<i32> = ids.to_vec_async().await?;
                expect_all(1, |_| ids == [2, 0], |_| format!("{bad:?} gave {ids:?}"))?;
            }
        }
        Ok(())
    })
}

/// The seed and the position decide a draw. The ids and the positions lie side by side, as in an engine's arena.
fn luck() -> Case {
    const ROWS: usize = 8;
    Case::new("sample/luck", async |device, rng| {
        let (logits, seed) = (device.zeros(Format::BF16, [ROWS, 1000])?, rng.u64(..));
        let (arena, fives) = (device.upload(&[5_i32; 2 * ROWS], [1, 2 * ROWS])?, token_list(device, &[5; ROWS], true)?);
        let (mut ids, mut positions) = (arena.slice_cols(0..ROWS)?, arena.slice_cols(ROWS..2 * ROWS)?);
        let call = device.sample(&logits).temperature(1.0).seed(seed);
        let draw = async |call: Sample<'_>| call.run()?.to_vec_async::<i32>().await;
        let first = draw(call.positions(&fives)).await?;
        call.advance(&mut positions).run_into(&mut ids)?;
        let both: Vec<i32> = arena.to_vec_async().await?;
        expect_all(
            1,
            |_| both == [&first[..], &[6; ROWS]].concat(),
            |_| format!("{both:?} does not repeat {first:?}"),
        )?;
        let with_seed = |seed| call.seed(seed).positions(&fives);
        for other in [call.positions(&positions), with_seed(seed ^ 1), with_seed(seed ^ 1 << 40)] {
            let draws = draw(other).await?;
            let repeats = draws.iter().filter(|id| first.contains(id)).count();
            expect_all(1, |_| repeats < ROWS - 1, |_| format!("other luck gave {draws:?} after {first:?}"))?;
        }
        Ok(())
    })
}

pub(super) fn add(cases: &mut Cases) {
    let filters = |top_k, rank| {
        let last_rank = Some(rank);
        [
            ("top-k", Options { top_k, ..FREE }),
            ("top-p", Options { last_rank, ..FREE }),
            ("both", Options { top_k: 2 * top_k, last_rank, ..FREE }),
        ]
    };
    let warm = |(name, options)| (name, Options { temperature: 2.5, ..options });
    let unfiltered = [("cold", Options { temperature: 0.6, ..FREE }), warm(("warm", FREE))];
    cases.add(1, FLOATS.map(argmax));
    cases.add(
        1,
        filters(4, 4).map(warm).into_iter().chain(unfiltered).map(|(name, options)| frequencies(name, options)),
    );
    cases.add(
        1,
        FLOATS.into_iter().flat_map(|element| filters(2, 1).map(|(name, options)| cut(element, name, options))),
    );
    cases
        .add(0, filters(2900, 4000).map(|(name, options)| wide(name, options)).into_iter().chain([whole_vocabulary()]));
    cases.add(1, [extremes(), unusable(), luck()]);
}
