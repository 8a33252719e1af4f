"""Lockstep and huggingface_hub read each other's caches. The Hub here is a mock on loopback."""

import os
import subprocess
import sys

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from support.mock_hub import serving
from support.model_files import model_files

FILES = model_files(sharded=True)


@pytest.fixture
def hub():
    yield from serving("org/tiny", FILES)


def prepare(service):
    return service.submit(model="org/tiny", train_dataset=service.write("a.txt", "hello"), dry_run=True).wait()


def test_huggingface_hub_reads_our_cache(launch, hub, tmp_path):
    prepare(launch(env=hub.environment(tmp_path)))
    report = scan_cache_dir(tmp_path / "hub")
    ((revision,),) = (repo.revisions for repo in report.repos)
    assert (report.warnings, revision.commit_hash, revision.refs) == ([], hub.commit, {"main"})
    for name, content in FILES.items():
        with open(hf_hub_download("org/tiny", name, cache_dir=tmp_path / "hub", local_files_only=True), "rb") as file:
            assert file.read() == content


@pytest.mark.parametrize("offline", [None, "1"])
def test_we_read_the_cache_of_huggingface_hub(launch, hub, tmp_path, offline):
    env = {name: value for name, value in {**os.environ, **hub.environment(tmp_path)}.items() if value is not None}
    script = "import sys, huggingface_hub as h; [h.hf_hub_download('org/tiny', name) for name in sys.argv[1:]]"
    subprocess.run([sys.executable, "-c", script, *FILES], env=env, check=True)
    hub.seen.clear()
    job = prepare(launch(env={**hub.environment(tmp_path), "HF_HUB_OFFLINE": offline}))
    assert job["plan"]["hub_commit"] == hub.commit
    assert not [seen for seen in hub.seen if seen.method == "GET"]
