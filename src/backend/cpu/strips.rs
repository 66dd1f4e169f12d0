//! A strip is 16 rows of a plane with their 32-bit words interleaved, so that each lane of a vector follows one row.
//!
//! `prepare` keeps a weight as strips, and a stored one becomes strips as it is read. Narrow codes come out of a strip
//! as quads: words that have a code in each byte.

use std::ops::Range;

use super::Rows;
use super::simd::{LANES, Simd, Vector, vectorized, with_simd};
use crate::Result;
use crate::backend::View;
use crate::format::{Element, Slot};
use crate::plan::Order;

/// One word of each row of a strip. A caller's memory may not align it as a [`Vector`].
pub(crate) type Word = [u32; LANES];

/// The quads in 32 codes, which take as many words as a code has bits.
pub(crate) const UNIT_QUADS: usize = 8;

/// How far ahead of its use a strip is fetched: enough to cover the memory's latency at a core's full rate.
const PREFETCH_BYTES: usize = 4096;

#[inline(always)]
pub(crate) fn fetch_ahead(simd: impl Simd, start: *const u8, words: usize) {
    for word in 0..words {
        simd.prefetch(start.wrapping_add(PREFETCH_BYTES + word * size_of::<Word>()));
    }
}

#[inline(always)]
pub(crate) fn fetch_ahead_of(simd: impl Simd, words: &[Word]) {
    fetch_ahead(simd, words.as_ptr().cast(), words.len());
}

#[inline(always)]
pub(crate) fn read_ahead(simd: impl Simd, word: &Word) -> Vector {
    fetch_ahead_of(simd, std::slice::from_ref(word));
    Vector(*word)
}

/// The first `length` of `buffer`, which holds anything and only ever grows.
pub(crate) fn room<T: bytemuck::Pod>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    if buffer.len() < length {
        buffer.resize(length, T::zeroed());
    }
    &mut buffer[..length]
}

/// One plane of a weight, as strips.
pub(crate) struct Strips<'a> {
    rows: Rows<'a>,
    is_interleaved: bool,
    /// The weight's rows that each of the plane's serves.
    height: usize,
}

impl<'a> Strips<'a> {
    pub fn new(view: &'a View, slot: Slot) -> Result<Option<Self>> {
        let Some((layout, plane)) = view.format.layouts().zip(view.planes()).find(|(layout, _)| layout.slot == slot)
        else {
            return Ok(None);
        };
        let height = layout.extent[0] as usize;
        Ok(Some(Self { rows: Rows::new(plane)?, is_interleaved: view.order == Order::Strips && height == 1, height }))
    }

    /// Whether reading it takes no buffer.
    pub fn is_interleaved(&self) -> bool {
        self.is_interleaved
    }

    /// Some words of a strip. Past the end of a stored row they are 0, and past the last row they are that row's.
    #[inline]
    pub fn words<'b>(&self, [batch, strip]: [usize; 2], words: Range<usize>, buffer: &'b mut Vec<Vector>) -> &'b [Word]
    where
        'a: 'b,
    {
        if self.is_interleaved {
            return &bytemuck::cast_slice(self.rows.row(batch, strip))[words];
        }
        let (plane, first) = (self.rows.plane, strip * LANES);
        let rows = std::array::from_fn(|lane| {
            let row = if self.height == 1 { first + lane } else { (first + lane) / self.height };
            let bytes = self.rows.row(batch, row.min(plane.shape.rows - 1));
            &bytes[bytes.len().min(4 * words.start)..bytes.len().min(4 * words.end)]
        });
        let target = room(buffer, words.len().next_multiple_of(LANES));
        with_simd!(|simd| interleave(simd, &rows, LANES * plane.row_stride as usize, target));
        &bytemuck::cast_slice(target)[..words.len()]
    }
}

/// Fills `bytes` with one row of a plane of `element` that is kept as `strips`.
pub(crate) fn read_row(strips: &Rows, element: Element, row: usize, bytes: &mut [u8]) {
    let (mut words, mut buffer): (&[Word], _) = (bytemuck::cast_slice(strips.row(0, row / LANES)), Vec::new());
    if is_folded(element) {
        unfold(element.bits(), words, room(&mut buffer, words.len()));
        words = &buffer;
    }
    for (bytes, word) in bytes.chunks_mut(4).zip(words) {
        bytes.copy_from_slice(&word[row % LANES].to_le_bytes()[..bytes.len()]);
    }
}

/// `rows` are of one length, and the next strip's are `ahead` bytes on.
fn interleave(simd: impl Simd, rows: &[&[u8]; LANES], ahead: usize, target: &mut [Vector]) {
    const LINE: usize = size_of::<Vector>();
    let whole = rows[0].len() / LINE;
    vectorized!(simd, {
        for (index, target) in target.as_chunks_mut().0.iter_mut().enumerate() {
            let mut padded;
            let mut lines = [&[0; LINE]; LANES];
            if index < whole {
                for (line, row) in lines.iter_mut().zip(rows) {
                    *line = &row.as_chunks().0[index];
                    simd.prefetch(line.as_ptr().wrapping_add(ahead));
                }
            } else {
                padded = [[0; LINE]; LANES];
                for (line, row) in padded.iter_mut().zip(rows) {
                    let rest = row.get(index * LINE..).unwrap_or_default();
                    line[..rest.len()].copy_from_slice(rest);
                }
                lines = padded.each_ref();
            }
            transpose(simd, lines, target);
        }
    });
}

#[inline(always)]
fn transpose(simd: impl Simd, lines: [&[u8; 64]; LANES], target: &mut [Vector; LANES]) {
    // Four lines at a time, each read whole: all 16 may compete for one set of the cache.
    let squares: &mut [[Vector; 4]] = target.as_chunks_mut().0;
    for row in 0..4 {
        for (piece, square) in squares.iter_mut().enumerate() {
            let quarter = |first: usize| &lines[first + row].as_chunks().0[piece];
            square[row] = simd.join([quarter(0), quarter(4), quarter(8), quarter(12)]);
        }
    }
    for square in squares {
        let [a, b, c, d] = *square;
        let [a, b, c, d] = [simd.zip_low(a, c), simd.zip_high(a, c), simd.zip_low(b, d), simd.zip_high(b, d)];
        *square = [simd.zip_low(a, c), simd.zip_high(a, c), simd.zip_low(b, d), simd.zip_high(b, d)];
    }
}

/// `width` ones from bit `first`, in each byte.
#[inline(always)]
fn byte_mask(simd: impl Simd, first: u32, width: u32) -> Vector {
    simd.splat((((1 << width) - 1) << first & 0xFF) * 0x0101_0101)
}

/// The `width` bits of each row from bit `first` on, at the bottom of its lane and under others that mean nothing.
#[inline(always)]
pub(crate) fn bits_at(simd: impl Simd, words: &[Word], first: u32, width: u32) -> Vector {
    let (word, shift) = (first as usize / 32, first % 32);
    let low = simd.shift_right(Vector(words[word]), shift);
    if shift + width <= 32 { low } else { simd.or(low, simd.shift_left(Vector(words[word + 1]), 32 - shift)) }
}

/// Quad number `quad` of a unit whose four columns of bytes are each a stream of `bits`-bit codes.
///
/// Codes that divide a byte are stored so. [`fold`] makes it so for the others, which are then three times cheaper.
#[inline(always)]
pub(crate) fn column_quad(simd: impl Simd, unit: &[Word], bits: u32, quad: u32) -> Vector {
    let (word, shift) = ((quad * bits) as usize / 8, quad * bits % 8);
    let here = bits.min(8 - shift);
    let low = simd.and(simd.shift_right(Vector(unit[word]), shift), byte_mask(simd, 0, here));
    if here == bits {
        return low;
    }
    simd.or(low, simd.and(simd.shift_left(Vector(unit[word + 1]), here), byte_mask(simd, here, bits - here)))
}

/// Four consecutive codes of a unit as it is stored. They part into pairs, and then the pairs do.
#[inline(always)]
pub(crate) fn stream_quad(simd: impl Simd, unit: &[Word], bits: u32, quad: u32) -> Vector {
    let mut codes = bits_at(simd, unit, 4 * bits * quad, 4 * bits);
    for (width, place, repeats) in [(2 * bits, 16, 1), (bits, 8, 0x0001_0001)] {
        let mask = ((1 << width) - 1) * repeats;
        let moved = simd.and(simd.shift_left(codes, place - width), simd.splat(mask << place));
        codes = simd.or(simd.and(codes, simd.splat(mask)), moved);
    }
    codes
}

/// Whether its codes straddle bytes, so that `prepare` folds them.
pub(crate) fn is_folded(element: Element) -> bool {
    !element.bits().is_power_of_two()
}

/// Rearranges whole units, so that [`column_quad`] gives what [`stream_quad`] did.
pub(crate) fn fold(bits: u32, source: &[Word], target: &mut [Word]) {
    with_simd!(|simd| vectorized!(simd, {
        for (source, target) in source.chunks(bits as usize).zip(target.chunks_mut(bits as usize)) {
            let mut open = Vector::ZERO;
            for quad in 0..UNIT_QUADS as u32 {
                let (codes, shift) = (stream_quad(simd, source, bits, quad), quad * bits % 8);
                open = simd.or(open, simd.and(simd.shift_left(codes, shift), byte_mask(simd, shift, bits)));
                if shift + bits >= 8 {
                    target[(quad * bits) as usize / 8] = open.0;
                    open = simd.and(simd.shift_right(codes, 8 - shift), byte_mask(simd, 0, shift + bits - 8));
                }
            }
        }
    }));
}

/// The inverse of [`fold`].
pub(crate) fn unfold(bits: u32, source: &[Word], target: &mut [Word]) {
    target.fill([0; LANES]);
    for (source, target) in source.chunks(bits as usize).zip(target.chunks_mut(bits as usize)) {
        for quad in 0..UNIT_QUADS as u32 {
            let (quads, first) = (column_quad(super::simd::Baseline, source, bits, quad), 4 * bits * quad);
            for (lane, codes) in quads.0.into_iter().enumerate() {
                let stream = codes.to_be_bytes().into_iter().fold(0, |stream, code| stream << bits | u64::from(code));
                let halves = [0, 32].map(|skipped| (stream << (first % 32) >> skipped) as u32);
                target[first as usize / 32..].iter_mut().zip(halves).for_each(|(word, half)| word[lane] |= half);
            }
        }
    }
}
