//! Tokens and chat templates.

use pollster::block_on;
use serde_json::{Value, json};
use tilemul::model::{Message, Source, TextStream, Tokenizer};
use tilemul::{Checkpoint, Result};

use crate::support::{assert_refused, data, edited, read_json, renamed};

fn tokenizer_of(checkpoint: Result<Checkpoint>) -> Result<Tokenizer> {
    block_on(Tokenizer::read(&block_on(Source::new(&checkpoint?))?))
}

fn tokens_in(record: &Value, name: &str) -> Vec<u32> {
    serde_json::from_str(record["tokens"][name].as_str().unwrap()).unwrap()
}

fn decoded(tokenizer: &Tokenizer, tokens: &[u32]) -> Result<String> {
    let mut stream = TextStream::default();
    tokens.iter().map(|&token| tokenizer.decode_next(&mut stream, token)).collect()
}

#[test]
fn each_pre_tokenizer_of_a_gguf_file_splits_as_in_llama_cpp() -> Result<()> {
    let record = read_json(data("tokens.json"));
    let sample = record["sample"].as_str().unwrap();
    for name in ["llama-bpe", "smaug-bpe", "qwen2", "deepseek-r1-qwen", "gpt-4o", "tekken", "smollm", "gpt-2"] {
        let tokenizer = tokenizer_of(Checkpoint::from_bytes(&renamed("chat.gguf", "gpt-2", name), None))?;
        let tokens = tokenizer.encode(sample)?;
        assert_eq!(tokens, tokens_in(&record, name), "{name}");
        assert_eq!(decoded(&tokenizer, &tokens)?.trim_start_matches("<s>"), sample);
    }
    Ok(())
}

#[test]
fn a_sentencepiece_vocabulary_merges_as_in_llama_cpp() -> Result<()> {
    let (record, tokenizer) = (read_json(data("tokens.json")), tokenizer_of(Checkpoint::open(data("pieces.gguf")))?);
    assert_eq!(tokenizer.encode(record["sample"].as_str().unwrap())?, tokens_in(&record, "pieces"));
    assert_eq!(decoded(&tokenizer, &tokenizer.encode("Rays of 光,\n so")?[1..])?, "Rays of 光,\n so");

    let (newline, stray_byte, word) = (5 + 0x0A, 5 + 0xFF, tokenizer.encode("the")?[1]);
    assert!(decoded(&tokenizer, &[newline, stray_byte, word])?.starts_with("\n\u{FFFD}"));
    assert_refused(tokenizer.encode_chat(&[Message::user("Why?")]), "no chat template");
    Ok(())
}

#[test]
fn a_tokenizer_that_would_split_wrongly_is_refused() {
    for (old, new, words) in [("gpt-2", "falcon", "\"falcon\""), ("gpt2", "t5", "\"t5\""), ("gpt2", "none", "no tok")] {
        assert_refused(tokenizer_of(Checkpoint::from_bytes(&renamed("chat.gguf", old, new), None)), words);
    }
    assert_refused(tokenizer_of(Checkpoint::open(data("llama"))), "no tokenizer.json");
}

#[test]
fn a_chat_is_laid_out_as_by_transformers() -> Result<()> {
    let record = read_json(data("tokens.json"));
    let roles: [fn(String) -> Message; 4] = [Message::system, Message::user, Message::assistant, Message::user];
    let contents = record["messages"].as_array().unwrap().iter().map(|it| it["content"].as_str().unwrap().into());
    let messages = Vec::from_iter(contents.zip(roles).map(|(content, role)| role(content)));
    for name in ["chat", "chat.gguf"] {
        let tokenizer = tokenizer_of(Checkpoint::open(data(name)))?;
        assert_eq!(tokenizer.encode_chat(&messages)?, tokens_in(&record, "chat"), "{name}");
        assert_eq!(Vec::from_iter((0..512).filter(|&token| tokenizer.is_end(token))), [2]);
        assert_refused(tokenizer.encode_chat(&[Message::user("a"), Message::user("b")]), "roles must alternate");
    }
    Ok(())
}

#[test]
fn a_reply_on_several_channels_goes_back_as_its_final_one() {
    let reply = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Light.";
    assert_eq!(Message::assistant(reply), Message::assistant("Light."));
    assert_eq!(Message::assistant(&reply[..32]), Message::assistant(""));
}

#[test]
fn the_first_token_is_added_where_a_file_asks_and_only_once() -> Result<()> {
    let question = [Message::user("Why")];
    let (chat, mut file) = (tokenizer_of(Checkpoint::open(data("chat")))?, renamed("chat.gguf", "gpt-2", "llama-bpe"));
    let tokens = tokenizer_of(Checkpoint::from_bytes(&file, None))?.encode_chat(&question)?;
    assert!(tokens[0] == 0 && tokens[1] != 0, "{tokens:?}");
    let place = file.windows(12).position(|window| window == b"- bos_token ").unwrap();
    file[place..][..12].copy_from_slice(b"- ''        ");
    assert_eq!(tokenizer_of(Checkpoint::from_bytes(&file, None))?.encode_chat(&question)?, tokens);

    let folder = edited("chat", "tokenizer_config.json", json!({"add_bos_token": true}));
    let asking = tokenizer_of(Checkpoint::open(&folder))?;
    assert_eq!(asking.encode("Why")?, [vec![0], chat.encode("Why")?].concat());
    assert_eq!(asking.encode_chat(&question)?, chat.encode_chat(&question)?);

    let key = b"bos_token_id\x04\0\0\0";
    let place = file.windows(key.len()).position(|window| window == key).unwrap() + key.len();
    file[place + 1] = 4;
    assert_refused(
        tokenizer_of(Checkpoint::from_bytes(&file, None))?.encode("Why"),
        "token 1024, but the model has 512",
    );
    Ok(())
}

#[test]
fn what_is_held_back_comes_out_at_the_end() -> Result<()> {
    for name in ["chat", "pieces.gguf"] {
        let (tokenizer, mut stream) = (tokenizer_of(Checkpoint::open(data(name)))?, TextStream::default());
        let mut text = String::new();
        for part in ["so \u{FFFD}", " on"] {
            for token in tokenizer.encode(part)?.into_iter().skip(tokenizer.encode("")?.len()) {
                text += &tokenizer.decode_next(&mut stream, token)?;
            }
            text += &tokenizer.decode_rest(&mut stream)?;
            assert!(text.ends_with(part), "{name}: {text:?}");
        }
        assert_eq!(text.replace(' ', ""), "so\u{FFFD}on");
    }
    Ok(())
}

#[test]
fn the_absence_of_tools_is_not_a_list() -> Result<()> {
    let template = "{% if tools is iterable and tools | length > 0 %}tools{% endif %}{{ messages is iterable }}";
    let folder = edited("chat", "tokenizer_config.json", json!({"chat_template": template}));
    let tokenizer = tokenizer_of(Checkpoint::open(&folder))?;
    assert_eq!(decoded(&tokenizer, &tokenizer.encode_chat(&[Message::user("a")])?)?.to_lowercase(), "true");
    Ok(())
}

#[test]
fn a_template_that_never_ends_is_cut_short() -> Result<()> {
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    let folder = edited("chat", "tokenizer_config.json", json!({"chat_template": endless}));
    assert_refused(tokenizer_of(Checkpoint::open(folder.path()))?.encode_chat(&[Message::user("a")]), "fuel");
    Ok(())
}
