//! A call's planes, as the loops read and write them.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::softmax::Softmax;
use crate::Result;
use crate::backend::View;
use crate::backend::cpu::simd::{LANES, Simd, Vector, vectorized, with_simd};
use crate::backend::cpu::{Rows, RowsMut, codecs};
use crate::format::{Element, Slot};
use crate::ops::attention::{AttentionCall, AttentionKernel};

/// The keys or the values of a cache.
pub(super) struct Lines<'a> {
    codes: Rows<'a>,
    scales: Option<Rows<'a>>,
}

impl<'a> Lines<'a> {
    fn new(view: &'a View) -> Result<Self> {
        Ok(Self { codes: Rows::new(&view.codes)?, scales: view.slot(Slot::Scale).map(Rows::new).transpose()? })
    }

    /// Fills `lines` with some slots of a head as f32. Each is padded with zeros to whole vectors.
    pub fn widen(&self, head: usize, slots: Range<usize>, lines: &mut [Vector]) {
        let (element, width) = (self.codes.plane.element, self.codes.plane.shape.cols.div_ceil(LANES));
        with_simd!(|simd| vectorized!(simd, {
            for (slot, line) in slots.clone().zip(lines.chunks_exact_mut(width)) {
                let codes = self.codes.row(head, slot);
                if let Some(scales) = &self.scales {
                    let scale = simd.splat(scales.code(head, slot, 0));
                    fill(line, codes, |codes| {
                        simd.mul(simd.i32_to_f32(extend(codes, |code| code as i8 as u32)), scale)
                    });
                } else if element == Element::F16 {
                    fill(line, bytemuck::cast_slice(codes), |codes| simd.load_f16(codes));
                } else {
                    fill(line, bytemuck::cast_slice(codes), |codes| extend(codes, |code: u16| u32::from(code) << 16));
                }
            }
        }));
    }
}

#[inline(always)]
fn extend<T: Copy>(codes: &[T; LANES], convert: impl Fn(T) -> u32) -> Vector {
    let mut vector = Vector::ZERO;
    vector.0.iter_mut().zip(codes).for_each(|(lane, &code)| *lane = convert(code));
    vector
}

#[inline(always)]
fn fill<T: Copy + Default>(line: &mut [Vector], codes: &[T], widen: impl Fn(&[T; LANES]) -> Vector) {
    let (whole, rest) = codes.as_chunks();
    for (vector, codes) in line.iter_mut().zip(whole) {
        *vector = widen(codes);
    }
    if !rest.is_empty() {
        let mut padded = [T::default(); LANES];
        padded[..rest.len()].copy_from_slice(rest);
        line[whole.len()] = widen(&padded);
    }
}

/// A *row* is a query among those that share a head of the cache: `group` of them for each token.
pub(super) struct Operands<'a> {
    call: AttentionCall<'a>,
    queries: Rows<'a>,
    positions: Rows<'a>,
    sinks: Option<Rows<'a>>,
    pub keys: Lines<'a>,
    pub values: Lines<'a>,
    pub head_dim: usize,
    /// The vectors that hold a head.
    pub width: usize,
    pub group: usize,
    /// It makes a score an exponent of 2.
    pub scale: f32,
}

impl<'a> Operands<'a> {
    pub fn new(kernel: &AttentionKernel, call: &AttentionCall<'a>) -> Result<Self> {
        let head_dim = kernel.head_dim as usize;
        Ok(Self {
            call: *call,
            queries: Rows::new(call.queries)?,
            positions: Rows::new(call.positions)?,
            sinks: call.sinks.map(Rows::new).transpose()?,
            keys: Lines::new(call.keys)?,
            values: Lines::new(call.values)?,
            head_dim,
            width: head_dim.div_ceil(LANES),
            group: kernel.group as usize,
            scale: call.scale * LOG2_E,
        })
    }

    pub fn position(&self, token: usize) -> u32 {
        self.positions.code(0, token, 0)
    }

    /// The slots that a token sees: none, if its position is outside the cache.
    pub fn span(&self, token: usize) -> Range<usize> {
        let position = self.position(token) as usize;
        let end = if position < self.call.keys.shape.rows { position + 1 } else { 0 };
        end.saturating_sub(self.call.window as usize)..end
    }

    /// A row's token, and its head among the queries'.
    fn place(&self, head: usize, row: usize) -> [usize; 2] {
        [row / self.group, head * self.group + row % self.group]
    }

    pub fn load_query(&self, head: usize, row: usize, query: &mut [f32]) {
        let [token, head] = self.place(head, row);
        let (element, codes) = (self.queries.plane.element, self.queries.row(0, token));
        codecs::decode(element, codes, head * self.head_dim, &mut query[..self.head_dim]);
    }

    /// Stores a row's weighted sums over their total. With no weight at all, that is NaN.
    pub fn finish(&self, head: usize, row: usize, sums: &mut [f32], mut softmax: Softmax) -> Result<()> {
        let ([token, head], sums) = (self.place(head, row), &mut sums[..self.head_dim]);
        let mut fading = 1.0;
        if let Some(sinks) = self.sinks.filter(|_| softmax.total != 0.0) {
            let peak = sinks.plane.element.decode(sinks.code(0, 0, head)) * LOG2_E;
            [fading, _] = softmax.join(Softmax { peak, total: 1.0 });
        }
        let share = fading / softmax.total;
        sums.iter_mut().for_each(|sum| *sum *= share);
        let cols = head * self.head_dim..(head + 1) * self.head_dim;
        codecs::encode(self.call.out.element, sums, RowsMut::new(self.call.out)?.columns([0, token], &cols));
        Ok(())
    }
}
