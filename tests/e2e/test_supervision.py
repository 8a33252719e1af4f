"""Real workers that are killed, frozen and orphaned."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.puppets import await_end, held_back
from support.service import eventually, is_running
from support.tiny import tiny_spec


def endless(service, args=None, **fields):
    return service.submit(
        **tiny_spec(service, args={"max_steps": 10**9, "save_strategy": "no", **(args or {})}, **fields)
    )


def assert_next_job_runs(service):
    service.submit(**tiny_spec(service, args={"max_steps": 1})).wait()


def assert_each_step_once(job):
    steps = job.column("step")
    assert steps == list(range(1, len(steps) + 1))


def test_a_killed_rank_is_named(service):
    job = endless(service, workers=3, max_restarts=0)
    pids = job.pids_at(2)
    os.kill(pids[1], signal.SIGKILL)
    error = job.wait("failed", seconds=5)["error"]
    assert (error["code"], error["rank"], error["signal"]) == ("worker_died", 1, signal.SIGKILL)
    assert "rank 1 was killed by SIGKILL" in error["message"] and error["step"] >= 2
    assert not any(map(is_running, pids))
    assert_next_job_runs(service)


def test_a_frozen_rank_is_shown_named_and_replaced(service):
    job = endless(service, workers=3, stall_timeout_seconds=3, max_restarts=1)
    pids = job.pids_at(2)
    os.kill(pids[1], signal.SIGSTOP)
    job.when(lambda job: [rank["waiting_for"] for rank in job["ranks"]] == [[1], [], [1]], "ranks to wait for rank 1")
    eventually(lambda: job.events("restarted"), "a restart")
    assert [event["data"]["rank"] for event in job.events("worker_stalled")] == [1]
    assert not any(map(is_running, pids))
    assert not set(job.pids_at(2)) & set(pids)
    assert job.post("cancel")["attempt"] == 2
    assert_each_step_once(job)


def test_cancel_ends_frozen_workers(service):
    job = endless(service, workers=2)
    pids = job.pids_at(1)
    os.kill(pids[0], signal.SIGSTOP)
    cancelled = job.post("cancel")
    assert (cancelled["state"], cancelled["ranks"]) == ("cancelled", [])
    await_end(pids)
    assert_next_job_runs(service)


def test_stopping_everything_for_a_while_is_no_stall(service):
    job = endless(service, workers=2, stall_timeout_seconds=2, max_restarts=0)
    pids = [service.process.pid, *job.pids_at(1)]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(2.5)
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.1)  # so that the server looks before its workers are back
    assert job.pids_at(job.show()["progress"]["step"] + 20) == pids[1:]


def test_workers_die_with_the_server_and_the_next_one_carries_on(service):
    job = endless(service, workers=2, max_restarts=0, args={"save_strategy": "steps", "save_steps": 10})
    pids = job.pids_at(15)
    os.kill(pids[1], signal.SIGSTOP)  # it cannot notice that its channel closes
    served = job.records("metrics")
    service.stop(signal.SIGKILL)
    await_end(pids)
    service.start()
    [restart] = eventually(lambda: job.events("restarted"), "a restart")
    assert restart["id"] > served[-1]["id"] and restart["attempt"] == 2
    assert any("interrupted" in event["message"] for event in job.events("state"))
    job.pids_at(len(served) + 1)
    job.post("cancel")
    assert_each_step_once(job)
    assert [(r["step"], r["loss"]) for r in job.records("metrics")][: len(served)] == [
        (r["step"], r["loss"]) for r in served
    ]


@pytest.mark.parametrize("how", ["pause", "shutdown"])
def test_an_orderly_stop_loses_no_step(service, how):
    job = endless(service, workers=2)
    pids = job.pids_at(3)
    if how == "pause":
        job.post("pause")
        job.wait("paused")
        assert service.get("/v1/devices")["data"][0]["jobs"] == []
        job.post("resume")
    else:
        assert service.stop(signal.SIGTERM) == 0
        service.start()
    assert not any(map(is_running, pids))
    [saved] = job.records("checkpoints")
    job.pids_at(saved["step"] + 1)
    job.post("cancel")
    assert saved["recovery"] and not job.events("restarted")
    assert job.column("attempt")[: saved["step"] + 1] == [1] * saved["step"] + [2]


def test_workers_start_clean(launch):
    secrets = {"LOCKSTEP_TOKEN": "write-secret-0123456789", "LOCKSTEP_READ_TOKEN": "read-secret-0123456789"}
    service = launch(env={**secrets, "HF_TOKEN": "for-the-hub"})
    service.headers = {"Authorization": f"Bearer {secrets['LOCKSTEP_TOKEN']}"}
    [pid] = endless(service).pids_at(1)
    process = Path(f"/proc/{pid}")
    environment = (process / "environ").read_text()
    assert "-secret-" not in environment and "HF_TOKEN=for-the-hub" in environment
    assert os.getpgid(pid) == pid
    assert f"SigBlk:\t{0:016}" in (process / "status").read_text()
    opened = [os.readlink(descriptor) for descriptor in (process / "fd").iterdir()]
    assert sum(name.startswith("socket:") for name in opened) == 1
    assert not [name for name in opened if "lockstep.db" in name or name.endswith("/lock")]


def test_a_worker_that_cannot_be_reaped_blocks_nothing_else(service):
    job = endless(service)
    [pid] = job.pids_at(1)
    with held_back(pid):
        assert job.post("cancel")["state"] == "cancelled"
        assert_next_job_runs(service)
        assert "has not ended although it was killed" in service.log.read_text()
    eventually(lambda: not Path(f"/proc/{pid}").exists(), "the server to reap it")
