"""DPO and classification on all GPUs, against the CPU, which `make parity` holds to TRL and to PyTorch."""

import pytest

from gpu_check.machine import note, train
from gpu_check.models import config_of
from support.gpu import assert_same_training, precision_args
from support.tasks import task_spec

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
    spec["eval_dataset"] = {"path": spec["train_dataset"], "limit": 3}
    job = train(server, spec, precision, workers=len(machine.gpus))
    on_cpu = server.run(**{**spec, "device": "cpu", "args": {**job.show()["spec"]["args"], **precision_args("fp32")}})
    note(f"Losses {job.column('loss')}, and on the CPU {on_cpu.column('loss')}")
    assert_same_training(job, on_cpu, precision)
