//! Every ggml type: its values, its size, and what damage does. `data/gguf-types/make_sample.py` made the sample.

use std::fs;

use tilemul::checkpoint::{Header, Parsed, StoredTensor};
use tilemul::{BackendKind, Checkpoint, CheckpointWriter, Device, Format, Result, TensorInfo};

use crate::support::{assert_refused, data, values};

fn sample() -> Vec<u8> {
    fs::read(data("gguf-types/model.gguf")).unwrap()
}

fn bits(values: Vec<f32>) -> Vec<u32> {
    values.into_iter().map(f32::to_bits).collect()
}

/// Each tensor's name, which is its type's, and where its bytes are.
fn ranges(file: &[u8]) -> Result<Vec<(String, std::ops::Range<usize>)>> {
    let Parsed::Complete(header) = Header::parse(file, file.len() as u64)? else { panic!("the file is whole") };
    let model = Checkpoint::from_bytes(file, None)?;
    let ranges = model.tensors().flat_map(|info| header.ranges_of(info.name()));
    Ok(ranges.map(|(name, range)| (name.into(), range.start as usize..range.end as usize)).collect())
}

#[test]
fn every_type_reads_to_the_bit_at_about_its_own_size() -> Result<()> {
    let (file, expected) = (sample(), Checkpoint::open(data("gguf-types/expected.safetensors"))?);
    let (model, ranges) = (Checkpoint::from_bytes(&file, None)?, ranges(&file)?);
    assert_eq!(ranges.len(), 27);
    for (name, range) in ranges {
        assert!(bits(values(&model, &name)?) == bits(values(&expected, &name)?), "{name}");
        let info = model.info(&name)?;
        if ["IQ1", "IQ2", "IQ3"].iter().any(|lattice| name.starts_with(lattice)) {
            assert!(8 * info.bytes() <= 5 * info.count(), "{name}");
            assert_refused(name.parse::<Format>(), &["unknown format"]);
        } else {
            assert!(info.bytes() as f64 <= 1.03 * range.len() as f64, "{name}");
            assert!(info.format() == Some(name.parse()?), "{name}");
        }
    }
    Ok(())
}

#[test]
fn our_own_files_keep_every_type_in_the_lowest_version_that_serves() -> Result<()> {
    let (file, folder) = (sample(), tempfile::tempdir().unwrap());
    let (model, path) = (Checkpoint::from_bytes(&file, None)?, folder.path().join("model.safetensors"));
    for info in model.tensors() {
        let (name, tensor) = (info.name(), model.read(info.name())?);
        let mut writer = CheckpointWriter::create(&path, [TensorInfo::of(name, &tensor)])?;
        writer.write(name, &tensor)?;
        writer.finish()?;
        assert_eq!(Checkpoint::open(&path)?.read(name)?, tensor);
        let is_version_1 = String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(r#""tilemul.version":"1""#);
        assert_eq!(is_version_1, ["Q4_0", "Q8_0", "Q8_1", "Q8_K", "MXFP4", "NVFP4"].contains(&name), "{name}");
    }
    Ok(())
}

#[test]
fn a_cut_file_names_a_tensor_that_it_lacks() -> Result<()> {
    let (file, mut random) = (sample(), fastrand::Rng::with_seed(0));
    let ranges = ranges(&file)?;
    for (_, range) in &ranges {
        let length = random.usize(range.clone());
        let message = Checkpoint::from_bytes(&file[..length], None).unwrap_err().to_string();
        let is_named = |(name, range): &(String, std::ops::Range<usize>)| range.end > length && message.contains(name);
        assert!(ranges.iter().any(is_named) && message.contains("truncated"), "{length}: {message}");
    }
    Ok(())
}

/// A name or a metadata value can change unseen, but no weight can.
#[test]
fn a_damaged_header_is_an_error_or_else_gives_the_same_values() -> Result<()> {
    let (sample, mut random) = (sample(), fastrand::Rng::with_seed(0));
    let header_bytes = ranges(&sample)?.iter().map(|(_, range)| range.start).min().unwrap();
    let whole = Checkpoint::from_bytes(&sample, None)?;
    let tensors: Vec<_> = whole.tensors().map(|info| whole.read(info.name())).collect::<Result<_>>()?;
    let mut refused = 0;
    for at in 0..header_bytes {
        let mut file = sample.clone();
        file[at] ^= 1 << random.u32(..8);
        let Ok(model) = Checkpoint::from_bytes(&file, None) else {
            refused += 1;
            continue;
        };
        assert_eq!(model.tensors().len(), tensors.len(), "byte {at}");
        for info in model.tensors() {
            let expected = whole.read(info.name()).ok();
            match model.read(info.name()) {
                Ok(read) => assert!(expected.map_or(tensors.contains(&read), |it| it == read), "byte {at}: {info:?}"),
                Err(_) => assert!(!model.can_read(info.name()), "byte {at}: {info:?}"),
            }
        }
    }
    assert!((header_bytes / 2..header_bytes).contains(&refused), "{refused}");
    Ok(())
}

/// Whatever its bytes, a block has the same values alone, in a stack, and in a slice of one.
#[test]
fn random_blocks_keep_their_values_wherever_they_lie() -> Result<()> {
    let (device, mut random) = (Device::new(BackendKind::Cpu)?, fastrand::Rng::with_seed(0));
    for (name, range) in ranges(&sample())? {
        let run_bytes = range.len() / 4;
        let read = |dims: &[usize], bytes: &[u8]| {
            let model = Checkpoint::from_tensors([StoredTensor::new("w", &name, dims, bytes)?], None)?;
            device.upload_planes(&model.read("w")?)
        };
        let decoded = |tensor| device.dequantize(&tensor, Format::F32)?.to_vec().map(bits);
        let bytes: Vec<u8> = (0..2 * 3 * 3 * run_bytes).map(|_| random.u8(..)).collect();
        let stack = read(&[2, 3, 768], &bytes)?;
        for _ in 0..4 {
            let [matrix, row, run] = [2, 3, 3].map(|count| random.usize(..count));
            let alone = read(&[1, 256], &bytes[((matrix * 3 + row) * 3 + run) * run_bytes..][..run_bytes])?;
            let slice = stack.slice_batch(matrix..matrix + 1)?.slice_rows(row..row + 1)?;
            assert!(decoded(slice.slice_cols(256 * run..256 * (run + 1))?)? == decoded(alone)?, "{name}");
        }
    }
    Ok(())
}

#[test]
fn a_tensor_that_several_threads_convert_is_the_same_as_its_rows() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    for (name, block_bytes) in [("Q4_1", 8 * 20), ("Q6_K", 210)] {
        let read = |rows: usize, bytes: &[u8]| -> Result<Vec<Vec<u8>>> {
            let model = Checkpoint::from_tensors([StoredTensor::new("w", name, &[rows, 256], bytes)?], None)?;
            Ok(model.read("w")?.planes().map(|(_, bytes)| bytes.to_vec()).collect())
        };
        let bytes: Vec<u8> = (0..4500 * block_bytes).map(|_| random.u8(..)).collect();
        let parts = bytes.chunks(900 * block_bytes).map(|part| read(900, part)).collect::<Result<Vec<_>>>()?;
        for (index, plane) in read(4500, &bytes)?.into_iter().enumerate() {
            assert!(parts.iter().flat_map(|part| &part[index]).eq(&plane), "{name}");
        }
    }
    Ok(())
}
