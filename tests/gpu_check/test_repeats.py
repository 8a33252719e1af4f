"""What Trainer cannot vouch for: the same bits again, after a pause too, and the CPU's dropout and samples."""

import hashlib
from pathlib import Path

import pytest

from gpu_check.machine import note, submit, train
from gpu_check.models import NO_DROPOUT, fresh_spec
from support.gpu import LOSS_TOLERANCE, assert_same_training, gpu_spec
from support.tiny import mixed_data

WITH_DROPOUT = {
    "whole": ("gpt2-124m", {"model_config": dict.fromkeys(NO_DROPOUT, 0.1)}),
    "lora": ("qwen3-0.6b", {"lora": {"lora_dropout": 0.1, "target_modules": "all-linear"}}),
}


def spec_with_dropout(server, machine, kind, **args):
    model, fields = WITH_DROPOUT[kind]
    return fresh_spec(server, machine, model, {"lr_scheduler_type": "constant", **args}, **fields)


def outcome(job, folder):
    """`folder` has its weights."""
    [weights] = Path(folder).glob("*model.safetensors")
    return job.column("loss"), job.column("grad_norm"), hashlib.sha256(weights.read_bytes()).hexdigest()


def final_outcome(job):
    return outcome(job, job.show()["artifacts_path"])


@pytest.mark.parametrize("kind", WITH_DROPOUT)
def test_bits_repeat_with_recomputation_too(server, machine, kind):
    specs = (
        spec_with_dropout(server, machine, kind, max_steps=3, gradient_checkpointing=recompute)
        for recompute in (False, False, True)
    )
    first, again, recomputed = (final_outcome(train(server, spec, machine.fastest_precision)) for spec in specs)
    assert again == first
    assert recomputed == first


@pytest.mark.parametrize("kind", WITH_DROPOUT)
def test_a_pause_and_a_resume_change_no_bit(server, machine, kind):
    """The job is endless, so that it cannot finish before it is paused."""
    job = submit(server, spec_with_dropout(server, machine, kind, max_steps=10**6), machine.fastest_precision)

    def pause_from(step):
        job.pids_at(step)
        job.post("pause")
        return job.wait("paused")["progress"]["step"]

    first_pause = pause_from(1)
    job.post("resume")
    steps = pause_from(first_pause + 2)
    note(f"paused after step {first_pause}, and compared after step {steps}")
    unbroken = train(server, spec_with_dropout(server, machine, kind, max_steps=steps), machine.fastest_precision)
    assert outcome(job, job.records("checkpoints")[-1]["path"]) == final_outcome(unbroken)


@pytest.mark.parametrize("precision", LOSS_TOLERANCE)
def test_a_tiny_model_with_dropout_follows_the_cpu(server, machine, precision):
    machine.require(precision)
    spec = gpu_spec(server, "gpt2", eval_dataset={"split": 0.3})
    assert_same_training(train(server, spec, precision), train(server, spec, "fp32", device="cpu"), precision)


@pytest.mark.parametrize("model", ["qwen3_5", "gemma4", "gpt_neox"])
def test_each_kind_of_block_follows_the_cpu_with_recomputation(server, model):
    spec = gpu_spec(server, model, args={"gradient_checkpointing": True}, lengths=(70, 3, 9))
    assert_same_training(train(server, spec, "fp32"), train(server, spec, "fp32", device="cpu"), "fp32")


@pytest.mark.parametrize("double", [False, True], ids=["nf4", "double"])
def test_qlora_follows_the_cpu(server, double):
    spec = gpu_spec(server, lora={}, quantization={"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": double})
    assert_same_training(train(server, spec, "fp32"), train(server, spec, "fp32", device="cpu"), "fp32")


def test_a_mixture_of_conversations_and_text_follows_the_cpu(server):
    spec = gpu_spec(server, "llama", **mixed_data(server))
    assert_same_training(train(server, spec, "fp32"), train(server, spec, "fp32", device="cpu"), "fp32")


def test_samples_are_the_cpus(server):
    spec = gpu_spec(server, "qwen3", tokenizer="bytes", sample_prompts=["A", "Once upon"], sample_max_new_tokens=4)
    jobs = train(server, spec, "fp32"), train(server, spec, "fp32", device="cpu")
    on_gpu, on_cpu = ([event["data"]["ids"] for event in job.events("sample")] for job in jobs)
    assert on_gpu == on_cpu != []
