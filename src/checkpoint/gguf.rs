//! The header of a GGUF file, versions 2 and 3.

use safetensors::Dtype;

use super::header::{Header, LONGEST_HEADER, Located, Parsed};
use super::stored::Storage;
use crate::error::error;
use crate::{Error, Result};

const MOST_ITEMS: u64 = 1 << 20;
const MOST_AXES: u32 = 4;
const DEEPEST_ARRAY: u32 = 8;

/// A ggml type that packs `values` into `bytes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BlockType {
    pub name: &'static str,
    pub values: usize,
    pub bytes: usize,
}

/// Number, name, values and bytes. Those that we can't decode are here to be listed, and named in errors.
const BLOCK_TYPES: [(u32, &str, usize, usize); 24] = [
    (2, "Q4_0", 32, 18),
    (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24),
    (8, "Q8_0", 32, 34),
    (9, "Q8_1", 32, 36),
    (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210),
    (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18),
    (21, "IQ3_S", 256, 110),
    (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136),
    (29, "IQ1_M", 256, 56),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17),
];

const SCALAR_TYPES: [(u32, Dtype); 8] = [
    (0, Dtype::F32),
    (1, Dtype::F16),
    (24, Dtype::I8),
    (25, Dtype::I16),
    (26, Dtype::I32),
    (27, Dtype::I64),
    (28, Dtype::F64),
    (30, Dtype::BF16),
];

impl BlockType {
    fn find(matches: impl Fn(u32, &str) -> bool) -> Option<Self> {
        let (_, name, values, bytes) = BLOCK_TYPES.into_iter().find(|&(number, name, ..)| matches(number, name))?;
        Some(Self { name, values, bytes })
    }

    pub fn named(wanted: &str) -> Option<Self> {
        Self::find(|_, name| name.eq_ignore_ascii_case(wanted))
    }
}

fn storage(wanted: u32) -> Option<Storage> {
    let scalars = SCALAR_TYPES.iter().find(|(number, _)| *number == wanted).map(|(_, dtype)| Storage::Scalars(*dtype));
    scalars.or_else(|| BlockType::find(|number, _| number == wanted).map(Storage::Blocks))
}

/// Why parsing stopped early.
enum Stop {
    Needs(u64),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Cursor<'a> {
    start: &'a [u8],
    position: u64,
    file_size: u64,
}

impl<'a> Cursor<'a> {
    /// Where `count` more bytes would end, if the file and the limit allow them.
    fn end_after(&self, count: u64) -> Result<u64, Stop> {
        let (end, size) = (self.position.saturating_add(count), self.file_size);
        if end > size {
            Err(error!(InvalidFile, "the header claims {end} bytes, but the file has only {size}: it is truncated"))?;
        }
        if end > LONGEST_HEADER {
            Err(error!(InvalidFile, "a header of {end} bytes is past the limit of {LONGEST_HEADER}"))?;
        }
        Ok(end)
    }

    fn take(&mut self, count: u64) -> Result<&'a [u8], Stop> {
        let end = self.end_after(count)?;
        // The header's length is not stored, so doubling keeps the round trips few.
        let more = Stop::Needs((2 * end).max(1 << 16).min(self.file_size));
        let bytes = self.start.get(self.position as usize..end as usize).ok_or(more)?;
        self.position = end;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32, Stop> {
        self.take(4).map(bytemuck::pod_read_unaligned)
    }

    fn u64(&mut self) -> Result<u64, Stop> {
        self.take(8).map(bytemuck::pod_read_unaligned)
    }

    fn string(&mut self) -> Result<&'a [u8], Stop> {
        let length = self.u64()?;
        self.take(length)
    }

    fn count(&mut self, noun: &str) -> Result<u64, Stop> {
        match self.u64()? {
            count @ 0..=MOST_ITEMS => Ok(count),
            count => {
                Err(error!(InvalidFile, "the header claims {count} {noun}, past the limit of {MOST_ITEMS}").into())
            }
        }
    }

    /// Passes over `count` metadata values of one type.
    fn skip(&mut self, kind: u32, count: u64, depth: u32) -> Result<(), Stop> {
        const STRING: u32 = 8;
        const ARRAY: u32 = 9;
        let width = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            STRING => {
                self.end_after(count.saturating_mul(8))?;
                return (0..count).try_for_each(|_| self.string().map(drop));
            }
            ARRAY if depth < DEEPEST_ARRAY => {
                return (0..count).try_for_each(|_| {
                    let (kind, count) = (self.u32()?, self.u64()?);
                    self.skip(kind, count, depth + 1)
                });
            }
            ARRAY => return Err(error!(InvalidFile, "arrays nest past the limit of {DEEPEST_ARRAY} deep").into()),
            _ => return Err(error!(InvalidFile, "the header has a value of unknown type {kind}").into()),
        };
        self.take(count.saturating_mul(width)).map(drop)
    }

    /// The metadata matters only for the alignment of the tensors.
    fn alignment(&mut self, keys: u64) -> Result<u64, Stop> {
        const U32: u32 = 4;
        let mut alignment = 32;
        for _ in 0..keys {
            match (self.string()?, self.u32()?) {
                (b"general.alignment", U32) => alignment = self.u32()?,
                (b"general.alignment", _) => Err(error!(InvalidFile, "general.alignment is not a u32"))?,
                (_, kind) => self.skip(kind, 1, 0)?,
            }
        }
        if alignment == 0 {
            Err(error!(InvalidFile, "general.alignment is 0"))?;
        }
        Ok(alignment.into())
    }

    /// The range counts from the start of the data.
    fn tensor(&mut self) -> Result<Located, Stop> {
        let name = str::from_utf8(self.string()?).map_err(|_| error!(InvalidFile, "a tensor's name is not UTF-8"))?;
        let axes = self.u32()?;
        if axes > MOST_AXES {
            Err(error!(InvalidFile, "{name} has {axes} axes, past the limit of {MOST_AXES}"))?;
        }
        let axis = |_| Ok(self.u64()?.try_into().unwrap_or(usize::MAX));
        let mut dims = (0..axes).map(axis).collect::<Result<Vec<usize>, Stop>>()?;
        dims.reverse();
        let (number, start) = (self.u32()?, self.u64()?);
        let storage =
            storage(number).ok_or_else(|| error!(Unsupported, "{name} has the unknown GGUF type {number}"))?;
        let size = storage.bytes(&dims).map_err(|error| error.context(name))?;
        Ok(Located { name: name.into(), storage, dims, range: start..start.saturating_add(size) })
    }

    fn header(&mut self) -> Result<Header, Stop> {
        self.take(4)?;
        match self.u32()? {
            2 | 3 => {}
            version if version.swap_bytes() <= 3 => Err(error!(Unsupported, "big-endian GGUF is not supported"))?,
            version => Err(error!(Unsupported, "GGUF version {version} is not supported: tilemul reads 2 and 3"))?,
        }
        let (tensors, keys) = (self.count("tensors")?, self.count("metadata keys")?);
        let alignment = self.alignment(keys)?;
        let mut tensors = (0..tensors).map(|_| self.tensor()).collect::<Result<Vec<_>, _>>()?;
        let data_start = self.position.next_multiple_of(alignment);
        for Located { range, .. } in &mut tensors {
            *range = range.start.saturating_add(data_start)..range.end.saturating_add(data_start);
        }
        Ok(Header::new(tensors, None, self.file_size)?)
    }
}

pub(super) fn parse(start: &[u8], file_size: u64) -> Result<Parsed> {
    match (Cursor { start, position: 0, file_size }).header() {
        Ok(header) => Ok(Parsed::Complete(header)),
        Err(Stop::Needs(length)) => Ok(Parsed::Needs(length)),
        Err(Stop::Failed(error)) => Err(error),
    }
}
