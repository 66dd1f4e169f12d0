//! Keys and values that are each taken once, so that those which nothing took can be refused.

use std::num::NonZeroU32;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::MOST_LAYERS;
use crate::error::{ensure, error};
use crate::{Error, Result};

/// Files also keep notes of training and of tools, under any name. A key with one of these words is no such note.
const WORDS_OF_MATHS: &str = "act activation alibi attention attn bias causal clamp clip embedding expert experts gate \
    gating layernorm logit logits moe mrope multiplier mup norm qk qkv residual rope rotary scalar scale scaling sinks \
    sliding softcap softcapping swiglu window";
/// Unless it has one of these too.
const WORDS_OF_NOTES: &str = "dropout finetuned flash implementation loss pdrop";

pub(super) struct Settings {
    /// What errors put before a key.
    prefix: String,
    values: Map<String, Value>,
}

impl Settings {
    pub fn new(prefix: String, values: Map<String, Value>) -> Self {
        Self { prefix, values }
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Null counts as absent.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.values.remove(key).unwrap_or_default();
        serde_json::from_value(value).map_err(|cause| error!(InvalidFile, "{}{key} has an {cause}", self.prefix))
    }

    pub fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn take_size(&mut self, key: &str) -> Result<Option<usize>> {
        Ok(self.take::<NonZeroU32>(key)?.map(|size| size.get() as usize))
    }

    pub fn size(&mut self, key: &str) -> Result<usize> {
        self.take_size(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn layer_count(&mut self, key: &str) -> Result<usize> {
        let count = self.size(key)?;
        ensure!(count <= MOST_LAYERS, Unsupported, "{}{key} is {count}, past the limit of {MOST_LAYERS}", self.prefix);
        Ok(count)
    }

    /// A list with a value for each of `count` layers.
    pub fn by_layer<T: DeserializeOwned>(&mut self, key: &str, count: usize) -> Result<Option<Vec<T>>> {
        let list: Option<Vec<T>> = self.take(key)?;
        let given = list.as_ref().map_or(count, Vec::len);
        ensure!(given >= count, InvalidFile, "{}{key} has {given} values for {count} layers", self.prefix);
        Ok(list)
    }

    pub fn nested(&mut self, key: &str) -> Result<Option<Self>> {
        Ok(self.take(key)?.map(|values| Self::new(format!("{}{key}.", self.prefix), values)))
    }

    /// For a key of which one value is supported.
    pub fn expect(&mut self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let supported = supported.into();
        let differs = |value: &Value| value.as_f64().map_or(*value != supported, |it| Some(it) != supported.as_f64());
        self.take::<Value>(key)?.filter(differs).map_or(Ok(()), |value| Err(self.unsupported(key, value)))
    }

    pub fn ignore(&mut self, keys: &[&str]) {
        self.values.retain(|key, _| !keys.contains(&key.as_str()));
    }

    pub fn unsupported(&self, key: &str, value: impl Into<Value>) -> Error {
        let (prefix, value) = (&self.prefix, value.into());
        error!(Unsupported, "{prefix}{key} is {value}, which changes the model's maths and is not supported")
    }

    fn missing(&self, key: &str) -> Error {
        error!(InvalidFile, "{}{key} is missing", self.prefix)
    }

    /// Refuses any key that is left, is turned on, and may change the maths.
    pub fn finish(self) -> Result<()> {
        let off = [Value::Null, json!(false), json!(0), json!(0.0), json!([]), json!({})];
        let is_maths = |key: &str| {
            let name = format!("{}{key}", self.prefix).to_lowercase();
            let has_any = |list: &str| name.split([' ', '.', '_']).any(|word| list.split(' ').any(|it| it == word));
            has_any(WORDS_OF_MATHS) && !has_any(WORDS_OF_NOTES)
        };
        let unknown = self.values.iter().find(|(key, value)| !off.contains(value) && is_maths(key));
        unknown.map_or(Ok(()), |(key, value)| Err(self.unsupported(key, value.clone())))
    }
}
