// A plane of f32, f16 or bf16, whose units are words or whole quads. A kernel imports it under the plane's name.

import package::lib::plane::{ELEMENT, UNIT_WORDS, code, load};
import package::lib::quads::to_float;

fn load_float(at: vec3<u32>) -> f32 { return to_float(ELEMENT, code(at)); }

// From a column that is a multiple of 4.
fn load_codes(first: vec3<u32>) -> vec4<u32> {
    @if(UNIT_WORDS == 4u) return load(first);
    @elif(UNIT_WORDS == 2u) return (load(first).xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xFFFFu);
    @else {
        var codes: vec4<u32>;
        @unroll for (var i = 0u; i < 4u; i++) { codes[i] = code(first + vec3(0u, 0u, i)); }
        return codes;
    }
}

fn from_codes(codes: vec4<u32>) -> vec4<f32> {
    var quad: vec4<f32>;
    @unroll for (var i = 0u; i < 4u; i++) { quad[i] = to_float(ELEMENT, codes[i]); }
    return quad;
}

fn load_quad(first: vec3<u32>) -> vec4<f32> { return from_codes(load_codes(first)); }
