// The fused op. This repeats src/format/op.rs, with every product rounded by itself.

// An activation and its derivative, at four points.
struct Curve { value: Quad, slope: Quad }

fn are_above_limit(x: Quad) -> vec4<bool> { return (x > Quad(limit())) & (x <= Quad(INFINITY)); }

#if ENTRY == "Rounded"
fn rounded_curve(codes: Quad) -> Quad {
    let at = codes >> Quad(1u);
    return (Quad(table[at.x], table[at.y], table[at.z], table[at.w]) >> ((codes & Quad(1u)) * 16u)) & Quad(0xFFFFu);
}
#endif

// `x` without its sign, and no greater than `most`.
fn size_up_to(x: Quad, most: f32) -> vec4<f32> { return floats(min(magnitudes(x), Quad(bitcast<u32>(most)))); }

fn curve_at(codes: Quad) -> Curve {
#if ENTRY == "Rounded"
    return Curve(widen(rounded_curve(codes)), Quad());
#elif ENTRY == "Both"
    let first = Quad(table[codes.x], table[codes.y]);
    let second = Quad(table[codes.z], table[codes.w]);
    return Curve(Quad(first.xz, second.xz), Quad(first.yw, second.yw));
#elif ENTRY != "None"
    let entries = Quad(table[codes.x], table[codes.y], table[codes.z], table[codes.w]);
    return Curve(entries, entries);
#elif ACTIVATION == "None"
    return Curve(widen(codes), Quad(ONE));
#elif ACTIVATION in ["Relu", "SquaredRelu"]
    let x = select(widen(codes), Quad(0u), widen(codes) - SIGN <= Quad(INFINITY));
#if ACTIVATION == "Relu"
    return Curve(x, select(Quad(ONE), x, (x == Quad(0u)) | are_nan(x)));
#else
    return Curve(multiply(x, x), {{ "multiply(x, Quad(ONE + (1u << 23u)))" if BACKWARD else "Quad()" }});
#endif
#else
    // The function is x * s(u). Past this |u|, s is 0 or 1.
    const FLAT = 80.0f;
    let x = select(widen(codes), Quad(limit()), vec4(CLAMPED) & are_above_limit(widen(codes)));
#if ACTIVATION == "Gelu"
    const LINEAR = 1.5957691216;
    const CUBIC = LINEAR * 0.044715;
    let size = size_up_to(x, FLAT);
    let u = min(size * (LINEAR + CUBIC * size * size), vec4(FLAT));
    let x_du = size * (LINEAR + 3.0 * CUBIC * size * size);
#else
#if CLAMPED
    let u = size_up_to(multiply(x, Quad(alpha())), FLAT);
#else
    let u = size_up_to(x, FLAT){{ " * 1.702" if ACTIVATION == "QuickGelu" else "" }};
#endif
    let x_du = u;
#endif
    // s(|u|) and s(-|u|), neither by subtraction.
    let is_flat = u >= vec4(FLAT);
    let decay = select(exp2(u * -1.44269504), vec4(0.0), is_flat);
    let high = 1.0 / (1.0 + decay);
    let low = decay * high;
    let is_negative = x >= Quad(SIGN);
    let s = select(high, low, is_negative);
    let slope = bits(select(high * (1.0 + x_du * low), low * (1.0 - x_du * high), is_negative));
    var curve = Curve(quick_product(x, bits(s)), select(slope, Quad(SIGN), is_flat & is_negative));
    note(x);
    if is_careful {
        curve.value = select(multiply(x, bits(s)), Quad(SIGN), x == Quad(INFINITY | SIGN));
        curve.slope = select(curve.slope, x, are_nan(x));
    }
    return curve;
#endif
}

// The unrounded result at one quad of a lane's columns, which start at `col`.
fn apply_op(inputs: Inputs, quad: u32, col: u32) -> array<Quad, PARTS> {
    let curve = curve_at(codes_of(inputs.a, quad));
    let grad = values_of(inputs.grad, quad);
#if not GATED
    return array<Quad, PARTS>({{ "multiply(curve.slope, grad)" if BACKWARD else "curve.value" }});
#else
    let g = values_of(inputs.g, quad);
#if CLAMPED
    let clamped = min(magnitudes(g), Quad(limit())) | signs(g);
    let gate = select(select(bits(floats(clamped) + 1.0), Quad(0u), clamped == Quad(ONE | SIGN)), g, are_nan(g));
#else
    let gate = g;
#endif
#if not BACKWARD
    return array<Quad, PARTS>(multiply(curve.value, gate));
#else
    let a_is_clamped = vec4(CLAMPED) & are_above_limit(values_of(inputs.a, quad));
    let for_a = select(multiply(multiply(curve.slope, grad), gate), Quad(0u), a_is_clamped);
    let for_g = select(multiply(curve.value, grad), Quad(0u), vec4(CLAMPED) & are_above_limit(magnitudes(g)));
#if PAIRING == "Interleaved"
    return array<Quad, PARTS>(Quad(for_a.xz, for_g.yw).xzyw);
#elif PAIRING == "Straddling"
    return array<Quad, PARTS>(select(for_g, for_a, quad_within(col + 4u * quad, 0u, half_cols())));
#else
    return array<Quad, PARTS>(for_a, for_g);
#endif
#endif
#endif
}
