"""Checkpoints: a job goes on from any step, on any worker count, whatever happens to a save."""

import contextlib
import json
import sqlite3

import pytest

from support.saves import (
    EVERY_STEP,
    LENGTHS,
    checkpoint_folder,
    flip_a_bit,
    overfitting_spec,
    saved_steps,
    stopped_after,
)
from support.service import eventually
from support.tiny import GPT2, assert_same_training, tiny_spec
from support.weights import write_constant_model


@pytest.mark.parametrize("lora", [None, {"r": 2, "lora_dropout": 0.1}], ids=["full", "lora"])
def test_every_stopping_point_gives_the_same_bits(faulty, lora):
    spec = tiny_spec(faulty, LENGTHS, GPT2, {**EVERY_STEP, "eval_strategy": "epoch", "eval_on_start": True}, lora=lora)
    spec |= {"workers": 2, "eval_dataset": spec["train_dataset"]}
    unbroken = faulty.run(**spec)
    assert unbroken.column("batch_examples") == [4, 4, 2] * 3
    evaluations = [(result["step"], result["loss"]) for result in unbroken.records("evaluations")]
    for step in range(9):
        job = stopped_after(faulty, spec, step)
        job.post("resume")
        job.wait()
        assert_same_training(job, unbroken, 0)
        assert job.column("attempt") == [1] * step + [2] * (9 - step)
        assert [(result["step"], result["loss"]) for result in job.records("evaluations")] == evaluations


@pytest.mark.parametrize("workers", [1, 2, 7])
def test_resume_on_another_worker_count(faulty, workers):
    args = {"per_device_train_batch_size": 1, "num_train_epochs": 1, "learning_rate": 0.01, "save_steps": 1}
    spec = tiny_spec(faulty, range(2, 34), args=args, workers=4)
    unbroken, job = faulty.run(**spec), stopped_after(faulty, spec, 3)
    job.post("resume", workers=workers)
    progress = job.wait()["progress"]
    assert (progress["step"], progress["examples_seen"], progress["effective_batch_size"]) == (8, 32, 4)
    assert job.column("workers") == [4] * 3 + [workers] * 5
    assert_same_training(job, unbroken, 2e-5)


@pytest.mark.parametrize("nth", [1, 2], ids=["step", "evaluation"])
def test_a_pause_waits_for_no_further_step(faulty, nth):
    args = {**EVERY_STEP, "save_strategy": "no", "eval_strategy": "epoch"}
    spec = tiny_spec(faulty, LENGTHS, args=args, workers=2)
    spec["eval_dataset"] = spec["train_dataset"]
    unbroken = faulty.run(**spec)
    faulty.arm("slow_loss", rank=1, step=3, nth=nth)
    job = faulty.submit(**spec)
    job.when(lambda job: job["progress"]["step"] >= 2 and faulty.has_struck(), "step 3")
    job.post("pause")
    assert job.wait("paused")["progress"]["step"] == 3
    assert saved_steps(job) == [3]
    job.post("resume")
    job.wait()
    assert [result["step"] for result in job.records("evaluations")] == [3, 6, 9]
    assert_same_training(job, unbroken, 0)


def test_a_job_that_only_evaluates_pauses_at_once(faulty):
    spec = tiny_spec(faulty, LENGTHS, args={"do_train": False})
    faulty.arm("slow_loss")
    job = faulty.submit(**spec, eval_dataset=spec["train_dataset"])
    job.when(lambda job: job["phase"] == "evaluating" and faulty.has_struck(), "the evaluation")
    assert job.post("pause")["state"] == "paused"
    job.post("resume")
    job.wait()
    assert [result["examples"] for result in job.records("evaluations")] == [len(LENGTHS)]


def test_resume_cannot_change_the_effective_batch(faulty):
    job = stopped_after(faulty, tiny_spec(faulty, LENGTHS, args=EVERY_STEP), 2)
    error = faulty.expect(422, "POST", f"{job.path}/resume", {"args": {"effective_batch_size": 2}})["error"]
    assert error["param"] == "args"


def test_editing_the_dataset_after_preparation_changes_nothing(faulty):
    spec = tiny_spec(faulty, LENGTHS, args=EVERY_STEP)
    unbroken, job = faulty.run(**spec), stopped_after(faulty, spec, 4)
    faulty.write(spec["train_dataset"], "no longer a dataset")
    job.post("resume")
    job.wait()
    assert_same_training(job, unbroken, 0)


def test_changed_weights_are_refused_until_they_are_back(faulty):
    spec = tiny_spec(faulty, LENGTHS, args=EVERY_STEP, model=write_constant_model(faulty))
    job = stopped_after(faulty, spec, 2)
    write_constant_model(faulty, {1: 1})
    job.post("resume")
    error = job.failure()
    assert error["code"] == "inputs_changed"
    assert "constant/model.safetensors has changed" in error["message"]
    assert saved_steps(job) == [1, 2]
    write_constant_model(faulty)
    job.post("resume")
    assert job.wait()["progress"]["step"] == 9


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def miscount(path):
    manifest = json.loads(path.read_text())
    manifest["state"]["examples_seen"] += 1
    path.write_text(json.dumps(manifest))


def test_changed_tokens_are_refused(faulty):
    job = stopped_after(faulty, tiny_spec(faulty, LENGTHS, args=EVERY_STEP), 2)
    flip_a_bit(faulty.data / "jobs" / job.id / "train.tokens")
    job.post("resume")
    error = job.failure()
    assert error["code"] == "inputs_changed"
    assert "train.tokens has changed" in error["message"]
    assert saved_steps(job) == [1, 2]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", cut_short),
        ("optimizer.safetensors", flip_a_bit),
        ("checkpoint.json", cut_short),
        ("checkpoint.json", miscount),
    ],
)
def test_damaged_checkpoint_falls_back_and_says_so(faulty, name, damage):
    spec = tiny_spec(faulty, LENGTHS, args={**EVERY_STEP, "save_steps": 2}, workers=2)
    unbroken, job = faulty.run(**spec), stopped_after(faulty, spec, 5)
    damage(checkpoint_folder(job, 4) / name)
    job.post("resume")
    job.wait()
    assert [event["data"]["step"] for event in job.events("restarted")] == [2]
    assert any("damaged" in event["message"] for event in job.events("notice"))
    assert saved_steps(job) == [2, 4, 6, 8, 9]
    assert_same_training(job, unbroken, 0)


@pytest.mark.parametrize("name", ["checkpoint.json", "optimizer.safetensors"])
def test_a_checkpoint_that_may_not_be_read_is_not_taken_for_damaged(faulty, name):
    job = stopped_after(faulty, tiny_spec(faulty, LENGTHS, args={**EVERY_STEP, "save_total_limit": 1}), 5)
    path = checkpoint_folder(job, 5) / name
    path.chmod(0)
    job.post("resume")
    error = job.failure()
    assert error["code"] == "io_error"
    assert f"{path}: Permission denied" in error["message"]
    path.chmod(0o600)
    job.post("resume")
    job.wait()
    assert job.column("attempt") == [1] * 5 + [3] * 4


def test_a_best_checkpoint_that_was_pruned_is_not_waited_for(faulty):
    """Going back past a damaged best checkpoint revives the one before, and a rerun need not better it."""
    job = stopped_after(faulty, overfitting_spec(faulty), 11)
    best = job.show()["best_evaluation"]["step"]
    faulty.stop()
    with contextlib.closing(sqlite3.connect(faulty.data / "lockstep.db")) as database, database:
        database.execute("DELETE FROM checkpoints WHERE step = ?", [best])
    faulty.start()
    job.post("resume")
    shown = job.wait()
    assert shown["artifacts_step"] == 12 and "it was pruned" in shown["warnings"][0]


def test_replicas_that_differ_are_never_saved(faulty):
    faulty.arm("bit_flip", rank=1, step=4)
    job = faulty.submit(**tiny_spec(faulty, LENGTHS, args={**EVERY_STEP, "save_steps": 2}, workers=2, max_restarts=0))
    error = job.failure()
    assert error["code"] == "replica_mismatch"
    assert "rank 1" in error["message"]
    assert saved_steps(job) == [2]


def test_best_evaluation_is_saved_and_exported_whatever_the_intervals(service):
    job = service.run(**overfitting_spec(service))
    best = min(job.records("evaluations"), key=lambda result: result["loss"])
    assert best["step"] % 5 != 0 and best["step"] < 12
    assert job.show()["best_evaluation"]["step"] == best["step"]
    assert [(kept["step"], kept["best"]) for kept in job.records("checkpoints")] == [(best["step"], True), (12, False)]
    check = service.run(model=job.id, eval_dataset="eval.jsonl", args={"do_train": False})
    assert check.show()["last_evaluation"]["loss"] == best["loss"]


def test_a_damaged_best_checkpoint_gives_way_to_the_last_step(faulty):
    job = stopped_after(faulty, {**overfitting_spec(faulty), "workers": 2}, 11)
    best = job.show()["best_evaluation"]["step"]
    assert saved_steps(job) == [best, 10]
    flip_a_bit(checkpoint_folder(job, best) / "model.safetensors")
    job.post("resume")
    ended = job.wait()
    assert [warning for warning in ended["warnings"] if f"best checkpoint, that of step {best}, is damaged" in warning]
    check = faulty.run(model=job.id, eval_dataset="eval.jsonl", args={"do_train": False})
    assert check.show()["last_evaluation"]["loss"] == ended["last_evaluation"]["loss"]


@pytest.mark.parametrize("lora", [None, {"r": 2, "merge": True}], ids=["full", "merged"])
def test_any_checkpoint_can_be_exported(faulty, lora):
    spec = tiny_spec(faulty, LENGTHS, args={**EVERY_STEP, "lr_scheduler_type": "constant"}, lora=lora)
    job = stopped_after(faulty, spec, 5)
    job.post("export", step=3)
    eventually(lambda: job.show()["artifacts_path"], "the export")
    shorter = faulty.run(**{**spec, "args": {**spec["args"], "max_steps": 3}})
    for name in ("model.safetensors", "config.json"):
        assert job.artifact(name) == shorter.artifact(name)


def test_new_job_starts_from_a_checkpoint(service):
    spec = tiny_spec(service, LENGTHS, args={**EVERY_STEP, "eval_strategy": "epoch"})
    job = service.run(**spec, eval_dataset=spec["train_dataset"])
    later = service.run(model=f"{job.id}@6", eval_dataset=spec["train_dataset"], args={"do_train": False})
    assert later.show()["last_evaluation"]["loss"] == job.records("evaluations")[1]["loss"]


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_new_job_refuses_a_damaged_checkpoint(service, lora):
    spec = tiny_spec(service, LENGTHS, args=EVERY_STEP, lora=lora)
    job = service.run(**spec)
    flip_a_bit(checkpoint_folder(job, 6) / ("adapter_model.safetensors" if lora else "model.safetensors"))

    def start_from(step):
        name = f"{job.id}@{step}"
        return service.submit(**spec | ({"lora": {"from": name}} if lora else {"model": name}), dry_run=True)

    start_from(5).wait()
    error = start_from(6).failure()
    assert (error["code"], error["param"]) == ("bad_checkpoint", "lora.from" if lora else "model")
    assert f"{job.id}@6" in error["message"]
