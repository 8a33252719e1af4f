"""DPO's counts, metrics and reference. tests/parity holds its losses to TRL."""

import json
import math
import re
import statistics

import pytest

from support.faults import READS
from support.saves import folder_of
from support.tasks import pair_rows, task_spec
from support.tiny import GPT2, assert_same_training

ENTRY_BYTES, ROUND_BATCHES = 24, 16
REWARDS = ("reward_chosen", "reward_rejected", "reward_margin", "reward_accuracy")
LENGTHS = [5 + i * 7 % 23 for i in range(40)]
ARGS = {"per_device_train_batch_size": 1, "effective_batch_size": 8, "num_train_epochs": 2, "learning_rate": 0.003}


def scorings(job):
    """How many pairs each attempt set out to score."""
    return [event["data"]["pairs"] for event in job.events("reference")]


def test_an_example_is_a_pair(service):
    rows = pair_rows(LENGTHS[:7])
    spec = task_spec(service, "dpo", LENGTHS[:7], args={"effective_batch_size": 3, "shuffle": False, "max_steps": 3})
    job = service.run(**spec, workers=4)
    steps = [rows[:3], rows[3:6], rows[6:]]
    answers = [sum(len(row["chosen_ids"] + row["rejected_ids"]) for row in step) for step in steps]
    prompts = [sum(len(row["prompt_ids"]) for row in step) for step in steps]
    assert job.column("batch_examples") == [3, 3, 1]
    assert job.column("batch_target_tokens") == answers
    assert job.column("batch_tokens") == [a + 2 * p for a, p in zip(answers, prompts, strict=True)]


@pytest.mark.parametrize("lora", [None, {"r": 2, "lora_dropout": 0.5}], ids=["whole", "lora"])
def test_a_model_that_does_not_move_equals_its_reference_despite_dropout(service, lora):
    config = {**GPT2, "resid_pdrop": 0.3, "attn_pdrop": 0.3}
    args = {"max_steps": 3, "learning_rate": 0, "per_device_train_batch_size": 3}
    job = service.run(**task_spec(service, "dpo", LENGTHS, config, args, lora=lora, eval_dataset={"split": 0.2}))
    for record in job.records("metrics") + job.records("evaluations"):
        assert record["loss"] == pytest.approx(math.log(2), rel=1e-12)
        assert [record[name] for name in REWARDS] == [0] * 4
    assert lora or json.loads(job.artifact("config.json"))["resid_pdrop"] == 0.3


def test_predictions_add_up_to_the_evaluation(service):
    spec = task_spec(service, "dpo", LENGTHS, args=ARGS, save_predictions=True, workers=3)
    job = service.run(**spec, eval_dataset=spec["train_dataset"])
    evaluation, lines = job.show()["last_evaluation"], job.artifact("predictions.jsonl").splitlines()
    predictions = [json.loads(line) for line in lines]
    assert [line["index"] for line in predictions] == list(range(len(LENGTHS)))
    for name in ("loss", *REWARDS[:3]):
        assert statistics.mean(line[name] for line in predictions) == pytest.approx(evaluation[name], rel=1e-5)
    for line in predictions:
        assert line["loss"] == pytest.approx(math.log1p(math.exp(-line["reward_margin"])), rel=1e-5)
    assert evaluation["reward_accuracy"] == statistics.mean(line["reward_margin"] > 0 for line in predictions) > 0.9
    assert "perplexity" not in evaluation


def test_a_short_run_scores_only_the_pairs_that_it_meets(service):
    constant = {**ARGS, "lr_scheduler_type": "constant"}
    short, long = (service.run(**task_spec(service, "dpo", LENGTHS, args={**constant, "max_steps": n})) for n in (2, 6))
    assert (scorings(short), scorings(long)) == ([16], [40])
    assert short.column("loss") == pytest.approx(long.column("loss")[:2], rel=1e-6)


@pytest.mark.parametrize(("chosen", "rejected"), [(139, 139), (139, 20), (20, 139)])
def test_the_advised_max_length_is_that_of_one_sequence(service, chosen, rejected):
    rows = [{"prompt_ids": [1], "chosen_ids": [2] * chosen, "rejected_ids": [3] * rejected}, *pair_rows([9] * 3)]
    spec = task_spec(service, "dpo", args={"max_steps": 1}, train_dataset=service.write("long.jsonl", rows))
    needed = re.search(r"needs (\d+) bytes", service.submit(**spec, memory_limit_bytes=100_000).failure()["message"])
    spec["memory_limit_bytes"] = int(needed[1]) - 1
    assert "max_length 139 (which cuts 1 example)" in service.submit(**spec).failure()["message"]
    service.run(**spec, max_length=139)


def test_a_job_that_only_evaluates_is_told_that_it_meets_itself(service):
    spec = task_spec(service, "dpo", args={"do_train": False})
    shown = service.run(eval_dataset=spec.pop("train_dataset"), **spec).show()
    assert shown["last_evaluation"]["loss"] == pytest.approx(math.log(2))
    assert ["its own reference" in warning for warning in shown["warnings"]] == [True]


def hold_in_second_round(faulty, kind, spec):
    faulty.arm(kind, rank=0, phase="reference", nth=ROUND_BATCHES + 3)
    job = faulty.submit(**spec, stall_timeout_seconds=2 if kind == "held_loss" else 60)
    job.when(lambda _: faulty.has_struck(), "the fault")
    return job


def test_the_reference_shows_progress_and_survives_a_pause(faulty):
    spec = task_spec(faulty, "dpo", LENGTHS, args=ARGS)
    undisturbed = faulty.run(**spec)
    job = hold_in_second_round(faulty, "slow_loss", spec)
    wanted = {"done": ROUND_BATCHES + 2, "total": 40, "unit": "pairs"}
    job.when(lambda job: (job["phase"], job["phase_progress"]) == ("reference", wanted), "its progress")
    job.post("pause")
    assert job.wait("paused")["progress"]["step"] == 0
    job.post("resume")
    job.wait()
    assert scorings(job) == [40, 40 - ROUND_BATCHES]
    assert_same_training(job, undisturbed, 0)


def test_a_stall_in_the_reference_is_named_and_loses_one_round(faulty):
    spec = task_spec(faulty, "dpo", LENGTHS, args=ARGS)
    undisturbed = faulty.run(**spec)
    job = hold_in_second_round(faulty, "held_loss", spec)
    job.wait()
    assert [event["data"]["phase"] for event in job.events("worker_stalled")] == ["reference"]
    assert scorings(job) == [40, 40 - ROUND_BATCHES]
    assert_same_training(job, undisturbed, 0)


def paused_midway(faulty, spec):
    faulty.arm("slow_loss", rank=0, step=3, phase="backward")
    job = faulty.submit(**spec)
    job.when(lambda _: faulty.has_struck(), "the fault")
    job.post("pause")
    assert job.wait("paused")["progress"]["step"] == 3
    return job


@pytest.mark.parametrize("sharding", ["optimizer", "full"])
def test_a_damaged_reference_is_scored_again_by_the_starting_weights(faulty, sharding):
    spec = task_spec(faulty, "dpo", LENGTHS, args=ARGS, workers=2, sharding=sharding, eval_dataset={"split": 0.1})
    undisturbed, job = faulty.run(**spec), paused_midway(faulty, spec)
    stored = bytearray((folder_of(job) / "train.reference").read_bytes())
    stored[34 * ENTRY_BYTES] ^= 1
    (folder_of(job) / "train.reference").write_bytes(stored)
    (folder_of(job) / "eval.reference").unlink()
    job.post("resume")
    job.wait()
    assert scorings(job) == [40, 40 - 2 * ROUND_BATCHES]
    assert_same_training(job, undisturbed, 0)
    assert job.show()["last_evaluation"]["loss"] == undisturbed.show()["last_evaluation"]["loss"]


def test_an_unreadable_reference_is_not_forgotten(faulty):
    spec = task_spec(faulty, "dpo", LENGTHS, args=ARGS)
    undisturbed, job = faulty.run(**spec), paused_midway(faulty, spec)
    below = (folder_of(job) / "train.reference").relative_to(faulty.calls.folder)
    faulty.calls.arm(READS, 1, 5, count=1000, below=below)
    job.post("resume")
    assert job.failure()["code"] == "io_error"
    faulty.calls.disarm()
    job.post("resume", workers=3)
    job.wait()
    assert scorings(job) == [40]
    assert_same_training(job, undisturbed, 2e-5)


def test_a_reference_that_is_not_finite_fails_the_job(faulty):
    faulty.arm("nan_loss", rank=1, phase="reference")
    error = faulty.submit(**task_spec(faulty, "dpo", LENGTHS, args=ARGS, workers=2)).failure()
    assert (error["code"], "before any training" in error["message"]) == ("non_finite_loss", True)
