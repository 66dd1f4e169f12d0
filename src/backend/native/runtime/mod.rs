//! Streams, memory, modules and graphs, over whichever vendor's [`Driver`].

mod backend;
mod driver;
mod gpu;
mod graph;
mod memory;
mod module;
mod order;
mod pinned;
mod rows;
mod rtc;
mod stream;
mod task_queue;
mod workspace;

pub(in crate::backend) use backend::{Compile, NativeBackend};
pub(in crate::backend) use driver::{Calls, Direction, Driver, Launch, Raw, Status, function};
#[cfg(feature = "cuda")]
pub(in crate::backend) use driver::{Handle, Pool};
pub(in crate::backend) use rows::Rows;
pub(in crate::backend) use rtc::Rtc;
