"""Worker programs started by hand, with the least supervisor that docs/protocol.md allows.

As a script (`ranks.py SOCKET PROGRAM`) it gives PROGRAM its channel, since mpirun passes on no descriptors.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading

CHANNEL_DESCRIPTOR = 3
LAST_MESSAGES = {"done", "paused", "error"}
# Over loopback TCP, which is the transport between hosts.
MPIRUN = [
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,tcp"),
    *("--mca", "btl_tcp_if_include", "lo", "--mca", "oob_tcp_if_include", "lo"),
]


class Ranks:
    """`start(rank)` and `env(rank)` give a rank's own members of `start`, and its own variables."""

    def __init__(self, program, world, start, env=lambda rank: {}, mpirun=False):
        self.messages, self.channels = [[] for _ in range(world)], {}
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/channel")
            listener.listen(world)
            listener.settimeout(60)
            command = [sys.executable, "-S", __file__, f"{folder}/channel", program]
            if mpirun:
                self.processes = [subprocess.Popen([*MPIRUN, "-np", str(world), *command], stdin=subprocess.DEVNULL)]
            else:
                variables = [{**os.environ, "RANK": str(rank), **env(rank)} for rank in range(world)]
                self.processes = [subprocess.Popen(command, env=own) for own in variables]
            for _ in range(world):
                channel = listener.accept()[0]
                self.channels[channel.recv(1)[0]] = channel
        for rank in range(world):
            place = {"rank": rank, "world": world, "local_rank": rank, "local_world": world, "threads": 1}
            self.send(rank, type="start", protocol=3, **{**place, **start(rank)})
        for rank in range(world):
            threading.Thread(target=self.listen, args=[rank], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """A rank exits when its channel closes."""
        for channel in self.channels.values():
            with channel:
                channel.shutdown(socket.SHUT_RDWR)
        self.statuses()

    def send(self, to, **message):
        self.channels[to].sendall(json.dumps(message).encode() + b"\n")

    def broadcast(self, **message):
        for rank in self.channels:
            self.send(rank, **message)

    def listen(self, rank):
        with contextlib.suppress(OSError), self.channels[rank].makefile("rb") as lines:
            for message in map(json.loads, lines):
                self.messages[rank].append(message)
                if message["type"] == "rendezvous":
                    self.broadcast(**message)
                elif message["type"] == "written":
                    self.send(0, **message)

    def received(self, rank, *types):
        return [message for message in self.messages[rank] if message["type"] in types]

    def endings(self):
        """Each rank's last message, or None until all have sent theirs."""
        found = [self.received(rank, *LAST_MESSAGES) for rank in range(len(self.messages))]
        return [messages[0] for messages in found] if all(found) else None

    def statuses(self):
        return [process.wait(60) for process in self.processes]


def training_start(job, folder, **members):
    """What `start` holds for a dry run that has succeeded, so that ranks can train it."""
    spec = {**job["spec"], "dry_run": False}
    task = {"task": "train", "job_id": job["id"], "attempt": 1, "job_folder": str(folder), "checkpoints": []}
    return lambda rank: {**task, "spec": spec, **members}


def become_rank(address, program):
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(address)
    channel.sendall(bytes([int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["RANK"])]))
    os.dup2(channel.fileno(), CHANNEL_DESCRIPTOR)
    os.set_inheritable(CHANNEL_DESCRIPTOR, True)
    os.execv(program, [program])


if __name__ == "__main__":
    become_rank(*sys.argv[1:])
