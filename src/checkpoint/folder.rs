//! Finding a model's files on disk, and mapping them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::header::Header;
use super::settings::{self, Settings};
use super::stored::{Data, StoredTensor};
use super::{Checkpoint, cannot};
use crate::Result;
use crate::error::{ensure, error};

const CONFIG: &str = "config.json";
/// Where GPTQ, AWQ and ModelOpt have kept their settings, outside `config.json`.
const SETTINGS_FILES: [&str; 4] =
    ["quantize_config.json", "quant_config.json", "quantization_config.json", "hf_quant_config.json"];
const LARGEST_JSON: u64 = 100_000_000;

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
        // SAFETY: the pages of a shared, read-only map come back unchanged when they are next read.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

/// Opening a pipe would wait for ever.
fn regular_size(path: &Path) -> Result<u64> {
    let metadata = path.metadata().map_err(cannot("open", path))?;
    ensure!(metadata.is_file(), InvalidInput, "{} is not a regular file", path.display());
    Ok(metadata.len())
}

fn read_json(path: &Path) -> Result<Value> {
    let size = regular_size(path)?;
    ensure!(size <= LARGEST_JSON, InvalidFile, "{} is past the limit of {LARGEST_JSON} bytes", path.display());
    settings::parse_json(&fs::read(path).map_err(cannot("read", path))?).map_err(|error| error.context(path.display()))
}

/// A link that leads nowhere is an error, not an absence.
fn optional_json(path: &Path) -> Result<Option<Value>> {
    path.symlink_metadata().is_ok().then(|| read_json(path)).transpose()
}

fn read_settings(folder: &Path) -> Result<Settings> {
    let mut found = Settings::default();
    if let Some(settings) = optional_json(&folder.join(CONFIG))?.as_mut().and_then(settings::extract) {
        found.merge(settings)?;
    }
    for name in SETTINGS_FILES {
        if let Some(mut settings) = optional_json(&folder.join(name))? {
            found.merge(settings::extract(&mut settings).unwrap_or(settings)).map_err(|error| error.context(name))?;
        }
    }
    Ok(found)
}

/// Whether `name` can only mean a file in the folder itself, on any system.
pub(super) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\\', ':', '\0'])
}

fn ends_with(name: &str, suffix: &str) -> bool {
    name.to_ascii_lowercase().ends_with(suffix)
}

/// The shard that holds each tensor.
pub(super) fn read_index(path: &Path) -> Result<BTreeMap<String, String>> {
    let map = serde_json::from_value::<BTreeMap<String, String>>(read_json(path)?["weight_map"].take());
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

/// Which of a folder's files hold the weights.
pub(super) enum Weights {
    Index(String),
    Files(Vec<String>),
}

impl Weights {
    pub fn among(names: &[String]) -> Result<Self> {
        let ending = |suffix| -> Vec<String> {
            names.iter().filter(|name| is_plain_name(name) && ends_with(name, suffix)).cloned().collect()
        };
        let named = |wanted: &str| names.iter().find(|name| name.eq_ignore_ascii_case(wanted)).cloned();
        if let Some(file) = named("model.safetensors") {
            return Ok(Self::Files(vec![file]));
        }
        let only_index = <[String; 1]>::try_from(ending(".safetensors.index.json")).ok().map(|[index]| index);
        if let Some(index) = named("model.safetensors.index.json").or(only_index) {
            return Ok(Self::Index(index));
        }
        let (safetensors, gguf) = (ending(".safetensors"), ending(".gguf"));
        if safetensors.is_empty() {
            ensure!(!gguf.is_empty(), InvalidFile, "there is no .safetensors or .gguf file in it");
            let is_one_model = gguf.len() == 1 || shard_set(&gguf[0]).is_some_and(|set| set.len() >= gguf.len());
            ensure!(is_one_model, InvalidInput, "it has several GGUF files, so name one: {}", gguf.join(", "));
        }
        let files = if safetensors.is_empty() { gguf } else { safetensors };
        let mut needed = files.iter().filter_map(|file| shard_set(file)).flatten();
        match needed.find(|shard| !files.contains(shard)) {
            Some(missing) => Err(error!(InvalidFile, "the shard {missing} is missing")),
            None => Ok(Self::Files(files)),
        }
    }
}

/// Every shard of the set that a name like `model-00001-of-00003.gguf` is in.
fn shard_set(name: &str) -> Option<Vec<String>> {
    let (front, back) = name.rsplit_once("-of-")?;
    let ((stem, number), (total, extension)) = (front.rsplit_once('-')?, back.split_once('.')?);
    let (width, count) = (number.len(), total.parse::<u16>().ok()?);
    // Some publishers count from 0, and then the total may or may not include that shard.
    number.parse::<u16>().ok().filter(|&number| number > 0)?;
    Some((1..=count).map(|number| format!("{stem}-{number:0width$}-of-{total}.{extension}")).collect())
}

/// The files that naming one stands for. A split GGUF model has no index, and is named by any of its shards.
pub(super) fn with_other_shards(name: &str) -> Vec<String> {
    let set = shard_set(name).filter(|set| ends_with(name, ".gguf") && set.iter().any(|shard| shard == name));
    set.unwrap_or_else(|| vec![name.into()])
}

fn file_names(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(cannot("list", folder))?;
    let mut names: Vec<_> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

impl Checkpoint<'static> {
    /// Opens a safetensors or GGUF file, or a model's folder, sharded or not.
    ///
    /// A single file takes its quantization settings from the folder that it is in, and one shard of a split GGUF
    /// model opens them all. The files are memory-mapped, so nothing may write into them while the checkpoint is open.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_index = ends_with(&path.to_string_lossy(), ".index.json");
        let folder = match path.parent() {
            _ if path.is_dir() => path,
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        };
        let in_model = |error: crate::Error| error.context(path.display());
        let mut checkpoint = if path.is_dir() {
            match Weights::among(&file_names(folder)?).map_err(in_model)? {
                Weights::Index(index) => Self::open_indexed(folder, &folder.join(index))?,
                Weights::Files(files) => {
                    Self::open_files(folder, files.iter().map(|file| folder.join(file)), &BTreeMap::new())?
                }
            }
        } else if is_index {
            Self::open_indexed(folder, path)?
        } else {
            let shards = path.file_name().and_then(|name| name.to_str()).map(with_other_shards);
            let files = match shards {
                Some(shards) if shards.len() > 1 => shards.iter().map(|shard| path.with_file_name(shard)).collect(),
                _ => vec![path.into()],
            };
            return Self::open_files(folder, files, &BTreeMap::new());
        };
        checkpoint.folder = Some(folder.into());
        checkpoint.config = optional_json(&folder.join(CONFIG))?.map(|mut config| {
            settings::extract(&mut config);
            format!("{config:#}\n")
        });
        Ok(checkpoint)
    }

    fn open_indexed(folder: &Path, index: &Path) -> Result<Self> {
        let index = read_index(index)?;
        let shards: BTreeSet<_> = index.values().collect();
        Self::open_files(folder, shards.into_iter().map(|shard| folder.join(shard)), &index)
    }

    fn open_files(
        folder: &Path,
        files: impl IntoIterator<Item = PathBuf>,
        index: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (mut entries, mut foreign, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for path in files {
            let file = Arc::new(Mapping::open(&path)?);
            let in_file = |error: crate::Error| error.context(path.display());
            let header = Header::of_file(file.bytes()).map_err(in_file)?;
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
        }
        if let Some((name, shard)) = index.iter().find(|(name, _)| !seen.contains(*name)) {
            return Err(error!(
                InvalidFile,
                "the index puts {name} in {}, which lacks it",
                folder.join(shard).display()
            ));
        }
        Self::new(entries, foreign, || read_settings(folder))
    }

    /// The files of [`Self::folder`] that a converted model needs too, such as its tokenizer and licence.
    ///
    /// Weights, their index, quantization settings and `config.json` are not among them.
    pub fn companion_files(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = &self.folder else { return Ok(Vec::new()) };
        let is_wanted =
            |name: &String| is_companion(name) && name != CONFIG && !SETTINGS_FILES.contains(&name.as_str());
        let paths = file_names(folder)?.into_iter().filter(is_wanted).map(|name| folder.join(name));
        Ok(paths.filter(|path| path.is_file()).collect())
    }
}

/// Whether a file is part of a model, though it holds no weights.
pub(super) fn is_companion(name: &str) -> bool {
    let suffixes = [".json", ".txt", ".model", ".tiktoken", ".jinja", ".py", ".md", "license", "notice"];
    is_plain_name(name) && suffixes.iter().any(|suffix| ends_with(name, suffix)) && !ends_with(name, ".index.json")
}
