"""Helpers for tests of the HTTP API and the command line."""

import http.client
import json
import os
import subprocess
from urllib.parse import urlsplit

from support.service import BUILD

ENDLESS = {"max_steps": 10_000_000, "save_strategy": "no"}
FORM = {"Content-Type": "multipart/form-data; boundary=cut-here"}


def form(content, filename="rows.jsonl", **fields):
    parts = [(f'name="file"; filename="{filename}"', content)] if content is not None else []
    parts += [(f'name="{name}"', value.encode()) for name, value in fields.items()]
    heads = (f"--cut-here\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + data for head, data in parts)
    return b"\r\n".join([*heads, b"--cut-here--\r\n"])


def upload(service, content, filename="rows.jsonl", **fields):
    return service.expect(200, "POST", "/v1/files", form(content, filename, **fields), FORM)


def connect(service):
    return http.client.HTTPConnection(urlsplit(service.url).netloc, timeout=60)


def open_stream(job, query="?format=ndjson"):
    """The response, whose body is yet to be read."""
    connection = connect(job.service)
    connection.request("GET", f"{job.path}/stream{query}", headers={"Connection": "close", **job.service.headers})
    return connection.getresponse()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def gauge(service, name):
    lines = service.request("GET", "/metrics").body.decode().splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


def command_environment(service=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LOCKSTEP_")}
    server = {"LOCKSTEP_URL": service.url} if service else {}
    return {**inherited, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", **server, **variables}


def lockstep(where, *words, status=0, stdin="", program=BUILD / "lockstep", **variables):
    """Runs a command in a folder, or in a service's folder and against that service, and checks its exit status."""
    service = where if hasattr(where, "url") else None
    result = subprocess.run(
        [program, *map(str, words)],
        cwd=service.files if service else where,
        env=command_environment(service, **variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result
