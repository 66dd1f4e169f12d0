//! Attention on WebGPU. shaders/attention/options.wesl says what the job's axes are.

#[cfg(test)]
mod tests;
mod tiling;

use tiling::{Method, Tiling};

use super::{AttentionCall, AttentionKernel};
use crate::backend::wgsl::{Access, Axis, Bindings, Grid, Module, Piece, Script, Shader, WgslKernel};
use crate::backend::{PlaneView, arguments};
use crate::hardware::Adapter;
use crate::{Element, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pass {
    Whole,
    Partial,
    Merge,
    /// Does again, in f32, the tiles that the matrices have left as NaN.
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct AttentionShader {
    kernel: AttentionKernel,
    tiling: Tiling,
    pass: Pass,
}

arguments! {
    struct Scalars {
        value scale: f32,
        value window: u32,
        value capacity: u32,
        value splits: u32,
    }
}

impl AttentionKernel {
    /// Those of a pass that does everything.
    fn planes(&self) -> usize {
        4 + 2 * self.cache.planes().count() + usize::from(self.sinks.is_some())
    }

    /// What one split leaves for a row: its sums, and a quad for its softmax.
    fn partial_words(&self) -> usize {
        self.head_dim as usize + 4
    }
}

impl Shader for AttentionShader {
    type Scalars = Scalars;

    fn describe(&self) -> Module {
        let Self { kernel, tiling, pass } = *self;
        let mut module = if pass == Pass::Merge { Module::elementwise("attention/merge", 4) } else { self.walk() };
        module
            .constant("HEAD_DIM", kernel.head_dim)
            .constant("GROUP", kernel.group)
            .constant("ROWS_PER_TOKEN", tiling.rows_per_token)
            .constant("IS_PARTIAL", pass == Pass::Partial)
            .constant("HAS_SINKS", kernel.sinks.is_some())
            .plane("positions", Element::I32, Access::Read(1));
        match pass {
            Pass::Partial => _ = module.plane("partial", Element::F32, Access::Write(4)),
            Pass::Merge => _ = module.plane("partial", Element::F32, Access::Read(4)),
            Pass::Whole | Pass::Repair => {}
        }
        if pass != Pass::Partial {
            module.quad_output(kernel.output, true).plane("fault_record", Element::I32, Access::Atomic);
            kernel.sinks.map(|sinks| module.plane("sinks", sinks, Access::Read(1)));
        }
        // SAFETY: planes clamp their indices, those into workgroup memory follow from the constants, loops end within
        // the capacity, and every divisor is a constant or a count of tiles.
        unsafe { module.trust() };
        module
    }
}

impl AttentionShader {
    /// The part of a module that walks the keys.
    fn walk(&self) -> Module {
        let AttentionKernel { queries, cache, is_aligned, .. } = self.kernel;
        let Tiling { method, threads, rows, keys, .. } = self.tiling;
        let root = match method {
            Method::Single => "attention/single",
            Method::Split => "attention/split",
            Method::Tiled => "attention/tiled",
            Method::Matrix { .. } => "attention/matrix",
        };
        let mut module = Module::new(root, Grid::workgroup_for_each([rows, 1]));
        module
            .constant("THREADS", threads)
            .constant("ROWS", rows)
            .constant("KEYS", keys)
            .constant("REPAIRS", self.pass == Pass::Repair)
            .plane("query", queries, Access::Read(if is_aligned { queries.bits() / 8 } else { 1 }));
        for name in ["keys", "values"] {
            module.plane(name, cache.element, Access::Read(cache.element.bits() / 4));
            module.side_planes(&format!("{name}_"), cache, Access::Read(1));
        }
        if let Method::Matrix { side, k1 } = method {
            module.constant("SIDE", side).constant("K1", k1).constant("IS_EXACT", cache.element == Element::F16);
        }
        module
    }

    fn rows(&self, call: &AttentionCall) -> usize {
        call.queries.shape.rows * self.tiling.rows_per_token as usize
    }

    /// The most keys that a tile walks. Those of several tokens may have any positions.
    fn reach(&self, call: &AttentionCall) -> u64 {
        if matches!(self.tiling.method, Method::Single | Method::Split) {
            call.window.into()
        } else {
            call.keys.shape.rows as u64
        }
    }

    fn dispatch(&self, call: &AttentionCall, partial: Option<&PlaneView>, script: &mut dyn Script) -> Result<()> {
        let splits = partial.map_or(1, |plane| plane.shape.cols / self.kernel.partial_words()) as u32;
        let Shape { batch: heads, rows: capacity, cols: head_dim } = call.keys.shape;
        let by_token = [Axis::ROW.per(self.tiling.rows_per_token), Axis::WHOLE];
        let mut bindings = Bindings::new()
            .plane("positions", call.positions, by_token)
            .plane("partial", partial, [Axis::ROW, Axis::WHOLE])
            .plane("sinks", call.sinks, [Axis::WHOLE; 2])
            .plane("out", call.out, by_token)
            .plane("fault_record", call.fault_record, [Axis::WHOLE; 2]);
        let mut whole = Piece::whole([heads, self.rows(call), head_dim].into(), splits as usize);
        if self.pass != Pass::Merge {
            bindings = bindings
                .plane("query", call.queries, by_token)
                .tensor("keys", "keys_", call.keys, [Axis::WHOLE; 2])
                .tensor("values", "values_", call.values, [Axis::WHOLE; 2]);
            // K only counts the work, and is never cut.
            let products = 2 * head_dim as u64 * self.reach(call).div_ceil(splits.into());
            (whole.end[2], whole.end[3]) = (splits.into(), products);
        }
        let pieces = script.cut(whole, &bindings, u64::MAX)?;
        let scale = call.scale * std::f32::consts::LOG2_E;
        script.dispatch(
            self,
            &pieces,
            &bindings,
            &Scalars { scale, window: call.window, capacity: capacity as u32, splits },
        )
    }
}

impl WgslKernel for AttentionKernel {
    fn main_module(&self, adapter: &Adapter) -> Result<Module> {
        let tiling = Tiling::choose(self, adapter, 1, u32::MAX);
        Ok(AttentionShader { kernel: *self, tiling, pass: Pass::Whole }.module())
    }

    fn record(&self, call: &AttentionCall, script: &mut dyn Script) -> Result<()> {
        let (adapter, heads) = (script.adapter().clone(), call.keys.shape.batch);
        let tiling = Tiling::choose(self, &adapter, call.queries.shape.rows, call.window);
        let whole = AttentionShader { kernel: *self, tiling, pass: Pass::Whole };
        let rows = whole.rows(call);
        let splits = tiling.splits(&adapter, (heads * rows.div_ceil(tiling.rows as usize)) as u64, whole.reach(call));
        if splits == 1 && self.planes() <= adapter.bindings {
            whole.dispatch(call, None, script)?;
        } else {
            let partial = script.workspace(0, [heads, rows, splits as usize * self.partial_words()].into(), 1)?;
            for pass in [Pass::Partial, Pass::Merge] {
                AttentionShader { pass, ..whole }.dispatch(call, Some(&partial), script)?;
            }
        }
        if let Method::Matrix { .. } = tiling.method {
            let tiling = Tiling::tiled(self, &adapter);
            AttentionShader { tiling, pass: Pass::Repair, ..whole }.dispatch(call, None, script)?;
        }
        Ok(())
    }
}
