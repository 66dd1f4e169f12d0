// One head in workgroup memory. The whole workgroup makes each call, and the head is complete before and after it.

import package::lib::element::Element;
import package::lib::opaque::settled;
import package::lib::plane as turns;
import package::lib::quads::from_float;
import package::lib::soft_float::magnitude;

@param const THREADS = 64u;
@param const HEAD_DIM = 128u;
@param const ROTATED = 128u;
// How far apart a pair's values are, or 0 if they are neighbours.
@param const HALF_APART = 64u;
@param var<uniform> gain: f32;
@param var<uniform> epsilon: f32;

// As in rms_norm.wesl: squares of values times this are within f32's range where the plain ones are not.
const SHRINK = 0x1p-80f;

const TEAMS = 8u;

var<workgroup> head: array<f32, HEAD_DIM>;
var<workgroup> sums: array<vec2<f32>, THREADS>;
var<workgroup> team_sums: array<vec2<f32>, TEAMS>;
var<workgroup> peaks: array<u32, THREADS>;

// The two numbers that normalize a value, in turn.
fn norm_factors(thread: u32) -> vec2<f32> {
    var own = vec2(0.0);
    for (var col = thread; col < HEAD_DIM; col += THREADS) {
        let both = settled(head[col] * vec4(1.0, SHRINK, 0.0, 0.0)).xy;
        own += both * both;
    }
    sums[thread] = own;
    workgroupBarrier();
    if thread < TEAMS {
        var total = vec2(0.0);
        for (var member = 0u; member < THREADS; member += TEAMS) { total += sums[member + thread]; }
        team_sums[thread] = total;
    }
    workgroupBarrier();
    var total = vec2(0.0);
    for (var team = 0u; team < TEAMS; team++) { total += team_sums[team]; }
    let is_huge = total.y > 0x1p-40f;
    let shrink = select(1.0, SHRINK, is_huge);
    return vec2(shrink, inverseSqrt(select(total.x, total.y, is_huge) / f32(HEAD_DIM) + epsilon * shrink * shrink));
}

// The bits of the largest magnitude. A NaN is above all.
fn head_peak(thread: u32) -> u32 {
    var peak = 0u;
    for (var col = thread; col < HEAD_DIM; col += THREADS) { peak = max(peak, magnitude(bitcast<u32>(head[col]))); }
    peaks[thread] = peak;
    workgroupBarrier();
    for (var other = 0u; other < THREADS; other++) { peak = max(peak, peaks[other]); }
    return peak;
}

fn high_product(a: u32, b: u32) -> u32 {
    let products = vec4(a & 0xFFFFu, a >> 16u, a & 0xFFFFu, a >> 16u) * vec4(vec2(b & 0xFFFFu), vec2(b >> 16u));
    let middle = (products.x >> 16u) + (products.y & 0xFFFFu) + (products.z & 0xFFFFu);
    return products.w + (products.y >> 16u) + (products.z >> 16u) + (middle >> 16u);
}

// The cosine and the sine of `phase`, in 2^-32 of a turn. WGSL's own may be wrong by 2^-11 even for a small angle.
fn angle_of(phase: u32) -> vec2<f32> {
    let quarters = (phase + (1u << 29u)) >> 30u;
    let x = f32(bitcast<i32>(phase - (quarters << 30u))) * 1.46291808e-9;
    let square = x * x;
    let sine = x + x * square * (-1.0 / 6.0 + square * (1.0 / 120.0 + square * (-1.0 / 5040.0 + square / 362880.0)));
    let cosine = 1.0 + square * (-0.5 + square * (1.0 / 24.0 + square * (-1.0 / 720.0 + square / 40320.0)));
    let turned = select(vec2(cosine, sine), vec2(-sine, cosine), (quarters & 1u) != 0u);
    return select(turned, -turned, quarters >= 2u);
}

fn rotate(thread: u32, position: u32) {
    for (var pair = thread; pair < ROTATED / 2u; pair += THREADS) {
        let low = turns::load(vec3(0u, 0u, 2u * pair));
        let high = turns::load(vec3(0u, 0u, 2u * pair + 1u));
        let angle = angle_of(high * position + high_product(low, position)) * gain;
        let cols = select(vec2(pair, pair + HALF_APART), vec2(2u * pair, 2u * pair + 1u), HALF_APART == 0u);
        let x = head[cols.x];
        let y = head[cols.y];
        head[cols.x] = x * angle.x - y * angle.y;
        head[cols.y] = x * angle.y + y * angle.x;
    }
    workgroupBarrier();
}

// The codes of f32, f16 or bf16 from `col` on that fill a word. One invocation may call this alone.
fn float_word(element: Element, col: u32) -> u32 {
    let first = from_float(element, head[col]);
    if element.bits == 32u { return first; }
    return first | (from_float(element, head[col + 1u]) << 16u);
}
