//! What a plan takes of a multiprocessor, and the rules that the kernel needs it to keep.

use super::MmaPlan;
use super::geometry::fragment_k;
use crate::format::{Element, Shift, SuperBlock};
use crate::hardware::{Geometry, Instruction, Limits};
use crate::ops::matmul::plan::{Route, Scales, Scheduler, Signature, Store, Terms};
use crate::plan::{Operand, Order, Tile, gcd, require};

const MOST_REGISTERS: u32 = 255;
/// Addresses, bounds and loop state.
const OVERHEAD_REGISTERS: u32 = 44;

/// One operand of a plan.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub operand: Operand,
    /// Of a code in a shared tile of rows.
    pub bits: u32,
    pub block_rows: u32,
    pub warp_rows: u32,
    pub k1: u32,
    pub terms: u32,
    /// It was prepared for this instruction, so it needs no rearranging.
    pub in_fragments: bool,
    pub skips_shared: bool,
}

impl Side {
    /// Whether K is contiguous in its shared tile.
    pub fn is_k_major(&self) -> bool {
        !(self.operand.transposed && self.k1 == 1)
    }

    /// The bits that are contiguous in its shared tile.
    pub fn run_bits(&self) -> u32 {
        self.bits * if self.is_k_major() { self.k1 } else { self.block_rows }
    }

    /// The bytes that one asynchronous copy moves, or `None` if the tile is filled code by code.
    pub fn vector_bytes(&self) -> Option<u32> {
        let bytes = (self.run_bits() / 8).min(self.operand.alignment);
        let is_copied = !self.operand.is_in_fragments() && self.operand.format.element.fills_fields();
        let as_stored = is_copied && self.is_k_major() != self.operand.transposed;
        if self.in_fragments { Some(16) } else { (as_stored && bytes >= 4).then_some(bytes) }
    }

    fn stage_bytes(&self, k: u32) -> u32 {
        let codes = self.block_rows * k;
        if self.in_fragments { self.operand.format.element.bytes(codes.into()) as u32 } else { codes / 8 * self.bits }
    }

    /// How many times its scales change in a stage of `k`.
    pub fn spans(&self, k: u32) -> u32 {
        k / gcd(self.operand.block_extent()[1], k)
    }

    /// The planes that have a value for each block.
    pub fn block_planes(&self) -> u32 {
        u32::from(self.operand.format.scaling.is_some()) + u32::from(self.operand.format.shift() != Shift::None)
    }
}

/// A plan together with its operands, from which everything else about its kernel follows.
#[derive(Clone, Copy)]
pub(crate) struct Resources {
    pub(super) plan: MmaPlan,
    pub(super) sides: [Side; 2],
    pub geometry: Geometry,
    pub fragment_k: u32,
    pub terms: Terms,
    /// The weights that a block multiplies in turn, and whose sums it holds together.
    pub(super) parts: u32,
    /// The sums of a row that must be stored together, if the result is gated.
    gated_sums: Option<u32>,
}

impl Resources {
    pub fn new(signature: &Signature, plan: &MmaPlan) -> Self {
        let fragments = Order::Fragments { bits: plan.instruction.operand().0.bits() };
        let (geometry, fragment_k) =
            (Geometry::of(plan.instruction), fragment_k(signature, plan.instruction, plan.scales));
        let terms = Terms::new(signature, (plan.instruction, plan.scales));
        let side = |operand: Operand, block_rows, warp_rows, k1, terms, skips_shared| {
            let (bits, in_fragments) =
                (operand.format.element.field_bits(), operand.order == fragments && fragment_k == geometry.full_k);
            Side { operand, bits, block_rows, warp_rows, k1, terms, in_fragments, skips_shared }
        };
        let a = side(signature.a, plan.block.m, plan.warp.m, plan.a_k1, terms.a, false);
        let b = side(signature.b, plan.block.n, plan.warp.n, plan.b_k1, terms.b, plan.b_route == Route::Direct);
        let gated_sums = signature.gating.map(|_| 2 * signature.result_group());
        Self { plan: *plan, parts: signature.parts(), gated_sums, sides: [a, b], geometry, fragment_k, terms }
    }

    pub fn b_in_fragments(&self) -> bool {
        self.sides[1].in_fragments
    }

    /// The teams of warps that share out a block's K.
    pub fn slices(&self) -> u32 {
        self.plan.block.k / self.plan.warp.k
    }

    pub fn threads(&self) -> u32 {
        let MmaPlan { block, warp, .. } = self.plan;
        self.geometry.lanes * (block.m / warp.m) * (block.n / warp.n) * self.slices()
    }

    /// The K whose fragments are loaded together: whole fragments, and whole K1 of both tiles, up to 16 bytes.
    pub fn step_k(&self) -> u32 {
        let k1 = self.sides.iter().filter(|side| !side.in_fragments).map(|side| side.k1.min(128 / side.bits));
        // Without a matrix instruction, one fragment already takes a register for each row.
        if self.plan.instruction == Instruction::FmaF32 { self.fragment_k } else { k1.fold(self.fragment_k, u32::max) }
    }

    /// How many times a warp's scales change in a stage.
    pub(super) fn groups(&self) -> u32 {
        self.sides.iter().map(|side| side.spans(self.plan.warp.k)).fold(1, u32::max)
    }

    /// The shared memory that one more stage takes.
    pub fn stage_bytes(&self) -> u32 {
        let shared = self.sides.iter().filter(|side| !side.skips_shared);
        shared.map(|side| side.stage_bytes(self.plan.block.k)).sum()
    }

    /// The shared memory that the shuffled store takes.
    pub(super) fn shuffled_bytes(&self) -> u32 {
        self.slices() * self.plan.block.m * (self.parts * self.plan.block.n + 4) * 4
    }

    pub fn shared_bytes(&self) -> u32 {
        let MmaPlan { stages, store, .. } = self.plan;
        let shuffled = if store == Store::Shuffle { self.shuffled_bytes() } else { 0 };
        shuffled.max(stages.saturating_mul(self.stage_bytes()))
    }

    /// An estimate for one thread, on the high side.
    fn registers(&self, gpu: &Limits) -> u32 {
        let MmaPlan { warp, instruction, scales, scheduler, .. } = self.plan;
        let (Geometry { lanes, band, .. }, wide) = (self.geometry, instruction.operand().0);
        // Beside the scaled sums are a group's own, and where a stage has several groups, the next one's.
        let groups = if scales == Scales::Accumulator { self.groups().min(2) } else { 0 };
        // An offset needs the sums of the activations too, which take as much as a band of weights.
        let has_offset = self.sides[1].operand.format.shift() == Shift::Offset;
        let sums = warp.m * (warp.n * (self.parts + groups) + if has_offset { band * groups } else { 0 }) / lanes;
        let rows = warp.m * self.terms.a + warp.n * self.terms.b;
        let fragments = match instruction {
            Instruction::FmaF32 => warp.m + warp.n / 2,
            _ => gpu.fragment_copies * rows * self.fragment_k * wide.bits() / 32 / lanes,
        };
        let steps = self.step_k() / self.fragment_k * if scheduler == Scheduler::Intrawave { 2 } else { 1 };
        let of_side = |side: &Side| {
            let bands = side.warp_rows.div_ceil(band);
            let by_lane = 2 * side.spans(warp.k).min(warp.k / self.fragment_k) * side.warp_rows.div_ceil(lanes);
            let held = |k: u32| gpu.fragment_copies * side.warp_rows * k * side.bits / 32 / lanes;
            let is_narrow = side.in_fragments && side.bits < wide.bits();
            let units = if is_narrow { held(unit_k(gpu.lanes, side.operand.format.element)) } else { 0 };
            let ahead = if side.skips_shared { held(warp.k) } else { 0 };
            // A copy on its way holds its data and its target.
            let stage_bytes =
                if gpu.has_async_copies || side.skips_shared { 0 } else { side.stage_bytes(self.plan.block.k) };
            let copies =
                side.vector_bytes().map_or(0, |bytes| stage_bytes.div_ceil(bytes * self.threads()) * (bytes / 4 + 2));
            side.block_planes() * (by_lane + 2 * bands) + units + ahead + copies
        };
        let all = OVERHEAD_REGISTERS + sums + fragments * steps + self.sides.iter().map(of_side).sum::<u32>();
        // The two files are handed out in step, so the fuller one counts.
        let apart = if gpu.has_sum_registers { warp.m * warp.n / lanes * groups.max(1) } else { 0 };
        apart.max(all - apart)
    }

    fn most_registers(&self, gpu: &Limits) -> u32 {
        MOST_REGISTERS.min(gpu.registers / self.threads())
    }

    /// Past 1, the kernel is likely to spill.
    pub(super) fn register_load(&self, gpu: &Limits) -> f64 {
        let stretch = match self.terms.a {
            // A lane that holds all of a fragment's K also holds its f32 values while it splits them.
            2.. if gpu.fragment_copies > 1 => 0.9,
            // Summing both terms for an offset leaves the compiler no slack.
            2.. if self.sides[1].operand.format.shift() == Shift::Offset => gpu.register_stretch.min(1.0),
            _ => gpu.register_stretch,
        };
        f64::from(self.registers(gpu)) / f64::from(self.most_registers(gpu)) / stretch
    }

    /// The blocks that the kernel is compiled to fit on one multiprocessor.
    pub fn resident_blocks(&self, gpu: &Limits) -> u32 {
        let by_shared = gpu.total_shared_bytes / (self.shared_bytes() + gpu.reserved_shared_bytes);
        // The estimate is rough, so the compiler gets room beyond it.
        let registers = (self.registers(gpu) * 3 / 2).next_multiple_of(8).min(256);
        by_shared.min(gpu.registers / (self.threads() * registers)).clamp(1, 4)
    }

    /// Why the tiles don't nest, if they don't. Nothing else here is meaningful until they do.
    pub(super) fn check_tiles(block: Tile, warp: Tile, instruction: Instruction) -> Result<(), String> {
        let pairs = [(block.m, warp.m), (block.n, warp.n), (block.k, warp.k)];
        let nests =
            pairs.iter().all(|&(outer, inner)| outer.is_power_of_two() && inner.is_power_of_two() && inner <= outer);
        require(nests, || "tiles must be powers of two, and the warp's no larger than the block's".into())?;
        let Geometry { lanes, band, height, full_k } = Geometry::of(instruction);
        let least_k = full_k.max(16);
        require(warp.m >= height && warp.n >= band && warp.k >= least_k, || {
            format!("a warp's tile is at least {height}x{band}x{least_k}")
        })?;
        require(warp.m >= 16 || block.m == 8, || "a warp with 8 rows of M needs a block with 8".into())?;
        let warps: u64 = pairs.iter().map(|&(outer, inner)| u64::from(outer / inner)).product();
        let most = u64::from(1024 / lanes);
        require(warps <= most, || format!("{warps} warps are more than the {most} of a block"))?;
        let slices = block.k / warp.k;
        require(slices < 16 || warps == u64::from(slices), || {
            "at most 15 teams of several warps can synchronize".into()
        })
    }

    /// Why the kernel can't be built or run, if it can't.
    pub(super) fn check(&self, gpu: &Limits) -> Result<(), String> {
        let MmaPlan { warp, instruction, stages, store, split_k, .. } = self.plan;
        require((2..=16).contains(&stages), || "a pipeline has 2 to 16 stages".into())?;
        require(instruction != Instruction::MmaFp8 || warp.k <= 128, || {
            "fp8 sums must reach f32 every 128 of K".into()
        })?;
        let has_barriers = gpu.has_async_copies || self.slices() == 1 || self.threads() == self.slices() * gpu.lanes;
        require(has_barriers, || "this GPU has one barrier, so a slice of K is one warp or the whole block".into())?;
        let adds_parts = split_k > 1 || self.slices() > 1;
        require(store == Store::Shuffle || !adds_parts, || "parts of K are added in the shuffled store".into())?;
        let has_gate = |sums| store == Store::Shuffle && self.parts * self.plan.block.n >= sums;
        require(self.gated_sums.is_none_or(has_gate), || {
            "a gated result needs the shuffled store, and whole groups of it in a block".into()
        })?;
        for (name, side) in ["A", "B"].into_iter().zip(self.sides) {
            let Side { k1, bits, .. } = side;
            require(side.in_fragments || !side.skips_shared, || {
                "only a B prepared for this instruction can skip shared memory".into()
            })?;
            require(side.operand.format.super_block().is_none() || warp.k <= SuperBlock::VALUES, || {
                "a warp's K lies within one super-block".into()
            })?;
            if side.in_fragments {
                require(k1 == 128 / bits, || {
                    format!("a prepared B is read 16 bytes at a time: its K1 is {}", 128 / bits)
                })?;
                let unit_k = unit_k(gpu.lanes, side.operand.format.element);
                require(warp.k >= unit_k, || format!("a stage of a prepared B is at least {unit_k} of K"))?;
            } else if side.is_k_major() {
                let fits = k1.is_power_of_two() && k1 <= warp.k && (32..=1024).contains(&side.run_bits());
                require(fits, || format!("{name}'s K1 must be a power of two that spans 4 to 128 bytes of one stage"))?;
            } else {
                let fits = side.block_rows >= 16 && side.run_bits() >= 128;
                require(fits, || format!("transposed {name} with K1 = 1 needs a tile of 16 rows and 16 bytes"))?;
            }
        }
        let (shared, most) = (self.shared_bytes(), gpu.shared_bytes);
        require(shared <= most, || format!("it needs {shared} bytes of shared memory, and a block has {most}"))?;
        require(self.register_load(gpu) <= 1.5, || {
            format!("it needs about {} registers, and a thread has {}", self.registers(gpu), self.most_registers(gpu))
        })
    }
}

/// The K of one unit of a prepared weight, which is 16 rows. Each of `lanes` has 16 bytes, or else 32 or 64 codes.
pub(crate) fn unit_k(lanes: u32, element: Element) -> u32 {
    let lane_codes = match element.bits() {
        _ if element.is_base3() => 64,
        ..8 => 32,
        bits => 128 / bits,
    };
    lane_codes * lanes / 16
}
