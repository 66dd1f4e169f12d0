//! A model whose files are fetched in byte ranges.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::gguf::GgufMetadata;
use super::header::Located;
use super::import::Entry;
use super::settings::{self, Settings};
use super::stored::{Data, Remote, StoredTensor};
use super::{Checkpoint, Header, Parsed, TensorInfo, json};
use crate::error::{ensure, error};
use crate::{Error, HostTensor, Plane, Result, Shape};

/// A [`Checkpoint`] for a program that can only fetch ranges of a model's files, as a browser does.
///
/// It lists what [`Checkpoint`] would. Each `fetch` is given a file's index and a range, and gives those bytes.
///
/// ```
/// use tilemul::checkpoint::RangedCheckpoint;
/// # let json = br#"{"w":{"dtype":"I8","shape":[1,2],"data_offsets":[0,2]}}"#;
/// # let file = [&(json.len() as u64).to_le_bytes()[..], json, &[3, 4]].concat();
/// # pollster::block_on(async {
/// let fetch = async |_, range: std::ops::Range<u64>| {
///     tilemul::Result::Ok(file[range.start as usize..range.end as usize].to_vec())
/// };
/// let model = RangedCheckpoint::open(&[("model.safetensors", file.len() as u64)], fetch).await?;
/// assert_eq!(model.import("w", fetch).await?.read("w")?.plane(tilemul::Plane::Codes)?, [3, 4]);
/// # Ok::<(), tilemul::Error>(())
/// # }).unwrap();
/// ```
#[derive(Debug)]
pub struct RangedCheckpoint {
    /// It holds only the bytes that opening needed.
    pub(super) model: Checkpoint<'static>,
    /// The file that each stored tensor is in.
    files: HashMap<String, usize>,
}

impl RangedCheckpoint {
    /// Takes the name and size of each of a model's files: some or all of its shards, and its config and settings.
    ///
    /// If any file is named `.safetensors` or `.gguf`, the rest are not taken for weights. It fetches the headers, and
    /// the small tensors that decide a weight's format, such as its zero points.
    pub async fn open<E: From<Error>>(
        files: &[(&str, u64)],
        fetch: impl AsyncFn(usize, Range<u64>) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let mut shards = Vec::new();
        for file in weight_files(files)? {
            shards.push(Shard::fetch(file, files[file], &fetch).await?);
        }
        let holders = holders(&shards, files)?;
        // Settings beside a GGUF file are those of the model that it was converted from.
        let is_gguf = shards.iter().all(|shard| shard.is_gguf);
        let settings = if is_gguf { Ok(Settings::default()) } else { fetch_settings(files, &fetch).await? };
        // Only the importers know which bytes they need, and each attempt stops at the first that they lack.
        loop {
            let attempt = import(&shards, &settings);
            let parts = || shards.iter().flat_map(|shard| shard.parts());
            let Some((missed, _)) = parts().find(|(_, data)| data.remote().is_some_and(Remote::was_missed)) else {
                return Ok(Self { model: attempt?, files: holders });
            };
            let missed = missed.clone();
            drop(attempt);
            for shard in &mut shards {
                for (tensor, data) in shard.header.tensors.iter().zip(&mut shard.data) {
                    if let Some(remote) = data.remote().filter(|_| is_same_part(tensor, &missed)) {
                        *data = Data::Memory(fetch(remote.file, remote.range.clone()).await?.into());
                    }
                }
            }
        }
    }

    /// As [`Checkpoint::tensors`].
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorInfo> + Clone {
        self.model.tensors()
    }

    /// What the headers say: each tensor's description, and the metadata. To read a tensor, [import](Self::import) it.
    pub fn headers(&self) -> &Checkpoint<'static> {
        &self.model
    }

    /// The index of the file that holds a tensor's codes.
    pub fn file_of(&self, name: &str) -> Result<usize> {
        let mut entry = self.model.entries[self.model.index_of(name)?].clone();
        let codes = entry.parts_mut().into_iter().next().map_or(name, |codes| &codes.name);
        self.files.get(codes).copied().ok_or_else(|| error!(Internal, "no file holds {codes}"))
    }

    /// Fetches what one tensor is stored as, and gives a checkpoint of that tensor alone.
    pub async fn import<E: From<Error>>(
        &self,
        name: &str,
        fetch: impl AsyncFn(usize, Range<u64>) -> Result<Vec<u8>, E>,
    ) -> Result<Checkpoint<'static>, E> {
        self.import_all(&[name], fetch).await
    }

    /// [`Self::import`], for several tensors that are read together, such as a layer's experts.
    pub async fn import_all<E: From<Error>>(
        &self,
        names: &[impl AsRef<str>],
        fetch: impl AsyncFn(usize, Range<u64>) -> Result<Vec<u8>, E>,
    ) -> Result<Checkpoint<'static>, E> {
        let entries = names.iter().map(|name| Ok(self.model.entries[self.model.index_of(name.as_ref())?].clone()));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        for part in entries.iter_mut().flat_map(Entry::parts_mut) {
            if let Some(remote) = part.data.remote() {
                let data = Data::Memory(fetch(remote.file, remote.range.clone()).await?.into());
                *part = StoredTensor::checked(&part.name, part.storage, &part.dims, data)?;
            }
        }
        let no_settings = || Ok(Settings::default());
        Ok(Checkpoint::new(entries, Vec::new(), BTreeMap::new(), GgufMetadata::default(), no_settings)?)
    }

    /// The first `rows` of a matrix without scales. Only those are fetched, unless its values have to be decoded.
    pub async fn read_rows<E: From<Error>>(
        &self,
        name: &str,
        rows: usize,
        fetch: impl AsyncFn(usize, Range<u64>) -> Result<Vec<u8>, E>,
    ) -> Result<HostTensor<'static>, E> {
        let entry = &self.model.entries[self.model.index_of(name)?];
        let (format, shape) = (entry.info.as_matrix()?.0, top_rows(&entry.info, rows)?);
        let length = format.plane_bytes(Plane::Codes, shape);
        let codes = match entry.as_stored().and_then(|stored| stored.data.remote()) {
            Some(Remote { file, range, .. }) => fetch(*file, range.start..range.start + length).await?,
            None => self.import(name, fetch).await?.read_bytes(name)?[..length as usize].to_vec(),
        };
        Ok(HostTensor::new(format, shape, [(Plane::Codes, codes)])?)
    }
}

fn top_rows(info: &TensorInfo, rows: usize) -> Result<Shape> {
    let (name, is_plain) = (info.name(), info.format().is_some_and(|format| format.planes().count() == 1));
    let (true, &[all_rows, cols]) = (is_plain, info.dims()) else {
        return Err(error!(InvalidInput, "{name} is not a matrix without scales, so it can only be read whole"));
    };
    ensure!(rows <= all_rows, InvalidInput, "{name} has {all_rows} rows, not {rows}");
    Ok([rows, cols].into())
}

/// One file of weights.
struct Shard {
    file: usize,
    is_gguf: bool,
    header: Header,
    /// That of each of the header's tensors.
    data: Vec<Data<'static>>,
}

impl Shard {
    async fn fetch<E: From<Error>>(
        file: usize,
        (name, size): (&str, u64),
        fetch: &impl AsyncFn(usize, Range<u64>) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let in_file = |error: Error| if name.is_empty() { error } else { error.context(name) };
        let (mut start, mut length) = (Vec::new(), 0);
        let header = loop {
            match Header::parse(&start, size).map_err(in_file)? {
                Parsed::Complete(header) => break header,
                Parsed::Needs(more) if more > length => length = more,
                Parsed::Needs(_) => return Err(in_file(error!(Io, "fewer than {length} bytes were fetched")).into()),
            }
            start = fetch(file, 0..length).await?;
        };
        let remote = |tensor: &Located| Data::Remote(Arc::new(Remote::new(file, tensor.range.clone())));
        let data = header.tensors.iter().map(remote).collect();
        Ok(Self { file, is_gguf: start.starts_with(b"GGUF"), header, data })
    }

    fn parts(&self) -> impl Iterator<Item = (&Located, &Data<'static>)> {
        self.header.tensors.iter().zip(&self.data)
    }
}

fn import(shards: &[Shard], settings: &Result<Settings>) -> Result<Checkpoint<'static>> {
    let (mut entries, mut foreign) = (Vec::new(), Vec::new());
    let (mut metadata, mut gguf) = (BTreeMap::new(), GgufMetadata::default());
    for shard in shards {
        let stored =
            shard.parts().map(|(it, data)| StoredTensor::checked(&it.name, it.storage, &it.dims, data.clone()));
        let (ours, theirs) = shard.header.apply_manifest(stored.collect::<Result<_>>()?)?;
        entries.extend(ours);
        foreign.extend(theirs);
        metadata.extend(shard.header.metadata.clone());
        gguf.0.extend(shard.header.gguf.0.clone());
    }
    Checkpoint::new(entries, foreign, metadata, gguf, || settings.clone())
}

/// Whether two tensors play one part in their layers, as all `qzeros` do. Those are fetched together.
fn is_same_part(first: &Located, second: &Located) -> bool {
    first.storage == second.storage && first.name.rsplit('.').next() == second.name.rsplit('.').next()
}

/// The indexes of the files that hold weights.
fn weight_files(files: &[(&str, u64)]) -> Result<Vec<usize>> {
    let has_end = |file: &usize, ends: &[&str]| ends.iter().any(|end| files[*file].0.to_lowercase().ends_with(end));
    let mut found: Vec<usize> = (0..files.len()).filter(|file| has_end(file, &[".safetensors", ".gguf"])).collect();
    if found.is_empty() {
        found.extend((0..files.len()).filter(|file| !has_end(file, &[".json"])));
    }
    ensure!(!found.is_empty(), InvalidFile, "there is no .safetensors or .gguf file among the files");
    Ok(found)
}

fn holders(shards: &[Shard], files: &[(&str, u64)]) -> Result<HashMap<String, usize>> {
    let mut holders = HashMap::new();
    for shard in shards {
        for (name, _) in shard.header.ranges() {
            if let Some(other) = holders.insert(name.to_owned(), shard.file) {
                let (first, second) = (files[other].0, files[shard.file].0);
                return Err(error!(InvalidFile, "{first} and {second} both have a tensor named {name:?}"));
            }
        }
    }
    Ok(holders)
}

/// The inner error counts only if a tensor needs the settings.
async fn fetch_settings<E>(
    files: &[(&str, u64)],
    fetch: &impl AsyncFn(usize, Range<u64>) -> Result<Vec<u8>, E>,
) -> Result<Result<Settings>, E> {
    let mut parsed = HashMap::new();
    for name in [settings::CONFIG, settings::PARAMS].into_iter().chain(settings::FILES) {
        let Some(file) = files.iter().position(|(given, _)| *given == name) else { continue };
        let value = match files[file].1 {
            size @ ..=json::LARGEST_FILE => json::parse(&String::from_utf8_lossy(&fetch(file, 0..size).await?)),
            _ => Err(error!(InvalidFile, "this is past the limit of {} bytes", json::LARGEST_FILE)),
        };
        parsed.insert(name, value.map_err(|error| error.context(name)));
    }
    Ok(Settings::from_files(|name| parsed.get(name).cloned().transpose()))
}
