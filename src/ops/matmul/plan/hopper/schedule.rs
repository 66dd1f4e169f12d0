//! How a problem's tiles are shared among the clusters.

use super::Layout;
use crate::hardware::NvidiaGpu;

/// A cluster's tile is its blocks' tiles, side by side along N. Clusters take whole tiles in turn. If the plan splits
/// K, the tiles of an incomplete last round are cut into equal runs of stages, at most `split_k` a tile on average.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Schedule {
    pub tiles_m: u32,
    pub tiles_n: u32,
    pub tile_stages: u32,
    pub whole_tiles: u64,
    /// The parts into which a tile may be cut.
    pub most_cuts: u32,
    pub cut_tiles: u32,
    pub cutting_clusters: u32,
    pub clusters: u32,
    /// The clusters that can run at once.
    pub room: u32,
}

impl Schedule {
    pub fn new(gpu: &NvidiaGpu, Layout { plan, tile_m, .. }: &Layout, [batch, m, n, k]: [usize; 4]) -> Self {
        let count = |extent: usize, tile: u32| extent.div_ceil(tile as usize) as u32;
        let (tiles_m, tiles_n) = (count(m, *tile_m), count(n, plan.block.n * plan.cluster));
        let tiles = (u64::from(tiles_m) * u64::from(tiles_n)).saturating_mul(batch as u64);
        let room = (gpu.multiprocessors / plan.cluster).max(1);
        let tile_stages = count(k, plan.warp.k);
        let most_cuts = plan.split_k.min(tile_stages);
        let cut_tiles = if most_cuts > 1 { (tiles % u64::from(room)) as u32 } else { 0 };
        let whole_tiles = tiles - u64::from(cut_tiles);
        let cutting_clusters = (cut_tiles * most_cuts).clamp(1, room);
        let clusters = cutting_clusters.max(whole_tiles.min(room.into()) as u32);
        Self { tiles_m, tiles_n, tile_stages, whole_tiles, most_cuts, cut_tiles, cutting_clusters, clusters, room }
    }

    /// The clusters that this many tiles, or any fewer, can keep busy.
    pub fn most_clusters(&self) -> u32 {
        if self.whole_tiles > 0 && self.most_cuts > 1 { self.room } else { self.clusters }
    }

    /// Whether some cluster's stages lie in two tiles.
    pub fn cuts_unevenly(&self) -> bool {
        self.cut_tiles > 0 && !self.cutting_clusters.is_multiple_of(self.cut_tiles)
    }

    pub fn cut_stages(&self) -> u32 {
        self.cut_tiles * self.tile_stages
    }
}
