"""Every call on a file fails in its turn. The work either goes on or stops with the cause, and nothing is lost."""

import errno
import shutil
import signal

import pytest

from support.api import upload
from support.faults import KILL, READS, REMOVES, WRITES
from support.saves import (
    EVERY_STEP,
    LENGTHS,
    assert_tidy,
    checkpoint_folder,
    contents,
    export,
    folder_of,
    overfitting_spec,
    result_of,
    saved_steps,
    stopped_after,
)
from support.service import FINAL_STATES, eventually
from support.tiny import LLAMA, assert_same_training, tiny_spec

ANY = READS | WRITES | REMOVES
SHALLOW = {**LLAMA, "num_hidden_layers": 1}


def await_end(job):
    return job.when(lambda job: job["state"] in FINAL_STATES, "its end")


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, {"r": 2, "merge": True}], ids=["best", "merged"])
def test_every_read_of_a_resume_can_fail(faulty, lora):
    spec = {**overfitting_spec(faulty), "save_predictions": True}
    if lora:
        spec = {**spec, "lora": lora, "args": {"max_steps": 12, "save_steps": 10, "learning_rate": 0.1}}
    unbroken = faulty.run(**spec)
    expected, warnings = result_of(unbroken), unbroken.show()["warnings"]
    for arm in faulty.calls.each(READS | REMOVES, program="*worker*"):
        job = stopped_after(faulty, spec, 11)
        arm()
        job.post("resume")
        ended = await_end(job)
        faulty.calls.disarm()
        if ended["state"] == "failed":
            assert ended["error"]["code"] == "io_error", ended["error"]
            job.post("resume")
        assert job.wait()["warnings"] == warnings
        assert {event["data"]["step"] for event in job.events("restarted")} == {10}
        assert (result_of(job), saved_steps(job)) == (expected, saved_steps(unbroken))
        assert job.show()["artifacts_step"] == unbroken.show()["artifacts_step"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "sharding"), [(errno.ENOSPC, "full"), (KILL, "optimizer")], ids=["full-disk", "killed"]
)
def test_every_write_of_a_save_and_an_export_can_fail(faulty, failure, sharding):
    """Step 2 is saved in the background, and step 3 at once."""
    args = {**EVERY_STEP, "max_steps": 3, "save_total_limit": 1}
    spec = tiny_spec(faulty, LENGTHS, SHALLOW, args, workers=2, sharding=sharding, lora={"target_modules": ["o_proj"]})
    unbroken = faulty.run(**spec)
    for arm in faulty.calls.each(WRITES, [failure], program="*worker*"):
        job = stopped_after(faulty, spec, 1)
        arm()
        job.post("resume")
        ended = await_end(job)
        if ended["state"] == "failed":
            assert (failure, ended["error"]["code"]) == (errno.ENOSPC, "disk_full")
            assert saved_steps(job) in ([[1], [2]] if ended["error"]["phase"] == "saving" else [[3]])
            assert_tidy(folder_of(job))
            job.post("resume")
        job.wait()
        assert_same_training(job, unbroken, 0)
        assert saved_steps(job) == [3]
        assert_tidy(folder_of(job))


@pytest.mark.slow
def test_every_read_of_a_preparation_can_fail(faulty):
    first = faulty.run(**tiny_spec(faulty, LENGTHS, SHALLOW, {"max_steps": 1}, tokenizer="bytes"))
    shutil.copytree(first.show()["artifacts_path"], faulty.files / "base")
    adapter = faulty.run(**tiny_spec(faulty, LENGTHS, args={"max_steps": 1}, model="base", lora={"r": 2}))
    spec = {"model": "base", "lora": {"from": f"{adapter.id}@1"}, "eval_dataset": {"split": 0.3}, "dry_run": True}
    spec["train_dataset"] = faulty.write("notes.txt", "".join(f"line {i}\n" for i in range(9)))

    def prepared(job):
        return {name: content for name, content in contents(folder_of(job)).items() if not name.startswith("logs")}

    expected = prepared(faulty.run(**spec))
    for arm in faulty.calls.each(READS, program="*prepare", fewest=50):
        arm()
        job = faulty.submit(**spec)
        ended = await_end(job)
        faulty.calls.disarm()
        if ended["state"] == "failed":
            assert ended["error"]["code"] == "io_error", ended["error"]
            job.post("resume")
        assert (job.wait()["warnings"], prepared(job)) == ([], expected)


@pytest.mark.slow
def test_every_call_of_an_export_can_fail(faulty):
    job = faulty.run(**tiny_spec(faulty, LENGTHS, SHALLOW, {**EVERY_STEP, "max_steps": 2}, tokenizer="bytes"))
    results, checkpoints = {2: result_of(job)}, contents(folder_of(job) / "checkpoints")
    export(job, step=1)
    results[1], step = result_of(job), 1
    assert results[1] != results[2]
    for arm in faulty.calls.each(ANY, below="data/jobs", fewest=50):
        arm()
        error = export(job, step=3 - step)["error"]
        faulty.calls.disarm()
        assert not error or error["code"] == "io_error", error
        step = step if error else 3 - step
        assert (job.show()["artifacts_step"], result_of(job)) == (step, results[step])
        assert contents(folder_of(job) / "checkpoints") == checkpoints
    assert_tidy(folder_of(job))


@pytest.mark.slow
def test_every_call_of_a_start_can_fail(faulty):
    spec = tiny_spec(faulty, LENGTHS, SHALLOW, {**EVERY_STEP, "max_steps": 3})
    spec["train_dataset"] = upload(faulty, (faulty.files / spec["train_dataset"]).read_bytes())["id"]
    jobs = [faulty.run(**spec), stopped_after(faulty, spec, 2)]
    assert_tidy(faulty.data)

    def everything():
        served = [(job.show(), job.records("events"), job.records("checkpoints")) for job in jobs]
        return served, faulty.get("/v1/files"), contents(faulty.data / "jobs"), contents(faulty.data / "files")

    expected = everything()
    for arm in faulty.calls.each(ANY, below="data", fewest=50):
        faulty.stop(signal.SIGKILL)  # which leaves the database's log to be read too
        arm()
        if faulty.try_start():
            faulty.stop(signal.SIGKILL)
        faulty.calls.disarm()
        faulty.start()
        assert everything() == expected
    jobs[1].post("resume")
    jobs[1].wait()
    assert_same_training(jobs[1], jobs[0], 0)


@pytest.mark.parametrize("name", ["", "checkpoints", "checkpoints/step-4", "checkpoints/step-4/optimizer.safetensors"])
def test_what_is_away_for_a_moment_is_not_damaged(faulty, name):
    spec = tiny_spec(faulty, LENGTHS, args={**EVERY_STEP, "save_steps": 2})
    unbroken, job = faulty.run(**spec), stopped_after(faulty, spec, 5)
    place, away = folder_of(job) / name, faulty.files / "away"
    place.rename(away)
    job.post("resume")
    assert job.failure()["code"] == "io_error"
    assert (saved_steps(job), job.show()["progress"]["step"]) == ([2, 4], 5)
    shutil.rmtree(place, ignore_errors=True)  # a job's folder is made anew for its logs
    away.rename(place)
    job.post("resume")
    job.wait()
    assert job.column("attempt") == [1] * 4 + [3] * 5
    assert_same_training(job, unbroken, 0)


def test_a_checkpoint_that_is_gone_for_good_can_be_given_up(faulty):
    job = stopped_after(faulty, tiny_spec(faulty, LENGTHS, args={**EVERY_STEP, "save_steps": 2}), 5)
    folder = checkpoint_folder(job, 4)
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "checkpoint.json").touch()
    job.post("resume")
    job.wait()
    assert [event["data"]["step"] for event in job.events("restarted")] == [2]


def test_health_fails_while_the_database_cannot_be_written(faulty):
    def health():
        return faulty.request("GET", "/healthz")

    assert health().status == 200
    faulty.calls.arm(WRITES, 1, errno.EIO, count=10**6, below="data/lockstep.db")
    eventually(lambda: health().status == 503, "an idle server to find out")
    assert health().json()["error"]["code"] == "io_error"
    faulty.calls.disarm()
    eventually(lambda: health().status == 200, "its recovery")
