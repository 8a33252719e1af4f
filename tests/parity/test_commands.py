"""Unchanged Trainer scripts as command jobs, on two gloo ranks."""

import json
import sys
from pathlib import Path

import pytest

from support.commands import allow_commands, job_folder, python
from support.service import eventually, is_running

SCRIPT = str(Path(__file__).with_name("roberta_script.py"))
ROWS, BATCH = 56_403, 2 * 2 * 512


def test_counts_are_the_datasets_and_the_sums_over_ranks(launch):
    job = allow_commands(launch).submit(command=[sys.executable, SCRIPT, str(ROWS), "512"], workers=2)
    progress = job.wait(seconds=280)["progress"]
    ranks = [json.loads((job_folder(job) / f"rank-{rank}.json").read_text()) for rank in range(2)]
    assert progress["num_examples"] == ROWS
    assert progress["step"] == progress["total_steps"] == -(-ROWS // BATCH)
    assert progress["effective_batch_size"] == BATCH
    for count in "examples", "tokens", "target_tokens":
        assert progress[f"{count}_seen"] == sum(rank[count] for rank in ranks)
    assert ranks[0]["tokens"] != ranks[1]["tokens"]

    (notice,) = [event["data"] for event in job.events("notice") if "duplicated" in event["data"]]
    assert notice["duplicated"] == progress["examples_seen"] - ROWS > 0
    assert not job.events("effective_batch_changed")

    logged = [entry for entry in ranks[0]["log"] if "loss" in entry]
    for field in "loss", "grad_norm", "learning_rate":
        assert job.column(field) == pytest.approx([entry[field] for entry in logged], rel=1e-5), field
    assert [record["loss"] for record in job.records("evaluations")] == [ranks[0]["eval_loss"]]


def test_a_rank_that_blocks_while_the_other_gathers_is_named_and_ended(launch):
    command = [sys.executable, SCRIPT, "64", "4", "--block"]
    job = allow_commands(launch).submit(command=command, workers=2, stall_timeout_seconds=15)
    pids = job.pids_at(1)
    error = job.failure()
    assert (error["code"], error["rank"], error["phase"]) == ("worker_stalled", 1, "evaluating")
    assert "in wait_for_ever" in error["stack"] and "1 other waited in a collective" in error["message"]
    eventually(lambda: not any(map(is_running, pids)), "the ranks to end")


def test_the_gradient_norm_of_a_sharded_model_can_be_reported(launch):
    source = """
        import torch
        from torch.distributed.fsdp import fully_shard
        torch.distributed.init_process_group("gloo")
        model = fully_shard(torch.nn.Linear(2, 1, bias=False))
        model(torch.tensor([[3.0, 4.0]])).sum().backward()
        lockstep.report(grad_norm=torch.nn.utils.clip_grad_norm_(model.parameters(), 1))
        torch.distributed.destroy_process_group()
    """
    assert allow_commands(launch).run(command=python(source)).column("grad_norm") == [5]
