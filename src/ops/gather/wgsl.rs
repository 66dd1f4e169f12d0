//! The gather on WebGPU: a pass that dequantizes, one that moves codes, or both.

use super::{GatherCall, GatherKernel};
use crate::backend::wgsl::{Access, Axis, Bindings, Module, Script, Shader, WgslKernel};
use crate::backend::{PlaneView, View, arguments};
use crate::hardware::Adapter;
use crate::ops::dequantize::{DequantizeCall, DequantizeKernel};
use crate::{Element, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Moving {
    element: Element,
    is_routed: bool,
}

arguments! {
    struct Repeats {
        value repeats: u32,
    }
}

impl Shader for Moving {
    type Scalars = Repeats;

    fn describe(&self) -> Module {
        let mut module = Module::elementwise("gather/gather", 4);
        module.plane("source", self.element, Access::Read(1)).plane("columns", Element::I32, Access::Read(1));
        if self.is_routed {
            module.plane("experts", Element::I32, Access::Read(1));
        }
        module.constant("IS_ROUTED", self.is_routed).quad_output(self.element, true);
        module
    }
}

impl GatherKernel {
    fn moving(&self) -> Moving {
        Moving { element: self.target, is_routed: self.is_routed }
    }
}

impl WgslKernel for GatherKernel {
    fn main_module(&self, _: &Adapter) -> Result<Module> {
        Ok(self.moving().module())
    }

    fn record(&self, call: &GatherCall, script: &mut dyn Script) -> Result<()> {
        let GatherCall { source, columns, target, experts, repeats } = *call;
        let (decoding, shape) = (DequantizeKernel { source: self.source, target: self.target }, source.logical_shape());
        let Some(columns) = columns else { return decoding.record(&DequantizeCall { source, target }, script) };
        let mut codes = source.codes.clone();
        if !self.keeps_codes() {
            let words = Shape { cols: target.codes.row_bytes().div_ceil(4) as usize, ..shape };
            codes = PlaneView { element: self.target, shape, ..script.workspace(0, words, 1)? };
            decoding.record(&DequantizeCall { source, target: &View::of_codes(&codes) }, script)?;
        }
        let whole_rows = [Axis::ROW.per(repeats), Axis::FIXED.times(shape.cols as u32)];
        let bindings = Bindings::new()
            .plane("source", &codes, whole_rows)
            .plane("columns", columns, [Axis::FIXED, Axis::COL])
            .plane("experts", experts, [Axis::FIXED, Axis::ROW])
            .plane("out", &target.codes, Axis::MATRIX);
        let bindings = if self.is_routed { bindings.with_whole_stacks() } else { bindings };
        script.run(&self.moving(), target.shape, &bindings, &Repeats { repeats })
    }
}
