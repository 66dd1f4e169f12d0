//! The planes that a tensor's blocks are sorted into.

use crate::format::SuperBlock;
use crate::format::rule::BlockCodes;
use crate::{Element, Format};

/// The planes so far.
pub(in crate::checkpoint) struct Output {
    format: Format,
    /// That of the blocks' own format. If `format` has none, the scales are multiplied out to f32.
    super_block: Option<SuperBlock>,
    pub(super) codes: Vec<u8>,
    pub(super) scales: Vec<u8>,
    pub(super) offsets: Vec<u8>,
}

impl Output {
    pub fn new(own: Format, format: Format) -> Self {
        Self { format, super_block: own.super_block(), codes: Vec::new(), scales: Vec::new(), offsets: Vec::new() }
    }

    /// The codes, the scales and any offsets.
    pub fn into_planes(self) -> [Vec<u8>; 3] {
        [self.codes, self.scales, self.offsets]
    }

    pub(super) fn push_codes<const COUNT: usize>(&mut self, codes: [u8; COUNT]) {
        let (element, start) = (self.format.element, self.codes.len());
        self.codes.resize(start + element.bytes(COUNT as u64) as usize, 0);
        element.pack(&codes, &mut self.codes[start..]);
    }

    /// `factors` are ggml's: that of the scales, and then that of any minimums, which are subtracted.
    /// `entries` gives the codes of a block's scale and minimum.
    pub(super) fn push_super_block(&mut self, factors: &[u8], entries: impl Fn(usize) -> [u8; 2]) {
        const SIGN: u32 = 0x8000;
        let Some(layout) = self.super_block else { return };
        let shift = if layout.has_offsets { Element::F16.load(factors, 1) ^ SIGN } else { 0 };
        let entries =
            (0..layout.blocks).map(entries).map(|[scale, min]| BlockCodes { scale: scale.into(), shift: min.into() });
        let start = self.scales.len();
        self.scales.resize(start + layout.bytes(), 0);
        layout.write(BlockCodes { scale: Element::F16.load(factors, 0), shift }, entries, &mut self.scales[start..]);
        if self.format.super_block().is_none() {
            let record = self.scales.split_off(start);
            for [scale, offset] in (0..layout.blocks).map(|block| layout.scale_and_offset(&record, block)) {
                self.scales.extend(scale.to_le_bytes());
                self.offsets.extend(layout.has_offsets.then_some(offset.to_le_bytes()).iter().flatten());
            }
        }
    }
}
