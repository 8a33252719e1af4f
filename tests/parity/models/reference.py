"""Tiny Transformers models, and a plain PyTorch loop in float64 to hold Lockstep's training to."""

import copy
import json
import math
import os
import random

import pytest
import torch
from huggingface_hub.constants import HF_HUB_CACHE
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
    Trainer,
    get_scheduler,
)

# For a server that reads the same Hub models as Transformers does here.
HUB_ENV = {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE")}
STEPS, BATCH = 20, 5
# Some gradients are zero but for rounding, as a key bias's. The default epsilon would scale that up to real updates.
ARGS = {
    "shuffle": False,
    "effective_batch_size": BATCH,
    "per_device_train_batch_size": 2,
    "max_steps": STEPS,
    "learning_rate": 2e-3,
    "lr_scheduler_type": "cosine",
    "warmup_steps": 3,
    "weight_decay": 0.1,
    "adam_epsilon": 1e-5,
    "max_grad_norm": 1.0,
    "save_strategy": "no",
}

TOKENS = {"vocab_size": 131, "bos_token_id": 0, "eos_token_id": 0}
GPT2 = {
    **TOKENS,
    "model_type": "gpt2",
    "n_positions": 96,
    "n_embd": 36,
    "n_head": 3,
    "n_layer": 2,
    "embd_pdrop": 0.0,
    "attn_pdrop": 0.0,
    "resid_pdrop": 0.0,
}
LLAMA = {
    **TOKENS,
    "model_type": "llama",
    "max_position_embeddings": 96,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
}
MISTRAL = {**LLAMA, "model_type": "mistral", "sliding_window": 7}
QWEN2 = {**LLAMA, "model_type": "qwen2", "tie_word_embeddings": True}
QWEN3 = {**LLAMA, "model_type": "qwen3", "head_dim": 12}
FAMILIES = {"gpt2": GPT2, "llama": LLAMA, "mistral": MISTRAL, "qwen2": QWEN2, "qwen3": QWEN3}


def perturb(parameters, scale=0.1):
    """Fresh biases are zero and norms one, which would hide mistakes in using them."""
    with torch.no_grad():
        for parameter in parameters:
            parameter.add_(scale * torch.randn_like(parameter))


def make_typical(model):
    """Gives a few tensors values more like trained ones."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("layer_scalar"):
                perturb([tensor])
            elif name.endswith("A_log"):  # or the state is gone within a few tokens, with any mistake between chunks
                tensor.copy_(torch.linspace(-5, 2, len(tensor)))
            elif name.endswith("q_norm.weight") and model.config.model_type.startswith("gemma4"):
                tensor /= len(tensor) ** 0.5  # its scores have no other scale, and training is chaotic without one


def class_for(config):
    return AutoModelForImageTextToText if hasattr(config, "text_config") else AutoModelForCausalLM


def save_model(folder, config, dtype=torch.float32, **options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(**copy.deepcopy(config))  # it changes what it is given
    model = class_for(config).from_config(config)
    perturb(model.parameters())
    make_typical(model)
    model.to(dtype).save_pretrained(folder, **options)
    return folder


def load_model(folder, dtype=torch.float64):
    model, report = class_for(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def text_parameters(model):
    text = getattr(model.base_model, "language_model", model)
    return {*text.parameters(), *model.get_output_embeddings().parameters()}


def sentences(count, seed=0):
    generator = random.Random(seed)
    words = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog", "naïve", "café", "42"]
    return [" ".join(generator.choices(words, k=generator.randint(3, 12))) + "." for _ in range(count)]


def save_tokenizer(folder):
    """A byte-level BPE tokenizer whose token 0 is EOS."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=290, special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(sentences(200), trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|endoftext|>")
    tokenizer.save_pretrained(folder)
    return tokenizer


def random_rows(count=23, seed=0, longest=70):
    """Rows of 2 or more tokens. Every third one trains only on its second half."""
    generator = random.Random(seed)
    rows = []
    for index in range(count):
        ids = [generator.randrange(TOKENS["vocab_size"]) for _ in range(generator.randint(2, longest))]
        masked = len(ids) // 2 if index % 3 == 0 else 0
        rows.append({"input_ids": ids, "labels": [-100] * masked + ids[masked:]})
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def logits(model, rows):
    """Padding on the right needs no mask, since it cannot reach back. But LongRoPE goes by a batch's length."""
    ids = [torch.tensor(row["input_ids"]) for row in rows]
    if "long_factor" in (getattr(model.config, "rope_parameters", None) or {}):
        return pad_sequence([model(input_ids=row[None], use_cache=False).logits[0] for row in ids], batch_first=True)
    return model(input_ids=pad_sequence(ids, batch_first=True), use_cache=False).logits


def targets(rows):
    labels = [torch.tensor(row.get("labels", row["input_ids"])) for row in rows]
    return pad_sequence(labels, batch_first=True, padding_value=-100)[:, 1:]


def mean_loss(model, rows):
    return torch.nn.functional.cross_entropy(logits(model, rows)[:, :-1].flatten(0, 1), targets(rows).flatten())


def evaluate(model, rows):
    with torch.no_grad():
        return mean_loss(model.eval(), rows).item()


def trainable(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def train(model, rows, args=ARGS, loss_of=mean_loss):
    """Trains in place, and returns what Lockstep's metrics must be."""
    parameters = list(trainable(model).values())
    decayed = set(Trainer.get_decay_parameter_names(None, model))
    groups = [
        {"params": [p for n, p in trainable(model).items() if n in decayed], "weight_decay": args["weight_decay"]},
        {"params": [p for n, p in trainable(model).items() if n not in decayed], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=args["learning_rate"], eps=args["adam_epsilon"])
    schedule = get_scheduler(args["lr_scheduler_type"], optimizer, args["warmup_steps"], args["max_steps"])
    size = args["effective_batch_size"]
    records = []
    model.train()
    for step in range(args["max_steps"]):
        start = step % math.ceil(len(rows) / size) * size
        loss = loss_of(model, rows[start : start + size])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, args["max_grad_norm"] or math.inf)
        records.append({"loss": loss.item(), "grad_norm": norm.item(), "learning_rate": schedule.get_last_lr()[0]})
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.eval()
    return records


def assert_same_curve(job, records):
    for field in ("loss", "grad_norm", "learning_rate"):
        assert job.column(field) == pytest.approx([record[field] for record in records], rel=1e-4), field


def snapshot(model):
    """The weights in use. PEFT keeps an idle original beside each of modules_to_save."""
    return {
        name.replace(".modules_to_save.default", ""): parameter.detach().clone()
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if ".original_module." not in name
    }


def assert_same_weights(exported, trained, start):
    """Each tensor's error is held to a thousandth of how far training moved it."""
    ours, theirs = snapshot(exported), snapshot(trained)
    assert ours.keys() == theirs.keys()
    for name, want in theirs.items():
        error, moved = (ours[name] - want).norm().item(), (want - start[name]).norm().item()
        assert error <= 1e-3 * moved + 1e-6 * want.norm().item(), name


def assert_same_logits(exported, trained, rows, tolerance=1e-4):
    with torch.no_grad():
        torch.testing.assert_close(
            logits(exported.eval(), rows), logits(trained.eval(), rows), rtol=tolerance, atol=tolerance
        )
