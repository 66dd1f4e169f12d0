//! Hopper's persistent matmul: its source, tensor maps, schedule and workspace.

use super::combine::{self, Combine};
use super::{Tiles, common_source};
use crate::Result;
use crate::backend::native::{Grid, Queue, Source, TensorTiling};
use crate::backend::{PlaneView, TensorMap, View, arguments};
use crate::error::{ensure, error};
use crate::format::{Element, Shape};
use crate::hardware::Architecture;
use crate::ops::matmul::MatmulCall;
use crate::ops::matmul::plan::hopper::{Layout, PersistentPlan, Schedule};
use crate::ops::matmul::plan::mma::unit_k;
use crate::ops::matmul::plan::{Signature, Store};
use crate::plan::Tile;

/// The bytes of a swizzled line.
const LINE_BYTES: u32 = 128;
/// A gathered row's start is 32 bits, in units of 16 bytes.
const MOST_GATHERED_BYTES: u64 = 16 << 32;
/// Up to this many rows, the tiles that share a weight run at once. It can then leave L2 before what is used again.
const MOST_ROWS_TO_EVICT_WEIGHTS: usize = 512;

arguments! {
    struct MatmulParams<'a> {
        value activations: TensorMap,
        /// With boxes that end where A does, so that its last tile loads no zeros.
        value last_activations: TensorMap,
        value weights: TensorMap,
        /// Likewise for B, if the layout trims it.
        value last_weights: TensorMap,
        value up_weights: TensorMap,
        value out_map: TensorMap,
        /// For the rows that a tile has beyond its whole chunks.
        value short_out_map: TensorMap,
        include call: MatmulCall<'a>,
        include tiles: Tiles<'a>,
        /// For B's offsets: a row for each group of K, with the sum of each row of A over it.
        read activation_sums: Option<&'a PlaneView>,
        include combine: Combine<'a>,
        /// What routed rows are gathered from: A's codes, or what a pass before has made of them.
        read staged_a: Option<&'a PlaneView>,
        value staged_row_bytes: u32,
        value tile_m: u32,
        value tile_stages: u32,
        value whole_tiles: u32,
        value cut_stages: u32,
        value cutting_clusters: u32,
        value most_cuts: u32,
        value out_is_aligned: u32,
        /// The caller's B, which is the kernel's A if they are swapped.
        value evicts_weights: u32,
    }
}

arguments! {
    struct WidenParams<'a> {
        read a: &'a View,
        read b: &'a View,
        write wide_a: Option<&'a PlaneView>,
        write wide_b: Option<&'a PlaneView>,
    }
}

arguments! {
    struct SplitParams<'a> {
        read a: &'a View,
        write terms: &'a PlaneView,
        write sums: Option<&'a PlaneView>,
    }
}

/// The end of the instruction's name: its K, and the types of the sums, the weights and the activations.
fn instruction_types(signature: &Signature, plan: &PersistentPlan) -> String {
    // An 8-bit operand is read as it is, so one that the instruction lacks fails to compile. Narrower ones become e4m3.
    let fp8 = |element: Element| if element.bits() == 8 { element } else { Element::E4M3 };
    match plan.instruction.operand().0 {
        Element::Int8 => "k32.s32.s8.s8".into(),
        Element::E4M3 => format!("k32.f32.{}.{}", fp8(signature.b.format.element), fp8(signature.a.format.element)),
        wide => format!("k16.f32.{wide}.{wide}"),
    }
}

pub(super) fn source(signature: &Signature, plan: &PersistentPlan) -> Source {
    let layout = Layout::new(signature, plan);
    let signature = &layout.signature;
    let [block, warp] = layout.part_tiles();
    let [producer, consumer] = layout.register_shares().unwrap_or_default();
    let widths = if layout.tile_m_varies() { layout.tile_ms() } else { vec![layout.piece_m()] };
    let widths: Vec<String> = widths.iter().map(|width| format!("DO({width}, __VA_ARGS__)")).collect();
    let source = common_source("matmul/hopper/matmul.cu", signature, layout.terms, block, warp)
        .params::<WidenParams>()
        .params::<SplitParams>()
        .params::<MatmulParams>()
        .choice("Scales", "SCALES", layout.plan.scales)
        .choice("Store", "STORE", layout.plan.store)
        .number("STAGES", layout.plan.stages)
        .operand("StagedA", layout.staged_a)
        .element("OPERAND", plan.instruction.operand().0)
        .number("CLUSTER", plan.cluster)
        .number("GROUP_K", layout.group_k())
        .number("STEP_K", layout.step_k())
        .number("STAGING_BYTES", layout.staging_bytes())
        .number("KEPT_LIST_WORDS", layout.kept_list_words())
        .number("SHARED_BYTES", layout.shared_bytes())
        .number("SLICES", layout.slices)
        .number("LEAST_TILE_M", layout.tile_ms().into_iter().fold(block.m, u32::min))
        .number("TILE_M_STEP", layout.tile_m_step())
        .number("PIECE_M", layout.piece_m())
        .number("PIECES_IN_FLIGHT", layout.pieces_in_flight())
        .number("LAP_STAGES", layout.lap_stages())
        .number("PRODUCER_REGISTERS", producer)
        .number("CONSUMER_REGISTERS", consumer)
        .number("BY_WARPS", u32::from(layout.is_by_warps()))
        .number("TRIMS_ACTIVATIONS", u32::from(layout.trims_activations()))
        .number("TRIMS_WEIGHTS", u32::from(layout.trims_weights()))
        .number("SWAPPED", u32::from(layout.is_swapped))
        .macro_value("SPLITS_A", u32::from(layout.terms.a > 1))
        .macro_value("WIDENS_A", u32::from(layout.widens()[0]))
        .macro_value("WIDENS_B", u32::from(layout.widens()[1]))
        .macro_value("IN_CLUSTERS", u32::from(plan.cluster > 1))
        .macro_value("FOR_EACH_WIDTH(DO, ...)", widths.join(" "))
        .macro_value("WGMMA_TYPES", format_args!("{:?}", instruction_types(signature, plan)));
    // The kernel tells B from A by its type.
    if layout.widens()[1] { source.operand("StagedB", layout.staged_b) } else { source.declare("using StagedB = B;") }
}

/// A map for boxes of `lines` swizzled lines, of a plane whose rows are taken `step` values at a time.
fn map_in_lines(queue: &mut dyn Queue, plane: &PlaneView, lines: u32, step: u32) -> Result<TensorMap> {
    let unit_bytes = plane.element.bits() / 8;
    let box_cols = LINE_BYTES / unit_bytes;
    // A longer step asks for the neighbouring line itself, and twice is slower than once.
    let reads_ahead = step <= box_cols;
    queue.tensor_map(plane, TensorTiling { unit_bytes, box_rows: lines, box_cols, is_swizzled: true, reads_ahead })
}

fn map_weights(queue: &mut dyn Queue, weights: &View, codes: &PlaneView, block: Tile) -> Result<TensorMap> {
    if !weights.operand().is_in_fragments() {
        let (lines, step) = if weights.transposed { (block.k, block.n) } else { (block.n, block.k) };
        return map_in_lines(queue, codes, lines, step);
    }
    // A box's row is as many of a stage's units as it can hold, up to four.
    let unit_k = unit_k(32, codes.element);
    let unit_words = codes.element.bytes((16 * unit_k).into()) as u32 / 8;
    let units = (block.k / unit_k).min(if unit_words <= 64 { 4 } else { 2 });
    let tiling = TensorTiling {
        unit_bytes: 8,
        box_rows: block.n / 16,
        box_cols: units * unit_words,
        is_swizzled: false,
        reads_ahead: false,
    };
    queue.tensor_map(codes, tiling)
}

pub(super) fn launch(
    queue: &mut dyn Queue,
    signature: &Signature,
    plan: &PersistentPlan,
    call: MatmulCall,
) -> Result<()> {
    let Architecture::Nvidia(gpu) = queue.hardware().architecture else {
        return Err(error!(Internal, "only NVIDIA's GPUs have the persistent kernel"));
    };
    let layout = Layout::new(signature, plan);
    let rows = match signature.routed {
        Some(_) => call.routed.tokens as usize * call.routed.top as usize,
        None => call.out.shape.batch * call.out.shape.rows,
    };
    let evicts_weights = rows <= MOST_ROWS_TO_EVICT_WEIGHTS * call.b.shape.batch;
    let call = if layout.is_swapped { MatmulCall { a: call.b, b: call.a, ..call } } else { call };
    let (plan, block, out, a) = (&layout.plan, layout.plan.block, call.out, call.a.logical_shape());
    let is_routed = signature.routed.is_some();
    let m = if is_routed { call.routed.most_tiles as usize * block.m as usize } else { a.rows };
    let n = signature.gating.map_or(call.b.logical_shape().rows, |_| 2 * out.shape.cols);
    let (tile_m, schedule) = (layout.tile_m, Schedule::new(&gpu, &layout, [out.shape.batch, m, n, call.k()]));

    // A part for each block and for each tile that is cut. This bound holds for every M, so one warm-up covers all.
    let parts = if plan.split_k > 1 { 2 * schedule.room * plan.cluster } else { 0 };
    let room_for = |view: &View, widens: bool| {
        let in_whole_lines = Shape { cols: view.shape.cols.next_multiple_of(LINE_BYTES as usize / 2), ..view.shape };
        (Element::Bf16, if widens { in_whole_lines } else { [0, 0].into() })
    };
    // Terms come for a whole instruction's K at a time.
    let split_shape = Shape { cols: a.cols.next_multiple_of(plan.instruction.operand().1 as usize), ..a };
    let sums_shape = Shape { rows: a.cols.div_ceil(layout.group_k() as usize), cols: a.rows, ..a };
    let [partial_sums, split_a, activation_sums, wide_a, wide_b, terms] = queue.workspace([
        (Element::F32, [parts, block.m * block.n].map(|extent| extent as usize).into()),
        (Element::F32, if layout.terms.a > 1 { split_shape } else { [0, 0].into() }),
        (Element::F32, if layout.adds_offsets() { sums_shape } else { [0, 0].into() }),
        room_for(call.a, layout.widens()[0]),
        room_for(call.b, layout.widens()[1]),
        combine::terms(signature, &call),
    ])?;
    let [arrivals, column_arrivals] = combine::counters(queue, (parts * layout.consumers()).into(), block, &call)?;

    let widened =
        [(wide_a, call.a), (wide_b, call.b)].map(|(room, view)| Some(PlaneView { shape: view.shape, ..room? }));
    let [wide_a, wide_b] = widened.each_ref().map(Option::as_ref);
    if let Some(most) = widened.iter().flatten().map(|plane| plane.shape.count()).max() {
        queue.dispatch(
            "widen_operands",
            Grid::looping(most / 32).starting_early(),
            &WidenParams { a: call.a, b: call.b, wide_a, wide_b },
        )?;
    }
    if let Some(terms) = &split_a {
        let params = SplitParams { a: call.a, terms, sums: activation_sums.as_ref() };
        queue.dispatch("split_activations", Grid::looping(terms.shape.count() / 8).starting_early(), &params)?;
    }

    let staged_a = wide_a.or(split_a.as_ref()).unwrap_or(&call.a.codes);
    let is_in_reach = !is_routed || staged_a.span().end - staged_a.offset < MOST_GATHERED_BYTES;
    ensure!(is_in_reach, Unsupported, "the rows of a routed A lie within {MOST_GATHERED_BYTES} bytes");
    let is_transposed = layout.staged_a.transposed;
    let last_rows = if layout.trims_activations() { (a.rows as u32 - 1) % tile_m + 1 } else { tile_m };
    let mut map_activations = |rows: u32| {
        let (lines, step) = if is_transposed { (block.k, rows) } else { (rows, block.k) };
        if is_routed { Ok(TensorMap::default()) } else { map_in_lines(queue, staged_a, lines / plan.cluster, step) }
    };
    let last_activations = map_activations(last_rows)?;
    let activations =
        if schedule.tiles_m > 1 && last_rows < tile_m { map_activations(tile_m)? } else { last_activations };
    let out_is_aligned = terms.is_some() || out.alignment() == 16;
    let out_has_map =
        out_is_aligned && plan.store == Store::Shuffle && !is_routed && !Layout::stores_by_rows(signature);

    let mut map_out = |rows: u32| {
        if out_has_map && rows > 0 { map_in_lines(queue, out, rows, block.n) } else { Ok(TensorMap::default()) }
    };
    let short_rows = if layout.is_swapped { 0 } else { tile_m % layout.chunk_rows() };
    let (out_map, short_out_map) = (map_out(layout.chunk_rows())?, map_out(short_rows)?);

    let (tiles_m, tiles_n, threads) = (schedule.tiles_m, schedule.tiles_n, layout.threads());
    let ([part_block, _], mut call) = (layout.part_tiles(), call);
    let combine = Combine::new(&mut call, terms.as_ref(), column_arrivals.as_ref());
    let b_codes = wide_b.unwrap_or(&call.b.codes);
    let weights = map_weights(queue, call.b, b_codes, part_block)?;
    let rows_past_tiles = if layout.trims_weights() { n as u32 % block.n } else { 0 };
    let last_weights =
        if rows_past_tiles > 0 { map_in_lines(queue, b_codes, rows_past_tiles, block.k)? } else { weights };
    let params = MatmulParams {
        activations,
        last_activations,
        weights,
        last_weights,
        up_weights: call
            .gate
            .up
            .map_or(Ok(TensorMap::default()), |up| map_weights(queue, up, &up.codes, part_block))?,
        out_map,
        short_out_map,
        call,
        tiles: Tiles {
            tiles_m,
            tiles_n,
            tile_order: plan.tile_order.min(tiles_m),
            partial_sums: partial_sums.as_ref(),
            arrivals: arrivals.as_ref(),
        },
        activation_sums: activation_sums.as_ref(),
        combine,
        staged_a: is_routed.then_some(staged_a),
        staged_row_bytes: staged_a.row_bytes() as u32,
        tile_m,
        tile_stages: schedule.tile_stages,
        whole_tiles: Grid::new(schedule.whole_tiles, threads)?.blocks,
        cut_stages: schedule.cut_stages(),
        cutting_clusters: schedule.cutting_clusters,
        most_cuts: schedule.most_cuts,
        out_is_aligned: out_is_aligned.into(),
        evicts_weights: evicts_weights.into(),
    };
    let clusters = if is_routed { schedule.most_clusters() } else { schedule.clusters };
    let grid = Grid::new((clusters * plan.cluster).into(), threads)?;
    queue.dispatch("matmul", grid.shared_bytes(layout.claimed_shared_bytes(&gpu)).starting_early(), &params)?;
    combine.finish(queue, &params)
}
