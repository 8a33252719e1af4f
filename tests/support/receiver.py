"""A receiver of webhooks on loopback."""

import base64
import contextlib
import json
import re
import ssl
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.service import ROOT, eventually

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
HANG = None

MANUAL = {}
exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/notifications.md").read_text(), re.S)[1], MANUAL)


@dataclass
class Post:
    path: str
    headers: Message
    body: bytes
    status: int | None

    def __post_init__(self):
        self.id, self.json = self.headers["webhook-id"], json.loads(self.body)

    def is_genuine(self, secret=SECRET):
        return MANUAL["is_genuine"](secret, self.headers, self.body)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, length = self.server.receiver, int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            return  # its sender was killed
        status = receiver.answer()
        receiver.posts.append(Post(self.path, self.headers, body, status))
        if status is HANG:
            receiver.closing.wait()
            return
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Location", receiver.location)
            self.end_headers()
            while receiver.babbles:
                self.wfile.write(bytes(4096))

    def log_message(self, *arguments):
        pass


class Receiver:
    """`answer` gives the status for each post, or HANG. One that `babbles` follows it with an endless body."""

    def __init__(self, answer=lambda: 204, location="/", babbles=False, pem_files=None):
        self.answer, self.location, self.babbles = answer, location, babbles
        self.posts, self.closing = [], threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server.receiver, self.server.request_queue_size = self, 64
        self.server.server_bind()
        self.server.server_activate()
        if pem_files:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*pem_files)
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.origin = f"{'https' if pem_files else 'http'}://127.0.0.1:{self.server.server_port}"
        self.url = f"{self.origin}/hook"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def taken(self, job):
        """What it took for that job, each once."""
        posts = {post.id: post for post in list(self.posts) if post.status == 204}
        return [post for post in posts.values() if post.json["data"]["id"] == job.id]

    def await_taken(self, job, count=1):
        return eventually(lambda: len(self.taken(job)) >= count and self.taken(job), f"{count} webhooks", 120)

    def close(self):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()


def webhook_flags(folder, *receivers):
    (secret := folder / "webhook-secret").write_text(SECRET + "\n")
    allowed = [word for receiver in receivers for word in ("--allow-webhook", receiver.url)]
    return ("--webhook-secret-file", secret, *allowed)
