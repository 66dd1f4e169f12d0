// A binding and its accessors for each plane. `at` is a batch, a stored row and a stored column.
// Every index is clamped to the binding, so a tile may read past an edge, and must then ignore what it got.

fn byte_address(plane: Plane, element: Element, at: vec3<u32>) -> u32 {
    let along_row = select(at.z * (element.bits / 8u), at.z / 2u, element.bits == 4u);
    return plane.base + at.x * plane.batch_stride + at.y * plane.row_stride + along_row;
}

#for plane in planes
#set name = plane.name
#set element = name | upper ~ "_ELEMENT"
const {{ element }} = {{ plane.element }};
@group(0) @binding({{ loop.index0 }}) var<storage, {{ plane.mode }}> {{ name }}: array<{{ plane.unit }}>;

fn {{ name }}_address(at: vec3<u32>) -> u32 { return byte_address(params.planes[{{ loop.index0 }}], {{ element }}, at); }
fn {{ name }}_index(address: u32) -> u32 { return min(address, params.planes[{{ loop.index0 }}].last) / {{ 4 * plane.words }}u; }
#if plane.words == 1
// Where a code starts within its word.
fn {{ name }}_bit(at: vec3<u32>) -> u32 {
    return {{ name }}_address(at) % 4u * 8u + select(0u, at.z % 2u * 4u, {{ element }}.bits == 4u);
}
#endif
#if plane.unit == "u32"
fn {{ name }}_word(at: vec3<u32>) -> u32 { return {{ name }}[{{ name }}_index({{ name }}_address(at))]; }
fn {{ name }}_extract(word: u32, at: vec3<u32>) -> u32 { return (word >> {{ name }}_bit(at)) & code_mask({{ element }}); }
fn {{ name }}_code(at: vec3<u32>) -> u32 { return {{ name }}_extract({{ name }}_word(at), at); }
#elif plane.unit == "atomic<u32>"
// Sets bits of a code, or of several codes in one word.
fn {{ name }}_or(at: vec3<u32>, code: u32) {
    atomicOr(&{{ name }}[{{ name }}_index({{ name }}_address(at))], code << {{ name }}_bit(at));
}
#endif

#endfor
