//! Hub ids, against a stand-in for the hub on loopback.

mod cache;
#[cfg(feature = "model")]
mod models;
mod requests;
mod server;

use self::server::{Hub, Reply};
use crate::support::{Array, Sandbox, fails, serialize, succeeds};

const INSPECT: &str = "inspect acme/tiny";

fn weights() -> Vec<u8> {
    serialize(&[("up.weight", &Array::random(&[16, 64], 1))])
}

fn tiny() -> Hub {
    Hub::serve(vec![("config.json", b"{}".into()), ("model.safetensors", weights())])
}

#[test]
fn a_model_is_downloaded_once_and_then_works_offline() {
    let hub = Hub::serve(vec![
        ("model.safetensors.index.json", br#"{"weight_map": {"up.weight": "part.safetensors"}}"#.into()),
        ("part.safetensors", weights()),
        ("config.json", b"{}".into()),
        ("tokenizer.json", b"{}".into()),
        ("pytorch_model.bin", vec![0; 8]),
        ("../stray.json", b"{}".into()),
    ]);
    let sandbox = Sandbox::new();
    succeeds(hub.command(&sandbox, "quantize acme/tiny -o out --format bf16").env("HF_TOKEN", "made-up"));
    assert_eq!(sandbox.list("out"), ["config.json", "model.safetensors", "tokenizer.json"]);
    assert_eq!(sandbox.load("out/model.safetensors")["up.weight"], Array::random(&[16, 64], 1));
    for request in hub.take_requests() {
        assert_eq!(request.header("authorization"), Some("Bearer made-up"), "{request:?}");
        assert!(!request.path.contains(".bin") && !request.path.contains("stray"), "{request:?}");
    }

    succeeds(&mut hub.command(&sandbox, "compare acme/tiny --format mxfp8"));
    assert_eq!(hub.take_requests().len(), 1, "only the listing is fetched again");
    succeeds(hub.command(&sandbox, "inspect acme/tiny").env("HF_HUB_OFFLINE", "1"));
    assert!(hub.take_requests().is_empty());
}

#[test]
fn the_shards_beside_model_safetensors_and_any_tokenizer_are_downloaded() {
    let index = br#"{"weight_map": {"up.weight": "model.safetensors", "mtp.weight": "mtp.safetensors"}}"#;
    let hub = Hub::serve(vec![
        ("model.safetensors.index.json", index.into()),
        ("model.safetensors", weights()),
        ("mtp.safetensors", serialize(&[("mtp.weight", &Array::random(&[16, 64], 2))])),
        ("source.spm", b"pieces".into()),
    ]);
    let sandbox = Sandbox::new();
    succeeds(&mut hub.command(&sandbox, "quantize acme/tiny -o out --format bf16"));
    assert!(sandbox.load("out/model.safetensors").keys().eq(["mtp.weight", "up.weight"]));
    assert_eq!(sandbox.read("out/source.spm"), b"pieces");
}

/// A GGUF file that holds one F32 value.
fn gguf(name: &str) -> Vec<u8> {
    let counts = [1, 0, name.len() as u64].map(u64::to_le_bytes).concat();
    let (axes, length, type_and_offset) = (1u32.to_le_bytes(), 1u64.to_le_bytes(), [0; 12]);
    let mut file = [&b"GGUF\x03\0\0\0"[..], &counts, name.as_bytes(), &axes, &length, &type_and_offset].concat();
    file.resize(file.len().next_multiple_of(32) + 4, 0);
    file
}

#[test]
fn one_shard_of_a_split_gguf_model_names_them_all() {
    let (first, second) = ("q4-00001-of-00002.gguf", "q4-00002-of-00002.gguf");
    let hub = Hub::serve(vec![(first, gguf("up")), (second, gguf("down")), ("q8.gguf", gguf("up"))]);
    let sandbox = Sandbox::new();
    fails(&mut hub.command(&sandbox, "inspect acme/tiny"), &["several GGUF files", "q8.gguf"]);
    assert!(succeeds(&mut hub.command(&sandbox, &format!("inspect acme/tiny/{first}"))).contains("total of 2"));
    assert!(hub.take_requests().iter().all(|request| !request.path.contains("q8")));
    sandbox.write(first, gguf("up"));
    sandbox.refuses(&format!("dequantize {first} -o out"), &[second]);
}

#[test]
fn an_existing_path_wins_and_a_missing_model_is_named() {
    let (hub, sandbox) = (Hub::serve(Vec::new()), Sandbox::new());
    fails(&mut hub.command(&sandbox, "inspect acme/absent"), &["acme/absent", "404"]);
    fails(&mut hub.command(&sandbox, "inspect acme/tiny"), &["no .safetensors"]);
    hub.take_requests();
    sandbox.write("acme/tiny/model.safetensors", weights());
    assert!(succeeds(&mut hub.command(&sandbox, "inspect acme/tiny")).contains("up.weight"));
    fails(&mut hub.command(&sandbox, "inspect typo/model.safetensors"), &["can't open typo/model.safetensors"]);
    assert!(hub.take_requests().is_empty());
}

#[test]
fn an_index_can_not_name_another_folder() {
    let index = br#"{"weight_map": {"up.weight": "../part.safetensors"}}"#;
    let hub = Hub::serve(vec![("model.safetensors.index.json", index.into())]);
    fails(&mut hub.command(&Sandbox::new(), "inspect acme/tiny"), &["../part.safetensors", "not a file in its folder"]);
}

#[test]
fn a_file_or_a_model_in_a_subfolder_is_named_by_its_path() {
    let hub = Hub::serve(vec![
        ("Q4+K/q4-00001-of-00002.gguf", gguf("up")),
        ("Q4+K/q4-00002-of-00002.gguf", gguf("down")),
        ("parts/encoder/config.json", b"{}".into()),
        ("parts/encoder/merges #1.txt", b"a b".into()),
        ("parts/encoder/model.safetensors", weights()),
    ]);
    let sandbox = Sandbox::new();
    fails(&mut hub.command(&sandbox, INSPECT), &["in folders", "Q4+K, parts/encoder"]);
    fails(&mut hub.command(&sandbox, "inspect acme/tiny/decoder"), &["no folder decoder"]);
    for offline in ["0", "1"] {
        let run = |line: &str| succeeds(hub.command(&sandbox, line).env("HF_HUB_OFFLINE", offline));
        assert!(run("inspect acme/tiny/Q4+K/q4-00002-of-00002.gguf").contains("total of 2"));
        assert!(run("inspect acme/tiny/Q4+K").contains("total of 2"));
        run(&format!("quantize acme/tiny/parts/encoder -o out{offline} --format bf16"));
        assert_eq!(sandbox.read(&format!("out{offline}/merges #1.txt")), b"a b");
    }
}

#[test]
fn a_revision_may_have_slashes() {
    let (hub, sandbox) = (tiny(), Sandbox::new());
    hub.commit("refs/pr/7", vec![("q4/model.gguf", gguf("proposed"))]);
    hub.commit("release/v1", vec![("model.gguf", gguf("released"))]);
    for offline in ["0", "1"] {
        for (revision, tensor) in [("refs/pr/7/q4/model.gguf", "proposed"), ("release%2Fv1", "released")] {
            let mut command = hub.command(&sandbox, &format!("{INSPECT}@{revision}"));
            assert!(succeeds(command.env("HF_HUB_OFFLINE", offline)).contains(tensor));
        }
    }
    assert_eq!(sandbox.list("hub-home/hub/models--acme--tiny/refs/refs/pr"), ["7"]);
    hub.take_requests();
    fails(&mut hub.command(&sandbox, "inspect acme/tiny@..%2F..%2Fescaped"), &["can't open"]);
    assert!(hub.take_requests().is_empty());
}

#[test]
fn a_file_that_the_hub_gives_no_hash_for_is_refused() {
    let hub = tiny();
    hub.intercept(|request, usual| match request.method.as_str() {
        "HEAD" => Reply::status(200).with("ETag", "\"../../escaped\""),
        _ => usual,
    });
    fails(&mut hub.command(&Sandbox::new(), INSPECT), &["no size and hash", "config.json"]);
}
