"""Generating on all GPUs, against the CPU, which `make parity` holds to Transformers' generate."""

import pytest

from gpu_check.machine import note, train
from gpu_check.models import config_of
from support.gpu import precision_args
from support.tasks import answers
from support.tiny import token_rows


@pytest.mark.parametrize("model", ["gpt2-124m", "qwen3.5-0.8b", "gemma3-270m"])
def test_gpus_generate_what_the_cpu_does(server, machine, model):
    """A head of its own keeps a fresh model from repeating its last token, whatever came before."""
    lengths = [3 + index * 221 % (4 if machine.emulated else 900) for index in range(5)]
    rows = [
        {"input_ids": [*row["input_ids"], 256], "labels": [-100] * len(row["input_ids"]) + [256]}
        for row in token_rows(lengths)
    ]
    args = {
        "do_train": False,
        "predict_with_generate": True,
        "generation_max_new_tokens": 3 if machine.emulated else 16,
    }
    config = {**config_of(machine, model), "vocab_size": 257, "eos_token_id": 256, "tie_word_embeddings": False}
    spec = {
        "model": {"config": config},
        "eval_dataset": server.write("answers.jsonl", rows),
        "args": args,
    }
    job = train(server, spec, "fp32", workers=len(machine.gpus))
    on_cpu = server.run(**{**spec, "device": "cpu", "args": {**args, **precision_args("fp32")}})
    note(f"The evaluation took {job.show()['last_evaluation']['seconds']:.2f} s")
    assert answers(job) == answers(on_cpu)
