"""Writes tiny random models that have tokenizers, and the tokens that llama.cpp and transformers make with those.

Needs torch, transformers, gguf and sentencepiece, and llama.cpp's llama-tokenize on PATH.
"""

import io
import json
import subprocess
import tempfile
from pathlib import Path

import gguf
import sentencepiece
import tokenizers
import transformers
from make_families import HERE, finish_gguf, random_model, start_gguf, write_folder

VOCABULARY = 512
SAMPLE = (
    "He'll say IT'S camelCaseWords, don't: 1234567 x2\n\n\n  naïve 日本語 🙂  (path/to):\n/next\t end <|im_end|> so  "
)
SPECIAL = ["<s>", "<|im_start|>", "<|im_end|>"]
PRE_TOKENIZERS = ["llama-bpe", "smaug-bpe", "qwen2", "deepseek-r1-qwen", "gpt-4o", "tekken", "smollm", "gpt-2"]
CHAT = [
    {"role": "system", "content": 'Be "brief"'},
    {"role": "user", "content": " Why? "},
    {"role": "assistant", "content": "<think>Hm</think>\n\nLight."},
    {"role": "user", "content": "And Colours?"},
]
TEMPLATE = (HERE / "template.jinja").read_text()
PROSE = (HERE / "opticks.txt").read_text()


def tiny_model() -> transformers.PreTrainedModel:
    return random_model("llama", {"vocab_size": VOCABULARY, "num_hidden_layers": 1, "tie_word_embeddings": True})


def train_byte_level() -> tokenizers.Tokenizer:
    """It is trained with no splitting, so its merges cross every boundary that a pre-tokenizer may draw."""
    tokenizer, byte_level = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers.ByteLevel
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL, initial_alphabet=byte_level.alphabet(), max_token_length=4
    )
    tokenizer.train_from_iterator([PROSE, *SAMPLE.split(SPECIAL[2]) * 1000], trainer)
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def write_byte_level(path: Path, tokenizer: tokenizers.Tokenizer, pre_tokenizer: str) -> None:
    model, lists = tiny_model(), json.loads(tokenizer.to_str())["model"]
    tokens, out = sorted(lists["vocab"], key=lists["vocab"].get), start_gguf(path, "llama", model.config)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre(pre_tokenizer)
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if token in SPECIAL else gguf.TokenType.NORMAL for token in tokens])
    out.add_token_merges([" ".join(merge) for merge in lists["merges"]])
    out.add_bos_token_id(0)
    out.add_eos_token_id(2)
    out.add_chat_template(TEMPLATE)
    finish_gguf(out, model)


def write_sentencepiece(path: Path) -> None:
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*PROSE.split(". "), *[SAMPLE[:48]] * 20]),
        model_writer=trained,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        control_symbols=SPECIAL[1:],
        minloglevel=2,
    )
    pieces, types, model = (
        sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()),
        gguf.TokenType,
        tiny_model(),
    )
    tests = {types.UNKNOWN: pieces.is_unknown, types.CONTROL: pieces.is_control, types.BYTE: pieces.is_byte}
    ids, out = range(VOCABULARY), start_gguf(path, "llama", model.config)
    out.add_tokenizer_model("llama")
    out.add_token_list([pieces.id_to_piece(id) for id in ids])
    out.add_token_scores([pieces.get_score(id) for id in ids])
    out.add_token_types([next((kind for kind, test in tests.items() if test(id)), types.NORMAL) for id in ids])
    out.add_bos_token_id(1)
    out.add_eos_token_id(2)
    finish_gguf(out, model)


def tokens_of_llama_cpp(path: Path) -> str:
    command = ["llama-tokenize", "--model", str(path.resolve()), "--ids", "--log-disable", "--prompt", SAMPLE]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def main() -> None:
    byte_level, tokens = train_byte_level(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in PRE_TOKENIZERS:
            write_byte_level(Path(folder, name), byte_level, name)
            tokens[name] = tokens_of_llama_cpp(Path(folder, name))
    write_byte_level(HERE / "chat.gguf", byte_level, "gpt-2")
    write_sentencepiece(HERE / "pieces.gguf")
    tokens["pieces"] = tokens_of_llama_cpp(HERE / "pieces.gguf")

    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_level, bos_token="<s>", eos_token=SPECIAL[2])
    write_folder(HERE / "chat", tiny_model())
    byte_level.save(str(HERE / "chat/tokenizer.json"), pretty=False)
    settings = {"bos_token": "<s>", "eos_token": {"content": SPECIAL[2]}, "chat_template": TEMPLATE}
    (HERE / "chat/tokenizer_config.json").write_text(json.dumps(settings) + "\n")
    tokens["chat"] = str(
        wrapped.apply_chat_template(CHAT, chat_template=TEMPLATE, add_generation_prompt=True).input_ids
    )
    (HERE / "tokens.json").write_text(
        json.dumps({"sample": SAMPLE, "messages": CHAT, "tokens": tokens}, indent=2) + "\n"
    )


if __name__ == "__main__":
    main()
