//! Finding a model's files on disk, and mapping them.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::gguf::{GgufMetadata, GgufValue};
use super::header::Header;
use super::json::{self, LARGEST_FILE};
use super::layout::{Index, Weights, ends_with, is_companion, is_plain_name, shard_set};
use super::settings::{self, CONFIG, PARAMS, Settings};
use super::stored::{Data, StoredTensor};
use super::{Checkpoint, cannot};
use crate::Result;
use crate::error::{ensure, error};

pub(super) struct Mapping(memmap2::Mmap);

impl Mapping {
    fn open(path: &Path) -> Result<Self> {
        regular_size(path)?;
        let file = File::open(path).map_err(cannot("open", path))?;
        // SAFETY: the map is only read, and `Checkpoint::open` asks that the file is not changed meanwhile.
        unsafe { memmap2::Mmap::map(&file) }.map(Self).map_err(cannot("map", path))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn release(&self) {
        self.release_part(0..self.0.len());
    }

    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn release_part(&self, bytes: std::ops::Range<usize>) {
        // SAFETY: the pages of a shared, read-only map come back unchanged when they are next read.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, bytes.start, bytes.len()) };
    }
}

/// Opening a pipe would wait for ever.
fn regular_size(path: &Path) -> Result<u64> {
    let metadata = path.metadata().map_err(cannot("open", path))?;
    ensure!(metadata.is_file(), InvalidInput, "{} is not a regular file", path.display());
    Ok(metadata.len())
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let size = regular_size(path)?;
    ensure!(size <= LARGEST_FILE, InvalidFile, "{} is past the limit of {LARGEST_FILE} bytes", path.display());
    fs::read(path).map_err(cannot("read", path))
}

fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(read_bytes(path)?).map_err(|cause| {
        error!(InvalidFile, "{} is in UTF-16 or another encoding: save it as UTF-8 ({cause})", path.display())
    })
}

fn read_json(path: &Path) -> Result<Value> {
    json::parse(&read_text(path)?).map_err(|error| error.context(path.display()))
}

fn without_settings(config: String) -> Result<String> {
    json::without(&config, |config| drop(settings::extract(config)))
}

/// A link that leads nowhere is an error, not an absence.
fn optional<T>(path: &Path, read: fn(&Path) -> Result<T>) -> Result<Option<T>> {
    path.symlink_metadata().is_ok().then(|| read(path)).transpose()
}

/// A file that `stands_alone` may be in any folder.
fn read_settings(folder: &Path, stands_alone: bool) -> Result<Settings> {
    Settings::from_files(|name| {
        let (path, may_be_foreign) = (folder.join(name), name == PARAMS || (name == CONFIG && stands_alone));
        match optional(&path, read_json) {
            // It is another program's, unless it speaks of quantization.
            Err(_) if may_be_foreign && !settings::may_be_in(&legible(&read_bytes(&path)?)) => Ok(None),
            read => read,
        }
    })
}

pub(super) fn read_index(path: &Path) -> Result<Index> {
    let map = serde_json::from_value::<Index>(read_json(path)?["weight_map"].take());
    let map = map.ok().filter(|map| !map.is_empty());
    let map = map.ok_or_else(|| error!(InvalidFile, "{} has no weight_map from tensors to files", path.display()))?;
    for shard in map.values() {
        let path = path.display();
        ensure!(
            is_plain_name(shard),
            InvalidFile,
            "{path} names the shard {shard:?}, which is not a file in its folder"
        );
    }
    Ok(map)
}

/// An index that can't be read blocks only a file that it mentions.
fn read_index_beside(file: &str, path: &Path) -> Result<Option<Index>> {
    match read_index(path) {
        Err(_) if !read_bytes(path).is_ok_and(|bytes| legible(&bytes).contains(&format!("\"{file}\""))) => Ok(None),
        index => index.map(Some),
    }
}

/// Enough of a damaged JSON file to search. Without its zero bytes, UTF-16 spells the keys too.
fn legible(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}

/// A GGUF shard says how many there are, whatever it is named.
fn check_split(metadata: &GgufMetadata, files: usize) -> Result<()> {
    match metadata.get("split.count") {
        Some(GgufValue::Integer(shards)) if shards > files as i128 => Err(error!(
            InvalidFile,
            "it is one of {shards} shards: keep them in one folder, with names such as model-00001-of-{shards:05}.gguf"
        )),
        _ => Ok(()),
    }
}

fn file_names(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(cannot("list", folder))?;
    let mut names: Vec<_> = entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    Ok(names)
}

impl Checkpoint<'static> {
    /// Opens a safetensors or GGUF file, or a model's folder, sharded or not.
    ///
    /// A single file takes its quantization settings from the folder that it is in, and one shard of a model
    /// opens them all. The files are memory-mapped, so nothing may write into them while the checkpoint is open.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_index = ends_with(&path.to_string_lossy(), ".index.json");
        let folder = match path.parent() {
            _ if path.is_dir() => path,
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let in_path = |error: crate::Error| error.context(path.display());
        let weights = if path.is_dir() {
            Weights::among(&file_names(folder)?, |index| read_index(&folder.join(index))).map_err(in_path)?
        } else if is_index {
            Weights::of_index(&name, read_index(path)?)
        } else {
            // A folder that can't be listed may still let its files be read.
            let names = file_names(folder).unwrap_or_else(|_| vec![name.to_string()]);
            let read_index = |index: &str| read_index_beside(&name, &folder.join(index));
            return match Weights::around(&name, &names, read_index).map_err(in_path)? {
                Some(shards) => Self::open_weights(folder, shards),
                None => Self::open_files(folder, vec![path.into()], &Index::new(), shard_set(&name).is_none()),
            };
        };
        let mut checkpoint = Self::open_weights(folder, weights)?;
        checkpoint.folder = Some(folder.into());
        let config = folder.join(CONFIG);
        let text = optional(&config, read_text)?.map(without_settings).transpose();
        checkpoint.config = text.map_err(|error| error.context(config.display()))?;
        Ok(checkpoint)
    }

    fn open_weights(folder: &Path, weights: Weights) -> Result<Self> {
        let (index_file, index) = weights.index.unzip();
        let files = weights.files.iter().map(|file| folder.join(file)).collect();
        let mut checkpoint = Self::open_files(folder, files, &index.unwrap_or_default(), false)?;
        checkpoint.files.extend(index_file.map(|name| folder.join(name)));
        Ok(checkpoint)
    }

    fn open_files(folder: &Path, mut files: Vec<PathBuf>, index: &Index, stands_alone: bool) -> Result<Self> {
        let (mut entries, mut foreign, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut metadata, mut gguf, mut is_gguf) = (BTreeMap::new(), GgufMetadata::default(), true);
        let mut mappings = Vec::new();
        for path in &files {
            let file = Arc::new(Mapping::open(path)?);
            mappings.push(file.clone());
            let in_file = |error: crate::Error| error.context(path.display());
            let header = Header::of_file(file.bytes()).map_err(in_file)?;
            check_split(&header.gguf, files.len()).map_err(in_file)?;
            // Where two shards hold one name, the index says which counts.
            let counts = |name: &String| index.get(name).is_none_or(|shard| path.ends_with(shard));
            let mut tensors = Vec::new();
            for tensor in header.tensors.iter().filter(|tensor| counts(&tensor.name)) {
                let data = Data::Mapped(file.clone(), tensor.range.start as usize..tensor.range.end as usize);
                tensors.push(StoredTensor::checked(&tensor.name, tensor.storage, &tensor.dims, data)?);
                seen.insert(tensor.name.clone());
            }
            let (ours, theirs) = header.apply_manifest(tensors).map_err(in_file)?;
            entries.extend(ours);
            foreign.extend(theirs);
            metadata.extend(header.metadata);
            gguf.0.extend(header.gguf.0);
            is_gguf &= file.bytes().starts_with(b"GGUF");
        }
        if let Some((name, shard)) = index.iter().find(|(name, _)| !seen.contains(*name)) {
            return Err(error!(
                InvalidFile,
                "the index puts {name} in {}, which lacks it",
                folder.join(shard).display()
            ));
        }
        // Settings beside a GGUF file are those of the model that it was converted from.
        let settings = || if is_gguf { Ok(Settings::default()) } else { read_settings(folder, stands_alone) };
        let configs = settings::FILES.iter().chain([&CONFIG]).map(|name| folder.join(name));
        files.extend(configs.filter(|path| path.is_file()));
        Ok(Self { files, mappings, ..Self::new(entries, foreign, metadata, gguf, settings)? })
    }
}

impl Checkpoint<'_> {
    /// The files that [`Self::open`] depends on: the weights, their index, the config and the quantization settings.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// The files of [`Self::folder`] that a converted model needs too, such as its tokenizer and licence.
    ///
    /// [`Self::files`], weights in other formats, archives, hidden files and subfolders are not among them.
    pub fn companion_files(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = &self.folder else { return Ok(Vec::new()) };
        let paths = file_names(folder)?.into_iter().filter(|name| is_companion(name)).map(|name| folder.join(name));
        Ok(paths.filter(|path| path.is_file() && !self.files.contains(path)).collect())
    }

    /// One of [`Self::companion_files`] as a converted model needs it. Like [`Self::config`], Mistral's `params.json`
    /// loses its quantization settings.
    pub fn read_companion(&self, file: &Path) -> Result<Box<dyn Read>> {
        // One that does not parse is another program's.
        if file.ends_with(PARAMS)
            && let Ok(params) = read_text(file).and_then(without_settings)
        {
            return Ok(Box::new(Cursor::new(params)));
        }
        Ok(Box::new(File::open(file).map_err(cannot("read", file))?))
    }
}
