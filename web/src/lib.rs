//! The library's public API in the types that wasm-bindgen can carry. lib/ checks arguments and gives it its shape.
#![cfg(target_family = "wasm")]

mod bridge;
mod cast;
mod checkpoint;
mod convert;
mod decoder;
mod device;
mod experts;
mod matmul;
mod never_blocks;
mod pointwise;
mod prepare;
mod routing;
mod sharing;
mod tensor;

use bridge::Result;
