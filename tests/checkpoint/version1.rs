//! Files of format version 1, which every release must open. Never regenerate them.

use std::fs;

use tilemul::{Checkpoint, CheckpointWriter, Result};

use crate::support::{data, values};

const FORMATS: &str = "version1/formats.safetensors";

/// Each tensor is named after its format, with any variation after a slash.
#[test]
fn every_format_opens_with_the_values_that_it_had() -> Result<()> {
    let (model, expected) = (Checkpoint::open(data(FORMATS))?, Checkpoint::open(data("version1/values.safetensors"))?);
    assert_eq!((model.tensors().len(), expected.tensors().len()), (28, 28));
    for info in expected.tensors() {
        let (name, stored) = (info.name(), model.info(info.name())?);
        assert_eq!((stored.format(), stored.dims()), (Some(name.split('/').next().unwrap().parse()?), info.dims()));
        assert_eq!(values(&model, name)?, values(&expected, name)?, "{name}");
    }
    Ok(())
}

#[test]
fn swizzled_scales_open_as_the_same_tensor() -> Result<()> {
    let swizzled = Checkpoint::open(data("version1/swizzled.safetensors"))?;
    let row_major = Checkpoint::open(data("version1/row-major.safetensors"))?;
    for name in ["row", "col"] {
        assert_eq!(swizzled.read(name)?, row_major.read(name)?);
    }
    Ok(())
}

#[test]
fn a_file_round_trips_exactly() -> Result<()> {
    let (model, folder) = (Checkpoint::open(data(FORMATS))?, tempfile::tempdir().unwrap());
    let path = folder.path().join("copy");
    let mut writer = CheckpointWriter::create_for_activations(&path, model.tensors().cloned())?;
    model.tensors().try_for_each(|info| writer.write(info.name(), &model.read(info.name())?))?;
    assert!(!path.exists());
    writer.finish()?;
    assert!(fs::read(path).unwrap() == fs::read(data(FORMATS)).unwrap());
    Ok(())
}

#[test]
fn in_either_version_only_values_have_a_weights_name_and_shape() -> Result<()> {
    let (model, folder) = (Checkpoint::open(data(FORMATS))?, tempfile::tempdir().unwrap());
    let (path, newer) = (folder.path().join("copy"), Checkpoint::open(data("gguf-types/model.gguf"))?);
    for (version, added) in [(1, None), (2, Some(newer.info("Q4_K")?))] {
        let mut writer = CheckpointWriter::create(&path, model.tensors().chain(added).cloned())?;
        model.tensors().try_for_each(|info| writer.copy(info.name(), &model))?;
        added.iter().try_for_each(|info| writer.copy(info.name(), &newer))?;
        writer.finish()?;
        let (copy, bytes) = (Checkpoint::open(&path)?, fs::read(&path).unwrap());
        assert!(String::from_utf8_lossy(&bytes).contains(&format!(r#""tilemul.version":"{version}""#)));
        let stored = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        for info in model.tensors() {
            let (name, format) = (info.name(), info.format().unwrap());
            assert_eq!((copy.info(name)?, copy.read(name)?), (info, model.read(name)?));
            let holds_values = format.block().is_none() && format.element().bits() >= 8;
            assert_eq!(stored.tensor(name).unwrap().shape() == info.dims(), holds_values, "{name}");
        }
    }
    Ok(())
}

#[test]
fn what_a_later_release_might_add_is_refused_by_name() {
    let changes = [
        (r#""tilemul.version":"1""#, r#""tilemul.version":"7""#, "version 7"),
        (r#"\"zero\":"#, r#"\"mask\":"#, "mask"),
        ("scale_order", "sparse_rows", "sparse_rows"),
        ("row-major", "col-major", "col-major"),
        (r#"\"format\":\"nvfp4"#, r#"\"format\":\"nvfp6"#, "nvfp6"),
    ];
    for (old, new, named) in changes {
        let mut file = fs::read(data(FORMATS)).unwrap();
        let start = file.windows(old.len()).position(|window| window == old.as_bytes()).expect(old);
        file[start..][..new.len()].copy_from_slice(new.as_bytes());
        let message = Checkpoint::from_bytes(&file, None).unwrap_err().to_string();
        assert!(message.contains(named), "{message}");
    }
}
