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
