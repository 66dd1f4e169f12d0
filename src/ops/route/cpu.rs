//! Routing on the host.

use std::cmp::Reverse;

use super::kernel::{Choice, ChoiceCall, LEAST_TOTAL, RouteCall, RouteKernel, Scoring, Sort, SortCall};
use super::table::{self, DROPPED, PLACE_BITS, STRAY};
use crate::backend::cpu::{Panel, Rows, for_each_panel};
use crate::backend::{CpuKernel, PlaneView, View};
use crate::error::error;
use crate::tensor::Fault;
use crate::{Element, Result};

/// The tokens that one thread takes at a time.
const PANEL_TOKENS: usize = 64;

impl CpuKernel for RouteKernel {
    fn run(&self, call: &RouteCall) -> Result<()> {
        if let Some(choice) = self.choice {
            choice.run(&call.choice, call.top as usize)?;
        }
        self.sort.map_or(Ok(()), |sort| sort.run(call))
    }
}

fn given(plane: Option<&PlaneView>) -> Result<&PlaneView> {
    plane.ok_or_else(|| error!(Internal, "routing lacks a plane"))
}

fn whole(plane: &PlaneView) -> Panel {
    Panel { batch: 0, rows: 0..plane.shape.rows, cols: 0..plane.shape.cols }
}

/// The `count` best of `candidates` in order. Both zeros are equal, and a NaN is above all.
fn best(candidates: impl Iterator<Item = usize>, count: usize, score: impl Fn(usize) -> f32) -> Vec<usize> {
    let rank = |score: f32| match (score + 0.0).to_bits() as i32 {
        _ if score.is_nan() => i32::MAX,
        bits if bits < 0 => bits ^ i32::MAX,
        bits => bits,
    };
    let mut ranked: Vec<usize> = candidates.collect();
    ranked.sort_by_key(|&index| Reverse(rank(score(index))));
    ranked.truncate(count);
    ranked
}

impl Choice {
    fn run(&self, call: &ChoiceCall, top: usize) -> Result<()> {
        let (logits, experts) = (View::of_codes(given(call.logits)?), self.experts as usize);
        let bias = call.score_bias.map(|bias| whole(bias).values(&View::of_codes(bias))).transpose()?;
        for_each_panel(logits.shape, [PANEL_TOKENS, experts], |panel| {
            let values = panel.values(&logits)?;
            let picks = values.chunks(experts).flat_map(|logits| self.pick(logits, bias.as_deref(), top));
            let (ids, weights): (Vec<u32>, Vec<u32>) =
                picks.map(|(id, weight)| (id as u32, Element::F32.encode(weight * call.scale))).unzip();
            let panel = Panel { cols: 0..top, ..panel };
            panel.store(given(call.chosen_ids)?, &ids)?;
            panel.store(given(call.chosen_weights)?, &weights)
        })
    }

    fn scores(&self, logits: &[f32]) -> Vec<f32> {
        match self.scoring {
            Scoring::Sigmoid => logits.iter().map(|logit| 1.0 / (1.0 + libm::expf(-logit))).collect(),
            Scoring::Softmax => {
                let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                let powers: Vec<f32> = logits.iter().map(|logit| libm::expf(logit - peak)).collect();
                let total = powers.iter().map(|&power| f64::from(power)).sum::<f64>() as f32;
                powers.iter().map(|power| power / total).collect()
            }
        }
    }

    /// One token's experts and their weights.
    fn pick(&self, logits: &[f32], bias: Option<&[f32]>, top: usize) -> Vec<(usize, f32)> {
        let scores = self.scores(logits);
        let standing = |expert: usize| bias.map_or(logits[expert], |bias| scores[expert] + bias[expert]);
        let (groups, size) = (0..self.groups as usize, (self.experts / self.groups) as usize);
        let leaders =
            |group: usize| best(group * size..(group + 1) * size, if bias.is_some() { 2 } else { 1 }, standing);
        let of_groups: Vec<f32> = groups.clone().map(|group| leaders(group).into_iter().map(standing).sum()).collect();
        let kept = best(groups, self.kept_groups as usize, |group| of_groups[group]);
        let ids = best((0..logits.len()).filter(|expert| kept.contains(&(expert / size))), top, standing);
        let total = if self.renormalizes { ids.iter().map(|&id| scores[id]).sum::<f32>() + LEAST_TOTAL } else { 1.0 };
        ids.into_iter().map(|id| (id, scores[id] / total)).collect()
    }
}

fn read_indices(plane: &PlaneView, element: Element) -> Result<Vec<i64>> {
    let words = read_words(plane)?;
    Ok(match element {
        Element::I64 => bytemuck::pod_collect_to_vec(&words),
        Element::U32 => words.into_iter().map(i64::from).collect(),
        _ => words.into_iter().map(|word| i64::from(word as i32)).collect(),
    })
}

/// A fault, its value, and the bound that it broke.
type Stray = (Fault, i64, u32);

/// The id of each row, or none where no expert takes it.
fn ids_by_offsets(mut offsets: Vec<i64>, id_count: u32, rows: u32) -> Vec<Result<Option<i64>, Stray>> {
    if offsets.len() == id_count as usize {
        offsets.insert(0, 0);
    }
    let earlier = std::iter::once(&0).chain(&offsets);
    let stray = offsets.iter().zip(earlier).find(|&(&offset, &earlier)| offset < earlier || offset > rows.into());
    let id_of = |row: u32| {
        let id = offsets.partition_point(|&offset| offset <= row.into()) as i64 - 1;
        stray.map_or(Ok((0..id_count.into()).contains(&id).then_some(id)), |(&offset, _)| {
            Err((Fault::Offset, offset, rows))
        })
    };
    (0..rows).map(id_of).collect()
}

impl Sort {
    /// Each route's matrix of the stack, or [`DROPPED`].
    fn experts(&self, call: &RouteCall) -> Result<Vec<Result<i32, Stray>>> {
        let SortCall { indices, expert_map, experts, id_count, .. } = call.sort;
        let indices = read_indices(given(indices.or(call.choice.chosen_ids))?, self.indices)?;
        let map = expert_map.zip(self.map).map(|(plane, element)| read_indices(plane, element)).transpose()?;
        let ids = match self.by_offsets {
            true => ids_by_offsets(indices, id_count, call.tokens),
            false => indices.into_iter().map(|id| Ok(Some(id))).collect(),
        };
        let expert_of = |id: Option<i64>| match (id, &map) {
            (None, _) => Ok(DROPPED),
            (Some(id), _) if !(0..id_count.into()).contains(&id) => Err((Fault::Id, id, id_count)),
            (Some(id), None) => Ok(id as i32),
            (Some(id), Some(map)) => match map[id as usize] {
                // In u32, -1 is the largest value.
                entry if entry == -1 || (self.map == Some(Element::U32) && entry == i64::from(u32::MAX)) => Ok(DROPPED),
                entry if (0..experts.into()).contains(&entry) => Ok(entry as i32),
                entry => Err((Fault::MapEntry, entry, experts)),
            },
        };
        Ok(ids.into_iter().map(|id| id.and_then(expert_of)).collect())
    }

    fn run(&self, call: &RouteCall) -> Result<()> {
        let (experts, record) = (self.experts(call)?, given(call.sort.fault_record)?);
        if let Some((fault, value, bound)) = experts.iter().find_map(|expert| expert.err()) {
            fault.report_on_cpu(record, value, bound)?;
        }
        let experts: Vec<u32> = experts.into_iter().map(|expert| expert.unwrap_or(STRAY) as u32).collect();
        let bucket = |route: u32| experts[route as usize].min(call.sort.experts);
        let mut routes: Vec<u32> = (0..experts.len() as u32).collect();
        routes.sort_by_key(|&route| bucket(route));

        let store = |row: usize, words: &[u32]| {
            Panel { batch: 0, rows: row..row + 1, cols: 0..words.len() }.store(given(call.sort.table)?, words)
        };
        let taken = &routes[..routes.partition_point(|&route| bucket(route) < call.sort.experts)];
        for (row, tile_rows) in table::TILES.into_iter().zip([call.sort.first_tile_rows, call.sort.second_tile_rows]) {
            let (mut list, mut place) = (vec![0], 0);
            for tile in taken.chunk_by(|&a, &b| bucket(a) == bucket(b)).flat_map(|run| run.chunks(tile_rows as usize)) {
                list.push(bucket(tile[0]) << PLACE_BITS | place);
                place += tile.len() as u32;
            }
            list[0] = list.len() as u32 - 1;
            list.push(place);
            store(row, &list)?;
        }
        store(table::ROUTES, &routes)?;
        store(table::TOKENS, &routes.iter().map(|route| route / call.top).collect::<Vec<u32>>())?;
        store(table::EXPERTS, &experts)
    }
}

/// A plane of 32-bit words, row by row.
pub(crate) fn read_words(plane: &PlaneView) -> Result<Vec<u32>> {
    let rows = Rows::new(plane)?;
    Ok((0..plane.shape.rows).flat_map(|row| bytemuck::cast_slice(rows.row(0, row))).copied().collect())
}
