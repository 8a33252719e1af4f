"""A Trainer whose inputs are no tokens, and whose logits have four dimensions, on two ranks."""

import json
import sys
from pathlib import Path

import pytest

from support.commands import allow_commands, batch_counts, false_alarms

pytestmark = pytest.mark.full

SCRIPT = str(Path(__file__).with_name("images_script.py"))


def submit(launch, sides=((4, 4), (4, 4)), use_cpu=True):
    command = [sys.executable, SCRIPT, json.dumps({"sides": sides, "use_cpu": use_cpu})]
    return allow_commands(launch).submit(command=command, workers=2)


def test_a_stream_of_images_has_examples_and_no_tokens(launch):
    job = submit(launch)
    job.wait(seconds=280)
    assert batch_counts(job) == [(4, None, None)] * 2
    assert len(job.records("evaluations")) == 1
    assert false_alarms(job) == []


# Gloo aborts a rank at the first. The second has as many numbers on each rank, and would be gathered into nonsense.
@pytest.mark.parametrize("other", [[6, 7], [5, 4]])
def test_logits_of_different_shapes_end_the_evaluation_with_their_shapes(launch, other):
    error = submit(launch, sides=[[4, 5], other]).wait("failed", seconds=280)["error"]
    assert (error["code"], error["phase"], error["step"]) == ("collective_mismatch", "evaluating", 2)
    assert f"rank 1 entered a gather of torch.float32 with shape {[2, 2, *other]}" in error["message"]
    assert "rank 0 entered a gather of torch.float32 with shape [2, 2, 4, 5]" in error["message"]


def test_trainers_that_did_not_join_each_other_are_summed_and_pointed_out(launch):
    job = submit(launch, use_cpu=False)
    job.wait(seconds=280)
    assert job.column("batch_examples") == [4, 4]
    (notice,) = job.events("notice")
    assert "use_cpu" in notice["message"]
