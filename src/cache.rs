//! A bounded map for what is slow to make: plans and compiled kernels.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::fast::RandomState;

use crate::Result;

/// Locks `mutex`. Our state stays valid across another thread's panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where things are kept between runs: in `TILEMUL_CACHE_DIR`, or else the user's cache folder.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn folder() -> Option<std::path::PathBuf> {
    let chosen = std::env::var_os("TILEMUL_CACHE_DIR").filter(|folder| !folder.is_empty());
    chosen.map(Into::into).or_else(|| Some(dirs::cache_dir()?.join("tilemul")))
}

#[cfg(target_family = "wasm")]
pub(crate) fn folder() -> Option<std::path::PathBuf> {
    None
}

/// Keeps two generations of entries. What goes unused for a whole generation is dropped.
pub(crate) struct Cache<K, V> {
    /// Every call looks up keys of dozens of fields, which the default hasher is slow for.
    generations: Mutex<[HashMap<K, V, RandomState>; 2]>,
    generation_size: usize,
}

impl<K: Clone + Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(generation_size: usize) -> Self {
        Self { generations: Mutex::default(), generation_size }
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn clear(&self) {
        *lock(&self.generations) = Default::default();
    }

    #[cfg(feature = "webgpu")]
    pub fn retain(&self, is_kept: impl Fn(&K, &V) -> bool) {
        lock(&self.generations).iter_mut().for_each(|generation| generation.retain(|key, value| is_kept(key, value)));
    }

    /// `make` runs unlocked, so that threads compile in parallel.
    pub fn get_or_make(&self, key: &K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let aged = {
            let [young, old] = &mut *lock(&self.generations);
            if let Some(value) = young.get(key) {
                return Ok(value.clone());
            }
            old.remove(key)
        };
        let value = aged.map_or_else(make, Ok)?;
        // Dropping a kernel waits for the GPU, so this outlives the lock.
        let _evicted;
        let [young, old] = &mut *lock(&self.generations);
        if young.len() >= self.generation_size {
            _evicted = std::mem::replace(old, std::mem::take(young));
        }
        Ok(young.entry(key.clone()).or_insert(value).clone())
    }
}
