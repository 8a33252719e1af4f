"""The shapes of published models, and rows that fresh weights start to learn within a few steps."""

import random

NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
QWEN = {"vocab_size": 151936, "max_position_embeddings": 32768, "tie_word_embeddings": True}
REAL = {
    "gpt2-124m": {
        "model_type": "gpt2",
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_head": 12,
        "n_layer": 12,
        **NO_DROPOUT,
    },
    "qwen2.5-0.5b": {
        "model_type": "qwen2",
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
        "num_hidden_layers": 24,
        **QWEN,
    },
    "qwen3-0.6b": {
        "model_type": "qwen3",
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "num_hidden_layers": 28,
        **QWEN,
    },
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "num_hidden_layers": 24,
        "full_attention_interval": 4,
        **QWEN,
        "vocab_size": 248320,
    },
    "gemma3-270m": {
        "model_type": "gemma3_text",
        "vocab_size": 262144,
        "hidden_size": 640,
        "intermediate_size": 2048,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "num_hidden_layers": 18,
        "sliding_window": 512,
    },
    "distilbert": {"model_type": "distilbert", "dim": 768, "hidden_dim": 3072, "n_heads": 12, "n_layers": 6},
}
# For the emulation. Heads keep their size.
TINY = {
    "vocab_size": 101,
    "n_embd": 64,
    "n_head": 1,
    "n_layer": 2,
    "hidden_size": 128,
    "intermediate_size": 72,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 2,
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
    "dim": 64,
    "hidden_dim": 72,
    "n_heads": 1,
    "n_layers": 2,
}
TOKENS_IN_USE = 500


def config_of(machine, model):
    return {name: TINY.get(name, value) if machine.emulated else value for name, value in REAL[model].items()}


def make_rows(machine, model, count, uneven=False, seed=0):
    """Rows of 1,024 tokens, or of any length up to that. Each walks one cycle of tokens from a random place."""
    vocabulary, longest = config_of(machine, model)["vocab_size"], 12 if machine.emulated else 1024
    cycle = random.Random(0).sample(range(vocabulary), min(TOKENS_IN_USE, vocabulary))
    walk, generator = cycle * (longest // len(cycle) + 2), random.Random(seed)
    starts = generator.choices(range(len(cycle)), k=count)
    return [{"input_ids": walk[at : at + (generator.randint(2, longest) if uneven else longest)]} for at in starts]


def fresh_spec(server, machine, model, args, **fields):
    """For fresh weights and rows of uneven length, in steps of which every third is short."""
    dataset = server.write(f"{model}-uneven.jsonl", make_rows(machine, model, 11, uneven=True))
    spec = {"model": {"config": config_of(machine, model)}, "train_dataset": dataset, **fields}
    return {**spec, "args": {"effective_batch_size": 5, "per_device_train_batch_size": 2, **args}}
