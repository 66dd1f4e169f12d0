//! Low-precision GPU matmul and quantization: WGSL everywhere, and matrix cores on CUDA and HIP.
//!
//! ```
//! use tilemul::{Device, Format, bf16};
//!
//! let device = Device::best()?;
//!
//! // Once: quantize a weight of [N, K] to 4 bits, and put it in the order that this device multiplies fastest.
//! let weight = device.upload(&vec![0.5_f32; 64 * 256], [64, 256])?;
//! let weight = device.prepare(&device.quantize(&weight, Format::INT4_G128)?).run()?;
//!
//! // For each input of [M, K]: record x·weightᵀ, then wait for it by reading.
//! let x = device.upload(&[bf16::ONE; 256], [1, 256])?;
//! let y: Vec<bf16> = device.matmul(&x, &weight).run()?.to_vec()?;
//! assert_eq!(y, [bf16::from_f32(128.0); 64]);
//! # Ok::<(), tilemul::Error>(())
//! ```
//!
//! Every op is a method of [`Device`]. A [`Format`] says how a [`Tensor`] is stored, and [`Checkpoint`] reads models.
//! [`f16`](struct@f16) and [`bf16`] are those of the `half` crate, version 2.
//!
//! A call that waits has an `_async` form. A browser can't block, so a build for WebAssembly has only those, and opens
//! its device with [`DeviceOptions::open_async`].

#![cfg_attr(
    not(all(feature = "cuda", feature = "webgpu")),
    expect(
        dead_code,
        reason = "each op describes its work for every backend, and a full build checks that all of it is used"
    )
)]

mod backend;
mod cache;
pub mod checkpoint;
mod error;
mod format;
mod hardware;
#[cfg(feature = "model")]
pub mod model;
mod ops;
mod plan;
mod tensor;
pub mod tools;
#[cfg(feature = "wgpu31")]
pub mod wgpu31;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/attention.md")]
#[doc = include_str!("../docs/decoding.md")]
#[doc = include_str!("../docs/cpu.md")]
#[cfg_attr(feature = "model", doc = include_str!("../docs/models.md"))]
struct Manual;

pub use backend::{BackendKind, DeviceOptions};
#[cfg(not(target_family = "wasm"))]
pub use checkpoint::CheckpointWriter;
pub use checkpoint::{Checkpoint, TensorInfo};
pub use error::{Error, ErrorKind, Result};
pub use format::{Activation, Axes, Block, Element, Format, Op, Plane, Scalar, ScaleRule, Shape};
pub use half::{bf16, f16};
pub use hardware::Hardware;
pub use ops::{
    Activate, Append, Attention, Cast, CastOutput, Embed, Experts, Gate, KvCache, Matmul, Plan, Prepare, Prepared,
    PreparedLayout, RmsNorm, Rope, RopeLayout, RopeScaling, RopeTable, Rotate, Router, Routes, Routing, Sample, Stack,
    Swizzled, Weight,
};
pub use tensor::{Device, HostTensor, RawPlane, Recording, Region, Tensor};
