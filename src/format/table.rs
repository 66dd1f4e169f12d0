//! An activation at every 16-bit value. Every backend reads the same table, which is what makes their bytes equal.

use super::{Clamp, Curve, Element, Op};

const TABLE_ENTRIES: usize = 1 << 16;

/// What a table holds for each input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    /// The value in the input's type, where nothing needs it unrounded.
    Rounded,
    Value,
    Slope,
    /// The value, then the slope.
    Both,
}

impl Entry {
    pub const fn bytes(self) -> usize {
        match self {
            Self::Rounded => 2,
            Self::Value | Self::Slope => 4,
            Self::Both => 8,
        }
    }

    /// What `table` holds for the bf16 value `code`. A part that it lacks is 0.
    #[inline]
    pub fn read(self, table: &[u8], code: u32) -> Curve {
        let at = |element: Element, index| element.decode(element.load(table, index));
        let index = code as usize;
        match self {
            Self::Rounded => Curve { value: at(Element::Bf16, index), slope: 0.0 },
            Self::Value => Curve { value: at(Element::F32, index), slope: 0.0 },
            Self::Slope => Curve { value: 0.0, slope: at(Element::F32, index) },
            Self::Both => Curve { value: at(Element::F32, 2 * index), slope: at(Element::F32, 2 * index + 1) },
        }
    }
}

/// Names one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Table {
    op: Op,
    input: Element,
    entry: Entry,
    /// The bits of the limit and of alpha.
    clamp: [u32; 2],
}

impl Table {
    pub fn new(op: Op, input: Element, entry: Entry, clamp: Clamp) -> Self {
        Self { op, input, entry, clamp: [clamp.limit, clamp.alpha].map(f32::to_bits) }
    }

    /// The entries, in the order of the inputs' bits.
    pub fn bytes(self) -> Vec<u8> {
        let [limit, alpha] = self.clamp.map(f32::from_bits);
        let mut bytes = Vec::with_capacity(TABLE_ENTRIES * self.entry.bytes());
        for code in 0..TABLE_ENTRIES as u32 {
            let Curve { value, slope } = self.op.curve(self.input.decode(code), Clamp { limit, alpha });
            let words = match self.entry {
                Entry::Rounded => [self.input.encode(value), 0],
                Entry::Slope => [Element::F32.encode(slope), 0],
                Entry::Value | Entry::Both => [value, slope].map(|part| Element::F32.encode(part)),
            };
            bytes.extend_from_slice(&bytemuck::bytes_of(&words)[..self.entry.bytes()]);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_mpmaths_values_rounded_to_f32() {
        let file = include_bytes!("../../tests/data/casts/activations.safetensors");
        let file = safetensors::SafeTensors::deserialize(file).unwrap();
        let codes: Vec<u16> = bytemuck::pod_collect_to_vec(file.tensor("x").unwrap().data());
        for op in [Op::Gelu, Op::Silu, Op::QuickGelu] {
            let expected: Vec<[f32; 2]> = bytemuck::pod_collect_to_vec(file.tensor(op.name()).unwrap().data());
            assert_eq!(expected.len(), codes.len());
            for entry in [Entry::Rounded, Entry::Value, Entry::Slope, Entry::Both] {
                let table = Table::new(op, Element::Bf16, entry, Clamp::GPT_OSS).bytes();
                for (&code, &[value, slope]) in codes.iter().zip(&expected) {
                    let wanted = match entry {
                        Entry::Rounded => [half::bf16::from_f32(value).to_f32(), 0.0],
                        Entry::Value => [value, 0.0],
                        Entry::Slope => [0.0, slope],
                        Entry::Both => [value, slope],
                    };
                    let Curve { value, slope } = entry.read(&table, code.into());
                    assert_eq!([value, slope], wanted, "{op} {entry:?} at {code:#x}");
                }
            }
        }
    }
}
