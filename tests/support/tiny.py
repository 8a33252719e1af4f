"""Models and datasets small enough to train in a moment."""

import random

GPT2 = {"model_type": "gpt2", "vocab_size": 257, "n_positions": 160, "n_embd": 24, "n_head": 3, "n_layer": 2}
LLAMA = {
    "model_type": "llama",
    "vocab_size": 257,
    "max_position_embeddings": 160,
    "hidden_size": 32,
    "intermediate_size": 56,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
}


def token_rows(lengths, vocabulary=256, seed=0):
    generator = random.Random(seed)
    return [{"input_ids": [generator.randrange(vocabulary) for _ in range(length)]} for length in lengths]


def tiny_spec(service, lengths=(12,) * 16, config=GPT2, args=None, **fields):
    """A spec for fresh weights over random rows of the given lengths, which it writes."""
    name = f"rows-{sum(1 for _ in service.files.iterdir())}.jsonl"
    dataset = service.write(name, token_rows(lengths))
    return {"model": {"config": config}, "train_dataset": dataset, "args": args or {}, **fields}
