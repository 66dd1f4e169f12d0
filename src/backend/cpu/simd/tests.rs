//! Each instruction set that this processor has, against the definitions.

use fastrand::Rng;
use half::f16;

use super::*;
use crate::backend::cpu::cores::Cores;

fn random(rng: &mut Rng, mask: u32) -> Vector {
    Vector(std::array::from_fn(|_| rng.u32(..) & mask))
}

fn on_each_set(check: impl Fn(&str)) {
    InstructionSet::available().for_each(|(name, set)| Cores::new(1, set).run(|| check(name)));
}

fn moves(simd: impl Simd, [a, b]: [Vector; 2], by: u32) -> [Vector; 14] {
    let quarters: [[u8; 16]; 4] = cast(a);
    [
        simd.and(a, b),
        simd.or(a, b),
        simd.xor(a, b),
        simd.shift_left(a, by),
        simd.shift_right(a, by),
        simd.add_i32(a, b),
        simd.add_i8(a, b),
        simd.i32_to_f32(a),
        simd.look_up_bytes(a, simd.and(b, simd.splat(0x0F0F_0F0F))),
        simd.look_up(a, b),
        simd.zip_low(a, b),
        simd.zip_high(a, b),
        simd.byte_at_top(a, by % 4),
        simd.join([3, 1, 0, 2].map(|index| &quarters[index])),
    ]
}

#[test]
fn bits_move_as_defined() {
    on_each_set(|name| {
        let mut rng = Rng::with_seed(1);
        for by in 0..32 {
            let operands = [(); 2].map(|()| random(&mut rng, u32::MAX));
            assert_eq!(with_simd!(|simd| moves(simd, operands, by)), moves(Baseline, operands, by), "{name}");
        }
    });
}

#[test]
fn every_f16_widens() {
    let codes: Vec<u16> = (0..=u16::MAX).collect();
    on_each_set(|name| {
        for &codes in codes.as_chunks::<{ 2 * LANES }>().0 {
            let values: [[f32; LANES]; 2] = cast(with_simd!(|simd| simd.widen_f16(cast(codes))));
            let halves: [[u16; LANES]; 2] = cast(codes);
            let in_order: [f32; 2 * LANES] = cast(halves.map(|half| with_simd!(|simd| simd.load_f16(&half))));
            for (index, code) in codes.into_iter().enumerate() {
                let right = f16::from_bits(code).to_f32();
                let is_right = |got: f32| got.to_bits() == right.to_bits() || (got.is_nan() && right.is_nan());
                assert!(is_right(values[index % 2][index / 2]) && is_right(in_order[index]), "{name}: {code:#x}");
            }
        }
    });
}

fn check_dots<S: Simd, const BITS: u32>(simd: S, name: &str) {
    let (mut rng, mask) = (Rng::with_seed(2), ((1 << BITS) - 1) * 0x0101_0101);
    // First the extremes, at which a narrow sum would overflow.
    let extreme = ([Vector([mask; LANES]); 8], [[0x8080_8080; 8]; 2]);
    let usual = ([(); 8].map(|()| random(&mut rng, mask)), cast(random(&mut rng, u32::MAX)));
    for (weights, rows) in [extreme, usual] {
        let start = Vector([7; LANES]);
        let sums = simd.dot_bytes::<2, 1, 8, BITS>([[start]; 2], [&cast(weights)], [&rows[0], &rows[1]]);
        for (row, lane) in (0..2).flat_map(|row| (0..LANES).map(move |lane| (row, lane))) {
            let weights = weights.iter().flat_map(|quad| quad.0[lane].to_le_bytes());
            let weights = weights.map(|byte| if S::HAS_UNSIGNED_WEIGHTS { byte.into() } else { i32::from(byte as i8) });
            let products = weights.zip(cast::<_, [i8; 32]>(rows[row])).map(|(weight, a)| weight * i32::from(a));
            assert_eq!(sums[row][0].0[lane] as i32, 7 + products.sum::<i32>(), "{name}, {BITS} bits");
        }
    }
}

#[test]
fn byte_products_are_exact() {
    on_each_set(|name| {
        with_simd!(|simd| {
            check_dots::<_, 4>(simd, name);
            check_dots::<_, 6>(simd, name);
            check_dots::<_, 8>(simd, name);
        })
    });
}
