//! GGUF's blocks, which hold their scales among their codes.

use std::array;

use half::f16;

use super::Planes;
use crate::checkpoint::gguf::BlockType;
use crate::checkpoint::info::TensorInfo;
use crate::checkpoint::stored::Storage;
use crate::error::error;
use crate::{Plane, Result};

/// The planes so far.
#[derive(Default)]
struct Output {
    codes: Vec<u8>,
    scales: Vec<u8>,
    offsets: Vec<u8>,
}

impl Output {
    fn push_nibbles(&mut self, codes: [u8; 32]) {
        self.codes.extend(codes.as_chunks().0.iter().map(|[even, odd]| even | odd << 4));
    }
}

pub(super) struct Decoder {
    name: &'static str,
    pub format: &'static str,
    append_block: fn(&[u8], &mut Output),
}

static DECODERS: [Decoder; 5] = [
    Decoder { name: "Q4_0", format: "int4-g32-f16", append_block: q4_0 },
    Decoder { name: "Q8_0", format: "int8-g32-f16", append_block: q8_0 },
    Decoder { name: "MXFP4", format: "mxfp4", append_block: mxfp4 },
    Decoder { name: "Q4_K", format: "int4-g32-f32-offset", append_block: q4_k },
    Decoder { name: "Q6_K", format: "int8-g16", append_block: q6_k },
];

pub(super) fn decoder(storage: Storage) -> Option<&'static Decoder> {
    let Storage::Blocks(block) = storage else { return None };
    DECODERS.iter().find(|decoder| decoder.name == block.name)
}

impl Decoder {
    pub fn planes(&self, blocks: &[u8], info: &TensorInfo) -> Result<Planes<'static>> {
        let (format, shape) = info.as_matrix()?;
        let block = BlockType::named(self.name).ok_or_else(|| error!(Internal, "{} has no block size", self.name))?;
        let mut output = Output::default();
        let length = format.plane_bytes(Plane::Codes, shape) as usize;
        output
            .codes
            .try_reserve_exact(length)
            .map_err(|_| error!(OutOfMemory, "the host has no room for {}", info.name))?;
        blocks.chunks_exact(block.bytes).for_each(|block| (self.append_block)(block, &mut output));
        Ok(format.planes().zip([output.codes, output.scales, output.offsets].map(Into::into)).collect())
    }
}

fn half_at(block: &[u8], start: usize) -> f32 {
    f16::from_le_bytes([block[start], block[start + 1]]).to_f32()
}

/// Byte j holds values j and j + 16.
fn split_nibbles(bytes: &[u8]) -> [u8; 32] {
    array::from_fn(|index| bytes[index % 16] >> (index / 16 * 4) & 0xF)
}

/// Flipping the top bit turns q into q - 8 in two's complement.
const SIGN: u8 = 8;

fn q4_0(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.push_nibbles(split_nibbles(&block[2..]).map(|code| code ^ SIGN));
}

fn q8_0(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.codes.extend(&block[2..]);
}

fn mxfp4(block: &[u8], output: &mut Output) {
    output.scales.push(block[0]);
    // ggml reads the code of -0 as +0.
    output.push_nibbles(split_nibbles(&block[1..]).map(|code| if code == SIGN { 0 } else { code }));
}

/// Eight groups of 32, each `d·sc·q - dmin·mn` with 6-bit `sc` and `mn`.
fn q4_k(block: &[u8], output: &mut Output) {
    let (d, dmin, six_bit, codes) = (half_at(block, 0), half_at(block, 2), &block[4..16], &block[16..]);
    for group in 0..8 {
        let (sc, mn) = match group {
            0..4 => (six_bit[group] & 63, six_bit[group + 4] & 63),
            _ => (
                six_bit[group + 4] & 0xF | six_bit[group - 4] >> 6 << 4,
                six_bit[group + 4] >> 4 | six_bit[group] >> 6 << 4,
            ),
        };
        let scale = d * f32::from(sc);
        output.scales.extend(scale.to_le_bytes());
        // Our code is q - 8, so the offset takes up eight steps.
        output.offsets.extend((8.0 * scale - dmin * f32::from(mn)).to_le_bytes());
        output.push_nibbles(array::from_fn(|index| (codes[group / 2 * 32 + index] >> (group % 2 * 4) & 0xF) ^ SIGN));
    }
}

/// Sixteen groups of 16, each `d·sc·(q - 32)`. A code's low four bits and high two are stored apart.
fn q6_k(block: &[u8], output: &mut Output) {
    let (low, high, scales, d) = (&block[..128], &block[128..192], &block[192..208], half_at(block, 208));
    output.scales.extend(scales.iter().flat_map(|&sc| (d * f32::from(sc as i8)).to_le_bytes()));
    output.codes.extend((0..256).map(|index| {
        let (half, within) = (index / 128, index % 128);
        let low = low[half * 64 + within % 64] >> (within / 64 * 4) & 0xF;
        let high = high[half * 32 + within % 32] >> (within / 32 * 2) & 3;
        (low | high << 4).wrapping_sub(32)
    }));
}
