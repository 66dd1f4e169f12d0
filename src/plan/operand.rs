//! How a kernel finds an input in memory.

use crate::format::Format;

/// The order of an operand's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    /// Row-major planes, as in a file.
    Stored,
    /// The same, and the backend keeps a bound on each row's values.
    WithPeaks,
    /// As stored, but only `prepare` writes it. So a kernel may read it before the one ahead of it has ended.
    Settled,
    /// As `prepare` leaves a weight for a matrix instruction whose operands are `bits` wide. Each row of the codes
    /// holds 16 rows of N in fragment order, and the scales and shifts have a row for each block of K.
    Fragments { bits: u32 },
    /// For the CPU: in each plane that has a row for each of the weight's, 16 rows have their words interleaved.
    Strips,
}

/// An input, without its data or its size. In a matmul, its rows are M or N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub format: Format,
    /// Stored as `[K, rows]`. The format's block is then K by rows too.
    pub transposed: bool,
    pub order: Order,
    /// The power of two, up to 16 bytes, that every row of codes starts on.
    pub alignment: u32,
}

impl Operand {
    /// As it is when freshly allocated.
    pub const fn new(format: Format) -> Self {
        Self { format, transposed: false, order: Order::Stored, alignment: 16 }
    }

    pub fn is_in_fragments(self) -> bool {
        matches!(self.order, Order::Fragments { .. })
    }

    /// A block's extent along the rows and along K.
    pub fn block_extent(self) -> [u32; 2] {
        let [rows, cols] = self.format.block_extent();
        if self.transposed { [cols, rows] } else { [rows, cols] }
    }
}
