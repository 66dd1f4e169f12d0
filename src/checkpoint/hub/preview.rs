//! What can be known of a model on the hub before its weights are downloaded.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use super::cache::Cache;
use super::client::Client;
use super::{Model, environment, hub_id};
use crate::checkpoint::layout::ends_with;
use crate::checkpoint::settings::CONFIG;
use crate::checkpoint::{RangedCheckpoint, StoredTensor};
use crate::error::error;
use crate::{Checkpoint, Result};

/// Enough of a model on the hub to tell whether it is worth downloading.
#[derive(Debug)]
pub struct Preview {
    bytes: u64,
    headers: Checkpoint<'static>,
}

impl Preview {
    /// None if [`Checkpoint::open_or_download`] has nothing to download for `model`, or has a failure to report.
    pub fn of(model: impl AsRef<Path>) -> Option<Self> {
        let id = hub_id(model.as_ref())?;
        let model = Model { id: &id, cache: Cache::new(environment::cache().ok()?, &id) };
        model.cached().is_err().then(|| model.preview().ok())?
    }

    /// The size of its files of weights.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The headers of its GGUF files, or else no tensor. Its [folder](Checkpoint::folder) has the config and the tokenizer.
    pub fn headers(&self) -> &Checkpoint<'static> {
        &self.headers
    }
}

fn is_weights(file: &str) -> bool {
    ends_with(file, ".safetensors") || ends_with(file, ".gguf")
}

fn describes_model(name: &str) -> bool {
    [CONFIG, "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"].contains(&name)
}

impl Model<'_> {
    fn preview(&self) -> Result<Preview> {
        let client = Client::new(&self.id.repository)?;
        let listing = client.listing(&self.id.revision, false)?;
        let (commit, mut weights) = (&listing.commit, Vec::new());
        self.cache.keep_listing(&listing)?;
        let provide = |file: &str| match is_weights(file) {
            true => client.blob(commit, file).map(|blob| weights.push((file.to_owned(), blob.size))),
            false => self.download_file(&client, commit, file, &mut |_| {}),
        };
        self.for_each_file(&listing, describes_model, provide)?;
        let bytes = weights.iter().fold(0, |bytes: u64, (_, size)| bytes.saturating_add(*size));
        if !weights.iter().all(|(file, _)| ends_with(file, ".gguf")) {
            let empty = Checkpoint::from_tensors(Vec::<StoredTensor>::new(), None)?;
            return Ok(Preview { bytes, headers: Checkpoint { folder: Some(self.path(commit)), ..empty } });
        }

        let fetch = async |file: usize, range: Range<u64>| -> Result<Vec<u8>> {
            let ((body, start), mut part) = (client.read(commit, &weights[file].0, range.start)?, Vec::new());
            if start == range.start {
                body.take(range.end - start).read_to_end(&mut part).map_err(|cause| error!(Io, "{cause}"))?;
            }
            Ok(part)
        };
        let files = Vec::from_iter(weights.iter().map(|(file, size)| (file.as_str(), *size)));
        Ok(Preview { bytes, headers: pollster::block_on(RangedCheckpoint::open(&files, fetch))?.model })
    }
}
