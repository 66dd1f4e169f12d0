//! The bytes of a GGUF file.

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn value(kind: u32, bytes: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes(), bytes].concat()
}

pub fn array(kind: u32, count: u64, bytes: &[u8]) -> Vec<u8> {
    value(9, &value(kind, &[&count.to_le_bytes(), bytes].concat()))
}

pub fn file(metadata: &[(&str, Vec<u8>)], tensors: &[(&str, u32, &[u64], &[u8])]) -> Vec<u8> {
    let (mut head, mut data) = (b"GGUF\x03\0\0\0".to_vec(), Vec::new());
    head.extend([tensors.len(), metadata.len()].iter().flat_map(|&count| (count as u64).to_le_bytes()));
    head.extend(metadata.iter().flat_map(|(key, value)| [string(key), value.clone()].concat()));
    for (name, kind, dims, bytes) in tensors {
        head.extend(string(name).into_iter().chain((dims.len() as u32).to_le_bytes()));
        head.extend(dims.iter().rev().flat_map(|axis| axis.to_le_bytes()));
        head.extend(value(*kind, &(data.len() as u64).to_le_bytes()));
        data.extend(*bytes);
        data.resize(data.len().next_multiple_of(32), 0);
    }
    head.resize(head.len().next_multiple_of(32), 0);
    [head, data].concat()
}
