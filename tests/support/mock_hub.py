"""A Hugging Face Hub and its file host, as two servers on loopback, with faults to order."""

import hashlib
import json
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class Seen:
    host: str  # "hub" or "files"
    method: str
    name: str
    authorization: str | None
    range: str | None


@dataclass
class Refusal:
    """An answer in place of the Hub's own, for the next `times` requests that match."""

    status: int
    headers: dict = field(default_factory=dict)
    name: str | None = None
    method: str | None = None
    times: int = 1

    def takes(self, method, name):
        if self.times and self.name in (None, name) and self.method in (None, method):
            self.times -= 1
            return True
        return False


def rate_limit(seconds, remaining=0):
    return {"RateLimit": f'"resolvers";r={remaining};t={seconds}', "RateLimit-Policy": '"fixed window";q=3000;w=300'}


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".parquet"))


def etag(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def tree_entry(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": etag("", content)}
    large = {"oid": etag(name, content), "size": len(content), "pointerSize": 130}
    return entry | {"lfs": large} if is_large(name) else entry


def tree_of(files):
    folders = {name[:at] for name in files for at, letter in enumerate(name) if letter == "/"}
    entries = [{"type": "directory", "path": folder, "size": 0, "oid": "0" * 40} for folder in sorted(folders)]
    return entries + [tree_entry(name, content) for name, content in files.items()]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, headers, body=b""):
        """A header that is None is left out. A body without a length ends with the connection."""
        self.send_response_only(status)
        headers = {"Date": self.date_time_string(), "Content-Length": len(body), **headers}
        if headers["Content-Length"] is None:
            headers["Connection"] = "close"
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def read_route(self):
        """A request to the API has what it asks for as its name, such as /tree."""
        path = urlsplit(self.path).path
        if not path.startswith("/api/"):
            repo, _, rest = path[1:].partition("/resolve/")
            revision, _, name = map(unquote, rest.partition("/"))
            return repo, revision, name, ""
        kind, org, name, subject, revision, folder = [*path.split("/", 7)[2:], "", "", ""][:6]
        return f"{kind}/{org}/{name}", unquote(revision) or "main", f"/{subject or 'revision'}", unquote(folder)

    def do_GET(self):
        hub, host = self.server.hub, self.server.role
        repo, revision, name, folder = self.read_route()
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        hub.seen.append(Seen(host, self.command, name, self.headers["Authorization"], self.headers["Range"]))
        commit = hub.revisions.get((repo, revision))
        if hub.outage == "silent":
            self.close_connection = hub.released.wait()
        elif hub.outage:
            self.reply(hub.outage, {})
        elif refusal := next((each for each in hub.refusals if host == "hub" and each.takes(self.command, name)), None):
            self.reply(refusal.status, refusal.headers)
        elif repo in hub.renamed:
            self.reply(307, {"Location": self.path.replace(repo, hub.renamed[repo], 1)})
        elif all(repo != known for known, _ in hub.revisions):
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif host == "hub" and hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif not commit:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif name == "/revision":
            siblings = [{"rfilename": name} for name in hub.commits[commit]]
            self.reply_json({"id": repo.removeprefix("datasets/"), "sha": commit, "siblings": siblings})
        elif name == "/tree":
            self.list_folder(hub, tree_of(hub.commits[commit]), folder)
        elif name == "/paths-info":
            self.reply_json(
                [entry for entry in tree_of(hub.commits[commit]) if entry["path"] in parse_qs(body)["paths"]]
            )
        elif name not in hub.commits[commit]:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        else:
            self.serve(hub, commit, name)

    do_HEAD = do_POST = do_GET

    def reply_json(self, value, **headers):
        self.reply(200, {"Content-Type": "application/json", **headers}, json.dumps(value).encode())

    def list_folder(self, hub, tree, folder):
        query, prefix = parse_qs(urlsplit(self.path).query), folder + "/" * bool(folder)
        below = [entry for entry in tree if entry["path"].startswith(prefix)]
        if folder and not below:
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        if query.get("recursive", [""])[0].lower() != "true":
            below = [entry for entry in below if "/" not in entry["path"][len(prefix) :]]
        end = int(query.get("cursor", [0])[0]) + hub.page_size
        link = f'<{hub.url}{self.path.partition("&cursor=")[0]}&cursor={end}>; rel="next"'
        return self.reply_json(below[end - hub.page_size : end], Link=link if end < len(below) else None)

    def serve(self, hub, commit, name):
        content = hub.commits[commit][name]
        tag = f'"{hub.etags.get(name, etag(name, content))}"'
        sized = self.command not in hub.without_length
        if self.server.role == "hub" and is_large(name):
            linked = {"X-Repo-Commit": commit, "X-Linked-Etag": tag, "X-Linked-Size": len(content) if sized else None}
            return self.reply(302, {"Location": hub.files_url + self.path, "ETag": '"of-the-redirect"', **linked})
        fault = hub.faults[name].pop(0) if self.command == "GET" and hub.faults[name] else None
        status, headers = 200, {"X-Repo-Commit": commit, "ETag": tag}
        if not sized:
            headers["Content-Length"] = None
        if fault == "busy":
            return self.reply(503, {}, b"try later")
        if fault == "corrupt":
            content = content[:-1] + bytes([content[-1] ^ 1])
        if self.headers["Range"] and fault != "ignore-range":
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            if start >= len(content):
                return self.reply(416, {})
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content) if sized else '*'}"
            status, content = 206, content[start:]
        if fault not in ("cut", "hold"):
            return self.reply(status, headers, content)
        half = len(content) // 2
        self.reply(status, {"Content-Length": len(content), **headers}, content[:half])
        self.close_connection = True
        if fault == "hold":
            hub.released.wait()
            self.wfile.write(content[half:])
        return None


class Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients hang up on purpose."""


class MockHub:
    """`faults[file]` lists what goes wrong with its next downloads: busy, corrupt, ignore-range, cut (half the bytes,
    then closed) or hold (half, then silence until `released`). `outage` is a status for every request, or "silent".
    `refusals` lists Refusals, and `without_length` the methods whose answers give no size."""

    def __init__(self):
        self.commits, self.revisions, self.renamed, self.etags, self.seen = {}, {}, {}, {}, []
        self.faults, self.released = defaultdict(list), threading.Event()
        self.refusals, self.without_length, self.page_size = [], (), 1000
        self.token = self.outage = None
        self.servers = [Server(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server, role in zip(self.servers, ("hub", "files"), strict=True):
            server.hub, server.role = self, role
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.url, self.files_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)

    def publish(self, repo, files, revision="main"):
        """Returns the new commit. A dataset's `repo` starts with datasets/."""
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = {name: content for name, content in files.items() if content is not None}
        self.revisions[repo, revision] = self.revisions[repo, commit] = commit
        return commit

    def downloads(self, name):
        """The Range header of each request for the file's bytes."""
        host = "files" if is_large(name) else "hub"
        return [seen.range for seen in self.seen if (seen.host, seen.method, seen.name) == (host, "GET", name)]

    def environment(self, home):
        """Variables that leave a client this Hub alone, and a home folder of its own."""
        unset = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN"]
        unset += ["HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"]
        unset += ["HF_HUB_DISABLE_IMPLICIT_TOKEN"]
        return {**dict.fromkeys(unset), "HF_ENDPOINT": self.url, "HF_HOME": str(home), "no_proxy": "127.0.0.1"}

    def close(self):
        self.released.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()


def serving(repo, files):
    """For a fixture: yields a Hub with one model, at its `commit`."""
    hub = MockHub()
    hub.commit = hub.publish(repo, files)
    yield hub
    hub.close()
