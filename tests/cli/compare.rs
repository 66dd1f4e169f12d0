//! `compare`.

use safetensors::Dtype;

use crate::support::{Array, Sandbox, backends};

/// Bits a weight, error in percent, and the four figures of speed.
fn figures(table: &str, format: &str) -> Vec<f64> {
    let row = table.lines().find_map(|line| line.strip_prefix(&format!("{format} "))).expect(table);
    let figures: Vec<f64> =
        row.split_whitespace().map(|cell| cell.trim_end_matches('%').parse().expect(table)).collect();
    assert!(figures.len() == 6 && figures[2..].iter().all(|speed| speed.is_finite()) && figures[2] > 0.0, "{table}");
    figures
}

#[test]
fn the_built_in_layer_ranks_the_formats() {
    let table = Sandbox::new().run("compare");
    assert!(table.starts_with("device: ") && table.contains("(cpu)"), "{table}");
    let rows =
        ["bf16", "int8-g128", "int8-row", "mxfp8", "int4-g32", "int4-g128"].map(|format| figures(&table, format));
    assert!(rows.is_sorted_by(|better, worse| better[1] < worse[1]), "{table}");
    assert_eq!([rows[0][0], rows[3][0], rows[4][0]], [16.0, 8.25, 4.5]);
    assert!(rows[0][1] < 0.001 && rows[5][1] < 20.0, "{table}");
}

#[test]
fn a_models_error_is_that_of_its_format_on_every_backend() {
    let (sandbox, matrix) = (Sandbox::new(), Array::random(&[96, 576], 1));
    sandbox.save("model/model.safetensors", &[("up.weight", &matrix), ("embed.weight", &matrix)]);
    for backend in backends() {
        let table = sandbox.run(&format!("compare model --format int8-row --backend {backend}"));
        assert!(table.contains("1 of the 1 matrices"), "{table}");
        // Rounding uniform values to 254 steps leaves an error of 1/254.
        assert!((figures(&table, "int8-row")[1] - 100.0 / 254.0).abs() < 0.03, "{table}");
    }
    sandbox.run("quantize model -o small --format int4-g32");
    assert_eq!(figures(&sandbox.run("compare small --format bf16"), "as stored")[0], 4.5);
    sandbox.save("vector", &[("norm", &Array::random(&[8], 1))]);
    sandbox.refuses("compare vector", &["no weight matrices"]);
}

#[test]
fn matrices_of_an_unknown_scheme_are_named() {
    let sandbox = Sandbox::new();
    let (codes, matrix) = (Array::new(Dtype::U8, &[2, 2], &[1u8; 4]), Array::random(&[8, 64], 1));
    let tensors = [("up.W_q", &codes), ("up.zero", &Array::random(&[2], 1)), ("down.weight", &matrix)];
    sandbox.save("none", &tensors[..2]);
    sandbox.refuses("compare none", &["up.W_q", "not supported"]);
    sandbox.save("some", &tensors);
    let output = sandbox.command("compare some --format bf16").output().unwrap();
    let warning = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && warning.contains("left out: 1. up.W_q"), "{warning}");
}

#[test]
fn a_quantized_stack_is_compared_by_its_first_matrix() {
    let sandbox = Sandbox::new();
    // With one seed, the matrix is the stack's first.
    let errors = [&[3, 8, 64][..], &[8, 64]].map(|shape| {
        sandbox.save("in", &[("w", &Array::random(shape, 1))]);
        sandbox.run("quantize in -o out --format nvfp4");
        figures(&sandbox.run("compare out --format int4-g32"), "int4-g32")[1]
    });
    assert_eq!(errors[0], errors[1]);
}
