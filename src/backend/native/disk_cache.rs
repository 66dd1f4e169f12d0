//! Compiled kernels on disk. A file is named for all that went into it, and starts with a digest of what it holds.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Once;
use std::{fs, io};

use sha2::{Digest, Sha256};

use crate::Result;

const DIGEST_BYTES: usize = 32;
/// Past this many kernels, the older half is removed.
const MOST_FILES: usize = 8192;

pub(in crate::backend) struct DiskCache {
    folder: Option<PathBuf>,
    warning: Once,
}

pub(super) fn digest(parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    let hash =
        parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part.len().to_le_bytes()).chain_update(part));
    hash.finalize().into()
}

impl DiskCache {
    pub fn from_environment() -> Self {
        Self::new(crate::cache::folder())
    }

    fn new(root: Option<PathBuf>) -> Self {
        Self { folder: root.map(|root| root.join("kernels")), warning: Once::new() }
    }

    /// The binary for `source` under `toolchain`, which names the compiler and its options.
    pub fn get_or_compile(
        &self,
        toolchain: &str,
        source: &str,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let name: String =
            digest(&[toolchain.as_bytes(), source.as_bytes()]).iter().map(|byte| format!("{byte:02x}")).collect();
        if let Some(binary) = self.read(&name) {
            return Ok(binary);
        }
        let binary = compile()?;
        if let Err(error) = self.write(&name, &binary) {
            let folder = self.folder.clone().unwrap_or_default();
            self.warning.call_once(|| {
                tracing::warn!(
                    "can't cache kernels in {folder:?} ({error}), so each run compiles them: set TILEMUL_CACHE_DIR"
                );
            });
        }
        Ok(binary)
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        let file = fs::read(self.folder.as_ref()?.join(name)).ok()?;
        let (stored, binary) = file.split_at_checked(DIGEST_BYTES)?;
        (stored == digest(&[name.as_bytes(), binary])).then(|| binary.to_vec())
    }

    fn write(&self, name: &str, binary: &[u8]) -> io::Result<()> {
        let folder = self.folder.as_ref().ok_or_else(|| io::Error::other("this user has no cache folder"))?;
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&digest(&[name.as_bytes(), binary]))?;
        file.write_all(binary)?;
        file.persist(folder.join(name))?;

        let is_kernel = |entry: &fs::DirEntry| entry.file_name().len() == name.len();
        let mut kernels: Vec<_> = fs::read_dir(folder)?.flatten().filter(is_kernel).collect();
        if kernels.len() > MOST_FILES {
            kernels.sort_by_cached_key(|entry| entry.metadata().and_then(|metadata| metadata.modified()).ok());
            // Another process may be removing the same files.
            kernels[..MOST_FILES / 2].iter().for_each(|entry| drop(fs::remove_file(entry.path())));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(cache: &DiskCache, toolchain: &str, source: &str, compiled: u8) -> u8 {
        cache.get_or_compile(toolchain, source, || Ok(vec![compiled; 100])).unwrap()[99]
    }

    #[test]
    fn a_kernel_is_compiled_once_for_each_source_and_toolchain() {
        let root = tempfile::tempdir().unwrap();
        let open = || DiskCache::new(Some(root.path().into()));
        assert_eq!(fetch(&open(), "sm_80", "a", 1), 1);
        assert_eq!(fetch(&open(), "sm_80", "a", 2), 1);
        assert_eq!(fetch(&open(), "sm_80", "b", 3), 3);
        assert_eq!(fetch(&open(), "sm_90a", "a", 4), 4);
    }

    #[test]
    fn a_damaged_file_is_compiled_again() {
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(Some(root.path().into()));
        fetch(&cache, "sm_80", "a", 1);
        let path = fs::read_dir(root.path().join("kernels")).unwrap().next().unwrap().unwrap().path();
        let damages: [fn(&mut Vec<u8>); 3] = [|file| file[60] ^= 1, |file| file.truncate(90), Vec::clear];
        for (damage, compiled) in damages.into_iter().zip(2..) {
            let mut file = fs::read(&path).unwrap();
            damage(&mut file);
            fs::write(&path, file).unwrap();
            assert_eq!(fetch(&cache, "sm_80", "a", compiled), compiled);
        }
    }

    #[test]
    fn writers_that_race_never_leave_a_mixed_file() {
        let root = tempfile::tempdir().unwrap();
        let race = |writer: u8| {
            let cache = DiskCache::new(Some(root.path().into()));
            for round in 0..50 {
                let source = round.to_string();
                let binary = cache.get_or_compile("sm_80", &source, || Ok([round, writer].repeat(50_000))).unwrap();
                assert_eq!(binary, [round, binary[1]].repeat(50_000));
            }
            assert!(!cache.warning.is_completed());
        };
        std::thread::scope(|scope| (0..8).for_each(|writer| _ = scope.spawn(move || race(writer))));
        assert_eq!(fs::read_dir(root.path().join("kernels")).unwrap().count(), 50);
    }

    #[test]
    fn a_folder_that_cannot_be_written_only_warns() {
        let not_a_folder = tempfile::NamedTempFile::new().unwrap();
        let cache = DiskCache::new(Some(not_a_folder.path().into()));
        assert_eq!(fetch(&cache, "sm_80", "a", 1), 1);
        assert!(cache.warning.is_completed());
    }
}
