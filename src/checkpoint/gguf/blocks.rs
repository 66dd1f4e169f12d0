//! ggml's blocks, which hold their scales among their codes. Each function appends one to our planes.
//!
//! ggml stores a signed number plus half its range. Flipping its top bit gives two's complement.

use std::array::from_fn;

use super::Output;
use crate::format::base3_digit;

/// Field number `index`, of BITS. A run of RUN bytes holds RUN fields in its lowest bits, the next RUN above them,
/// and so on.
#[inline]
pub(super) fn field<const BITS: usize, const RUN: usize>(bytes: &[u8], index: usize) -> u8 {
    let layers = 8 / BITS;
    bytes[index / (RUN * layers) * RUN + index % RUN] >> (index / RUN % layers * BITS) & ((1 << BITS) - 1)
}

/// The first COUNT of those, a run at a time, which the compiler makes vector instructions of.
#[inline]
fn fields<const BITS: usize, const RUN: usize, const COUNT: usize>(bytes: &[u8]) -> [u8; COUNT] {
    let (mut fields, layers) = ([0; COUNT], 8 / BITS);
    for (index, run) in fields.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        for (field, byte) in run.iter_mut().zip(&bytes[index / layers * RUN..][..RUN]) {
            *field = byte >> (index % layers * BITS) & ((1 << BITS) - 1);
        }
    }
    fields
}

/// Codes that are stored in two parts, of which the low one has `low_bits`.
#[inline]
fn joined<const COUNT: usize>(high: [u8; COUNT], low: [u8; COUNT], low_bits: u32) -> [u8; COUNT] {
    from_fn(|index| high[index] << low_bits | low[index])
}

pub(super) fn q4_0(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.push_codes(fields::<4, 16, 32>(&block[2..]).map(|code| code ^ 8));
}

pub(super) fn q4_1(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.offsets.extend(&block[2..4]);
    output.push_codes(fields::<4, 16, 32>(&block[4..]));
}

/// The top bits of 32 codes, and then their low nibbles.
fn five_bits(codes: &[u8]) -> [u8; 32] {
    joined(fields::<1, 1, 32>(codes), fields::<4, 16, 32>(&codes[4..]), 4)
}

pub(super) fn q5_0(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.push_codes(five_bits(&block[2..]).map(|code| code ^ 16));
}

pub(super) fn q5_1(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.offsets.extend(&block[2..4]);
    output.push_codes(five_bits(&block[4..]));
}

/// Q8_1 has the sum of its values between the two.
pub(super) fn q8_0(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.codes.extend(&block[block.len() - 32..]);
}

pub(super) fn q8_k(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..4]);
    output.codes.extend(&block[4..260]);
}

pub(super) fn iq4_nl(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.push_codes(fields::<4, 16, 32>(&block[2..]));
}

pub(super) fn packed_as_ours(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[..2]);
    output.codes.extend(&block[2..]);
}

pub(super) fn tq2_0(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[64..]);
    output.push_codes(fields::<2, 32, 256>(block));
}

/// Runs of 32, 16 and 4 bytes, each of which holds its first values in its first digits.
pub(super) fn tq1_0(block: &[u8], output: &mut Output) {
    output.scales.extend(&block[52..]);
    output.push_codes::<256>(from_fn(|index| {
        let (start, run) = match index {
            ..160 => (0, 32),
            160..240 => (32, 16),
            _ => (48, 4),
        };
        let within = index - 5 * start;
        base3_digit(block[start + within % run], within / run)
    }));
}

/// ggml reads the e2m1 code of -0 as +0.
fn without_negative_zero(code: u8) -> u8 {
    if code == 8 { 0 } else { code }
}

pub(super) fn mxfp4(block: &[u8], output: &mut Output) {
    output.scales.push(block[0]);
    output.push_codes(fields::<4, 16, 32>(&block[1..]).map(without_negative_zero));
}

/// Four groups of 16. Their e4m3 scales have no sign, and ggml reads the code of NaN as 0.
pub(super) fn nvfp4(block: &[u8], output: &mut Output) {
    let scales = block[..4].iter().map(|scale| scale & 0x7F);
    output.scales.extend(scales.map(|scale| if scale == 0x7F { 0 } else { scale }));
    output.push_codes(fields::<4, 8, 64>(&block[4..]).map(without_negative_zero));
}

pub(super) fn q2_k(block: &[u8], output: &mut Output) {
    output.push_super_block(&block[80..], |group| [block[group] & 0xF, block[group] >> 4]);
    output.push_codes(fields::<2, 32, 256>(&block[16..]));
}

pub(super) fn q3_k(block: &[u8], output: &mut Output) {
    let scale = |group| field::<2, 4>(&block[104..], group) << 4 | field::<4, 8>(&block[96..], group);
    output.push_super_block(&block[108..], |group| [scale(group) ^ 32, 0]);
    output.push_codes(joined(fields::<1, 32, 256>(block), fields::<2, 32, 256>(&block[32..]), 2).map(|code| code ^ 4));
}

/// The 6-bit scales and minimums of Q4_K and Q5_K. The last four of each have their top bits above the first four.
fn push_six_bit_pairs(block: &[u8], output: &mut Output) {
    let packed = &block[4..16];
    output.push_super_block(block, |group| match group {
        ..4 => [packed[group] & 63, packed[group + 4] & 63],
        _ => [packed[group - 4] >> 6 << 4 | packed[group + 4] & 0xF, packed[group] >> 6 << 4 | packed[group + 4] >> 4],
    });
}

pub(super) fn q4_k(block: &[u8], output: &mut Output) {
    push_six_bit_pairs(block, output);
    output.push_codes(fields::<4, 32, 256>(&block[16..]));
}

pub(super) fn q5_k(block: &[u8], output: &mut Output) {
    push_six_bit_pairs(block, output);
    output.push_codes(joined(fields::<1, 32, 256>(&block[16..]), fields::<4, 32, 256>(&block[48..]), 4));
}

pub(super) fn q6_k(block: &[u8], output: &mut Output) {
    output.push_super_block(&block[208..], |group| [block[192 + group], 0]);
    output
        .push_codes(joined(fields::<2, 32, 256>(&block[128..]), fields::<4, 64, 256>(block), 4).map(|code| code ^ 32));
}

pub(super) fn iq4_xs(block: &[u8], output: &mut Output) {
    let scale = |group| field::<2, 1>(&block[2..], group) << 4 | field::<4, 1>(&block[4..], group);
    output.push_super_block(block, |group| [scale(group) ^ 32, 0]);
    output.push_codes(fields::<4, 16, 256>(&block[8..]));
}
