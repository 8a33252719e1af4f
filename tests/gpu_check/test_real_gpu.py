"""What emulation cannot prove. `make gpu-check` runs this; docs/gpus.md says how."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.gpu import LOSS_TOLERANCE, NORM_TOLERANCE, assert_same_training
from support.ranks import Ranks, training_start
from support.service import eventually

NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
GPT2_124M = {"model_type": "gpt2", "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_head": 12, "n_layer": 12}
QWEN_500M = {
    "model_type": "qwen2",
    "vocab_size": 151936,
    "max_position_embeddings": 32768,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "num_hidden_layers": 24,
    "tie_word_embeddings": True,
}
# name: the config, rows in a step, and what makes it small while keeping its heads' size
SHAPES = {
    "GPT-2 124M": ({**GPT2_124M, **NO_DROPOUT}, 16, {"n_embd": 64, "n_head": 1, "n_layer": 1}),
    "Qwen2.5-0.5B": (
        QWEN_500M,
        8,
        {
            "hidden_size": 128,
            "intermediate_size": 72,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "num_hidden_layers": 2,
        },
    ),
}
SMALL_VOCABULARY = 101
TIMED_TOKENS, WARMUP_STEPS, TIMED_STEPS = 1024, 5, 20
SANITIZER_SECONDS = 100
# Two processes that claim different hosts may share a card. They then talk over sockets.
ONE_CARD = {"NCCL_NET": "Socket", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}


def require_bf16(machine):
    if float(machine.gpus[0]["compute_capability"]) < 8:
        pytest.skip("this GPU has no bf16")


def small(name):
    config, _, changes = SHAPES[name]
    return {**config, **changes, "vocab_size": SMALL_VOCABULARY}


def write_counting_rows(server, name, lengths, vocabulary):
    """Rows that count upwards, which a model learns in a few steps."""
    starts = random.Random(0).choices(range(vocabulary), k=len(lengths))
    rows = [[(start + i) % vocabulary for i in range(length)] for start, length in zip(starts, lengths, strict=True)]
    return server.write(name, [{"input_ids": row} for row in rows])


def run_trainer(server, machine, jobs):
    server.write("jobs.json", json.dumps(jobs))
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": machine.gpus[0]["uuid"]}
    command = [sys.executable, Path(__file__).with_name("trainer.py"), "jobs.json", "results.json"]
    subprocess.run(command, cwd=server.files, env=env, check=True)
    return json.loads((server.files / "results.json").read_text())


def train(server, spec, precision="fp32", **fields):
    """Fails if the job gave way to a slower path, which it reports but survives."""
    args = spec["args"] if precision == "fp32" else {**spec["args"], precision: True}
    job = server.submit(**{**spec, "device": "cuda", "workers": 1, "max_restarts": 0, "args": args, **fields})
    finished = job.wait()
    assert finished["execution"]["precision"] == precision
    assert not [event["message"] for event in job.events("notice") if "loss scale" not in event["message"]]
    return job


@pytest.fixture(scope="module")
def references(server, machine):
    """For each shape made small: a spec, and the losses that Trainer gets from it in fp32 on the CPU."""
    steps, longest = (3, 20) if machine.emulated else (20, 200)
    lengths = random.Random(1).choices(range(2, longest), k=4 * steps)
    dataset = write_counting_rows(server, "curve.jsonl", lengths, SMALL_VOCABULARY)
    args = {"max_steps": steps, "per_device_train_batch_size": 4, "learning_rate": 1e-3, "weight_decay": 0.1}
    args |= {"shuffle": False, "save_strategy": "no"}
    specs = {name: {"model": f"start-{i}", "train_dataset": dataset, "args": args} for i, name in enumerate(SHAPES)}
    jobs = {name: {"spec": specs[name], "config": small(name), "use_cpu": True} for name in SHAPES}
    losses = run_trainer(server, machine, jobs)
    return {name: (specs[name], losses[name]) for name in SHAPES}


def test_operation_cases(machine):
    subprocess.run([machine.programs / "gpu-cases", *([] if machine.emulated else ["--large"])], check=True)


@pytest.mark.parametrize("precision", LOSS_TOLERANCE)
@pytest.mark.parametrize("name", SHAPES)
def test_the_loss_curve_is_trainers(server, machine, references, name, precision):
    if precision == "bf16":
        require_bf16(machine)
    spec, expected = references[name]
    losses = train(server, spec, precision).column("loss")
    worst = max(abs(loss / reference - 1) for loss, reference in zip(losses, expected, strict=True))
    machine.findings.append(f"{name}, made small, {precision}: losses within {worst:.1e} of Trainer's in fp32")
    # The tolerance is for three steps, and each update adds its own rounding to the weights.
    assert losses == pytest.approx(expected, rel=LOSS_TOLERANCE[precision] * len(losses) / 3)


def test_a_run_with_dropout_repeats_bit_for_bit_and_matches_the_cpu(server, references):
    spec = {**references["GPT-2 124M"][0], "model_config": dict.fromkeys(NO_DROPOUT, 0.1)}
    spec["args"] = {**spec["args"], "max_steps": 3}
    first, second = train(server, spec, "fp16"), train(server, spec, "fp16")
    assert first.artifact("model.safetensors") == second.artifact("model.safetensors")
    assert_same_training(first, train(server, spec, device="cpu"), "fp16")


def test_two_nccl_ranks_train_as_one_does(server, machine):
    # Large enough for several buckets, so that reduction runs beside the backward pass.
    config = small("GPT-2 124M") if machine.emulated else {**GPT2_124M, "n_layer": 6, "vocab_size": SMALL_VOCABULARY}
    dataset = write_counting_rows(server, "ranks.jsonl", range(5, 18), SMALL_VOCABULARY)
    args = {"num_train_epochs": 1, "effective_batch_size": 4, "save_strategy": "no"}
    spec = {"model": {"config": config}, "train_dataset": dataset, "args": args}
    one = train(server, spec)
    if len(machine.gpus) > 1:
        two = train(server, spec, workers=2)
        assert_same_training(two, one, "fp32")
        machine.findings.append(f"two NCCL ranks on two GPUs agree with one, in attempt {two.show()['attempt']}")
        return
    # The scheduler gives a GPU to one rank, so these two are started by hand.
    planned = server.submit(**spec, workers=2, dry_run=True).wait()
    folder = Path(one.show()["artifacts_path"]).parent.with_name(planned["id"])
    start = training_start(planned, folder, gpu=machine.gpus[0]["index"], peer_to_peer=False)
    worker = machine.programs / "lockstep-worker-cuda"
    with Ranks(worker, 2, start, lambda rank: {**ONE_CARD, "NCCL_HOSTID": f"rank{rank}"}) as ranks:
        assert eventually(ranks.endings, "both ranks to end") == [{"type": "done"}] * 2
    records = [message["record"] for message in ranks.received(0, "metrics")]
    assert [record["tokens_seen"] for record in records] == one.column("tokens_seen")
    for name, tolerance in ("loss", LOSS_TOLERANCE), ("grad_norm", NORM_TOLERANCE):
        assert [record[name] for record in records] == pytest.approx(one.column(name), rel=tolerance["fp32"])
    machine.findings.append("two NCCL ranks on one GPU agree with one; peer-to-peer transfers were not tried")


def test_speed_beside_trainer(server, machine):
    """It reports the speeds, and fails only if a run does."""
    require_bf16(machine)
    tokens, warmup, timed = (8, 1, 2) if machine.emulated else (TIMED_TOKENS, WARMUP_STEPS, TIMED_STEPS)
    jobs, speeds = {}, {}
    for index, (name, (config, rows, _)) in enumerate(SHAPES.items()):
        rows = 2 if machine.emulated else int(os.environ.get("GPU_CHECK_ROWS", rows))
        config = small(name) if machine.emulated else config
        lengths = [tokens] * rows * (warmup + timed)
        dataset = write_counting_rows(server, f"speed-{index}.jsonl", lengths, config["vocab_size"])
        args = {"max_steps": warmup + timed, "per_device_train_batch_size": rows, "bf16": True, "save_strategy": "no"}
        spec = {"model": {"config": config}, "train_dataset": dataset, "args": args}
        jobs[name] = {"spec": spec, "use_cpu": machine.emulated, "warmup_steps": warmup}
        first, *_, last = train(server, spec, "bf16").records("metrics")[warmup - 1 :]
        speeds[name] = (last["tokens_seen"] - first["tokens_seen"]) / (last["time"] - first["time"])
        machine.findings.append(f"{name}, bf16, {rows} rows of {tokens} tokens a step: {speeds[name]:,.0f} tokens/s")
    for name, theirs in run_trainer(server, machine, jobs).items():
        machine.findings.append(
            f"{name}: Trainer {theirs:,.0f} tokens/s; Lockstep is {speeds[name] / theirs:.2f} times as fast"
        )


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer(machine, tool):
    if machine.emulated:
        pytest.skip("compute-sanitizer needs a real GPU")
    sanitizer = shutil.which("compute-sanitizer")
    assert sanitizer, "compute-sanitizer is not on PATH"
    # Errors from calls are the program's to judge: some are expected.
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    subprocess.run([sanitizer, *options, machine.programs / "gpu-cases"], check=True, timeout=SANITIZER_SECONDS)
