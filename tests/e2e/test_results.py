"""A result is replaced whole or not at all, says which step it is, and is made of the weights that were planned."""

import contextlib
import errno
import json
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.faults import KILL, WRITES, FailingCalls
from support.old_schema import downgrade
from support.puppets import await_end
from support.saves import (
    EVERY_STEP,
    LENGTHS,
    assert_tidy,
    await_export,
    export,
    folder_of,
    overfitting_spec,
    result_of,
    saved_steps,
    stopped_after,
)
from support.service import Job, eventually
from support.tiny import tiny_spec
from support.weights import write_constant_model


def played_result(stage, prepares=False):
    """A job that has succeeded with the result "old", and has checkpoints of steps 1 and 2."""
    job = stage.submit()
    if prepares:
        preparer = stage.child()
        preparer.send("plan", plan={})
        preparer.end()
    [rank] = stage.ranks(job)
    for step in (1, 2):
        rank.steps(step, step)
        rank.save(step)
    rank.end(weights=b"old", step=2)
    job.wait()
    return job


def held(job):
    return job.show()["artifacts_step"], job.artifact("model.safetensors")


@pytest.mark.parametrize("says_done", [False, True], ids=["staged", "done"])
def test_a_cancelled_export_changes_nothing(theatre, says_done):
    stage = theatre()
    job = played_result(stage)
    job.post("export", step=1)
    exporter = stage.child()
    exporter.stage(b"new")
    if says_done:
        exporter.send("done", step=1)
    reply = stage.service.request("POST", f"{job.path}/cancel")
    error = await_export(job, 1)["error"]
    assert (reply.status, *held(job)) == ((200, 2, b"old") if error or not says_done else (409, 1, b"new"))
    await_end([exporter.pid])
    assert_tidy(folder_of(job))


@pytest.mark.parametrize("cancels", [False, True], ids=["redone", "cancelled"])
def test_the_server_can_die_anywhere_in_a_swap(theatre, tmp_path, cancels):
    calls = FailingCalls(tmp_path)
    stage = theatre(env=calls.env)
    service = stage.service
    for arm in calls.each(WRITES, [KILL], program="lockstep", below="service-0/data/jobs", fewest=4):
        job = played_result(stage)
        assert_tidy(folder_of(job))
        job.post("export", step=1)
        exporter = stage.child()
        arm()
        exporter.end(weights=b"new", step=1)
        with contextlib.suppress(ConnectionError):
            await_export(job, 1)
            job.service.request("POST", f"{job.path}/pause")  # returns after the commit's effects
        if calls.disarm():
            service.await_exit(-9)
            service.start()
        was_pending = not job.events("export")
        if was_pending and cancels:
            stage.child()
            job.post("cancel")
        elif was_pending:
            stage.child().end(weights=b"new", step=1)
        failed = bool(await_export(job, 1)["error"])
        assert (failed, held(job)) == ((True, (2, b"old")) if was_pending and cancels else (False, (1, b"new")))


def test_a_result_that_cannot_be_put_back_is_kept_and_named(theatre, tmp_path):
    calls = FailingCalls(tmp_path)
    stage = theatre(env=calls.env)
    job = played_result(stage)
    job.post("export", step=1)
    exporter = stage.child()
    moving_in = 4  # after the model card is created and written, and the old result is moved aside
    calls.arm(
        WRITES, moving_in, errno.EIO, count=100, program="lockstep", below=f"service-0/data/jobs/{job.id}/artifacts"
    )
    exporter.end(weights=b"new", step=1)
    assert await_export(job, 1)["error"]["code"] == "io_error"
    calls.disarm()
    aside = Path(job.events("notice")[-1]["data"]["path"])
    assert (job.show()["artifacts_path"], (aside / "model.safetensors").read_bytes()) == (None, b"old")
    job.post("export", step=1)
    stage.child().end(weights=b"new", step=1)
    assert (await_export(job, 2)["error"], held(job)) == (None, (1, b"new"))
    assert_tidy(folder_of(job))


def test_a_result_that_is_away_is_not_an_empty_one(theatre, tmp_path):
    job = played_result(theatre())
    (folder_of(job) / "artifacts").rename(tmp_path / "away")
    assert job.service.request("GET", f"{job.path}/artifacts").json()["error"]["code"] == "io_error"


def test_predictions_go_only_with_their_own_step(service):
    spec = tiny_spec(service, LENGTHS, args=EVERY_STEP, save_predictions=True)
    job = service.run(**spec, eval_dataset=spec["train_dataset"])
    last = result_of(job)
    assert job.show()["artifacts_step"] == 9 and "predictions.jsonl" in last
    assert job.post("export", step=3)["artifacts_step"] in (None, 3)
    await_export(job, 1)
    assert job.show()["artifacts_step"] == 3 and result_of(job).keys() == last.keys() - {"predictions.jsonl"}
    assert export(job) == {"step": 3, "merge": False, "dtype": "fp32", "gguf": None, "error": None}
    export(job, step=9)
    assert (job.show()["artifacts_step"], result_of(job)) == (9, last)


def test_the_best_step_is_named_and_so_is_that_of_the_predictions(service):
    shown = service.run(**overfitting_spec(service), save_predictions=True).show()
    best = shown["best_evaluation"]["step"]
    assert shown["artifacts_step"] == best < 12
    [warning] = shown["warnings"]
    assert warning == f"save_predictions scores the last step, 12, and not the best checkpoint, that of step {best}"


def test_a_database_of_version_1_learns_its_results_steps(faulty):
    spec = tiny_spec(faulty, LENGTHS, args=EVERY_STEP)
    plain, exported, best = faulty.run(**spec), faulty.run(**spec), faulty.run(**overfitting_spec(faulty))
    unfinished, partial, finished = (stopped_after(faulty, spec, 5) for _ in range(3))
    for job, step in (exported, 7), (exported, 4), (partial, 2), (finished, 3):
        export(job, step=step)
    shutil.rmtree(folder_of(exported) / "checkpoints/step-6")
    assert export(exported, step=6)["error"]
    finished.post("resume")
    finished.wait()
    jobs = [plain, exported, best, unfinished, partial, finished]
    faulty.stop()
    downgrade(faulty, 1)
    faulty.start()
    assert [job.show()["artifacts_step"] for job in jobs] == [9, 4, best.show()["best_evaluation"]["step"], None, 2, 9]


class HeldAtItsEnd:
    """A LoRA job that saves nothing, and waits in its last step while the test changes its base."""

    def __init__(self, faulty, merge):
        args = {"max_steps": 3, "learning_rate": 0.1, "save_strategy": "no"}
        lora = {"r": 2, "merge": merge}
        spec = tiny_spec(faulty, args=args, model=write_constant_model(faulty), lora=lora, workers=2)
        self.expected = result_of(faulty.run(**spec))
        self.base = faulty.files / "constant/model.safetensors"
        self.original = self.base.read_bytes()
        self.other = self.original[:-4] + b"\0\0\x80\x3f"
        faulty.arm("held_loss", step=3)
        self.job = faulty.submit(**spec)
        self.job.when(lambda job: faulty.has_struck(), "the last step")

    def release(self):
        self.job.service.arm("none")
        return self.job


@pytest.mark.parametrize("change", ["overwritten", "cut-short", "and-deleted", "and-replaced"])
def test_a_base_that_was_overwritten_is_not_merged_and_the_training_is_kept(faulty, change):
    case = HeldAtItsEnd(faulty, merge=True)
    case.base.write_bytes(case.other[:100] if change == "cut-short" else case.other)
    if change.startswith("and-"):
        case.base.unlink()
    if change == "and-replaced":
        case.base.write_bytes(case.original)
    job = case.release()
    error = job.failure()
    assert error["code"] == "inputs_changed" and f"{case.base} has changed" in error["message"]
    assert (saved_steps(job), job.show()["artifacts_path"]) == ([3], None)
    if change != "and-replaced":
        assert export(job, step=3)["error"]["code"] == "inputs_changed"
    case.base.write_bytes(case.original)
    job.post("resume")
    job.wait()
    assert (job.column("attempt"), result_of(job)) == ([1] * 3, case.expected)


@pytest.mark.parametrize("change", ["replaced", "deleted", "linked"])
def test_a_merge_uses_the_base_that_the_job_began_with(faulty, change):
    case = HeldAtItsEnd(faulty, merge=True)
    if change == "linked":
        os.link(case.base, faulty.files / "second-name")
    else:
        case.base.unlink()
    if change == "replaced":
        case.base.write_bytes(case.other)
    job = case.release()
    assert (job.wait()["warnings"], result_of(job)) == ([], case.expected)


def test_an_adapter_warns_of_a_base_that_has_changed(faulty):
    case = HeldAtItsEnd(faulty, merge=False)
    case.base.write_bytes(case.other)
    job = case.release()
    [warning] = job.wait()["warnings"]
    assert f"{case.base} has changed" in warning and result_of(job) == case.expected


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_a_checkpoint_is_exported_when_its_base_is_gone(service, lora):
    job = service.run(**tiny_spec(service, LENGTHS, args=EVERY_STEP, model=write_constant_model(service), lora=lora))
    expected = result_of(job)
    shutil.rmtree(service.files / "constant")
    assert (export(job, step=9)["error"], result_of(job)) == (None, expected)


def submit_heir(service, model, dataset):
    """The job, or None if it was refused."""
    reply = service.request("POST", "/v1/jobs", {"model": model, "train_dataset": dataset, "dry_run": True})
    assert reply.status in (201, 422), reply.body
    return Job(service, json.loads(reply.body)["id"]) if reply.status == 201 else None


def test_a_checkpoint_that_was_accepted_outlasts_its_pruning(service):
    spec = tiny_spec(service, args={"max_steps": 10**7, "save_steps": 5, "save_total_limit": 1})
    parent, accepted = service.submit(**spec), 0
    while accepted < 20:
        step = eventually(lambda: saved_steps(parent), "a checkpoint")[-1]
        if heir := submit_heir(service, f"{parent.id}@{step}", spec["train_dataset"]):
            heir.wait()
            accepted += 1
    eventually(lambda: len(saved_steps(parent)) == 1, "those that were read to be pruned after all")
    parent.post("cancel")


@pytest.mark.parametrize(("method", "action"), [("DELETE", ""), ("POST", "/export")], ids=["delete", "export"])
def test_a_submission_and_a_request_that_takes_its_weights_away_do_not_both_win(theatre, method, action):
    """The database is held while both arrive, so that neither can see the other's change in it."""
    stage = theatre(real=())
    service, parent = stage.service, played_result(stage, prepares=True)
    with ThreadPoolExecutor() as pool, contextlib.closing(sqlite3.connect(service.data / "lockstep.db")) as database:
        database.execute("BEGIN IMMEDIATE")
        heir = pool.submit(submit_heir, service, parent.id, "rows.txt")
        time.sleep(0.2)
        taking = pool.submit(service.request, method, parent.path + action, {"step": 1} if action else None)
        time.sleep(0.2)
        database.rollback()
        assert taking.result().status == (409 if heir.result() else 200)
