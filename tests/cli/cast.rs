//! `cast`.

use safetensors::Dtype;

use crate::support::{Array, Sandbox, backends, relative_error};

#[test]
fn bytes_equal_torchaos() {
    let sandbox = Sandbox::new();
    sandbox.write("torchao", include_bytes!("../data/casts/torchao.safetensors"));
    let expected = sandbox.load("torchao");
    let calls = expected.keys().filter_map(|name| name.strip_suffix("/row"));
    assert_eq!(calls.clone().count(), 8);
    for (call, backend) in calls.flat_map(|call| backends().iter().map(move |backend| (call, backend))) {
        let [input, format, rule] = call.split('/').collect::<Vec<_>>()[..] else { panic!("{call}") };
        let line =
            format!("cast torchao:{input} -o out --format {format} --rule {rule} --axes both --backend {backend}");
        for (flag, scales) in [("", "scale"), (" --swizzle", "swizzled")] {
            sandbox.run(&format!("{line}{flag}"));
            let out = sandbox.load("out");
            for axis in ["row", "col"] {
                assert!(out[axis].bytes == expected[&format!("{call}/{axis}")].bytes, "{line}: {axis}");
                let theirs = &expected[&format!("{call}/{axis}.{scales}")];
                assert!(out[&format!("{axis}.scale")].bytes == theirs.bytes, "{line}: {axis}.{scales}");
            }
        }
    }
}

#[test]
fn a_fused_op_equals_the_op_and_then_a_cast() {
    let sandbox = Sandbox::new();
    sandbox.save("in", &[("x", &Array::random(&[2, 37, 100], 1)), ("dy", &Array::random(&[2, 37, 50], 2))]);
    let op = "--op dcswiglu --grad in:dy --interleaved --limit 0.5 --alpha 3";
    sandbox.run(&format!("cast in:x -o z --format bf16 {op}"));
    sandbox.run("cast z -o apart --axes both --amax");
    let z = sandbox.load("z")["row"].values();
    for backend in backends() {
        sandbox.run(&format!("cast in:x -o fused --axes both --amax --dbias --backend {backend} {op}"));
        let mut fused = sandbox.load("fused");
        let dbias = fused.remove("dbias").unwrap();
        assert!(fused == sandbox.load("apart"), "{backend}");
        assert_eq!((dbias.dtype, &dbias.shape[..]), (Dtype::BF16, &[2, 1, 100][..]));
        let sum = |at: usize| z[at / 100 * 3700..][..3700].iter().skip(at % 100).step_by(100).sum();
        assert!(relative_error(&dbias.values(), &(0..200).map(sum).collect::<Vec<_>>()) < 0.01, "{backend}");
        let peaks: Vec<f64> = z.chunks(3700).map(|z| z.iter().fold(0.0, |peak, z| z.abs().max(peak))).collect();
        assert_eq!(fused["amax"].values(), peaks);
    }
}

#[test]
fn each_axis_reads_back_in_either_order_of_scales() {
    let (sandbox, x) = (Sandbox::new(), Array::random(&[2, 130, 200], 1));
    sandbox.save("x", &[("x", &x)]);
    for (name, flag) in [("compact", ""), ("swizzled", " --swizzle")] {
        sandbox.run(&format!("cast x -o {name} --axes both{flag}"));
        sandbox.run(&format!("dequantize {name} -o {name}-values"));
    }
    assert_eq!(sandbox.load("compact")["col.scale"].shape, [2, 5, 200]);
    assert_eq!(sandbox.load("swizzled")["col.scale"].shape, [2, 4, 512]);
    let values = sandbox.load("compact-values");
    assert!(values == sandbox.load("swizzled-values"));
    assert!(["row", "col"].iter().all(|&axis| relative_error(&values[axis].values(), &x.values()) < 0.03));
}

#[test]
fn super_blocks_down_the_columns_are_those_of_the_transpose() {
    let (sandbox, x) = (Sandbox::new(), Array::random(&[2, 300, 3], 1));
    let codes: Vec<u16> = bytemuck::pod_collect_to_vec(&x.bytes);
    let turned: Vec<u16> = (0..1800).map(|at| codes[at / 900 * 900 + at % 300 * 3 + at / 300 % 3]).collect();
    sandbox.save("in", &[("x", &x), ("turned", &Array::new(Dtype::BF16, &[2, 3, 300], &turned))]);
    for format in ["q4_k", "iq4_xs"] {
        sandbox.run(&format!("cast in:turned -o rows --format {format} --op relu"));
        let expected = sandbox.load("rows");
        for backend in backends() {
            sandbox.run(&format!("cast in:x -o out --format {format} --op relu --axes both --backend {backend}"));
            let out = sandbox.load("out");
            assert!(out["col_transposed"] == expected["row"] && out["col_transposed.scale"] == expected["row.scale"]);
        }
    }
}

#[test]
fn bad_input_names_its_cause() {
    let sandbox = Sandbox::new();
    let integers = Array::new(Dtype::I8, &[1, 2], &[1i8, 2]);
    sandbox.save("in", &[("even", &Array::random(&[4, 6], 1)), ("odd", &Array::random(&[4, 7], 2)), ("i", &integers)]);
    for (line, words) in [
        ("in:odd --op swiglu", &["even width", "7"][..]),
        ("in:even --op dgelu", &["needs a grad"]),
        ("in:even --op dswiglu --grad in:even", &["the grad is"]),
        ("in:even --grad in:even", &["takes no grad"]),
        ("in:i", &["not int8"]),
        ("in:even --format i32", &["i32", "not a format to quantize to"]),
        ("in:even --format binary-row", &["would lose most values", "binary-g128"]),
        ("in:even --format ternary-g512", &["at most 256"]),
        ("in:even --format base3-tensor", &["at most 256"]),
        ("in:even --format int2-g32-e8m0", &["f32, f16 or bf16 scales"]),
        ("in:even --format f16 --axes col", &["columnwise", "f16"]),
        ("in:even --format int8-row --swizzle", &["swizzling", "int8-row"]),
        ("in:even --op gelu --interleaved", &["gated"]),
        ("in:even --op cswiglu --limit -1", &["limit", "-1"]),
    ] {
        sandbox.refuses(&format!("cast {line} -o out"), words);
    }
}
