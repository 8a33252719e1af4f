"""Jobs on two hosts, under each launcher. `make test-cluster` runs these."""

import json
import os
import resource
import signal
import tempfile
import time
from pathlib import Path

import pytest

from support.commands import SPRAWL, allow_commands, log_of, python, sprawling_pids
from support.hosts import Cluster, become_head, is_isolated
from support.service import eventually, is_running
from support.tiny import assert_same_training, tiny_spec


@pytest.fixture(scope="session", autouse=True)
def head(tmp_path_factory):
    if not is_isolated():
        pytest.skip("these tests change the network, so only `make test-cluster` runs them")
    become_head(tmp_path_factory.mktemp("head"))


@pytest.fixture(params=["slurm", "mpirun"])
def cluster(request):
    with tempfile.TemporaryDirectory() as folder:  # short, for the sockets' sake
        cluster = Cluster(request.param, Path(folder))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.close()


@pytest.fixture
def service(cluster, launch):
    return allow_commands(launch, *cluster.flags, env=cluster.env)


def spec_for(service, steps, **fields):
    args = {"max_steps": steps, "effective_batch_size": 6, "learning_rate": 1e-3, "save_steps": 20}
    return tiny_spec(service, range(5, 28), args={**args, "save_total_limit": 2}, **fields)


def wait_until_clean(cluster, service):
    eventually(lambda: not cluster.job_processes(), "the hosts' processes to end")
    threads = Path(f"/proc/{service.process.pid}/task")
    eventually(lambda: not any(path.read_text() for path in threads.glob("*/children")), "the launcher to end")


def hold_after_a_checkpoint(job):
    """Stops rank 0, so that the job is sure to be unfinished when the fault comes."""
    eventually(lambda: job.records("checkpoints"), "a checkpoint")
    os.kill(job.pids_at(21)[0], signal.SIGSTOP)
    assert job.show()["state"] == "running"


def test_two_nodes_give_the_single_host_result(cluster, service):
    spec = spec_for(service, 30, workers=3, sharding="full" if cluster.launcher == "mpirun" else "optimizer")
    job = service.run(**spec, nodes=2)
    assert job.show()["execution"]["nodes"] == 2 and job.show()["attempt"] == 1
    assert_same_training(job, service.run(**spec), tolerance=0)
    wait_until_clean(cluster, service)
    assert (service.data / "lockstep.db").resolve().parent == cluster.folder / "database"
    assert not list(service.data.glob("*-wal")) and not list(service.data.glob("jobs/*/ticket*"))

    source = """
        import socket
        master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if RANK == 0:
            listener = socket.create_server(("", master[1]))
            callers = [listener.accept() for _ in range(3)]
        else:
            while socket.socket().connect_ex(master):
                time.sleep(0.05)
        print(json.dumps([socket.gethostname(), *map(os.getenv, ["GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"])]))
        lockstep.report(step=1, examples=1 + RANK)
    """
    job = service.run(command=python(source), workers=4, nodes=2)
    expected = [[f"node{1 + rank // 2}", str(rank // 2), str(rank % 2), "2"] for rank in range(4)]
    assert [json.loads(log_of(job, rank)) for rank in range(4)] == expected
    assert job.column("batch_examples") == [10]


def test_a_job_survives_a_killed_node(cluster, service):
    spec = spec_for(service, 400, workers=2)
    job = service.submit(**spec, nodes=2)
    hold_after_a_checkpoint(job)
    cluster.hosts["node2"].kill()
    shown = job.wait()
    (death,) = job.events("worker_died")
    assert (death["data"]["host"], death["data"]["rank"]) == ("node2", 1) and "node2" in death["message"]
    assert (shown["execution"]["nodes"], shown["lost_hosts"]) == (1, ["node2"])
    assert job.events("restarted")[0]["data"]["step"] >= 20
    assert_same_training(job, service.run(**spec), tolerance=0)


def test_a_cut_link_is_named_and_the_job_resumes_on_fewer_nodes(cluster, service):
    spec = spec_for(service, 400, workers=2)
    job = service.submit(**spec, nodes=2, max_restarts=0, stall_timeout_seconds=8)
    far_rank = job.pids_at(21)[1]
    cluster.hosts["node2"].unplug()
    error = job.failure()
    assert (error["code"], error["host"]) == ("worker_died", "node2") and "has not answered" in error["message"]
    eventually(lambda: not is_running(far_rank), "the rank that was cut off to end by itself")
    job.post("resume", nodes=1, workers=1)
    job.wait()
    assert_same_training(job, service.run(**spec), tolerance=1e-3)


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_a_cut_link_is_named_although_another_rank_ends_first(cluster, service, end):
    job = service.submit(**spec_for(service, 10**6, workers=2), nodes=2, max_restarts=0, stall_timeout_seconds=8)
    near_rank = job.pids_at(1)[0]
    cluster.hosts["node2"].unplug()
    os.kill(near_rank, end)
    error = job.failure()
    assert (error["rank"], error["host"]) == (1, "node2") and "has not answered" in error["message"], error
    assert job.show()["lost_hosts"] == ["node2"]


def test_hosts_that_go_unheard_while_the_database_is_unwritable_are_not_lost(cluster, service):
    job = service.submit(**spec_for(service, 10**6, workers=2), nodes=2, max_restarts=0, stall_timeout_seconds=8)
    service.submit(**spec_for(service, 10**6)).pids_at(1)  # its metrics meet the trouble at once
    near_rank, far_rank = job.pids_at(1)
    os.kill(near_rank, signal.SIGSTOP)  # or it would end by itself, and leave no host to wait for
    os.kill(far_rank, signal.SIGSEGV)
    eventually(lambda: not job.show()["ranks"], "the death to be noticed")
    limits = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    time.sleep(6)  # longer than a host may be silent
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, limits)
    error = job.failure()
    assert (error["rank"], error.get("signal")) == (1, signal.SIGSEGV), error
    assert "lost_hosts" not in job.show()


def test_a_dead_rank_is_not_taken_for_a_dead_node(service):
    job = service.submit(**spec_for(service, 10**6, workers=2), nodes=2, max_restarts=0)
    os.kill(job.pids_at(1)[1], signal.SIGSEGV)
    error = job.failure()
    assert (error["rank"], error["signal"], error["host"]) == (1, signal.SIGSEGV, "node2")
    assert "lost_hosts" not in job.show()


def test_nothing_is_left_after_a_cancel_or_the_servers_death(cluster, service):
    training = service.submit(**spec_for(service, 10**6, workers=2), nodes=2)
    hold_after_a_checkpoint(training)
    assert "lockstep-worker" in cluster.job_processes()
    training.post("cancel")
    wait_until_clean(cluster, service)
    for end in (lambda job: job.post("cancel")), (lambda _: service.stop(signal.SIGKILL)):
        job = service.submit(command=python(SPRAWL), workers=2, nodes=2)
        assert all(map(is_running, sprawling_pids(job)))
        end(job)
        wait_until_clean(cluster, service)
    if cluster.launcher == "slurm":
        eventually(lambda: not cluster.slurm("squeue", "--noheader"), "Slurm to free the nodes")


def test_a_launch_that_fails_is_explained(cluster, launch):
    service = allow_commands(launch, *cluster.flags, "--launcher-arg=--no-such-option", env=cluster.env)
    error = service.submit(command=["true"], nodes=2).failure()
    assert error["phase"] == "launching"
    assert "0 of 2 ranks had joined" in error["message"] and "no-such-option" in error["message"]


def test_a_log_is_bounded_on_the_hosts_too(service):
    script = 'if [ $LOCKSTEP_ATTEMPT = 1 ]; then yes | head -c 100M; fi; echo "end of $LOCKSTEP_ATTEMPT"; exit 1'
    job = service.submit(command=["sh", "-c", script], nodes=1, workers=1, max_restarts=1)
    assert job.failure()["log_tail"] == "end of 2\n"
    assert sum(file.stat().st_size for file in service.data.glob("jobs/*/logs/rank-0.log*")) <= 64 << 20
    log = log_of(job, 0)
    assert log.count("bytes are left out here") == 1 and log.endswith("y\nend of 1\nend of 2\n")
