"""Clients that stall, leave or come in crowds, and what is left for the others."""

import contextlib
import http.client
import json
import os
import resource
import select
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.api import ENDLESS, FORM, command_environment, connect, form, upload
from support.commands import TOKEN, allow_commands, job_folder, log_of
from support.scripts import write_script
from support.service import BUILD, eventually
from support.tiny import tiny_spec

MIB = 1 << 20


class Crowd(list):
    """Sockets that send what they are told to, and read nothing until asked."""

    def send(self, service, data):
        address = urlsplit(service.url)
        self.append(socket.socket())
        self[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self[-1].settimeout(60)
        self[-1].connect((address.hostname, address.port))
        self[-1].sendall(data)
        return self[-1]

    def ask(self, service, method, path, body=b"", headers=None):
        lines = (f"{name}: {value}\r\n" for name, value in {**service.headers, **(headers or {})}.items())
        return self.send(
            service, f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{''.join(lines)}\r\n".encode() + body
        )

    def leave(self):
        while self:
            self.pop().close()


@pytest.fixture
def crowd():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    sockets = Crowd()
    yield sockets
    sockets.leave()
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def with_descriptors(launch, tmp_path, soft, hard):
    command = f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "{BUILD / "lockstep"}" "$@"'
    program = write_script(tmp_path / "limited-lockstep", command)
    return allow_commands(launch, "--max-cpu-jobs", "2", program=program)


def status_of(client):
    """Leaves the reply unread."""
    return int(client.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[9:])


def body_of(client, status=200):
    with contextlib.closing(http.client.HTTPResponse(client)) as response:
        response.begin()
        assert response.status == status
        return response.read()


def refusal_of(client):
    error = json.loads(body_of(client, 429))["error"]
    assert error["code"] == "queue_full"
    return error["message"]


def has_reply(client):
    poller = select.poll()
    poller.register(client, select.POLLIN)
    return bool(poller.poll(0))


def memory_of(service):
    lines = Path(f"/proc/{service.process.pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon:"))


def open_files(service):
    names = []
    for link in Path(f"/proc/{service.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return names


def wait_until_heard(service):
    """Until no socket holds a byte that is on its way to the server."""
    port = f":{urlsplit(service.url).port:04X}"

    def is_in_transit(line):
        _, local, remote, _, queues = line.split()[:5]
        unsent, unread = (int(queue, 16) for queue in queues.split(":"))
        return unread if local.endswith(port) else remote.endswith(port) and unsent

    table = Path("/proc/net/tcp")
    eventually(lambda: not any(map(is_in_transit, table.read_text().splitlines()[1:])), "the server to read it all")


@pytest.fixture
def job_with_log(launch):
    """The log is one line of zeros that takes no room, of a size that an earlier release could have left."""
    logs = []

    def make(service, size):
        job = service.run(command=["true"])
        logs.append(job_folder(job).with_name("logs") / "rank-0.log")
        os.truncate(logs[-1], size)
        return job

    yield make
    for log in logs:
        log.unlink()


@pytest.mark.parametrize("query", ["tail=5", "after=5", "limit=5"])
def test_long_reads_hold_up_nothing_else_and_end_with_their_clients(launch, crowd, job_with_log, query):
    service = allow_commands(launch)
    wordy = job_with_log(service, 1 << 40)
    job = service.submit(command=["sleep", "600"])
    job.wait("running")
    for _ in range(32):
        crowd.ask(service, "GET", f"{wordy.path}/logs?{query}")
    wait_until_heard(service)

    assert service.get("/healthz")["status"] == "ok"
    assert job.post("pause")["state"] == "paused"
    assert job.post("cancel")["state"] == "cancelled"
    assert len(service.get("/v1/jobs")["data"]) == 2
    assert not any(map(has_reply, crowd))

    crowd.leave()
    assert log_of(job, 0) == ""
    eventually(lambda: not any(name.endswith("rank-0.log") for name in open_files(service)), "the reads to end")


def test_a_client_that_closes_only_its_sending_side_is_answered(service, crowd):
    def is_answered():
        client = crowd.ask(service, "GET", "/v1/jobs")
        client.shutdown(socket.SHUT_WR)
        return status_of(client) == 200

    eventually(is_answered, "a reply that was ready in time")


def test_unfinished_bodies_of_clients_without_a_token_are_not_kept(launch, crowd):
    service = launch("--token", TOKEN)
    routes = [("POST", "/v1/session"), ("DELETE", "/v1/session"), ("GET", "/healthz"), ("GET", "/openapi.json")]
    routes += [("GET", "/"), ("POST", "/v1/jobs"), ("POST", "/v1/files"), ("PUT", "/nowhere")]
    before = memory_of(service)
    for method, path in routes * 40:
        crowd.ask(service, method, path, bytes(MIB - 1), {"Content-Length": MIB})
    wait_until_heard(service)
    assert memory_of(service) - before < len(crowd) * (100 << 10)
    for client in crowd[: len(routes)]:
        client.sendall(b" ")
    assert list(map(status_of, crowd[: len(routes)])) == [401, 200, 200, 200, 200, 401, 401, 404]


def test_connections_without_a_token_give_way_to_each_other(launch, crowd):
    service = allow_commands(launch)
    with contextlib.closing(connect(service)) as known:

        def ask_again():
            known.request("GET", "/v1/jobs", headers=service.headers)
            assert json.load(known.getresponse())["data"] == []

        ask_again()
        for _ in range(1500):
            crowd.send(service, b"GET /healthz HTTP/1.1\r\nPadding: " + b"." * 8000)
        eventually(lambda: sum(map(has_reply, crowd)) == 1500 - 1024, "the oldest to be refused")
        assert "limit of 1024 connections that have shown no token" in refusal_of(crowd[0])
        ask_again()
    assert service.get("/v1/jobs")["data"] == []


def test_unfinished_bodies_have_a_limit_in_all(service, crowd):
    spec = json.dumps(tiny_spec(service, dry_run=True)).encode().ljust(MIB)
    for count in (64, 36):  # in two waves, since bodies that race for the last place may all be refused
        for _ in range(count):
            crowd.ask(service, "POST", "/v1/jobs", spec[:-1], {"Content-Length": MIB})
        wait_until_heard(service)
    assert "limit of 64 MiB of request bodies" in service.expect(429, "POST", "/v1/jobs", spec)["error"]["message"]
    service.submit(**tiny_spec(service, dry_run=True))

    for client in crowd:
        client.sendall(b" ")
    assert list(map(status_of, crowd)) == [201] * 64 + [429] * 36
    service.expect(201, "POST", "/v1/jobs", spec)


def test_unread_replies_have_a_limit_in_all(launch, crowd):
    service = allow_commands(launch)
    for _ in range(20):
        job = service.submit(command=["true"], env={f"V{number}": "." * 100_000 for number in range(10)})
    job.wait()
    statuses = [status_of(crowd.ask(service, "GET", "/v1/jobs")) for _ in range(15)]
    assert statuses == [200] * 13 + [429] * 2
    assert "limit of 256 MiB of unread replies" in refusal_of(crowd[-1])
    assert service.get("/v1/devices")["data"]
    crowd.leave()
    eventually(lambda: service.request("GET", "/v1/jobs").status == 200, "the replies to be dropped")


def assert_jobs_launch_and_cancel(service, running):
    assert service.get("/healthz")["status"] == "ok"
    assert log_of(service.run(command=["echo", "launched"], workers=64), 63) == "launched\n"
    service.run(**tiny_spec(service, args={"max_steps": 2}, workers=2))
    assert running.post("cancel")["state"] == "cancelled"


@pytest.mark.parametrize(("hard", "files"), [(1024, 128), (4096, 768)])
def test_slow_downloads_leave_descriptors_for_the_rest(launch, tmp_path, crowd, job_with_log, hard, files):
    service = with_descriptors(launch, tmp_path, 1024, hard)
    done = job_with_log(service, 64 * MIB)
    (job_folder(done) / "large").write_bytes(bytes(16 * MIB))
    file = upload(service, bytes(16 * MIB))
    running = service.submit(command=["sleep", "600"])
    paths = [f"{done.path}/logs", f"{done.path}/artifacts/large", f"/v1/files/{file['id']}/content"]

    statuses = [status_of(crowd.ask(service, "GET", path)) for path in paths * 300]
    assert statuses == [200] * files + [429] * (900 - files)
    assert f"limit of {files} open files for downloads and uploads" in refusal_of(crowd[-1])
    refused = service.request("POST", "/v1/files", form(b"rows"), FORM)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "5")
    assert_jobs_launch_and_cancel(service, running)

    assert len(body_of(crowd[1])) == 16 * MIB
    crowd.leave()
    eventually(lambda: service.request("GET", paths[1]).status == 200, "the downloads to end")


@pytest.mark.parametrize("words", [["watch", "--json"], ["logs", "--follow"]], ids=["watch", "logs"])
def test_the_command_line_follows_a_job_through_a_crowd(launch, tmp_path, crowd, words):
    service = with_descriptors(launch, tmp_path, 1024, 1024)
    job = service.submit(command=["sh", "-c", "head -c 100000 /dev/zero | tr '\\0' a; echo last words; sleep 600"])
    job.when(lambda _: "last words" in log_of(job, 0), "its output")
    while status_of(crowd.ask(service, "GET", f"{job.path}/stream")) == 200:
        pass
    command, env = [BUILD / "lockstep", *words, job.id], command_environment(service, LOCKSTEP_TOKEN=TOKEN)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as follower:
        with pytest.raises(subprocess.TimeoutExpired):
            follower.wait(1)
        job.post("cancel")
        crowd.leave()
        assert ("cancelled" if "watch" in words else "last words") in follower.communicate(timeout=60)[0]


def test_unfinished_uploads_leave_descriptors_for_the_rest(launch, tmp_path, crowd):
    service = with_descriptors(launch, tmp_path, 1024, 1024)
    running = service.submit(command=["sleep", "600"])
    body = form(bytes(1000))
    for _ in range(600):
        crowd.ask(service, "POST", "/v1/files", body[:-100], {**FORM, "Content-Length": len(body)})
        if len(crowd) == 128:
            eventually(lambda: sum("/files/file-" in name for name in open_files(service)) == 128, "the uploads")
    assert_jobs_launch_and_cancel(service, running)
    for client in crowd[:128]:
        client.sendall(body[-100:])
        assert status_of(client) == 200


def test_streams_and_idle_connections_leave_room_for_a_cancel(launch, tmp_path, crowd):
    service = with_descriptors(launch, tmp_path, 1024, 1024)
    running = service.submit(command=["sleep", "600"])
    statuses = [status_of(crowd.ask(service, "GET", f"{running.path}/stream")) for _ in range(300)]
    assert statuses == [200] * 276 + [429] * 24
    assert "limit of 276 streams, downloads and uploads" in refusal_of(crowd[-1])
    for _ in range(1000):
        crowd.send(service, b"")
    assert "limit of 368 connections" in refusal_of(crowd[300])
    assert_jobs_launch_and_cancel(service, running)
    assert b"cancelled" in body_of(crowd[0])


def test_waiting_reads_leave_room_for_a_cancel(launch, tmp_path, crowd, job_with_log):
    service = with_descriptors(launch, tmp_path, 1024, 1024)
    wordy = job_with_log(service, 1 << 40)
    running = service.submit(**tiny_spec(service, args=ENDLESS))
    running.wait("running")
    for _ in range(600):
        crowd.ask(service, "GET", f"{wordy.path}/logs?tail=5")
    eventually(lambda: sum(map(has_reply, crowd)) == 600 - 322, "the refusals")
    assert "limit of 322 requests in progress" in service.expect(429, "GET", "/v1/jobs")["error"]["message"]
    assert service.get("/healthz")["status"] == "ok"
    assert running.post("cancel")["state"] == "cancelled"
