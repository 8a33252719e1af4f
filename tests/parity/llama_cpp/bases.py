"""Tiny models whose rows are whole blocks of q8_0, with a tokenizer of some family's kind."""

import json

from tokenizers import AddedToken, Tokenizer

from parity.models import reference
from parity.tokenizer.support import family, write_folder

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "max_position_embeddings": 512}
LLAMA = {**reference.LLAMA, **SIZES}
# Each of Lockstep's named chat templates, with a tokenizer that it goes with.
TEMPLATES = {
    **dict.fromkeys(["chatml", "qwen2", "qwen2.5", "qwen3", "smollm"], "qwen"),
    **dict.fromkeys(["llama3", "llama3.1", "llama3.2"], "llama3"),
    **dict.fromkeys(["mistral", "mistral-2023", "mistral-v0.3"], "mistral"),
    "mistral-nemo": "nemo",
    "llama2": "llama2",
    "zephyr": "llama2",
}
ANSWERS = {"the quick fox": "a lazy dog", "over a brown dog": "jumps over then"}


def as_published(name):
    document = json.loads(family(name).to_str())
    # Gemma has its runs of spaces in the vocabulary too, and all added tokens of Phi-3 but three take spaces.
    document["added_tokens"] = [token for token in document["added_tokens"] if "▁▁▁" not in token["content"]]
    tokenizer = Tokenizer.from_str(json.dumps(document))
    if name == "phi3":
        tokenizer.add_special_tokens([AddedToken("</s>", rstrip=True, special=True), "<|endoftext|>"])
    return tokenizer


def save_base(folder, config, tokenizer_name):
    """It has a few more rows than tokens, unless its `vocab_size` is None."""
    tokenizer = as_published(tokenizer_name)
    write_folder(folder, tokenizer)
    text = config.get("text_config", config)
    rows = tokenizer.get_vocab_size() + (0 if text["vocab_size"] is None else 5)
    text = {**text, "vocab_size": rows, "eos_token_id": tokenizer.token_to_id("</s>")}
    return reference.save_model(folder, {**config, "text_config": text} if "text_config" in config else text)


def teach(service, template, steps=100, tokenizer=None, config=LLAMA, **spec):
    """A job that has learned ANSWERS, given enough steps."""
    chats = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in ANSWERS.items()]
    return service.run(
        model=str(save_base(service.files / "base", config, tokenizer or TEMPLATES[template])),
        train_dataset=service.write("chats.jsonl", [{"messages": chat} for chat in chats]),
        chat_template=template,
        args={"max_steps": steps, "learning_rate": 0.005, "save_strategy": "no"},
        export={"gguf": "q8_0"},
        **spec,
    )
