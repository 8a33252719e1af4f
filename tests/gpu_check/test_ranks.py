"""Several NCCL ranks against one. The model has many buckets, so that collectives run beside both passes."""

from pathlib import Path

import pytest

from gpu_check.machine import JOB_SECONDS, note, submit, train
from gpu_check.models import fresh_spec
from support.gpu import LOSS_TOLERANCE, NORM_TOLERANCE, assert_same_training
from support.ranks import Ranks, training_start
from support.service import eventually

# Two processes that claim different hosts may share a card. They then talk over sockets.
ONE_CARD = {"NCCL_NET": "Socket", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}
KINDS = pytest.mark.parametrize(
    ("precision", "fields"),
    [
        ("fp32", {}),
        ("bf16", {}),
        ("bf16", {"sharding": "full"}),
        ("bf16", {"lora": {}, "quantization": "nf4", "sharding": "full"}),
    ],
    ids=["fp32", "bf16", "bf16-sharded", "bf16-sharded-qlora"],
)


@pytest.fixture
def spec(server, machine, precision, fields):
    machine.require(precision)
    return fresh_spec(server, machine, "gpt2-124m", {"max_steps": 4}, eval_dataset={"split": 0.1}, **fields)


@KINDS
def test_all_gpus_train_as_one_does(server, machine, spec, precision):
    if len(machine.gpus) < 2:
        pytest.skip("peer-to-peer transfers need two GPUs")
    job = train(server, spec, precision, workers=len(machine.gpus))
    seconds = job.records("metrics")[0]["time"] - job.show()["started_at"]
    note(f"{len(machine.gpus)} ranks finished step 1 about {seconds:.0f} s after their launch")
    assert_same_training(job, train(server, spec, precision), precision)


@KINDS
def test_two_ranks_on_one_gpu_train_as_one_does(server, machine, spec, precision):
    """The scheduler gives a GPU to one rank, so these two are started by hand, without its start limit."""
    one = train(server, spec, precision)
    planned = submit(server, spec, precision, workers=2, dry_run=True, stall_timeout_seconds=JOB_SECONDS).wait()
    folder = Path(one.show()["artifacts_path"]).parent.with_name(planned["id"])
    start = training_start(planned, folder, gpu=machine.gpus[0]["index"], peer_to_peer=False)
    worker = machine.programs / "lockstep-worker-cuda"
    with Ranks(worker, 2, start, lambda rank: {**ONE_CARD, "NCCL_HOSTID": f"rank{rank}"}) as ranks:
        endings = eventually(ranks.endings, "both ranks to end", JOB_SECONDS)
        assert [ending["type"] for ending in endings] == ["done"] * 2, endings
    records = [message["record"] for message in ranks.received(0, "metrics")]
    assert [record["tokens_seen"] for record in records] == one.column("tokens_seen")
    for name, tolerance in ("loss", LOSS_TOLERANCE), ("grad_norm", NORM_TOLERANCE):
        assert [record[name] for record in records] == pytest.approx(one.column(name), rel=tolerance[precision])
