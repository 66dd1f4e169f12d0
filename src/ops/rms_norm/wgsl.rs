//! The norm on WebGPU: a workgroup for each row.

use super::{RmsNormCall, RmsNormKernel};
use crate::backend::arguments;
use crate::backend::wgsl::{Access, Axis, Bindings, Grid, Module, Piece, Script, Shader, WgslKernel};
use crate::hardware::{Adapter, Class};
use crate::{Element, Plane, Result, Shape};

const LEAST_THREADS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RmsNormShader {
    kernel: RmsNormKernel,
    /// A tile's columns: a power of two that holds the whole row.
    width: u32,
    threads: u32,
    uses_subgroups: bool,
}

arguments! {
    struct Epsilon {
        value epsilon: f32,
    }
}

impl RmsNormKernel {
    fn shader(self, adapter: &Adapter, cols: usize) -> RmsNormShader {
        let width = (cols as u32).next_power_of_two().max(4 * LEAST_THREADS);
        // A decoder's one row is done sooner by more invocations. A small GPU may lack the registers for them.
        let most_threads =
            if adapter.class == Class::Discrete { 1 << adapter.workgroup_threads.ilog2() } else { LEAST_THREADS };
        let threads = (width / 4).min(most_threads).min(adapter.workgroup_bytes / 16);
        RmsNormShader { kernel: self, width, threads, uses_subgroups: adapter.has_subgroups }
    }
}

impl Shader for RmsNormShader {
    type Scalars = Epsilon;

    fn describe(&self) -> Module {
        let RmsNormKernel { input, weight, output, has_residual, is_aligned } = self.kernel;
        let read = |element: Element| Access::Read(if is_aligned { element.bits() / 8 } else { 1 });
        let mut module = Module::new("rms_norm/rms_norm", Grid::workgroup_for_each([1, self.width]));
        module
            .block_format(output)
            .constant("THREADS", self.threads)
            .constant("USES_SUBGROUPS", self.uses_subgroups)
            .constant("WIDTH", self.width)
            .constant("ROUNDING", self.kernel.rounding())
            .constant("HAS_RESIDUAL", has_residual)
            .plane("x", input, read(input))
            .plane("weight", weight, read(weight))
            .quad_output(output.element, true)
            .side_planes("", output, Access::Atomic);
        if has_residual {
            module.plane("residual", input, Access::Write(input.bits() / 8));
        }
        // SAFETY: planes clamp their indices, those into workgroup memory are below THREADS, loops end within the row,
        // and every divisor is a constant or a count of tiles.
        unsafe { module.trust() };
        module
    }
}

impl WgslKernel for RmsNormKernel {
    fn main_module(&self, adapter: &Adapter) -> Result<Module> {
        Ok(self.shader(adapter, 0).module())
    }

    fn record(
        &self,
        &RmsNormCall { x, weight, residual, out, epsilon }: &RmsNormCall,
        script: &mut dyn Script,
    ) -> Result<()> {
        let all = |cols: usize| Axis::FIXED.times(cols as u32);
        let (cols, scales) = (x.shape.cols, out.plane(Plane::Scale));
        let bindings = Bindings::new()
            .plane("x", x, [Axis::ROW, all(cols)])
            .plane("weight", weight, [Axis::FIXED, all(cols)])
            .plane("residual", residual, [Axis::ROW, all(cols)])
            .plane("out", &out.codes, [Axis::ROW, all(cols)])
            .plane("scale", scales, [Axis::ROW, all(scales.map_or(0, |plane| plane.shape.cols))]);
        // A row is a sum, and so is cut as K is: here, never.
        let mut pieces = script.cut(Piece::whole(Shape { cols: 1, ..x.shape }, cols), &bindings, u64::MAX)?;
        pieces.iter_mut().for_each(|piece| piece.end.swap(2, 3));
        script.dispatch(&self.shader(script.adapter(), cols), &pieces, &bindings, &Epsilon { epsilon })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Element::{Bf16, F16, F32};
    use crate::backend::wgsl::translation::{Capabilities, translate};

    #[test]
    fn it_translates_with_and_without_subgroups() {
        for (input, output, has_residual) in [(Bf16, "bf16", true), (F32, "mxfp8", true), (F16, "int8-row", false)] {
            let kernel =
                RmsNormKernel { input, weight: F32, output: output.parse().unwrap(), has_residual, is_aligned: true };
            translate(kernel.shader(&Adapter::BASELINE, 100), Capabilities::empty());
            translate(kernel.shader(&Adapter::INTEL_ARC, 5000), Capabilities::SUBGROUP);
        }
    }
}
