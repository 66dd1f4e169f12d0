// The output, a quad at a time. A kernel imports it under the plane's name.

import package::lib::plane::{ELEMENT, load, store};
import package::lib::quads::from_float;
import package::lib::soft_float::INFINITY;
import package::lib::store::pack_quad;
import package::lib::widen::to_floats;

fn store_results(first: vec3<u32>, results: vec4<f32>, is_defined: bool) {
    var codes: vec4<u32>;
    @unroll for (var i = 0u; i < 4u; i++) { codes[i] = select(ELEMENT.nan, from_float(ELEMENT, results[i]), is_defined); }
    store(first, pack_quad(codes));
}

fn is_finite(first: vec3<u32>) -> bool {
    return all((bitcast<vec4<u32>>(to_floats(load(first))) & vec4(INFINITY)) != vec4(INFINITY));
}
