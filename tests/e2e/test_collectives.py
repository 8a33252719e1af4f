"""The NCCL and MPI collectives, driven without a model. NCCL is the double, on emulated GPUs; MPI is Open MPI."""

import time
from pathlib import Path

import pytest

from support.ranks import Ranks, training_start
from support.service import BUILD, eventually
from support.tiny import LLAMA, tiny_spec

EXERCISES = {"nccl": BUILD / "asan/exercise-nccl", "mpi": BUILD / "asan/exercise-mpi"}
needs_mpi = pytest.mark.skipif(not EXERCISES["mpi"].exists(), reason="Open MPI is not installed: make test-mpi")
needs_nccl = pytest.mark.skipif(not EXERCISES["nccl"].exists(), reason="the CUDA Toolkit or NCCL is not installed")
both = pytest.mark.parametrize(
    "library", [pytest.param("nccl", marks=needs_nccl), pytest.param("mpi", marks=needs_mpi)]
)


@pytest.fixture
def exercise(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("EMULATED_GPUS", "4")

    def start(library, world, scenario, /, **members):
        if library == "mpi":
            monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # Open MPI leaks what it starts with
        members["scenario"] = scenario
        return Ranks(EXERCISES[library], world, lambda rank: {"gpu": rank, **members}, mpirun=library == "mpi")

    return start


def last_pulse(ranks, rank):
    return (ranks.received(rank, "pulse") or [{"phase": None, "waiting": False}])[-1]


def await_late_rank(ranks):
    def others_wait():
        pulses = [last_pulse(ranks, rank) for rank in (0, 1)]
        return all(pulse["phase"] == "late" for pulse in pulses) and pulses[0]["waiting"]

    eventually(others_wait, "rank 0 to wait")


def cpu_seconds(pid):
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


def assert_done(ranks):
    assert [ending["type"] for ending in eventually(ranks.endings, "the end")] == ["done"] * len(ranks.messages)
    assert not any(ranks.statuses())


@both
def test_sums_are_exact_and_in_a_fixed_order(exercise, library):
    with exercise(library, 3, "sums", order=[1, 2, 0] if library == "nccl" else [0, 2, 1]) as ranks:
        assert_done(ranks)


@both
def test_a_waiting_rank_says_so_and_rests(exercise, library):
    with exercise(library, 2, "late") as ranks:
        await_late_rank(ranks)
        pid, first = ranks.received(0, "hello")[0]["pid"], len(ranks.received(0, "pulse"))
        cpu_before, wall_before = cpu_seconds(pid), time.monotonic()
        eventually(lambda: len(ranks.received(0, "pulse")) > first + 5, "five more pulses")
        assert cpu_seconds(pid) - cpu_before < 0.25 * (time.monotonic() - wall_before)
        pulses = ranks.received(0, "pulse")[first:]
        assert {(pulse["waiting"], pulse["work"]) for pulse in pulses} == {(True, pulses[0]["work"])}
        assert not last_pulse(ranks, 1)["waiting"]
        assert pulses[-1]["collective"]["sequence"] == last_pulse(ranks, 1)["collective"]["sequence"] + 1
        ranks.send(1, type="pause")
        assert_done(ranks)


@both
@pytest.mark.slow
def test_a_rank_gives_up_if_the_supervisor_never_does(exercise, library):
    with exercise(library, 2, "late", stall_seconds=4) as ranks:
        error = eventually(lambda: ranks.received(0, "error"), "an error")[0]
    assert (error["code"], error["message"]) == ("collective_failed", "all_reduce did not finish on rank 0 within 18 s")


@needs_mpi
@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("other_size", "rank 0 entered all_reduce of 16 bytes, but rank 1 entered all_reduce of 24 bytes"),
        ("other_operation", "rank 0 entered all_reduce of 24 bytes, but rank 1 entered all_gather of 24 bytes"),
    ],
)
def test_every_mpi_rank_names_a_mismatch(exercise, scenario, message):
    with exercise("mpi", 3, scenario) as ranks:
        endings = eventually(ranks.endings, "errors")
    assert {(ending["code"], ending["message"]) for ending in endings} == {("collective_mismatch", message)}


@needs_mpi
def test_mpi_ranks_must_be_the_launchers(exercise):
    with exercise("mpi", 2, "sums", world=3) as ranks:
        assert "rank 0 of 2, but the job needs rank 0 of 3" in eventually(ranks.endings, "errors")[0]["message"]


@needs_mpi
def test_mpi_workers_train_as_shared_memory_workers_do(service):
    spec = tiny_spec(service, range(5, 24), LLAMA, {"effective_batch_size": 6, "num_train_epochs": 2}, workers=3)
    expected, planned = service.submit(**spec), service.submit(**spec, dry_run=True)
    folder = Path(expected.wait()["artifacts_path"]).parent.with_name(planned.id)
    with Ranks(BUILD / "lockstep-worker-mpi", 3, training_start(planned.wait(), folder), mpirun=True) as ranks:
        assert_done(ranks)
    for field in "tokens_seen", "loss", "grad_norm":
        assert [message["record"][field] for message in ranks.received(0, "metrics")] == expected.column(field)
    staged = folder / "artifacts.partial"  # for a supervisor to put in place
    assert (staged / "model.safetensors").read_bytes() == expected.artifact("model.safetensors")


@needs_nccl
@pytest.mark.parametrize(("local_world", "interface"), [(2, "lo"), (1, "")])
def test_nccl_listens_on_loopback_unless_the_job_spans_hosts(exercise, capfd, local_world, interface):
    with exercise("nccl", 2, "late", local_world=local_world) as ranks:
        ranks.send(1, type="pause")
        assert_done(ranks)
    assert capfd.readouterr().err.count(f"NCCL_SOCKET_IFNAME={interface} ") == 2
