//! What a rotation and an append hand to their backend. A rotation alone is an append of queries, with no cache.

use super::{Rope, RopeLayout};
use crate::backend::{Kernel, PlaneView, View, arguments};
use crate::{Element, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RopeKernel {
    pub input: Element,
    pub head_dim: u32,
    /// 0 with no rope.
    pub rotated: u32,
    pub layout: RopeLayout,
    /// The type of the norms' weights.
    pub norms: Option<Element>,
    pub cache: Option<Format>,
}

impl RopeKernel {
    pub fn new(input: Element, head_dim: usize, rope: Option<&Rope>) -> Self {
        let (rotated, layout) = rope.map_or((0, RopeLayout::Pairs), |rope| (rope.turns.shape().cols, rope.layout));
        Self { input, head_dim: head_dim as u32, rotated: rotated as u32, layout, norms: None, cache: None }
    }

    /// How far apart the two values of a rotated pair are, if they are not neighbours. Else 0.
    pub fn half(&self) -> u32 {
        if self.layout == RopeLayout::Halves { self.rotated / 2 } else { 0 }
    }
}

arguments! {
    /// Queries and keys are normalized and then rotated. The rows of `out` are whole words.
    #[derive(Default)]
    pub(super) struct RopeCall<'a> {
        read queries: Option<&'a PlaneView>,
        /// For the queries. It is either those themselves, or apart from every input.
        write out: Option<&'a PlaneView>,
        read keys: Option<&'a PlaneView>,
        read values: Option<&'a PlaneView>,
        write key_cache: Option<&'a View>,
        write value_cache: Option<&'a View>,
        read positions: Option<&'a PlaneView>,
        read turns: Option<&'a PlaneView>,
        read query_weight: Option<&'a PlaneView>,
        read key_weight: Option<&'a PlaneView>,
        write fault_record: Option<&'a PlaneView>,
        value tokens: u32,
        /// A multiple of `kv_heads`, unless that is 0.
        value query_heads: u32,
        value kv_heads: u32,
        /// A token at this position or past it is a fault. Its queries become NaN, and it is not stored.
        value capacity: u32,
        value gain: f32,
        value epsilon: f32,
    }
}

impl Kernel for RopeKernel {
    type Call<'a> = RopeCall<'a>;
}
