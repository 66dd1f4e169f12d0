//! Language models on the hub.

use super::server::{Hub, Reply};
use crate::support::{Sandbox, fails, succeeds};

const RUN: &str = "run acme/tiny Why --max-tokens 3 --temperature 0";

fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/models/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn folder_with(config: Vec<u8>) -> Hub {
    let others = ["model.safetensors", "tokenizer.json", "tokenizer_config.json"];
    let others = others.map(|name| (name, file(&format!("chat/{name}"))));
    Hub::serve(others.into_iter().chain([("config.json", config)]).collect())
}

#[test]
fn a_repository_of_gguf_files_runs_as_its_original() {
    let expected = succeeds(&mut folder_with(file("chat/config.json")).command(&Sandbox::new(), RUN));
    let (hub, sandbox) =
        (Hub::serve(vec![("config.json", b"{}".into()), ("a.gguf", file("chat.gguf"))]), Sandbox::new());
    assert_eq!(succeeds(&mut hub.command(&sandbox, RUN)), expected);
    hub.commit("main", vec![("a.gguf", file("pieces.gguf")), ("b.gguf", file("chat.gguf"))]);
    fails(&mut hub.command(&sandbox, RUN), &["name one: a.gguf, b.gguf"]);
    assert_eq!(succeeds(&mut hub.command(&sandbox, &RUN.replace("tiny", "tiny/b.gguf"))), expected);
}

#[test]
fn a_model_that_can_not_run_is_not_downloaded() {
    let hub = folder_with(br#"{"model_type": "gemma2"}"#.into());
    fails(&mut hub.command(&Sandbox::new(), RUN), &["\"gemma2\" is not supported"]);
    assert!(hub.take_ranges("model.safetensors").is_empty());

    let hub = folder_with(file("chat/config.json"));
    fails(&mut hub.command(&Sandbox::new(), &format!("{RUN} --context 8")), &["context of 8"]);
    fails(&mut hub.command(&Sandbox::new(), &format!("{RUN} --context 4000000000")), &["does not fit"]);
    assert!(hub.take_ranges("model.safetensors").is_empty());
    hub.intercept(|request, reply: Reply| match request.path.ends_with(".safetensors") {
        true => reply.with("X-Linked-Size", 5_u64 << 40),
        false => reply,
    });
    fails(&mut hub.command(&Sandbox::new(), RUN), &["does not fit", "5497.56 GB"]);
    assert!(hub.take_ranges("model.safetensors").is_empty());

    let wide = String::from_utf8(file("chat/config.json"))
        .unwrap()
        .replace("\"intermediate_size\": ", "\"intermediate_size\": 4000000000, \"was\": ");
    let hub = folder_with(wide.into());
    fails(&mut hub.command(&Sandbox::new(), &format!("{RUN} --format f32")), &["does not fit"]);
    let (hub, sandbox) = (Hub::serve(vec![("a.gguf", file("qwen3.gguf"))]), Sandbox::new());
    fails(&mut hub.command(&sandbox, RUN), &["no tokenizer"]);
    assert_eq!(sandbox.list("hub-home/hub/models--acme--tiny"), [".listings"]);

    let (mut gguf, sandbox) = (file("chat.gguf"), Sandbox::new());
    let name = gguf.windows(5).position(|window| window == b"llama").unwrap();
    gguf[name..][..5].copy_from_slice(b"mamba");
    fails(&mut Hub::serve(vec![("a.gguf", gguf)]).command(&sandbox, RUN), &["\"mamba\" is not supported"]);
    assert_eq!(sandbox.list("hub-home/hub/models--acme--tiny"), [".listings"]);
}
