//! Headers: read in byte ranges, and damaged in every way.

use std::fs;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tilemul::checkpoint::{Header, Parsed};
use tilemul::{Checkpoint, Result};

use crate::support::{Stored, assert_refused, data, samples, serialize};

/// Each sample's weights and config, and one of our own files.
static FILES: LazyLock<Vec<(Vec<u8>, Option<String>)>> = LazyLock::new(|| {
    let load = |folder: std::path::PathBuf| {
        let weights = fs::read(folder.join("model.safetensors")).or_else(|_| fs::read(folder.join("model.gguf")));
        (weights.unwrap(), fs::read_to_string(folder.join("config.json")).ok())
    };
    samples().into_iter().map(load).chain([(fs::read(data("version1/formats.safetensors")).unwrap(), None)]).collect()
});

/// Parses as a browser does, from as few bytes as the parser asks for.
fn parse_in_ranges(file: &[u8]) -> Result<Header> {
    let mut length = 0;
    loop {
        match Header::parse(&file[..length], file.len() as u64)? {
            Parsed::Complete(header) => return Ok(header),
            Parsed::Needs(more) => {
                assert!((length + 1..=file.len()).contains(&(more as usize)));
                length = more as usize;
            }
        }
    }
}

fn header_length(file: &[u8]) -> usize {
    parse_in_ranges(file).unwrap().ranges().next().unwrap().1.start as usize
}

/// Any of this may fail, but none of it may panic.
fn read_everything(file: &[u8], config: Option<&str>) -> Result<()> {
    parse_in_ranges(file)?.tensors()?;
    let model = Checkpoint::from_bytes(file, config)?;
    for info in model.tensors() {
        assert!(info.bytes() <= 4 * file.len() as u64, "{info:?} is larger than its file can justify");
        let _ = (info.count(), model.read(info.name()));
    }
    Ok(())
}

#[test]
fn one_tensor_is_read_from_its_own_ranges() -> Result<()> {
    for name in ["version1/formats.safetensors", "imports/gguf/model.gguf", "imports/gguf.expected.safetensors"] {
        let file = fs::read(data(name)).unwrap();
        let (header, whole) = (parse_in_ranges(&file)?, Checkpoint::open(data(name))?);
        assert!(header.tensors()?.iter().eq(whole.tensors()));
        for name in whole.tensors().map(|info| info.name()) {
            let parts =
                header.ranges_of(name).map(|(name, range)| (name, &file[range.start as usize..range.end as usize]));
            let alone = header.import(parts, None)?;
            assert_eq!((alone.tensors().len(), alone.read(name)?), (1, whole.read(name)?));
        }
    }
    Ok(())
}

/// The JSON ends in spaces, so it still parses, and every tensor would start a byte early.
#[test]
fn a_safetensors_header_that_is_too_short_is_refused() {
    let mut file = serialize(&[Stored::floats("w", &[2], &[1.0, 2.0])]);
    assert_eq!(file[header_length(&file) - 1], b' ');
    file[0] -= 1;
    assert_refused(Checkpoint::from_bytes(&file, None), &["after w", "damaged"]);
}

fn extreme() -> impl Strategy<Value = u64> {
    prop_oneof![
        0..300u64,
        (0..64u32, -1..=1i64).prop_map(|(power, near)| (1u64 << power).wrapping_add_signed(near)),
        Just(u64::MAX)
    ]
}

/// Replaces one run of digits.
fn with_number(text: &str, which: Index, number: u64) -> String {
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let starts: Vec<usize> = (1..text.len()).filter(|&at| is_digit(at) && !is_digit(at - 1)).collect();
    if starts.is_empty() {
        return text.into();
    }
    let (before, after) = text.split_at(*which.get(&starts));
    format!("{before}{number}{}", after.trim_start_matches(|letter: char| letter.is_ascii_digit()))
}

/// A safetensors file with its JSON changed. A GGUF file stays as it is.
fn with_json(file: &[u8], change: impl FnOnce(&str) -> String) -> Vec<u8> {
    if file.starts_with(b"GGUF") {
        return file.into();
    }
    let (json, data) = file[8..].split_at(header_length(file) - 8);
    let json = change(str::from_utf8(json).unwrap());
    [&(json.len() as u64).to_le_bytes(), json.as_bytes(), data].concat()
}

fn seeded() -> ProptestConfig {
    let cases = if std::env::var_os("TILEMUL_FULL").is_some() { 100_000 } else { 3000 };
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_truncated_file_is_refused(which: Index, end: Index, is_in_header: bool) {
        let (file, config) = which.get(&FILES);
        let data_end = parse_in_ranges(file)?.ranges().last().unwrap().1.end as usize;
        let end = end.index(if is_in_header { header_length(file) } else { data_end });
        prop_assert!(read_everything(&file[..end], config.as_deref()).is_err());
    }

    #[test]
    fn changed_bytes_cause_no_panic(which: Index, changes in prop::collection::vec((any::<Index>(), extreme(), 1..=8usize), 1..4)) {
        let (mut file, config) = which.get(&FILES).clone();
        let length = header_length(&file);
        for (at, number, width) in changes {
            file[at.index(length)..][..width].copy_from_slice(&number.to_le_bytes()[..width]);
        }
        let _ = read_everything(&file, config.as_deref());
    }

    #[test]
    fn changed_numbers_cause_no_panic(which: Index, place: Index, number in extreme()) {
        let (file, config) = which.get(&FILES);
        let _ = read_everything(&with_json(file, |json| with_number(json, place, number)), config.as_deref());
        let _ = read_everything(file, config.as_ref().map(|config| with_number(config, place, number)).as_deref());
    }

    /// The sizes still add up, so this gets past the header to the importers.
    #[test]
    fn reshaped_tensors_cause_no_panic(which: Index, tensor: Index, dtype: Index, mut axes in prop::collection::vec(extreme(), 0..3)) {
        let (file, config) = which.get(&FILES);
        let reshaped = with_json(file, |json| {
            let mut header: serde_json::Map<String, Value> = serde_json::from_str(json).unwrap();
            let mut records: Vec<_> = header.values_mut().filter(|record| record.get("dtype").is_some()).collect();
            let record = tensor.get_mut(&mut records);
            let &(dtype, width) = dtype.get(&[("U8", 1), ("I8", 1), ("F8_E4M3", 1), ("F16", 2), ("I32", 4), ("F32", 4), ("I64", 8)]);
            let [start, end] = [0, 1].map(|side| record["data_offsets"][side].as_u64().unwrap());
            let outer = axes.iter().fold(width, |bytes: u64, &axis| bytes.saturating_mul(axis));
            axes.push((end - start) / outer.max(1));
            record["data_offsets"][1] = (start + outer * axes[axes.len() - 1]).into();
            (record["dtype"], record["shape"]) = (dtype.into(), axes.into());
            Value::Object(header).to_string()
        });
        let _ = read_everything(&reshaped, config.as_deref());
    }
}
