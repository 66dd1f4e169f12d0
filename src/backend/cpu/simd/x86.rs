//! AVX2, and AVX-512 with VNNI and bf16.

use std::arch::x86_64::*;
use std::mem::transmute;

use pulp::cast;

use super::{LANES, Simd, Sums, Vector, dot_each_quad, lanewise};

pulp::simd_type! {
    pub(crate) struct Avx2 {
        avx2: "avx2",
        fma: "fma",
        f16c: "f16c",
    }

    pub(crate) struct Avx512 {
        foundation: "avx512f",
        bytes_and_words: "avx512bw",
        doublewords: "avx512dq",
        shorter_vectors: "avx512vl",
        vnni: "avx512vnni",
    }

    /// For one loop alone: its `mul_add` takes a pair of bf16 in each lane of both factors, and flushes subnormals.
    pub(crate) struct Bf16Pairs {
        foundation: "avx512f",
        bf16: "avx512bf16",
    }
}

/// Whether pairs of bf16 multiply quicker than f32. AMD's cores do them at the rate of an FMA, and Intel's at under half.
#[allow(unused_unsafe, reason = "later compilers know that it is safe")]
pub(super) fn has_quick_pairs() -> bool {
    // SAFETY: every x86-64 processor has this leaf.
    let CpuidResult { ebx, ecx, edx, .. } = unsafe { __cpuid(0) };
    bytemuck::bytes_of(&[ebx, edx, ecx]) == b"AuthenticAMD"
}

/// The shuffle that takes byte `index` of each lane to its top. An index with its high bit set gives 0.
#[inline(always)]
fn to_top(index: u32) -> Vector {
    let lane = |lane: u32| (4 * lane + index) << 24 | 0x80_8080;
    cast([[lane(0), lane(1), lane(2), lane(3)]; 4])
}

/// The shuffle that puts the low halves of a quarter's lanes before their high halves.
const LOW_HALVES_FIRST: [[u8; 16]; 4] = [[0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]; 4];

impl Avx2 {
    lanewise! {
        /// Adds pairs of products of unsigned and signed bytes to 16-bit sums.
        fn dot_pair(sum, weights, a): [__m256i; 2] = _mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, a));
        fn add_halves(sum, halves): [__m256i; 2] = _mm256_add_epi32(sum, _mm256_madd_epi16(halves, _mm256_set1_epi16(1)));
    }
}

impl Simd for Avx2 {
    const HAS_UNSIGNED_WEIGHTS: bool = true;
    const FAVOURS_NARROW_WEIGHTS: bool = true;

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        self.vectorize(work)
    }

    #[inline(always)]
    fn splat(self, word: u32) -> Vector {
        // SAFETY: `self` proves that the processor has AVX2.
        cast([unsafe { _mm256_set1_epi32(word as i32) }; 2])
    }

    lanewise! {
        fn and(a, b): [__m256i; 2] = _mm256_and_si256(a, b);
        fn or(a, b): [__m256i; 2] = _mm256_or_si256(a, b);
        fn xor(a, b): [__m256i; 2] = _mm256_xor_si256(a, b);
        fn shift_left(a; bits): [__m256i; 2] = _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32));
        fn shift_right(a; bits): [__m256i; 2] = _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32));
        fn add_i32(a, b): [__m256i; 2] = _mm256_add_epi32(a, b);
        fn add_i8(a, b): [__m256i; 2] = _mm256_add_epi8(a, b);
        fn i32_to_f32(a): [__m256i; 2] = _mm256_cvtepi32_ps(a);
        fn add(a, b): [__m256; 2] = _mm256_add_ps(a, b);
        fn mul(a, b): [__m256; 2] = _mm256_mul_ps(a, b);
        fn mul_add(a, b, c): [__m256; 2] = _mm256_fmadd_ps(a, b, c);
        fn look_up_bytes(table, indices): [__m256i; 2] = _mm256_shuffle_epi8(table, indices);
        fn zip_low(a, b): [__m256i; 2] = _mm256_unpacklo_epi32(a, b);
        fn zip_high(a, b): [__m256i; 2] = _mm256_unpackhi_epi32(a, b);
        // `dot_pair` would saturate, so even and odd bytes each become 16-bit.
        fn dot_quad(sum, weights, a): [__m256i; 2] = {
            let even = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(a));
            let even = _mm256_madd_epi16(_mm256_and_si256(weights, _mm256_set1_epi16(0xFF)), even);
            let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(weights), _mm256_srai_epi16::<8>(a));
            _mm256_add_epi32(sum, _mm256_add_epi32(even, odd))
        };
    }

    #[inline(always)]
    fn look_up(self, table: Vector, indices: Vector) -> Vector {
        let ([low, high], mut parts): ([__m256; 2], [__m256i; 2]) = (cast(table), cast(indices));
        for part in &mut parts {
            // SAFETY: `self` proves that the processor has AVX2.
            *part = cast(unsafe {
                let (low, high) = (_mm256_permutevar8x32_ps(low, *part), _mm256_permutevar8x32_ps(high, *part));
                _mm256_blendv_ps(low, high, cast(_mm256_slli_epi32::<28>(*part)))
            });
        }
        cast(parts)
    }

    #[inline(always)]
    fn byte_at_top(self, a: Vector, index: u32) -> Vector {
        self.look_up_bytes(a, to_top(index))
    }

    #[inline(always)]
    fn widen_f16(self, a: Vector) -> [Vector; 2] {
        let [first, second]: [__m256i; 2] = cast(self.look_up_bytes(a, cast(LOW_HALVES_FIRST)));
        // SAFETY: `self` proves that the processor has AVX2 and F16C.
        unsafe {
            let [low_0, high_0]: [__m128i; 2] = cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(first));
            let [low_1, high_1]: [__m128i; 2] = cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(second));
            cast([_mm256_cvtph_ps(low_0), _mm256_cvtph_ps(low_1), _mm256_cvtph_ps(high_0), _mm256_cvtph_ps(high_1)])
        }
    }

    #[inline(always)]
    fn load_f16(self, codes: &[u16; LANES]) -> Vector {
        let [low, high]: [__m128i; 2] = cast(*codes);
        // SAFETY: `self` proves that the processor has F16C.
        cast(unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] })
    }

    #[inline(always)]
    fn join(self, [a, b, c, d]: [&[u8; 16]; 4]) -> Vector {
        // SAFETY: `self` proves that the processor has AVX2.
        cast(unsafe { [_mm256_setr_m128i(cast(*a), cast(*b)), _mm256_setr_m128i(cast(*c), cast(*d))] })
    }

    #[inline(always)]
    fn dot_bytes<const ROWS: usize, const STRIPS: usize, const QUADS: usize, const BITS: u32>(
        self,
        mut sums: Sums<ROWS, STRIPS>,
        weights: [&[[u32; LANES]; QUADS]; STRIPS],
        activations: [&[u32; QUADS]; ROWS],
    ) -> Sums<ROWS, STRIPS> {
        if BITS == 8 {
            return dot_each_quad(self, sums, weights, activations);
        }
        // As many quads as can't overflow 16 bits.
        let run = QUADS.min(128 >> BITS);
        for first in 0..QUADS / run {
            let mut halves = [[Vector::ZERO; STRIPS]; ROWS];
            for quad in first * run..(first + 1) * run {
                for (halves, activations) in halves.iter_mut().zip(activations) {
                    for (half, weights) in halves.iter_mut().zip(weights) {
                        *half = self.dot_pair(*half, Vector(weights[quad]), self.splat(activations[quad]));
                    }
                }
            }
            for (sum, &halves) in sums.as_flattened_mut().iter_mut().zip(halves.as_flattened()) {
                *sum = self.add_halves(*sum, halves);
            }
        }
        sums
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

impl Simd for Avx512 {
    const STRIPS: usize = 4;
    const HAS_UNSIGNED_WEIGHTS: bool = true;

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        self.vectorize(work)
    }

    #[inline(always)]
    fn splat(self, word: u32) -> Vector {
        // SAFETY: `self` proves that the processor has AVX-512.
        cast(unsafe { _mm512_set1_epi32(word as i32) })
    }

    lanewise! {
        fn and(a, b): [__m512i; 1] = _mm512_and_si512(a, b);
        fn or(a, b): [__m512i; 1] = _mm512_or_si512(a, b);
        fn xor(a, b): [__m512i; 1] = _mm512_xor_si512(a, b);
        fn shift_left(a; bits): [__m512i; 1] = _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32));
        fn shift_right(a; bits): [__m512i; 1] = _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32));
        fn add_i32(a, b): [__m512i; 1] = _mm512_add_epi32(a, b);
        fn add_i8(a, b): [__m512i; 1] = _mm512_add_epi8(a, b);
        fn i32_to_f32(a): [__m512i; 1] = _mm512_cvtepi32_ps(a);
        fn add(a, b): [__m512; 1] = _mm512_add_ps(a, b);
        fn mul(a, b): [__m512; 1] = _mm512_mul_ps(a, b);
        fn mul_add(a, b, c): [__m512; 1] = _mm512_fmadd_ps(a, b, c);
        fn look_up_bytes(table, indices): [__m512i; 1] = _mm512_shuffle_epi8(table, indices);
        fn look_up(table, indices): [__m512i; 1] = _mm512_permutexvar_epi32(indices, table);
        fn zip_low(a, b): [__m512i; 1] = _mm512_unpacklo_epi32(a, b);
        fn zip_high(a, b): [__m512i; 1] = _mm512_unpackhi_epi32(a, b);
        fn dot_quad(sum, weights, a): [__m512i; 1] = _mm512_dpbusd_epi32(sum, weights, a);
    }

    #[inline(always)]
    fn byte_at_top(self, a: Vector, index: u32) -> Vector {
        self.look_up_bytes(a, to_top(index))
    }

    #[inline(always)]
    fn widen_f16(self, a: Vector) -> [Vector; 2] {
        let sorted = cast(self.look_up_bytes(a, cast(LOW_HALVES_FIRST)));
        // SAFETY: `self` proves that the processor has AVX-512.
        unsafe {
            let [low, high]: [__m256i; 2] = cast(_mm512_permutexvar_epi64(cast([0_u64, 2, 4, 6, 1, 3, 5, 7]), sorted));
            cast([_mm512_cvtph_ps(low), _mm512_cvtph_ps(high)])
        }
    }

    #[inline(always)]
    fn load_f16(self, codes: &[u16; LANES]) -> Vector {
        // SAFETY: `self` proves that the processor has AVX-512.
        cast(unsafe { _mm512_cvtph_ps(cast(*codes)) })
    }

    #[inline(always)]
    fn join(self, [a, b, c, d]: [&[u8; 16]; 4]) -> Vector {
        // SAFETY: `self` proves that the processor has AVX-512.
        cast(unsafe {
            let half = _mm512_inserti32x4::<1>(_mm512_zextsi128_si512(cast(*a)), cast(*b));
            _mm512_inserti32x4::<3>(_mm512_inserti32x4::<2>(half, cast(*c)), cast(*d))
        })
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

impl Simd for Bf16Pairs {
    const STRIPS: usize = Avx512::STRIPS;

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        self.vectorize(work)
    }

    lanewise! {
        fn mul_add(a, b, c): [__m512; 1] = _mm512_dpbf16_ps(c, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b));
    }
}
