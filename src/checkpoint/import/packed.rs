//! Unsigned integers packed into 32-bit words, as GPTQ, AWQ and compressed-tensors store them.

use safetensors::Dtype;

use super::entry::{Entry, Planes, Source};
use super::{block_grid, scaled_format, zeroed};
use crate::checkpoint::info::TensorInfo;
use crate::checkpoint::parallel::{self, PIECE_VALUES};
use crate::checkpoint::stored::{Storage, StoredTensor};
use crate::error::{ensure, error};
use crate::{Block, Element, Plane, Result};

/// Which axis of a `[N, columns]` matrix shares a word.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Along {
    Columns,
    Rows,
    /// Rows, in AWQ's order.
    InterleavedRows,
}

/// The narrowest signed integer that holds fields of so many bits.
pub(super) fn element_for(bits: usize) -> Element {
    use Element::{Int2, Int3, Int4, Int5, Int6, Int8};
    [Int2, Int3, Int4, Int5, Int6].into_iter().find(|element| element.bits() as usize >= bits).unwrap_or(Int8)
}

/// A `[N, columns]` matrix of unsigned fields, each stored as its value plus half its range. Along its packed axis they
/// are one stream of bits, lowest first, so a field may straddle two words.
#[derive(Clone)]
pub(super) struct Fields<'a> {
    pub tensor: StoredTensor<'a>,
    pub bits: usize,
    pub along: Along,
    /// The words are stored as `[columns, N]`.
    pub transposed: bool,
}

impl Fields<'_> {
    pub fn check(&self, [rows, cols]: [usize; 2]) -> Result<()> {
        let words = |count: usize| (count as u64 * self.bits as u64).div_ceil(32) as usize;
        let [rows, cols] = if self.along == Along::Columns { [rows, words(cols)] } else { [words(rows), cols] };
        self.tensor.expect(Storage::Scalars(Dtype::I32), &if self.transposed { [cols, rows] } else { [rows, cols] })
    }

    /// The bits from one word to the next, along the rows or along the columns.
    fn stride(&self, is_row: bool) -> usize {
        if is_row == self.transposed { 32 } else { 32 * self.tensor.dims[1] }
    }

    /// A field's address in bits is the sum of one for its row and one for its column.
    fn address(&self, index: usize, is_row: bool) -> usize {
        const AWQ_NIBBLE: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];
        let (stride, bit) = (self.stride(is_row), index * self.bits);
        match (self.along, is_row) {
            (Along::Columns, false) | (Along::Rows, true) => bit / 32 * stride + bit % 32,
            (Along::InterleavedRows, true) => bit / 32 * stride + AWQ_NIBBLE[index % 8] * self.bits,
            _ => index * stride,
        }
    }

    /// A row-major plane of `element`, a signed integer, from these columns.
    pub fn unpack(&self, rows: usize, columns: impl Iterator<Item = usize>, element: Element) -> Result<Vec<u8>> {
        // A tile this wide stays in cache while its rows go by, whichever way the words lie.
        const TILE: usize = 128;
        let columns: Vec<usize> = columns.map(|column| self.address(column, false)).collect();
        let (words, to_next_word) = (self.tensor.bytes()?.as_chunks().0, self.stride(self.along != Along::Columns));
        let word = |bit: usize| u64::from(u32::from_le_bytes(words[bit / 32]));
        let (mask, half) = (u8::MAX >> (8 - self.bits), 1 << (self.bits - 1));
        let code = |bit: usize| {
            let rest = if bit % 32 + self.bits > 32 { word(bit + to_next_word) << 32 } else { 0 };
            (((word(bit) | rest) >> (bit % 32)) as u8 & mask).wrapping_sub(half) & u8::MAX >> (8 - element.bits())
        };
        let bytes_of = |count: usize| element.bytes(count as u64) as usize;
        let row_bytes = bytes_of(columns.len());
        if row_bytes == 0 {
            return Ok(Vec::new());
        }
        let (mut plane, band_rows) = (zeroed(rows * row_bytes)?, (PIECE_VALUES / columns.len()).max(TILE));
        parallel::for_each(plane.chunks_mut(band_rows * row_bytes).enumerate(), |(index, band)| {
            let mut codes = [0; TILE];
            for (tile, addresses) in columns.chunks(TILE).enumerate() {
                for (row, target) in (index * band_rows..).zip(band.chunks_mut(row_bytes)) {
                    let start = self.address(row, true);
                    codes.iter_mut().zip(addresses).for_each(|(place, address)| *place = code(start + address));
                    let target = &mut target[bytes_of(tile * TILE)..][..bytes_of(addresses.len())];
                    element.pack(&codes[..addresses.len()], target);
                }
            }
        });
        Ok(plane)
    }
}

#[derive(Clone)]
pub(super) enum Zeros<'a> {
    None,
    Packed(Fields<'a>),
    /// The bytes of our plane, under the shape of the scales.
    Signed(StoredTensor<'a>),
}

#[derive(Clone)]
pub(super) struct Weight<'a> {
    /// `[N, K]`.
    pub dims: [usize; 2],
    pub block: Block,
    pub codes: Fields<'a>,
    /// Transposed if the codes are.
    pub scales: StoredTensor<'a>,
    pub zeros: Zeros<'a>,
    /// The column that each of our columns holds, unless that is itself.
    pub perm: Option<Vec<u32>>,
}

/// The size of the groups that `g_idx` puts `columns` in, and the order that makes each group contiguous.
pub(super) fn sort_groups(g_idx: &StoredTensor, columns: usize) -> Result<(usize, Option<Vec<u32>>)> {
    let groups = g_idx.integers()?;
    ensure!(groups.len() == columns, InvalidFile, "{g_idx:?} should have {columns} values");
    let mut perm: Vec<u32> = (0..columns as u32).collect();
    perm.sort_by_key(|&column| groups[column as usize]);
    let size = groups.iter().filter(|&&group| group == 0).count().max(1);
    let is_even = perm.iter().enumerate().all(|(place, &column)| groups[column as usize] == (place / size) as i64);
    ensure!(is_even, Unsupported, "{g_idx:?} does not divide the columns into groups of one size");
    Ok((size, (!groups.is_sorted()).then_some(perm)))
}

impl<'a> Weight<'a> {
    /// Checks every shape. Zero points that are all in the middle of the range are dropped.
    pub fn into_entry(mut self, name: &str) -> Result<Entry<'a>> {
        let [rows, groups] = block_grid(self.block, self.dims);
        self.codes.check(self.dims)?;
        let scales = &self.scales;
        let scale_type = scales.float_type().ok_or_else(|| error!(InvalidFile, "{scales:?} should be floats"))?;
        let is_one_scale = rows * groups == 1 && scales.dims.iter().all(|&axis| axis == 1);
        if !is_one_scale {
            scales.expect(scales.storage, &if self.codes.transposed { [groups, rows] } else { [rows, groups] })?;
        }
        match &self.zeros {
            Zeros::None => {}
            Zeros::Packed(fields) => fields.check([rows, groups])?,
            Zeros::Signed(tensor) => tensor.expect(Storage::Scalars(Dtype::I8), &scales.dims)?,
        }
        let has_zero = self.zero_plane()?.is_some_and(|zeros| zeros.iter().any(|&zero| zero != 0));
        if !has_zero {
            self.zeros = Zeros::None;
        }
        let format = scaled_format(element_for(self.codes.bits), self.block, scale_type, has_zero)?;
        let info = TensorInfo::new(name, format, &self.dims)?.permuted_if(self.perm.is_some());
        Ok(Entry { info, source: Source::Packed(Box::new(self)) })
    }

    fn zero_plane(&self) -> Result<Option<Vec<u8>>> {
        let [rows, groups] = block_grid(self.block, self.dims);
        match &self.zeros {
            Zeros::None => Ok(None),
            Zeros::Packed(fields) => fields.unpack(rows, 0..groups, Element::Int8).map(Some),
            Zeros::Signed(tensor) => Ok(Some(tensor.bytes()?.into())),
        }
    }

    fn scale_plane(&self) -> Result<Vec<u8>> {
        let ([rows, groups], bytes) = (block_grid(self.block, self.dims), self.scales.bytes()?);
        if !self.codes.transposed {
            return Ok(bytes.into());
        }
        let width = bytes.len() / (rows * groups);
        let scale = |index: usize| &bytes[(index % groups * rows + index / groups) * width..][..width];
        Ok((0..rows * groups).flat_map(scale).copied().collect())
    }

    pub fn planes(&self) -> Result<Planes<'static>> {
        let [rows, cols] = self.dims;
        let columns = (0..cols).map(|place| self.perm.as_ref().map_or(place, |perm| perm[place] as usize));
        let planes = [
            (Plane::Codes, Some(self.codes.unpack(rows, columns, element_for(self.codes.bits))?)),
            (Plane::Scale, Some(self.scale_plane()?)),
            (Plane::Zero, self.zero_plane()?),
            (Plane::Perm, self.perm.as_ref().map(|perm| bytemuck::cast_slice(perm).to_vec())),
        ];
        Ok(planes.into_iter().filter_map(|(plane, bytes)| Some((plane, bytes?.into()))).collect())
    }

    pub fn parts_mut(&mut self) -> Vec<&mut StoredTensor<'a>> {
        let mut parts = vec![&mut self.codes.tensor, &mut self.scales];
        if let Zeros::Packed(Fields { tensor, .. }) | Zeros::Signed(tensor) = &mut self.zeros {
            parts.push(tensor);
        }
        parts
    }

    pub fn release(&self) {
        self.codes.tensor.release();
        self.scales.release();
    }
}
