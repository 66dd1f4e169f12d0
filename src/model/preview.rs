//! Refusing a model on the hub before its weights are downloaded.

use super::config::Config;
use super::inventory::Inventory;
use super::options::ModelOptions;
use super::source::Files;
use super::tokenizer::Tokenizer;
use crate::checkpoint::Preview;
use crate::{Device, Result};

/// What a [`Source`](super::Source) would tell, as far as a [`Preview`] does. It can't be loaded.
///
/// Making one refuses an unknown architecture and a setting that would change the maths.
pub struct Outline<'a> {
    files: Files<'a>,
    config: Config,
    stored_bytes: u64,
}

impl<'a> Outline<'a> {
    /// Reads the config.
    pub async fn new(preview: &'a Preview) -> Result<Self> {
        let files = Files::Whole(preview.headers());
        let config = files.config().await?;
        if files.architecture().is_some() {
            Inventory::new(files.headers(), &config, true)?;
        }
        Ok(Self { files, config, stored_bytes: preview.bytes() })
    }

    /// The most tokens that the model was trained to see at once.
    pub fn context(&self) -> usize {
        self.config.context
    }

    /// As [`Tokenizer::read`].
    pub async fn tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::of(&self.files, self.config.vocabulary).await
    }

    /// Refuses a model that would not fit on `device`.
    pub async fn check_room(&self, device: &Device, options: ModelOptions) -> Result<()> {
        let Config { width, mlp_width, ref layers, .. } = self.config;
        let [queries, keys, _] = self.config.qkv_widths().map(|rows| rows as f64);
        let mlps =
            layers.iter().map(|layer| layer.experts.map_or(mlp_width as f64, |it| it.count as f64 * it.width as f64));
        let linear_values = mlps.map(|rows| 2.0 * (queries + keys) + 3.0 * rows).sum::<f64>() * width as f64;
        let converted = options.format.map(|format| linear_values * format.bits_per_weight([width, width]) / 8.0);
        drop(options.hold(device, &self.config, converted.unwrap_or(self.stored_bytes as f64)).await?);
        device.synchronize_async().await
    }
}

impl std::fmt::Debug for Outline<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the outline of a {:?} model", self.config.family)
    }
}
