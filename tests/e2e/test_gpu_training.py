"""Whole jobs on emulated GPUs, against the same jobs on the CPU."""

import json
import re
from pathlib import Path

import pytest

from support.gpu import (
    EMULATED,
    LOSS_TOLERANCE,
    NORM_TOLERANCE,
    assert_same_training,
    emulated_machine,
    gpu_spec,
    needs_emulation,
    rank_log,
    train,
)
from support.ranks import Ranks, training_start
from support.service import eventually
from support.tasks import answer_rows, computed_share, predictions

pytestmark = needs_emulation

LORA = {"r": 3, "lora_dropout": 0.1, "target_modules": "all-linear"}
DOUBLE_NF4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
SAVING = {"max_steps": 4, "save_strategy": "steps", "save_steps": 1}


@pytest.mark.parametrize(
    ("model", "precision", "workers", "lora"),
    [
        ("gpt2", "fp32", 1, None),
        ("gpt2", "bf16", 2, None),
        ("gpt2", "fp16", 4, LORA),
        ("llama", "fp32", 4, None),
        ("llama", "bf16", 1, LORA),
        ("llama", "fp16", 2, None),
        ("llama", "tf32", 2, None),
        ("qwen3", "fp32", 2, LORA),
        ("qwen3", "bf16", 4, None),
        ("qwen3_5", "fp32", 2, LORA),
        ("qwen3_5", "bf16", 1, None),
        ("gemma4", "fp32", 2, None),
        ("gemma4", "bf16", 1, LORA),
        ("gpt_neox", "fp16", 1, None),
    ],
)
def test_gpus_follow_the_cpu(launch, model, precision, workers, lora):
    machine = launch(**emulated_machine(4))
    spec = gpu_spec(machine, model, precision, lora=lora)
    spec["eval_dataset"] = {"path": spec["train_dataset"], "limit": 3}
    job = train(machine, spec, workers)
    execution = job.show()["execution"]
    assert (execution["precision"], execution["workers"]) == (precision, workers)
    assert (job.column("batch_examples"), job.records("evaluations")[-1]["examples"]) == ([5, 2, 5], 3)
    assert not [event for event in job.events("notice") if "loss scale" not in event["message"]]
    assert_same_training(job, train(machine, spec, device="cpu"), precision)


@pytest.mark.parametrize(
    ("model", "precision", "order", "fields"),
    [
        ("gpt2", "bf16", "late", {}),
        ("gemma4", "fp32", "early", {"tokenizer": "bytes", "sample_prompts": ["a"], "sample_max_new_tokens": 2}),
        ("llama", "fp16", "early", {}),
        ("llama", "fp32", "late", {"lora": LORA, "quantization": "nf4"}),
        ("gpt2", "bf16", "late", {"lora": LORA, "quantization": DOUBLE_NF4}),
    ],
)
def test_sharded_gpus_follow_the_cpu(launch, model, precision, order, fields):
    machine = launch(**emulated_machine(3, EMULATED_ORDER=order))
    spec = gpu_spec(machine, model, precision, {"per_device_train_batch_size": 1, "max_steps": 2}, **fields)
    spec["eval_dataset"] = {"path": spec["train_dataset"], "limit": 2}
    job, reference = train(machine, {**spec, "sharding": "full"}, 3), train(machine, spec, device="cpu")
    assert_same_training(job, reference, precision)
    assert [event["data"] for event in job.events("sample")] == [event["data"] for event in reference.events("sample")]


@pytest.mark.parametrize(
    ("task", "model", "precision", "args", "fields"),
    [
        ("dpo", "gpt2", "fp32", {}, {"sharding": "full"}),
        ("dpo", "llama", "fp16", {}, {"lora": LORA}),
        ("classification", "bert", "bf16", {"label_smoothing_factor": 0.1}, {"sharding": "full"}),
        ("classification", "distilbert", "fp32", {}, {"lora": LORA}),
    ],
)
def test_other_tasks_on_gpus_follow_the_cpu(launch, task, model, precision, args, fields):
    machine = launch(**emulated_machine(3))
    spec = gpu_spec(machine, model, precision, {"max_steps": 2, **args}, (5, 3, 9, 6, 2, 4, 5), task=task, **fields)
    spec["eval_dataset"] = {"path": spec["train_dataset"], "limit": 3}
    assert_same_training(train(machine, spec, 3), train(machine, spec, device="cpu"), precision)


@pytest.mark.parametrize(
    ("task", "model", "precision", "workers", "fields"),
    [
        ("causal_lm", "llama", "bf16", 1, {}),
        ("causal_lm", "gemma4", "fp32", 2, {"sharding": "full"}),
        ("dpo", "llama", "fp32", 1, {"lora": LORA}),
    ],
)
def test_gpus_that_share_prefixes_follow_a_cpu_that_does_not(launch, task, model, precision, workers, fields):
    machine = launch(**emulated_machine(2))
    args, lengths = {"max_steps": 2, "effective_batch_size": 6}, (17, 12, 19, 14, 12, 16)
    spec = gpu_spec(machine, model, precision, args, lengths, task=task, branching=True, **fields)
    spec["eval_dataset"] = {"path": spec["train_dataset"], "limit": 3}
    job = train(machine, spec, workers)
    assert computed_share(job) < 0.8
    apart = {**spec["args"], "per_device_train_batch_size": 1, "per_device_eval_batch_size": 1}
    assert_same_training(job, train(machine, {**spec, "args": apart}, device="cpu"), precision)


def test_of_two_sizes_of_head_only_the_one_that_tensor_cores_lack_gets_a_notice(launch):
    machine = launch(**emulated_machine(1))
    sizes = {"head_dim": 256, "global_head_dim": 512, "num_attention_heads": 1}
    sizes["rms_norm_eps"] = 1  # or fresh scores, which are unscaled sums of 512 terms, would magnify bf16's rounding
    spec = gpu_spec(machine, "gemma4", "bf16", {"max_steps": 1}, lengths=(5, 3), model_config=sizes)
    job = train(machine, spec)
    (notice,) = job.events("notice")
    assert notice["message"].startswith("Tensor-core attention does not take heads of size 512")
    assert_same_training(job, train(machine, spec, device="cpu"), "bf16")


NO_PRECISION = (
    "the spec sets no precision, so the job computes in fp32 without tensor cores, which is many times slower: "
    "set args.{} to true, or args.tf32 to false if you want fp32"
)


@pytest.mark.parametrize(
    ("device", "capability", "args", "precision", "warnings"),
    [
        ("cuda", 90, {}, "fp32", [NO_PRECISION.format("bf16")]),
        ("cuda", 75, {"bf16": False, "tf32": None}, "fp32", [NO_PRECISION.format("fp16")]),
        ("cuda", 90, {"tf32": False}, "fp32", []),
        ("cuda", 90, {"tf32": True, "bf16": True}, "bf16", []),
        ("cuda", 75, {"tf32": True}, "fp32", ["tf32 has no effect on this cuda device, which computes in fp32"]),
        ("cpu", 90, {"tf32": True}, "fp32", ["tf32 has no effect on this cpu device, which computes in fp32"]),
        ("cpu", 90, {}, "fp32", []),
    ],
)
def test_a_job_says_when_its_precision_is_slow_or_not_the_one_asked_for(
    launch, device, capability, args, precision, warnings
):
    machine = launch(**emulated_machine(2, EMULATED_CAPABILITY=capability))
    job = train(machine, {**gpu_spec(machine), "args": {"max_steps": 1, **args}}, 2, device).show()
    assert (job["execution"]["precision"], job["warnings"]) == (precision, warnings)


def test_only_tf32_gives_up_bits_of_fp32(launch):
    machine = launch(**emulated_machine(1))
    fp32, tf32 = (train(machine, gpu_spec(machine, precision=precision)) for precision in ("fp32", "tf32"))
    assert tf32.column("grad_norm") != pytest.approx(fp32.column("grad_norm"), rel=NORM_TOLERANCE["fp32"])


def outcome(job):
    return job.column("loss"), job.column("grad_norm"), job.artifact("model.safetensors")


def test_bits_repeat_however_streams_interleave_and_with_recomputation(launch):
    jobs = []
    for order, recompute in ("late", False), ("early", False), ("late", True):
        machine = launch(**emulated_machine(2, EMULATED_ORDER=order))
        jobs.append(train(machine, gpu_spec(machine, "gpt2", "bf16", {"gradient_checkpointing": recompute}), 2))
    usual, early, recomputed = jobs
    assert outcome(usual) == outcome(early) == outcome(recomputed)
    assert recomputed.show()["execution"]["memory_bytes"] < usual.show()["execution"]["memory_bytes"]


def test_an_fp16_overflow_redoes_the_step(launch):
    """With one target in a step, the first loss scale takes gradients beyond fp16's range."""
    machine = launch(**emulated_machine(2))
    spec = gpu_spec(machine, "llama", "fp16", {"effective_batch_size": 1}, lengths=(2, 2, 2))
    job = train(machine, spec, 2)
    assert job.events("notice")[0]["message"].startswith("Step 1 overflowed in fp16")
    assert job.column("examples_seen") == [1, 2, 3]
    assert_same_training(job, train(machine, spec, device="cpu"), "fp16")


def last_state(job):
    folder = Path(job.records("checkpoints")[-1]["path"])
    return [(folder / name).read_bytes() for name in ("model.safetensors", "optimizer.safetensors")]


def late_fault(unbroken):
    """Strikes after three quarters of the collectives that a job like this one makes."""
    return f"nccl_error:{device_counts(unbroken, 0)['collectives'] * 3 // 4}"


@pytest.mark.parametrize("sharding", ["optimizer", "full"])
def test_bf16_resumes_byte_for_byte(launch, sharding):
    sound = launch(**emulated_machine(2, EMULATED_REPORT=1))
    whole = train(sound, gpu_spec(sound, "gpt2", "bf16", SAVING, sharding=sharding), 2)
    faulty = launch(**emulated_machine(2, EMULATED_FAULT=late_fault(whole)))
    broken = train(faulty, gpu_spec(faulty, "gpt2", "bf16", SAVING, sharding=sharding, max_restarts=1), 2)
    assert 0 < broken.events("restarted")[0]["data"]["step"] < 4
    assert (outcome(broken), last_state(broken)) == (outcome(whole), last_state(whole))


def test_the_cpu_resumes_what_gpus_began(launch):
    sound = launch(**emulated_machine(2, EMULATED_REPORT=1))
    whole = train(sound, gpu_spec(sound, "gpt2", args=SAVING), 2)
    machine = launch(**emulated_machine(2, EMULATED_FAULT=late_fault(whole)))
    spec = gpu_spec(machine, "gpt2", args=SAVING)
    job = machine.submit(**spec, workers=2)
    assert job.failure()["code"] == "collective_failed"
    job.post("resume", device="cpu", workers=3)
    assert job.wait()["execution"]["device"] == "cpu"
    assert job.column("workers")[0::3] == [2, 3]
    assert_same_training(job, train(machine, spec, device="cpu"), "fp32")


def test_gpus_resume_what_the_cpu_began(service):
    """By hand, since a job on the CPU ends before it could be paused."""
    job = train(service, gpu_spec(service, "gpt2", args=SAVING), device="cpu")
    first = job.records("checkpoints")[0]
    start = training_start(job.show(), Path(first["path"]).parents[1], checkpoints=[first])
    env = {"EMULATED_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0,1"}
    with Ranks(EMULATED / "lockstep-worker-cuda", 2, start, lambda rank: env) as ranks:
        assert [ending["type"] for ending in eventually(ranks.endings, "the end")] == ["done"] * 2
        assert ranks.statuses() == [0, 0]  # and so no leak
    records = [message["record"] for message in ranks.received(0, "metrics")]
    assert [record["tokens_seen"] for record in records] == job.column("tokens_seen")[1:]
    assert [record["loss"] for record in records] == pytest.approx(job.column("loss")[1:], rel=LOSS_TOLERANCE["fp32"])


def device_counts(job, rank):
    eventually(lambda: "launches" in rank_log(job, rank), "the counts that a rank prints as it exits")
    reports = re.findall("CUDA emulation: ({.*})", rank_log(job, rank))
    return {name: count for report in reports for name, count in json.loads(report).items()}


@pytest.mark.parametrize("workers", [1, 2])
def test_what_a_step_costs(launch, workers):
    """Two more steps, each of two micro-batches on every rank."""
    machine = launch(**emulated_machine(2, EMULATED_REPORT=1))
    args = {"effective_batch_size": 2 * workers, "per_device_train_batch_size": 1}
    specs = [gpu_spec(machine, "llama", "bf16", {**args, "max_steps": steps}, lengths=(8,) * 4) for steps in (1, 3)]
    short_job, job = (train(machine, spec, workers) for spec in specs)
    short, long = device_counts(short_job, workers - 1), device_counts(job, workers - 1)
    step = {name: (long[name] - short[name]) / 2 for name in long}
    assert step["drains"] == (1 if workers == 1 else 2)  # one wait, which empties the collectives' stream too
    assert step["downloaded_bytes"] == 8 * 8  # the loss, the norm, four counts and two wishes
    assert step["uploaded_bytes"] == 16 * 13 * 4 + 6 * 8  # 13 indices for each of 16 tokens, and the counts and wishes
    assert step["allocations"] == step["heuristics"] == 0
    assert step["tensor_core_instructions"] > 0
    assert step["launches"] <= 150  # a budget: fusing less than now breaks it
    if workers > 1:
        assert step["collectives"] == 2 * 4 + 1  # a bucket each for the head, two layers and the embedding; the sums
        assert long["longest_overlap"] >= 2 * 9  # both layers' launches go on while the head's weights are gathered
        # Gradients once in fp32 and weights once in bf16, with the padding of a tiny vocabulary and tiny tensors.
        assert 1 <= step["collective_bytes"] / ((4 + 2) * job.show()["plan"]["parameters"]) < 1.25


def test_a_sharded_step_gathers_ahead_and_waits_once(launch):
    machine = launch(**emulated_machine(2, EMULATED_REPORT=1))
    args = {"effective_batch_size": 2, "per_device_train_batch_size": 1}
    specs = [
        gpu_spec(machine, "llama", "bf16", {**args, "max_steps": steps}, (8,) * 4, sharding="full") for steps in (1, 2)
    ]
    short, long = (device_counts(train(machine, spec, 2), 1) for spec in specs)
    step = {name: long[name] - short[name] for name in long}
    assert (step["drains"], step["allocations"]) == (2, 0)
    # Four stages are gathered and reduced, and the embedding is gathered again. The layers are still in their windows.
    assert step["collectives"] == 2 * 4 + 1 + 1
    assert long["longest_overlap"] >= 9  # a layer's launches


def assert_parted_at_a_tie(machine, spec, precision, *rows):
    """By the CPU, the first tokens that differ are as likely as each other, within a few roundings of a logit."""
    sequences = [[int(id) for id in f"{row['prompt']} {row['generated']}".split()] for row in rows]
    at = next(i for i, (one, other) in enumerate(zip(*sequences, strict=False)) if one != other)
    dataset = machine.write("tie.jsonl", [{"input_ids": ids[: at + 1]} for ids in sequences])
    scoring = {**spec, "eval_dataset": dataset, "save_predictions": True, "args": {"do_train": False}}
    one, other = (row["token_logprobs"][-1] for row in predictions(train(machine, scoring, device="cpu")))
    assert abs(one - other) < {"fp32": 1e-5, "fp16": 2**-7, "bf16": 2**-4}[precision]


@pytest.mark.parametrize(
    ("model", "precision", "fields"),
    [
        ("qwen3_5", "fp32", {"sharding": "full"}),
        ("gemma4", "fp16", {}),
        ("gpt2", "bf16", {"lora": LORA, "quantization": "nf4"}),
    ],
)
def test_gpus_generate_what_the_cpu_does(launch, model, precision, fields):
    machine = launch(**emulated_machine(2))
    args = {"do_train": False, "predict_with_generate": True, "generation_max_new_tokens": 3}
    spec = gpu_spec(machine, model, precision, args, **fields)
    spec["model"] = {"config": {**spec["model"]["config"], "initializer_range": 0.2}}
    spec["eval_dataset"] = machine.write("answers.jsonl", answer_rows([12, 3, 7]))
    got, wanted = predictions(train(machine, spec, 2)), predictions(train(machine, spec, device="cpu"))
    assert len({row["generated"] for row in got}) == 3
    for own, other in zip(got, wanted, strict=True):
        if own["generated"] != other["generated"]:
            assert_parted_at_a_tie(machine, spec, precision, own, other)
