"""Emulated GPUs, and how closely a job on GPUs must follow the same job elsewhere."""

import pytest

from support.service import BUILD
from support.tasks import task_spec
from support.tiny import BERT, DISTILBERT, GEMMA4, GPT2, GPT_NEOX, LLAMA, QWEN3_5

EMULATED = BUILD / "emulated"
needs_emulation = pytest.mark.skipif(not (EMULATED / "lockstep").exists(), reason="needs the CUDA Toolkit and NCCL")

# Relative, over three or four steps. A loss averages many roundings of the type; a gradient norm keeps a few whole.
# tf32 has fp16's fraction, but may truncate to it, which doubles the error.
LOSS_TOLERANCE = {"fp32": 1e-5, "tf32": 4e-4, "bf16": 1e-3, "fp16": 2e-4}
NORM_TOLERANCE = {"fp32": 1e-4, "tf32": 6e-3, "bf16": 2e-2, "fp16": 3e-3}
EXACT_METRICS = (
    *("step", "epoch", "learning_rate", "effective_batch_size"),
    *("batch_examples", "batch_tokens", "batch_target_tokens"),
    *("examples_seen", "tokens_seen", "target_tokens_seen"),
)
EXACT_EVALUATIONS = ("step", "examples", "tokens", "target_tokens")


def assert_same_counts(job, reference):
    assert job.show()["plan"] == reference.show()["plan"]
    for kind, exact in ("metrics", EXACT_METRICS), ("evaluations", EXACT_EVALUATIONS):
        for got, expected in zip(job.records(kind), reference.records(kind), strict=True):
            assert {name: got[name] for name in exact} == {name: expected[name] for name in exact}


def assert_same_training(job, reference, precision):
    """Both jobs have succeeded."""
    assert_same_counts(job, reference)
    for kind, name, tolerance in (
        ("metrics", "loss", LOSS_TOLERANCE),
        ("metrics", "grad_norm", NORM_TOLERANCE),
        ("evaluations", "loss", LOSS_TOLERANCE),
    ):
        for got, expected in zip(job.records(kind), reference.records(kind), strict=True):
            assert got[name] == pytest.approx(expected[name], rel=tolerance[precision]), (kind, got["step"], name)


def emulated_machine(gpus, **variables):
    """Service's arguments. tests/emulation/emulation.h lists the variables. The CPU is the reference, in fp32."""
    env = {"CUDA_VISIBLE_DEVICES": None, "LOCKSTEP_CPU_BF16": "none", "EMULATED_GPUS": gpus, **variables}
    return {"program": EMULATED / "lockstep", "env": {name: value and str(value) for name, value in env.items()}}


# One or two heads, since the emulation pads each to the tensor cores' size. GPT-2 has dropout by default.
MODELS = {
    "gpt2": {**GPT2, "n_embd": 24, "n_head": 1, "n_positions": 32},
    "llama": {**LLAMA, "num_attention_heads": 2, "num_key_value_heads": 1},
    "qwen3": {**LLAMA, "model_type": "qwen3", "num_attention_heads": 2, "head_dim": 8, "attention_dropout": 0.1},
    "qwen3_5": {**QWEN3_5, "num_attention_heads": 2, "num_key_value_heads": 1},
    "gemma4": {**GEMMA4, "num_attention_heads": 2, "num_key_value_heads": 1},
    "gpt_neox": {**GPT_NEOX, "num_attention_heads": 2},
    "bert": {**BERT, "num_attention_heads": 1},
    "distilbert": {**DISTILBERT, "n_heads": 1},
}


def precision_args(precision):
    return {name: name == precision for name in ("bf16", "fp16", "tf32")}


def gpu_spec(service, model="llama", precision="fp32", args=None, lengths=(9, 3, 17, 6, 2, 11, 5), **fields):
    """Steps of 5, 2 and 5 rows, so that the second leaves two of four ranks idle."""
    usual = {"effective_batch_size": 5, "max_steps": 3, "learning_rate": 2e-3, "weight_decay": 0.1}
    usual |= {"save_strategy": "no", **precision_args(precision)}
    fields = {"task": "causal_lm", "max_restarts": 0, **fields}
    return task_spec(service, lengths=lengths, config=MODELS[model], args={**usual, **(args or {})}, **fields)


def train(service, spec, workers=1, device="cuda"):
    job = service.submit(**spec, workers=workers, device=device)
    assert job.wait()["execution"]["device"] == device
    return job


def rank_log(job, rank):
    return job.service.request("GET", f"{job.path}/logs?rank={rank}").body.decode()
