//! Scalar types: one table row each, and the codecs that every backend must agree with.

use half::{bf16, f16};

/// The type of a stored number. The 8-bit and 4-bit floats are OCP's, and integers are two's complement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// An 8-bit float that reaches 448 and has no infinity.
    E4M3,
    /// An 8-bit float that reaches 57344.
    E5M2,
    /// A 4-bit float that reaches 6 and has no NaN.
    E2M1,
    /// A power of two. Only scales have this type.
    E8M0,
    /// The exact result of an int8 matmul. It is never an operand.
    I32,
    /// -128 to 127.
    Int8,
    /// -8 to 7.
    Int4,
}

struct Row {
    name: &'static str,
    bits: u32,
    /// Zero for an integer, and for e8m0.
    mantissa_bits: u32,
    max: f32,
    /// The one NaN that we write.
    nan: Option<u32>,
}

impl Element {
    pub(crate) const ALL: [Self; 10] = {
        use Element::*;
        [F32, F16, Bf16, E4M3, E5M2, E2M1, E8M0, I32, Int8, Int4]
    };

    const fn row(self) -> Row {
        let (name, bits, mantissa_bits, max, nan) = match self {
            Self::F32 => ("f32", 32, 23, f32::MAX, Some(0x7FC0_0000)),
            Self::F16 => ("f16", 16, 10, 65504.0, Some(0x7FFF)),
            Self::Bf16 => ("bf16", 16, 7, f32::from_bits(0x7F7F_0000), Some(0x7FFF)),
            Self::E4M3 => ("e4m3", 8, 3, 448.0, Some(0x7F)),
            Self::E5M2 => ("e5m2", 8, 2, 57344.0, Some(0x7F)),
            Self::E2M1 => ("e2m1", 4, 1, 6.0, None),
            Self::E8M0 => ("e8m0", 8, 0, f32::from_bits(0x7F00_0000), Some(0xFF)),
            Self::I32 => ("i32", 32, 0, i32::MAX as f32, None),
            Self::Int8 => ("int8", 8, 0, 127.0, None),
            Self::Int4 => ("int4", 4, 0, 7.0, None),
        };
        Row { name, bits, mantissa_bits, max, nan }
    }

    /// The name that formats use, such as `e4m3`.
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// The width of one value.
    pub const fn bits(self) -> u32 {
        self.row().bits
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|element| element.name() == name)
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self, Self::I32 | Self::Int8 | Self::Int4)
    }

    /// f32, f16 or bf16: a type that overflows to infinity, where the others saturate.
    pub(crate) const fn is_wide_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    pub(crate) const fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    /// The largest finite value.
    pub(crate) const fn max(self) -> f32 {
        self.row().max
    }

    pub(crate) const fn nan(self) -> Option<u32> {
        self.row().nan
    }

    /// The bytes that `count` packed values take.
    pub(crate) const fn bytes(self, count: u64) -> u64 {
        (count * self.bits() as u64).div_ceil(8)
    }

    /// The value of `code`, which has no bits above the element's.
    #[inline]
    pub(crate) fn decode(self, code: u32) -> f32 {
        match self {
            Self::F32 => f32::from_bits(code),
            Self::F16 => f16::from_bits(code as u16).to_f32(),
            Self::Bf16 => f32::from_bits(code << 16),
            Self::E5M2 => f16::from_bits((code << 8) as u16).to_f32(),
            Self::E4M3 if code & 0x7F == 0x7F => f32::NAN,
            Self::E4M3 | Self::E2M1 => self.decode_small_float(code),
            Self::E8M0 if code == 0xFF => f32::NAN,
            Self::E8M0 => f32::from_bits((code << 23).max(1 << 22)),
            Self::I32 | Self::Int8 | Self::Int4 => {
                let unused = 32 - self.bits();
                ((code << unused) as i32 >> unused) as f32
            }
        }
    }

    /// The code nearest to `value`, ties to even. e8m0 rounds up, and a type with no NaN takes it as 0.
    #[inline]
    pub(crate) fn encode(self, value: f32) -> u32 {
        if value.is_nan() {
            return self.nan().unwrap_or(0);
        }
        match self {
            Self::F32 => value.to_bits(),
            Self::F16 => f16::from_f32(value).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value).to_bits().into(),
            Self::E4M3 | Self::E5M2 | Self::E2M1 => self.encode_small_float(value),
            Self::E8M0 if value.abs() <= self.decode(0) => 0,
            Self::E8M0 => value.abs().to_bits().div_ceil(1 << 23).min(254),
            Self::I32 | Self::Int8 | Self::Int4 => {
                let nearest = value.clamp(-self.max() - 1.0, self.max()).round_ties_even();
                nearest as i32 as u32 & (u32::MAX >> (32 - self.bits()))
            }
        }
    }

    /// The f32 exponent field of a small float's least normal value.
    const fn least_normal_exponent(self) -> u32 {
        let Row { bits, mantissa_bits, .. } = self.row();
        129 - (1 << (bits - mantissa_bits - 2))
    }

    fn decode_small_float(self, code: u32) -> f32 {
        let Row { bits, mantissa_bits, .. } = self.row();
        let exponent = (code & ((1 << (bits - 1)) - 1)) >> mantissa_bits;
        let steps = code & ((1 << mantissa_bits) - 1) | u32::from(exponent > 0) << mantissa_bits;
        let step = f32::from_bits((exponent.max(1) - 1 + self.least_normal_exponent() - mantissa_bits) << 23);
        f32::from_bits((steps as f32 * step).to_bits() | code >> (bits - 1) << 31)
    }

    fn encode_small_float(self, value: f32) -> u32 {
        let Row { bits, mantissa_bits, max, .. } = self.row();
        let magnitude = value.abs().min(max);
        let exponent = (magnitude.to_bits() >> 23).max(self.least_normal_exponent());
        // Adding a number whose last place is one step makes the f32 adder do the rounding.
        let rounder = f32::from_bits((exponent + 23 - mantissa_bits) << 23);
        let steps = (magnitude + rounder).to_bits() - rounder.to_bits();
        (((exponent - self.least_normal_exponent()) << mantissa_bits) + steps) | value.to_bits() >> 31 << (bits - 1)
    }

    /// Code number `index` of packed little-endian `bytes`. An even 4-bit index is a low nibble.
    #[inline]
    pub(crate) fn load(self, bytes: &[u8], index: usize) -> u32 {
        match self.bits() {
            4 => u32::from(bytes[index / 2] >> (index % 2 * 4) & 0xF),
            8 => bytes[index].into(),
            16 => bytemuck::pod_read_unaligned::<u16>(&bytes[index * 2..][..2]).into(),
            _ => bytemuck::pod_read_unaligned(&bytes[index * 4..][..4]),
        }
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    /// Not `bytemuck::Pod` itself, which users could then count on.
    pub trait Sealed: Sized {
        #[doc(hidden)]
        fn bytes_of(values: &[Self]) -> &[u8];

        #[doc(hidden)]
        fn values_of(bytes: &[u8]) -> Vec<Self>;
    }
}

/// A Rust number type that a tensor can be made from and read as.
pub trait Scalar: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The element with the same bits.
    const ELEMENT: Element;
}

macro_rules! scalars {
    ($($type:ty => $element:ident),+) => {$(
        impl sealed::Sealed for $type {
            fn bytes_of(values: &[Self]) -> &[u8] {
                bytemuck::cast_slice(values)
            }

            fn values_of(bytes: &[u8]) -> Vec<Self> {
                bytemuck::pod_collect_to_vec(bytes)
            }
        }

        impl Scalar for $type {
            const ELEMENT: Element = Element::$element;
        }
    )+};
}

scalars!(f32 => F32, f16 => F16, bf16 => Bf16, i32 => I32, i8 => Int8);
