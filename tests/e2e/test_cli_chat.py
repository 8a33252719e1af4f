"""lockstep chat: with real models, and with a stand-in for a server whose answers the test decides."""

import http.server
import json
import os
import pty
import queue
import signal
import subprocess
import threading

import pytest

from support.api import command_environment, lockstep
from support.service import BUILD

ID = "job-0123456789ab"


def piece(text):
    return json.dumps({"choices": [{"delta": {"content": text}, "finish_reason": None}]})


class StandIn(http.server.BaseHTTPRequestHandler):
    """Sends the next of the server's `answers`, each a list of events' data. At None it waits for the client to go."""

    def do_POST(self):
        self.server.requests.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b": loading\n\n")
        for data in self.server.answers.pop(0):
            if data is None:
                self.rfile.read()
            else:
                self.wfile.write(f"data: {data}\n\n".encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def stand_in(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.url, server.files, server.requests = f"http://127.0.0.1:{server.server_port}", tmp_path, queue.Queue()
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_an_answer_that_does_not_end_well_is_an_error(stand_in):
    failure = json.dumps({"error": {"code": "out_of_memory", "message": "no room"}})
    stand_in.answers = [[piece("so"), failure, "[DONE]"], [piece("so")], [piece("so"), "{oops"]]
    for cause in ("no room", "broke off", "garbled"):
        result = lockstep(stand_in, "chat", ID, "why", status=4)
        assert result.stdout == "so\n" and cause in result.stderr


@pytest.mark.parametrize(("ending", "status"), [(None, 0), (signal.SIGINT, 130)], ids=["ctrl-d", "ctrl-c"])
def test_a_conversation_keeps_its_history_and_outlives_a_stopped_answer(stand_in, ending, status):
    stand_in.answers = [[piece("A"), "[DONE]"], [piece("B\n"), None], [piece("C"), "[DONE]"], [piece("D"), "[DONE]"]]
    keyboard, terminal = pty.openpty()
    flags = ["--base", "--system", "S", "--temperature", "0.5", "--top-p", "0.9", "--seed", "3", "--max-tokens", "7"]
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BUILD / "lockstep", "chat", ID, *flags], env=command_environment(stand_in), **pipes) as chat:

        def ask(typed, answer):
            os.write(keyboard, f"{typed}\n".encode())
            assert chat.stdout.readline() == f"{answer}\n"
            request = stand_in.requests.get()
            return request, [(message["role"][0], message["content"]) for message in request.pop("messages")]

        try:
            request, _ = ask("a", "A")
            assert request == dict(model=f"{ID}@0", stream=True, temperature=0.5, top_p=0.9, seed=3, max_tokens=7)
            ask("\nb", "B")
            chat.send_signal(signal.SIGINT)
            assert ask("c", "C")[1] == [("s", "S"), ("u", "a"), ("a", "A"), ("u", "b"), ("a", "B\n"), ("u", "c")]
            assert ask(f"{'x' * 5000}\n/new\nd", "D")[1] == [("s", "S"), ("u", "d")]
            said = ""
            while said.count("> ") < 8:
                said += chat.stderr.read(1) or pytest.fail(said)
            assert "pipe a longer question in" in said
            chat.send_signal(ending) if ending else os.write(keyboard, b"\x04")
            assert chat.wait(60) == status
        finally:
            chat.kill()
            os.close(keyboard)
            os.close(terminal)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([ID], "the question is empty"),
        ([ID, "two", "words"], "need quotes"),
        ([f"{ID}@2", "a", "--base"], "either it or a step"),
        ([ID, "a", "--temperature", "warm"], '--temperature takes a number, not "warm"'),
        ([ID, "a", "--plain", "--system", "b"], "--system has no place"),
        ([ID, os.fsdecode(b"caf\xe9")], "not UTF-8"),
    ],
)
def test_a_bad_question_is_explained_and_never_sent(stand_in, words, cause):
    assert cause in lockstep(stand_in, "chat", *words, status=2).stderr
    assert stand_in.requests.empty()
