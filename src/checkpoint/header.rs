//! The start of a file, which says where its tensors are. It needs no file system.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

use super::gguf::{GgufMetadata, GgufValue};
use super::import::{self, Entry};
use super::manifest::{KEY_PREFIX, Manifest};
use super::settings::Settings;
use super::stored::{Data, Storage, StoredTensor};
use super::{Checkpoint, TensorInfo, gguf};
use crate::Result;
use crate::error::{ensure, error};

/// The longest header that is read. It is safetensors' own limit.
pub(super) const LONGEST_HEADER: u64 = 100_000_000;

/// Where a file holds a tensor.
#[derive(Clone, Debug)]
pub(super) struct Located {
    pub name: String,
    pub storage: Storage,
    pub dims: Vec<usize>,
    pub range: Range<u64>,
}

/// The header of a safetensors or GGUF file, for a program that fetches byte ranges, as a browser does.
///
/// ```
/// use tilemul::checkpoint::{Header, Parsed};
/// # let json = br#"{"w":{"dtype":"I8","shape":[1,2],"data_offsets":[0,2]}}"#;
/// # let file = [&(json.len() as u64).to_le_bytes()[..], json, &[3, 4]].concat();
/// # let (size, fetch) = (file.len() as u64, |range: std::ops::Range<u64>| &file[range.start as usize..range.end as usize]);
/// let mut length = 0;
/// let header = loop {
///     match Header::parse(fetch(0..length), size)? {
///         Parsed::Needs(more) => length = more,
///         Parsed::Complete(header) => break header,
///     }
/// };
/// assert_eq!(header.tensors()?[0].dims(), [1, 2]);
/// let model = header.import(header.ranges_of("w").map(|(name, range)| (name, fetch(range))), None)?;
/// assert_eq!(model.read("w")?.plane(tilemul::Plane::Codes)?, [3, 4]);
/// # Ok::<(), tilemul::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Header {
    pub(super) tensors: Vec<Located>,
    /// Present in tilemul's own files.
    manifest: Option<Manifest>,
    /// The safetensors metadata that is not the manifest.
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) gguf: GgufMetadata,
}

/// The outcome of [`Header::parse`]. It is closed on purpose: a caller has to handle each, so none will be added.
#[derive(Clone, Debug)]
pub enum Parsed {
    /// The whole header was there.
    Complete(Header),
    /// Call again with this many bytes from the start of the file.
    Needs(u64),
}

impl Header {
    /// Parses `start`, the first bytes of a file of `file_size` bytes, and checks every size against the file's.
    pub fn parse(start: &[u8], file_size: u64) -> Result<Parsed> {
        const LFS_POINTER: &[u8] = b"version https://git-lfs";
        let enough_to_tell = file_size.min(LFS_POINTER.len() as u64);
        if (start.len() as u64) < enough_to_tell {
            return Ok(Parsed::Needs(enough_to_tell));
        }
        ensure!(
            !start.starts_with(LFS_POINTER),
            InvalidFile,
            "this is a Git LFS pointer, not the weights: run `git lfs pull` in its repository"
        );
        let Some(length) = start.first_chunk().filter(|_| file_size >= 8).copied().map(u64::from_le_bytes) else {
            return Err(error!(InvalidFile, "the file is empty or truncated: it has only {file_size} bytes"));
        };
        if start.starts_with(b"GGUF") {
            return gguf::parse(start, file_size);
        }
        if length > LONGEST_HEADER && start.get(8) != Some(&b'{') {
            let is_pickle = start.starts_with(b"PK\x03\x04") || start[0] == 0x80;
            let guess = if is_pickle { ": it looks like a PyTorch file, which needs converting first" } else { "" };
            return Err(error!(InvalidFile, "this is neither a safetensors nor a GGUF file{guess}"));
        }
        ensure!(
            length <= file_size - 8,
            InvalidFile,
            "the header claims {length} bytes, but the file has only {file_size}: it is truncated or damaged"
        );
        ensure!(
            length <= LONGEST_HEADER,
            InvalidFile,
            "a header of {length} bytes is past the limit of {LONGEST_HEADER}"
        );
        match start.get(8..8 + length as usize) {
            Some(json) => parse_safetensors(json, file_size).map(Parsed::Complete),
            None => Ok(Parsed::Needs(8 + length)),
        }
    }

    pub(super) fn of_file(file: &[u8]) -> Result<Self> {
        match Self::parse(file, file.len() as u64)? {
            Parsed::Complete(header) => Ok(header),
            Parsed::Needs(length) => Err(error!(Internal, "a header asked for {length} bytes, past the file's end")),
        }
    }

    /// Checks that the tensors lie within the file, and fill its `data`.
    pub(super) fn new(
        mut tensors: Vec<Located>,
        manifest: Option<Manifest>,
        data: Range<u64>,
        alignment: u64,
    ) -> Result<Self> {
        tensors.sort_by_key(|tensor| (tensor.range.start, tensor.range.end));
        let (mut end, file_size) = (0, data.end);
        for Located { name, range, .. } in &tensors {
            ensure!(
                range.end <= file_size,
                InvalidFile,
                "the header claims that {name} ends at byte {}, but the file has only {file_size}: it is truncated",
                range.end
            );
            ensure!(range.is_empty() || range.start >= end, InvalidFile, "{name} overlaps the tensor before it");
            end = end.max(range.end);
        }
        let mut names = std::collections::HashSet::new();
        if let Some(twin) = tensors.iter().find(|tensor| !names.insert(&tensor.name)) {
            return Err(error!(InvalidFile, "there are two tensors named {:?}", twin.name));
        }
        check_leaves_no_gap(&tensors, data, alignment)?;
        Ok(Self { tensors, manifest, metadata: BTreeMap::new(), gguf: GgufMetadata::default() })
    }

    /// The file's tensors, in order of name.
    ///
    /// Other tools' safetensors are listed as stored, so that a GPTQ weight is its `qweight`, `scales` and so on.
    /// A table that decodes another tensor has no [`TensorInfo::format`], since it is no weight.
    pub fn tensors(&self) -> Result<Vec<TensorInfo>> {
        let planes = self.manifest.as_ref().map(Manifest::holders).unwrap_or_default();
        let alone = self.tensors.iter().filter(|tensor| !planes.contains(&tensor.name));
        let alone = import::describe_all(alone.collect());
        let mut all = self.manifest.iter().flat_map(Manifest::infos).chain(alone).collect::<Result<Vec<_>>>()?;
        all.sort_by(|first, second| first.name.cmp(&second.name));
        Ok(all)
    }

    /// As [`Checkpoint::gguf_metadata`], for this file.
    pub fn gguf_metadata(&self) -> impl Iterator<Item = (&str, GgufValue<'_>)> {
        self.gguf.iter()
    }

    /// Those of [`Self::ranges`] that [`Self::import`] needs for one of [`Self::tensors`], its scales included.
    pub fn ranges_of(&self, name: &str) -> impl Iterator<Item = (&str, Range<u64>)> {
        let planes = self.manifest.as_ref().and_then(|manifest| manifest.holders_of(name));
        let parts = planes.unwrap_or_else(|| import::parts_of(name, &self.tensors, self.manifest.is_none()));
        let is_part = move |tensor: &&Located| parts.contains(&tensor.name);
        self.tensors.iter().filter(is_part).map(|tensor| (tensor.name.as_str(), tensor.range.clone()))
    }

    /// Each stored tensor's name and bytes, in the file's order. A quantized weight's parts share a prefix.
    pub fn ranges(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        self.tensors.iter().map(|tensor| (tensor.name.as_str(), tensor.range.clone()))
    }

    /// A checkpoint of the [`Self::ranges`] that were fetched. `config` is as for [`Checkpoint::from_tensors`].
    pub fn import<'a, 'name, Bytes: Into<Cow<'a, [u8]>>>(
        &self,
        fetched: impl IntoIterator<Item = (&'name str, Bytes)>,
        config: Option<&str>,
    ) -> Result<Checkpoint<'a>> {
        let by_name: HashMap<_, _> = self.tensors.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let stored = |(name, bytes): (&str, Bytes)| {
            let found = by_name.get(name).ok_or_else(|| error!(InvalidInput, "there is no tensor named {name:?}"))?;
            StoredTensor::checked(name, found.storage, &found.dims, Data::Memory(bytes.into()))
        };
        let (entries, foreign) = self.apply_manifest(fetched.into_iter().map(stored).collect::<Result<_>>()?)?;
        Checkpoint::new(entries, foreign, self.metadata.clone(), self.gguf.clone(), || Settings::from_config(config))
    }

    /// Our own file gives entries. Any other gives its tensors back, for the importers.
    pub(super) fn apply_manifest<'a>(
        &self,
        tensors: Vec<StoredTensor<'a>>,
    ) -> Result<(Vec<Entry<'a>>, Vec<StoredTensor<'a>>)> {
        match &self.manifest {
            Some(manifest) => Ok((manifest.entries(tensors)?, Vec::new())),
            None => Ok((Vec::new(), tensors)),
        }
    }
}

/// Neither format has a checksum, so only a gap shows that an offset, a type, a shape or the header's length is damaged.
fn check_leaves_no_gap(sorted: &[Located], data: Range<u64>, alignment: u64) -> Result<()> {
    let (mut before, mut next) = ("the header", data.start);
    for Located { name, range, .. } in sorted.iter().filter(|tensor| !tensor.range.is_empty()) {
        ensure!(
            range.start == next,
            InvalidFile,
            "{name} starts at byte {}, but should follow {before} at byte {next}: the header is damaged",
            range.start
        );
        (before, next) = (name, range.end.checked_next_multiple_of(alignment).unwrap_or(u64::MAX));
    }
    ensure!(
        data.end <= next,
        InvalidFile,
        "{} bytes after {before} belong to no tensor: the header is damaged, or they were appended",
        data.end - next
    );
    Ok(())
}

/// A tensor in a safetensors header. The crate's own parser can't name the tensor that is at fault.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Record {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

pub(super) const METADATA_KEY: &str = "__metadata__";

/// A safetensors header, with any repeated name kept.
#[derive(Default)]
struct Listing {
    metadata: Option<BTreeMap<String, String>>,
    records: Vec<(String, Record)>,
}

impl<'de> Deserialize<'de> for Listing {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Listing {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA_KEY {
                self.metadata = map.next_value()?;
            } else {
                let record = map.next_value().map_err(|cause| serde::de::Error::custom(format!("{name}: {cause}")))?;
                self.records.push((name, record));
            }
        }
        Ok(self)
    }
}

fn parse_safetensors(json: &[u8], file_size: u64) -> Result<Header> {
    let Listing { metadata, records } = serde_json::from_slice(json)
        .map_err(|cause| error!(InvalidFile, "the safetensors header is damaged: {cause}"))?;
    let mut metadata = metadata.unwrap_or_default();
    let manifest = Manifest::parse(&metadata)?;
    metadata.retain(|key, _| !key.starts_with(KEY_PREFIX));
    let gguf = metadata.remove(gguf::CARRYING_KEY).map(|text| GgufMetadata::from_carried(&text)).transpose()?;
    let data_start = 8 + json.len() as u64;
    let locate = |(name, Record { dtype, shape, data_offsets: [start, end] }): (String, Record)| {
        let storage = Storage::named(&dtype).map_err(|error| error.context(&name))?;
        let size = storage.bytes(&shape).map_err(|error| error.context(&name))?;
        ensure!(
            end.checked_sub(start) == Some(size),
            InvalidFile,
            "{name} is {storage} {shape:?}, which is {size} bytes, but the header gives it bytes {start} to {end}"
        );
        Ok(Located {
            name,
            storage,
            dims: shape,
            range: start.saturating_add(data_start)..end.saturating_add(data_start),
        })
    };
    let tensors = records.into_iter().map(locate).collect::<Result<Vec<_>>>()?;
    if let Some(manifest) = &manifest {
        manifest.check_listed(&tensors)?;
    }
    Ok(Header { metadata, gguf: gguf.unwrap_or_default(), ..Header::new(tensors, manifest, data_start..file_size, 1)? })
}
