//! Checkpoints, through the library.

mod auto_round;
mod bitsandbytes;
mod comfy;
mod compressed;
#[path = "../api/devices.rs"]
mod devices;
mod experts;
mod folders;
mod fp8;
mod gguf;
mod gguf_types;
mod gguf_writer;
mod gptq;
mod guesses;
mod headers;
mod markers;
mod mlx;
mod modelopt;
mod products;
mod ranged;
mod shards;
mod support;
mod variants;
mod version1;
