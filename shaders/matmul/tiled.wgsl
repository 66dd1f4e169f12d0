// The register-tiled matmul. A workgroup decodes a stage of A and of B into workgroup memory, and each invocation
// multiplies WARP_M x WARP_N of the tile in patches of 4 x 4, which are spread so that neighbours read neighbours.
//
// A cell is one value or, for packed dot products, four int8 along K. In a tile, a vector of cells runs along K, or
// along the rows if K1 is 1. Either way, vector i of the patch at (row quad r, K quad q) is at (4q + i) * rows / 4 + r.

#from "stage" import for_each_stage
alias Cells = array<vec4<Cell>, 4>;
alias Patch = array<vec4<Sum>, 4>;
alias Products = array<vec4<Product>, 4>;

const THREADS_M = BLOCK_M / WARP_M;
const THREADS_N = BLOCK_N / WARP_N;
const CELL_K = WARP_K / 4u;

fn transposed(cells: Cells) -> Cells {
    return Cells(
#for c in "xyzw"
        vec4(cells[0].{{ c }}, cells[1].{{ c }}, cells[2].{{ c }}, cells[3].{{ c }}),
#endfor
    );
}

fn times(a: Cell, b: vec4<Cell>) -> vec4<Product> {
#if IS_PACKED
    return vec4(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
#else
    return a * b;
#endif
}

// The vectors of `a` run along K, and those of `b` and `sums` along N.
fn multiply_add(a: Cells, b: Cells, sums: Products) -> Products {
    return Products(
#for i in range(4)
        sums[{{ i }}] + times(a[{{ i }}].x, b[0]) + times(a[{{ i }}].y, b[1]) + times(a[{{ i }}].z, b[2]) + times(a[{{ i }}].w, b[3]),
#endfor
    );
}

#if SCALES_EACH_STAGE
// Adds one stage's integer products, which are small enough to convert through the mantissa of 1.5 * 2^23.
fn scale_add(products: Products, a: vec4<f32>, b: vec4<f32>, sums: Patch) -> Patch {
    return Patch(
#for i in range(4)
        sums[{{ i }}] + (bitcast<vec4<f32>>(products[{{ i }}] + 0x4B400000) - 12582912.0) * a[{{ i }}] * b,
#endfor
    );
}

#endif
#for operand in operands
#set x = operand.name
#set X = x | upper
const {{ X }}_QUADS = {{ X }}_TILE_ROWS / 4u;
#set is_scattered = operand.k1 == 1 and not operand.transposed
#if is_scattered
// Each cell of a vector comes from another invocation.
var<workgroup> {{ x }}_tile: array<Cell, {{ X }}_TILE_ROWS * BLOCK_K>;
fn {{ x }}_vector(i: u32) -> vec4<Cell> {
    return vec4(
#for c in range(4)
        {{ x }}_tile[4u * i + {{ c }}u],
#endfor
    );
}
#else
var<workgroup> {{ x }}_tile: array<vec4<Cell>, {{ X }}_QUADS * BLOCK_K / CELL_K>;
fn {{ x }}_vector(i: u32) -> vec4<Cell> { return {{ x }}_tile[i]; }
#endif
#if SCALES_EACH_STAGE
var<workgroup> {{ x }}_scales: array<f32, {{ X }}_TILE_ROWS>;

fn {{ x }}_scale_quad(r: u32) -> vec4<f32> {
    return vec4(
#for i in range(4)
        {{ x }}_scales[{{ i }}u * {{ X }}_QUADS + r],
#endfor
    );
}
#endif

// The row and the K, within a stage, at which run number `index` starts.
fn {{ x }}_place(index: u32) -> vec2<u32> {
#if operand.transposed
    let across = {{ X }}_TILE_ROWS / {{ X }}_RUN;
    return vec2(index % across * {{ X }}_RUN, index / across);
#elif is_scattered
    let across = BLOCK_K / {{ X }}_RUN;
    return vec2(index / across, index % across * {{ X }}_RUN);
#else
    let across = BLOCK_K / {{ X }}_RUN;
    let slot = index / across;
    return vec2(slot % {{ X }}_QUADS * 4u + slot / {{ X }}_QUADS, index % across * {{ X }}_RUN);
#endif
}

fn {{ x }}_put(run: Run{{ X }}, turn: u32, thread: u32, only_part: u32) {
    let place = {{ x }}_place(thread + turn * THREADS);
    let first = (place.y / CELL_K + place.x % 4u) * {{ X }}_QUADS + place.x / 4u;
#if IS_PACKED
    {{ x }}_tile[first] = vec4({{ x }}_bytes(run, 0u), {{ x }}_bytes(run, 1u), {{ x }}_bytes(run, 2u), {{ x }}_bytes(run, 3u));
#elif is_scattered
#for q in range(operand.run // 4)
    let quad{{ q }} = vec4<Cell>({{ x }}_quad(run, {{ q }}u));
#for i in range(4)
    {{ x }}_tile[(place.y + {{ 4 * q + i }}u) * {{ X }}_TILE_ROWS + place.x] = quad{{ q }}[{{ i }}];
#endfor
#endfor
#else
    let step = select(4u * {{ X }}_QUADS, 1u, {{ X }}_TRANSPOSED);
#for q in range(operand.run // 4)
    {{ x }}_tile[first + {{ q }}u * step] = vec4<Cell>({{ x }}_quad(run, {{ q }}u));
#endfor
#endif
#if SCALES_EACH_STAGE
    if place.y == 0u { {{ x }}_scales[first] = scaled(1.0, {{ x }}_run_scaling(run)); }
#endif
}

fn {{ x }}_cells(r: u32, q: u32) -> Cells {
    return Cells(
#for i in range(4)
        {{ x }}_vector((4u * q + {{ i }}u) * {{ X }}_QUADS + r),
#endfor
    );
}

#endfor
#set ROWS = WARP_M // 4
#set COLS = WARP_N // 4
#set products = "products" if SCALES_EACH_STAGE else "sums"
@compute @workgroup_size(THREADS)
fn main(group: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let work = locate_work(group);
    // Each four neighbours make a square, so that two of them share every load.
    let mine = vec2(thread / (2u * THREADS_N) * 2u + thread % 2u, thread / 2u % THREADS_N);
    var sums: array<Patch, {{ ROWS * COLS }}>;

#call for_each_stage(1, false)
#if SCALES_EACH_STAGE
            var products = array<Products, {{ ROWS * COLS }}>();
#endif
            for (var q = 0u; q < BLOCK_K / WARP_K; q++) {
#for j in range(COLS)
                let right{{ j }} = {{ "" if operands[1].k1 == 1 else "transposed" }}(b_cells(mine.y + {{ j }}u * THREADS_N, q));
#endfor
#for i in range(ROWS)
                let left{{ i }} = {{ "transposed" if operands[0].k1 == 1 else "" }}(a_cells(mine.x + {{ i }}u * THREADS_M, q));
#for j in range(COLS)
                {{ products }}[{{ i * COLS + j }}] = multiply_add(left{{ i }}, right{{ j }}, {{ products }}[{{ i * COLS + j }}]);
#endfor
#endfor
            }
#for i in range(ROWS * COLS if SCALES_EACH_STAGE else 0)
            sums[{{ i }}] = scale_add(
                products[{{ i }}],
                a_scale_quad(mine.x + {{ i // COLS }}u * THREADS_M),
                b_scale_quad(mine.y + {{ i % COLS }}u * THREADS_N),
                sums[{{ i }}],
            );
#endfor
#endcall

    // A loop keeps the epilogue's code small. It indexes a copy, so that `sums` can stay in registers.
    var finished = array(
#for i in range(4 * ROWS * COLS)
        sums[{{ i // 4 }}][{{ i % 4 }}],
#endfor
    );
    for (var i = 0u; i < WARP_M * WARP_N / 4u; i++) {
        let quad = mine + vec2(i / WARP_N * THREADS_M, i % WARP_N / 4u * THREADS_N);
        emit(work.origin + vec3(0u, 4u * quad.x + i % 4u, 4u * quad.y), work, finished[i]);
    }
}
