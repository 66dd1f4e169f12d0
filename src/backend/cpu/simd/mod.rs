//! Vector instructions, chosen at run time. A kernel is written once, over [`Simd`], and pulp compiles it for each set.
//!
//! An intrinsic is inlined only into code that is compiled for its set. So whatever runs within [`Simd::vectorize`] is
//! `#[inline(always)]`, closures too.

#[cfg(target_arch = "aarch64")]
pub(crate) mod arm;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "wasm32")]
pub(crate) mod wasm;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use bytemuck::{Pod, Zeroable};
use pulp::cast;

use crate::Result;
use crate::error::error;

pub(crate) const LANES: usize = 16;

/// A cache line of 32-bit lanes, which is one, two or four registers. An operation says what the bits mean.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Vector(pub [u32; LANES]);

impl Vector {
    pub const ZERO: Self = Self([0; LANES]);
}

/// Sums for `ROWS` rows of A and `STRIPS` vectors of B's rows.
pub(crate) type Sums<const ROWS: usize, const STRIPS: usize> = [[Vector; STRIPS]; ROWS];

/// Defines operations by what they do to each of the `$count` parts of their vectors.
macro_rules! lanewise {
    ($($(#[$doc:meta])* fn $name:ident($($vector:ident),+ $(; $scalar:ident)?): [$part:ty; $count:expr] = $body:expr;)+) => {$(
        $(#[$doc])*
        #[inline(always)]
        #[allow(unused_unsafe, reason = "only some sets' intrinsics are unsafe")]
        fn $name(self, $($vector: Vector,)+ $($scalar: u32)?) -> Vector {
            let mut result: [$part; $count] = pulp::cast(Vector::ZERO);
            $(let $vector: [$part; $count] = pulp::cast($vector);)+
            // An iterator would take most of an unoptimized build's time.
            let mut index = 0;
            while index < $count {
                $(let $vector = $vector[index];)+
                // SAFETY: `self` proves that the processor has these instructions.
                result[index] = pulp::cast(unsafe { $body });
                index += 1;
            }
            pulp::cast(result)
        }
    )+};
}
use lanewise;

/// Proof that the processor has a set of instructions. The bodies here define the operations, and serve [`Baseline`].
pub(crate) trait Simd: Copy + Send + Sync {
    /// How many vectors wide a tile of six rows can be, and stay in registers.
    const STRIPS: usize = 1;
    /// Whether [`Self::dot_bytes`] takes its weights as unsigned.
    const HAS_UNSIGNED_WEIGHTS: bool = false;
    /// Whether [`Self::dot_bytes`] is quicker with fewer `BITS`.
    const FAVOURS_NARROW_WEIGHTS: bool = false;

    /// Runs `work`, compiled for these instructions.
    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    fn splat(self, word: u32) -> Vector {
        Vector([word; LANES])
    }

    #[inline(always)]
    fn splat_f32(self, value: f32) -> Vector {
        self.splat(value.to_bits())
    }

    lanewise! {
        fn and(a, b): [u32; LANES] = a & b;
        fn or(a, b): [u32; LANES] = a | b;
        fn xor(a, b): [u32; LANES] = a ^ b;
        fn shift_left(a; bits): [u32; LANES] = a << bits;
        fn shift_right(a; bits): [u32; LANES] = a >> bits;
        fn add_i32(a, b): [u32; LANES] = a.wrapping_add(b);
        fn add_i8(a, b): [u8; 4 * LANES] = a.wrapping_add(b);
        fn i32_to_f32(a): [i32; LANES] = a as f32;
        fn add(a, b): [f32; LANES] = a + b;
        fn mul(a, b): [f32; LANES] = a * b;
        /// `a·b + c`, rounded once or twice.
        fn mul_add(a, b, c): [f32; LANES] = a * b + c;
        /// For each byte of `indices`, which is below 16, that byte of its own quarter of `table`.
        fn look_up_bytes(table, indices): [[u8; 16]; 4] = indices.map(|index| table[usize::from(index & 15)]);
        /// The first halves of each quarter of both, in turns.
        fn zip_low(a, b): [[u32; 4]; 4] = [a[0], b[0], a[1], b[1]];
        fn zip_high(a, b): [[u32; 4]; 4] = [a[2], b[2], a[3], b[3]];
    }

    /// For each lane of `indices`, the lane of `table` that its low four bits name.
    #[inline(always)]
    fn look_up(self, table: Vector, indices: Vector) -> Vector {
        Vector(indices.0.map(|index| table.0[index as usize % LANES]))
    }

    /// Byte `index` of each lane as its top byte, over zeros.
    #[inline(always)]
    fn byte_at_top(self, a: Vector, index: u32) -> Vector {
        self.and(self.shift_left(a, 24 - 8 * index), self.splat(0xFF00_0000))
    }

    /// The low and the high f16 of each lane, as f32.
    #[inline(always)]
    fn widen_f16(self, a: Vector) -> [Vector; 2] {
        [widen_top_f16(self, self.shift_left(a, 16)), widen_top_f16(self, a)]
    }

    /// An f16 for each lane, as f32.
    #[inline(always)]
    fn load_f16(self, codes: &[u16; LANES]) -> Vector {
        self.widen_f16(Vector(codes.map(u32::from)))[0]
    }

    #[inline(always)]
    fn join(self, quarters: [&[u8; 16]; 4]) -> Vector {
        cast([*quarters[0], *quarters[1], *quarters[2], *quarters[3]])
    }

    /// Adds to each lane of `sum` the products of its four weights and its four signed activations.
    #[inline(always)]
    fn dot_quad(self, mut sum: Vector, weights: Vector, activations: Vector) -> Vector {
        let [weights, activations]: [[[i8; 4]; LANES]; 2] = cast([weights, activations]);
        for (sum, (weights, activations)) in sum.0.iter_mut().zip(weights.iter().zip(&activations)) {
            let products = weights.iter().zip(activations).map(|(&weight, &a)| i32::from(weight) * i32::from(a));
            *sum = sum.wrapping_add_signed(products.sum());
        }
        sum
    }

    /// A tile of [`Self::dot_quad`], over at most 8 quads. A weight has at most `BITS` bits.
    #[inline(always)]
    fn dot_bytes<const ROWS: usize, const STRIPS: usize, const QUADS: usize, const BITS: u32>(
        self,
        sums: Sums<ROWS, STRIPS>,
        weights: [&[[u32; LANES]; QUADS]; STRIPS],
        activations: [&[u32; QUADS]; ROWS],
    ) -> Sums<ROWS, STRIPS> {
        dot_each_quad(self, sums, weights, activations)
    }

    /// Starts to fetch a line that is some microseconds from its use. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

#[inline(always)]
fn dot_each_quad<const ROWS: usize, const STRIPS: usize, const QUADS: usize>(
    simd: impl Simd,
    mut sums: Sums<ROWS, STRIPS>,
    weights: [&[[u32; LANES]; QUADS]; STRIPS],
    activations: [&[u32; QUADS]; ROWS],
) -> Sums<ROWS, STRIPS> {
    for quad in 0..QUADS {
        for (sums, activations) in sums.iter_mut().zip(activations) {
            for (sum, weights) in sums.iter_mut().zip(weights) {
                *sum = simd.dot_quad(*sum, Vector(weights[quad]), simd.splat(activations[quad]));
            }
        }
    }
    sums
}

/// With no instruction for it: the fields move to their places, and a multiply changes the exponent's bias.
#[inline(always)]
fn widen_top_f16(simd: impl Simd, a: Vector) -> Vector {
    let fields = simd.and(simd.shift_right(a, 3), simd.splat(0x0FFF_E000));
    let magnitude = simd.mul(fields, simd.splat((127 + 112) << 23));
    // Only the exponent of Inf and NaN carries into bit 28, and they need bits 27 to 29 set.
    let carry = simd.and(simd.add_i32(fields, simd.splat(1 << 23)), simd.splat(1 << 28));
    let special = simd.or(simd.shift_left(carry, 1), simd.or(carry, simd.shift_right(carry, 1)));
    simd.or(simd.or(magnitude, special), simd.and(a, simd.splat(1 << 31)))
}

/// Whatever the build's target always has, as far as the compiler finds it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Baseline;

impl Simd for Baseline {}

#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512, Option<x86::Bf16Pairs>),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "aarch64")]
    I8mm(arm::I8mm),
    #[cfg(target_arch = "aarch64")]
    Dotprod(arm::Dotprod),
    #[cfg(target_arch = "wasm32")]
    Simd128(wasm::Simd128),
    Baseline(Baseline),
}

impl InstructionSet {
    pub const BASELINE: Self = Self::Baseline(Baseline);

    /// Those that this processor has, with their names, best first.
    pub fn available() -> impl Iterator<Item = (&'static str, Self)> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            Self::avx512(x86::has_quick_pairs()),
            #[cfg(target_arch = "x86_64")]
            Self::avx512(!x86::has_quick_pairs()),
            #[cfg(target_arch = "x86_64")]
            ("avx2", x86::Avx2::try_new().map(Self::Avx2)),
            #[cfg(target_arch = "aarch64")]
            ("i8mm", arm::I8mm::try_new().map(Self::I8mm)),
            #[cfg(target_arch = "aarch64")]
            ("dotprod", arm::Dotprod::try_new().map(Self::Dotprod)),
            #[cfg(target_arch = "wasm32")]
            ("simd128", Some(Self::Simd128(wasm::Simd128))),
            ("baseline", Some(Self::BASELINE)),
        ];
        sets.into_iter().filter_map(|(name, set)| Some((name, set?)))
    }

    #[cfg(target_arch = "x86_64")]
    fn avx512(has_pairs: bool) -> (&'static str, Option<Self>) {
        let (set, pairs) = (x86::Avx512::try_new(), x86::Bf16Pairs::try_new());
        match has_pairs {
            true => ("avx512-bf16", set.zip(pairs).map(|(set, pairs)| Self::Avx512(set, Some(pairs)))),
            false => ("avx512", set.map(|set| Self::Avx512(set, None))),
        }
    }

    /// What multiplies pairs of bf16, if anything does.
    pub fn bf16_pairs(self) -> Option<impl Simd> {
        #[cfg(target_arch = "x86_64")]
        return if let Self::Avx512(_, pairs) = self { pairs } else { None };
        #[cfg(not(target_arch = "x86_64"))]
        None::<Baseline>
    }

    /// The one of this name, or with none the best.
    pub fn choose(wanted: Option<&str>) -> Result<(&'static str, Self)> {
        Self::available().find(|(name, _)| wanted.is_none_or(|wanted| name.eq_ignore_ascii_case(wanted))).ok_or_else(
            || {
                let names = Self::available().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
                error!(Unavailable, "this processor has no instruction set {:?}, only {names}", wanted.unwrap_or(""))
            },
        )
    }
}

/// Evaluates `$body` with `$simd` as the current device's [`Simd`]. The body is compiled once for each.
macro_rules! with_simd {
    (|$simd:ident| $body:expr) => {{
        use $crate::backend::cpu::simd::InstructionSet;
        match $crate::backend::cpu::instructions() {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512($simd, _) => $body,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            InstructionSet::I8mm($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Dotprod($simd) => $body,
            #[cfg(target_arch = "wasm32")]
            InstructionSet::Simd128($simd) => $body,
            InstructionSet::Baseline($simd) => $body,
        }
    }};
}
pub(crate) use with_simd;

/// Evaluates `$body` in code that is compiled for `$simd`, or with none given for the current device.
macro_rules! vectorized {
    ($simd:ident, $body:expr) => {
        $crate::backend::cpu::simd::Simd::vectorize(
            $simd,
            #[inline(always)]
            || $body,
        )
    };
    ($body:expr) => {
        $crate::backend::cpu::simd::with_simd!(|simd| $crate::backend::cpu::simd::vectorized!(simd, $body))
    };
}
pub(crate) use vectorized;

/// Evaluates `$body` for each `$index` below `$count`, which is at most 16. An optimized build has no loop left, so
/// the shifts and masks that follow from the index are constants.
macro_rules! unrolled {
    (for $index:ident in ..$count:expr => $body:expr) => {{
        #[cfg(debug_assertions)]
        for $index in 0..$count {
            $body
        }
        #[cfg(not(debug_assertions))]
        unrolled!($index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    }};
    ($index:ident, $count:expr, $body:expr, $($value:literal)+) => {{$(
        let $index: usize = $value;
        if $index < $count {
            $body
        }
    )+}};
}
pub(crate) use unrolled;
