"""The programs of docs/trackers.md as they stand, with the real wandb and mlflow, which stay on this machine."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.api import ENDLESS, gauge
from support.commands import TOKEN, allow_commands, python
from support.service import ROOT, eventually
from support.tiny import tiny_spec

pytestmark = pytest.mark.full

PYTHON = f"{sys.prefix}-trackers/bin/python"  # rules.mk installs it
TRACKERS = ("wandb", "mlflow")


class Forwarders:
    """One of each, in a folder that is their home, with none of the user's own settings."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        folder.mkdir()
        page = (ROOT / "docs/trackers.md").read_text()
        for source, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page, re.DOTALL):
            (folder / name).write_text(source)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "WANDB_MODE": "offline",
            "WANDB_ERROR_REPORTING": "false",
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
        }

    def start(self, job, **variables):
        env = {**self.env, "LOCKSTEP_URL": job.service.url, **variables}
        self.processes = [
            subprocess.Popen([PYTHON, f"to_{name}.py", job.id], cwd=self.folder, env=env) for name in TRACKERS
        ]

    def runs(self):
        """What each tracker holds, once the programs have ended by themselves."""
        assert [process.wait(200) for process in self.processes] == [0, 0]
        read_back = [PYTHON, Path(__file__).with_name("read_back.py")]
        outputs = (subprocess.check_output([*read_back, name], cwd=self.folder, env=self.env) for name in TRACKERS)
        return [json.loads(output) for output in outputs]


@pytest.fixture
def forwarders(tmp_path):
    forwarders = Forwarders(tmp_path / "trackers")
    yield forwarders
    for process in forwarders.processes:
        process.kill()
        process.wait()


def test_the_latest_value_of_each_step_is_true_after_a_crash(service, forwarders):
    args = {**ENDLESS, "eval_strategy": "steps", "eval_steps": 5, "effective_batch_size": 32, "learning_rate": 0.003}
    job = service.submit(**tiny_spec(service, (150,) * 64, args=args, eval_dataset={"split": 0.125}, name="crashed"))
    job.post("pause")
    job.wait("paused")
    forwarders.start(job)
    eventually(lambda: gauge(service, "lockstep_open_streams") == 2, "both streams", 200)
    paused_at = job.post("resume")["progress"]["step"]
    job.pids_at(paused_at + 12)
    service.stop(signal.SIGKILL)
    service.flags += ("--port", str(urlsplit(service.url).port))
    service.start()
    (restart,) = eventually(lambda: job.events("restarted"), "the restart")
    job.pids_at(restart["data"]["reached_step"] + 5)
    job.post("cancel")

    wandb, mlflow = forwarders.runs()
    assert (wandb["ending"], wandb["settings"]["learning_rate"]) == (1, 0.003)
    assert (mlflow["ending"], mlflow["settings"]["learning_rate"]) == ("KILLED", "0.003")
    steps, evaluations = job.records("metrics"), job.records("evaluations")
    for run in (wandb, mlflow):
        assert run["name"] == "crashed"
        for name in ("loss", "tokens_seen", "attempt", "tokens_per_second"):
            assert dict(run["series"][f"train/{name}"]) == {record["step"]: record[name] for record in steps}, name
        assert dict(run["series"]["eval/loss"]) == {record["step"]: record["loss"] for record in evaluations}
        sent = [tuple(point) for point in run["series"]["train/attempt"]]
        assert len(sent) == len(set(sent)) > len(steps), "steps were done again, and no record was sent twice"


def test_an_ended_commands_own_metrics_arrive_with_a_token(launch, forwarders):
    program = """
        for step in (1, 2, 3):
            lockstep.report(step=step, loss=1 / step, metrics={"pass@1": step / 4, "gap": float("nan")})
        lockstep.report("evaluation", step=3, loss=0.5, metrics={"bleu": 31.5})
    """
    job = allow_commands(launch).run(command=python(program))
    forwarders.start(job, LOCKSTEP_TOKEN=TOKEN)
    for run, ending, own_name in zip(forwarders.runs(), (0, "FINISHED"), ("pass@1", "pass_1"), strict=True):
        assert (run["name"], run["ending"]) == (job.id, ending)
        assert run["series"]["train/loss"] == [[1, 1], [2, 1 / 2], [3, 1 / 3]]
        assert run["series"][f"train/{own_name}"] == [[1, 0.25], [2, 0.5], [3, 0.75]]
        assert run["series"]["eval/bleu"] == [[3, 31.5]]
        assert "train/gap" not in run["series"]
