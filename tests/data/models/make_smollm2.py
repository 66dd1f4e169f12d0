"""Records what transformers computes in f32 for SmolLM2, which it downloads. Needs torch and transformers."""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
QUESTION = "What is the capital of France?"
TOKENS = 64
# The test takes the same share of the vocabulary.
VOCABULARY_STEP = 256


@torch.no_grad()
def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer((HERE / "opticks.txt").read_text(), return_tensors="pt").input_ids[:, :TOKENS]
    output = model(tokens, labels=tokens)
    logits = output.logits[0, :, ::VOCABULARY_STEP].contiguous()
    save_file({"tokens": tokens[0].int(), "logits": logits}, HERE / "smollm2.safetensors")

    def continuation(prompt: transformers.BatchEncoding, limit: int) -> str:
        whole = model.generate(**prompt, max_new_tokens=limit, do_sample=False)
        return tokenizer.decode(whole[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)

    chat = [{"role": "user", "content": QUESTION}]
    facts = {
        "transformers": transformers.__version__,
        "text": tokenizer.decode(tokens[0]),
        "perplexity": output.loss.exp().item(),
        "prompt": PROMPT,
        "continuation": continuation(tokenizer(PROMPT, return_tensors="pt"), 6),
        "question": QUESTION,
        "answer": continuation(
            tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt"), 20
        ),
    }
    (HERE / "smollm2.json").write_text(json.dumps(facts, indent=2) + "\n")


if __name__ == "__main__":
    main()
