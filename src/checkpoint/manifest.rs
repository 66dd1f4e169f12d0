//! The safetensors metadata that makes a file one of ours.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::header::Located;
use super::import::Entry;
use super::info::{Contents, FilePlane, TensorInfo};
use super::stored::{Storage, StoredTensor};
use crate::error::{ensure, error};
use crate::{Format, Plane, Result};

pub(super) const KEY_PREFIX: &str = "tilemul.";
const VERSION_KEY: &str = "tilemul.version";
const TENSORS_KEY: &str = "tilemul.tensors";
const ROW_MAJOR: &str = "row-major";
const SWIZZLED: &str = "swizzled-128x4";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    format: String,
    shape: Vec<usize>,
    /// The name of the stored tensor that holds each plane.
    planes: BTreeMap<String, String>,
    scale_order: String,
    /// The size of a GGUF tensor that is carried as it was. Its format is then its type's name, or else number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undecoded_bytes: Option<u64>,
}

/// Describes each tensor that has a format.
#[derive(Clone, Debug, Default)]
pub(super) struct Manifest {
    tensors: BTreeMap<String, Description>,
    /// Version 2 has more formats, and [`needs_guard`] applies in it.
    is_version_2: bool,
}

/// Whether codes are not values, yet have their shape. A loader that knows no scales would take them for the weight,
/// so what has the weight's name gets another shape: in version 2 the codes, by a leading axis of 1, and in version 1,
/// which fixes their shape, the scales.
fn needs_guard(info: &TensorInfo) -> bool {
    let is_coded = info.format().is_some_and(|format| format.block().is_some() || format.element().bits() < 8);
    is_coded && info.file_planes()[0].dims == info.dims
}

/// Whether the scales can take the weight's name, and so guard it.
#[cfg(not(target_family = "wasm"))]
fn has_scales_as_guard(info: &TensorInfo) -> bool {
    needs_guard(info) && info.file_planes().get(1).is_some_and(|scales| scales.dims != info.dims)
}

fn file_planes(info: &TensorInfo, is_guarded: bool) -> Vec<FilePlane> {
    let mut planes = info.file_planes();
    if is_guarded && needs_guard(info) {
        planes[0].dims.insert(0, 1);
    }
    planes
}

impl Manifest {
    /// None for a file that is not ours.
    pub fn parse(metadata: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let mut keys = metadata.keys().filter(|key| key.starts_with(KEY_PREFIX));
        let Some(version) = metadata.get(VERSION_KEY) else {
            ensure!(keys.next().is_none(), InvalidFile, "the metadata lacks {VERSION_KEY}");
            return Ok(None);
        };
        ensure!(
            version == "1" || version == "2",
            Unsupported,
            "the file has tilemul format version {version}, but this release reads 1 and 2: upgrade tilemul"
        );
        if let Some(key) = keys.find(|key| ![VERSION_KEY, TENSORS_KEY].contains(&key.as_str())) {
            return Err(error!(Unsupported, "the metadata has the unknown field {key:?}"));
        }
        let json = metadata.get(TENSORS_KEY).ok_or_else(|| error!(InvalidFile, "the metadata lacks {TENSORS_KEY}"))?;
        let tensors = serde_json::from_str(json).map_err(|cause| error!(InvalidFile, "{TENSORS_KEY}: {cause}"))?;
        Ok(Some(Self { tensors, is_version_2: version == "2" }))
    }

    /// Checks that the file holds every plane.
    pub fn check_listed(&self, tensors: &[Located]) -> Result<()> {
        let stored: HashSet<_> = tensors.iter().map(|tensor| &tensor.name).collect();
        for (name, description) in &self.tensors {
            ensure!(!description.planes.is_empty(), InvalidFile, "{name} has no planes");
            for (key, holder) in &description.planes {
                ensure!(stored.contains(holder), InvalidFile, "{name} lacks its {key:?} plane, the tensor {holder}");
            }
        }
        Ok(())
    }

    pub fn infos(&self) -> impl Iterator<Item = Result<TensorInfo>> {
        self.tensors.iter().map(|(name, description)| description.info(name).map_err(|error| error.context(name)))
    }

    /// The stored tensors that hold the planes of `name`, if it is described.
    pub fn holders_of(&self, name: &str) -> Option<HashSet<&String>> {
        Some(self.tensors.get(name)?.planes.values().collect())
    }

    /// The stored tensors that hold any plane.
    pub fn holders(&self) -> HashSet<&String> {
        self.tensors.values().flat_map(|description| description.planes.values()).collect()
    }

    /// Gathers `tensors`, which may be only some of the file's, into entries.
    pub fn entries<'a>(&self, tensors: Vec<StoredTensor<'a>>) -> Result<Vec<Entry<'a>>> {
        let holders = self.holders();
        let (planes, others): (Vec<_>, Vec<_>) = tensors.into_iter().partition(|tensor| holders.contains(&tensor.name));
        let planes: BTreeMap<_, _> = planes.iter().map(|tensor| (&tensor.name, tensor)).collect();
        let mut entries = others.into_iter().map(Entry::plain).collect::<Result<Vec<_>>>()?;
        for (name, description) in &self.tensors {
            if description.planes.values().any(|holder| planes.contains_key(holder)) {
                entries.push(description.entry(name, &planes, self.is_version_2).map_err(|error| error.context(name))?);
            }
        }
        Ok(entries)
    }

    /// A manifest that awaits `tensors`, of the lowest version that serves.
    #[cfg(not(target_family = "wasm"))]
    pub fn for_tensors(tensors: &[TensorInfo], are_weights: bool) -> Self {
        let is_new =
            |info: &TensorInfo| info.is_undecoded() || info.format().is_some_and(|format| !format.is_in_version_1());
        let lacks_guard = are_weights && tensors.iter().any(needs_guard) && !tensors.iter().any(has_scales_as_guard);
        Self { is_version_2: lacks_guard || tensors.iter().any(is_new), ..Self::default() }
    }

    /// The plane that is stored under the tensor's own name.
    #[cfg(not(target_family = "wasm"))]
    pub fn namesake(&self, info: &TensorInfo, is_weight: bool) -> Plane {
        if is_weight && !self.is_version_2 && has_scales_as_guard(info) { Plane::Scale } else { Plane::Codes }
    }

    /// The planes of `info` as this file holds them, codes first.
    #[cfg(not(target_family = "wasm"))]
    pub fn planes_of(&self, info: &TensorInfo) -> Vec<FilePlane> {
        file_planes(info, self.is_version_2)
    }

    /// `holders` name the tensors that store `info`'s planes.
    #[cfg(not(target_family = "wasm"))]
    pub fn add(&mut self, info: &TensorInfo, holders: &[(Plane, String)]) {
        let (format, undecoded_bytes) = match info.contents {
            Contents::Matrix { format, .. } if !Format::INDICES.contains(&format) => (format.to_string(), None),
            Contents::Undecoded(Storage::Unknown { number, .. }, bytes) => (number.to_string(), Some(bytes)),
            Contents::Undecoded(storage, bytes) => (storage.to_string(), Some(bytes)),
            _ => return,
        };
        let planes = holders.iter().map(|(plane, holder)| (plane.name().into(), holder.clone())).collect();
        let (shape, scale_order) =
            (info.dims.clone(), if info.swizzle.is_some() { SWIZZLED } else { ROW_MAJOR }.into());
        self.tensors.insert(info.name.clone(), Description { format, shape, planes, scale_order, undecoded_bytes });
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn metadata(&self) -> serde_json::Value {
        let version = if self.is_version_2 { "2" } else { "1" };
        // transformers refuses a file whose metadata has no "format".
        serde_json::json!({ "format": "pt", VERSION_KEY: version, TENSORS_KEY: serde_json::json!(self.tensors).to_string() })
    }
}

impl Description {
    fn info(&self, name: &str) -> Result<TensorInfo> {
        if let Some(bytes) = self.undecoded_bytes {
            let unknown = self.format.parse().map(|number| Storage::Unknown { number, bytes });
            let storage = unknown.or_else(|_| Storage::named(&self.format))?;
            let plain = TensorInfo::new(name, Format::F32, &self.shape)?;
            return Ok(TensorInfo { contents: Contents::Undecoded(storage, bytes), ..plain });
        }
        let permuted = self.planes.contains_key(Plane::Perm.name());
        let format: Format = self.format.parse()?;
        let info = TensorInfo::new(name, format, &self.shape)?.permuted_if(permuted && format.scaling.is_some());
        match self.scale_order.as_str() {
            ROW_MAJOR => Ok(info),
            SWIZZLED => info.with_swizzled_scales(),
            other => Err(error!(Unsupported, "the scale order {other:?} is unknown")),
        }
    }

    fn entry<'a>(
        &self,
        name: &str,
        stored: &BTreeMap<&String, &StoredTensor<'a>>,
        is_guarded: bool,
    ) -> Result<Entry<'a>> {
        let info = self.info(name)?;
        let needed = file_planes(&info, is_guarded);
        if let Some(key) = self.planes.keys().find(|key| needed.iter().all(|known| known.plane.name() != *key)) {
            return Err(error!(Unsupported, "the plane {key:?} is unknown to {}", self.format));
        }
        let find = |FilePlane { plane, storage, dims }| {
            let key = plane.name();
            let tensor = self.planes.get(key).and_then(|holder| stored.get(holder));
            let tensor = tensor.ok_or_else(|| error!(InvalidFile, "the {key:?} plane is missing"))?;
            tensor.expect(storage, &dims)?;
            Ok((plane, (*tensor).clone()))
        };
        let mut planes = needed.into_iter().map(find).collect::<Result<Vec<_>>>()?;
        if info.is_undecoded() {
            Ok(Entry::undecoded(info, planes.remove(0).1))
        } else {
            Entry::of_planes(info, planes)
        }
    }
}
