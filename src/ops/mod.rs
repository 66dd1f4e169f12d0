//! The operations, written once for every backend: validate, plan, launch.

mod cast;
mod cast_output;
mod gather;
mod join;
mod matmul;
mod prepare;
mod quantize;
mod rows;
mod warm_up;

pub use cast::{Activate, Cast};
pub use cast_output::{CastOutput, Swizzled};
pub(crate) use gather::Scratch;
pub use matmul::{Matmul, Plan, Weight};
pub use prepare::{Prepare, Prepared};
