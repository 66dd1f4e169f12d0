// Reorders columns, so that activations meet an act-order weight.

fn code_at(at: vec3<u32>) -> u32 { return source_code(vec3(at.xy, columns_code(vec3(0u, 0u, at.z)))); }
