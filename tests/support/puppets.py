"""A real server whose children are played by the test, for faults and GPUs that cannot be had to order.

Each child is a real process that hands its channel to the test and then sleeps until it is told to exit.
"""

import contextlib
import ctypes
import json
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from support.scripts import write_script
from support.service import BUILD, SERVER, eventually, is_running
from support.tiny import tiny_spec

PTRACE_SEIZE = 0x4206
PUPPET = """
import _socket, os, sys
control = _socket.socket(_socket.AF_UNIX)
control.connect(sys.argv[1])
control.sendmsg([b"%d" % os.getpid()], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, (3).to_bytes(4, sys.byteorder))])
os.close(3)
order = control.recv(65536) or b"\\0"
os.write(2, order[1:])
os._exit(order[0])
"""


class Child:
    def __init__(self, control):
        pid, descriptors, _, _ = socket.recv_fds(control, 16, 1)
        self.control, self.pid, self.work = control, int(pid), 0
        self.channel = socket.socket(fileno=descriptors[0])
        self.channel.settimeout(60)
        self.lines = self.channel.makefile("rb")

    def greet(self):
        self.send("hello", protocol=3, pid=self.pid, host="puppet")
        self.start = self.expect("start")
        return self

    def write(self, data):
        """The server may have hung up already, which a real child would not live to see."""
        try:
            self.channel.sendall(data)
        except ConnectionError:
            return

    def send(self, type, **members):
        self.write(json.dumps({"type": type, **members}).encode() + b"\n")

    def expect(self, type):
        while (message := json.loads(self.lines.readline()))["type"] != type:
            assert message["type"] == "advancing"
        return message

    def pulse(self, phase="forward", advance=False, **members):
        self.work += advance
        self.send("pulse", phase=phase, work=self.work, **members)

    def steps(self, first, last):
        for step in range(first, last + 1):
            self.send("metrics", record={"step": step, "loss": 1 / step, "examples_seen": 8 * step})

    def save(self, step, again=False, **members):
        path = Path(self.start["job_folder"]) / "checkpoints" / f"step-{step}"
        path.mkdir(parents=True, exist_ok=True)
        if not again:
            self.send("saving", step=step, **members)
        self.send("checkpoint", step=step, path=str(path), bytes=1, **members)

    def exit(self, status=0, log=""):
        try:
            self.control.sendall(bytes([status]) + log.encode())
        except ConnectionError:
            return

    def stage(self, weights=b""):
        """Leaves a result for the supervisor, as rank 0 must before its `done`."""
        folder = Path(self.start["job_folder"]) / "artifacts.partial"
        folder.mkdir(exist_ok=True)
        (folder / "model.safetensors").write_bytes(weights)

    def end(self, type="done", weights=b"", **members):
        if type == "done" and self.start.get("rank") == 0:
            self.stage(weights)
        self.send(type, **members)
        self.exit(0 if type in ("done", "paused") else 1)

    def close(self):
        for connection in (self.lines, self.channel, self.control):
            connection.close()


class Theatre:
    """`real` names the programs that are not played. With `gpus`, the server finds that many."""

    def __init__(self, launch, *flags, gpus=None, real=("prepare",), env=None):
        self.folder = Path(tempfile.mkdtemp(prefix="puppets-"))  # short, for the socket's sake
        self.probe_answer, self.children = self.folder / "gpus.json", []
        self.listener = socket.create_server(str(self.folder / "stage"), family=socket.AF_UNIX)
        self.listener.settimeout(60)
        shutil.copy(SERVER, self.folder)
        for name in ("prepare", "worker-cpu", "worker-cuda"):
            self.install(f"lockstep-{name}", name in real)
        if gpus == "hanging":
            os.mkfifo(self.probe_answer)
        elif gpus:
            self.set_gpus(gpus)
        env = {"CUDA_VISIBLE_DEVICES": None if gpus else "", **(env or {})}
        self.service = launch(*flags, program=self.folder / "lockstep", env=env)
        if isinstance(gpus, int):
            eventually(lambda: len(self.devices()) == gpus + 1, "the probe")

    def install(self, name, is_real):
        program = self.folder / name
        if is_real:
            program.symlink_to(BUILD / name)
            return
        probe = shlex.join(["cat", str(self.probe_answer)])
        puppet = shlex.join([sys.executable, "-S", "-E", "-c", PUPPET, str(self.folder / "stage")])
        write_script(program, f'[ "$1" = --probe ] && exec {probe}\nexec {puppet}')

    @staticmethod
    def answer(count, busy=()):
        devices = [{"index": i, "name": "Mock", "memory_bytes": 1 << 30, "busy": i in busy} for i in range(count)]
        return json.dumps({"devices": devices, "error": None})

    def set_gpus(self, count, busy=()):
        draft = self.folder / "draft.json"
        draft.write_text(self.answer(count, busy))
        draft.replace(self.probe_answer)

    def devices(self):
        return {device["id"]: device for device in self.service.get("/v1/devices")["data"]}

    def submit(self, **fields):
        return self.service.submit(**tiny_spec(self.service, **fields))

    def child(self):
        self.children.append(Child(self.listener.accept()[0]))
        return self.children[-1].greet()

    def ranks(self, job, world=1, resumed=0):
        """The job's next attempt, in rank order. Rank 0 says that it resumed from that step, unless it is None."""
        ranks = sorted((self.child() for _ in range(world)), key=lambda child: child.start["rank"])
        assert [(rank.start["job_id"], rank.start["world"]) for rank in ranks] == [(job.id, world)] * world
        if resumed is not None:
            ranks[0].send("resumed", step=resumed)
        return ranks

    def close(self):
        for child in self.children:
            child.close()
        self.listener.close()
        shutil.rmtree(self.folder)


def await_end(pids):
    eventually(lambda: not any(map(is_running, pids)), "the workers to end", seconds=5)


def finish(job, ranks):
    for rank in ranks:
        rank.end()
    return job.wait()


@contextlib.contextmanager
def held_back(pid):
    """Makes a worker unreapable: its parent is not told of a traced process's death until the tracer has waited."""
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None) != 0:
        pytest.skip("this machine does not allow tracing a descendant")
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
