// How a lane reads its part of a row.

// A gated backward's tiles cover the first half, and each gives its twin in the second half too.
fn tiled_cols() -> u32 { return select(col_count(), half_cols(), PARTS == 2u); }

// What each of a lane's columns of the result comes from.
struct Inputs { a: Run, g: Run, grad: Run }

// The pair of a and g behind a column of the result.
fn pair_of(col: u32) -> u32 {
#if PAIRING == "Straddling"
    return select(col, col - half_cols(), col >= half_cols());
#else
    return col{{ " / 2u" if PAIRING == "Interleaved" and BACKWARD else "" }};
#endif
}

#if ALIGNED
fn x_run(row: u32, col: u32) -> Run { return x[x_index(x_address(vec3(0u, row, col)))]; }

// The values at even places of two runs, or those at odd places.
fn alternate(first: Run, second: Run, place: u32) -> Run {
#if INPUT == "F32"
    return select(Run(first.xz, second.xz), Run(first.yw, second.yw), place == 1u);
#else
    let shift = Run(16u * place);
    return ((Run(first.xz, second.xz) >> shift) & Run(0xFFFFu)) | ((Run(first.yw, second.yw) >> shift) << Run(16u));
#endif
}

// Each value of one half of a run, twice.
fn doubled(run: Run, second_half: bool) -> Run {
#if INPUT == "F32"
    return select(run.xxyy, run.zzww, second_half);
#else
    return codes_of(run, u32(second_half)) * 0x10001u;
#endif
}

fn load(row: u32, col: u32) -> Inputs {
    let pair = pair_of(col);
    var inputs: Inputs;
#if BACKWARD
    inputs.grad = grad[grad_index(grad_address(vec3(0u, row, pair)))];
#endif
#if PAIRING != "Interleaved"
    inputs.a = x_run(row, pair);
#if GATED
    inputs.g = x_run(row, half_cols() + pair);
#endif
#elif BACKWARD
    let both = x_run(row, col);
    inputs.a = doubled(alternate(both, both, 0u), false);
    inputs.g = doubled(alternate(both, both, 1u), false);
    inputs.grad = doubled(inputs.grad, pair % LANE_COLS != 0u);
#else
    let first = x_run(row, 2u * pair);
    let second = x_run(row, 2u * pair + LANE_COLS);
    inputs.a = alternate(first, second, 0u);
    inputs.g = alternate(first, second, 1u);
#endif
    return inputs;
}
#else
// Drops a run's first value, and puts `code` last.
fn pushed(run: Run, code: u32) -> Run {
#if INPUT == "F32"
    return Run(run.yzw, code);
#else
    return (run >> Run(16u)) | (Run(run.yzw, code) << Run(16u));
#endif
}

fn load(row: u32, col: u32) -> Inputs {
    var inputs: Inputs;
    for (var i = 0u; i < LANE_COLS; i++) {
        let pair = pair_of(col + i);
        let cols = {{ "vec2(2u * pair, 2u * pair + 1u)" if PAIRING == "Interleaved" else "vec2(pair, half_cols() + pair)" }};
        inputs.a = pushed(inputs.a, x_code(vec3(0u, row, cols.x)));
#if GATED
        inputs.g = pushed(inputs.g, x_code(vec3(0u, row, cols.y)));
#endif
#if BACKWARD
        inputs.grad = pushed(inputs.grad, grad_code(vec3(0u, row, pair)));
#endif
    }
    return inputs;
}
#endif

// Clears what lies past an edge. Every op maps inputs of 0 to +0, so that adds nothing to a peak or a sum.
fn trimmed(inputs: Inputs, row: u32, col: u32) -> Inputs {
    let valid = Run(select(0u, max(tiled_cols(), col) - col, row < row_count()));
    let first = Run(0u, 1u, 2u, 3u) * (LANE_COLS / 4u);
    let mask = select(select(Run(0u), Run(0xFFFFu), first < valid), Run(0xFFFFFFFFu), first + LANE_COLS / 4u <= valid);
    return Inputs(inputs.a & mask, inputs.g & mask, inputs.grad & mask);
}
