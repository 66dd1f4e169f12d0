// The residual, which keeps each sum as it is rounded to its type. A kernel imports it under the plane's name.

import package::lib::floats::{from_codes, load_quad};
import package::lib::opaque::FAST_MATH;
import package::lib::soft_float::{SIGN, soft_add};
import package::lib::store::{encoded, store_quad};

fn load_sums(first: vec3<u32>) -> vec4<f32> { return load_quad(first); }

// Whether any is below 2^-103, and not 0. Only such a term can be subnormal, or give a sum that is.
fn has_tiny(terms: vec4<u32>) -> bool { return any((terms & vec4(~SIGN)) - 1u < vec4((24u << 23u) - 1u)); }

// A shader's own sum may flush subnormals, or under fast math be rounded otherwise. Then it is made in integers.
fn store_sums(first: vec3<u32>, given: vec4<f32>, earlier: vec4<f32>) -> vec4<f32> {
    let left = bitcast<vec4<u32>>(given);
    let right = bitcast<vec4<u32>>(earlier);
    var sums = bitcast<vec4<u32>>(given + earlier);
    if FAST_MATH || has_tiny(left) || has_tiny(right) {
        for (var i = 0u; i < 4u; i++) { sums[i] = soft_add(left[i], right[i]); }
    }
    var codes: vec4<u32>;
    @unroll for (var i = 0u; i < 4u; i++) { codes[i] = encoded(sums[i]); }
    store_quad(first, codes);
    return from_codes(codes);
}
