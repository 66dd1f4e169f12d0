//! Plans for native_kernels/matmul/vector: one row of floats by a prepared weight or a plain one, on Hopper.

use super::mma::scale_places;
use super::{Family, MatmulPins, Problem, Scales, Signature};
use crate::format::{Element, Format, Shape};
use crate::hardware::{Instruction, NvidiaGpu};
use crate::plan::{Candidate, Order, Tile, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VectorPlan {
    pub instruction: Instruction,
    pub scales: Scales,
    /// A chunk for each of the warps that share out K. Of a gate's two weights, it counts one.
    pub block: Tile,
    pub warp: Tile,
}

/// What a warp multiplies at a time.
const CHUNK: Tile = Tile { m: 1, n: 16, k: 256 };
const LEAST_WARPS: u32 = 4;
const MOST_WARPS: u32 = 16;
/// What a multiprocessor reads in the time that it would take to share out K among several.
const LONE_BLOCK_BYTES: f64 = 256.0 * 1024.0;
/// What the fullest multiprocessor may read beyond the mean, before that costs more than this kernel's quick start saves.
const MOST_EXCESS_BYTES: f64 = 96.0 * 1024.0;
const REGISTER_FILE: u32 = 65536;

impl VectorPlan {
    fn slices(&self) -> u32 {
        self.block.k / CHUNK.k
    }

    fn warps(&self, signature: &Signature) -> u32 {
        signature.parts() * self.slices()
    }

    pub fn threads(&self, signature: &Signature) -> u32 {
        32 * self.warps(signature)
    }

    pub fn shared_bytes(&self, signature: &Signature) -> u32 {
        4 * self.warps(signature) * CHUNK.n
    }

    pub fn resident_blocks(&self, signature: &Signature) -> u32 {
        // A thread holds a chunk's codes, and any second term of the activations.
        let most_bits = if signature.a.format.element == Element::F32 { 4 } else { 5 };
        let registers = match signature.b.format.element.bits() {
            bits if bits <= most_bits => 64,
            ..=8 => 80,
            _ => 128,
        };
        // Each quarter of a multiprocessor has its own.
        let warps = REGISTER_FILE / 4 / (32 * registers) * 4;
        (warps / self.warps(signature)).max(1)
    }

    fn check(&self, signature: &Signature) -> Result<(), String> {
        let is_whole_chunks = Tile { k: CHUNK.k, ..self.block } == CHUNK && self.block.k.is_multiple_of(CHUNK.k);
        require(self.warp == CHUNK && is_whole_chunks, || {
            format!("a warp's tile is 1x{}x{}, and a block's is several of those along K", CHUNK.n, CHUNK.k)
        })?;
        require(self.warps(signature) <= MOST_WARPS, || format!("a block has at most {MOST_WARPS} warps"))
    }

    /// Its time. The figures are fitted to an H200.
    fn micros(&self, gpu: &NvidiaGpu, problem: &Problem) -> f64 {
        const START_MICROS: f64 = 1.5;
        const SUSTAINED_CLOCK: f64 = 0.89;
        const SUSTAINED_BANDWIDTH: f64 = 0.87;
        /// What a warp does before its first chunk and after its last.
        const WARP_CLOCKS: f64 = 150.0;

        let (signature, format) = (&problem.signature, problem.signature.b.format);
        let tiles_n = problem.n.div_ceil((signature.parts() * CHUNK.n) as usize);
        let resident = f64::from(self.resident_blocks(signature));
        let waves = problem.rows() * tiles_n as f64 / f64::from(gpu.multiprocessors) / resident;
        let turns = problem.k.div_ceil(self.block.k as usize) as f64;
        let splitting = if signature.a.format.element == Element::F32 { 110.0 } else { 0.0 };
        let turn_clocks = splitting + if format.element.is_integer() { 330.0 } else { 500.0 };
        // Blocks that start early take whatever room comes free, so even a small grid fills some multiprocessors.
        let warps = resident * f64::from(self.warps(signature));
        let wave_clocks = warps / 4.0 * (turns * turn_clocks + WARP_CLOCKS);
        let issuing = (waves + waves.ceil()).max(2.0) / 2.0 * wave_clocks / SUSTAINED_CLOCK / f64::from(gpu.clock_mhz);

        let weights = problem.matrices() * format.bytes(Shape::from([problem.n, problem.k])) as f64;
        let memory = weights / (SUSTAINED_BANDWIDTH * 1e3 * f64::from(gpu.gigabytes_per_second));
        // Fewer warps keep fewer bytes in flight.
        START_MICROS + (memory * (32.0 / warps).sqrt().sqrt()).max(issuing) + 0.2 * issuing.min(memory)
    }
}

/// The instruction and the place of the scales, if the kernel takes these operands.
fn path(gpu: &NvidiaGpu, problem: &Problem, pins: &MatmulPins) -> Option<(Instruction, Scales)> {
    let signature @ Signature { a, b, .. } = problem.signature;
    if !(gpu.has_wgmma() && a.format.is_plain_float() && signature.result_group() == 1 && problem.k > 0) {
        return None;
    }
    let instruction = if a.format.element == Element::F16 { Instruction::MmaF16 } else { Instruction::MmaBf16 };
    if !b.is_in_fragments() {
        let has_wide_rows = b.format.is_plain_float() && !b.transposed && b.alignment == 16;
        let is_taken = b.format.element == instruction.operand().0 && pins.instruction != Some(Instruction::FmaF32);
        return has_wide_rows.then_some((if is_taken { instruction } else { Instruction::FmaF32 }, Scales::None));
    }
    let is_exact = b.format.element.bits() <= 8 || b.format == Format::plain(instruction.operand().0);
    let takes_b = b.order == Order::Fragments { bits: 16 } && is_exact;
    let scales = scale_places(problem, instruction).into_iter().find(|&scales| scales != Scales::Operand)?;
    // Even scales that never change are applied with each chunk.
    let scales = if scales == Scales::Epilogue { Scales::Accumulator } else { scales };
    takes_b.then_some((instruction, scales))
}

fn blocks_per_multiprocessor(gpu: &NvidiaGpu, problem: &Problem) -> f64 {
    problem.rows() * problem.n.div_ceil(CHUNK.n as usize) as f64 / f64::from(gpu.multiprocessors)
}

/// Whether blocks that each have all of K share out the weights well enough.
fn is_spread(gpu: &NvidiaGpu, problem @ Problem { signature, .. }: &Problem) -> bool {
    let tile_bytes = signature.b.format.bytes(Shape::from([CHUNK.n as usize, problem.k])) as f64;
    let share = blocks_per_multiprocessor(gpu, problem);
    if share < 0.5 {
        return tile_bytes <= LONE_BLOCK_BYTES;
    }
    // Memory evens out a last round, unless decoding is what takes the time. The persistent kernel is then quicker,
    // if it has no super-blocks to gather and no f32 to split.
    let Signature { a, b, routed, .. } = signature;
    let is_light = b.format.element.bits() == 4 && b.format.super_block().is_none();
    let has_rival = is_light && a.format.element != Element::F32 && routed.is_none();
    let excess = share.ceil() - share;
    !has_rival || excess <= 0.2 * share || excess * tile_bytes <= MOST_EXCESS_BYTES
}

pub(super) fn candidates(gpu: &NvidiaGpu, problem: &Problem, pins: &MatmulPins) -> Vec<Candidate<VectorPlan>> {
    // It reads a matrix once for each row that meets it.
    let has_single_rows = problem.rows() <= 1.15 * problem.matrices();
    let suits = has_single_rows && is_spread(gpu, problem);
    let path = path(gpu, problem, pins).filter(|_| suits || pins.family == Some(Family::Vector));
    let Some((instruction, scales)) = path else { return Vec::new() };
    // Smaller blocks end faster than a multiprocessor starts new ones.
    let [least, most] = [LEAST_WARPS, MOST_WARPS].map(|warps| warps / problem.signature.parts());
    // Plain weights may have to wait for the kernel before, so their blocks should all fit at once if they can.
    let together = blocks_per_multiprocessor(gpu, problem).ceil() as usize;
    let is_plain = !problem.signature.b.is_in_fragments() && !problem.signature.is_fused();
    let fits_at_once = is_plain && (2..=(most / least) as usize).contains(&together);
    let [least, most] = if fits_at_once { [most / together as u32; 2] } else { [least, most] };
    let most = problem.k.div_ceil(CHUNK.k as usize).min(most as usize) as u32;
    let usual = (least.min(most)..=most).map(|slices| Tile { k: slices * CHUNK.k, ..CHUNK });
    let candidate = |block: Tile| {
        let plan = VectorPlan { instruction, scales, block, warp: pins.warp.unwrap_or(CHUNK) };
        Candidate { plan, verdict: plan.check(&problem.signature).map(|()| plan.micros(gpu, problem)) }
    };
    pins.block.map_or_else(|| usual.collect(), |block| vec![block]).into_iter().map(candidate).collect()
}
