"""A real server, and the time and memory of its dry runs."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = {"model_type": "gpt2", "vocab_size": 160_000, "n_positions": 8192, "n_embd": 8, "n_head": 1, "n_layer": 1}


@dataclass
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    tokens: int


def children_cpu_seconds(pid: int) -> float:
    """Of the children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def children_memory(pid: int) -> int:
    """Resident bytes that no file backs."""
    total = 0
    with suppress(OSError, IndexError):  # a child may end at any moment
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                total += 1024 * int(Path(f"/proc/{child}/status").read_text().split("RssAnon:")[1].split()[0])
    return total


def call(url: str, body: object = None) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, None if body is None else json.dumps(body).encode()) as reply:
        return json.load(reply)


@dataclass
class DryRuns:
    url: str
    pid: int
    folder: Path

    def measure(self, dataset: Path, **fields: object) -> Measurement:
        spec = {"model": {"config": MODEL}, "train_dataset": dataset.name, "max_length": 8192, "dry_run": True}
        started, cpu_before, peak = time.monotonic(), children_cpu_seconds(self.pid), 0
        job = call(f"{self.url}/v1/jobs", spec | fields)
        while job["state"] == "preparing":
            peak = max(peak, children_memory(self.pid))
            time.sleep(0.02)
            job = call(f"{self.url}/v1/jobs/{job['id']}")
        seconds = time.monotonic() - started
        if job["state"] != "succeeded":
            sys.exit(f"the job {job['state']}: {job['error']}")
        while children_memory(self.pid):
            time.sleep(0.02)
        time.sleep(0.2)  # for the server to collect the child, and with it the CPU time
        return Measurement(seconds, children_cpu_seconds(self.pid) - cpu_before, peak, job["plan"]["num_tokens"])


@contextmanager
def serving(program: Path) -> Iterator[DryRuns]:
    with tempfile.TemporaryDirectory(dir=program.parent) as name:  # not /tmp, which may be in memory
        folder = Path(name).resolve()
        command = [str(program.resolve()), "serve", "--port", "0", "--data-dir", str(folder / "data")]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
            assert run.stdout
            try:
                yield DryRuns(run.stdout.readline().split()[-1], run.pid, folder)
            finally:
                run.terminate()
