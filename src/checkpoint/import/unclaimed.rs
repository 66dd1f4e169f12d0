//! The tensors that no importer took. They are read as plain values, so none of them may be codes.

use std::collections::HashMap;

use safetensors::Dtype;

use super::{Entry, Method, Source, Unclaimed};
use crate::checkpoint::stored::{Storage, StoredTensor};
use crate::error::{ensure, error};
use crate::{Error, Result};

/// A word with one of these in it names a scale, a zero point or a table of values.
const DECODING_MARKS: [&str; 8] = ["scale", "scaling", "zero", "absmax", "amax", "scb", "quant", "codebook"];
/// Words that don't tell whose scale it is.
const FILLERS: [&str; 10] = ["weight", "kernel", "q", "codes", "int8", "fp8", "inv", "point", "factor", "map"];
/// Parameters that a model learns, and that decode nothing.
const LEARNED_SCALES: [&str; 2] = ["layer_scale", "logit_scale"];
/// Words for what a layer takes and gives, whose scales leave its weight alone.
const ACTIVATIONS: [&str; 9] = ["input", "output", "act", "activation", "q", "k", "v", "kv", "prob"];
/// Tables that models keep as integers.
const BUFFERS: [&str; 5] = ["mask", "bias", "index", "indices", "ids"];
/// What bitsandbytes puts after a weight's name. It can store codes in any type, floats included.
const BITSANDBYTES_PARTS: [&str; 2] = ["absmax", "quant_map"];

/// A name's module, and the last part of it.
fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

fn words(part: &str) -> impl Iterator<Item = String> {
    part.split('_').filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn is_decoding_word(word: &str) -> bool {
    DECODING_MARKS.iter().any(|mark| word.contains(mark))
}

/// What the names of codes and of their scale share: `up` for `up_weight` and `scale_up`, and nothing for `weight`.
fn subject(part: &str) -> Vec<String> {
    words(part).filter(|word| !is_decoding_word(word) && !FILLERS.contains(&word.as_str())).collect()
}

fn is_scale(name: &str) -> bool {
    let (_, part) = split(name);
    let is_learned = LEARNED_SCALES.iter().any(|learned| part.contains(learned));
    // `w_quantized` is codes.
    !is_learned && words(part).any(|word| is_decoding_word(&word) && !["quant", "quantized"].contains(&word.as_str()))
}

fn is_buffer(name: &str) -> bool {
    words(split(name).1).any(|word| BUFFERS.contains(&word.as_str()))
}

/// Whether a tensor of this type and shape may hold codes, which would be wrong to read as values.
pub(super) fn may_be_codes(storage: Storage, dims: &[usize]) -> bool {
    use Dtype::{BF16, BOOL, F16, F32, F64, I64};
    matches!(storage, Storage::Scalars(dtype) if ![F32, F16, BF16, BOOL, F64, I64].contains(&dtype)) && dims.len() >= 2
}

/// The tensors whose names say that they decode another.
#[derive(Default)]
pub(in crate::checkpoint) struct Scales<'a> {
    by_subject: HashMap<(&'a str, Vec<String>), &'a str>,
    by_module: HashMap<&'a str, &'a str>,
    of_bitsandbytes: HashMap<&'a str, &'a str>,
}

impl<'a> Scales<'a> {
    pub fn among(names: impl Iterator<Item = &'a String>) -> Self {
        let mut scales = Self::default();
        for name in names {
            let (module, part) = split(name);
            if BITSANDBYTES_PARTS.contains(&part) {
                scales.of_bitsandbytes.insert(module, name);
            }
            if is_scale(name) {
                scales.by_subject.insert((module, subject(part)), name);
                scales.by_module.insert(module, name);
            }
        }
        scales
    }

    /// One that shows this tensor to be codes.
    pub fn of(&self, name: &str, storage: Storage, dims: &[usize]) -> Option<&'a str> {
        if !may_be_codes(storage, dims) || is_scale(name) || is_buffer(name) {
            return self.of_bitsandbytes.get(name).copied();
        }
        let (module, part) = split(name);
        let about = |subject| self.by_subject.get(&(module, subject)).copied();
        let under = |module| self.by_module.get(module).copied();
        // A layer's one weight owns every scale in the layer.
        let in_layer = || under(module).filter(|_| subject(part).is_empty());
        under(name).or_else(|| about(subject(part))).or_else(|| about(Vec::new())).or_else(in_layer)
    }
}

/// An entry for each of `pool`, if it can be read as it is beside the `imported` weights.
pub(super) fn entries<'a>(
    pool: Unclaimed<'a>,
    imported: &[Entry],
    method: Method,
    stores_codes: bool,
) -> Result<Vec<Entry<'a>>> {
    let scales = Scales::among(pool.keys());
    let check = |tensor: &StoredTensor| {
        let mut deferred = None;
        if let Some(scale) = scales.of(&tensor.name, tensor.storage, &tensor.dims) {
            let is_bitsandbytes = BITSANDBYTES_PARTS.contains(&split(scale).1) || scale.ends_with("SCB");
            let scheme = if is_bitsandbytes { "the scheme \"bitsandbytes\", which" } else { "a scheme that" };
            let refusal = error!(Unsupported, "{tensor:?} and {scale} are quantized in {scheme} is not supported");
            // Listed under a format, codes would pass for values. As U8 they can't, so the rest of the file stays open.
            if tensor.storage.element().is_some() {
                return Err(refusal);
            }
            deferred = Some(refusal);
        }
        check_needs_no_scale(tensor, method)?;
        if stores_codes {
            check_is_not_widened(tensor, &pool)?;
        }
        check_is_no_orphan(tensor, imported)?;
        Ok(deferred)
    };
    let refusals = pool.values().map(check).collect::<Result<Vec<_>>>()?;
    let entry = |(tensor, refusal): (_, Option<Error>)| {
        let Entry { info, source } = Entry::plain(tensor)?;
        Ok(Entry { info, source: refusal.map_or(source, Source::Refused) })
    };
    pool.into_values().zip(refusals).map(entry).collect()
}

/// In a model that says it is quantized, narrow values are codes, even if their scale is in a file that is not open.
fn check_needs_no_scale(tensor: &StoredTensor, method: Method) -> Result<()> {
    let name = &tensor.name;
    if method != Method::Unstated && may_be_codes(tensor.storage, &tensor.dims) {
        let is_narrow = matches!(tensor.storage, Storage::Scalars(dtype) if dtype.bitsize() <= 8);
        let is_codes = name.ends_with("weight") || (is_narrow && !is_scale(name) && !is_buffer(name));
        ensure!(
            !is_codes,
            InvalidFile,
            "{tensor:?} is in a quantized model, but its scale is missing: there is no {name}_scale or {name}_scale_inv"
        );
    }
    Ok(())
}

/// Floats beside a weight's scale are either its values, or its codes in a wider type.
fn check_is_not_widened(tensor: &StoredTensor, pool: &Unclaimed) -> Result<()> {
    let name = &tensor.name;
    let suffixes = ["_scale_inv"].into_iter().chain(name.ends_with("weight").then_some("_scale"));
    for scale in suffixes.map(|suffix| format!("{name}{suffix}")) {
        let is_scaled = pool.contains_key(&scale);
        ensure!(!is_scaled, Unsupported, "{tensor:?} is not fp8 or int8, so {scale} may or may not have been applied");
    }
    Ok(())
}

/// A part that is left over either lost its weight, or would have changed how the weight decodes.
fn check_is_no_orphan(tensor: &StoredTensor, entries: &[Entry]) -> Result<()> {
    let (module, part) = split(&tensor.name);
    ensure!(part != "qzeros", InvalidFile, "{tensor:?} has no qweight: a shard may be missing");
    let is_for_activations = words(part).any(|word| ACTIVATIONS.contains(&word.as_str()));
    let alters_weight = part.starts_with("weight_") || part == "g_idx" || (is_scale(part) && !is_for_activations);
    let is_imported = |name: &str| entries.iter().any(|entry| entry.info.name == name);
    let is_under_weight = module.ends_with("weight") && is_imported(module);
    let prefix = &tensor.name[..tensor.name.len() - part.len()];
    let is_beside_weight = alters_weight && is_imported(&format!("{prefix}weight"));
    let is_harmless = !is_under_weight && !is_beside_weight;
    ensure!(is_harmless, Unsupported, "{tensor:?} belongs to a quantization scheme that is not supported");
    Ok(())
}
