//! A model on the CPU takes about its file's size in memory.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::gguf_writer::{array, file, string, value};
use crate::support::Sandbox;

const F32: u32 = 0;
const F16: u32 = 1;
pub const Q4_0: u32 = 2;
const WIDTH: u64 = 512;

/// A Llama of zeros, whose tied embedding is a sixth of it. Its one token is `a`.
pub fn model_of_zeros(kind: u32, layers: u32) -> Vec<u8> {
    let (count, text) = (|count: u32| value(4, &count.to_le_bytes()), |text| value(8, &string(text)));
    let metadata = [
        ("general.architecture", text("llama")),
        ("llama.block_count", count(layers)),
        ("llama.context_length", count(8192)),
        ("llama.embedding_length", count(WIDTH as u32)),
        ("llama.feed_forward_length", count(4 * WIDTH as u32)),
        ("llama.attention.head_count", count(8)),
        ("llama.attention.layer_norm_rms_epsilon", value(6, &1e-5_f32.to_le_bytes())),
        ("tokenizer.ggml.model", text("gpt2")),
        ("tokenizer.ggml.pre", text("gpt-2")),
        ("tokenizer.ggml.tokens", array(8, 1, &string("a"))),
        ("tokenizer.ggml.token_type", array(5, 1, &1_i32.to_le_bytes())),
        ("tokenizer.ggml.merges", array(8, 0, &[])),
    ];
    let vocabulary = 1600 * u64::from(layers);
    let mut tensors = vec![("token_embd".into(), vec![vocabulary, WIDTH]), ("output_norm".into(), vec![WIDTH])];
    for layer in 0..layers {
        let mut add = |names: &[&str], dims: &[u64]| {
            tensors.extend(names.iter().map(|name| (format!("blk.{layer}.{name}"), dims.to_vec())));
        };
        add(&["attn_norm", "ffn_norm"], &[WIDTH]);
        add(&["attn_q", "attn_k", "attn_v", "attn_output"], &[WIDTH, WIDTH]);
        add(&["ffn_gate", "ffn_up"], &[4 * WIDTH, WIDTH]);
        add(&["ffn_down"], &[WIDTH, 4 * WIDTH]);
    }
    tensors.iter_mut().for_each(|(name, _)| name.push_str(".weight"));
    let zeros = vec![0; 32 << 20];
    let tensors = tensors.iter().map(|(name, dims)| {
        let (kind, bits) = if dims.len() == 1 { (F32, 32.0) } else { (kind, if kind == F16 { 16.0 } else { 4.5 }) };
        (name.as_str(), kind, &dims[..], &zeros[..(dims.iter().product::<u64>() as f64 * bits / 8.0) as usize])
    });
    file(&metadata, &Vec::from_iter(tensors))
}

/// The most that a chat has held by the end of its first reply.
fn peak_bytes(sandbox: &Sandbox, model: &str) -> usize {
    let mut command = sandbox.command(&format!("run {model} --raw --max-tokens 2 --temperature 0 --threads 2"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "a").unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "aa");
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    assert!(child.wait().unwrap().success());
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kibibytes.trim().parse::<usize>().unwrap() << 10
}

#[test]
fn a_model_takes_about_the_size_of_its_file() {
    let sandbox = Sandbox::new();
    // Blocks are rearranged on the way, and f16 is first used where it is mapped.
    for (kind, layers) in [(Q4_0, 24), (F16, 10)] {
        let [(small_file, small), (large_file, large)] = [1, layers].map(|layers| {
            let file = model_of_zeros(kind, layers);
            sandbox.write("model.gguf", &file);
            (file.len(), peak_bytes(&sandbox, "model.gguf"))
        });
        let ratio = (large - small) as f64 / (large_file - small_file) as f64;
        assert!((0.8..1.12).contains(&ratio), "{large} bytes for a file of {large_file}, and {small} for {small_file}");
    }
}
