import contextlib
import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
from http.client import parse_headers
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.api import ENDLESS, command_environment, json_lines, lockstep
from support.service import BUILD, ROOT, Job, eventually
from support.tiny import GPT2, tiny_spec

TEXT_SPEC = {"model": {"config": GPT2}, "tokenizer": "bytes", "train_dataset": "notes.txt", "args": {"max_steps": 4}}


def start(folder, *words, service=None, stdout=subprocess.PIPE, hang_up="default"):
    env = command_environment(service, TERM="xterm")
    command = ["env", f"--{hang_up}-signal=HUP", BUILD / "lockstep", *words]
    return subprocess.Popen(command, cwd=folder, env=env, stdout=stdout, text=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes.txt").write_text("one line\nand another\n")
    (tmp_path / "spec.json").write_text(json.dumps(TEXT_SPEC))
    return tmp_path


def test_a_job_from_submit_to_download(service):
    spec = tiny_spec(service, args={"max_steps": 6, "output_dir": "x"}, eval_dataset={"split": 0.25}, name="mine")
    followed = lockstep(service, "submit", "-", "--follow", stdin=json.dumps(spec))
    job = Job(service, followed.stdout.split()[0])
    done = job.show()
    assert "output_dir" in followed.stderr
    assert f"succeeded at step 6/6  loss {done['progress']['loss']:.4f}" in followed.stdout
    assert f"step 6  loss {done['last_evaluation']['loss']:.4f}" in followed.stdout
    assert not re.search("[\r\x1b]", followed.stdout)

    assert json.loads(lockstep(service, "show", job.id, "--json").stdout) == done
    assert "12 examples, 144 tokens, 6 steps of 8" in lockstep(service, "show", job.id).stdout
    assert re.search(rf"{job.id} +succeeded +6/6 .* mine\n", lockstep(service, "jobs", "--state=succeeded").stdout)
    assert job.id not in lockstep(service, "jobs", "--metadata", "team=a&b").stdout

    lockstep(service, "download", job.id)
    saved, made = service.files / job.id, Path(done["artifacts_path"])
    assert {file.name: file.read_bytes() for file in saved.iterdir()} == {
        file.name: file.read_bytes() for file in made.iterdir()
    }
    assert "exists already" in lockstep(service, "download", job.id, status=2).stderr
    lockstep(service, "download", job.id, "config.json", "missing", "-o", "some", status=2)
    assert not (service.files / "some").exists()

    (made.with_name("logs") / "rank-0.log").write_text("a\nb\nc\n")
    assert lockstep(service, "logs", job.id, "--tail", 2, "--follow").stdout == "b\nc\n"


def test_following_a_log_prints_each_byte_once(service):
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    job.pids_at(1)
    follower = start(service.files, "logs", job.id, "--rank", "prepare", "--follow", service=service)
    with (service.data / "jobs" / job.id / "logs/prepare.log").open("w", buffering=1) as log:
        for line in ("first\n", "second\n"):
            log.write(line)
            assert follower.stdout.readline() == line
    job.post("cancel")
    assert (follower.communicate(timeout=60)[0], follower.returncode) == ("", 0)


def test_exit_codes_follow_the_result(service):
    service.write("bad.json", [{**TEXT_SPEC, "train_dataset": service.write("bad.jsonl", '{"text": "a"}\n{oops\n')}])
    assert "bad_dataset" in lockstep(service, "submit", "bad.json", "-f", status=1).stderr
    assert "learning_rate" in lockstep(service, "submit", "-", stdin='{"args": {"learn_rate": 1}}', status=2).stderr
    assert "job-0" in lockstep(service, "watch", "job-0", status=2).stderr
    assert "job-000000000000" in lockstep(service, "watch", "job-000000000000", status=2).stderr

    job = service.submit(**tiny_spec(service, args=ENDLESS))
    job.pids_at(1)
    assert re.search(r"rank 0 +\w+", lockstep(service, "show", job.id).stdout)
    lockstep(service, "pause", job.id)
    job.wait("paused")
    assert json.loads(lockstep(service, "resume", job.id, "--workers", 2, "--json").stdout)["spec"]["workers"] == 2
    assert lockstep(service, "cancel", job.id).stdout == f"{job.id} is cancelled\n"
    lockstep(service, "watch", job.id, status=3)
    service.stop()
    assert "lockstep serve" in lockstep(service, "jobs", status=4).stderr


def test_a_command_waits_for_a_server_that_is_about_to_listen(folder):
    with socket.socket() as listener:
        listener.settimeout(60)
        listener.bind(("127.0.0.1", 0))
        submit = start(folder, "submit", "spec.json", "--url", f"http://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(subprocess.TimeoutExpired):
            submit.wait(0.2)
        listener.listen()
        with listener.accept()[0] as connection, connection.makefile("rb") as request:
            assert request.readline() == b"POST /v1/jobs HTTP/1.1\r\n"
            assert json.loads(request.read(int(parse_headers(request)["Content-Length"]))) == TEXT_SPEC
            connection.sendall(b'HTTP/1.0 201 Created\r\n\r\n{"id": "job-0123456789ab"}')
    assert (submit.communicate(timeout=60)[0], submit.returncode) == ("job-0123456789ab\n", 0)


def test_watch_passes_each_record_once_through_a_restart(service, tmp_path):
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    output = tmp_path / "output"
    with output.open("w") as file:
        watch = start(service.files, "watch", job.id, "--json", service=service, stdout=file)
    eventually(lambda: '"metrics"' in output.read_text(), "a step")
    service.stop()
    service.flags += ("--port", str(urlsplit(service.url).port))
    service.start()
    job.pids_at(job.show()["progress"]["step"] + 1)
    job.post("cancel")
    assert watch.wait(60) == 3
    *records, last = json_lines(output.read_text())
    assert [record for record in records if record["type"] == "metrics"] == job.records("metrics")
    assert last["state"] == "cancelled"


def test_a_terminal_gets_a_bar_and_no_escape_from_a_job(service):
    job = service.submit(**tiny_spec(service, args={"max_steps": 4}, name="a\u009b2Jb"))
    screen, terminal = pty.openpty()
    watch = start(service.files, "watch", job.id, service=service, stdout=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while piece := reader.read(4096):
            shown += piece
    assert watch.wait(60) == 0
    assert f"\r{'█' * 20} succeeded at step 4/4" in shown.decode()
    assert "a??2Jb" in lockstep(service, "jobs").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_file_and_its_dataset_come_from_the_client(service, folder, encoding):
    spec = json.dumps({**TEXT_SPEC, "name": "café – €", "dry_run": True}, ensure_ascii=False, indent=2)
    (folder / "spec.json").write_text(spec, encoding, newline="\r\n")
    job = json_lines(lockstep(folder, "submit", "spec.json", "--upload", "-f", "--json", "--url", service.url).stdout)[
        -1
    ]
    assert (job["name"], job["plan"]["num_examples"]) == ("café – €", 2)


def test_each_file_of_a_list_is_uploaded_and_counted(service, folder):
    (folder / "more.txt").write_text("one\ntwo\nthree")
    datasets = [TEXT_SPEC["train_dataset"], {"path": "more.txt", "repeat": 2}]
    (folder / "spec.json").write_text(json.dumps({**TEXT_SPEC, "train_dataset": datasets, "dry_run": True}))
    upload = ["submit", "spec.json", "--upload", "--url", service.url]
    job = json_lines(lockstep(folder, *upload, "-f", "--json").stdout)[-1]
    shown = lockstep(folder, "show", job["id"], "--url", service.url).stdout
    assert f"dataset     6 examples, 28 tokens from {job['spec']['train_dataset'][1]['path']}" in shown
    (folder / "spec.json").write_text(json.dumps({**TEXT_SPEC, "train_dataset": "org/set-v1.5"}))
    assert json_lines(lockstep(folder, *upload, "--json").stdout)[0]["spec"]["train_dataset"]["path"] == "org/set-v1.5"
    (folder / "spec.json").write_text(json.dumps({**TEXT_SPEC, "train_dataset": "*.txt"}))
    assert "a folder or a glob" in lockstep(folder, *upload, status=2).stderr


def test_a_guess_at_a_spec_files_encoding_is_shown(service, folder):
    name = "Le modèle qui a déjà lu les œuvres de l’été"
    spec = json.dumps({**TEXT_SPEC, "name": name, "dry_run": True}, ensure_ascii=False, indent=2)
    (folder / "spec.json").write_text(spec, "cp1252")
    result = lockstep(folder, "submit", "spec.json", "--upload", "-f", "--json", "--url", service.url)
    assert json_lines(result.stdout)[-1]["name"] == name
    assert "spec.json: It is not UTF-8 and was read as Windows-1252" in result.stderr and name in result.stderr


def test_run_needs_no_server(folder):
    result = lockstep(folder, "run", "spec.json", "--output", "tuned")
    assert "succeeded at step 4/4" in result.stdout
    assert result.stdout.endswith("It was copied to tuned\n")
    assert result.stderr == ""
    assert (folder / "tuned/model.safetensors").stat().st_size > 0
    assert "not empty" in lockstep(folder, "run", "spec.json", "-o", "tuned", status=2).stderr


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGHUP] * 2], ids=["ctrl-c", "hang-up"])
def test_an_interrupted_run_is_left_paused(folder, launch, capfd, signals):
    (folder / "spec.json").write_text(json.dumps({**TEXT_SPEC, "args": ENDLESS}))
    data = folder / "Jo's data; $x"
    run = start(folder, "run", "spec.json", "--json", "--data-dir", data)
    id = json.loads(run.stdout.readline())["id"]
    next(line for line in run.stdout if json.loads(line)["type"] == "metrics")
    for number in signals:
        run.send_signal(number)
    run.communicate(timeout=90)
    assert run.returncode == 130
    advice = re.search(r"lockstep serve (.*) &", capfd.readouterr().err)[1]
    assert shlex.split(advice) == ["--data-dir", str(data)]
    job = Job(launch("--data-dir", data), id)
    assert job.show()["state"] == "paused"
    assert job.records("checkpoints")


def test_a_server_under_nohup_still_ignores_a_hang_up(folder):
    with start(folder, "serve", "--port", "0", hang_up="ignore") as server:
        server.stdout.readline()
        status = Path(f"/proc/{server.pid}/status").read_text()
        server.terminate()
    assert int(re.search(r"SigIgn:\s+(\w+)", status)[1], 16) & 1 << (signal.SIGHUP - 1)


def test_doctor_passes_a_sound_machine_and_fails_a_broken_one(tmp_path):
    checks = json_lines(lockstep(tmp_path, "doctor", "--json").stdout)
    assert {check["check"]: check["status"] for check in checks if check["check"] != "disk"}.items() >= {
        "cpu": "ok",
        "training": "ok",
        "collectives": "ok",
    }.items()
    assert list(tmp_path.iterdir()) == []

    for name in ("lockstep", "lockstep-prepare"):
        (tmp_path / name).write_bytes((BUILD / name).read_bytes())
        (tmp_path / name).chmod(0o755)
    broken = lockstep(tmp_path, "doctor", "--data-dir", "lockstep/data", program=tmp_path / "lockstep", status=1)
    assert re.search(r"failed +disk .*Not a directory", broken.stdout)
    assert re.search(r"failed +training .*lockstep-worker-cpu", broken.stdout)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Usage"),
        (["train"], 'no command "train"'),
        (["show"], "needs a JOB"),
        (["rename", "a"], "needs a NAME"),
        (["delete"], "needs a JOB\n"),
        (["show", "a", "b"], '"b"'),
        (["jobs", "--follow"], "no flag --follow"),
        (["jobs", "--limit"], "needs a value"),
        (["serve", "--port", "70000"], "65535"),
        (["run", "missing.json"], "missing.json"),
        (["run", "notes.txt"], "notes.txt: a spec must be a JSON object, or a mapping of YAML"),
    ],
)
def test_a_bad_command_line_is_explained(folder, words, cause):
    assert cause in lockstep(folder, *words, status=2).stderr


def test_the_manuals_cover_every_command_and_flag(tmp_path):
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+\n", lockstep(tmp_path, "--version").stdout)
    commands = re.findall(r"^  (\w+)", lockstep(tmp_path, "--help").stdout, re.MULTILINE)
    flags = {flag for name in commands for flag in re.findall(r"--[\w-]+", lockstep(tmp_path, name, "-h").stdout)}
    assert {"serve", "doctor", "--tls-key", "--follow"} <= {*commands, *flags}
    for manual in ("docs/cli.md", "server/packaging/lockstep.1"):
        words = set(re.findall(r"[\w-]+", re.sub(r"\\f.|\\", "", (ROOT / manual).read_text())))
        assert {*commands, *flags} - words == set(), manual
