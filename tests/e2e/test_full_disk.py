"""A data folder on a small file system of the server's own, which the test fills."""

import contextlib
from pathlib import Path

import pytest

from support.mounts import with_private_mount
from support.service import SERVER, eventually
from support.tiny import tiny_spec


@pytest.fixture
def cramped(launch, tmp_path):
    """A server, and its data folder as this process can reach it."""
    data = tmp_path / "service-0" / "data"
    data.mkdir(parents=True)
    tmpfs = ["-t", "tmpfs", "-o", "size=24m", "none", data]
    program = with_private_mount(SERVER, tmpfs, tmp_path / "cramped-lockstep")
    service = launch(program=program)
    return service, Path(f"/proc/{service.process.pid}/root{data}")


def fill(path):
    with contextlib.suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


def test_a_job_says_why_it_stands_still_when_the_reserve_is_taken_too(cramped):
    service, data = cramped
    job = service.submit(**tiny_spec(service, args={"max_steps": 10**9, "save_strategy": "no"}))
    job.pids_at(1)
    fill(data / "filler")
    eventually(lambda: not (data / "reserve").exists(), "the reserve to be given up")
    fill(data / "filler")
    # The database's log may have room within itself for the failure.
    stopped = job.when(lambda shown: shown["state"] == "failed" or shown["queue_reason"], "the job to stop")
    assert stopped["state"] == "failed" or stopped["queue_reason"] == "the disk of the data folder is full"
    (data / "filler").unlink()
    assert job.failure()["code"] == "disk_full"


def test_a_full_disk_fails_the_job_and_loses_nothing(cramped):
    service, data = cramped
    finished = service.submit(**tiny_spec(service, args={"max_steps": 1}))
    finished.wait()
    spec = tiny_spec(service, args={"max_steps": 10**9, "save_strategy": "no"})
    job = service.submit(**spec)
    job.pids_at(1)
    fill(data / "filler")
    assert job.failure()["code"] == "disk_full"
    reached = job.show()["progress"]["step"]
    assert job.column("step") == list(range(1, reached + 1))
    assert service.expect(507, "POST", "/v1/jobs", spec)["error"]["code"] == "disk_full"
    eventually(lambda: service.request("GET", "/healthz").status == 503, "the health check to fail")
    service.expect(200, "DELETE", finished.path)

    (data / "filler").unlink()
    job.post("resume")
    eventually(lambda: job.events("restarted"), "the job to go on")
    job.pids_at(1)
    assert (data / "reserve").exists()
    eventually(lambda: service.request("GET", "/healthz").status == 200, "the health check to pass")
