"""Models and datasets small enough to train in a moment."""

import random

import pytest

from support.parquet import parquet

GPT2 = {"model_type": "gpt2", "vocab_size": 257, "n_positions": 160, "n_embd": 24, "n_head": 3, "n_layer": 2}
GPT2_WITHOUT_DROPOUT = {**GPT2, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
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
# Between them they have every kind of sublayer, and of sharing between layers.
QWEN3_5 = {
    **LLAMA,
    "model_type": "qwen3_5_text",
    "head_dim": 8,
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}
GEMMA4 = {
    **LLAMA,
    "model_type": "gemma4_text",
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "full_attention"],
    "sliding_window": 7,
    "head_dim": 8,
    "global_head_dim": 16,
    "attention_k_eq_v": True,
    "num_kv_shared_layers": 1,
    "hidden_size_per_layer_input": 16,
    "vocab_size_per_layer_input": 257,
    "final_logit_softcapping": 5,
    "rms_norm_eps": 0.01,  # fresh branches are tiny, and norms on them would magnify rounding from step to step
}
GPT_NEOX = {**LLAMA, "model_type": "gpt_neox", "hidden_dropout": 0.1}

# Encoders, for `task: "classification"`. They have dropout, as GPT2 has.
BERT = {
    "model_type": "bert",
    "vocab_size": 257,
    "max_position_embeddings": 160,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
}
ROBERTA = {**BERT, "model_type": "roberta", "type_vocab_size": 1}
DISTILBERT = {"model_type": "distilbert", "vocab_size": 257, "dim": 24, "hidden_dim": 40, "n_heads": 3, "n_layers": 2}


def token_rows(lengths, vocabulary=256, seed=0):
    generator = random.Random(seed)
    return [{"input_ids": [generator.randrange(vocabulary) for _ in range(length)]} for length in lengths]


def labelled_rows(lengths, labels=("no", "yes", "maybe"), seed=0):
    return [{**row, "label": labels[index % len(labels)]} for index, row in enumerate(token_rows(lengths, seed=seed))]


def tiny_spec(service, lengths=(12,) * 16, config=GPT2, args=None, **fields):
    """A spec for fresh weights over random rows of the given lengths, which it writes."""
    name = f"rows-{sum(1 for _ in service.files.iterdir())}.jsonl"
    dataset = service.write(name, token_rows(lengths))
    return {"model": {"config": config}, "train_dataset": dataset, "args": args or {}, **fields}


def mixed_data(service):
    """Fields of a spec: conversations in Parquet that count twice, then a folder of text."""
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    chats = service.write("mixed/chats.parquet", parquet([{"messages": turns * count} for count in (1, 2, 1, 3)]))
    for name in "ab":
        service.write(f"mixed/texts/{name}.txt", f"{name}\n{name * 9}\n")
    template = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
    datasets = [{"path": chats, "repeat": 2}, "mixed/texts"]
    return {"train_dataset": datasets, "tokenizer": "bytes", "chat_template": template}


EXACT_FIELDS = (
    "step",
    "epoch",
    "learning_rate",
    "effective_batch_size",
    "batch_examples",
    "batch_tokens",
    "batch_target_tokens",
    "examples_seen",
    "tokens_seen",
    "target_tokens_seen",
)


def assert_same_training(job, reference, tolerance):
    """Counts and schedule are always exact. A tolerance of 0 asks for the same bits in losses and weights too."""
    got, want = job.records("metrics"), reference.records("metrics")
    assert want
    for field in EXACT_FIELDS:
        assert [record[field] for record in got] == [record[field] for record in want], field
    for field in ("loss", "grad_norm"):
        expected = pytest.approx([record[field] for record in want], rel=tolerance, abs=0)
        assert [record[field] for record in got] == expected, field
    if tolerance == 0:
        lora = reference.show()["spec"]["lora"]
        name = "adapter_model.safetensors" if lora and not lora["merge"] else "model.safetensors"
        same_weights = job.artifact(name) == reference.artifact(name)
        assert same_weights
