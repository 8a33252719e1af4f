"""Servers that run commands, and small programs for them."""

import sys
import textwrap

TOKEN = "a-token-for-the-tests-of-commands"
PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path
import lockstep
RANK, FOLDER = int(os.environ.get("RANK", 0)), Path(os.environ["LOCKSTEP_JOB_DIR"])
"""
# Leaves a grandchild that has lost its parent, has a session of its own, and ignores SIGTERM.
SPRAWL = """
    subprocess.run(["sh", "-c", f"trap '' TERM; setsid sleep 600 & echo $! > {FOLDER}/new-{RANK}"], check=True)
    (FOLDER / f"new-{RANK}").rename(FOLDER / f"stray-{RANK}")
    lockstep.report(step=1)
    time.sleep(600)
"""


def allow_commands(launch, *flags, **options):
    service = launch("--allow-commands", "--token", TOKEN, *flags, **options)
    service.headers["Authorization"] = f"Bearer {TOKEN}"
    return service


def python(source):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]


def job_folder(job):
    return job.service.data / "jobs" / job.id / "artifacts"


def log_of(job, rank):
    return job.service.request("GET", f"{job.path}/logs?rank={rank}").body.decode()


def sprawling_pids(job):
    """Of the ranks that run SPRAWL, and of their strays."""
    ranks = job.when(lambda job: job["progress"]["step"] and all(rank["pid"] for rank in job["ranks"]), "a step")
    strays = [job_folder(job) / f"stray-{rank['rank']}" for rank in ranks["ranks"]]
    job.when(lambda _: all(stray.exists() for stray in strays), "the strays")
    return [rank["pid"] for rank in job.show()["ranks"]] + [int(stray.read_text()) for stray in strays]


def batch_counts(job):
    """Each step's examples, tokens and targets."""
    names = "batch_examples", "batch_tokens", "batch_target_tokens"
    return [tuple(record[name] for name in names) for record in job.records("metrics")]


def false_alarms(job):
    """What a job with a steady batch and no duplicated rows must not be told."""
    duplicated = [event for event in job.events("notice") if "duplicated" in event["data"]]
    return [*job.show()["warnings"], *duplicated, *job.events("effective_batch_changed")]
