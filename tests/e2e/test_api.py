"""Requests and replies: errors, pages, tags, logs and downloads."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.api import ENDLESS, FORM, connect, form, lockstep
from support.service import Service, eventually
from support.tiny import tiny_spec

STEPS = 30


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One that has succeeded, on a server that the module's tests share."""
    service = Service(tmp_path_factory.mktemp("api"))
    try:
        job = service.submit(**tiny_spec(service, args={"max_steps": STEPS}))
        job.wait()
        yield job
    finally:
        service.close()


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code", "cause"),
    [
        ("POST", "/v1/jobs", b'{"model":\n nope}', 400, "invalid_json", "line 2"),
        ("POST", "/v1/jobs", b'{"name": "\\"#,}",\n}', 400, "invalid_json", "no comma"),
        ("POST", "/v1/jobs", b'{"name": "a" // mine\n}', 400, "invalid_json", "no comments"),
        ("POST", "/v1/jobs", b'{"dry_run": True}', 400, "invalid_json", "lower case"),
        ("POST", "/v1/jobs", b"specs/mine.json", 400, "invalid_json", "-d @PATH"),
        ("POST", "/v1/jobs", b"", 400, "invalid_json", "empty"),
        ("POST", "/v1/jobs", b'{"name": "\xff"}', 400, "invalid_json", "UTF-8"),
        ("POST", "/v1/jobs", b"[" * 40 + b"]" * 40, 400, "invalid_json", "32"),
        ("POST", "/v1/jobs", b"[]", 422, "invalid_spec", "object"),
        ("POST", "/v1/jobs", b'{"modle": "a"}', 422, "invalid_spec", "model"),
        pytest.param("POST", "/v1/jobs", b" " * 3_000_000, 413, "too_large", "1 MiB", id="large"),
        ("POST", "{job}/export", b'{"step": "last"}', 422, "invalid_spec", "step"),
        ("POST", "{job}/export", b'{"steps": 3}', 422, "invalid_spec", "steps"),
        ("POST", "{job}/pause", None, 409, "conflict", "succeeded"),
        ("GET", "/v1/jobs/job-0", None, 404, "not_found", "job-0"),
        ("GET", "/v1/jobs/%ff%0a/stream", None, 404, "not_found", "job"),
        ("GET", "{job}%00/other", None, 404, "not_found", "%00/other"),
        ("GET", "{job}/metrics?limit=1%000", None, 400, "invalid_request", "limit"),
        ("GET", "/v1/nothing", None, 404, "not_found", "/openapi.json"),
        ("GET", "/nothing.js", None, 404, "not_found", "/nothing.js"),
        ("GET", "{job}/cancel", None, 405, "method_not_allowed", "takes POST"),
        ("PUT", "/v1/jobs", b"{}", 405, "method_not_allowed", "GET, POST"),
    ],
)
def test_errors_name_their_cause(job, method, path, body, status, code, cause):
    error = job.service.expect(status, method, path.format(job=job.path), body)["error"]
    assert set(error) == {"type", "code", "message", "param"} | ({"errors"} if status == 422 else set())
    assert error["code"] == code
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("query", "param"),
    [
        ("/v1/jobs?state=done", "state"),
        ("/v1/jobs?status=running", "status"),
        ("/v1/jobs?metadata=x", "metadata"),
        ("/v1/jobs?limit=0", "limit"),
        ("{job}/metrics?after=-1", "after"),
        ("{job}/metrics?after_step=1.5", "after_step"),
        ("{job}/metrics?limit=99999999999999999999", "limit"),
        ("{job}/stream?format=xml", "format"),
        ("{job}/logs?rank=first", "rank"),
    ],
)
def test_bad_queries_name_the_parameter(job, query, param):
    error = job.service.expect(400, "GET", query.format(job=job.path))["error"]
    assert error["param"] == param
    assert param in error["message"]


def test_a_spec_sent_as_a_form_is_explained(job):
    error = job.service.expect(400, "POST", "/v1/jobs", form(b"{}", "spec.json"), FORM)["error"]
    assert error["message"] == "the body is a form, not JSON; with curl, write -d @PATH"


def test_a_chunked_body_is_held_to_the_limit_and_the_connection_lives_on(job):
    connection = connect(job.service)
    connection.request("POST", "/v1/jobs", iter([b" " * 100_000] * 12))
    refusal = connection.getresponse()
    assert (refusal.status, json.load(refusal)["error"]["code"]) == (413, "too_large")
    socket = connection.sock
    connection.request("GET", "/healthz")
    assert connection.getresponse().status == 200
    assert connection.sock is socket


def test_metrics_come_in_pages(job):
    def steps(**query):
        page = job.service.get(f"{job.path}/metrics", **query)
        return [record["step"] for record in page["data"]], page["has_more"]

    assert steps(limit=10**9, after="", _=1) == (list(range(1, STEPS + 1)), False)
    assert steps(after_step=4, limit=2) == ([5, 6], True)
    assert steps(after=job.column("id")[-3]) == ([STEPS - 1, STEPS], False)
    thinned, _ = steps(max_points=5)
    assert 3 <= len(thinned) <= 5
    assert thinned[-1] == STEPS
    assert steps(after_step=2, before_step=5) == ([3, 4], False)
    assert steps(after_step=1, before_step=7, max_points=3) == ([2, 4, 6], False)
    assert steps(after_step=4, before_step=5, max_points=3) == steps(before_step=1, max_points=3) == ([], False)


def test_a_page_is_whole_on_either_side_of_what_a_connections_thread_reads(service):
    args = {"max_steps": 130, "eval_strategy": "steps", "eval_steps": 1}
    job = service.run(**tiny_spec(service, eval_dataset={"split": 0.1}, args=args))

    def page(**query):
        reply = service.get(f"{job.path}/evaluations", **query)
        return reply["data"], reply["has_more"]

    everything, has_more = page()
    assert ([result["step"] for result in everything[-130:]], has_more) == (list(range(1, 131)), False)
    for count in (63, 64, 65, 129):
        assert page(limit=count) == (everything[:count], True)
        assert page(after=everything[-count - 1]["id"]) == (everything[-count:], False)


def test_jobs_are_listed_newest_first_by_metadata(service):
    spec = tiny_spec(service, dry_run=True)
    ids = [service.submit(**spec, metadata={"a]&b": value}).id for value in ("x y", "z", "x y", "x y")]
    query = {"metadata[a]&b]": "x y", "limit": 2}
    first = service.get("/v1/jobs", **query)
    second = service.get("/v1/jobs", **query, after=first["data"][-1]["id"])
    assert [job["id"] for job in first["data"] + second["data"]] == [ids[3], ids[2], ids[0]]
    assert (first["has_more"], second["has_more"]) == (True, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-be", "utf-32-le"])
def test_a_spec_may_be_saved_in_any_unicode_encoding(job, encoding):
    spec = tiny_spec(job.service, name="naïve 模型 🙂", dry_run=True)
    body = json.dumps(spec, ensure_ascii=False, indent=1).replace("\n", "\r\n").encode(encoding)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert job.service.expect(201, "POST", "/v1/jobs", body, headers)["name"] == "naïve 模型 🙂"


def test_a_tag_holds_until_the_resource_changes(service):
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    job.post("cancel")
    eventually(lambda: not job.show()["ranks"], "the workers to go")
    tag = service.request("GET", job.path).headers["ETag"]
    unchanged = service.request("GET", job.path, headers={"If-None-Match": f'"other", W/{tag}'})
    assert (unchanged.status, unchanged.body, unchanged.headers["ETag"]) == (304, b"", tag)
    job.post("resume")
    changed = service.request("GET", job.path, headers={"If-None-Match": tag})
    assert changed.status == 200
    assert changed.headers["ETag"] != tag


def test_head_gives_the_headers_of_get(job):
    whole, head = (job.service.request(method, job.path) for method in ("GET", "HEAD"))
    assert (head.status, head.body, head.headers["Content-Length"]) == (200, b"", str(len(whole.body)))


def test_logs_are_read_by_bytes_or_lines(job):
    lines = [f"line {number} {'.' * 90}\n" for number in range(1000)] + ["unfinished"]
    logs = Path(job.show()["artifacts_path"]).with_name("logs")
    (logs / "rank-0.log").write_text("".join(lines))
    (logs / "prepare.log").write_text("prepared\n")

    def read(query):
        reply = job.service.request("GET", f"{job.path}/logs?{query}")
        assert (reply.status, reply.headers.get_content_type()) == (200, "text/plain")
        return reply.body.decode(), int(reply.headers["X-Next-Offset"])

    size = len("".join(lines))
    assert read("") == read("rank=0&tail=5000") == ("".join(lines), size)
    assert read("tail=400") == ("".join(lines[-400:]), size)
    assert read("tail=0") == read(f"offset={size + 5}") == ("", size)
    assert read(f"offset={size - 8}") == ("finished", size)
    assert read("after=500&limit=2") == (lines[500] + lines[501], len("".join(lines[:502])))
    assert read("rank=prepare&tail=1") == ("prepared\n", 9)


def test_artifacts_download_whole_or_in_part(job):
    folder = Path(job.show()["artifacts_path"])
    listed = job.service.get(f"{job.path}/artifacts")["data"]
    assert listed == [{"name": file.name, "bytes": file.stat().st_size} for file in sorted(folder.iterdir())]
    weights, path = (folder / "model.safetensors").read_bytes(), f"{job.path}/artifacts/model.safetensors"
    assert job.artifact("model.safetensors") == weights

    def part(span, **headers):
        reply = job.service.request("GET", path, headers={"Range": f"bytes={span}", **headers})
        return reply.status, reply.body

    assert part("8-15") == (206, weights[8:16])
    assert part("100-") == (206, weights[100:])
    assert part("-7") == (206, weights[-7:])
    assert part("0-1,5-6") == part("8-15", **{"If-Range": '"an older one"'}) == (200, weights)
    assert part(f"{len(weights)}-")[0] == 416


def test_no_artifact_name_leads_elsewhere(service):
    job = service.submit(**tiny_spec(service, args={"max_steps": 1}))
    folder = Path(job.wait()["artifacts_path"])
    before = service.get(f"{job.path}/artifacts")
    (folder / "link").symlink_to(service.files / service.write("private.txt", "private"))
    (folder / "folder").mkdir()
    os.mkfifo(folder / "pipe")
    assert service.get(f"{job.path}/artifacts") == before
    for name in ("link", "folder", "pipe", "..", "../prepared.json", "..%2fprepared.json", "%2e%2e%2fprepared.json"):
        service.expect(404, "GET", f"{job.path}/artifacts/{name}")


def test_a_busy_port_or_data_folder_is_reported(job, tmp_path):
    port = job.service.url.rsplit(":", 1)[1]
    assert "Address already in use" in lockstep(tmp_path, "serve", "--port", port, status=4).stderr
    assert not (tmp_path / "lockstep-data").exists()
    taken = lockstep(tmp_path, "serve", "--port", 0, "--data-dir", job.service.data, status=2)
    assert str(job.service.data) in taken.stderr


def test_a_second_signal_ends_the_server_at_once(service):
    job = service.submit(**tiny_spec(service, args=ENDLESS), stall_timeout_seconds=1000)
    os.kill(job.pids_at(1)[0], signal.SIGSTOP)  # so that saving cannot finish
    service.process.send_signal(signal.SIGINT)
    eventually(lambda: "second signal" in service.log.read_text(), "the first signal to be taken")
    service.process.send_signal(signal.SIGINT)
    service.await_exit(128 + signal.SIGINT)
