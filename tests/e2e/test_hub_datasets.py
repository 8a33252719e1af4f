"""Datasets of a mock Hub on loopback. tests/parity/test_hub_datasets.py holds the choice of files to `datasets`."""

import pytest

from support.mock_hub import Refusal, serving
from support.parquet import parquet
from support.tiny import GPT2

REPO = "datasets/org/reviews"
SHARDS = [f"data/train-0000{index}-of-00003.parquet" for index in range(3)]
FILES = {name: parquet([{"text": f"{index} {row}"} for row in range(10)]) for index, name in enumerate(SHARDS)}
FILES["data/test-00000-of-00001.parquet"] = parquet([{"text": "held out"}])


@pytest.fixture
def hub():
    yield from serving(REPO, FILES)


@pytest.fixture
def client(launch, hub, tmp_path):
    """Starts a server that uses the mock Hub, and returns a function that submits a dry run to it."""

    def start(**env):
        service = launch(env={**hub.environment(tmp_path / "home"), "HF_HUB_DOWNLOAD_TIMEOUT": "0.3", **env})
        spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "dry_run": True}
        return lambda dataset="org/reviews", **fields: service.submit(**spec, train_dataset=dataset, **fields)

    return start


def counts(job):
    (dataset,) = job.wait()["plan"]["datasets"]
    return dataset["hub_commit"], dataset["files"], dataset["num_examples"]


def test_a_limit_fetches_only_the_files_that_it_needs(client, hub):
    submit = client()
    assert counts(submit({"path": "org/reviews", "skip": 5, "limit": 15})) == (hub.commit, 2, 15)
    assert [len(hub.downloads(name)) for name in FILES] == [1, 1, 0, 0]
    job = submit(eval_dataset="org/reviews")
    assert (counts(job), job.show()["plan"]["evaluation"]["num_examples"]) == ((hub.commit, 3, 30), 1)
    assert [len(hub.downloads(name)) for name in FILES] == [1, 1, 1, 1]


def test_a_revision_is_pinned_to_its_commit(client, hub):
    submit = client()
    assert counts(submit()) == (hub.commit, 3, 30)
    newer = hub.publish(REPO, {"train.txt": b"new"})
    converted = hub.publish(REPO, {"a/b/0.txt": b"x\ny", "c.txt": b"z"}, "refs/convert/parquet")
    assert counts(submit()) == (newer, 1, 1)
    for dataset in [f"org/reviews@{hub.commit}", {"path": "org/reviews", "revision": hub.commit}]:
        assert counts(submit(dataset)) == (hub.commit, 3, 30)
    for revision in ["refs/convert/parquet", "refs%2Fconvert%2Fparquet"]:
        assert counts(submit(f"hf://datasets/org/reviews@{revision}/a/**/*.txt")) == (converted, 1, 2)


def test_a_list_of_files_that_comes_in_pages_is_read_to_its_end(client, hub):
    hub.page_size = 2
    hub.refusals = [Refusal(503, name="/tree")]
    assert counts(client()()) == (hub.commit, 3, 30)


@pytest.mark.parametrize("offline", [True, False], ids=["offline", "outage"])
def test_without_the_hub_a_partial_cache_serves_what_it_has_and_never_less_than_was_asked(client, hub, offline):
    first = {"path": "org/reviews", "limit": 10}
    client()(first).wait()
    hub.outage = 503
    submit = client(HF_HUB_OFFLINE="1" if offline else None)
    assert counts(submit(first)) == (hub.commit, 1, 10)
    assert f"the Hub cache lacks {SHARDS[1]}" in submit().failure()["message"]


def test_a_download_that_hangs_can_be_cancelled_and_is_taken_up_again(client, hub):
    hub.faults[SHARDS[1]] = ["hold"]
    submit = client(HF_HUB_DOWNLOAD_TIMEOUT="100")
    job = submit()
    job.when(lambda _: hub.downloads(SHARDS[1]), "the download")
    job.post("cancel")
    job.wait("cancelled")
    assert counts(submit()) == (hub.commit, 3, 30)


def test_refusals_say_what_is_wrong(client, hub):
    submit = client()
    hub.publish("datasets/org/script", {"script.py": b"raise SystemExit", "a.txt": b"a"})
    hub.publish("datasets/org/pictures", {"cat.png": b"x"})
    hub.publish(
        "datasets/org/two", {"README.md": b"---\nconfigs: [{config_name: a}, {config_name: b}]\n---", "a.txt": b"a"}
    )
    causes = {
        "the Hub has no dataset org/absent": "org/absent",
        "no revision v9": "org/reviews@v9",
        "its splits are: test, train": {"path": "org/reviews", "split": "dev"},
        "`skip` and `limit`": {"path": "org/reviews", "split": "train[:10]"},
        "a loading script, script.py, which is never run": "org/script",
        "no data files, only cat.png": "org/pictures",
        "set `name` to one of: a, b": "org/two",
    }
    for cause, dataset in causes.items():
        error = submit(dataset).failure()
        assert error["code"] == "bad_dataset" and cause in error["message"], error
    hub.seen.clear()
    assert "does not exist" in submit("data/typo.jsonl").failure()["message"] and not hub.seen
    hub.token = "hf_test"
    hub.publish("datasets/org/gated", FILES)
    assert "gated" in submit("org/gated").failure()["message"]
    client(HF_TOKEN="hf_test")("org/gated").wait()
    assert {seen.authorization for seen in hub.seen if seen.host == "files"} == {None}
