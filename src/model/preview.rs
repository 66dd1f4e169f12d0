//! Refusing a model on the hub before its weights are downloaded.

use super::config::Config;
use super::inventory::Inventory;
use super::options::ModelOptions;
use super::source::architecture;
use crate::checkpoint::Preview;
use crate::{Device, Result};

impl ModelOptions {
    /// Refuses a model whose architecture or settings are not supported, or that would not fit on `device` as stored.
    ///
    /// One that passes may still be refused once its files are there.
    pub async fn check_preview(self, device: &Device, preview: &Preview) -> Result<()> {
        let json = preview.config().and_then(|text| serde_json::from_str(text).ok());
        let config = match (preview.gguf().and_then(|file| Some((file, architecture(file)?))), json) {
            (Some((file, architecture)), _) => {
                let config = Config::from_gguf(file, &architecture)?;
                Inventory::new(file, &config, true)?;
                config
            }
            (None, Some(json)) => Config::from_transformers(json)?,
            (None, None) => return Ok(()),
        };
        let weight_bytes = if self.format.is_some() { 0.0 } else { preview.bytes() as f64 };
        self.check_room(device, &config, weight_bytes).await
    }
}
