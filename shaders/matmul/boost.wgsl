// The power of two that brings a row to the top of f16's range.

// `peak` is what peaks.wgsl found for the row.
fn boost_for(peak: u32) -> i32 { return clamp(142 - i32(peak), -126, 126); }

fn power_of_two(exponent: vec4<i32>) -> vec4<f32> { return bitcast<vec4<f32>>((exponent + 127) << vec4(23u)); }
