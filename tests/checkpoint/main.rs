//! Checkpoints, through the library.

mod headers;
mod products;
mod shards;
mod support;
mod variants;
mod version1;
