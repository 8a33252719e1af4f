"""A real Lockstep server on loopback, in a folder of its own, and a client for it."""

import http.client
import json
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
SERVER = BUILD / "sanitized" / "lockstep"
FINAL_STATES = {"succeeded", "failed", "cancelled"}


def eventually(probe, what, seconds=60):
    """Polls until `probe` returns something true, and returns that."""
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        if result := probe():
            return result
        time.sleep(0.02)
    pytest.fail(f"waited {seconds} s for {what}")


def sanitizer_reports(logs):
    texts = (log.read_text(errors="replace") for log in logs)
    return [text for text in texts if "ERROR: " in text and "Sanitizer" in text or "runtime error:" in text]


def is_running(pid):
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
    return "\nState:\tZ" not in status


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body, parse_constant=pytest.fail)


class Service:
    """Users' files go in `files`, where the server starts. It reaches no Hub unless `env` points it at one."""

    def __init__(self, folder, *flags, program=SERVER, env=None):
        self.files, self.data, self.log = folder / "files", folder / "data", folder / "server.log"
        self.files.mkdir(parents=True, exist_ok=True)
        self.flags, self.program, self.headers = flags, program, {}
        isolation = {"HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
        self.env = {**isolation, **(env or {})}
        self.start()

    def start(self):
        assert self.try_start(), self.log.read_text()

    def try_start(self):
        """Returns whether the server listens. A variable set to None in `env` is removed."""
        env = {name: value for name, value in {**os.environ, **self.env}.items() if value is not None}
        command = [self.program, "serve", "--port", "0", "--data-dir", self.data, *self.flags]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.files, env=env, stdout=subprocess.PIPE, stderr=log)
        banner = self.process.stdout.readline().decode()
        if not banner.startswith("listening on "):
            self.await_exit(2, 4, -signal.SIGKILL)
            return False
        self.url = banner.split()[-1]
        return True

    def await_exit(self, *statuses):
        """Returns the exit status, which must be one of those, with no word from the sanitizers."""
        self.process.stdout.close()
        try:
            status = self.process.wait(90)
        finally:
            self.process.kill()
        assert status in statuses and not sanitizer_reports([self.log]), f"status {status}: {self.log.read_text()}"
        return status

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.await_exit(-how if how == signal.SIGKILL else 0)

    def close(self):
        """Ends a server that the test has not seen to its end: whatever its jobs are doing, it must stop cleanly."""
        if not self.process.stdout.closed:
            self.stop()

    def request(self, method, path, body=None, headers=None):
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=120)
        try:
            connection.request(method, path, body, {**self.headers, **(headers or {})})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def expect(self, status, method, path, body=None, headers=None):
        reply = self.request(method, path, body, headers)
        assert reply.status == status, reply.body
        return reply.json()

    def get(self, path, **query):
        return self.expect(200, "GET", f"{path}?{urlencode(query)}" if query else path)

    def submit(self, **spec):
        return Job(self, self.expect(201, "POST", "/v1/jobs", spec)["id"])

    def run(self, **spec):
        """Submits a job and waits for it to succeed."""
        job = self.submit(**spec)
        job.wait()
        return job

    def write(self, name, content):
        """Writes bytes, text, or a list of rows as JSON Lines, and returns the name."""
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = self.files / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name


class Job:
    def __init__(self, service, id):
        self.service, self.id, self.path = service, id, f"/v1/jobs/{id}"

    def show(self):
        return self.service.get(self.path)

    def post(self, action, **body):
        return self.service.expect(200, "POST", f"{self.path}/{action}", body)

    def records(self, kind):
        """Every page of `metrics`, `evaluations`, `events` or `checkpoints`."""
        page = self.service.get(f"{self.path}/{kind}")
        found = page["data"]
        while page["has_more"]:
            page = self.service.get(f"{self.path}/{kind}", after=found[-1]["id"])
            found += page["data"]
        return found

    def events(self, type):
        return [event for event in self.records("events") if event["type"] == type]

    def column(self, field):
        return [record[field] for record in self.records("metrics")]

    def artifact(self, name):
        reply = self.service.request("GET", f"{self.path}/artifacts/{name}")
        assert reply.status == 200, reply.body
        return reply.body

    def when(self, condition, what, seconds=120):
        """Returns the job once `condition` holds for it. Fails at once if it ends first."""

        def probe():
            job = self.show()
            if condition(job):
                return job
            assert job["state"] not in FINAL_STATES, f"{job['state']} before {what}: {job['error']}"
            return None

        return eventually(probe, what, seconds)

    def wait(self, state="succeeded", seconds=120):
        return self.when(lambda job: job["state"] == state, f"the state {state}", seconds)

    def failure(self):
        return self.wait("failed")["error"]

    def pids_at(self, step):
        """The ranks' process ids, in rank order, once the job is running at `step` or later."""
        job = self.when(lambda job: job["ranks"] and job["progress"]["step"] >= step, f"step {step}")
        return [rank["pid"] for rank in job["ranks"]]
