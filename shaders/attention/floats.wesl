// A plane of f32, f16 or bf16, whose units are words or whole quads. A kernel imports it under the plane's name.

import package::lib::plane::{ELEMENT, UNIT_WORDS, code, load};
import package::lib::quads::to_float;
import package::lib::widen::to_floats;

fn load_float(at: vec3<u32>) -> f32 { return to_float(ELEMENT, code(at)); }

@if(UNIT_WORDS > 1u)
fn load_quad(first: vec3<u32>) -> vec4<f32> { return to_floats(load(first)); }

@else
fn load_quad(first: vec3<u32>) -> vec4<f32> {
    var quad: vec4<f32>;
    @unroll for (var i = 0u; i < 4u; i++) { quad[i] = load_float(first + vec3(0u, 0u, i)); }
    return quad;
}
