"""The machine under check, and jobs on its GPUs."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from support.gpu import precision_args, rank_log

JOB_SECONDS = 200
LOG_LINES = 40


@dataclass
class Machine:
    programs: Path
    emulated: bool
    gpus: list

    def has(self, precision):
        return precision in ("fp32", "fp16") or float(self.gpus[0]["compute_capability"]) >= 8

    def require(self, precision):
        if not self.has(precision):
            pytest.skip(f"this GPU has no {precision}")

    @property
    def fastest_precision(self):
        return "bf16" if self.has("bf16") else "fp16"


def note(finding):
    """Findings come before the assertions on them, so that a failed check still leaves its figures."""
    print(f"\n    {finding}", end=" ", flush=True)


def submit(server, spec, precision, **fields):
    args = {"save_strategy": "no", **spec["args"], **precision_args(precision)}
    return server.submit(**{**spec, "device": "cuda", "workers": 1, "max_restarts": 0, "args": args, **fields})


def train(server, spec, precision, **fields):
    job = submit(server, spec, precision, **fields)
    ended = job.wait(seconds=JOB_SECONDS)
    for event in job.events("micro_batch_reduced"):
        note(event["message"])
    assert ended["execution"]["precision"] == precision
    return job


def slower_paths(job):
    """A job survives having to take a slower kernel, precision or link, and says so in an event."""
    events = job.events("notice") + job.events("peer_to_peer_disabled")
    return [event["message"] for event in events if "loss scale" not in event["message"]]


def note_story(job):
    """What the job's folder knows, since the machine may be gone when the report is read."""
    note(f"The events of {job.id}:")
    for event in job.records("events"):
        note(f"    {event['type']}: {event['message']}")
    for rank in range(job.show()["spec"]["workers"]):
        for line in rank_log(job, rank).splitlines()[-LOG_LINES:]:
            note(f"    rank {rank}: {line}")
