import contextlib
import http.client
import re
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.api import ENDLESS, connect, lockstep
from support.tiny import tiny_spec

TOKEN, READ_TOKEN = "full-5d1c09", "read-77ab3e"
PUBLIC = {"/", "/{path}", "/healthz", "/openapi.json", "/v1/session"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def guarded(launch):
    return launch("--token", TOKEN, env={"LOCKSTEP_READ_TOKEN": READ_TOKEN})


def guarded_routes(service):
    for pattern, operations in service.get("/openapi.json")["paths"].items():
        if pattern not in PUBLIC:
            yield from ((method.upper(), re.sub(r"{\w+}", "none", pattern)) for method in operations)


def status_of(service, method, path, token):
    """Reads no body, since a stream's may never end."""
    with contextlib.closing(connect(service)) as connection:
        connection.request(method, path, headers=bearer(token))
        return connection.getresponse().status


def test_every_route_needs_the_right_token(guarded):
    routes = list(guarded_routes(guarded))
    assert len(routes) > 30
    for method, path in routes:
        for headers in ({}, bearer(TOKEN[:-1]), bearer(TOKEN + "0"), {"Authorization": f"Basic {TOKEN}"}):
            refusal = guarded.request(method, path, headers=headers)
            assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (401, "Bearer"), (method, path)
        reader = status_of(guarded, method, path, READ_TOKEN)
        assert reader in ({200, 404} if method == "GET" else {403}), (method, path)
        assert status_of(guarded, method, path, TOKEN) in {200, 400, 404}, (method, path)
    assert guarded.get("/healthz")["status"] == "ok"


def test_a_session_only_reads_and_outlives_a_restart(guarded):
    assert guarded.get("/v1/session") == {"token_required": True, "access": "none"}
    guarded.expect(401, "POST", "/v1/session", headers=bearer("wrong"))
    opened = guarded.request("POST", "/v1/session", headers=bearer(TOKEN))
    cookie, *attributes = opened.headers["Set-Cookie"].split("; ")
    assert opened.json()["access"] == "write"
    assert {"HttpOnly", "SameSite=Strict"} <= set(attributes)
    assert TOKEN not in cookie

    guarded.stop()
    guarded.flags += ("--port", str(urlsplit(guarded.url).port))
    guarded.start()
    guarded.expect(200, "GET", "/v1/jobs", headers={"Cookie": cookie})
    guarded.expect(403, "POST", "/v1/jobs", {}, {"Cookie": cookie})
    guarded.expect(401, "POST", "/v1/session", headers={"Cookie": cookie})
    guarded.expect(401, "GET", "/v1/jobs", headers={"Cookie": cookie[:-1] + "g"})
    assert "Max-Age=0" in guarded.request("DELETE", "/v1/session").headers["Set-Cookie"]


def test_tokens_reach_no_worker_log_or_process_list(guarded):
    guarded.headers = bearer(TOKEN)
    job = guarded.submit(**tiny_spec(guarded, args=ENDLESS))
    processes = [guarded.process.pid, *job.pids_at(1)]
    places = [Path(f"/proc/{pid}/{name}") for pid in processes for name in ("cmdline", "environ")]
    for place in [*places, guarded.log, *guarded.data.rglob("*.log")]:
        assert not re.search(f"{TOKEN}|{READ_TOKEN}".encode(), place.read_bytes()), place


def test_a_token_may_come_from_a_file_or_the_environment(launch, tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    for service in (launch("--token-file", tmp_path / "token"), launch(env={"LOCKSTEP_TOKEN": TOKEN})):
        assert "LOCKSTEP_TOKEN" in lockstep(service, "jobs", status=2).stderr
        lockstep(service, "jobs", LOCKSTEP_TOKEN=TOKEN)
        lockstep(service, "jobs", "--token-file", tmp_path / "token")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--token", ""], "not empty"),
        (["--token-file", "/dev/null"], "must hold a token"),
        (["--read-token", "r"], "full token"),
        (["--token", "t", "--read-token", "t"], "different"),
        (["--tls-cert", "cert.pem"], "--tls-key"),
        (["--allow-path", "missing"], "missing"),
    ],
)
def test_an_unsafe_or_unclear_start_is_refused(tmp_path, flags, cause):
    assert cause in lockstep(tmp_path, "serve", "--port", 0, *flags, status=2).stderr


def test_only_the_servers_own_names_are_answered(launch):
    service = launch("--allow-host", "train.example")
    for host in ("localhost:9000", "127.0.0.1", "[::1]:8642", "Train.Example:443"):
        service.expect(200, "GET", "/v1/jobs", headers={"Host": host})
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:8642", "192.0.2.7", "x" * 300):
        for path in ("/v1/jobs", "/"):
            assert "--allow-host" in service.expect(403, "GET", path, headers={"Host": host})["error"]["message"]


def test_other_sites_are_refused(service):
    spec = tiny_spec(service, dry_run=True)
    for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"{service.url}.other.example"):
        refusal = service.request("POST", "/v1/jobs", spec, {"Origin": origin, "Content-Type": "text/plain"})
        assert refusal.status == 403
        assert "Access-Control-Allow-Origin" not in refusal.headers
    service.expect(403, "GET", "/v1/jobs", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"})
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    service.expect(403, "POST", "/v1/jobs", spec, link)
    assert service.expect(200, "GET", "/v1/jobs", headers=link)["data"] == []
    service.expect(201, "POST", "/v1/jobs", spec, {"Origin": service.url, "Sec-Fetch-Site": "same-origin"})


def test_every_kind_of_reply_carries_the_content_policy(guarded):
    script = guarded.request("GET", "/vendor/chart.js")
    assert (script.status, script.headers.get_content_type()) == (200, "text/javascript")
    cached = guarded.request("GET", "/vendor/chart.js", headers={"If-None-Match": script.headers["ETag"]})
    assert cached.status == 304
    for reply in (script, cached, *(guarded.request("GET", path) for path in ("/", "/healthz", "/v1/jobs"))):
        assert {"default-src 'self'", "frame-ancestors 'none'"} <= set(
            reply.headers["Content-Security-Policy"].split("; ")
        )
        assert reply.headers["X-Content-Type-Options"] == "nosniff"


def test_a_request_cannot_forge_a_line_of_the_log(service):
    service.expect(404, "DELETE", "/v1/jobs/a%0Aforged%1B")
    assert service.stop() == 0
    assert "DELETE /v1/jobs/a forged? 404" in service.log.read_text()


def test_a_job_cannot_steer_the_terminal_that_shows_the_log(service):
    job = service.submit(**{**tiny_spec(service), "train_dataset": "a\u009b2J\x7fb.txt"})
    job.failure()
    assert service.stop() == 0
    assert re.search(rf"{job.id} failed: .*a\?\?2J\?b.txt", service.log.read_text())


def test_tls(launch, tmp_path, pem_files):
    certificate, key = pem_files
    service = launch("--tls-cert", certificate, "--tls-key", key, "--token", TOKEN)
    assert service.url.startswith("https://")

    trust = ssl.create_default_context(cafile=certificate)
    connection = http.client.HTTPSConnection(urlsplit(service.url).netloc, context=trust)
    connection.request("POST", "/v1/session", headers=bearer(TOKEN))
    assert connection.getresponse().headers["Set-Cookie"].endswith("; Secure")
    service.write("spec.json", [tiny_spec(service, args={"max_steps": 3})])
    lockstep(service, "submit", "spec.json", "-f", "--json", "--token", TOKEN, "--ca-cert", certificate)
    assert "certificate" in lockstep(service, "jobs", status=4).stderr
    swapped = lockstep(tmp_path, "serve", "--port", 0, "--tls-cert", key, "--tls-key", certificate, status=4)
    assert "PEM certificate" in swapped.stderr


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")
def test_tls_before_version_1_2_is_refused(launch, pem_files):
    certificate, key = pem_files
    address = urlsplit(launch("--tls-cert", certificate, "--tls-key", key).url)

    def agreed_version(version):
        client = ssl.create_default_context(cafile=certificate)
        client.set_ciphers("DEFAULT:@SECLEVEL=0")  # or the client would be the one to refuse
        client.minimum_version = client.maximum_version = version
        with client.wrap_socket(socket.socket(), server_hostname=address.hostname) as connection:
            connection.connect((address.hostname, address.port))
            return connection.version()

    assert agreed_version(ssl.TLSVersion.TLSv1_2) == "TLSv1.2"
    with pytest.raises((ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError)):
        agreed_version(ssl.TLSVersion.TLSv1_1)
