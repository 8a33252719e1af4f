"""A server, and jobs on it that are timed step by step."""

import json
import random
import re
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shapes import SHAPES, Json, write_model

BUILD = Path(__file__).resolve().parents[3] / "build"


@dataclass
class Trial:
    steps: list[Json]  # their metrics
    peak_bytes: int  # of the server and the workers together

    def seconds(self, step: int) -> float:
        return float(self.steps[step - 1]["batch_tokens"] / self.steps[step - 1]["tokens_per_second"])

    def pause_after(self, step: int) -> float:
        return float(self.steps[step]["time"] - self.steps[step - 1]["time"]) - self.seconds(step + 1)


def peak_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


class Server:
    def __init__(self, folder: Path, process: "subprocess.Popen[str]") -> None:
        assert process.stdout
        self.folder, self.pid, self.jobs = folder, process.pid, process.stdout.readline().split()[-1] + "/v1/jobs"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, path: str, body: Json | None = None, method: str | None = None) -> Json:
        data = None if body is None else json.dumps(body).encode()
        with self.opener.open(urllib.request.Request(self.jobs + path, data, method=method)) as response:
            return dict(json.load(response))

    def model(self, name: str) -> str:
        if not (self.folder / name).exists():
            write_model(SHAPES[name], self.folder / name)
        return name

    def rows(self, length: int) -> str:
        generator = random.Random(0)
        rows = (json.dumps({"input_ids": generator.choices(range(32000), k=length)}) for _ in range(64))
        (self.folder / f"{length}.jsonl").write_text("\n".join(rows))
        return f"{length}.jsonl"

    def follow(self, job: str) -> Iterator[Json]:
        with self.opener.open(f"{self.jobs}{job}/stream?format=ndjson") as stream:
            yield from map(json.loads, stream)

    def plan(self, spec: Json) -> Json:
        job = "/" + self.call("", {**spec, "dry_run": True})["id"]
        list(self.follow(job))
        return self.call(job)

    def train(self, spec: Json, steps: int) -> Trial:
        """The job would go on, so that its workers are there to be measured."""
        args = {"max_steps": 10**6, "learning_rate": 1e-5, "save_strategy": "no", **spec["args"]}
        job = "/" + self.call("", {**spec, "device": "cpu", "recovery_interval_seconds": 0, "args": args})["id"]
        records = []
        for record in self.follow(job):
            records += [record] if record["type"] == "metrics" else []
            if len(records) == steps:
                memory = sum(map(peak_bytes, [self.pid, *(rank["pid"] for rank in self.call(job)["ranks"])]))
                self.call(f"{job}/cancel", {})
                self.call(job, method="DELETE")
                return Trial(records, memory)
        raise SystemExit(f"the job stopped: {self.call(job)['error']}")


@contextmanager
def serving(build: Path = BUILD) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        command = [str(build / "lockstep"), "serve", "--port", "0", "--data-dir", "data"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
            try:
                yield Server(Path(folder), run)
            finally:
                run.terminate()
