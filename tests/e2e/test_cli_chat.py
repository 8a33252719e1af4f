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

from support.api import command_environment, json_lines, lockstep
from support.service import BUILD
from support.tiny import LLAMA

TEMPLATE = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"
ARGS = {"max_steps": 80, "learning_rate": 0.02, "effective_batch_size": 2}
ID = "job-0123456789ab"


def train(service, rows, **fields):
    dataset = service.write("rows.jsonl", rows)
    return service.run(model={"config": LLAMA}, tokenizer="bytes", train_dataset=dataset, args=ARGS, **fields)


def test_a_tuned_model_answers_as_it_was_taught_and_its_base_does_not(service):
    taught = {"a?": "yes\n\tsure", "é?": "\x1b[2J\x9bno"}
    rows = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in taught.items()]
    job = train(service, [{"messages": row} for row in rows], chat_template=TEMPLATE, name="tuned")
    service.run(**job.show()["spec"] | {"dry_run": True})
    answer = lockstep(service, "chat", "tuned", "a?")
    assert (answer.stdout, answer.stderr) == ("yes\n\tsure\n", "")
    assert lockstep(service, "chat", f"{job.id[4:12]}@80", stdin="é?\n").stdout == "?[2J??no\n"
    chunks = json_lines(lockstep(service, "chat", "tuned", "é?", "--json").stdout.replace("\x9b", "\\u009b"))
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == taught["é?"]
    cut = lockstep(service, "chat", "tuned", "a?", "--max-tokens", 2)
    assert cut.stdout == "ye\n" and "cut off" in cut.stderr
    assert "yes" not in lockstep(service, "chat", "tuned", "--base", "a?", "--max-tokens", 9).stdout
    noise = ["chat", "tuned", "--base", "a?", "--temperature", 2, "--seed"]
    assert (
        lockstep(service, *noise, 1).stdout
        == lockstep(service, *noise, 1).stdout
        != lockstep(service, *noise, 2).stdout
    )
    assert "7" in lockstep(service, "chat", "tuned@7", "a?", status=2).stderr
    assert "temperature" in lockstep(service, "chat", "tuned", "a?", "--temperature=-1", status=2).stderr

    again = service.submit(**job.show()["spec"])
    refusal = lockstep(service, "chat", "tuned", "a?", status=2).stderr
    assert "could mean 2 jobs. Put one of these ids in its place" in refusal
    assert [line.split()[0] for line in refusal.splitlines()[1:]] == [again.id, job.id]
    lockstep(service, "rename", again.id, "tuned@80")
    assert "could mean 2 jobs" in lockstep(service, "chat", "tuned@80", "a?", status=2).stderr


def test_a_model_with_no_template_continues_the_text(service):
    job = train(service, [{"text": "one two three"}] * 2)
    answer = lockstep(service, "chat", job.id, "one t")
    assert answer.stdout == "wo three\n" and "no chat template" in answer.stderr
    assert lockstep(service, "chat", job.id, "one t", "--plain").stderr == ""
    assert "--system has no place" in lockstep(service, "chat", job.id, "a", "--system", "b", status=2).stderr


def piece(text):
    return json.dumps({"choices": [{"delta": {"content": text}, "finish_reason": None}], "warnings": ["it is odd"]})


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

    def do_GET(self):
        """Lists its one job whatever the filter, as a server from before names could be looked for."""
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": ID, "name": "precious"}], "has_more": False}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def stand_in(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.url, server.files, server.requests = f"http://127.0.0.1:{server.server_port}", tmp_path, queue.Queue()
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_a_job_that_an_older_server_lists_is_not_taken_for_the_one_meant(stand_in):
    assert "give the job's whole id" in lockstep(stand_in, "delete", "scratch", status=2).stderr


def test_an_answer_that_does_not_end_well_is_an_error(stand_in):
    failure = json.dumps({"error": {"code": "worker_died", "message": "it died"}})
    stand_in.answers = [[piece("so"), failure, "[DONE]"], [piece("so")], [piece("so"), "{oops"]]
    for cause in ("it died", "broke off", "garbled"):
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
            assert said.count("lockstep: warning: it is odd\n") == 1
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
