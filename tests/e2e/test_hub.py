"""The Hub client, against a mock Hub on loopback."""

import fcntl
import json

import pytest

from support.mock_hub import etag, serving
from support.model_files import model_files
from support.service import eventually

WEIGHTS = "model.safetensors"
FILES = model_files()
SIZE = len(FILES[WEIGHTS])
BLOB = etag(WEIGHTS, FILES[WEIGHTS])


@pytest.fixture
def hub():
    yield from serving("org/tiny", FILES)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub" / "models--org--tiny"


@pytest.fixture
def client(launch, hub, tmp_path):
    """Starts a server that uses the mock Hub, and returns a function that submits a dry run to it."""

    def start(**env):
        service = launch(env={**hub.environment(tmp_path / "home"), **env})
        spec = {"model": "org/tiny", "train_dataset": service.write("a.txt", "hello\n"), "dry_run": True}
        return lambda **fields: service.submit(**{**spec, **fields})

    return start


def assert_cached(cache, commit, files=FILES):
    for name, content in files.items():
        link = cache / "snapshots" / commit / name
        assert str(link.readlink()) == f"../../blobs/{etag(name, content)}"
        assert link.read_bytes() == content


def test_a_model_is_fetched_once_into_the_standard_cache(client, hub, cache):
    submit = client()
    job = submit(dry_run=False, lora={}, args={"max_steps": 1})
    assert job.wait()["plan"]["hub_commit"] == hub.commit
    assert json.loads(job.artifact("adapter_config.json"))["base_model_name_or_path"] == "org/tiny"
    assert_cached(cache, hub.commit)
    assert (cache / "refs" / "main").read_text() == hub.commit
    assert not list(cache.glob("blobs/*.incomplete"))
    hub.seen.clear()
    submit().wait()
    assert [(seen.method, seen.name) for seen in hub.seen] == [("HEAD", "config.json")]


def test_revisions_shards_and_a_moved_branch(client, hub, cache):
    submit, sharded = client(), model_files(sharded=True)
    proposed = hub.publish("org/tiny", sharded, "refs/pr/1")
    assert submit(model="org/tiny@refs/pr/1").wait()["plan"]["hub_commit"] == proposed
    assert_cached(cache, proposed, sharded)
    submit().wait()
    moved = hub.publish("org/tiny", {**FILES, "README.md": b"new"})
    assert submit().wait()["plan"]["hub_commit"] == moved
    assert submit(model=f"org/tiny@{hub.commit}").wait()["plan"]["hub_commit"] == hub.commit
    assert (cache / "refs" / "main").read_text() == moved
    assert hub.downloads(WEIGHTS) == [None]


def test_an_adapter_names_the_revision_of_its_base(client, hub):
    submit = client()
    proposed = hub.publish("org/tiny", {**FILES, "README.md": b"new"}, "refs/pr/1")
    for model, revision in [("org/tiny@refs/pr/1", proposed), ("org/tiny", None)]:
        job = submit(model=model, lora={}, dry_run=False)
        job.wait()
        config = json.loads(job.artifact("adapter_config.json"))
        assert (config["base_model_name_or_path"], config["revision"]) == ("org/tiny", revision)


def test_a_tokenizer_alone_downloads_no_weights(client, hub):
    config = json.loads(FILES["config.json"])
    assert client()(model={"config": config}, tokenizer="org/tiny").wait()["plan"]["num_tokens"] == len("hello") + 1
    assert hub.downloads(WEIGHTS) == []


@pytest.mark.parametrize("place", ["variable", "file"])
def test_the_token_follows_redirects_within_the_hub_only(client, hub, tmp_path, place):
    hub.token, hub.renamed["tiny"] = "hf_test", "org/tiny"
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "token").write_text("hf_test\n" if place == "file" else "hf_stale")
    client(HF_TOKEN="hf_test" if place == "variable" else None)(model="tiny").wait()
    assert {(seen.host, seen.authorization) for seen in hub.seen} == {("hub", "Bearer hf_test"), ("files", None)}


def test_refusals_say_what_is_wrong(client, hub):
    submit = client()
    hub.publish("org/pickled", {**FILES, WEIGHTS: None, "pytorch_model.bin": b"x"})
    hub.publish("org/empty", {})
    causes = {
        "org/absent": "the Hub has no model org/absent",
        "org/tiny@v9": "no revision v9",
        "org/pickled": "only pytorch_model.bin",
        "org/empty": "has no config.json",
        "org/tiny@../../x": "neither a folder nor a Hub id",
    }
    for model, cause in causes.items():
        error = submit(model=model).failure()
        assert error["code"] == "bad_model" and cause in error["message"], error
    assert hub.downloads("pytorch_model.bin") == []
    hub.token = "hf_test"
    message = submit().failure()["message"]
    assert "gated" in message and "HF_TOKEN" in message


@pytest.mark.parametrize(
    "faults, ranges",
    [
        (["cut"], [None, SIZE // 2]),
        (["hold"], [None, SIZE // 2]),
        (["busy", "busy"], [None, None, None]),
        (["cut", "ignore-range"], [None, SIZE // 2]),
        (["corrupt"], [None, None]),
        (["cut"] * 6, None),
    ],
    ids=["cut", "stalled", "busy", "no-ranges", "corrupt", "cut-often"],
)
def test_a_troubled_download_still_arrives_whole(client, hub, cache, faults, ranges):
    hub.faults[WEIGHTS] = list(faults)
    assert client(HF_HUB_DOWNLOAD_TIMEOUT="1" if "hold" in faults else None)().wait()["attempt"] <= 1
    assert_cached(cache, hub.commit)
    assert not hub.faults[WEIGHTS]
    if ranges:
        assert hub.downloads(WEIGHTS) == [start and f"bytes={start}-" for start in ranges]


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_wrong_bytes_never_enter_the_cache(client, hub, cache, name):
    hub.faults[name] = ["corrupt"] * 2
    error = client()().failure()
    assert error["code"] == "download_failed" and name in error["message"] and "checksum" in error["message"]
    assert not list(cache.glob(f"blobs/{etag(name, FILES[name])}*"))


def test_a_download_that_gets_nowhere_ends(client, hub):
    hub.faults[WEIGHTS] = ["busy"] * 100
    error = client(HF_HUB_DOWNLOAD_TIMEOUT="0.3")().failure()
    assert error["code"] == "download_failed" and "cannot download" in error["message"]


def test_an_etag_is_never_taken_as_a_path(client, hub, cache):
    hub.etags["config.json"] = "../stray"
    assert "no usable ETag" in client()().failure()["message"]
    assert not (cache / "stray").exists()


def test_the_next_job_resumes_a_cancelled_download(client, hub, cache):
    hub.faults[WEIGHTS] = ["hold"]
    submit, partial = client(), cache / "blobs" / f"{BLOB}.incomplete"
    job = submit()
    eventually(lambda: partial.exists() and partial.stat().st_size == SIZE // 2, "half the file")
    job.post("cancel")
    job.wait("cancelled")
    submit().wait()
    assert hub.downloads(WEIGHTS) == [None, f"bytes={SIZE // 2}-"]
    assert_cached(cache, hub.commit)


def test_a_damaged_leftover_is_downloaded_again(client, hub, cache):
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / f"{BLOB}.incomplete").write_bytes(bytes(100))
    client()().wait()
    assert hub.downloads(WEIGHTS) == ["bytes=100-", None]
    assert_cached(cache, hub.commit)


def test_two_servers_share_one_download(client, hub, cache):
    hub.faults[WEIGHTS] = ["hold"]
    first, second = client(), client()
    jobs = [first(), second()]
    for job in jobs:
        job.when(lambda shown: (shown["phase_progress"] or {}).get("done") == SIZE // 2, "half the weights")
    assert [job.show()["phase"] for job in jobs] == ["downloading"] * 2
    hub.released.set()
    for job in jobs:
        job.wait()
    assert hub.downloads(WEIGHTS) == [None]


def test_a_stuck_holder_of_the_lock_blocks_nobody(client, hub, cache):
    locks = cache.parent / ".locks" / cache.name
    locks.mkdir(parents=True)
    with (locks / f"{BLOB}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        client(HF_HUB_DOWNLOAD_TIMEOUT="1")().wait()
    assert_cached(cache, hub.commit)


@pytest.mark.parametrize("outage", [503, "silent", "offline"])
def test_the_cache_serves_when_the_hub_cannot(client, hub, outage):
    client()().wait()
    hub.seen.clear()
    hub.outage = outage
    submit = client(HF_HUB_OFFLINE="1" if outage == "offline" else None, HF_HUB_ETAG_TIMEOUT="0.2")
    job = submit()
    assert job.wait()["plan"]["hub_commit"] == hub.commit
    assert any("cached commit" in event["message"] for event in job.events("notice"))
    error = submit(model="org/other").failure()
    if outage == "offline":
        assert "HF_HUB_OFFLINE" in error["message"] and not hub.seen
    else:
        assert error["code"] == "download_failed" and "cannot reach the Hub" in error["message"]
