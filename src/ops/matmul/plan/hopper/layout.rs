//! What a persistent plan takes of a multiprocessor, and the rules that its kernel needs it to keep.

use super::{PersistentPlan, Side, WIDTHS, compiled_width, has_light_weights, is_dense, path};
use crate::format::{Element, Format, Shift, SuperBlock, WHOLE_AXIS};
use crate::hardware::NvidiaGpu;
use crate::ops::matmul::plan::mma::unit_k;
use crate::ops::matmul::plan::{Scales, Signature, Store, Terms};
use crate::plan::{Operand, Tile, gcd, require};

const REGISTER_FILE: u32 = 65536;
const MOST_REGISTERS: u32 = 248;
const GROUP_THREADS: u32 = 128;
/// The registers in which a gatherer can hold scales that are on their way.
const MOST_SCALE_REGISTERS: u32 = 20;
pub(super) const WIDEST_BY_WARPS: u32 = 32;

/// A plan together with its operands, from which everything else about its kernel follows.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// The kernel is given B as its A, and A as its B. Every other field is as the kernel sees it.
    pub is_swapped: bool,
    pub signature: Signature,
    /// With the M that is compiled, and the K and the count of one slice's stages.
    pub plan: PersistentPlan,
    /// The rows of A that a tile takes.
    pub tile_m: u32,
    /// The sets of warpgroups that share a block's K.
    pub slices: u32,
    /// A and B as TMA reads them.
    pub staged_a: Operand,
    pub staged_b: Operand,
    /// If A has two, a pass before the matmul leaves them in the room of an f32.
    pub terms: Terms,
}

/// One stage's scales or shifts of an operand.
struct Table {
    entries: u32,
    /// Of one gathering lane.
    registers: u32,
}

impl Layout {
    pub fn new(signature: &Signature, plan: &PersistentPlan) -> Self {
        let side = Side::of(plan);
        let (is_swapped, signature, plan) = (side == Side::Swapped, side.signature(*signature), side.plan(*plan));
        let [widens_a, widens_b] = path::widens(&signature, plan.path());
        let [staged_a, staged_b] =
            [(signature.a, widens_a), (signature.b, widens_b)].map(|(operand, is_widened)| match is_widened {
                true => Operand { transposed: operand.transposed, ..Operand::new(Format::BF16) },
                false => operand,
            });
        let terms = Terms::new(&signature, plan.path());
        let staged_a = if terms.a > 1 { Operand::new(Format::F32) } else { staged_a };
        let slices = plan.block.k / plan.warp.k;
        let with_room = |m: u32| {
            let (block, warp) = (Tile { m, k: plan.warp.k, ..plan.block }, Tile { m, ..plan.warp });
            let (tile_m, plan) = (plan.block.m, PersistentPlan { block, warp, stages: plan.stages * slices, ..plan });
            Self { is_swapped, signature, plan, tile_m, slices, staged_a, staged_b, terms }
        };
        let layout = with_room(compiled_width(plan.block.m));
        // That makes fewer kernels. Two bands have no registers for it.
        let has_spare_room = layout.tile_m_varies() && plan.warp.n == 16;
        if has_spare_room { with_room(plan.block.m.next_multiple_of(64)) } else { layout }
    }

    /// Whether the weights are narrower than the instruction's type.
    pub(super) fn is_decoded(&self) -> bool {
        self.staged_b.format.element.bits() < self.plan.instruction.operand().0.bits()
    }

    /// Whether the kernel has a main loop for each of several widths. Loops that scale sums, or decode any but light
    /// weights, are slow to compile. With integer sums, or decoding in a cluster, the compiler runs out of registers.
    pub fn tile_m_varies(&self) -> bool {
        let (taken, _) = self.plan.instruction.operand();
        let is_plain = taken.bits() == 16 && [self.staged_a.format, self.staged_b.format] == [Format::plain(taken); 2];
        let is_light =
            has_light_weights(&self.signature) && self.plan.scales != Scales::Accumulator && self.plan.cluster == 1;
        let is_wide = self.plan.block.m > self.widest_fixed();
        (is_plain || is_light) && is_wide && !self.staged_a.transposed && !self.signature.is_fused()
    }

    /// Up to here a kernel has one width, since rows to spare cost less than its further loops would.
    fn widest_fixed(&self) -> u32 {
        if is_dense(&self.signature) { 32 } else { 128 }
    }

    /// No kernel has over four loops, and each block of a cluster loads whole octets.
    pub fn tile_m_step(&self) -> u32 {
        if self.plan.block.m == 160 && self.plan.cluster == 1 { 8 } else { 16 }
    }

    /// Each M of a tile that the same kernel serves, from the most down.
    pub fn tile_ms(&self) -> Vec<u32> {
        let (most, loops) = (self.plan.block.m, if self.tile_m_varies() { 4 } else { 1 });
        let down = (1..=most).rev().step_by(self.tile_m_step() as usize);
        down.take(loops).filter(|&m| m == most || m > self.widest_fixed()).collect()
    }

    /// Whether a pass before the matmul decodes A, and B.
    pub fn widens(&self) -> [bool; 2] {
        path::widens(&self.signature, self.plan.path())
    }

    /// Whether the weights pass through registers on their way to the instruction.
    pub(super) fn is_in_registers(&self) -> bool {
        self.signature.b.is_in_fragments() || self.is_decoded() || self.is_by_warps() || self.terms.b > 1
    }

    /// Whether the last tile of M loads only the rows that A has.
    pub fn trims_activations(&self) -> bool {
        !self.staged_a.transposed && self.plan.cluster == 1 && self.signature.routed.is_none()
    }

    /// Whether the last tile of N loads only the rows that B has.
    pub fn trims_weights(&self) -> bool {
        !self.is_in_registers() && !self.staged_b.transposed && !self.signature.is_fused()
    }

    pub fn is_by_warps(&self) -> bool {
        path::is_by_warps(self.plan.instruction)
    }

    /// The warpgroups that multiply in one slice.
    pub fn consumers(&self) -> u32 {
        self.plan.block.n / (4 * self.plan.warp.n)
    }

    /// A block's tile and a warp's, in each weight that the rows of B come from.
    pub fn part_tiles(&self) -> [Tile; 2] {
        [self.plan.block, self.plan.warp].map(|tile| Tile { n: tile.n / self.signature.parts(), ..tile })
    }

    /// Whether a gate needs sums that different threads hold, so that they pass through shared memory unfinished.
    pub fn stores_by_rows(signature: &Signature) -> bool {
        signature.gating.is_some() && (signature.parts() == 1 || signature.result_group() > 1)
    }

    /// The warpgroups that store together: all of them, if a group of quantized results is wider than one's.
    pub(super) fn storing_team(&self) -> u32 {
        if 2 * self.signature.result_group() > 4 * self.plan.warp.n { self.consumers() } else { 1 }
    }

    pub fn threads(&self) -> u32 {
        (self.consumers() * self.slices + 1) * GROUP_THREADS
    }

    /// The K that is summed before scales are applied, or all of a stage if none are.
    pub fn group_k(&self) -> u32 {
        let PersistentPlan { block, scales, instruction, .. } = self.plan;
        // fp8 sums keep about 13 bits, and warps need several chains of instructions to overlap.
        let most = if instruction.operand().0 == Element::E4M3 || self.is_by_warps() { 128 } else { block.k };
        let groups = [self.staged_a, self.staged_b].map(|operand| operand.block_extent()[1]);
        groups.into_iter().filter(|_| scales == Scales::Accumulator).fold(gcd(block.k, most), gcd)
    }

    /// The K of the instructions that start together, where no scale comes between. Weights in registers need two
    /// such steps, to decode one while the other runs.
    pub fn step_k(&self) -> u32 {
        let (stage_k, instruction_k) = (self.plan.block.k, self.plan.instruction.operand().1);
        let most = (256 / self.total_registers() / self.terms.b).clamp(1, 8).next_power_of_two();
        if self.is_in_registers() { (stage_k / 2).clamp(instruction_k, most * instruction_k) } else { stage_k }
    }

    /// The rows of M in one `wgmma`. Sums that are scaled need registers beside the totals, so they come in pieces.
    pub fn piece_m(&self) -> u32 {
        let PersistentPlan { block, scales, .. } = self.plan;
        let fits = |width: &u32| block.m.is_multiple_of(*width);
        // Narrow pieces read the weights from shared memory more often, which is what limits them.
        let widths = match () {
            () if self.is_swapped => &[128, 96, 64][..],
            () if self.has_few_scales_of_a() && !self.is_in_registers() => &[128, 64, 32],
            () => &[64, 32],
        };
        let piece = widths.iter().copied().find(fits).filter(|_| scales == Scales::Accumulator);
        piece.unwrap_or(block.m)
    }

    /// Whether a piece's scales of A take no registers to speak of.
    fn has_few_scales_of_a(&self) -> bool {
        self.is_swapped || self.staged_a.block_extent()[1] == WHOLE_AXIS
    }

    /// Two, if there are registers for them.
    pub fn pieces_in_flight(&self) -> u32 {
        if self.registers_with(2) <= self.register_budget()[2] { 2 } else { 1 }
    }

    /// The stages in one trip through the main loop, within which pieces of different stages can overlap.
    pub fn lap_stages(&self) -> u32 {
        let overlaps = self.is_swapped && self.plan.scales == Scales::Accumulator && self.pieces_in_flight() == 2;
        // With more, the compiler spills.
        const LAP_PIECES: u32 = 4;
        let pieces = self.plan.block.m / self.piece_m() * self.plan.block.k / self.group_k();
        if overlaps && self.plan.stages >= 4 && self.slices == 1 { LAP_PIECES.div_ceil(pieces) } else { 1 }
    }

    /// Whether B's offsets are applied to the sums, with the sum of each group of A from the pass that splits it.
    pub fn adds_offsets(&self) -> bool {
        self.terms.a > 1 && self.plan.scales == Scales::Accumulator && self.staged_b.format.shift() == Shift::Offset
    }

    fn tables(&self) -> impl Iterator<Item = Table> {
        let entries = self.plan.block.m * self.plan.block.k / self.group_k();
        let sums = move || self.adds_offsets().then(|| Table { entries, registers: entries.div_ceil(32) });
        (0..self.signature.parts()).flat_map(move |_| self.scale_tables().chain(sums()))
    }

    fn scale_tables(&self) -> impl Iterator<Item = Table> {
        let [block, _] = self.part_tiles();
        [(self.staged_a, block.m), (self.staged_b, block.n)].into_iter().flat_map(move |(operand, rows)| {
            let [block_rows, block_cols] = operand.block_extent();
            let down = if block_rows == WHOLE_AXIS { 1 } else { rows / gcd(block_rows, rows) };
            let entries = down * block.k / gcd(block_cols, block.k);
            if let Some(layout) = operand.format.super_block() {
                // A lane holds what its rows need of each record: all, or else the factors and a few entries.
                let records = rows / 32 * block.k.div_ceil(SuperBlock::VALUES);
                let words = if block.k < SuperBlock::VALUES { 3 + block.k / 128 } else { layout.words() as u32 };
                return vec![Table {
                    entries: entries * (1 + u32::from(layout.has_offsets)),
                    registers: records * words,
                }];
            }
            let scale = operand.format.scale_type();
            let shift = match operand.format.shift() {
                Shift::None => None,
                Shift::Zero => Some(Element::Int8),
                Shift::Offset => scale,
            };
            let vector = if operand.is_in_fragments() && block_rows == 1 { 4 } else { 1 };
            let registers =
                move |element: Element| entries.div_ceil(32 * vector) * (vector * element.bits()).div_ceil(32);
            scale
                .into_iter()
                .chain(shift)
                .map(move |element| Table { entries, registers: registers(element) })
                .collect()
        })
    }

    fn scale_registers(&self) -> u32 {
        self.tables().map(|table| table.registers).sum()
    }

    /// The room for a stage's activations and weights.
    pub(super) fn tile_bytes(&self) -> u32 {
        self.bytes_with(self.plan.block.m).iter().sum::<u32>().next_multiple_of(1024)
    }

    /// What is loaded into it, of A and of B.
    pub(super) fn loaded_bytes(&self) -> [u32; 2] {
        self.bytes_with(self.tile_m)
    }

    fn bytes_with(&self, m: u32) -> [u32; 2] {
        let block = self.plan.block;
        [(self.staged_a, m), (self.staged_b, block.n)]
            .map(|(operand, rows)| operand.format.element.bytes((rows * block.k).into()) as u32)
    }

    fn stored_bits(&self) -> u32 {
        self.signature.route_weight().map_or(self.signature.epilogue.output, |_| self.signature.term_type()).bits()
    }

    /// The rows of output that one TMA store writes.
    pub fn chunk_rows(&self) -> u32 {
        if self.is_swapped { 64 } else { gcd(self.plan.block.m, 1024 / self.stored_bits()) }
    }

    /// The shared memory through which a warpgroup's output passes.
    pub fn staging_bytes(&self) -> u32 {
        if Self::stores_by_rows(&self.signature) {
            // Up to two chunks of 16 padded rows of sums.
            return self.plan.block.m.min(32) * (4 * self.plan.warp.n + 4) * 4;
        }
        let all = self.plan.block.m * self.part_tiles()[1].n * self.stored_bits() / 2;
        // A second buffer gives way to tables of scales, or to one more stage of a tile with a side of 192.
        let has_tables = self.plan.scales == Scales::Accumulator && self.tables().any(|table| table.entries > 1);
        let has_side_of_192 = self.consumers() == 3 || (self.is_swapped && self.plan.block.m == 192);
        let needs_room =
            has_tables || (has_side_of_192 && (is_dense(&self.signature) || has_light_weights(&self.signature)));
        let most = if needs_room { 8 << 10 } else { 16 << 10 };
        if self.plan.store == Store::Shuffle { all.min(most) } else { 0 }
    }

    /// The room for a routed matmul's list of tiles. A longer one stays in global memory.
    pub fn kept_list_words(&self) -> u32 {
        if self.signature.routed.is_some() { 512 } else { 0 }
    }

    pub fn shared_bytes(&self) -> u32 {
        const BARRIERS: u32 = 16;
        // In C++, what a kernel lacks still takes room: three of each part's tables, and members of the whole.
        const ABSENT_TABLES: u32 = 48;
        const ABSENT_MEMBERS: u32 = 144;
        let tables: u32 = self.tables().map(|table| (4 * table.entries).next_multiple_of(16)).sum();
        // Swapped, each block of A's rows may have its own copy, with both operands' scales in it.
        let [rows, cols] = self.staged_a.block_extent();
        let merges = self.is_swapped && cols != WHOLE_AXIS && rows != WHOLE_AXIS;
        let copies = if merges { self.plan.block.m / gcd(rows, self.plan.block.m) } else { 1 };
        let stage = self.tile_bytes() + copies * tables + self.signature.parts() * ABSENT_TABLES + BARRIERS;
        let slice_sums = (self.slices - 1) * self.plan.block.m * self.plan.block.n * 4;
        let row_starts = if self.signature.routed.is_some() { 3 * self.plan.block.m } else { 0 };
        let routes = 4 * (row_starts + self.kept_list_words());
        let others = self.consumers() * self.staging_bytes() + slice_sums + routes + ABSENT_MEMBERS;
        (self.plan.stages.min(64) * stage + others).next_multiple_of(1024)
    }

    /// More than half a multiprocessor's. Else two blocks of one kernel can land on one, and take twice as long.
    pub fn claimed_shared_bytes(&self, gpu: &NvidiaGpu) -> u32 {
        self.shared_bytes().max(gpu.shared_bytes / 2 + 1024)
    }

    fn total_registers(&self) -> u32 {
        self.plan.warp.m * self.plan.warp.n / 32
    }

    /// An estimate for a thread that multiplies.
    fn registers(&self) -> u32 {
        self.registers_with(self.pieces_in_flight())
    }

    fn registers_with(&self, pieces_in_flight: u32) -> u32 {
        let PersistentPlan { block, warp, scales, instruction, .. } = self.plan;
        let (bands, instruction_k) = (warp.n / 16, instruction.operand().1);
        let for_weights = |k: u32| if self.is_in_registers() { 4 * self.terms.b * k / instruction_k } else { 0 };
        let working = match scales {
            _ if self.is_by_warps() => bands * (warp.m / 2 + 10) + warp.m / 2 + 4,
            Scales::Accumulator => {
                let groups = (bands * block.k / self.group_k()).min(pieces_in_flight);
                let of_a = if self.has_few_scales_of_a() { 0 } else { self.piece_m() / 4 };
                pieces_in_flight * self.piece_m() / 2 + of_a + groups * for_weights(self.group_k())
            }
            _ => bands * for_weights(2 * self.step_k() + instruction_k),
        };
        // Codes in stored order are read in single words, at swizzled addresses.
        let for_stored = if self.is_decoded() && !self.staged_b.is_in_fragments() { 12 * bands } else { 0 };
        self.total_registers() + working + for_stored + 24
    }

    /// A thread's registers at launch, and then the most for one that loads and for one that multiplies.
    fn register_budget(&self) -> [u32; 3] {
        let (even, groups) =
            ((REGISTER_FILE / self.threads() / 8 * 8).min(MOST_REGISTERS), self.consumers() * self.slices);
        let producer = match self.scale_registers() {
            11.. => 56,
            _ if self.signature.routed.is_some() && groups < 3 && self.total_registers() <= 128 => 56,
            _ if groups >= 3 => 32,
            _ => 40,
        };
        [even, producer, (even + (even - producer) / groups / 8 * 8).min(MOST_REGISTERS)]
    }

    /// The registers of a thread that loads and of one that multiplies, if the first has to give some to the second.
    pub fn register_shares(&self) -> Option<[u32; 2]> {
        let [even, producer, consumer] = self.register_budget();
        (consumer > even && self.registers() + 24 > even).then_some([producer, consumer])
    }

    /// Why the tiles don't fit the instruction, if they don't. Nothing else here is meaningful until they do.
    pub(super) fn check_tiles(signature: &Signature, plan: &PersistentPlan, side: Side) -> Result<(), String> {
        let PersistentPlan { block, warp, cluster, instruction, .. } = side.plan(*plan);
        let layout @ Self { staged_a, signature: Signature { b, .. }, .. } = Self::new(signature, plan);
        // A line of the output is then up to 64 of B's rows.
        let fits_swapped = || layout.plan.block.m.is_multiple_of(64) && warp.m == block.m;
        require(side == Side::Usual || fits_swapped(), || {
            "swapped, a warp has all of its block's N, and the kernel has room for 64, 128, 192 or 256 of it".into()
        })?;
        require(WIDTHS.contains(&layout.plan.block.m) && layout.tile_ms().contains(&block.m), || {
            let between = format!(", or from {} to 256 a multiple of {}", layout.widest_fixed(), layout.tile_m_step());
            format!("a block's M is one of {WIDTHS:?}{}", if layout.tile_m_varies() { &between } else { "" })
        })?;
        require(block.m <= WIDEST_BY_WARPS || !path::is_by_warps(instruction), || {
            format!("mma.sync serves up to {WIDEST_BY_WARPS} rows of M here")
        })?;
        require(warp.m == block.m && [16, 32].contains(&warp.n) && block.k.is_multiple_of(warp.k), || {
            "a warp has all of its block's M, 16 or 32 of N, and a whole share of K".into()
        })?;
        require(block.n.is_multiple_of(4 * warp.n) && block.n <= 256, || {
            "a block's N is whole groups of four warps, and at most 256".into()
        })?;
        require(block.n / (4 * warp.n) * (block.k / warp.k) <= 4, || "at most four warpgroups multiply".into())?;
        let line_k = path::line_k(b, plan.path());
        require(warp.k.is_power_of_two() && (line_k..=512).contains(&warp.k), || {
            format!("a warp's K is a power of two from {line_k} to 512")
        })?;
        require(cluster == 1 || (cluster == 2 && block.m >= 16), || {
            "a cluster is one block, or two with 16 rows of M or more".into()
        })?;
        Self::check_fused(signature, plan)?;
        if Self::stores_by_rows(signature) {
            require(plan.store == Store::Shuffle, || "this gate needs the shuffled store".into())?;
        } else {
            require(plan.store == Store::Direct || block.m >= 16, || "a shuffled store needs 16 rows of M".into())?;
        }
        let is_transposed = staged_a.transposed || (b.transposed && !b.is_in_fragments());
        require(!is_transposed || warp.k <= 256, || "a transposed operand's stage is at most 256 of K".into())?;
        require(!staged_a.transposed || block.m.is_multiple_of(64), || "transposed A comes in 64 rows of M".into())
    }

    fn check_fused(signature: &Signature, plan: &PersistentPlan) -> Result<(), String> {
        require(signature.routed.is_none() || plan.cluster == 1, || "blocks don't share routed rows".into())?;
        require(2 * signature.result_group() <= plan.block.n, || "a block makes whole groups of the result".into())?;
        let has_both = plan.warp.n == 32 && !path::widens(signature, plan.path())[1];
        require(signature.parts() == 1 || has_both, || {
            "a warp takes 16 rows of the gate and 16 of the up projection, which no pass decodes first".into()
        })
    }

    /// Why the kernel can't be built or run, if it can't.
    pub(super) fn check(&self, gpu: &NvidiaGpu) -> Result<(), String> {
        require((3..=32).contains(&self.plan.stages), || "a ring has 3 to 32 stages".into())?;
        // A slice may hold one stage until it has started the next.
        require(self.plan.stages >= 2 * self.slices, || "each share of K needs two stages".into())?;
        let (shared, most) = (self.shared_bytes(), gpu.shared_bytes);
        require(shared <= most, || format!("it needs {shared} bytes of shared memory, and a block has {most}"))?;
        // A gatherer that gives no registers away has as many as any thread.
        let spare = if self.register_shares().is_none() && self.staged_b.format.super_block().is_some() {
            self.register_budget()[0] / 3
        } else {
            0
        };
        require(self.scale_registers() <= MOST_SCALE_REGISTERS.max(spare), || {
            "a stage has too many scales to gather".into()
        })?;
        let unit_k = if self.is_in_registers() { unit_k(32, self.staged_b.format.element) } else { 0 };
        require(self.plan.block.k >= unit_k, || format!("a stage of a prepared B is at least {unit_k} of K"))?;
        let (registers, [even, _, most]) = (self.registers(), self.register_budget());
        // The compiler holds each instruction to the registers at launch, and wants this many beside its sums.
        const BESIDE_SUMS: u32 = 26;
        let fits_at_launch = self.piece_m() / 2 + BESIDE_SUMS <= even;
        require(fits_at_launch, || format!("one instruction needs more than the {even} registers at launch"))?;
        require(registers <= most, || format!("it needs about {registers} registers, and a thread has {most}"))
    }
}
