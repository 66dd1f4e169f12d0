//! The shaders of a matmul.

use super::Scalars;
use super::finish::{Finish, Reduction};
use super::operand::Reading;
use crate::backend::wgsl::{Access, Grid, Module, Shader};
use crate::format::{Element, Format};
use crate::hardware::{Adapter, Class, Instruction};
use crate::ops::matmul::plan::webgpu::{
    EXACT_K, MainLoop, WgslPlan, combining_teams, guards_range, is_boosted, is_lifted, lifts_codes, operand_bindings,
    run_length, stage_parts, threads,
};
use crate::ops::matmul::plan::{Scales, Scheduler, Signature};
use crate::plan::{Operand, Order};

/// The pass that multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Product {
    pub signature: Signature,
    pub plan: WgslPlan,
    pub finish: Finish,
    pub threads: u32,
    /// It leaves its sums in the workspace, for a [`Reduction`].
    pub is_partial: bool,
    /// The range of K may start or end inside a step.
    pub ragged_k: bool,
    /// It leaves the sums that f16 may have spoiled to a [`SecondLook`].
    pub leaves_doubts: bool,
    /// Each of B's super-blocks has a record that is one aligned vector.
    pub loads_whole_records: bool,
    /// The tiled shader has no loop within a stage.
    pub unrolls_stage: bool,
}

/// The pass that does those sums again, exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SecondLook(pub Product);

/// The pass that multiplies for each route of a token, and makes their weighted sum too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ByToken(pub Product);

impl Product {
    /// The variant for whole steps of K.
    pub fn new(adapter: &Adapter, mut signature: Signature, plan: WgslPlan, finish: Finish) -> Self {
        // Every order has the same planes, and so the same shader.
        signature.b.order = Order::Stored;
        let threads = threads(adapter, &plan);
        let whole = Self {
            signature,
            plan,
            finish,
            threads,
            is_partial: false,
            ragged_k: false,
            leaves_doubts: false,
            loads_whole_records: false,
            unrolls_stage: adapter.class == Class::Discrete,
        };
        Self { is_partial: plan.split_k > 1 || whole.bindings() > adapter.bindings || finish.combines(), ..whole }
    }

    fn bindings(&self) -> usize {
        let outputs = if self.is_partial { 1 } else { self.finish.bindings() };
        operand_bindings(&self.signature, &self.plan, self.finish.has_twins) + outputs
    }

    /// Whether doubts are best left to a second pass. That costs a dispatch, but with the exact path in the same
    /// shader, NVIDIA's compiler makes the main loop of a large tile up to a fifth slower.
    pub fn prefers_second_look(&self, adapter: &Adapter) -> bool {
        let has_room = self.bindings() < adapter.bindings;
        self.has_boosts() && self.plan.block.m >= 64 && has_room && self.signature.routed.is_none()
    }

    /// What can take the place of this pass and of the weighted sum after it.
    pub fn by_token(&self, adapter: &Adapter) -> Option<ByToken> {
        let rounds = self.finish.top.div_ceil(combining_teams(adapter, &self.signature, &self.plan)?);
        let whole = Self { is_partial: false, threads: self.finish.top.div_ceil(rounds) * self.threads, ..*self };
        (whole.bindings() <= adapter.bindings).then_some(ByToken(whole))
    }

    /// The words in which an invocation on cooperative matrices has a bit for each of its quads.
    pub fn doubt_words(&self) -> u32 {
        let WgslPlan { block, warp, .. } = self.plan;
        let fragments = (warp.m / warp.k) * (warp.n / warp.k);
        let quads = (block.m * block.n / fragments / 4).div_ceil(self.threads);
        (fragments * quads).div_ceil(32)
    }

    fn has_boosts(&self) -> bool {
        is_boosted(&self.plan, self.signature.a) || is_boosted(&self.plan, self.signature.b)
    }

    /// The pass that follows a partial product.
    pub fn reduction(&self) -> Reduction {
        Reduction { finish: self.finish, split_k: self.plan.split_k }
    }

    /// The K that an invocation takes whole unless `ragged_k` is set.
    pub fn k_step(&self) -> u32 {
        if self.plan.streams() { self.plan.warp.k } else { self.plan.block.k }
    }

    fn add_operands(&self, module: &mut Module) {
        let Self { signature, plan, threads, .. } = *self;
        let terms = plan.terms(&signature);
        let sides = [("a", signature.a, plan.block.m), ("b", signature.b, plan.block.n)];
        for (side, (name, operand, tile_rows)) in sides.into_iter().enumerate() {
            let (is_right, run) = (side == 1, run_length(&plan, threads, operand, tile_rows));
            let has_early_tensor_scale = operand.format.has_tensor_scale() && guards_range(&signature);
            let loads_whole_records = is_right && self.loads_whole_records;
            Reading { run, has_early_tensor_scale, loads_whole_records }.add_to(module, name, operand);
            if is_boosted(&plan, operand) {
                module.plane(&format!("{name}_peak"), Element::I32, Access::Read(1));
            }
            module
                .instance_constant(name, "IS_RIGHT", is_right)
                .instance_constant(name, "IS_GATHERED", !is_right && signature.routed.is_some())
                .instance_constant(name, "IS_PAIRED", is_right && signature.parts() == 2)
                .instance_constant(name, "TILE_ROWS", tile_rows)
                .instance_constant(name, "K1", plan.k1()[side])
                .instance_constant(name, "FOLDS_SCALE", !is_right || plan.scales != Scales::Accumulator)
                .instance_constant(name, "TERMS", if is_right { terms.b } else { terms.a })
                .instance_constant(name, "IS_BOOSTED", is_boosted(&plan, operand))
                .instance_constant(name, "IS_LIFTED", is_lifted(&signature, &plan)[side])
                .instance_constant(name, "LIFTS_CODES", side == 1 && lifts_codes(&signature, &plan));
        }
    }
}

fn is_bytes_along_k(operand: &Operand) -> bool {
    operand.format == Format::INT8 && !operand.transposed
}

impl Shader for Product {
    type Scalars = Scalars;

    fn describe(&self) -> Module {
        self.module_from(match self.plan.main_loop {
            MainLoop::Stream => "matmul/stream",
            MainLoop::Cooperative { .. } => "matmul/matrix",
            MainLoop::Tiled { .. } => "matmul/tiled",
        })
    }
}

impl Shader for SecondLook {
    type Scalars = Scalars;

    fn describe(&self) -> Module {
        self.0.module_from("matmul/matrix/second_look")
    }
}

impl Shader for ByToken {
    type Scalars = Scalars;

    fn describe(&self) -> Module {
        let mut module = self.0.module_from("matmul/stream/by_token");
        module.constant("IS_SORTED", false).grid.tile[0] = self.0.finish.top;
        module
    }
}

impl Product {
    fn module_from(&self, root: &'static str) -> Module {
        let Self { signature, plan, is_partial, ragged_k, .. } = *self;
        let WgslPlan { block, warp, split_k, instruction, .. } = plan;
        let grid = Grid { tile: [block.m, block.n], tiles_per_workgroup: 1, workgroups_per_tile: split_k };
        let mut module = Module::new(root, grid);
        for (name, tile) in [("BLOCK", block), ("WARP", warp)] {
            for (axis, extent) in [("M", tile.m), ("N", tile.n), ("K", tile.k)] {
                module.constant(&format!("{name}_{axis}"), extent);
            }
        }
        module
            .constant("THREADS", self.threads)
            .constant("SPLIT_K", split_k)
            .constant("TILE_ORDER", plan.tile_order)
            .constant("IS_PACKED", instruction == Instruction::PackedDot)
            .constant("IS_COOPERATIVE", instruction.is_cooperative())
            .constant("USES_SUBGROUPS", instruction == Instruction::FmaSubgroup)
            .constant("IS_PARTIAL", is_partial)
            .constant("RAGGED_K", ragged_k)
            .constant("GUARDS_RANGE", guards_range(&signature))
            .constant("SUMS_INTEGERS", signature.is_exact())
            .constant("UNROLLS_STAGE", self.unrolls_stage)
            .constant("IS_SORTED", true);
        if let Some(pipeline) = plan.pipeline() {
            module
                .constant("STAGES", pipeline.stages)
                .constant("FETCHES_IN_BURSTS", pipeline.scheduler == Scheduler::Interwave);
        }
        if let MainLoop::Cooperative { a_k1, .. } = plan.main_loop {
            module
                .constant("K1", a_k1)
                .constant("EXACT_K", EXACT_K)
                .constant("SWAPS_BYTES", [signature.a, signature.b].iter().all(is_bytes_along_k))
                .constant("PARTS", stage_parts(&signature, &plan))
                .constant("HAS_BOOSTS", self.has_boosts())
                .constant("DOUBT_WORDS", self.doubt_words())
                .constant("LEAVES_DOUBTS", self.leaves_doubts);
        }
        if self.leaves_doubts {
            module.plane("left_over", Element::I32, Access::Write(1));
        }
        self.add_operands(&mut module);
        if is_partial {
            module.plane("partial", Element::F32, Access::Write(4));
        } else {
            self.finish.add_to(&mut module);
        }
        self.finish.add_layout_to(&mut module);
        // SAFETY: it clamps every index into a binding itself, and indexes other arrays within sizes that its plan fixes.
        // Its loops end, and it divides only by the extents of a box that is not empty. The conformance suite runs the
        // same shaders with the checks on.
        unsafe { module.trust() };
        module
    }
}
