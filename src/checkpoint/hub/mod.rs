//! Downloading a model from the Hugging Face hub, into the cache that its own clients use.

mod blob;
mod cache;
mod client;
mod environment;
mod id;
mod preview;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::cache::Cache;
use self::client::{Client, Listing};
use self::id::ModelId;
pub use self::preview::Preview;
use super::Checkpoint;
use super::folder::read_index;
use super::layout::{Weights, ends_with, is_companion, with_other_shards};
use super::settings::{CONFIG, PARAMS};
use crate::error::{ensure, error};
use crate::{Error, ErrorKind, Result};

/// How far [`Checkpoint::open_or_download`] is with one file.
#[derive(Clone, Copy, Debug)]
pub struct DownloadProgress<'a> {
    file: &'a str,
    received: u64,
    size: Option<u64>,
}

impl<'a> DownloadProgress<'a> {
    /// The file's name in its repository.
    pub fn file(&self) -> &'a str {
        self.file
    }

    /// Its bytes so far, with those of an earlier download that broke off.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Its size in bytes, if the hub has told it.
    pub fn size(&self) -> Option<u64> {
        self.size
    }
}

/// A model on the hub, and its place in the cache.
struct Model<'a> {
    id: &'a ModelId,
    cache: Cache<'a>,
}

impl Model<'_> {
    /// The model's path: downloaded or, if the hub is out of reach or refuses, as it was last seen.
    fn fetch(&self, progress: &mut dyn FnMut(DownloadProgress)) -> Result<PathBuf> {
        match self.download(progress) {
            Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                let path = self.cached().map_err(|lack| error!(Io, "{lack}, and {cause}"))?;
                if !environment::is_offline() {
                    tracing::warn!("using the cached copy of {}, since {cause}", self.id.repository);
                }
                Ok(path)
            }
            downloaded => downloaded,
        }
    }

    fn download(&self, progress: &mut dyn FnMut(DownloadProgress)) -> Result<PathBuf> {
        let client = Client::new(&self.id.repository)?;
        let listing = client.listing(&self.id.revision, self.cached().is_err())?;
        let commit = &listing.commit;
        // A read-only cache still serves what it holds.
        let listing_kept = self.cache.keep_listing(&listing);
        self.for_each_file(&listing, is_companion, |file| {
            if self.cache.snapshot(commit).join(file).exists() {
                return Ok(());
            }
            listing_kept.clone()?;
            self.download_file(&client, commit, file, progress)
        })?;
        self.cache.set_commit(commit)?;
        Ok(self.path(commit))
    }

    fn download_file(
        &self,
        client: &Client,
        commit: &str,
        file: &str,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<()> {
        let blob = client.blob(commit, file)?;
        let mut report = |received| progress(DownloadProgress { file, received, size: Some(blob.size) });
        let download = |path: &Path| blob.download(path, |start| client.read(commit, file, start), &mut report);
        self.cache.add(commit, file, &blob, download).map_err(|error| error.context(file))
    }

    /// The path of the cached copy, or what it lacks.
    fn cached(&self) -> Result<PathBuf> {
        let commit = self.cache.commit();
        let (snapshot, path) = (self.cache.snapshot(&commit), self.path(&commit));
        ensure!(path.exists(), Io, "it is not in the cache");
        let require = |file: &str| {
            ensure!(snapshot.join(file).exists(), Io, "the cached copy lacks {file}");
            Ok(())
        };
        let config = format!("{}{CONFIG}", self.id.folder);
        match self.cache.listing(&commit) {
            Some(listing) => {
                let paths = listing.paths_in(&self.id.folder);
                self.for_each_file(&listing, |name| holds_settings(name, &paths), require)?;
            }
            // Another client cached it. Opening finds a missing shard, but not a missing config.
            None if self.id.file.is_none() && !self.cache.is_known_absent(&commit, &config) => require(&config)?,
            None => {}
        }
        Ok(path)
    }

    fn path(&self, commit: &str) -> PathBuf {
        let mut path = self.cache.snapshot(commit);
        path.extend(self.id.folder.split_terminator('/').chain(self.id.file.as_deref()));
        path
    }

    /// Has `provide` put the weights, and each other file that `is_wanted`, into the cache, by path in the repository.
    fn for_each_file(
        &self,
        listing: &Listing,
        is_wanted: impl Fn(&str) -> bool,
        mut provide: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let folder = &self.id.folder;
        let mut provide = |name: &str| provide(&format!("{folder}{name}"));
        if let Some(file) = &self.id.file {
            return with_other_shards(file).iter().try_for_each(|shard| provide(shard));
        }
        let paths = listing.paths_in(folder);
        ensure!(folder.is_empty() || !paths.is_empty(), Io, "the repository has no folder {folder}");
        require_weights_at_top(&paths)?;
        let weights = Weights::among(&paths, |index| {
            provide(index)?;
            read_index(&self.path(&listing.commit).join(index))
        })?;
        // The weights come last, so that a snapshot which has them all is whole.
        paths.iter().filter(|name| is_wanted(name)).chain(&weights.files).try_for_each(|name| provide(name))
    }
}

/// Refuses a folder whose weights all lie in subfolders, and names those.
fn require_weights_at_top(paths: &[String]) -> Result<()> {
    let weights = paths.iter().filter(|path| ends_with(path, ".safetensors") || ends_with(path, ".gguf"));
    let folders: Option<BTreeSet<&str>> = weights.map(|path| Some(path.rsplit_once('/')?.0)).collect();
    let folders = Vec::from_iter(folders.unwrap_or_default()).join(", ");
    ensure!(folders.is_empty(), InvalidInput, "its weights are in folders, so add one to its name: {folders}");
    Ok(())
}

/// Whether one of `paths` may say what the weights' codes mean. Other clients cache these, but not every companion.
fn holds_settings(name: &str, paths: &[String]) -> bool {
    let has = |file: &str| paths.iter().any(|path| path == file);
    match name {
        CONFIG => true,
        // Where transformers' layout lies beside Mistral's, it is the one read, and transformers caches only that.
        PARAMS => !(has(CONFIG) && (has("model.safetensors") || has("model.safetensors.index.json"))),
        _ => is_companion(name) && name.contains("quant") && name.ends_with(".json"),
    }
}

fn hub_id(model: &Path) -> Option<ModelId> {
    model.to_str().filter(|_| !model.exists()).and_then(ModelId::parse)
}

impl Checkpoint<'static> {
    /// Opens `model` if it is a path that exists, and otherwise downloads it from the Hugging Face hub.
    ///
    /// A hub id is `OWNER/NAME[@REVISION][/FOLDER][/FILE.gguf]`. `progress` is called as each file's bytes arrive, and
    /// a file enters the cache once it has the size and hash that the hub states. `HF_ENDPOINT`, `HF_TOKEN`, `HF_HOME`,
    /// `HF_HUB_CACHE`, `HF_HUB_OFFLINE` and `HF_HUB_DISABLE_IMPLICIT_TOKEN` are honoured. Nothing else in the library
    /// uses the network, but for a [`Preview`].
    pub fn open_or_download(model: impl AsRef<Path>, mut progress: impl FnMut(DownloadProgress)) -> Result<Self> {
        let path = model.as_ref();
        let Some(id) = hub_id(path) else { return Self::open(path) };
        let failed = |error: Error| {
            error.context(format_args!("{} is not a file or a folder, and can't be downloaded", path.display()))
        };
        let model = Model { id: &id, cache: Cache::new(environment::cache().map_err(failed)?, &id) };
        Self::open(model.fetch(&mut progress).map_err(failed)?)
    }
}
