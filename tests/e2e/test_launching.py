"""The server's side of a cluster, on loopback, with a script in place of the launcher. tests/cluster has real ones."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess

import pytest

from support.commands import allow_commands, log_of
from support.scripts import write_script
from support.service import BUILD, eventually

FLAGS = ("--launcher", "slurm", "--cluster-address", "127.0.0.1")


@pytest.fixture
def idle_srun(tmp_path):
    """The environment of a server whose srun writes down its words and starts nothing."""
    write_script(tmp_path / "srun", 'printf "%s\\n" "$@" >"$0.new"; mv "$0.new" "$0.words"; exec sleep 600')
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}


def test_a_rank_joins_once_and_only_with_the_secret(launch, idle_srun, tmp_path):
    service = allow_commands(launch, *FLAGS, env=idle_srun)
    job = service.submit(command=["true"], nodes=2, workers=4, gpus_per_worker=2)
    eventually((tmp_path / "srun.words").exists, "the launcher")
    words = (tmp_path / "srun.words").read_text().split()
    assert {"--nodes=2", "--ntasks=4", "--gpus-per-node=4"} < set(words)
    path = service.data / "jobs" / job.id / "ticket-1.json"
    ticket = json.loads(path.read_text())
    assert path.stat().st_mode & 0o077 == 0 and not any(ticket["secret"] in word for word in words)

    def answer(**members):
        with socket.create_connection(("127.0.0.1", int(ticket["port"])), timeout=60) as caller:
            caller.sendall(json.dumps({"type": "join", "host": "a", **members}).encode() + b"\n")
            return caller.recv(4096)

    for secret, rank in ("", 0), ("0" * 64, 0), (None, 0), (ticket["secret"], 4):
        assert answer(secret=secret, rank=rank) == b""
    assert b"welcome" in answer(secret=ticket["secret"], rank=0)
    assert answer(secret=ticket["secret"], rank=0) == b""
    job.post("cancel")
    assert not path.exists()


def test_ranks_take_the_gpus_that_slurm_shows_their_node(launch, idle_srun, tmp_path):
    (tmp_path / "srun").write_text(
        "#!/bin/sh\nshift $(($# - 2))\nfor rank in 0 1 2 3; do\n"
        'SLURM_PROCID=$rank SLURMD_NODENAME=n$((rank / 2)) CUDA_VISIBLE_DEVICES=4,5,6,7 "$@" &\ndone\nwait\n'
    )
    service = allow_commands(launch, *FLAGS, env=idle_srun)
    job = service.run(command=["printenv", "CUDA_VISIBLE_DEVICES"], nodes=2, workers=4, gpus_per_worker=2)
    assert [log_of(job, rank) for rank in range(4)] == ["4,5\n", "6,7\n"] * 2


def test_a_job_does_not_wait_for_its_nodes_for_ever(launch, idle_srun):
    service = allow_commands(launch, *FLAGS, "--launch-timeout", "1", env=idle_srun)
    error = service.submit(command=["true"], nodes=2).failure()
    assert (error["code"], error["phase"]) == ("worker_stalled", "launching") and "--launch-timeout" in error["message"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--launcher", "ssh"], "slurm or mpirun"),
        (["--launcher", "slurm"], "--cluster-address"),
        (["--launcher", "mpirun", "--cluster-address", "127.0.0.1"], "--hostfile"),
        (["--hostfile", "hosts"], "--launcher"),
    ],
)
def test_incomplete_cluster_flags_are_refused(tmp_path, flags, named):
    command = [BUILD / "lockstep", "serve", "--port", "0", *flags]
    server = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert server.returncode == 2 and named in server.stderr


def test_the_database_stays_with_its_data_folder(launch, tmp_path):
    service = allow_commands(launch, "--database-dir", tmp_path / "local")
    job = service.run(command=["true"])
    assert (tmp_path / "local/lockstep.db-wal").exists() and not (service.data / "lockstep.db-wal").exists()
    service.stop()
    service.flags = service.flags[:-2]
    service.start()
    assert job.show()["state"] == "succeeded"
    command = [BUILD / "lockstep", "serve", "--port", "0", "--database-dir", "local"]
    other = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert other.returncode == 2 and "is not the database of" in other.stderr


def test_workers_and_nodes_have_one_limit(launch, idle_srun):
    service = allow_commands(launch, *FLAGS, env=idle_srun)
    job = service.submit(command=["true"], nodes=2)
    job.wait("running")
    job.post("cancel")
    job.wait("cancelled")
    for name in "workers", "nodes":
        fields = {"nodes": 1024, "workers": 1024, name: 1025}
        for path, body in ("/v1/jobs", {"command": ["true"], **fields}), (f"{job.path}/resume", fields):
            error = service.expect(422, "POST", path, body)["error"]
            assert error["param"] == name and "1024" in error["message"] and "1025" in error["message"]


def test_a_stored_job_with_more_workers_than_the_limit_can_go_on_with_fewer(launch, idle_srun):
    service = allow_commands(launch, *FLAGS, env=idle_srun)
    job = service.submit(command=["true"], nodes=2, workers=2, max_restarts=1)
    job.wait("running")
    service.stop()
    with contextlib.closing(sqlite3.connect(service.data / "lockstep.db")) as database, database:
        database.execute("UPDATE specs SET spec = json_set(spec, '$.workers', 4096)")
    service.start()
    assert job.failure()["message"] == "workers comes to 4096, and the limit is 1024"
    job.post("resume", workers=4)
    assert job.wait("running")["spec"]["workers"] == 4
