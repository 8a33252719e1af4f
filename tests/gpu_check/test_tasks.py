"""DPO, classification and shared prefixes on GPUs, against the CPU, which `make parity` holds to TRL and PyTorch."""

import pytest

from gpu_check.machine import note, train
from gpu_check.models import config_of
from support.gpu import assert_same_training, precision_args
from support.tasks import computed_share, task_spec

VOCABULARY = {"vocab_size": 257}


@pytest.mark.parametrize(
    ("task", "model", "precision"),
    [
        ("dpo", "gpt2-124m", "fp32"),
        ("classification", "distilbert", "fp32"),
        ("classification", "distilbert", "bf16"),
        ("classification", "gpt2-124m", "fp32"),
    ],
)
def test_gpus_follow_the_cpu(server, machine, task, model, precision):
    machine.require(precision)
    lengths = [2 + index * 37 % (6 if machine.emulated else 200) for index in range(7)]
    args = {"effective_batch_size": 5, "per_device_train_batch_size": 2, "max_steps": 3, "learning_rate": 1e-6}
    spec = task_spec(server, task, lengths, {**config_of(machine, model), **VOCABULARY}, args)
    follow_the_cpu(server, machine, spec, precision)


@pytest.mark.parametrize(("model", "precision"), [("qwen2.5-0.5b", "bf16"), ("gemma3-270m", "fp32")])
def test_gpus_that_share_prefixes_follow_the_cpu(server, machine, model, precision):
    machine.require(precision)
    shortest = 8 if machine.emulated else 520  # beyond Gemma's window
    lengths = [shortest + index * 37 % (shortest // 2) for index in range(6)]
    args = {"effective_batch_size": 6, "max_steps": 1 if machine.emulated else 2, "learning_rate": 1e-6}
    spec = task_spec(server, "causal_lm", lengths, {**config_of(machine, model), **VOCABULARY}, args, branching=True)
    assert computed_share(follow_the_cpu(server, machine, spec, precision, most_gpus=2)) < 0.8


def follow_the_cpu(server, machine, spec, precision, most_gpus=None):
    spec["eval_dataset"] = {"path": spec["train_dataset"], "limit": 3}
    job = train(server, spec, precision, workers=len(machine.gpus[:most_gpus]))
    on_cpu = server.run(**{**spec, "device": "cpu", "args": {**job.show()["spec"]["args"], **precision_args("fp32")}})
    note(f"Losses {job.column('loss')}, and on the CPU {on_cpu.column('loss')}")
    assert_same_training(job, on_cpu, precision)
    return job
