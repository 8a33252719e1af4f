"""Another program's HTTP server, on a loopback port of its own."""

import contextlib
import json
import socket
import subprocess
import urllib.request

from support.service import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, health, log, env):
    """Yields a function from a route and a body to the reply, once the route `health` answers."""

    def request(route, body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        with opener.open(
            urllib.request.Request(f"http://127.0.0.1:{port}/{route}", data, headers), timeout=120
        ) as reply:
            return json.load(reply)

    def is_up():
        assert process.poll() is None, log.read_text(errors="replace")[-600:]
        with contextlib.suppress(OSError):
            return request(health)

    with log.open("wb") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            eventually(is_up, f"{command[0]} to listen")
            yield request
        finally:
            process.terminate()
