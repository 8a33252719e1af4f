"""Lockstep and Trainer behind one interface: each trains for a turn when asked, and is idle otherwise."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from workloads import LEARNING_RATE, Json, Model, Workload

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[2] / "build"
FOLDER = BUILD / "bench" / "training"
JOB_TURNS = 3  # the length of a job, which is cancelled after one


@dataclass
class Turn:
    seconds: float
    start_up: float  # from the request to the start of step 1
    peak_bytes: int


def peak_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def model_folder(model: Model) -> Path:
    folder = FOLDER / model.name
    if not folder.exists():
        command = [sys.executable, str(HERE / "trainer.py"), "create", json.dumps(model.config), str(folder)]
        subprocess.run(command, check=True, env={**os.environ, "HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    return folder


class Contender:
    def __init__(self, name: str, workload: Workload) -> None:
        self.name, self.workload = name, workload

    def open(self) -> None:
        self.model = model_folder(self.workload.model)
        self.scratch = tempfile.TemporaryDirectory(dir=FOLDER)
        self.rows, self.log = Path(self.scratch.name) / "rows.jsonl", FOLDER / f"{self.name}.log"
        self.workload.write_rows(self.rows)
        self.requested = time.time()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, bufsize=1
            )
        self.warm_up()

    def read_line(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return str(line)
        sys.exit(f"{self.name} stopped; see {self.log}")

    def close(self) -> None:
        if hasattr(self, "process"):
            self.process.terminate()
            self.process.communicate()
            self.scratch.cleanup()

    def command(self) -> list[str]:
        raise NotImplementedError

    def warm_up(self) -> None:
        raise NotImplementedError

    def turn(self) -> Turn:
        raise NotImplementedError


class Lockstep(Contender):
    """Each turn is a job of its own, whose first step is not timed. Its share of DPO's reference pass is."""

    def __init__(self, name: str, workload: Workload, workers: int = 1, build: Path = BUILD) -> None:
        super().__init__(name, workload)
        self.workers, self.build = workers, build

    def command(self) -> list[str]:
        data = f"{self.scratch.name}/data"
        return [str(self.build / "lockstep"), "serve", "--port", "0", "--data-dir", data, "--allow-path", str(FOLDER)]

    def warm_up(self) -> None:
        self.jobs = self.read_line().split()[-1] + "/v1/jobs"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, path: str, body: Json | None = None) -> Json:
        with self.opener.open(self.jobs + path, None if body is None else json.dumps(body).encode()) as response:
            return dict(json.load(response))

    def spec(self) -> Json:
        task = {} if self.workload.task == Workload.task else {"task": self.workload.task}  # older builds lack it
        return {
            **task,
            "model": str(self.model),
            "train_dataset": str(self.rows),
            "device": "cpu",
            "workers": self.workers,
            "lora": {"r": self.workload.lora_rank} if self.workload.lora_rank else None,
            "max_length": max(self.workload.lengths),
            "args": {
                "effective_batch_size": self.workload.batch,
                "per_device_train_batch_size": self.workload.batch,
                "learning_rate": LEARNING_RATE,
                "shuffle": False,
                "max_steps": JOB_TURNS * self.workload.steps,
                "gradient_checkpointing": self.workload.recomputes,
                "bf16": self.workload.precision == "bf16",
                "save_strategy": "no",
            },
        }

    def turn(self) -> Turn:
        requested = time.time()
        job = "/" + self.call("", self.spec())["id"]
        steps: list[Json] = []
        memory, scoring_began = 0, None
        with self.opener.open(f"{self.jobs}{job}/stream?format=ndjson") as stream:
            for record in map(json.loads, stream):
                if record["type"] == "reference":
                    scoring_began = record["time"]
                if record["type"] != "metrics" or len(steps) > self.workload.steps:
                    continue
                steps.append(record)
                if len(steps) > self.workload.steps:
                    ranks = [rank["pid"] for rank in self.call(job)["ranks"]]
                    memory = sum(map(peak_bytes, [self.process.pid, *ranks]))
                    self.call(f"{job}/cancel", {})
        if not memory:
            sys.exit(f"{self.name} stopped: {self.call(job)['error']}")
        precision = self.call(job)["execution"]["precision"]
        if precision != self.workload.precision and self.build == BUILD:  # an older one may have only fp32
            sys.exit(f"{self.name} computed in {precision}: {self.call(job)['warnings']}")
        first, last = steps[0], steps[-1]
        assert last["tokens_seen"] - first["tokens_seen"] == self.workload.tokens
        began = first["time"] - first["batch_tokens"] / first["tokens_per_second"]
        scoring = began - scoring_began if scoring_began else 0
        return Turn(last["time"] - first["time"] + scoring / JOB_TURNS, began - scoring - requested, memory)


class Trainer(Contender):
    """One process serves all turns, so that it compiles once."""

    def __init__(self, name: str, workload: Workload, tuned: bool = False) -> None:
        super().__init__(name, workload)
        self.tuned = tuned

    def command(self) -> list[str]:
        settings = {
            "task": self.workload.task,
            "recomputes": self.workload.recomputes,
            "bf16": self.workload.precision == "bf16",
            "model": str(self.model),
            "rows": str(self.rows),
            "output": self.scratch.name,
            "batch": self.workload.batch,
            "lora_rank": self.workload.lora_rank,
            "lora_targets": self.workload.model.lora_targets,
            "compile": self.tuned,
            # Rows of one length have no padding, and joining them would only make attention dearer. Neither
            # DistilBERT nor DPOTrainer can join them.
            "padding_free": self.tuned and self.workload.task == Workload.task and len(set(self.workload.lengths)) > 1,
        }
        # The loader would only warn of a missing library.
        preload = ["env", f"LD_PRELOAD={(BUILD / 'bench-mkl-vendor.so').resolve(strict=True)}"] if self.tuned else []
        return [*preload, sys.executable, str(HERE / "trainer.py"), "train", json.dumps(settings)]

    def train(self, steps: int) -> Json:
        print(steps, file=self.process.stdin)
        return dict(json.loads(self.read_line()))

    def warm_up(self) -> None:
        """The compiler starts again when it meets a second shape."""
        self.train(2 if self.tuned else 1)

    def turn(self) -> Turn:
        report = self.train(self.workload.steps)
        return Turn(report["seconds"], report["began"] - self.requested, peak_bytes(self.process.pid))
