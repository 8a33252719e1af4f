"""Lockstep and huggingface_hub read each other's caches, and fare alike with a troubled Hub: a mock on loopback."""

import os
import re
import subprocess
import sys

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from support.mock_hub import Refusal, rate_limit, serving
from support.model_files import model_files

FILES = model_files(sharded=True)


@pytest.fixture
def hub():
    yield from serving("org/tiny", FILES)


def submit(service):
    return service.submit(model="org/tiny", train_dataset=service.write("a.txt", "hello"), args={"max_steps": 1})


def prepare(service):
    return submit(service).wait()


def download(environment, names=FILES, check=True):
    """Runs huggingface_hub, in a process of its own because it reads its variables once."""
    env = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    script = "import sys, huggingface_hub as h; [h.hf_hub_download('org/tiny', name) for name in sys.argv[1:]]"
    return subprocess.run([sys.executable, "-c", script, *names], env=env, check=check, capture_output=True, text=True)


def cached_files(home):
    return {path.name: path.read_bytes() for path in home.glob("hub/models--org--tiny/snapshots/*/*")}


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
    download(hub.environment(tmp_path))
    hub.seen.clear()
    job = prepare(launch(env={**hub.environment(tmp_path), "HF_HUB_OFFLINE": offline}))
    assert job["plan"]["hub_commit"] == hub.commit
    assert not [seen for seen in hub.seen if seen.method == "GET"]


@pytest.mark.parametrize(
    "status, headers, method, waits",
    [
        (429, rate_limit(1), "HEAD", [2]),
        (429, rate_limit(1), "GET", [2]),
        (503, {"Retry-After": "1"}, "HEAD", [2]),
        (429, rate_limit(300, remaining=5), "GET", []),
        (503, rate_limit(300), "HEAD", []),
    ],
)
def test_both_wait_equally_long(launch, hub, tmp_path, status, headers, method, waits):
    # huggingface_hub's first HEAD only decides whether the cache must serve, and is repeated at once.
    hub.refusals = [Refusal(status, headers, "config.json", method, times=2 if method == "HEAD" else 1)]
    log = download(hub.environment(tmp_path / "theirs")).stderr
    hub.refusals = [Refusal(status, headers, "config.json", method)]
    job = submit(launch(env=hub.environment(tmp_path / "ours")))
    job.wait()
    ours = [event["data"]["wait_seconds"] for event in job.events("notice")]
    assert ours == [float(seconds) for seconds in re.findall(r"Waiting ([\d.]+)s", log)] == waits


@pytest.mark.parametrize("trouble", ["partial cache", "no length"])
def test_both_get_the_whole_model(launch, hub, tmp_path, trouble):
    for name, fetch in {"theirs": download, "ours": lambda env: prepare(launch(env=env))}.items():
        environment = hub.environment(tmp_path / name)
        if trouble == "partial cache":
            download(environment, ["config.json"])
            hub.refusals = [Refusal(503, name="config.json"), Refusal(503, name="tokenizer.json")]
        else:
            hub.without_length = ["HEAD", "GET"]
        fetch(environment)
        assert cached_files(tmp_path / name) == FILES


def test_both_say_why_a_token_is_refused(launch, hub, tmp_path):
    reason = "Invalid credentials in Authorization header"
    hub.refusals = [Refusal(401, {"X-Error-Message": reason}, times=100)]
    environment = {**hub.environment(tmp_path), "HF_TOKEN": "hf_test"}
    assert reason in download(environment, check=False).stderr
    assert reason in submit(launch(env=environment)).failure()["message"]


@pytest.mark.parametrize("disabled, sent", [("yes", None), ("0", "Bearer hf_test")])
def test_both_send_the_same_token(launch, hub, tmp_path, disabled, sent):
    for name, fetch in {"theirs": download, "ours": lambda env: prepare(launch(env=env))}.items():
        hub.seen.clear()
        fetch({**hub.environment(tmp_path / name), "HF_TOKEN": "hf_test", "HF_HUB_DISABLE_IMPLICIT_TOKEN": disabled})
        assert {seen.authorization for seen in hub.seen if seen.host == "hub" and seen.name in FILES} == {sent}
