//! `matmul`.

use safetensors::Dtype;

use crate::support::{Array, Sandbox, backends, product, relative_error};

#[test]
fn a_quantized_weight_multiplies_as_its_values_do() {
    let (sandbox, x) = (Sandbox::new(), Array::random(&[5, 576], 1));
    sandbox.save("x", &[("x", &x)]);
    sandbox.save("w", &[("w", &Array::random(&[2, 19, 576], 2))]);
    sandbox.run("quantize w -o q --format int4-g128");
    sandbox.run("dequantize q -o values");
    let exact = product(&x, &sandbox.load("values")["w"]);
    for backend in backends() {
        sandbox.run(&format!("matmul x q -o out --backend {backend}"));
        let c = &sandbox.load("out")["c"];
        assert_eq!((c.dtype, &c.shape[..]), (Dtype::BF16, &[2, 5, 19][..]));
        assert!(relative_error(&c.values(), &exact) < 0.005, "{backend}");
    }
}

#[test]
fn transposes_bias_and_output_type() {
    let sandbox = Sandbox::new();
    let a = Array::new(Dtype::F32, &[3, 2], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let b = Array::new(Dtype::F32, &[3, 1], &[1f32, 10.0, 100.0]);
    sandbox.save("all:in", &[("a", &a), ("b:0", &b), ("bias", &Array::new(Dtype::F32, &[1], &[0.5f32]))]);
    sandbox.run("matmul all:in:a all:in:b:0 -o out --trans-a --trans-b --bias all:in:bias --out-type f16");
    let c = &sandbox.load("out")["c"];
    assert_eq!((c.dtype, &c.shape[..], c.values()), (Dtype::F16, &[2, 1][..], vec![531.5, 642.5]));
}

#[test]
fn int8_is_exact_and_an_existing_path_wins() {
    let sandbox = Sandbox::new();
    sandbox.save("a", &[("b", &Array::new(Dtype::I8, &[1, 2], &[-128i8, 127]))]);
    sandbox.save("a:b", &[("w", &Array::new(Dtype::I8, &[1, 2], &[-128i8, 1]))]);
    sandbox.run("matmul a a:b -o out");
    assert_eq!(sandbox.load("out")["c"], Array::new(Dtype::I32, &[1, 1], &[128 * 128 + 127]));
}

#[test]
fn an_empty_k_gives_zeros() {
    let sandbox = Sandbox::new();
    sandbox.save("a", &[("a", &Array::random(&[2, 0], 1))]);
    sandbox.run("matmul a a -o out");
    assert_eq!(sandbox.load("out")["c"].values(), [0.0; 4]);
}

fn with_experts() -> Sandbox {
    let sandbox = Sandbox::new();
    let floats = |shape: &[usize], values: &[f32]| Array::new(Dtype::F32, shape, values);
    let tensors = [
        ("x", floats(&[2, 1], &[1.0, 2.0])),
        ("rows", floats(&[2, 2, 1], &[1.0, 2.0, 3.0, 4.0])),
        ("w", floats(&[3, 1, 1], &[10.0, 20.0, 30.0])),
        ("deep", floats(&[2, 3, 1, 1], &[1.0; 6])),
        ("bias", floats(&[3, 1], &[1.0, 2.0, 3.0])),
        ("weights", floats(&[2, 2], &[1.0, 0.5, 2.0, 3.0])),
        ("i32", Array::new(Dtype::I32, &[2, 2], &[2i32, 0, 1, 1])),
        ("u32", Array::new(Dtype::U32, &[2, 2], &[2u32, 0, 1, 1])),
        ("i64", Array::new(Dtype::I64, &[2, 2], &[2i64, 0, 1, 1])),
        ("stray", Array::new(Dtype::I64, &[2, 2], &[2i64, 0, 3, 1])),
        ("flat", Array::new(Dtype::I32, &[2], &[2i32, 0])),
        ("one-token", Array::new(Dtype::I32, &[1, 2], &[2i32, 0])),
        ("none", floats(&[0, 1], &[])),
        ("no-ids", Array::new::<i32>(Dtype::I32, &[0, 2], &[])),
    ];
    sandbox.save("in", &tensors.each_ref().map(|(name, array)| (*name, array)));
    sandbox
}

#[test]
fn ids_route_rows_to_experts_and_weights_sum_them() {
    let sandbox = with_experts();
    for (line, shape, values) in [
        ("in:x in:w --ids in:i32", &[2, 2, 1][..], &[30.0, 10.0, 40.0, 40.0][..]),
        ("in:rows in:w --ids in:u32 --bias in:bias", &[2, 2, 1], &[33.0, 21.0, 62.0, 82.0]),
        ("in:x in:w --ids in:i64 --route-weights in:weights", &[2, 1], &[35.0, 200.0]),
        ("in:none in:w --ids in:no-ids", &[0, 2, 1], &[]),
    ] {
        for backend in backends() {
            sandbox.run(&format!("matmul {line} -o out --backend {backend}"));
            let c = &sandbox.load("out")["c"];
            assert_eq!((&c.shape[..], &c.values()[..]), (shape, values), "{line} on {backend}");
        }
    }
}

#[test]
fn bad_routing_and_indices_as_values_are_refused() {
    let sandbox = with_experts();
    for (line, cause) in [
        ("matmul in:x in:w --ids in:stray", "the expert id 3, but ids lie in 0..3"),
        ("matmul in:x in:deep --ids in:i32", "B is [2, 3, 1, 1], but with --ids it has at most three axes"),
        ("matmul in:x in:w --ids in:flat", "must be [T, top]"),
        ("matmul in:x in:w --ids in:one-token", "both need a row for each token"),
        ("matmul in:x in:w --ids in:weights", "must be i32, u32 or i64, not f32"),
        ("matmul in:x in:w --ids in:i32 --route-weights in:x", "the route weights are"),
        ("matmul in:i64 in:weights", "i64 is for sums or indices"),
        ("matmul in:x in:x --out-type i64", "not i64"),
        ("cast in:u32", "u32"),
        ("quantize in --format i64", "i64"),
    ] {
        sandbox.refuses(&format!("{line} -o out --backend cpu"), &[cause]);
        assert!(!sandbox.path("out").exists(), "{line}");
    }
}
