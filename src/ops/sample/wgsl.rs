//! Sampling on WebGPU. The job's rows are those of the logits, and its columns their spans.

use super::kernel::{SPAN, STEP_WORDS, SampleCall, SampleKernel, SampleOptions, THREADS};
use crate::backend::arguments;
use crate::backend::wgsl::{Access, Axis, Bindings, Grid, Module, Piece, Script, Shader, WgslKernel};
use crate::hardware::Adapter;
use crate::{Element, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pass {
    Nominate,
    Tally,
    Draw,
    Elect { elects: bool, advances: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct SampleShader(SampleKernel, Pass);

arguments! {
    struct SampleScalars {
        include options: SampleOptions,
        value search_step: u32,
    }
}

impl Shader for SampleShader {
    type Scalars = SampleScalars;

    fn describe(&self) -> Module {
        let Self(kernel, pass) = *self;
        let root = match pass {
            Pass::Nominate => "sample/nominate",
            Pass::Tally => "sample/tally",
            Pass::Draw => "sample/draw",
            Pass::Elect { .. } => "sample/elect",
        };
        let mut module = Module::new(root, Grid::workgroup_for_each([1, 1]));
        module
            .constant("THREADS", THREADS)
            .constant("SPAN", SPAN)
            .constant("STEP_WORDS", STEP_WORDS)
            .constant("STEPS", kernel.steps())
            .constant("COUNTING_STEPS", kernel.counting_steps())
            .constant("DIGITS", kernel.digits())
            .constant("DRAWS", kernel.draws)
            .constant("HAS_POSITIONS", kernel.has_positions)
            .plane("work", Element::I32, Access::Atomic);
        let Pass::Elect { elects, advances } = pass else {
            module.plane("logits", kernel.logits, Access::Read(1));
            if pass == Pass::Draw && kernel.has_positions {
                module.plane("positions", Element::I32, Access::Read(1));
            }
            return module;
        };
        module.constant("ELECTS", elects).constant("ADVANCES", advances);
        if elects {
            module.plane("ids", Element::I32, Access::Write(1)).plane("fault_record", Element::I32, Access::Atomic);
        }
        if advances {
            module.plane("positions", Element::I32, Access::Write(1));
        }
        module
    }
}

impl WgslKernel for SampleKernel {
    fn main_module(&self, _: &Adapter) -> Result<Module> {
        Ok(SampleShader(*self, if self.draws { Pass::Draw } else { Pass::Nominate }).module())
    }

    fn record(&self, call: &SampleCall, script: &mut dyn Script) -> Result<()> {
        let (work, rows) = (script.workspace(0, self.work_shape(call), 1)?, [Axis::ROW, Axis::WHOLE]);
        let bindings = Bindings::new()
            .plane("ids", call.ids, rows)
            .plane("positions", call.positions, rows)
            .plane("logits", call.logits, rows)
            .plane("work", &work, rows)
            .plane("fault_record", call.fault_record, [Axis::FIXED, Axis::WHOLE]);
        let job = |spans: u32| Shape { cols: spans as usize, ..call.logits.shape };
        let lasts = script.cut(Piece::whole(job(1), 0), &bindings, 0)?;
        let are_neighbours = lasts.iter().any(|piece| script.collide([&bindings.0[0], &bindings.0[1]], piece));
        let mut run = |pass, spans, search_step| {
            let scalars = SampleScalars { options: call.options, search_step };
            script.run(&SampleShader(*self, pass), job(spans), &bindings, &scalars)
        };
        let spans = call.options.spans();
        run(Pass::Nominate, spans, 0)?;
        (0..self.steps()).try_for_each(|step| run(Pass::Tally, spans, step))?;
        if self.draws {
            run(Pass::Draw, spans, self.steps())?;
        }
        if self.advances && are_neighbours {
            run(Pass::Elect { elects: false, advances: true }, 1, 0)?;
        }
        run(Pass::Elect { elects: true, advances: self.advances && !are_neighbours }, 1, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::wgsl::translation::{Capabilities, translate};

    #[test]
    fn it_needs_only_core_wgsl() {
        let [draws, has_top_k, has_top_p, has_positions, advances] = [true; _];
        let kernel = SampleKernel { logits: Element::F16, draws, has_top_k, has_top_p, has_positions, advances };
        for pass in [Pass::Nominate, Pass::Tally, Pass::Draw, Pass::Elect { elects: true, advances }] {
            translate(SampleShader(kernel, pass), Capabilities::empty());
        }
    }
}
