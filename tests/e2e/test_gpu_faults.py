"""Emulated GPUs and links between them that fail."""

import signal

import pytest

from support.gpu import assert_same_training, emulated_machine, gpu_spec, needs_emulation, rank_log, train
from support.service import eventually, is_running

pytestmark = needs_emulation

ONE_STEP = {"max_steps": 1}
STALL_SECONDS = 6


def faulty(launch, fault, gpus=2, gpu=1):
    return launch(**emulated_machine(gpus, EMULATED_FAULT=fault, EMULATED_FAULT_GPU=str(gpu)))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("nccl_p2p_corrupt", "all_gather gave rank 1 wrong bytes from rank 0"),
        ("nccl_p2p_hang", "all_gather did not finish"),
        ("nccl_stuck", "all_gather did not finish"),
    ],
)
def test_bad_peer_to_peer_transfers_give_way_to_host_memory(launch, fault, reason):
    machine = faulty(launch, fault)
    spec = gpu_spec(machine, args=ONE_STEP, stall_timeout_seconds=STALL_SECONDS)
    job = train(machine, spec, 2)
    [event] = job.events("peer_to_peer_disabled")
    assert (event["data"]["code"], event["data"]["phase"]) == ("peer_to_peer_failed", "testing")
    assert reason in event["message"]
    assert [line.split()[-1] for line in rank_log(job, 1).splitlines() if "NCCL double" in line] == [
        "NCCL_P2P_DISABLE=",
        "NCCL_P2P_DISABLE=1",
    ]
    assert_same_training(job, train(machine, spec, device="cpu"), "fp32")


@pytest.mark.parametrize(("good", "operation"), [(1, "reduce_scatter"), (2, "all_reduce")])
def test_wrong_bytes_on_every_path_fail_the_job_before_it_loads(launch, good, operation):
    machine = faulty(launch, f"nccl_corrupt:{good}")
    job = machine.submit(**gpu_spec(machine))
    error = job.failure()
    assert (error["code"], error["rank"], error["phase"]) == ("collective_failed", 1, "testing")
    assert f"even without peer-to-peer transfers: {operation} gave rank 1 wrong bytes" in error["message"]
    assert (job.show()["attempt"], job.records("metrics")) == (2, [])


@pytest.mark.parametrize(
    ("fault", "gpus"), [("cublas_slow_start", 1), ("nccl_slow_start", 2), ("nccl_slow_connection", 2)]
)
def test_a_start_that_outlasts_the_stall_limit_is_no_fault(launch, fault, gpus):
    """In the last case rank 0's transfer is under way, and waits for rank 1 for longer than the trial allows."""
    machine = faulty(launch, f"{fault}:{STALL_SECONDS + 1}", gpus, gpu=gpus - 1)
    job = train(machine, gpu_spec(machine, args=ONE_STEP, stall_timeout_seconds=STALL_SECONDS), gpus)
    assert (job.show()["attempt"], job.events("peer_to_peer_disabled")) == (1, [])


@pytest.mark.parametrize("fault", ["nccl_slow_start", "nccl_slow_connection"])
def test_a_start_that_never_ends_is_a_stall_and_not_blamed_on_peer_to_peer(launch, fault):
    machine = faulty(launch, f"{fault}:1000")
    job = machine.submit(**gpu_spec(machine, stall_timeout_seconds=3, gpu_start_timeout_seconds=5))
    error = job.failure()
    assert (error["code"], job.events("peer_to_peer_disabled")) == ("worker_stalled", [])
    assert " 5 s" in error["message"]


def test_a_device_too_full_for_nccl_is_not_blamed_on_peer_to_peer(launch):
    machine = faulty(launch, "nccl_memory")
    job = machine.submit(**gpu_spec(machine))
    error = job.failure()
    assert (error["code"], error["rank"], job.show()["attempt"]) == ("out_of_memory", 1, 1)


def test_a_hung_kernel_is_blamed_on_its_rank_not_on_those_waiting(launch):
    machine = faulty(launch, "hang:40", gpus=3)
    error = machine.submit(**gpu_spec(machine, stall_timeout_seconds=STALL_SECONDS)).failure()
    assert (error["code"], error["rank"], error["step"]) == ("worker_stalled", 1, 1)


def test_a_rank_that_loads_a_kernel_beside_a_collective_is_waiting(launch):
    """Rank 0 never arrives. Rank 1 starts to reduce, and the driver then holds it in a kernel's first launch."""
    machine = launch(**emulated_machine(2, EMULATED_LOADING="lazy", EMULATED_FAULT="hang", EMULATED_FAULT_GPU="0"))
    job = machine.submit(**gpu_spec(machine))

    def states(job):
        return [(rank["waiting"], rank["idle_seconds"] > 1, rank["step"]) for rank in job.get("ranks") or []]

    job.when(lambda job: states(job) == [(False, True, 1), (True, True, 1)], "rank 1 to wait for rank 0")
    job.post("cancel")


def test_a_faulting_kernel_is_blamed_on_its_rank(launch):
    machine = faulty(launch, "illegal_address:40")
    error = machine.submit(**gpu_spec(machine)).failure()
    assert (error["code"], error["rank"]) == ("device_failed", 1)
    assert "illegal memory access" in error["message"]


@pytest.mark.parametrize("ending", ["cancel", "kill the server"])
def test_ranks_in_a_hung_collective_end(launch, ending):
    machine = faulty(launch, "nccl_hang:40")
    job = machine.submit(**gpu_spec(machine, args={"max_steps": 100}))
    job.pids_at(1)
    ranks = job.when(lambda job: min(rank["idle_seconds"] for rank in job["ranks"]) > 1, "the hang")["ranks"]
    if ending == "cancel":
        assert job.post("cancel")["state"] == "cancelled"
    else:
        machine.stop(signal.SIGKILL)
    eventually(lambda: not any(is_running(rank["pid"]) for rank in ranks), "the ranks to end", 5)


def test_a_failed_allocation_on_one_rank_shrinks_every_ranks_micro_batch(launch):
    """The device says that it has room, and then does not. Memory is sized for long rows that the step never meets."""
    args = {"max_steps": 1, "effective_batch_size": 16, "shuffle": False}
    shape = {"args": args, "lengths": (3,) * 16 + (160,) * 8}
    roomy = launch(**emulated_machine(2))
    whole = train(roomy, gpu_spec(roomy, **shape), 2)
    machine = faulty(launch, f"out_of_memory:{whole.show()['execution']['memory_bytes'] - 2**20}")
    job = train(machine, gpu_spec(machine, **shape), 2)
    [event] = job.events("micro_batch_reduced")
    assert (event["data"]["from_tokens"], event["data"]["to_tokens"]) == (8 * 160, 4 * 160)
    assert (job.show()["attempt"], job.show()["execution"]["micro_batch_tokens"]) == (1, 4 * 160)
    assert_same_training(job, whole, "fp32")


def test_attention_that_fails_its_check_gives_way_to_the_plain_kernel(launch):
    machine = faulty(launch, "mma")
    spec = gpu_spec(machine, precision="bf16")
    job = train(machine, spec, 2)
    [notice] = job.events("notice")
    assert notice["message"].startswith("Tensor-core attention failed its check on GPU 1")
    assert_same_training(job, train(machine, spec, device="cpu"), "bf16")
