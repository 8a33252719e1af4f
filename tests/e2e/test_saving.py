"""Ranks write a checkpoint while training goes on."""

import json
import zlib

import pytest

from support.faults import HOLD, WRITES
from support.saves import (
    EVERY_STEP,
    LENGTHS,
    assert_tidy,
    checkpoint_folder,
    contents,
    export,
    folder_of,
    saved_steps,
    stopped_after,
)
from support.service import eventually
from support.tiny import assert_same_training, tiny_spec

SHARDINGS = pytest.mark.parametrize("sharding", ["optimizer", "full"])


def spec_for(service, **fields):
    args = {**EVERY_STEP, "max_steps": 12, "save_steps": 5, "eval_strategy": "steps", "eval_steps": 2}
    spec = tiny_spec(service, LENGTHS, args=args, workers=2, **fields)
    return {**spec, "eval_dataset": spec["train_dataset"]}


def submit_with_held_writes(faulty, spec, failing_step=None):
    """Whichever rank first opens its part of the moments of step 5 stays there."""
    job = stopped_after(faulty, spec, 0)
    faulty.calls.arm(WRITES, 1, HOLD, below=f"data/jobs/{job.id}/checkpoints/step-5.partial/optimizer")
    if failing_step:
        faulty.arm("nan_loss", step=failing_step)
    job.post("resume")
    return job


@SHARDINGS
def test_training_goes_on_and_the_checkpoint_is_still_of_its_step(faulty, sharding):
    spec = spec_for(faulty, sharding=sharding)
    unbroken, job = faulty.run(**spec), submit_with_held_writes(faulty, spec)
    job.when(lambda job: job["progress"]["step"] == 10 and job["phase"] == "saving", "the next save")
    assert saved_steps(job) == [] and not (folder_of(job) / "checkpoints" / "step-5").exists()
    faulty.calls.disarm()
    job.wait()
    assert saved_steps(job) == [5, 10, 12]
    assert contents(folder_of(job) / "checkpoints") == contents(folder_of(unbroken) / "checkpoints")


def test_a_late_checkpoint_is_shown_with_the_figures_of_its_own_step(faulty):
    spec = spec_for(faulty)
    job = submit_with_held_writes(faulty, {**spec, "args": {**spec["args"], "eval_steps": 1}})
    job.when(lambda job: job["progress"]["step"] == 10, "later steps")
    faulty.calls.disarm()
    job.wait()
    shown = faulty.get(f"/v1/fine_tuning/jobs/{job.id}/checkpoints")["data"][-1]["metrics"]
    expected = 5, job.column("loss")[4], job.records("evaluations")[4]["loss"]
    assert (shown["step"], shown.get("train_loss"), shown.get("full_valid_loss")) == expected


def test_a_failed_step_loses_no_save_and_going_back_drops_what_followed_the_copy(faulty):
    spec = spec_for(faulty)
    unbroken, job = faulty.run(**spec), submit_with_held_writes(faulty, spec, failing_step=9)
    job.when(lambda job: job["progress"]["step"] == 8 and job["phase"] == "saving", "the wait for the save")
    faulty.calls.disarm()
    error = job.failure()
    assert (error["code"], error["phase"], saved_steps(job)) == ("non_finite_loss", "reduce", [5])
    job.post("resume")
    job.wait()
    assert job.column("attempt") == [2] * 5 + [3] * 7
    assert [result["attempt"] for result in job.records("evaluations")] == [2] * 2 + [3] * 4
    assert_same_training(job, unbroken, 0)


def test_a_checkpoint_does_not_wait_for_the_next_step(faulty):
    faulty.arm("held_loss", rank=1, step=6)
    job = faulty.submit(**spec_for(faulty))
    eventually(lambda: saved_steps(job) == [5], "the checkpoint")
    assert job.post("cancel")["progress"]["step"] == 5
    assert export(job, step=5)["error"] is None


def test_a_write_that_hangs_is_a_stall_and_leaves_nothing(faulty):
    job = submit_with_held_writes(faulty, spec_for(faulty, stall_timeout_seconds=2, max_restarts=0))
    error = job.failure()
    assert (error["code"], error["phase"], saved_steps(job)) == ("worker_stalled", "saving", [])
    assert_tidy(folder_of(job))


def test_a_cancel_does_not_wait_for_a_write(faulty):
    job = submit_with_held_writes(faulty, spec_for(faulty))
    eventually(faulty.calls.struck, "the write")
    assert job.post("cancel")["state"] == "cancelled"
    assert_tidy(folder_of(job))


@SHARDINGS
def test_without_memory_for_a_copy_the_same_files_are_written_at_once(service, sharding):
    spec = spec_for(service, sharding=sharding)
    roomy = service.run(**spec)
    execution = roomy.show()["execution"]
    assert 1 <= execution["checkpoint_copy_bytes"] / (12 * roomy.show()["plan"]["parameters"] / 2) < 1.25
    tight = service.run(**spec, memory_limit_bytes=execution["memory_bytes"] + execution["checkpoint_copy_bytes"] - 1)
    assert tight.show()["execution"] == {**execution, "checkpoint_copy_bytes": 0}
    assert (len(tight.events("notice")), roomy.events("notice")) == (1, [])
    assert contents(folder_of(tight) / "checkpoints") == contents(folder_of(roomy) / "checkpoints")

    files = contents(checkpoint_folder(tight, 10))
    state = json.loads(files["checkpoint.json"])["state"]
    assert state["weights_hash"] == f"{zlib.crc32(files['model.safetensors']):08x}"
    assert state["optimizer_hash"] == f"{zlib.crc32(files['optimizer.safetensors']):08x}"
