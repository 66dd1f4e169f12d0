//! GGUF's metadata, its unknown types, and the companion tensors that say more than the blocks do.

use tilemul::checkpoint::GgufValue;
use tilemul::{Checkpoint, CheckpointWriter, Result, f16};

use crate::gguf_writer::{array, file, string, value};
use crate::support::{E2M1, assert_reads_as, assert_refused, import_alone, random_bytes, serialize_with};

const F32: u32 = 0;
const Q8_0: u32 = 8;
const Q4_K: u32 = 12;
const NVFP4: u32 = 40;

fn shape(dims: &[usize]) -> Vec<u8> {
    array(5, dims.len() as u64, &dims.iter().flat_map(|&axis| (axis as i32).to_le_bytes()).collect::<Vec<_>>())
}

/// Random blocks that start with so many f16 scales.
fn blocks(count: usize, size: usize, scales: usize) -> Vec<u8> {
    let mut bytes = random_bytes(count * size);
    bytes
        .chunks_mut(size)
        .for_each(|block| block[..2 * scales].copy_from_slice(&f16::ONE.to_le_bytes().repeat(scales)));
    bytes
}

#[test]
fn a_weight_stored_as_rows_of_256_takes_its_true_shape() -> Result<()> {
    let floats: Vec<u8> = (0..9 * 256).flat_map(|at| (at as f32).to_le_bytes()).collect();
    let stored = [
        (F32, floats, "f32"),
        (Q8_0, blocks(72, 34, 1), "int8-g32-f16"),
        (Q4_K, blocks(9, 144, 2), "uint4-g32-f32-offset"),
    ];
    for (kind, bytes, format) in stored {
        let tensors = [("w", kind, &[9, 256][..], &bytes[..])];
        let expected = crate::support::values(&Checkpoint::from_bytes(&file(&[], &tensors), None)?, "w")?;
        for (dims, format) in [(&[24, 96][..], format), (&[2, 12, 96], format), (&[16, 16, 3, 3], "f32")] {
            let file = file(&[("comfy.gguf.orig_shape.w", shape(dims))], &tensors);
            assert_reads_as(&Checkpoint::from_bytes(&file, None)?, "w", format, dims, &expected)?;
            assert_reads_as(&import_alone(&file, "w")?, "w", format, dims, &expected)?;
        }
        for wrong in [shape(&[24, 95]), value(4, &[0; 4])] {
            let file = file(&[("comfy.gguf.orig_shape.w", wrong)], &tensors);
            assert_refused(Checkpoint::from_bytes(&file, None), &["comfy.gguf.orig_shape.w"]);
        }
    }
    Ok(())
}

#[test]
fn nvfp4_is_multiplied_by_the_scale_of_each_matrix() -> Result<()> {
    let mut bytes = random_bytes(4 * 36);
    bytes.chunks_mut(36).for_each(|block| block[..4].copy_from_slice(&[0x38, 0x40, 0x30, 0x7F]));
    let value = |at: usize| {
        let code = bytes[at / 64 * 36 + 4 + at % 64 / 16 * 8 + at % 8] >> (at % 16 / 8 * 4) & 0xF;
        E2M1[code as usize] * [1.0, 2.0, 0.5, 0.0][at % 64 / 16] * [3.0, 0.25][at / 128]
    };
    let factors = bytemuck::cast_slice(&[3f32, 0.25]);
    let file = file(&[], &[("l.weight", NVFP4, &[2, 2, 64], &bytes), ("l.scale", F32, &[2], factors)]);
    let expected: Vec<f32> = (0..256).map(value).collect();
    assert_reads_as(&Checkpoint::from_bytes(&file, None)?, "l.weight", "nvfp4", &[2, 2, 64], &expected)?;
    assert_reads_as(&import_alone(&file, "l.weight")?, "l.weight", "nvfp4", &[2, 2, 64], &expected)
}

#[test]
fn a_scale_beside_another_type_is_refused_unless_the_model_learns_it() -> Result<()> {
    let read = |architecture, kind, bytes: &[u8]| {
        let tensors = [("l.weight", kind, &[1, 32][..], bytes), ("l.scale", F32, &[1], &[0; 4])];
        let file = file(&[("general.architecture", value(8, &string(architecture)))], &tensors);
        Checkpoint::from_bytes(&file, None)?.read("l.weight").map(drop)
    };
    for (kind, bytes) in [(Q8_0, blocks(1, 34, 1)), (F32, vec![0; 128])] {
        assert_refused(read("llama", kind, &bytes), &["l.scale", "l.weight"]);
        read("gemma4", kind, &bytes)?;
    }
    Ok(())
}

#[test]
fn an_unknown_marker_in_the_metadata_is_named() -> Result<()> {
    let open = |key| Checkpoint::from_bytes(&file(&[(key, value(4, &[2, 0, 0, 0]))], &[]), None).map(drop);
    for key in ["prism.hadamard.version", "general.rotation", "comfy.gguf.transposed.w", "acme.quant.offset"] {
        assert_refused(open(key), &[key]);
    }
    ["general.quantization_version", "general.quantized_by", "quantize.imatrix.chunks_count"]
        .into_iter()
        .try_for_each(open)
}

#[test]
fn a_tensor_of_an_unknown_type_costs_only_itself() -> Result<()> {
    let floats = bytemuck::cast_slice(&[1f32, 2.0]);
    let tensors = [("a", 137, &[2, 256][..], &[7; 96][..]), ("b", F32, &[1, 2], floats), ("c", 4, &[64], &[7; 64])];
    let file = file(&[], &tensors);
    let model = Checkpoint::from_bytes(&file, None)?;
    let listed: Vec<_> =
        model.tensors().map(|info| (info.type_name(), info.bytes(), model.can_read(info.name()))).collect();
    assert_eq!(
        listed,
        [("unknown type 137".into(), 96, false), ("f32".into(), 8, true), ("unknown type 4".into(), 64, false)]
    );
    assert_reads_as(&model, "b", "f32", &[1, 2], &[1.0, 2.0])?;
    assert_refused(model.read("a"), &["a has the unknown GGUF type 137"]);
    assert_refused(import_alone(&file, "c")?.read_bytes("c"), &["c has the unknown GGUF type 4"]);
    assert_refused(Checkpoint::from_bytes(&file[..file.len() - 64], None), &["that c ends", "truncated"]);
    Ok(())
}

#[test]
fn a_copy_keeps_what_cannot_be_decoded_and_the_models_metadata() -> Result<()> {
    let (codes, unknown) = (random_bytes(36), random_bytes(32));
    let tensors =
        [("l.weight", NVFP4, &[1, 64][..], &codes[..]), ("l.scale", 137, &[1], &unknown), ("x", F32, &[1], &[0; 4])];
    let metadata = [("general.file_type", value(4, &[2, 0, 0, 0])), ("tokenizer.ggml.scores", shape(&[3, 4]))];
    let (file, folder) = (file(&metadata, &tensors), tempfile::tempdir().unwrap());
    let (model, path) = (Checkpoint::from_bytes(&file, None)?, folder.path().join("copy"));
    let (key, text) = model.carried_gguf_metadata().unwrap();
    let mut writer = CheckpointWriter::create_with_metadata(&path, model.tensors().cloned(), [(key, &*text)])?;
    model.tensors().try_for_each(|info| writer.copy(info.name(), &model))?;
    writer.finish()?;

    let (copy, bytes) = (Checkpoint::open(&path)?, std::fs::read(&path).unwrap());
    assert!(copy.tensors().eq(model.tensors()) && copy.gguf_metadata().eq(model.gguf_metadata().skip(1)));
    for model in [&model, &copy] {
        assert_refused(model.read("l.weight"), &["l.weight", "l.scale"]);
        assert_refused(model.read("l.scale"), &["l.scale has the unknown GGUF type 137"]);
        assert_reads_as(model, "x", "f32", &[1], &[0.0])?;
    }
    let stored = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(["l.weight", "l.scale"].map(|name| stored.tensor(name).unwrap().data()), [&codes[..], &unknown]);
    assert_refused(Checkpoint::from_bytes(&serialize_with(&[], &[(key, &text[..8])]), None), &[key, "damaged"]);
    Ok(())
}

#[test]
fn a_gap_between_tensors_or_after_them_is_damage() {
    let tensors = [("a", 137, &[8][..], &[0; 64][..]), ("b", F32, &[1], &[0; 4]), ("c", F32, &[1], &[0; 4])];
    let changed = |at: usize, byte| {
        let mut file = file(&[], &tensors);
        file[at] = byte;
        Checkpoint::from_bytes(&file, None).map(drop)
    };
    let (count, offset_of) = (8, |tensor: usize| 24 + 33 * tensor + 25);
    assert_refused(changed(offset_of(0), 32), &["a starts at", "follow the header", "damaged"]);
    assert_refused(changed(offset_of(1), 65), &["b starts at", "follow a"]);
    assert_refused(changed(offset_of(2), 68), &["c starts at", "follow b"]);
    assert_refused(changed(count, 2), &["after b belong to no tensor"]);
}

/// A random value of one of GGUF's 13 types: its bytes, and how [`plainly`] should spell it.
fn random_value(kind: u32, depth: u32, random: &mut fastrand::Rng) -> (Vec<u8>, String) {
    let bits = random.u64(..);
    let scalar = |width: usize, text: &dyn ToString| (bits.to_le_bytes()[..width].to_vec(), text.to_string());
    match kind {
        0 => scalar(1, &(bits as u8)),
        1 => scalar(1, &(bits as i8)),
        2 => scalar(2, &(bits as u16)),
        3 => scalar(2, &(bits as i16)),
        4 => scalar(4, &(bits as u32)),
        5 => scalar(4, &(bits as i32)),
        6 => scalar(4, &f32::from_bits(bits as u32)),
        7 => (vec![bits as u8 & 1], (bits & 1 == 1).to_string()),
        8 => {
            let text: String = (0..bits % 9).map(|_| random.char(..)).collect();
            (string(&text), text)
        }
        9 => {
            let (kind, count) = (if depth == 0 { random.u32(..9) } else { random.u32(..13) }, bits % 5);
            let items = (0..count).map(|_| random_value(kind, depth.saturating_sub(1), random));
            let (bytes, texts): (Vec<_>, Vec<_>) = items.unzip();
            (array(kind, count, &bytes.concat())[4..].into(), format!("{texts:?}"))
        }
        10 => scalar(8, &bits),
        11 => scalar(8, &(bits as i64)),
        _ => scalar(8, &f64::from_bits(bits)),
    }
}

fn plainly(value: GgufValue) -> String {
    match value {
        GgufValue::Bool(flag) => flag.to_string(),
        GgufValue::Integer(number) => number.to_string(),
        GgufValue::F32(number) => number.to_string(),
        GgufValue::F64(number) => number.to_string(),
        GgufValue::Text(text) => text.into(),
        GgufValue::Array(values) => format!("{:?}", values.map(plainly).collect::<Vec<_>>()),
    }
}

#[test]
fn metadata_of_every_type_reads_as_it_was_written() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let kinds = [random.u32(..13), 9];
        let [(first, first_text), (second, second_text)] = kinds.map(|kind| random_value(kind, 3, &mut random));
        let file = file(&[("z", value(kinds[0], &first)), ("a", value(kinds[1], &second))], &[]);
        let model = Checkpoint::from_bytes(&file, None)?;
        assert_eq!(model.gguf_value("z").map(plainly).as_ref(), Some(&first_text));
        let read: Vec<_> = model.gguf_metadata().map(|(key, value)| (key, plainly(value))).collect();
        assert_eq!(read, [("a", second_text), ("z", first_text)]);
    }
    Ok(())
}

#[test]
fn a_renamed_shard_does_not_pass_for_its_model() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, shards: u16, tensor: &str| {
        let bytes = file(&[("split.count", value(2, &shards.to_le_bytes()))], &[(tensor, F32, &[8], &[0; 32])]);
        std::fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let renamed = save("model.gguf", 2, "a");
    for path in [&renamed, folder.path()] {
        assert_refused(Checkpoint::open(path), &["model.gguf", "one of 2 shards"]);
    }
    save("m-00001-of-00002.gguf", 2, "a");
    assert_eq!(Checkpoint::open(save("m-00002-of-00002.gguf", 2, "b"))?.tensors().len(), 2);
    // Merging shards leaves a count of 0.
    assert_eq!(Checkpoint::open(save("merged.gguf", 0, "a"))?.tensors().len(), 1);
    Ok(())
}
