"""Lockstep takes the files of a Hub dataset that `datasets` takes, in its order. Both ask a mock Hub on loopback."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.mock_hub import MockHub
from support.parquet import parquet
from support.service import Service
from support.tiny import GPT2

# In a process of its own, because it reads its variables once. Its two switches keep it from any host but the mock.
LOAD = """
import json, sys, datasets
datasets.config.USE_PARQUET_EXPORT = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
def texts(**asked):
    try:
        return list(datasets.load_dataset(**asked)["text"])
    except (ValueError, FileNotFoundError):
        return None
print(json.dumps([texts(**asked) for asked in json.loads(sys.argv[1])]))
"""
CONFIGS = """---
configs:
- config_name: en
  data_files:
  - split: train
    path: [en/b-*, en/a.jsonl]
  - {split: "held_out", path: en/c.jsonl}
- config_name: de
  default: true
  data_dir: de
- config_name: all
  data_files: "**/*.jsonl"
---
# A card
"""
SPLITS = [{"split": split} for split in ["train", "validation", "test"]]
# Each layout's files, its card, and what is asked of it
LAYOUTS = {
    "shards": (
        [
            "data/train-00001-of-00002.parquet",
            "data/train-00000-of-00002-ab.parquet",
            "data/x_y-00000-of-00001.parquet",
        ],
        None,
        [*SPLITS, {"split": "x_y"}],
    ),
    "keywords": (["my_train.jsonl", "train-2.jsonl", "a/dev.jsonl", "eval1.jsonl", "contest.jsonl"], None, SPLITS),
    "folders": (["train/b.csv", "train/a/c.csv", "x/val_1/a.csv", "testing/train.csv", "test.csv"], None, SPLITS),
    "plain": (["b.txt", "a/z.txt", "B.txt", ".hidden.txt", "__pycache__/a.txt", "picture.png"], "# No data", SPLITS),
    "mixed": (["a.jsonl", "b.json", "c.jsonl", "d.csv", "dataset_info.json"], None, SPLITS[:1]),
    "configs": (
        ["en/a.jsonl", "en/b-2.jsonl", "en/b-1.jsonl", "en/c.jsonl", "de/train.jsonl", "de/test.jsonl"],
        CONFIGS,
        [*SPLITS, {"name": "en", "split": "held_out"}, *({"name": n, "split": "train"} for n in ["en", "all", "fr"])],
    ),
    "one": (["a.jsonl", "b.jsonl"], "---\nconfigs: [{config_name: x, data_files: b.jsonl}]\n---\n", SPLITS[:1]),
    "undecided": (["a.jsonl"], "---\nconfigs: [{config_name: x}, {config_name: y}]\n---\n", SPLITS[:1]),
}
CASES = [{"path": f"org/{name}", **asked} for name, (_, _, all_asked) in LAYOUTS.items() for asked in all_asked]
CASES.append({"path": "org/plain", "revision": "older", "split": "train"})


def content(name):
    """One row, which is the file's name."""
    forms = {"parquet": parquet([{"text": name}]), "csv": f"text\n{name}".encode(), "txt": name.encode()}
    return forms.get(name.rpartition(".")[2], json.dumps({"text": name}).encode())


@pytest.fixture(scope="module")
def hub():
    mock = MockHub()
    for repo, (names, card, _) in LAYOUTS.items():
        mock.publish(f"datasets/org/{repo}", {"README.md": card and card.encode(), **{n: content(n) for n in names}})
    mock.publish("datasets/org/plain", {"old.txt": content("old.txt")}, "older")
    yield mock
    mock.close()


def load(environment, cases):
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    env = {name: value for name, value in {**os.environ, **environment, **quiet}.items() if value is not None}
    done = subprocess.run([sys.executable, "-c", LOAD, json.dumps(cases)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def theirs(hub, tmp_path_factory):
    return load(hub.environment(tmp_path_factory.mktemp("theirs")), CASES)


@pytest.fixture(scope="module")
def server(hub, tmp_path_factory):
    started = Service(tmp_path_factory.mktemp("service"), env=hub.environment(tmp_path_factory.mktemp("ours")))
    yield started
    started.stop(signal.SIGKILL)


def submit(service, dataset):
    return service.submit(model={"config": GPT2}, tokenizer="bytes", train_dataset=dataset, dry_run=True)


@pytest.mark.parametrize("index", range(len(CASES)), ids=["-".join(case.values()) for case in CASES])
def test_both_read_the_same_rows_or_neither_does(server, theirs, index):
    job = submit(server, CASES[index])
    if theirs[index] is None:
        assert job.failure()["param"] in ("train_dataset.split", "train_dataset.name")
    else:
        plain = submit(server, server.write(f"{index}.jsonl", [{"text": text} for text in theirs[index]]))
        assert job.wait()["plan"]["hashes"] == plain.wait()["plan"]["hashes"]


@pytest.mark.parametrize("we_are_first", [True, False])
def test_neither_downloads_what_the_other_has_cached(launch, hub, tmp_path, we_are_first):
    environment = hub.environment(tmp_path / "home")
    turns = [lambda: load(environment, [CASES[0]]), lambda: submit(launch(env=environment), CASES[0]).wait()]
    hub.seen.clear()
    for turn in reversed(turns) if we_are_first else turns:
        turn()
    assert [len(hub.downloads(name)) for name in LAYOUTS["shards"][0][:2]] == [1, 1]
