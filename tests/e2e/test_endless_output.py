"""Programs that print or report without end."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from support.api import command_environment
from support.commands import TOKEN, allow_commands, job_folder, log_of, python
from support.mounts import with_private_mount
from support.scripts import write_script
from support.service import BUILD, eventually
from support.tiny import tiny_spec

MIB = 1 << 20
NOTE = re.compile(r"\n\[lockstep: (\d+) bytes are left out here, .*\]\n")
# Each line of 1 KiB holds its own number, so that any stretch of a log says where it came from.
PRINTER = """
    def print_lines(first, end):
        for start in range(first, end, 1024):
            sys.stdout.write("".join(f"{line:1023}\\n" for line in range(start, min(end, start + 1024))))
    def wait_for(name):
        while not (FOLDER / name).exists():
            time.sleep(0.02)
"""


def lines(first, end):
    return "".join(f"{line:1023}\n" for line in range(first, end))


def assert_same(text, expected):
    """Spares pytest a comparison of megabytes."""
    found, wanted = ((len(each), each[:50], each[-50:], hash(each)) for each in (text, expected))
    assert found == wanted


def bytes_of_logs(job):
    return sum(file.stat().st_size for file in job_folder(job).with_name("logs").iterdir())


def read(job, query):
    reply = job.service.request("GET", f"{job.path}/logs?rank=0&{query}")
    assert reply.status == 200, reply.body
    return reply.body.decode(), int(reply.headers["X-Next-Offset"])


@pytest.fixture
def service(launch):
    return allow_commands(launch)


def test_a_log_is_whole_up_to_its_limit(service):
    job = service.run(command=python(f"{PRINTER}\n    print_lines(0, 64 * 1024)"))
    assert_same(log_of(job, 0), lines(0, 64 * 1024))
    assert read(job, f"after={16 * 1024 - 1}&limit=2") == (lines(16 * 1024 - 1, 16 * 1024 + 1), 16 * MIB + 1024)


def test_a_long_log_keeps_its_beginning_and_its_end_across_restarts(service):
    source = f"""{PRINTER}
    attempt = int(os.environ["LOCKSTEP_ATTEMPT"])
    if attempt == 3:
        sys.exit("out of luck")
    print_lines((attempt - 1) * 60 * 1024, attempt * 60 * 1024)
    sys.exit(1)
    """
    job = service.submit(command=python(source), max_restarts=2)
    assert job.failure()["log_tail"] == "out of luck\n"
    assert [event["data"]["log_tail"] for event in job.events("worker_died")[:2]] == [
        lines(end - 1, end) for end in (60 * 1024, 120 * 1024)
    ]
    assert bytes_of_logs(job) <= 64 * MIB

    whole, end = read(job, "")
    beginning, left_out, ending = NOTE.split(whole)
    assert_same(beginning, lines(0, 16 * 1024))
    assert_same(ending, lines(80 * 1024, 120 * 1024) + "out of luck\n")
    assert (int(left_out), end) == (64 * MIB, 120 * MIB + len("out of luck\n"))

    note = NOTE.search(whole)[0]
    assert read(job, "tail=2") == (lines(120 * 1024 - 1, 120 * 1024) + "out of luck\n", end)
    assert read(job, f"offset={100 * MIB}&limit=1") == (lines(100 * 1024, 100 * 1024 + 1), 100 * MIB + 1024)
    assert read(job, f"offset={50 * MIB}&limit=3") == (note + lines(80 * 1024, 80 * 1024 + 1), 80 * MIB + 1024)
    assert read(job, f"offset={end}") == ("", end)
    offset, pieces = 16 * MIB - 1024, []
    for _ in range(4):
        piece, offset = read(job, f"offset={offset}&limit=1")
        pieces.append(piece)
    assert "".join(pieces) == lines(16 * 1024 - 1, 16 * 1024) + note + lines(80 * 1024, 80 * 1024 + 1)


def test_a_follower_gets_each_byte_once_and_is_told_what_it_missed(service):
    source = f"""{PRINTER}
    print_lines(0, 20 * 1024)
    wait_for("go")
    print_lines(20 * 1024, 100 * 1024)
    """
    job = service.submit(command=python(source))
    command, env = [BUILD / "lockstep", "logs", job.id, "--follow"], command_environment(service, LOCKSTEP_TOKEN=TOKEN)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert_same(follower.stdout.read(20 * MIB), lines(0, 20 * 1024))
            follower.send_signal(signal.SIGSTOP)
            (job_folder(job) / "go").touch()
            job.wait()
            follower.send_signal(signal.SIGCONT)
            before, _, after = NOTE.split(follower.stdout.read())
            assert follower.wait(60) == 0
        finally:
            follower.kill()
    assert before == ""
    assert_same(after, lines(64 * 1024, 100 * 1024))


def test_a_log_reads_truly_while_its_parts_come_and_go(service):
    job = service.submit(command=python(f"{PRINTER}\n    print_lines(0, 10**9)"))

    def has_grown_far():
        text, end = read(job, "tail=200")
        first = (end - len(text)) // 1024
        assert_same(text, lines(first, first + 200)[: len(text)])
        return end > 300 * MIB

    eventually(has_grown_far, "the log to grow", 200)
    job.post("cancel")


def test_a_program_prints_on_while_the_server_is_stopped(service):
    source = f"""{PRINTER}
    lockstep.report(step=1)
    wait_for("go")
    if os.fork() == 0:
        while True:
            lockstep.report("alive", padding="." * 1000)
    print_lines(0, 40 * 1024)
    (FOLDER / "printed").touch()
    """
    job = service.submit(command=python(source))
    job.pids_at(1)
    service.process.send_signal(signal.SIGSTOP)
    try:
        (job_folder(job) / "go").touch()
        eventually((job_folder(job) / "printed").exists, "the program to print")
    finally:
        service.process.send_signal(signal.SIGCONT)
    job.wait()
    assert_same(log_of(job, 0), lines(0, 40 * 1024))


def test_writing_to_dev_stderr_adds_to_the_log(service):
    job = service.run(command=["sh", "-c", "echo first; echo second >/dev/stderr; echo third"])
    assert log_of(job, 0) == "first\nsecond\nthird\n"


def test_a_log_of_an_earlier_release_goes_on_from_its_end(service):
    job = service.submit(command=["sh", "-c", 'echo "attempt $LOCKSTEP_ATTEMPT"; exit 1'])
    job.failure()
    os.truncate(job_folder(job).with_name("logs") / "rank-0.log", 100 * MIB)
    job.post("resume")
    assert job.failure()["log_tail"] == "attempt 2\n"
    assert read(job, "limit=1") == ("attempt 1\n", 10)
    assert read(job, f"offset={100 * MIB - 1}") == ("\0attempt 2\n", 100 * MIB + 10)


def test_the_log_of_a_built_in_worker_has_the_same_bound(launch, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in ("lockstep", "lockstep-prepare"):
        shutil.copy(BUILD / name, programs)
    write_script(programs / "lockstep-worker-cpu", f"yes | head -c {3 * MIB}; echo last words; exit 1")
    service = launch(program=programs / "lockstep")
    job = service.submit(**tiny_spec(service), max_restarts=0)
    assert job.failure()["log_tail"].endswith("y\nlast words\n")
    for part, size in ("", 16), (".1", 16), (".2", 16), (".3", 15):  # as if it had printed for long
        with (job_folder(job).with_name("logs") / f"rank-0.log{part}").open("ab") as file:
            file.truncate(size * MIB)
    job.post("resume")
    assert job.failure()["log_tail"].endswith("y\nlast words\n")
    assert bytes_of_logs(job) <= 64 * MIB
    assert NOTE.search(log_of(job, 0))[1] == str(16 * MIB)


def on_small_disk(launch, tmp_path, size):
    data = tmp_path / "service-0" / "data"
    data.mkdir(parents=True)
    tmpfs = ["-t", "tmpfs", "-o", f"size={size}", "none", data]
    program = with_private_mount(BUILD / "lockstep", tmpfs, tmp_path / "cramped-lockstep")
    return allow_commands(launch, "--max-cpu-jobs", "2", program=program)


def test_a_program_that_prints_without_end_leaves_room_for_its_neighbour(launch, tmp_path):
    service = on_small_disk(launch, tmp_path, "100m")
    talker = service.submit(command=["yes"])
    talker.when(lambda _: read(talker, "tail=0")[1] > 200 * MIB, "it to print more than the disk holds")
    service.run(**tiny_spec(service, args={"max_steps": 3}))
    assert talker.post("cancel")["state"] == "cancelled"


def test_a_program_outlives_a_full_disk_and_its_log_tells_of_the_loss(launch, tmp_path):
    service = on_small_disk(launch, tmp_path, "48m")
    source = f"""{PRINTER}
    with open(FOLDER / "filler", "wb", buffering=0) as filler:
        try:
            while filler.write(bytes(4096)):
                pass
        except OSError:
            print_lines(0, 8 * 1024)
    (FOLDER / "filler").unlink()
    print("the end")
    """
    log = log_of(service.run(command=python(source)), 0)
    assert NOTE.search(log) and log.endswith("the end\n")
    assert len(NOTE.sub("", log)) + sum(map(int, NOTE.findall(log))) == 8 * MIB + len("the end\n")


def test_endless_notices_and_evaluations_are_thinned_and_the_last_is_kept(service):
    source = """
        for number in range(5000):
            lockstep.report("notice", message=f"{number:4000}")
            lockstep.report("plan", effective_batch_size=1 + number)
            lockstep.report("evaluation", step=number, metrics={"text": "." * 8000})
        lockstep.report("notice", message="the last")
        lockstep.report(step=1)
    """
    job = service.run(command=python(source))
    notices, evaluations = job.events("notice"), job.records("evaluations")
    assert 900 < len(notices) < 1200 and len(job.events("effective_batch_changed")) < 1200
    assert 2000 < len(evaluations) < 2200
    assert notices[-1]["message"] == "the last"
    shown = job.show()
    assert shown["last_evaluation"] == evaluations[-1] and evaluations[-1]["step"] == 4999
    assert [re.search(r"limit of (\d+) MiB", warning)[1] for warning in shown["warnings"]] == ["4", "16"]
    assert job.column("step") == [1]


def test_a_cancel_keeps_the_newest_of_what_is_thinned(service):
    source = """
        for number in range(1500):
            lockstep.report("notice", message=f"{number:4000}")
        lockstep.report(step=1)
        time.sleep(600)
    """
    job = service.submit(command=python(source))
    job.pids_at(1)
    job.post("cancel")
    assert int(job.events("notice")[-1]["message"]) == 1499


@pytest.mark.slow
def test_endless_steps_are_thinned_and_their_totals_are_exact_or_null(service, tmp_path):
    steps, script = 400_000, tmp_path / "script"
    report = """yes '{"type": "step", "examples": 3, "loss": 0.5}'"""
    script.write_text(f"{report} | head -n {steps} >$LOCKSTEP_REPORT; exit 1")
    job = service.submit(command=["sh", str(script)])
    shown = job.wait("failed", seconds=280)
    assert (shown["progress"]["step"], shown["progress"]["examples_seen"]) == (steps, 3 * steps)
    (warning,) = shown["warnings"]
    assert "more steps than the limit of 128 MiB" in warning
    early = service.get(f"{job.path}/metrics", after_step=299_000)["data"]
    assert [record["step"] for record in early] == list(range(299_001, 300_001))
    late = service.get(f"{job.path}/metrics", after_step=steps - 10_000, limit=10_000)["data"]
    assert len(late) < 5000 and late[-1]["step"] == steps
    assert all(record["examples_seen"] == 3 * record["step"] for record in late)

    def total_after_going_back_to(step):
        script.write_text(f"""echo '{{"type": "step", "step": {step + 1}, "examples": 3}}' >$LOCKSTEP_REPORT; exit 1""")
        job.post("resume")
        return job.wait("failed")["progress"]["examples_seen"]

    left_out = max(set(range(steps - 9000, steps)) - {record["step"] for record in late})
    assert [total_after_going_back_to(step) for step in (left_out, left_out + 1, 300_000)] == [None, None, 900_003]
    assert "totals are null" in job.show()["warnings"][1]
