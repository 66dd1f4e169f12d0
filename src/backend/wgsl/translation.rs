//! For each op's tests: that a shader translates to SPIR-V, MSL and HLSL.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use naga::back::{hlsl, msl, spv};
pub(crate) use naga::valid::Capabilities;
use naga::valid::{ValidationFlags, Validator};

use super::Shader;
use crate::format::Format;

const FORMATS: [&str; 16] = [
    "f32",
    "f16",
    "bf16",
    "int8",
    "e5m2-tensor",
    "int8-row",
    "int4-g128",
    "int4-g32-e4m3-zp",
    "int8-3x5-f16-offset",
    "e4m3-128x128",
    "mxfp4",
    "nvfp4",
    "q5_k",
    "q6_k",
    "iq4_nl",
    "tq1_0",
];

/// One of each kind.
pub(crate) fn formats() -> impl Iterator<Item = Format> + Clone {
    FORMATS.into_iter().map(|name| name.parse().unwrap())
}

pub(crate) fn translate(shader: impl Shader + Debug, capabilities: Capabilities) {
    let source = shader.module().constant("FAST_MATH", true).constant("FLUSHES_HALVES", true).render().unwrap();
    let module = translate_source(&format!("{shader:?}"), &source, capabilities);
    assert!(!indexes_a_run(&module), "{shader:?} would be slow to compile on NVIDIA");
}

pub(crate) fn workgroup_bytes(shader: &impl Shader) -> u32 {
    let module = naga::front::wgsl::parse_str(&shader.module().render().unwrap()).unwrap();
    let shared = module.global_variables.iter().filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
    shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(16)).sum()
}

/// The HLSL is kept, for DXC, in any folder that `TILEMUL_HLSL_DIR` names.
fn translate_source(name: &str, source: &str, capabilities: Capabilities) -> naga::Module {
    let module = naga::front::wgsl::parse_str(source);
    let module = module.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(source)));
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(source)));

    let words = spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None);
    assert!(!words.expect(name).is_empty());
    // Metal's fragments are 8x8.
    if !source.contains("coop_mat16x16") {
        let options = msl::Options { lang_version: (2, 3), ..Default::default() };
        let (text, _) = msl::write_string(&module, &info, &options, &Default::default()).expect(name);
        assert!(text.contains("kernel void"));
    }
    // HLSL has no cooperative matrices.
    if !source.contains("enable wgpu_cooperative_matrix") {
        let (mut text, options) =
            (String::new(), hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() });
        hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).expect(name);
        assert!(text.contains("numthreads"));
        let mut seen = HashSet::new();
        let mut helpers = text.lines().filter(|line| line.starts_with("ret_") && line.ends_with('{'));
        assert_eq!(helpers.find(|line| !seen.insert(*line)), None, "{name}: DXC refuses a second definition");
        if let Some(folder) = std::env::var_os("TILEMUL_HLSL_DIR") {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(source);
            std::fs::write(Path::new(&folder).join(format!("{hash:016x}.hlsl")), text).unwrap();
        }
    }
    module
}

#[test]
#[ignore = "`tests/run webgpu` runs it, once the other tests have compiled their shaders"]
fn every_shader_that_was_compiled_translates() {
    let folder = std::env::var_os("TILEMUL_WGSL_DIR").expect("TILEMUL_WGSL_DIR names a folder of shaders");
    let paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        translate_source(&path.to_string_lossy(), &std::fs::read_to_string(&path).unwrap(), Capabilities::all());
    }
}

/// Whether a matmul picks codes from a run's words by an index that is not constant.
fn indexes_a_run(module: &naga::Module) -> bool {
    let functions = module.functions.iter().map(|(_, function)| function);
    functions
        .filter(|function| function.name.as_ref().is_some_and(|name| name.ends_with("_packed")))
        .flat_map(|function| function.expressions.iter())
        .any(|(_, expression)| matches!(expression, naga::Expression::Access { .. }))
}
