//! Hub ids, against a stand-in for the hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::support::{Array, Sandbox, fails, serialize, succeeds};

/// Serves one model, `acme/tiny`. The first download of each file breaks off halfway.
struct Hub {
    endpoint: String,
    /// The head of each request so far, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

type Files = Vec<(&'static str, Vec<u8>)>;

fn answer(files: &Files, request: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    let mut send = |status: &str, length: usize, body: &[u8]| {
        write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")?;
        stream.write_all(body)
    };
    let path = request.split(' ').nth(1).unwrap_or_default();
    if path == "/api/models/acme/tiny/revision/main" {
        let siblings: Vec<_> = files.iter().map(|(name, _)| serde_json::json!({ "rfilename": name })).collect();
        let listing = serde_json::json!({ "sha": "c0ffee", "siblings": siblings }).to_string();
        return send("200 OK", listing.len(), listing.as_bytes());
    }
    let file = files.iter().find(|(name, _)| path.strip_prefix("/acme/tiny/resolve/c0ffee/") == Some(name));
    let start = request.lines().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok());
    match (file, start) {
        (None, _) => send("404 Not Found", 0, &[]),
        (Some((_, body)), None) => send("200 OK", body.len(), &body[..body.len() / 2]),
        (Some((_, body)), Some(start)) => send("206 Partial Content", body.len() - start, &body[start..]),
    }
}

impl Hub {
    fn serve(files: Files) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = hub.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
                requests.lock().unwrap().push(request.clone());
                let _ = answer(&files, &request, &mut stream);
            }
        });
        hub
    }

    fn command(&self, sandbox: &Sandbox, line: &str) -> Command {
        let mut command = sandbox.command(line);
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.endpoint).env("NO_PROXY", "*");
        command
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn weights() -> Vec<u8> {
    serialize(&[("up.weight", &Array::random(&[16, 64], 1))])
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
        assert!(request.contains("authorization: bearer made-up"), "{request}");
        assert!(!request.contains(".bin") && !request.contains("stray"), "{request}");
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
    assert!(hub.take_requests().iter().all(|request| !request.contains("q8")));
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
