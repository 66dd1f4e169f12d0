//! The rotation and the append on WebGPU: a workgroup for each head of each token.
//!
//! The job's batches are the cache's heads. Its columns are the queries that share one, then its key and its value.

use super::{RopeCall, RopeKernel};
use crate::backend::wgsl::{Access, Axis, Bindings, Grid, Module, Script, Shader, WgslKernel};
use crate::backend::{PlaneView, arguments};
use crate::hardware::Adapter;
use crate::ops::tokens::Lookup;
use crate::{Element, Format, Plane, Result, Shape};

const THREADS: u32 = 64;
const PARTS: [&str; 3] = ["queries", "keys", "values"];

/// Where a pass finds its queries, keys or values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Absent,
    /// In the rows of `out`. A binding of its own would overlap that one, and so have to be copied.
    InOutput,
    Apart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RopeShader {
    kernel: RopeKernel,
    places: [Place; 3],
}

arguments! {
    struct RopeScalars {
        value table_rows: u32,
        value run_rows: u32,
        value gain: f32,
        value epsilon: f32,
        /// The queries among the job's columns.
        value query_slots: u32,
        /// The first column of each part that lies in `out`.
        value query_start: u32,
        value key_start: u32,
        value value_start: u32,
    }
}

impl Shader for RopeShader {
    type Scalars = RopeScalars;

    fn describe(&self) -> Module {
        let RopeKernel { input, head_dim, rotated, norms, cache, .. } = self.kernel;
        let (cache, has) = (cache.unwrap_or(Format::F16), self.places.map(|place| place != Place::Absent));
        let (norms, rotates) = (norms.filter(|_| has[0] || has[1]), rotated > 0 && (has[0] || has[1]));
        let mut module = Module::new("rope/rope", Grid::workgroup_for_each([1, 1]));
        module
            .block_format(cache)
            .constant("THREADS", THREADS)
            .constant("INPUT", input)
            .constant("HEAD_DIM", head_dim)
            .constant("ROTATED", if rotates { rotated } else { 0 })
            .constant("HALF_APART", self.kernel.half())
            .constant("NORMALIZES", norms.is_some())
            .plane("positions", Element::I32, Access::Read(1))
            .plane("fault_record", Element::I32, Access::Atomic);
        for (name, place) in PARTS.into_iter().zip(self.places) {
            module.constant(&format!("{}_PLACE", name.to_ascii_uppercase()), place as u32);
        }
        let (read, written, scale) = (Access::Read(1), Access::Write(1), cache.scale_type());
        let apart = self.places.map(|place| (place == Place::Apart).then_some(input));
        let planes = [
            ("queries", apart[0], read),
            ("keys", apart[1], read),
            ("values", apart[2], read),
            ("turns", rotates.then_some(Element::I32), read),
            ("query_weight", norms.filter(|_| has[0]), read),
            ("key_weight", norms.filter(|_| has[1]), read),
            ("out", has[0].then_some(input), written),
            ("key_cache", has[1].then_some(cache.element), written),
            ("key_scale", scale.filter(|_| has[1]), written),
            ("value_cache", has[2].then_some(cache.element), written),
            ("value_scale", scale.filter(|_| has[2]), written),
        ];
        for (name, element, access) in planes {
            element.map(|element| module.plane(name, element, access));
        }
        // SAFETY: planes clamp their indices, loops and indices into workgroup memory stay within the head, and every
        // divisor is a constant, a count of tiles or the rows of a run.
        unsafe { module.trust() };
        module
    }
}

/// `out`, widened to take in each of `parts` that lies in the same rows, with the first column there of `out` and of those.
fn widened(out: &PlaneView, parts: [Option<&PlaneView>; 3]) -> (PlaneView, u32, [Option<u32>; 3]) {
    let mut bytes = out.offset..out.offset + out.row_bytes();
    let joined = parts.map(|part| {
        let part = part.filter(|part| part.shares_memory(out) && part.row_stride == out.row_stride)?;
        let both = bytes.start.min(part.offset)..bytes.end.max(part.offset + part.row_bytes());
        (both.end - both.start <= out.row_stride).then(|| bytes = both).map(|()| part.offset)
    });
    let column = |offset: u64| ((offset - bytes.start) / out.element.bytes(1)) as u32;
    let shape = Shape { cols: column(bytes.end) as usize, ..out.shape };
    (
        PlaneView { offset: bytes.start, shape, ..out.clone() },
        column(out.offset),
        joined.map(|offset| offset.map(column)),
    )
}

impl RopeKernel {
    /// Records one pass for the parts that are `wanted`, unless it is several and one dispatch can't bind them.
    fn record_parts(&self, call: &RopeCall, wanted: [bool; 3], script: &mut dyn Script) -> Result<bool> {
        let given = [call.queries, call.keys, call.values];
        let parts: [_; 3] = std::array::from_fn(|part| given[part].filter(|_| wanted[part]));
        let in_place = call.out.filter(|out| parts[0].is_some_and(|queries| queries.is(out)));
        let (out, query_start, starts) = match in_place.map(|out| widened(out, parts)) {
            Some((out, query_start, starts)) => (Some(out), query_start, starts),
            None => (call.out.filter(|_| wanted[0]).cloned(), 0, [None; 3]),
        };
        let place = |part: usize| match parts[part] {
            None => Place::Absent,
            Some(_) if starts[part].is_some() || (part == 0 && in_place.is_some()) => Place::InOutput,
            Some(_) => Place::Apart,
        };
        let shader = RopeShader { kernel: *self, places: std::array::from_fn(place) };
        let batch = call.kv_heads.max(1);
        let query_slots = if wanted[0] { call.query_heads / batch } else { 0 };
        let slots = query_slots as usize + parts[1..].iter().flatten().count();
        if slots == 0 {
            return Ok(true);
        }
        let job = Shape::from([batch as usize, call.tokens as usize, slots]);
        let Lookup { pieces, bindings, run_rows } = Lookup::cut(script, job, call.capacity as usize, |rows| {
            let [key_cache, value_cache] =
                [(call.key_cache, 1), (call.value_cache, 2)].map(|(cache, part)| cache.filter(|_| wanted[part]));
            let planes = [
                ("out", out.as_ref(), Axis::ROW),
                ("key_cache", key_cache.map(|cache| &cache.codes), rows),
                ("value_cache", value_cache.map(|cache| &cache.codes), rows),
                ("key_scale", key_cache.and_then(|cache| cache.plane(Plane::Scale)), rows),
                ("value_scale", value_cache.and_then(|cache| cache.plane(Plane::Scale)), rows),
                ("queries", parts[0], Axis::ROW),
                ("keys", parts[1], Axis::ROW),
                ("values", parts[2], Axis::ROW),
                ("positions", call.positions, Axis::ROW),
                ("turns", call.turns, Axis::FIXED),
                ("query_weight", call.query_weight, Axis::FIXED),
                ("key_weight", call.key_weight, Axis::FIXED),
                ("fault_record", call.fault_record, Axis::FIXED),
            ];
            planes
                .into_iter()
                .fold(Bindings::new(), |all, (name, plane, rows)| all.plane(name, plane, [rows, Axis::WHOLE]))
        })?;
        let outputs = || bindings.0.iter().take_while(|binding| !PARTS.contains(&&*binding.name));
        let pairs =
            || outputs().enumerate().flat_map(|(index, one)| outputs().take(index).map(move |other| [one, other]));
        let collides = pieces.iter().any(|piece| pairs().any(|pair| script.collide(pair, piece)));
        if wanted == [true; 3] && (collides || shader.module().slots.len() > script.adapter().bindings) {
            return Ok(false);
        }
        let RopeCall { capacity: table_rows, gain, epsilon, .. } = *call;
        let [_, key_start, value_start] = starts.map(Option::unwrap_or_default);
        let scalars =
            RopeScalars { table_rows, run_rows, gain, epsilon, query_slots, query_start, key_start, value_start };
        script.dispatch(&shader, &pieces, &bindings, &scalars).map(|()| true)
    }
}

impl WgslKernel for RopeKernel {
    fn main_module(&self, _: &Adapter) -> Result<Module> {
        let cached = if self.cache.is_some() { Place::InOutput } else { Place::Absent };
        Ok(RopeShader { kernel: *self, places: [Place::InOutput, cached, cached] }.module())
    }

    fn record(&self, call: &RopeCall, script: &mut dyn Script) -> Result<()> {
        if self.record_parts(call, [true; 3], script)? {
            return Ok(());
        }
        (0..3)
            .try_for_each(|part| self.record_parts(call, std::array::from_fn(|other| other == part), script).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::Place::{Absent, Apart, InOutput};
    use super::*;
    use crate::RopeLayout::Halves;
    use crate::backend::wgsl::translation::{Capabilities, translate};

    #[test]
    fn it_needs_only_core_wgsl() {
        for (input, norms, cache, places) in [
            (Element::F32, None, None, [Apart, Absent, Absent]),
            (Element::Bf16, None, Some(Format::F16), [InOutput, InOutput, Apart]),
            (Element::F16, Some(Element::F32), Some(Format::INT8_ROW), [Absent, Apart, Absent]),
        ] {
            let kernel = RopeKernel { input, head_dim: 80, rotated: 32, layout: Halves, norms, cache };
            translate(RopeShader { kernel, places }, Capabilities::empty());
        }
    }
}
