"""Prepares a corpus, and one ten times its size, as dry runs of a real server. Each is then prepared from the cache."""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MEGABYTE = 10**6
MODEL = {"model_type": "gpt2", "vocab_size": 160_000, "n_positions": 1024, "n_embd": 8, "n_head": 1, "n_layer": 1}
HEADERS = {"txt": "", "jsonl": "", "csv": "id,text\n"}
ROWS = {"txt": "{}\n", "jsonl": '{{"id": 1, "text": "{}"}}\n', "csv": '1,"{}"\n'}


@dataclass
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    tokens: int


def make_rows(extension: str) -> list[bytes]:
    """Some megabytes of made-up words, whose frequencies follow Zipf's law as those of real words do."""
    generator = random.Random(0)
    syllables = [first + rest for first in "bcdfghlmnprstvw" for rest in ("a", "e", "i", "o", "er", "in", "on", "at")]
    words = ["".join(generator.choices(syllables, k=len(str(rank)) // 2 + 1)) for rank in range(200_000)]
    weights = list(itertools.accumulate(1 / (rank + 1) for rank in range(len(words))))
    lines = (generator.choices(words, cum_weights=weights, k=generator.randint(5, 120)) for _ in range(30_000))
    return [ROWS[extension].format(" ".join(line).capitalize() + ".").encode() for line in lines]


def write_corpus(path: Path, rows: list[bytes], size: int) -> None:
    generator = random.Random(size)
    with path.open("wb") as file:
        file.write(HEADERS[path.suffix[1:]].encode())
        while file.tell() < size:
            file.write(b"".join(generator.choices(rows, k=100)))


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


def measure(url: str, pid: int, corpus: Path, tokenizer: str) -> Measurement:
    spec = {"model": {"config": MODEL}, "tokenizer": tokenizer, "train_dataset": corpus.name, "dry_run": True}
    started, cpu_before, peak = time.monotonic(), children_cpu_seconds(pid), 0
    job = call(f"{url}/v1/jobs", spec)
    while job["state"] == "preparing":
        peak = max(peak, children_memory(pid))
        time.sleep(0.02)
        job = call(f"{url}/v1/jobs/{job['id']}")
    seconds = time.monotonic() - started
    if job["state"] != "succeeded":
        sys.exit(f"the job {job['state']}: {job['error']}")
    while children_memory(pid):
        time.sleep(0.02)
    time.sleep(0.2)  # for the server to collect the child, and with it the CPU time
    return Measurement(seconds, children_cpu_seconds(pid) - cpu_before, peak, job["plan"]["num_tokens"])


def compare_sizes(url: str, pid: int, folder: Path, options: argparse.Namespace) -> None:
    rows, corpus = make_rows(options.format), folder / f"corpus.{options.format}"
    write_corpus(corpus, rows, 1000)
    measure(url, pid, corpus, options.tokenizer)  # fetches the tokenizer
    print(f"{'MB':>6} {'tokens':>13} {'seconds':>8} {'CPU s':>7} {'MB/CPU s':>9} {'peak MB':>8} {'cached, s':>10}")
    runs = []
    for megabytes in (options.megabytes, 10 * options.megabytes):
        write_corpus(corpus, rows, megabytes * MEGABYTE)
        run, cached = (measure(url, pid, corpus, options.tokenizer) for _ in range(2))
        runs.append(run)
        print(
            f"{megabytes:6} {run.tokens:13,} {run.seconds:8.2f} {run.cpu_seconds:7.2f}",
            f"{megabytes / run.cpu_seconds:9.1f} {run.peak_bytes / MEGABYTE:8.1f} {cached.seconds:10.2f}",
        )
    small, large = runs
    print(
        f"Ten times the data took {large.cpu_seconds / small.cpu_seconds:.1f} times the CPU time",
        f"and {large.peak_bytes / small.peak_bytes:.2f} times the memory, mapped files aside.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, required=True)
    parser.add_argument("--megabytes", type=int, default=100, help="the smaller size (default: 100)")
    parser.add_argument("--format", choices=ROWS, default="txt")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help='a Hub id, or "bytes" for no download')
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.server.parent) as name:  # not /tmp, which may be in memory
        folder = Path(name).resolve()
        command = [options.server.resolve(), "serve", "--port", "0", "--data-dir", folder / "data"]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            assert server.stdout
            try:
                compare_sizes(server.stdout.readline().split()[-1], server.pid, folder, options)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
