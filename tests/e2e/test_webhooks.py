"""Webhooks are signed, ordered, kept until they are taken, and sent only where the operator allows."""

import contextlib
import datetime
import json
import signal
import sqlite3

import pytest

from support.api import lockstep
from support.receiver import HANG, SECRET, Receiver, webhook_flags
from support.service import eventually
from support.tiny import tiny_spec


@pytest.fixture
def listen():
    with contextlib.ExitStack() as started:
        yield lambda *arguments, **options: started.enter_context(contextlib.closing(Receiver(*arguments, **options)))


def cancelled(stage, url):
    job = stage.submit(webhook=url)
    job.post("cancel")
    return job


def await_event(job, type):
    return eventually(lambda: job.events(type), type)[-1]


def restart(service, how=signal.SIGTERM, flags=None):
    service.stop(how)
    service.flags = service.flags if flags is None else flags
    service.start()


def test_a_jobs_ends_and_restarts_arrive_signed_and_in_order(theatre, listen, tmp_path):
    receiver = listen(lambda: 500)
    stage = theatre(*webhook_flags(tmp_path, receiver))
    job = stage.submit(webhook=f"{receiver.url}/a?b=c", name='é"', metadata={"team": "x"})
    [rank] = stage.ranks(job)
    rank.steps(1, 2)
    rank.save(2)
    rank.steps(3, 3)
    rank.exit(1)
    stage.ranks(job, resumed=2)[0].end("error", code="non_finite_loss", message="no number")
    job.failure()
    job.post("resume")
    stage.ranks(job, resumed=None)
    job.post("cancel")
    job.post("resume")
    [rank] = stage.ranks(job, resumed=2)
    rank.end(step=2)
    shown = job.wait()
    assert "500" in await_event(job, "webhook_delayed")["message"]
    receiver.answer = lambda: 204

    posts = receiver.await_taken(job, 4)
    assert [post.json["type"] for post in posts] == ["job.restarted", "job.failed", "job.cancelled", "job.succeeded"]
    assert {(post.id, post.body) for post in receiver.posts if post.status == 500} == {(posts[0].id, posts[0].body)}
    for post in receiver.posts:
        assert post.is_genuine() and not post.is_genuine(SECRET.replace("AAEC", "AAED"))
        assert (post.path, post.headers["Content-Type"]) == ("/hook/a?b=c", "application/json")
    restarted, failed, _, succeeded = (post.json["data"] for post in posts)
    assert (restarted["state"], restarted["progress"]["step"]) == ("running", 2)
    assert (failed["error"]["code"], failed["artifacts_path"]) == ("non_finite_loss", None)
    assert (succeeded.pop("metadata"), succeeded.pop("message")) == ({"team": "x"}, "Finished.")
    sent_at = datetime.datetime.strptime(posts[-1].json["timestamp"], "%Y-%m-%dT%H:%M:%S%z")
    assert sent_at.timestamp() == succeeded.pop("updated_at") >= shown["finished_at"]
    assert succeeded.items() <= shown.items() and succeeded["artifacts_step"] == 2
    assert len(job.events("webhook_delayed")) == 1


def test_only_allowed_addresses_are_accepted(launch, listen, tmp_path):
    allowed, other = listen(), listen()
    closed, service = launch(), launch(*webhook_flags(tmp_path, allowed))
    for server, url, cause in (
        (closed, allowed.url, "started with --allow-webhook"),
        (service, other.url, "--allow-webhook values"),
        (service, f"{allowed.url}-admin", "--allow-webhook values"),
        (service, f"{allowed.url}/../admin", '".."'),
        (service, f"{allowed.origin}@{other.url.removeprefix('http://')}", "password"),
    ):
        error = server.expect(422, "POST", "/v1/jobs", tiny_spec(server, webhook=url, dry_run=True))["error"]
        assert error["param"] == "webhook" and cause in error["message"]
    assert service.get("/v1/jobs")["data"] == []


def test_a_server_that_could_not_sign_does_not_start(listen, tmp_path):
    serve = ["serve", "--port", "0", "--allow-webhook", listen().url]
    assert "--webhook-secret-file" in lockstep(tmp_path, *serve, status=2).stderr
    (tmp_path / "secret").write_text("hunter2")
    complaint = lockstep(tmp_path, *serve, "--webhook-secret-file", "secret", status=2).stderr
    assert "whsec_" in complaint and "hunter2" not in complaint


def test_no_redirect_or_proxy_is_followed_and_no_body_is_read(theatre, listen, tmp_path):
    elsewhere, babbler = listen(), listen(lambda: 200, babbles=True)
    redirector = listen(lambda: 307, elsewhere.url)
    proxies = {"http_proxy": elsewhere.origin, "all_proxy": elsewhere.origin, "no_proxy": None, "NO_PROXY": None}
    stage = theatre(*webhook_flags(tmp_path, redirector, babbler, elsewhere), real=(), env=proxies)
    assert "307" in await_event(cancelled(stage, redirector.url), "webhook_delayed")["message"]
    job = cancelled(stage, babbler.url)
    job.post("resume")
    job.post("cancel")
    eventually(lambda: len({post.id for post in babbler.posts}) == 2, "the first to count as taken", 10)
    assert elsewhere.posts == [] and not job.events("webhook_delayed")


def test_a_notification_outlives_its_server_its_permission_and_its_job(theatre, listen, tmp_path):
    receiver = listen(lambda: HANG)
    flags = webhook_flags(tmp_path, receiver)
    stage = theatre(*flags, real=())
    job = cancelled(stage, receiver.url)
    [first] = eventually(lambda: list(receiver.posts), "a try")
    receiver.answer = lambda: 204
    restart(stage.service, signal.SIGKILL, flags=())
    assert "--allow-webhook" in await_event(job, "webhook_delayed")["message"]
    assert receiver.posts == [first]
    stage.service.expect(200, "DELETE", job.path)
    restart(stage.service, flags=flags)
    [post] = receiver.await_taken(job)
    assert (post.id, post.body) == (first.id, first.body) and post.is_genuine()


def test_giving_up_is_an_event(theatre, listen, tmp_path):
    gone, broken = listen(lambda: 410), listen(lambda: 503)
    stage = theatre(*webhook_flags(tmp_path, gone, broken), real=())
    event = await_event(cancelled(stage, gone.url), "webhook_failed")
    assert event["data"] == {"webhook_id": gone.posts[0].id, "type": "job.cancelled", "tries": 1}
    job = cancelled(stage, broken.url)
    await_event(job, "webhook_delayed")
    stage.service.stop()
    with contextlib.closing(sqlite3.connect(stage.service.data / "lockstep.db")) as database, database:
        database.execute("UPDATE notifications SET created_at = created_at - 72 * 3600, due_ms = due_ms + 3600000")
    stage.service.start()
    assert "503" in await_event(job, "webhook_failed")["message"]
    with contextlib.closing(sqlite3.connect(stage.service.data / "lockstep.db")) as database:
        assert database.execute("SELECT * FROM notifications").fetchall() == []
    assert len(gone.posts) == 1


def test_a_silent_receiver_holds_up_nothing_else(theatre, listen, tmp_path):
    silent, prompt = listen(lambda: HANG), listen()
    stage = theatre(*webhook_flags(tmp_path, silent, prompt), real=())
    waiting = [cancelled(stage, silent.url) for _ in range(20)]
    eventually(lambda: len(silent.posts) == 16, "the receiver's connections to be in use")
    prompt.await_taken(cancelled(stage, prompt.url))
    stage.service.stop()
    assert len(silent.posts) == 16
    silent.answer = lambda: 204
    stage.service.start()
    for job in waiting:
        silent.await_taken(job)
        assert not job.events("webhook_delayed"), "something waited until a post timed out"


def test_an_https_receiver_must_be_trusted(theatre, listen, tmp_path, pem_files):
    receiver = listen(pem_files=pem_files)
    stage = theatre(*webhook_flags(tmp_path, receiver), real=())
    job = cancelled(stage, receiver.url)
    assert "certificate" in await_event(job, "webhook_delayed")["message"] and receiver.posts == []
    stage.service.env["SSL_CERT_FILE"] = str(pem_files[0])
    restart(stage.service)
    assert receiver.await_taken(job)[0].is_genuine()


def test_a_run_sends_its_end_before_it_exits(service, listen, tmp_path):
    receiver = listen()
    spec = json.dumps(tiny_spec(service, args={"max_steps": 1}, webhook=receiver.url))
    lockstep(service.files, "run", "-", *webhook_flags(tmp_path, receiver), stdin=spec)
    assert [post.json["type"] for post in receiver.posts] == ["job.succeeded"]
