//! Which of the shaders takes a call, and how its workgroups share the rows and the keys.

use crate::hardware::{Adapter, Class, Matrices};
use crate::ops::attention::AttentionKernel;

/// The rows whose scores are one vector.
const BAND: u32 = 4;
const QUAD_BYTES: u32 = 16;
/// A workgroup walks this many keys in about the time that a second dispatch costs.
const LONGEST_UNSPLIT: u64 = 256;
const MOST_SPLITS: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Single,
    Split,
    Tiled,
    /// With the side of a fragment, and the values in one element of the arrays that fragments load from.
    Matrix {
        side: u32,
        k1: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    pub method: Method,
    pub threads: u32,
    pub rows_per_token: u32,
    pub rows: u32,
    /// Those of one step.
    pub keys: u32,
}

impl Tiling {
    /// No token sees more than `window` keys.
    pub fn choose(kernel: &AttentionKernel, adapter: &Adapter, tokens: usize, window: u32) -> Self {
        // A repair finishes its own results, so it binds every plane.
        let matrices = adapter.matrices.filter(|_| kernel.planes() <= adapter.bindings);
        let for_prompts = matrices.and_then(|matrices| Self::matrix(kernel, adapter, matrices));
        let for_prompts = for_prompts.unwrap_or_else(|| Self::tiled(kernel, adapter));
        let fills_a_tile = tokens > 1 && 2 * tokens as u64 * u64::from(kernel.group) >= for_prompts.rows.into();
        let single = Self::single(kernel, adapter);
        // It walks so many steps in the time that sharing out the keys and merging them takes.
        let most_steps = if adapter.class == Class::Discrete { 8 } else { 2 };
        match () {
            _ if fills_a_tile => for_prompts,
            _ if window <= most_steps * single.keys => single,
            _ => Self::split(kernel, adapter),
        }
    }

    fn single(&AttentionKernel { head_dim, group, .. }: &AttentionKernel, adapter: &Adapter) -> Self {
        const TURNS: u32 = 4;
        const MOST_TEAMS: u32 = 32;
        let has_room = adapter.class == Class::Discrete && adapter.workgroup_bytes >= 32 << 10;
        let (lanes, most_threads) = (head_dim / 8, adapter.workgroup_threads.min(if has_room { 512 } else { 256 }));
        let teams = (most_threads / lanes).min(MOST_TEAMS);
        Self { method: Method::Single, threads: teams * lanes, rows_per_token: group, rows: 1, keys: TURNS * teams }
    }

    fn split(&AttentionKernel { head_dim, group, .. }: &AttentionKernel, adapter: &Adapter) -> Self {
        const KEYS: u32 = 64;
        // The sums alone of 256 invocations take the 16 KiB that every adapter has.
        let most_threads = if adapter.workgroup_bytes >= 32 << 10 { 256 } else { 128 };
        let threads = (2 * head_dim).next_power_of_two().clamp(KEYS, most_threads);
        let keys = if threads >= 2 * head_dim { KEYS } else { KEYS / 2 };
        Self { method: Method::Split, threads, rows_per_token: group.next_multiple_of(BAND), rows: BAND, keys }
    }

    pub fn tiled(&AttentionKernel { head_dim, group, .. }: &AttentionKernel, adapter: &Adapter) -> Self {
        const TURNS: u32 = 4;
        let lanes = head_dim / 8;
        let threads = if adapter.workgroup_bytes >= 32 << 10 { 128 } else { 64 };
        let bands = (threads / lanes).min(16);
        Self {
            method: Method::Tiled,
            threads: bands * lanes,
            rows_per_token: group,
            rows: BAND * bands,
            keys: TURNS * lanes,
        }
    }

    fn matrix(
        &AttentionKernel { head_dim, group, .. }: &AttentionKernel,
        adapter: &Adapter,
        Matrices { size: side, lanes, load_from_vectors }: Matrices,
    ) -> Option<Self> {
        let method = Method::Matrix { side, k1: if load_from_vectors { 4 } else { 1 } };
        // A software adapter turns each fragment into scalar code, which is slow to compile.
        let tiles: &[[u32; 2]] = if adapter.class == Class::Software { &[[2, 8]] } else { &[[4, 32], [2, 16]] };
        let fits = |&Self { threads, rows, keys, .. }: &Self| {
            let halves = 2 * keys * (head_dim + 8) + rows * (keys + 8);
            let words = rows * (keys + 4) + threads + 2 * rows;
            let has_room = 2 * halves + 4 * words + 4 * QUAD_BYTES <= adapter.workgroup_bytes;
            // The queries and the sums of a row, which stay in registers, take a word and a half for each column.
            let held = 3 * side * head_dim / (2 * lanes);
            let has_registers = adapter.class == Class::Software || held <= adapter.cores.most_registers * 3 / 4;
            has_room && has_registers && threads <= adapter.workgroup_threads && rows * keys >= 8 * threads
        };
        let tiling = |&[warps, keys]: &[u32; 2]| Self {
            method,
            threads: warps * lanes,
            rows_per_token: group,
            rows: warps * side,
            keys,
        };
        tiles.iter().map(tiling).find(fits).filter(|_| head_dim.is_multiple_of(side) && lanes >= side)
    }

    /// Enough to keep the cores busy, if each of `tiles` may walk `reach` keys.
    pub fn splits(&self, adapter: &Adapter, tiles: u64, reach: u64) -> u32 {
        let wanted = if reach > LONGEST_UNSPLIT && self.method != Method::Single {
            2 * u64::from(adapter.cores.count) / tiles
        } else {
            1
        };
        let useful = wanted.clamp(1, MOST_SPLITS).min(reach.div_ceil(self.keys.max(64).into()));
        useful.max(reach.div_ceil(adapter.class.longest_k())) as u32
    }
}
