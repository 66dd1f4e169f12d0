// The keys or the values of a cache, eight neighbouring codes at a time. A kernel imports it under the plane's name.

import package::lib::plane as scale;
import package::lib::plane::{BITS, load};
import package::lib::widen::to_floats;

const IS_SCALED = BITS == 8u;

@if(IS_SCALED) struct Octet { codes: vec2<u32>, scale: f32 }
@else struct Octet { codes: vec4<u32> }

fn fetch(head: u32, slot: u32, octet: u32) -> Octet {
    let codes = load(vec3(head, slot, 8u * octet));
    @if(IS_SCALED) return Octet(codes, bitcast<f32>(scale::load(vec3(head, slot, 0u))));
    @else return Octet(codes);
}

fn unscaled(octet: Octet) -> mat2x4<f32> {
    @if(IS_SCALED) return mat2x4(to_floats(octet.codes.x), to_floats(octet.codes.y));
    @else return mat2x4(to_floats(octet.codes.xy), to_floats(octet.codes.zw));
}

// A whole row has the same.
fn scale_of(octet: Octet) -> f32 {
    @if(IS_SCALED) return octet.scale;
    @else return 1.0;
}
