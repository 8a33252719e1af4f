"""The Hub client, against a mock Hub on loopback."""

import fcntl
import json
import shutil
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from support.mock_hub import Refusal, etag, rate_limit, serving
from support.model_files import CONFIG, EMBEDDING, adapter_files, encode_json, model_files, tensors, write_folder
from support.service import eventually

WEIGHTS = "model.safetensors"
FILES = model_files()
SIZE = len(FILES[WEIGHTS])
BLOB = etag(WEIGHTS, FILES[WEIGHTS])
ADAPTER = "adapter_model.safetensors"
OPTIONAL = {"generation_config.json": encode_json({"top_k": 7}), "tokenizer_config.json": encode_json({})}
QUICK_RETRIES = {"HF_HUB_DOWNLOAD_TIMEOUT": "0.3"}


@pytest.fixture
def hub():
    yield from serving("org/tiny", FILES)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub" / "models--org--tiny"


@pytest.fixture
def client(launch, hub, tmp_path):
    """Starts a server that uses the mock Hub, and returns a function that submits a job of one step to it."""

    def start(**env):
        service = launch(env={**hub.environment(tmp_path / "home"), **env})
        spec = {"model": "org/tiny", "train_dataset": service.write("a.txt", "hello\n"), "args": {"max_steps": 1}}

        def submit(**fields):
            return service.submit(**{**spec, **fields})

        submit.service = service
        return submit

    return start


def assert_cached(cache, commit, files=FILES):
    for name, content in files.items():
        link = cache / "snapshots" / commit / name
        assert str(link.readlink()) == f"../../blobs/{etag(name, content)}"
        assert link.read_bytes() == content


def fill_cache(cache, commit, files):
    """As snapshot_download leaves it: with no word on the files that the model lacks."""
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (cache / folder).mkdir(parents=True)
    (cache / "refs" / "main").write_text(commit)
    for name, content in files.items():
        (cache / "blobs" / etag(name, content)).write_bytes(content)
        (cache / "snapshots" / commit / name).symlink_to(f"../../blobs/{etag(name, content)}")


def test_a_dry_run_fetches_no_weights_and_goes_by_the_config(client, hub, cache):
    submit = client()
    stored, halved = (
        submit(lora={}, dry_run=True, model_config=config).wait() for config in ({}, {"dtype": "bfloat16"})
    )
    assert not list(cache.glob(f"blobs/{BLOB}*")) and stored["plan"]["hashes"]["weights"] is None
    assert halved["execution"]["memory"]["weights"] < stored["execution"]["memory"]["weights"]
    assert stored["execution"]["memory"] == submit(lora={}).wait()["execution"]["memory"]


def waits(job):
    return [event["data"]["wait_seconds"] for event in job.events("notice") if "wait_seconds" in event["data"]]


def leftovers(cache):
    return [path.name for path in cache.rglob("*") if path.suffix in (".incomplete", ".tmp")]


def test_a_model_is_fetched_once_into_the_standard_cache(client, hub, cache):
    submit = client()
    job = submit(lora={}, args={"max_steps": 1})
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
        job = submit(model=model, lora={})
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
        "org/pickled": "pytorch_model.bin of org/pickled",
        "org/empty": "has no config.json",
        "org/tiny@../../x": "neither a folder nor a Hub id",
    }
    for model, cause in causes.items():
        error = submit(model=model).failure()
        assert error["code"] == "bad_model" and cause in error["message"], error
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
    error = client(**QUICK_RETRIES)().failure()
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
    submit = client(HF_HUB_OFFLINE="1" if outage == "offline" else None, HF_HUB_ETAG_TIMEOUT="0.2", **QUICK_RETRIES)
    job = submit()
    assert job.wait()["plan"]["hub_commit"] == hub.commit
    assert any("cached commit" in event["message"] for event in job.events("notice"))
    error = submit(model="org/other").failure()
    if outage == "offline":
        assert "HF_HUB_OFFLINE" in error["message"] and not hub.seen
    else:
        assert error["code"] == "download_failed" and "cannot reach the Hub" in error["message"]


def test_a_cancelled_download_beside_a_stuck_one_is_swept_away(client, hub, cache):
    locks = cache.parent / ".locks" / cache.name
    locks.mkdir(parents=True)
    hub.faults[WEIGHTS] = ["hold"] * 100
    submit = client(HF_HUB_DOWNLOAD_TIMEOUT="1")
    with (locks / f"{BLOB}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = submit()
        eventually(lambda: hub.downloads(WEIGHTS), "the download")
        job.post("cancel")
        job.wait("cancelled")
    assert leftovers(cache)
    of_huggingface_hub = cache / "blobs" / f"{BLOB}.0123abcd.incomplete"
    of_huggingface_hub.touch()
    hub.faults.clear()
    submit().wait()
    assert leftovers(cache) == [of_huggingface_hub.name]


def test_a_lock_that_excludes_nobody_spoils_no_file(client, hub, cache):
    hub.faults[WEIGHTS] = ["hold"]
    first = client(HF_HUB_DOWNLOAD_TIMEOUT="60")(stall_timeout_seconds=120)
    first.when(lambda shown: (shown["phase_progress"] or {}).get("done") == SIZE // 2, "half the weights")
    shutil.rmtree(cache.parent / ".locks")
    client()().wait()
    hub.released.set()
    first.wait()
    assert_cached(cache, hub.commit)


def test_a_link_that_leads_nowhere_is_replaced(client, hub, cache):
    fill_cache(cache, hub.commit, {})
    (cache / "snapshots" / hub.commit / WEIGHTS).symlink_to("../../blobs/gone")
    client()().wait()
    assert_cached(cache, hub.commit)


LONG_AGO = 1_000_000_000
TOLD_WAITS = {
    "rate-limit": (429, rate_limit(1), [2]),
    "several-limits": (429, {"RateLimit": '"day";r=7;t=900, "burst"; t=1; r=0'}, [2]),
    "seconds": (503, {"Retry-After": "1"}, [2]),
    "date": (
        429,
        {"Date": formatdate(LONG_AGO, usegmt=True), "Retry-After": formatdate(LONG_AGO + 1, usegmt=True)},
        [2],
    ),
    "past-date": (429, {"Date": None, "Retry-After": formatdate(LONG_AGO, usegmt=True)}, [1]),
    "both": (429, {**rate_limit(0), "Retry-After": "1"}, [2]),
    "limit-not-used-up": (429, rate_limit(300, remaining=5), []),
    "limit-not-the-reason": (503, rate_limit(300), []),
    "nonsense": (429, {"RateLimit": "r=0;t=-5", "Retry-After": "soon"}, []),
}


@pytest.mark.parametrize("case", TOLD_WAITS)
def test_the_hub_says_how_long_to_wait(client, hub, case):
    status, headers, expected = TOLD_WAITS[case]
    hub.refusals = [Refusal(status, headers)]
    job = client()()
    job.wait()
    assert waits(job) == expected


@pytest.mark.parametrize("name, method", [("config.json", "HEAD"), ("tokenizer.json", "GET"), (WEIGHTS, "GET")])
def test_a_long_wait_is_visible_and_no_stall_and_can_be_cancelled(client, hub, name, method):
    headers = {**rate_limit(300), "X-Error-Message": "We had to rate limit you"}
    hub.refusals = [Refusal(429, headers, name, method)]
    job = client()(stall_timeout_seconds=2, max_restarts=0)

    def has_outlasted_the_stall_timeout(shown):
        return shown["phase"] == "waiting_for_hub" and (shown["phase_progress"] or {}).get("done", 0) >= 3

    progress = job.when(has_outlasted_the_stall_timeout, "three seconds of waiting")["phase_progress"]
    assert (progress["total"], progress["unit"]) == (301, "seconds")
    (notice,) = job.events("notice")
    assert all(part in notice["message"] for part in ("301 s", name, "429", "We had to rate limit you"))
    assert sum((seen.name, seen.method) == (name, method) for seen in hub.seen) == 1
    job.post("cancel")
    job.wait("cancelled")
    job.post("resume")
    job.wait()


def test_a_date_without_the_hubs_own_is_read_by_our_clock(client, hub):
    hub.refusals = [Refusal(503, {"Date": None, "Retry-After": formatdate(time.time() + 1000, usegmt=True)})]
    job = client()()
    (seconds,) = eventually(lambda: waits(job), "the wait")
    assert 500 < seconds <= 1001


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("delays", [["1800"], ["0", "1799"], ["9" * 30]], ids=["one", "sum", "huge"])
def test_waiting_has_a_limit(client, hub, method, delays):
    hub.refusals = [Refusal(429, {"Retry-After": delay}, method=method) for delay in delays]
    error = client()().failure()
    assert error["code"] == "download_failed" and "limit of 1800 s" in error["message"] and "429" in error["message"]


def test_a_cached_model_does_not_wait(client, hub):
    submit = client()
    submit().wait()
    hub.refusals = [Refusal(429, rate_limit(300), times=100)]
    job = submit()
    assert (job.wait()["warnings"], waits(job)) == ([], [])


@pytest.mark.parametrize("refusals", [1, 6])
@pytest.mark.parametrize("cached", [["config.json"], ["config.json", "tokenizer.json"], list(FILES)], ids="+".join)
def test_a_partial_cache_is_completed_after_a_passing_failure(client, hub, cache, cached, refusals):
    files = {**FILES, **OPTIONAL}
    commit = hub.publish("org/tiny", files)
    fill_cache(cache, commit, {name: files[name] for name in cached})
    hub.refusals = [Refusal(503, times=refusals)]
    job = client(**QUICK_RETRIES)(args={"max_steps": 1})
    assert job.wait()["warnings"] == []
    assert json.loads(job.artifact("generation_config.json"))["top_k"] == 7
    assert_cached(cache, commit, files)


def test_a_partial_cache_and_a_lasting_outage_blame_the_hub(client, hub, cache):
    fill_cache(cache, hub.commit, {"config.json": FILES["config.json"]})
    hub.outage = 503
    job = client(**QUICK_RETRIES)()
    error = job.failure()
    assert error["code"] == "download_failed" and WEIGHTS in error["message"] and "503" in error["message"]
    hub.outage = None
    job.post("resume")
    assert job.wait()["warnings"] == []


@pytest.mark.parametrize("field", ["model", "tokenizer"])
def test_files_that_the_hub_could_not_be_asked_about_are_named(client, hub, cache, field):
    fill_cache(cache, hub.commit, FILES)
    hub.outage = 503
    spec = {"model": {"config": CONFIG}, field: "org/tiny"}
    (warning,) = client(**QUICK_RETRIES)(**spec).wait()["warnings"]
    assert "tokenizer_config.json" in warning and ("generation_config.json" in warning) == (field == "model")
    assert client(HF_HUB_OFFLINE="1")(**spec).wait()["warnings"] == []


def test_a_hub_that_answers_for_other_files_is_not_guessed_at(client, hub, cache):
    fill_cache(cache, hub.commit, FILES)
    hub.refusals = [Refusal(503), Refusal(503, name="tokenizer_config.json", times=100)]
    error = client(**QUICK_RETRIES)().failure()
    assert error["code"] == "download_failed" and "tokenizer_config.json" in error["message"]


EXPLAINED = {
    "expired": (401, None, "HEAD", "bad_model", "refused the token in HF_TOKEN"),
    "expired-or-missing": (401, "RepoNotFound", "HEAD", "bad_model", "refused the token in HF_TOKEN"),
    "gated": (403, "GatedRepo", "HEAD", "bad_model", "is gated"),
    "forbidden": (403, None, "HEAD", "bad_model", "forbids access"),
    "missing": (404, "RepoNotFound", "HEAD", "bad_model", "has no model"),
    "bad-request": (400, None, "HEAD", "download_failed", "400"),
    "in-a-download": (401, None, "GET", "download_failed", "401"),
}


@pytest.mark.parametrize("case", EXPLAINED)
def test_the_hubs_own_explanation_is_passed_on(client, hub, case):
    status, hub_code, method, code, cause = EXPLAINED[case]
    headers = {"X-Error-Code": hub_code, "X-Error-Message": 'Token "laptop"\tis expired \xff'}
    hub.refusals = [Refusal(status, headers, method=method)]
    error = client(HF_TOKEN="hf_test")().failure()
    assert error["code"] == code and cause in error["message"], error
    assert 'Token "laptop" is expired' in error["message"] and "hf_test" not in error["message"]
    assert ("has no model" in error["message"]) == (case == "missing")


@pytest.mark.parametrize("fault", [None, "cut", "corrupt"])
@pytest.mark.parametrize("methods", [["HEAD"], ["HEAD", "GET"]], ids="+".join)
def test_no_answer_needs_a_length(client, hub, cache, methods, fault):
    hub.without_length = methods
    hub.faults.update({name: [fault] for name in FILES})
    client()().wait()
    assert_cached(cache, hub.commit)
    assert ("files", "HEAD") not in {(seen.host, seen.method) for seen in hub.seen}


@pytest.mark.parametrize("extra", [None, b"", b"too much"], ids=["half", "whole", "longer"])
def test_a_download_of_unknown_length_is_resumed(client, hub, cache, extra):
    hub.without_length = ["HEAD", "GET"]
    (cache / "blobs").mkdir(parents=True)
    for name, content in FILES.items():
        left = content[: len(content) // 2] if extra is None else content + extra
        (cache / "blobs" / f"{etag(name, content)}.incomplete").write_bytes(left)
    client()().wait()
    assert_cached(cache, hub.commit)
    assert all((None in hub.downloads(name)) == bool(extra) for name in FILES)


@pytest.mark.parametrize("token", ["hf_test", None], ids=["variable", "file"])
def test_implicit_tokens_can_be_turned_off(client, hub, tmp_path, token):
    hub.token = "hf_test"
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "token").write_text("hf_test")
    message = client(HF_TOKEN=token, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")().failure()["message"]
    assert "HF_HUB_DISABLE_IMPLICIT_TOKEN" in message
    assert {seen.authorization for seen in hub.seen} == {None}
    client(HF_TOKEN=token, HF_HUB_DISABLE_IMPLICIT_TOKEN="0")().wait()


def test_a_model_that_cannot_be_trained_is_refused_by_its_config_alone(client, hub):
    submit = client()
    needs = {
        "a mixture of experts": [
            {"model_type": "qwen3_5_moe", "text_config": {"num_experts": 256}},
            {"model_type": "gemma4", "text_config": {"enable_moe_block": True}},
        ],
        "a soft cap on attention": [{"model_type": "gemma2"}],
        'rope_type "dynamic"': [{**CONFIG, "rope_scaling": {"rope_type": "dynamic", "factor": 2}}],
    }
    for need, configs in needs.items():
        for config in configs:
            hub.publish("org/other", {**FILES, "config.json": encode_json(config)})
            error = submit(model="org/other").failure()
            assert (error["code"], error["param"]) == ("bad_model", "model")
            assert need in error["message"] and "A command job can train it" in error["message"]
    assert WEIGHTS not in {seen.name for seen in hub.seen}


def test_a_models_weights_are_downloaded_only_when_nothing_else_can_refuse_the_job(client, hub):
    submit = client()
    write = submit.service.write
    chat = write(
        "chat.jsonl", [{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}]
    )
    hub.publish("org/adapter", adapter_files())
    hub.publish("org/untokenized", {**FILES, "tokenizer.json": None})
    hub.publish("org/torn", {**model_files(sharded=True), "model-00002-of-00002.safetensors": None})
    causes = {
        "no tokenizer.json": {"model": "org/untokenized"},
        "no model org/absent": {"tokenizer": "org/absent"},
        "template": {"train_dataset": chat},
        "bad.jsonl": {"eval_dataset": write("bad.jsonl", "{")},
        "sample_prompts.0": {"sample_prompts": ["b" * 96]},
        "dataloader_drop_last": {"args": {"dataloader_drop_last": True}},
        "no_such_module": {"lora": {"target_modules": ["no_such_module"]}},
        "has no model-00002": {"model": "org/torn"},
    }
    for cause, fields in causes.items():
        message = submit(**{"lora": {"from": "org/adapter"}, **fields}).failure()["message"]
        assert cause in message
        assert {seen.name for seen in hub.seen if seen.host == "files"} <= {ADAPTER}, cause
    hub.publish("org/misfit", adapter_files(r=3))
    assert "shape" in submit(lora={"from": "org/misfit"}).failure()["message"]
    assert {seen.name for seen in hub.seen if seen.host == "files"} == {ADAPTER}


@pytest.mark.parametrize("remote", [["model"], ["adapter"], ["model", "adapter"]], ids="+".join)
def test_downloaded_weights_give_what_local_ones_do(client, hub, remote):
    submit = client()
    weights = {**tensors(), "lm_head.weight": tensors(seed=1)[EMBEDDING]}
    bundles = {"model": model_files(weights, sharded=True), "adapter": adapter_files()}
    for name, files in bundles.items():
        hub.publish(f"org/{name}", files)
        write_folder(submit.service, name, files)
    results = []
    for model, adapter in (bundles, [f"org/{name}" if name in remote else name for name in bundles]):
        job = submit(model=model, lora={"from": adapter}, args={"max_steps": 2})
        shown = job.wait()
        notices = [event["message"] for event in job.events("notice")]
        results.append(({**shown["plan"], "hub_commit": None}, notices, job.column("loss"), job.artifact(ADAPTER)))
    assert results[0] == results[1]
    assert any("train apart" in notice for notice in notices)


def test_downloaded_weights_are_checked(client, hub):
    hub.publish("org/tiny", {**FILES, "config.json": encode_json({**CONFIG, "num_hidden_layers": 2})})
    error = client()().failure()
    assert error["code"] == "bad_model" and "model.layers.1" in error["message"]


# A link to itself is a path that cannot be looked up, and is not absent either.
@pytest.mark.parametrize("entry", ["refs/main", "snapshots/{}/generation_config.json", ".no_exist/{}", "../../token"])
def test_a_failure_to_look_in_the_cache_is_no_absence(client, hub, cache, entry):
    fill_cache(cache, hub.commit, FILES)
    loop = cache / entry.format(hub.commit)
    loop.parent.mkdir(exist_ok=True)
    loop.unlink(missing_ok=True)
    loop.symlink_to(loop.name)
    error = client(HF_HUB_OFFLINE=None if "token" in entry else "1")().failure()
    assert error["code"] == "io_error" and loop.name in error["message"]
    assert_cached(cache, hub.commit)


def test_a_failure_to_look_in_an_earlier_job_is_no_absence(client):
    submit = client()
    first = submit(args={"max_steps": 1})
    loop = Path(first.wait()["artifacts_path"]) / "generation_config.json"
    loop.unlink()
    loop.symlink_to(loop.name)
    error = submit(model=first.id).failure()
    assert error["code"] == "io_error" and loop.name in error["message"]
