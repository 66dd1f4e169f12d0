//! Routing on WebGPU: a few invocations choose for each token, and each workgroup sorts a run of the routes.

use super::MOST_DECODE_TOKENS;
use super::kernel::{Choice, LEAST_TOTAL, RouteCall, RouteKernel, Scoring, Sort, SortCall};
use crate::backend::wgsl::{Access, Axis, Bindings, Constant, Grid, Module, Piece, Script, Shader, WgslKernel};
use crate::backend::{PlaneView, arguments};
use crate::error::ensure;
use crate::hardware::Adapter;
use crate::{Element, Result, Shape};

const THREADS: u32 = 256;
/// The invocations that choose for one token. Each keeps two of its choices.
const LANES: u32 = 16;
/// Each workgroup counts all the routes, so there are only about as many as can run at once.
const MOST_SORTING_WORKGROUPS: u32 = 128;

arguments! {
    struct Scalars {
        value tokens: u32,
        value choices: u32,
        value scale: f32,
        value first_tile_power: u32,
        value second_tile_power: u32,
    }
}

/// A sort, and the sizes that are compiled into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct SizedSort {
    sort: Sort,
    experts: u32,
    id_count: u32,
    has_first_offset: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Pass {
    choice: Option<Choice>,
    sort: Option<SizedSort>,
}

impl Choice {
    fn add_to(self, module: &mut Module) {
        module
            .constant("LANES", LANES)
            .constant("SCORED_EXPERTS", self.experts)
            .constant("GROUPS", self.groups)
            .constant("KEPT_GROUPS", self.kept_groups)
            .constant("USES_SIGMOID", self.scoring == Scoring::Sigmoid)
            .constant("RENORMALIZES", self.renormalizes)
            .constant("HAS_BIAS", self.bias.is_some())
            .constant("LEAST_TOTAL", Constant::new(format!("{LEAST_TOTAL:?}f")))
            .plane("logits", self.logits, Access::Read(1))
            .plane("weights", Element::F32, Access::Write(1));
        if let Some(bias) = self.bias {
            module.plane("bias", bias, Access::Read(1));
        }
    }
}

impl SizedSort {
    fn new(sort: Sort, &SortCall { experts, id_count, offset_count, .. }: &SortCall) -> Self {
        Self { sort, experts, id_count, has_first_offset: sort.by_offsets && offset_count > id_count }
    }

    fn add_to(self, module: &mut Module) {
        let Sort { indices, by_offsets, map } = self.sort;
        module
            .constant("EXPERTS", self.experts)
            .constant("SPAN", self.experts.isqrt() + 1)
            .constant("ID_COUNT", self.id_count)
            .constant("HAS_MAP", map.is_some())
            .constant("BY_OFFSETS", by_offsets)
            .constant("HAS_FIRST_OFFSET", self.has_first_offset)
            .constant("SEARCH_STEPS", (self.id_count + 1).ilog2() + 1)
            .plane("table", Element::I32, Access::Write(1))
            .plane("fault_record", Element::I32, Access::Atomic);
        if map.is_some() {
            module.plane("expert_map", Element::I32, Access::Read(1));
        }
        for (plane, element) in [("indices", indices), ("expert_map", map.unwrap_or(indices))] {
            module.instance_constant(plane, "WORDS", element.bits() / 32);
            module.instance_constant(plane, "IS_SIGNED", element != Element::U32);
        }
    }
}

impl Shader for Pass {
    type Scalars = Scalars;

    fn describe(&self) -> Module {
        let Self { choice, sort } = *self;
        let rows = match (choice, sort) {
            (None, _) => 1,
            (Some(_), None) => THREADS / LANES,
            (Some(_), Some(_)) => MOST_DECODE_TOKENS,
        };
        let mut module = Module::new("route/route", Grid::workgroup_for_each([rows, 1]));
        module.constant("THREADS", THREADS).constant("CHOOSES", choice.is_some()).constant("SORTS", sort.is_some());
        module.plane("indices", Element::I32, if choice.is_some() { Access::Write(1) } else { Access::Read(1) });
        choice.inspect(|choice| choice.add_to(&mut module));
        sort.inspect(|sort| sort.add_to(&mut module));
        // SAFETY: planes clamp their indices, a bucket is at most EXPERTS whatever the ids are, and loops end within the
        // routes. Beside constants, it divides only by its workgroups and, for a route, by the choices of a token.
        unsafe { module.trust() };
        module
    }
}

/// The job's rows are the tokens.
fn of_choice<'a>(call: &RouteCall<'a>, ids: Option<&'a PlaneView>) -> Bindings<'a> {
    let by_token = [Axis::ROW, Axis::WHOLE];
    Bindings::new()
        .plane("indices", ids, by_token)
        .plane("weights", call.choice.chosen_weights, by_token)
        .plane("logits", call.choice.logits, by_token)
        .plane("bias", call.choice.score_bias, [Axis::WHOLE; 2])
}

fn of_sort<'a>(call: &SortCall<'a>) -> Bindings<'a> {
    let planes = [("expert_map", call.expert_map), ("table", call.table), ("fault_record", call.fault_record)];
    planes.into_iter().fold(Bindings::new(), |bindings, (name, plane)| bindings.plane(name, plane, [Axis::WHOLE; 2]))
}

fn rows(count: u32) -> Shape {
    Shape::from([count as usize, 1])
}

/// Room for a copy of `words`, with no gaps between its rows.
fn room_for(script: &mut dyn Script, words: &PlaneView) -> Result<PlaneView> {
    Ok(PlaneView { element: words.element, ..script.workspace(0, words.shape, 1)? })
}

fn choose(script: &mut dyn Script, choice: Choice, call: &RouteCall, scalars: &Scalars) -> Result<()> {
    let (pass, shape, ids) = (Pass { choice: Some(choice), sort: None }, rows(call.tokens), call.choice.chosen_ids);
    let bindings = of_choice(call, ids);
    // Two outputs may lie side by side in a caller's buffer.
    let collides = script.collide([&bindings.0[0], &bindings.0[1]], &Piece::whole(shape, 0));
    let Some(ids) = ids.filter(|_| collides) else { return script.run(&pass, shape, &bindings, scalars) };
    let room = room_for(script, ids)?;
    script.run(&pass, shape, &of_choice(call, Some(&room)), scalars)?;
    script.copy(&room, ids)
}

fn sort(script: &mut dyn Script, sort: SizedSort, call: &RouteCall, scalars: &Scalars) -> Result<()> {
    let workgroups = rows((call.tokens * call.top).div_ceil(THREADS).min(MOST_SORTING_WORKGROUPS));
    let bindings = |indices| of_sort(&call.sort).plane("indices", indices, [Axis::WHOLE; 2]);
    let indices = call.sort.indices.or(call.choice.chosen_ids);
    let is_spread_out = !script.fits_all(&bindings(indices), &Piece::whole(workgroups, 0));
    let room = indices.filter(|_| is_spread_out).map(|indices| room_for(script, indices)).transpose()?;
    indices.zip(room.as_ref()).map(|(indices, room)| script.copy(indices, room)).transpose()?;
    script.run(&Pass { choice: None, sort: Some(sort) }, workgroups, &bindings(room.as_ref().or(indices)), scalars)
}

impl WgslKernel for RouteKernel {
    fn main_module(&self, _: &Adapter) -> Result<Module> {
        let experts = self.choice.map_or(1, |choice| choice.experts);
        let sizes = SortCall { experts, id_count: experts, ..SortCall::default() };
        Ok(Pass { choice: self.choice, sort: self.sort.map(|sort| SizedSort::new(sort, &sizes)) }.module())
    }

    fn record(&self, call: &RouteCall, script: &mut dyn Script) -> Result<()> {
        let tile_rows = [call.sort.first_tile_rows, call.sort.second_tile_rows];
        let has_powers = self.sort.is_none() || tile_rows.iter().all(|rows| rows.is_power_of_two());
        ensure!(has_powers, Internal, "WebGPU lists no tiles of {tile_rows:?} rows");
        let [first_tile_power, second_tile_power] = tile_rows.map(u32::trailing_zeros);
        let (tokens, choices, scale) = (call.tokens, call.top, call.choice.scale);
        let scalars = Scalars { tokens, choices, scale, first_tile_power, second_tile_power };

        let both = Pass { choice: self.choice, sort: self.sort.map(|sort| SizedSort::new(sort, &call.sort)) };
        if both.choice.is_some() && both.sort.is_some() && tokens <= MOST_DECODE_TOKENS {
            let bindings = of_choice(call, call.choice.chosen_ids).and(of_sort(&call.sort));
            let whole = Piece::whole(rows(tokens), 0);
            if script.fits_all(&bindings, &whole) {
                return script.dispatch(&both, &[whole], &bindings, &scalars);
            }
        }
        both.choice.map_or(Ok(()), |choice| choose(script, choice, call, &scalars))?;
        both.sort.map_or(Ok(()), |sized| sort(script, sized, call, &scalars))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Element::{Bf16, F16, F32, I32, I64, U32};
    use crate::backend::wgsl::translation::{Capabilities, translate};

    #[test]
    fn every_pass_needs_only_core_wgsl() {
        let plain = Choice {
            logits: F16,
            bias: None,
            scoring: Scoring::Softmax,
            renormalizes: false,
            experts: 1000,
            groups: 1,
            kept_groups: 1,
        };
        let grouped = Choice { logits: Bf16, bias: Some(F32), experts: 256, groups: 8, kept_groups: 4, ..plain };
        let sort = |indices, by_offsets, map| {
            let sort = Sort { indices, by_offsets, map };
            Some(SizedSort { sort, experts: 64, id_count: 256, has_first_offset: false })
        };
        for (choice, sort) in [
            (Some(plain), None),
            (Some(Choice { scoring: Scoring::Sigmoid, renormalizes: true, ..grouped }), sort(I32, false, Some(U32))),
            (None, sort(I64, true, Some(I64))),
        ] {
            translate(Pass { choice, sort }, Capabilities::empty());
        }
    }
}
