//! The plan: how one matmul is tiled and scheduled.

use std::fmt;

use super::cpu::PanelPlan;
use super::hopper::PersistentPlan;
use super::mma::MmaPlan;
use super::vector::VectorPlan;
use super::webgpu::{MainLoop, WgslPlan};
use super::{Family, MatmulPins, Scales};
use crate::hardware::Instruction;
use crate::plan::{Fields, Pinnable, Tile, pins_of};

/// One variant a kernel, with the fields that it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Plan {
    Panel(PanelPlan),
    Mma(MmaPlan),
    Persistent(PersistentPlan),
    Vector(VectorPlan),
    Wgsl(WgslPlan),
}

impl Plan {
    pub fn family(&self) -> Family {
        match self {
            Self::Panel(_) => Family::Panel,
            Self::Mma(plan) if plan.block.k > plan.warp.k => Family::Stream,
            Self::Wgsl(WgslPlan { main_loop: MainLoop::Stream, .. }) => Family::Stream,
            Self::Mma(_) | Self::Wgsl(_) => Family::Tiled,
            Self::Persistent(_) => Family::Persistent,
            Self::Vector(_) => Family::Vector,
        }
    }

    /// What multiplies, and where any scales apply. They decide the error bound.
    pub fn path(&self) -> (Instruction, Scales) {
        match *self {
            Self::Panel(PanelPlan { instruction, scales, .. })
            | Self::Mma(MmaPlan { instruction, scales, .. })
            | Self::Persistent(PersistentPlan { instruction, scales, .. })
            | Self::Vector(VectorPlan { instruction, scales, .. })
            | Self::Wgsl(WgslPlan { instruction, scales, .. }) => (instruction, scales),
        }
    }

    /// A block's tile and a warp's.
    pub fn tiles(&self) -> [Tile; 2] {
        match *self {
            Self::Panel(PanelPlan { block, warp, .. })
            | Self::Mma(MmaPlan { block, warp, .. })
            | Self::Persistent(PersistentPlan { block, warp, .. })
            | Self::Vector(VectorPlan { block, warp, .. })
            | Self::Wgsl(WgslPlan { block, warp, .. }) => [block, warp],
        }
    }

    /// Each field's name and value, as a pin spells them.
    pub fn fields(&self) -> Vec<(String, String)> {
        self.pins().spelled()
    }
}

impl Pinnable for Plan {
    type Pins = MatmulPins;

    fn pins(&self) -> MatmulPins {
        let own = match *self {
            Self::Panel(plan) => pins_of!(plan: PanelPlan { instruction, scales, block, warp } => MatmulPins),
            Self::Mma(plan) => pins_of!(plan: MmaPlan {
                instruction, scales, block, warp, a_k1, b_k1, stages, scheduler, b_route, store, split_k, tile_order
            } => MatmulPins),
            Self::Persistent(plan) => pins_of!(plan: PersistentPlan {
                instruction, scales, block, warp, stages, store, split_k, tile_order, cluster
            } => MatmulPins),
            Self::Vector(plan) => pins_of!(plan: VectorPlan { instruction, scales, block, warp } => MatmulPins),
            Self::Wgsl(plan) => plan.pins(),
        };
        MatmulPins { family: Some(self.family()), ..own }
    }

    fn kernel(&self) -> &'static str {
        match self {
            Self::Panel(_) => "the CPU's panel kernel",
            Self::Mma(_) => "the mma kernel",
            Self::Persistent(_) => "the persistent kernel",
            Self::Vector(_) => "the vector kernel",
            Self::Wgsl(plan) => match plan.main_loop {
                MainLoop::Tiled { .. } => "the tiled shader",
                MainLoop::Cooperative { .. } => "the cooperative shader",
                MainLoop::Stream => "the stream shader",
            },
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<String> = self.fields().iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.pad(&fields.join(" "))
    }
}
