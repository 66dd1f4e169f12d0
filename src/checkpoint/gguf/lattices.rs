//! ggml's lattice types, whose indices each choose 4 or 8 values at once. Here every value gets a code of its own.
//!
//! A point of a lattice is a number, whose digits from the lowest rank its values' magnitudes. Each file in `lattices/`
//! has a bit for every number, set for those that are points, and an index counts the points in ascending order.
//! They hold the tables of ggml-common.h, which the ggml authors publish under the MIT licence.

use std::array;
use std::sync::LazyLock;

use super::Output;
use super::blocks::field;
use crate::Element;

type Lattice<const VALUES: usize> = LazyLock<Vec<[u8; VALUES]>>;

static IQ1: Lattice<8> = Lattice::new(|| points(include_bytes!("lattices/iq1.bits"), 3));
static IQ2_XXS: Lattice<8> = Lattice::new(|| points(include_bytes!("lattices/iq2_xxs.bits"), 3));
static IQ2_XS: Lattice<8> = Lattice::new(|| points(include_bytes!("lattices/iq2_xs.bits"), 3));
static IQ2_S: Lattice<8> = Lattice::new(|| points(include_bytes!("lattices/iq2_s.bits"), 3));
static IQ3_XXS: Lattice<4> = Lattice::new(|| points(include_bytes!("lattices/iq3_xxs.bits"), 8));
static IQ3_S: Lattice<4> = Lattice::new(|| points(include_bytes!("lattices/iq3_s.bits"), 8));

fn points<const VALUES: usize>(bits: &[u8], base: usize) -> Vec<[u8; VALUES]> {
    let numbers = (0..8 * bits.len()).filter(|&number| field::<1, 1>(bits, number) == 1);
    numbers.map(|number| array::from_fn(|place| (number / base.pow(place as u32) % base) as u8)).collect()
}

fn half_word(bytes: &[u8], index: usize) -> usize {
    Element::F16.load(bytes, index) as usize
}

/// Seven signs, and an eighth that makes the count of negative ones even.
fn with_parity(bits: usize) -> u8 {
    let signs = bits as u8 & 0x7F;
    signs | (signs.count_ones() as u8) << 7
}

/// A 4-bit scale stands for an odd number.
fn odd(scale: u8) -> [u8; 2] {
    [2 * scale + 1, 0]
}

/// `octet` gives the ranks and the signs of each eight values. The codes are of a symmetric book of `size` values,
/// in which the least positive one has the code `first`.
fn push_signed(output: &mut Output, [size, first]: [u8; 2], octet: impl Fn(usize) -> ([u8; 8], u8)) {
    let octets: [_; 32] = array::from_fn(octet);
    output.push_codes::<256>(array::from_fn(|index| {
        let (ranks, signs) = octets[index / 8];
        let positive = first + ranks[index % 8];
        if signs >> (index % 8) & 1 == 0 { positive } else { size - 1 - positive }
    }));
}

const IQ2_BOOK: [u8; 2] = [8, 5];
const IQ3_BOOK: [u8; 2] = [16, 8];

/// The signs of one of four octets, from the word that has their scale on top.
fn signs_in(word: &[u8], octet: usize) -> u8 {
    with_parity(Element::I32.load(word, 0) as usize >> (octet % 4 * 7))
}

pub(super) fn iq2_xxs(block: &[u8], output: &mut Output) {
    let group = |number: usize| &block[2 + 8 * number..];
    output.push_super_block(block, |number| odd(group(number)[7] >> 4));
    push_signed(output, IQ2_BOOK, |octet| {
        let group = group(octet / 4);
        (IQ2_XXS[usize::from(group[octet % 4])], signs_in(&group[4..], octet))
    });
}

pub(super) fn iq2_xs(block: &[u8], output: &mut Output) {
    output.push_super_block(block, |group| odd(field::<4, 1>(&block[66..], group)));
    push_signed(output, IQ2_BOOK, |octet| {
        let bits = half_word(&block[2..], octet);
        (IQ2_XS[bits % 512], with_parity(bits >> 9))
    });
}

pub(super) fn iq2_s(block: &[u8], output: &mut Output) {
    output.push_super_block(block, |group| odd(field::<4, 1>(&block[74..], group)));
    push_signed(output, IQ2_BOOK, |octet| {
        let index = u16::from_le_bytes([block[2 + octet], field::<2, 1>(&block[66..], octet)]);
        (IQ2_S[usize::from(index)], block[34 + octet])
    });
}

/// An octet of IQ3 is two points.
fn both(octet: usize, point: impl Fn(usize) -> [u8; 4]) -> [u8; 8] {
    bytemuck::cast([point(2 * octet), point(2 * octet + 1)])
}

pub(super) fn iq3_xxs(block: &[u8], output: &mut Output) {
    let word = |group: usize| &block[66 + 4 * group..];
    let point = |number: usize| IQ3_XXS[usize::from(block[2 + number])];
    output.push_super_block(block, |group| odd(word(group)[3] >> 4));
    push_signed(output, IQ3_BOOK, |octet| (both(octet, point), signs_in(word(octet / 4), octet)));
}

pub(super) fn iq3_s(block: &[u8], output: &mut Output) {
    let index = |number: usize| u16::from_le_bytes([block[2 + number], field::<1, 1>(&block[66..], number)]);
    output.push_super_block(block, |group| odd(field::<4, 1>(&block[106..], group)));
    push_signed(output, IQ3_BOOK, |octet| (both(octet, |number| IQ3_S[usize::from(index(number))]), block[74 + octet]));
}

/// `octet` gives the index of each eight values of -1, 0 or 1, and whether an eighth is taken from them or added.
fn push_shifted(output: &mut Output, octet: impl Fn(usize) -> (usize, bool)) {
    const RAISED: [u8; 3] = [1, 5, 7];
    const LOWERED: [u8; 3] = [0, 2, 6];
    let octets: [_; 32] = array::from_fn(|number| {
        let (index, is_lowered) = octet(number);
        IQ1[index].map(|digit| if is_lowered { LOWERED } else { RAISED }[usize::from(digit)])
    });
    output.push_codes::<256>(array::from_fn(|index| octets[index / 8][index % 8]));
}

pub(super) fn iq1_s(block: &[u8], output: &mut Output) {
    let high = |group| half_word(&block[34..], group);
    output.push_super_block(block, |group| odd((high(group) >> 12 & 7) as u8));
    push_shifted(output, |octet| {
        let high = high(octet / 4);
        ((high >> (octet % 4 * 3) & 7) << 8 | usize::from(block[2 + octet]), high >> 15 == 1)
    });
}

/// Its factor is spread over the top nibbles of the four half words that hold the scales.
pub(super) fn iq1_m(block: &[u8], output: &mut Output) {
    let scales = |number| half_word(&block[48..], number);
    let factor = (0..4).map(|number| scales(number) >> 12 << (4 * number)).sum::<usize>().to_le_bytes();
    output.push_super_block(&factor, |group| odd((scales(group / 4) >> (group % 4 * 3) & 7) as u8));
    push_shifted(output, |octet| {
        let high = field::<4, 1>(&block[32..], octet);
        (u16::from_le_bytes([block[octet], high & 7]).into(), high >= 8)
    });
}
