//! The main loop: the sums of one tile. One thread walks all of K in order, so the thread count never changes a bit.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::activations::{Activations, Packing, Sources};
use super::kernels::{self, Chunk, MOST_STRIPS, PackedKernel, RUN, Target};
use super::scales::{ScaleReader, Steps};
use super::unpack::Unpacker;
use super::widen::{Codes, SignedBytes, float_book, mark_subnormals, widen};
use crate::Result;
use crate::backend::View;
use crate::backend::cpu::simd::{LANES, Simd, Vector, vectorized, with_simd};
use crate::backend::cpu::strips::{Strips, Word, fetch_ahead_of, room};
use crate::backend::cpu::{Panel, Scales, instructions, pieces};
use crate::format::{Format, Slot};
use crate::ops::matmul::plan::Signature;
use crate::ops::matmul::plan::cpu::{Method, PanelPlan, has_strips, quad_stride, step};
use crate::plan::Order;

/// Some rows of A, and the rows of one matrix of B that they meet, which start a strip.
pub(super) struct Tile<'a> {
    pub sources: Sources<'a>,
    pub batch: usize,
    pub cols: Range<usize>,
}

impl Tile<'_> {
    fn strips(&self) -> usize {
        self.cols.len().div_ceil(LANES)
    }

    /// The values from one row of its sums to the next.
    pub fn stride(&self) -> usize {
        self.strips() * LANES
    }
}

/// What one strip goes through.
#[derive(Default)]
struct Stages {
    words: Vec<Vector>,
    quads: Vec<Vector>,
    values: Vec<Vector>,
    steps: Steps,
}

#[derive(Default)]
pub(super) struct Scratch {
    a: Activations,
    stages: [Stages; MOST_STRIPS],
    /// A B that has no strips, dequantized.
    panel: Vec<f32>,
    pub sums: Vec<Vector>,
    /// A gate's sums, while the up projection's are made.
    pub gates: Vec<Vector>,
    /// The sums of unscaled int8, which are exact.
    pub totals: Vec<i64>,
}

/// A call's operands, and the way that one method takes them.
pub(super) struct Product<'a> {
    a: &'a View,
    b: &'a View,
    plan: PanelPlan,
    is_exact: bool,
    codes: Option<Strips<'a>>,
    scales: ScaleReader<'a>,
    unpacker: Option<Unpacker>,
    packed_kernel: Option<PackedKernel>,
    packing: Packing,
    /// What a byte is worth, over any gain.
    unit: f32,
}

fn strips_at_once<S: Simd>(_: S) -> usize {
    S::STRIPS
}

fn has_unsigned_weights<S: Simd>(_: S) -> bool {
    S::HAS_UNSIGNED_WEIGHTS
}

impl<'a> Product<'a> {
    pub fn new([a, b]: [&'a View; 2], signature: &Signature, plan: PanelPlan) -> Result<Self> {
        let are_pairs = [a, b].iter().all(|view| view.format == Format::BF16 && !view.transposed);
        let method = match plan.method() {
            Method::Floats if are_pairs && instructions().bf16_pairs().is_some() => Method::Pairs,
            method => method,
        };
        Self::by(method, [a, b], plan, signature.is_exact())
    }

    /// The same with another weight like B. The two share their packed rows of A.
    pub fn with_weight(&self, b: &'a View) -> Result<Self> {
        Ok(Self { packing: self.packing, ..Self::by(self.packing.method, [self.a, b], self.plan, self.is_exact)? })
    }

    fn by(method: Method, [a, b]: [&'a View; 2], plan: PanelPlan, is_exact: bool) -> Result<Self> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let element = b.format.element;
        let is_unsigned = method == Method::Bytes && with_simd!(|simd| has_unsigned_weights(simd));
        let unpacker = Unpacker::new(element, b.order == Order::Strips, is_unsigned);
        let scaled = if method == Method::Bytes { &[a.format, b.format][..] } else { &[b.format] };
        let step = step(element, scaled).unwrap_or(32);
        let has_bytes = unpacker.is_some() && float_book(element).is_none();
        let packing = Packing {
            call: CALLS.fetch_add(1, Ordering::Relaxed),
            method,
            step,
            gain: if method == Method::Stream && !has_bytes && b.format.scaling.is_some() {
                SignedBytes::GAIN
            } else {
                1.0
            },
            quad_stride: quad_stride(element),
            centre: unpacker.map_or(0, |unpacker| unpacker.centre),
        };
        let codes = Strips::new(b, Slot::Codes)?.filter(|_| has_strips(b.operand()));
        let packed_kernel = unpacker.and_then(|unpacker| kernels::packed_kernel(method, &unpacker, element, step));
        let gain = if method == Method::Stream && has_bytes { SignedBytes::GAIN } else { packing.gain };
        let unit = unpacker.map_or(1.0, |unpacker| unpacker.unit) / gain;
        Ok(Self { a, b, plan, is_exact, packed_kernel, unit, codes, scales: ScaleReader::new(b)?, unpacker, packing })
    }

    /// Leaves the tile's sums in `scratch`.
    pub fn multiply(&self, tile: &Tile, scratch: &mut Scratch) -> Result<()> {
        let tensor_scale = Scales::new(self.b)?.tensor_scale(tile.batch);
        let count = tile.sources.rows.len() * tile.stride();
        self.accumulate(tile, tensor_scale, scratch)?;
        if self.is_exact {
            let sums: &mut [f32] = bytemuck::cast_slice_mut(&mut scratch.sums);
            sums.iter_mut().zip(&scratch.totals[..count]).for_each(|(sum, &total)| *sum = total as f32);
        }
        if self.packing.method == Method::Floats {
            return Ok(());
        }

        // Whatever makes the sums smaller comes last, so that they can overflow but not underflow.
        let factors = [self.unit, tensor_scale / growth(tensor_scale)];
        let sums: &mut [f32] = &mut bytemuck::cast_slice_mut(&mut scratch.sums)[..count];
        let is_finite = vectorized!(sums.iter_mut().fold(true, |is_finite, sum| {
            *sum = *sum * factors[0] * factors[1];
            is_finite & sum.is_finite()
        }));
        if is_finite {
            return Ok(());
        }
        // A scale that comes late can overflow where the values would not, and can miss a NaN of Inf times 0.
        let first = sums.to_vec();
        Self::by(Method::Floats, [self.a, self.b], self.plan, false)?.accumulate(tile, tensor_scale, scratch)?;
        let sums: &mut [f32] = bytemuck::cast_slice_mut(&mut scratch.sums);
        sums.iter_mut().zip(first).filter(|(_, first)| first.is_finite()).for_each(|(sum, first)| *sum = first);
        Ok(())
    }

    fn accumulate(&self, tile: &Tile, tensor_scale: f32, scratch: &mut Scratch) -> Result<()> {
        let Scratch { a, stages, panel, sums, totals, .. } = scratch;
        let (rows, strips, Packing { method, step, .. }) = (tile.sources.rows.len(), tile.strips(), self.packing);
        let sums = room(sums, (rows + 1) * strips);
        sums.fill(Vector::ZERO);
        let totals = room(totals, if self.is_exact { rows * tile.stride() } else { 0 });
        totals.fill(0);
        // One row is bound by memory, which is quickest in one stream.
        let is_thin = method == Method::Stream || (method == Method::Bytes && rows == 1);
        let width = if is_thin { 1 } else { with_simd!(|simd| strips_at_once(simd)) };
        let (whole, packed_kernel) = (strips / width * width, self.packed_kernel.filter(|_| is_thin));
        let unpacker = self.unpacker.as_ref().filter(|_| packed_kernel.is_none());
        let needs_no_room = is_thin && unpacker.is_none() && self.codes.as_ref().is_some_and(Strips::is_interleaved);
        let chunk_depth = if needs_no_room { self.plan.block.k } else { self.plan.warp.k } as usize;

        for depth in pieces(&(0..self.b.logical_shape().cols), self.plan.block.k as usize) {
            a.pack(self.a, &tile.sources, self.packing, &depth)?;
            let whole_panel = Panel { batch: tile.batch, rows: tile.cols.clone(), cols: depth.clone() };
            let strides = if self.codes.is_none() { whole_panel.decode(self.b, panel)? } else { [0; 2] };
            for group in pieces(&(0..whole), width).chain(pieces(&(whole..strips), 1)) {
                let place = |strip: usize| [tile.batch, tile.cols.start / LANES + strip];
                for (strip, Stages { steps, .. }) in group.clone().zip(&mut *stages).filter(|_| self.codes.is_some()) {
                    self.scales.read(place(strip), &depth, step, steps);
                    if method != Method::Floats && growth(tensor_scale) != 1.0 {
                        let scales: &mut [f32] =
                            bytemuck::cast_slice_mut(&mut steps.scales[..depth.len().div_ceil(step)]);
                        vectorized!(scales.iter_mut().for_each(|scale| *scale *= growth(tensor_scale)));
                    }
                }
                for part in pieces(&depth, chunk_depth) {
                    let (mut chunks, before) = ([Chunk::default(); MOST_STRIPS], part.start - depth.start);
                    for ((strip, stages), chunk) in group.clone().zip(&mut *stages).zip(&mut chunks) {
                        *chunk = match &self.codes {
                            Some(codes) => {
                                self.chunk((codes, unpacker), place(strip), &part, before, tensor_scale, stages)
                            }
                            None => {
                                let values = &panel[strip * LANES * strides[0] + before * strides[1]..];
                                let lanes = LANES.min(tile.cols.len() - strip * LANES);
                                gather(values, strides, lanes, room(&mut stages.values, part.len()))
                            }
                        };
                    }
                    let (chunks, shift, sums) =
                        (&chunks[..group.len()], self.b.format.shift(), &mut sums[group.start..]);
                    let target = &mut Target { a, rows, start: part.start, step, shift, sums, sums_stride: strips };
                    match (method, packed_kernel, &self.unpacker) {
                        (_, Some(kernel), Some(unpacker)) => kernel(target, chunks[0], unpacker),
                        (Method::Bytes, _, Some(unpacker)) => kernels::add_byte_products(target, chunks, unpacker),
                        (Method::Stream, ..) => {
                            kernels::add_streamed_products(target, chunks[0], self.b.format.element)
                        }
                        _ => match instructions().bf16_pairs().filter(|_| method == Method::Pairs) {
                            Some(pairs) => kernels::add_float_products::<_, 2>(pairs, target, chunks),
                            None => with_simd!(|simd| kernels::add_float_products::<_, 1>(simd, target, chunks)),
                        },
                    }
                }
            }
            let sums: &mut [f32] = bytemuck::cast_slice_mut(sums);
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += i64::from(std::mem::take(sum) as i32));
        }
        Ok(())
    }

    /// `part` of a strip, as the method's kernel takes it. The strip's steps start `before` values earlier.
    fn chunk<'b>(
        &'b self,
        (codes, unpacker): (&'b Strips, Option<&Unpacker>),
        strip: [usize; 2],
        part: &Range<usize>,
        before: usize,
        tensor_scale: f32,
        Stages { words, quads, values, steps }: &'b mut Stages,
    ) -> Chunk<'b> {
        let (format, Packing { method, step, quad_stride, centre, .. }) = (self.b.format, self.packing);
        let padded = part.len().next_multiple_of(32);
        let [start, end] = [part.start, part.start + padded].map(|col| (format.element.bytes(col as u64) / 4) as usize);
        let mut words = codes.words(strip, start..end, words);
        let ahead = if unpacker.is_some() { words.as_ptr_range().end } else { words.as_ptr() }.cast();
        let bytes_per_run = RUN * LANES * format.element.bits() as usize / 8;
        if let Some(unpacker) = unpacker {
            let quads = room(quads, padded / 4);
            unpacker.unpack(words, quads);
            words = bytemuck::cast_slice(quads);
        }
        if method == Method::Pairs {
            with_simd!(|simd| fetch_ahead_of(simd, words));
            let marked = bytemuck::cast_slice_mut(room(values, words.len()));
            mark_subnormals(bytemuck::cast_slice(words), bytemuck::cast_slice_mut::<Word, _>(marked));
            return Chunk { words: marked, ..Chunk::default() };
        }
        let first = before >> step.trailing_zeros();
        let chunk = Chunk {
            words,
            scales: &steps.scales[first..],
            shifts: steps.shifts.get(first..).unwrap_or_default(),
            ahead,
            bytes_per_run,
        };
        if method != Method::Floats {
            return chunk;
        }
        let values = room(values, padded);
        widen(format.element, words, quad_stride, [self.unit, centre as f32], values);
        if format.scaling.is_some() {
            kernels::apply_scales(values, chunk, step, format.shift(), tensor_scale);
        }
        Chunk { words: bytemuck::cast_slice(&values[..part.len()]), ..Chunk::default() }
    }
}

/// The part of a tensor scale that makes values larger.
fn growth(tensor_scale: f32) -> f32 {
    tensor_scale.abs().max(1.0)
}

/// Fills `target` from the first `lanes` rows of `values`.
fn gather<'a>(values: &[f32], [down, across]: [usize; 2], lanes: usize, target: &'a mut [Vector]) -> Chunk<'a> {
    for (k, vector) in bytemuck::cast_slice_mut::<_, [f32; LANES]>(target).iter_mut().enumerate() {
        let column = &values[k * across..];
        *vector = match column.first_chunk() {
            Some(&adjacent) if down == 1 => adjacent,
            _ => std::array::from_fn(|lane| column[lane.min(lanes - 1) * down]),
        };
    }
    Chunk { words: bytemuck::cast_slice(target), ..Chunk::default() }
}
