"""TensorBoard reads our event files, and OpenAI's client our result files."""

import contextlib
import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import numpy
import openai
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.service import eventually
from support.tiny import tiny_spec

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def evaluated_job(service, **args):
    spec = tiny_spec(service, args={"max_steps": 6, "eval_strategy": "steps", "eval_steps": 2, **args})
    return service.run(**spec, eval_dataset=spec["train_dataset"])


def test_every_number_of_every_record_is_a_scalar(service):
    job = evaluated_job(service, report_to="tensorboard")
    expected = {}
    for section, kind in ("train", "metrics"), ("eval", "evaluations"):
        for record in job.records(kind):
            for name in record.keys() - {"id", "type", "attempt", "time", "step"}:
                point = record["time"], record["step"], numpy.float32(record[name])
                expected.setdefault(f"{section}/{name}", []).append(point)
    service.stop()
    read = EventAccumulator(str(service.data / "jobs" / job.id / "tensorboard")).Reload()
    points = {tag: read.Scalars(tag) for tag in read.Tags()["scalars"]}
    assert {tag: [(at.wall_time, at.step, at.value) for at in points[tag]] for tag in points} == expected
    assert {"train/loss", "train/learning_rate", "eval/loss"} < set(expected)


@contextlib.contextmanager
def tensorboard(logdir, log, load_fast):
    flags = ["--logdir", logdir, "--host", "127.0.0.1", "--port", "0", "--reload_interval", "1"]
    command = [sys.executable, "-m", "tensorboard.main", *flags, f"--load_fast={load_fast}"]
    with log.open("w") as output:
        env = {**os.environ, "TMPDIR": str(log.parent), "no_proxy": "*"}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env, start_new_session=True)
    try:
        yield eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()), "TensorBoard")[0]
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def shown_steps(url, job):
    try:
        with DIRECT.open(f"{url}/data/plugin/scalars/scalars?run={job.id}/tensorboard&tag=train/loss") as reply:
            return [step for _, step, _ in json.load(reply)]
    except urllib.error.HTTPError:
        return []


@pytest.mark.parametrize("load_fast", ["true", "false"])
def test_a_running_tensorboard_follows_a_job_that_goes_back(theatre, tmp_path, load_fast):
    stage = theatre()
    with tensorboard(stage.service.data / "jobs", tmp_path / "tensorboard.log", load_fast) as url:
        job = stage.submit(tensorboard=True, stall_timeout_seconds=600)
        [rank] = stage.ranks(job)
        rank.steps(1, 2)
        rank.save(2)
        rank.steps(3, 5)
        eventually(lambda: shown_steps(url, job) == [1, 2, 3, 4, 5], "the steps so far")
        rank.exit(1)
        [rank] = stage.ranks(job, resumed=2)
        eventually(lambda: shown_steps(url, job) == [1, 2], "the later steps to go")
        rank.steps(3, 4)
        eventually(lambda: shown_steps(url, job) == [1, 2, 3, 4], "the repeated steps")
        job.post("cancel")


def test_the_openai_client_reads_the_result_files(service, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    client = openai.OpenAI(base_url=f"{service.url}/v1", api_key="none", _strict_response_validation=True)
    job = evaluated_job(service)
    files = client.fine_tuning.jobs.retrieve(job.id).result_files
    for file, kind, column in zip(files, ("metrics", "evaluations"), ("train_loss", "valid_loss"), strict=True):
        text = client.files.content(file).text
        assert client.files.retrieve(file).bytes == len(text)
        rows = [(int(row["step"]), float(row[column])) for row in csv.DictReader(io.StringIO(text))]
        assert rows == [(record["step"], record["loss"]) for record in job.records(kind)]
