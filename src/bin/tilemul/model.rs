//! What the commands read: models, and single tensors of them.

use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tilemul::{Checkpoint, Device, Tensor, TensorInfo};

use crate::Outcome;

/// A bar shows only on a terminal, and is gone once dropped.
fn progress_bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

pub fn counting_bar(steps: u64) -> ProgressBar {
    progress_bar(steps, "{bar:30} {percent}% {wide_msg}")
}

/// Calls `visit` on each tensor, under a progress bar. An error gets the tensor's name.
pub fn for_each_tensor(model: &Checkpoint, mut visit: impl FnMut(&TensorInfo) -> Outcome) -> Outcome {
    let bar = counting_bar(model.tensors().map(TensorInfo::bytes).sum());
    for info in model.tensors() {
        let name = printable(info.name());
        bar.set_message(name.clone());
        visit(info).map_err(|error| {
            if error.to_string().starts_with(&name) { error } else { format!("{name}: {error}").into() }
        })?;
        bar.inc(info.bytes());
    }
    Ok(())
}

/// A name from a file, with any control character escaped so that it can't steer the terminal.
pub fn printable(name: &str) -> String {
    name.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

/// A file, a folder or a hub id.
#[cfg(feature = "hub")]
pub fn open(model: &Path) -> tilemul::Result<Checkpoint<'static>> {
    let mut bar = None;
    Checkpoint::open_or_download(model, |download| {
        let bar =
            bar.get_or_insert_with(|| progress_bar(0, "{bar:30} {decimal_bytes}/{decimal_total_bytes} {wide_msg}"));
        bar.set_message(format!("downloading {}", printable(download.file())));
        bar.set_length(download.size().unwrap_or(download.received()));
        bar.set_position(download.received());
    })
}

/// A file or a folder.
#[cfg(not(feature = "hub"))]
pub fn open(model: &Path) -> tilemul::Result<Checkpoint<'static>> {
    Checkpoint::open(model)
}

/// One tensor, named as `FILE` or `FILE:TENSOR`.
pub struct Operand {
    model: Checkpoint<'static>,
    pub info: TensorInfo,
}

impl Operand {
    pub fn open(text: &Path) -> Outcome<Self> {
        let (path, name) = split_operand(text);
        let model = open(&path)?;
        let mut matching = model.tensors().filter(|info| name.is_none_or(|name| info.name() == name));
        if let (Some(info), None) = (matching.next().cloned(), matching.next()) {
            drop(matching);
            return Ok(Self { model, info });
        }
        let (path, count) = (path.display(), model.tensors().len());
        let mut names: Vec<String> = model.tensors().take(8).map(|info| printable(info.name())).collect();
        if count > names.len() {
            names.push(format!("and {} more, which `tilemul inspect` lists", count - names.len()));
        }
        let names = names.join(", ");
        Err(match name {
            _ if count == 0 => format!("{path} holds no tensors"),
            Some(name) => format!("{path} has no tensor named {name:?}: it holds {names}"),
            None => format!("{path} holds {count} tensors, so name one as {path}:TENSOR. They are {names}"),
        }
        .into())
    }

    pub fn upload(&self, device: &Device) -> tilemul::Result<Tensor> {
        device.upload_planes(&self.model.read(self.info.name())?)
    }
}

/// Paths and tensors can both have colons in their names. The longest path that exists wins.
fn split_operand(operand: &Path) -> (PathBuf, Option<&str>) {
    let Some(text) = operand.to_str().filter(|_| !operand.exists()) else { return (operand.into(), None) };
    let mut splits = text.rmatch_indices(':').map(|(colon, _)| (Path::new(&text[..colon]), &text[colon + 1..]));
    let found = splits.clone().find(|(path, _)| path.exists()).or(splits.next());
    found.map_or((operand.into(), None), |(path, name)| (path.into(), Some(name)))
}

/// What a tensor is to a model, as far as its name, shape and type tell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A float matrix that a layer multiplies by, or a stack of them.
    Matrix,
    Quantized,
    Embedding,
    /// It picks experts, so a small error changes which run.
    Router,
    Vector,
    Other,
}

impl Role {
    pub fn of(info: &TensorInfo) -> Self {
        let name = info.name().to_lowercase();
        let parts: Vec<&str> = name.split(['.', '/']).collect();
        let is_within = |modules: &[&str]| parts.iter().any(|part| modules.contains(part));
        let is_expert = name.contains("experts.");
        match info.format() {
            _ if info.dims().len() < 2 || name.ends_with("bias") => Self::Vector,
            _ if name.contains("embed") || name.contains("embd") || is_within(&["wte", "wpe", "emb"]) => {
                Self::Embedding
            }
            _ if ["shared.weight", "relative_attention_bias.weight"].iter().any(|end| name.ends_with(end)) => {
                Self::Embedding
            }
            _ if name.contains("router") || name.contains("ffn_gate_inp") || is_within(&["shared_expert_gate"]) => {
                Self::Router
            }
            _ if parts.len() > 2 && is_within(&["gate"]) && !is_expert => Self::Router,
            Some(format) if format.block().is_some() => Self::Quantized,
            Some(format) if format.is_plain_float() && info.dims().len() <= 3 => Self::Matrix,
            _ => Self::Other,
        }
    }
}
