//! How the CUDA and HIP kernel shares a call among blocks and warps. `native_kernels/attention/layout.cuh` has the terms.

use crate::hardware::Limits;

/// The rows, keys and values of a head that one instruction's tile has.
const TILE: u32 = 16;
/// Past this, merging a row's splits takes longer than more of them save.
const MOST_SPLITS: u32 = 64;
/// One block takes so many keys in the time that blocks need to hand over their splits.
const UNSPLIT_KEYS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    /// A block's warps that have different rows, and the tiles of rows that each has.
    pub row_warps: u32,
    pub row_tiles: u32,
    /// The same for a stage's keys.
    pub key_warps: u32,
    pub key_tiles: u32,
    pub stages: u32,
    /// There are so few rows that a block works on only half of its one tile.
    has_half_tile: bool,
    /// The tiles across a head.
    dim_tiles: u32,
}

impl Tiling {
    /// For `rows` rows of queries with each of `kv_heads` heads of keys.
    pub fn choose(limits: &Limits, head_dim: u32, rows: u64, kv_heads: u64) -> Self {
        let (dim_tiles, stages) = (head_dim.div_ceil(TILE), if limits.has_async_copies { 2 } else { 1 });
        let (is_wide, has_half_tile) = (dim_tiles > 8, rows <= u64::from(TILE / 2));
        let prefill = Self { row_warps: 4, row_tiles: 1, key_warps: 1, key_tiles: 4, stages, has_half_tile, dim_tiles };
        let tall = Self { row_tiles: 2, key_tiles: 2, ..prefill };
        let fills_gpu = |tiling: Self| tiling.bands(rows) * kv_heads >= 2 * u64::from(limits.multiprocessors);
        let wanted = if rows <= TILE.into() {
            Self { row_warps: 1, key_warps: 4, key_tiles: 1, stages: 2 * stages - 1, ..prefill }
        } else if is_wide {
            Self { key_tiles: 2, ..prefill }
        } else if limits.has_async_copies && fills_gpu(tall) {
            tall
        } else {
            prefill
        };
        std::iter::successors(Some(wanted), |tiling| tiling.smaller())
            .find(|tiling| tiling.shared_bytes() <= limits.shared_bytes)
            .unwrap_or(wanted)
    }

    /// The next to try, if this one needs too much shared memory.
    fn smaller(self) -> Option<Self> {
        match self {
            Self { stages: 3.., .. } => Some(Self { stages: self.stages - 1, ..self }),
            Self { row_tiles: 2.., .. } => Some(Self { row_tiles: self.row_tiles / 2, ..self }),
            Self { key_warps: 2.., .. } => Some(Self { key_warps: self.key_warps / 2, ..self }),
            Self { row_warps: 2.., .. } => Some(Self { row_warps: self.row_warps / 2, ..self }),
            _ => None,
        }
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn fields(self) -> Vec<(String, String)> {
        let fields = [
            ("block_rows", self.block_rows()),
            ("stage_keys", self.stage_keys()),
            ("warps", self.warps()),
            ("stages", self.stages),
        ];
        fields.map(|(name, value)| (name.into(), value.to_string())).into()
    }

    pub fn warps(self) -> u32 {
        self.row_warps * self.key_warps
    }

    fn tiled_rows(self) -> u32 {
        self.row_warps * self.row_tiles * TILE
    }

    pub fn block_rows(self) -> u32 {
        if self.has_half_tile { TILE / 2 } else { self.tiled_rows() }
    }

    pub fn stage_keys(self) -> u32 {
        self.key_warps * self.key_tiles * TILE
    }

    /// The blocks that so many rows need.
    pub fn bands(self, rows: u64) -> u64 {
        rows.div_ceil(self.block_rows().into())
    }

    /// The f32 of a row's `Partial`.
    pub fn partial_words(self) -> u32 {
        self.dim_tiles * TILE + 8
    }

    pub fn shared_bytes(self) -> u32 {
        // Each row of operands has an f32 beside it.
        let row_bytes = 2 * self.dim_tiles * TILE + 16 + 4;
        let inputs = (self.tiled_rows() + self.stages * 2 * self.stage_keys()) * row_bytes;
        inputs.max(self.key_warps * self.block_rows() * 4 * self.partial_words())
    }

    /// A block with no more steps than this takes them all itself.
    pub fn unsplit_steps(self) -> u32 {
        UNSPLIT_KEYS.div_ceil(self.stage_keys())
    }

    /// The most blocks that share the keys of one of `bands` bands, whose tokens see up to `keys` keys.
    pub fn splits(self, limits: &Limits, bands: u64, keys: u32) -> u32 {
        let steps = keys.div_ceil(self.stage_keys());
        let to_fill_gpu = (u64::from(limits.multiprocessors) / bands) as u32;
        if steps <= self.unsplit_steps() { 1 } else { to_fill_gpu.clamp(1, steps.min(MOST_SPLITS)) }
    }
}
