"""Jobs that run the user's own program."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.commands import SPRAWL, TOKEN, allow_commands, job_folder, log_of, python, sprawling_pids
from support.service import BUILD, eventually, is_running


@pytest.fixture
def service(launch):
    return allow_commands(launch)


def test_commands_need_the_flag_and_a_token(launch, tmp_path):
    refusal = launch().expect(403, "POST", "/v1/jobs", {"command": ["true"]})["error"]
    assert refusal["param"] == "command" and "--allow-commands" in refusal["message"]
    command = [BUILD / "lockstep", "serve", "--port", "0", "--allow-commands"]
    server = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert server.returncode == 2 and "--token" in server.stderr


def test_a_waiting_command_does_not_run_once_the_flag_is_gone(service):
    job = service.submit(command=["sleep", "600"])
    job.wait("running")
    service.stop()
    service.flags = ("--token", TOKEN)
    service.start()
    assert job.failure()["param"] == "command"
    service.expect(403, "POST", f"{job.path}/resume", {})


def test_bad_specs_name_their_field(service):
    for fields, param in [
        ({"command": "python train.py"}, "command"),
        ({"command": []}, "command"),
        ({"command": ["echo", 1]}, "command"),
        ({"env": {"A": 1}}, "env.A"),
        ({"env": {"A=B": "c"}}, "env.A=B"),
        ({"model": "gpt2"}, "model"),
        ({"gpus_per_worker": 2, "device": "cpu"}, "gpus_per_worker"),
        ({"nodes": 2}, "nodes"),
        ({"command": None, "model": "gpt2", "train_dataset": "rows.txt", "cwd": "."}, "cwd"),
    ]:
        assert service.expect(422, "POST", "/v1/jobs", {"command": ["true"], **fields})["error"]["param"] == param


def test_a_missing_program_or_folder_is_named_and_not_retried(service):
    for fields, param in ({"command": ["no-such-thing"]}, "command"), ({"cwd": "no-such-thing"}, "cwd"):
        job = service.submit(**{"command": ["true"], "max_restarts": 2, **fields})
        error = job.failure()
        assert error["param"] == param and "no-such-thing" in error["message"]
        assert job.show()["attempt"] == 1


def test_ranks_get_torchruns_environment_and_their_words_as_given(service):
    service.write("work/here", "")
    words = ["$HOME; echo *", "", "two words"]
    source = "print(json.dumps([dict(os.environ), sys.argv[1:], os.listdir()])); (FOLDER / f'from-{RANK}').touch()"
    job = service.run(command=[*python(source), *words], workers=3, cwd="work", env={"OWN": "é x"})
    seen = [json.loads(log_of(job, rank)) for rank in range(3)]
    for rank, (env, arguments, files) in enumerate(seen):
        assert (arguments, files) == (words, ["here"])
        places = [env[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "OWN")]
        assert places == [str(rank), str(rank), "3", "3", "127.0.0.1", "é x"]
        assert env["MASTER_PORT"] == seen[0][0]["MASTER_PORT"] != "0"
        assert TOKEN not in json.dumps(env)
    shown = job.show()
    assert (shown["kind"], shown["plan"], shown["spec"]["max_restarts"]) == ("command", None, 0)
    assert {name for name, value in shown["progress"].items() if value is not None} == {"step", "eta_seconds"}
    assert [entry["name"] for entry in service.get(f"{job.path}/artifacts")["data"]] == ["from-0", "from-1", "from-2"]


def test_the_server_sums_the_ranks_counts(service):
    source = """
        lockstep.report("plan", num_examples=8, total_steps=3)
        for step in 1, 2, 3:
            counts = {"examples": 1 + RANK, "tokens": 2**32 + RANK}
            lockstep.report(step=step, epoch=step / 3, loss=4.0 - 3 * RANK, weight=1 + 8 * RANK, **counts)
        if RANK == 0:
            lockstep.report("evaluation", step=3, loss=0.5, metrics={"wer": 0.25})
    """
    job = service.run(command=python(source), workers=2)
    assert job.column("loss") == pytest.approx([1.3] * 3)
    assert job.column("examples_seen") == [3, 6, 9]
    assert job.column("batch_tokens") == [2**33 + 1] * 3
    assert job.column("batch_target_tokens") == [None] * 3
    progress = job.show()["progress"]
    assert [progress[name] for name in ("num_examples", "total_steps", "effective_batch_size")] == [8, 3, 3]
    assert [event["data"] for event in job.events("notice")] == [{"num_examples": 8, "duplicated": 1}]
    assert [(record["loss"], record["metrics"]) for record in job.records("evaluations")] == [(0.5, {"wer": 0.25})]


@pytest.mark.parametrize(
    ("epochs", "duplicated"),
    [
        ([0, 0, 1, 1, 2, 2], []),  # the index of a `for epoch in range(3)`
        ([0.5, 0.5, 1], []),  # training started over, as with auto_find_batch_size
        ([1.5, 0.25, 0.5, 1], [4]),
    ],
)
def test_only_a_whole_epoch_is_searched_for_duplicated_rows(service, epochs, duplicated):
    source = f"""
        lockstep.report("plan", num_examples=8)
        for epoch in {epochs}:
            lockstep.report(epoch=epoch, examples=4)
    """
    job = service.run(command=python(source))
    assert [event["data"]["duplicated"] for event in job.events("notice")] == duplicated


def test_any_language_can_report_and_bad_lines_do_no_harm(service):
    lines = ['{"type": "step", "examples": 2}', "not json", "[]", '{"type": "done"}', '{"type": "step", "loss": "nan"}']
    script = 'printf "%s\\n" "$@" > "$LOCKSTEP_REPORT"; head -c 99999 /dev/zero > "$LOCKSTEP_REPORT"'
    job = service.run(command=["sh", "-c", script, "sh", *lines])
    assert job.column("examples_seen") == [2, 2]
    (warning,) = job.show()["warnings"]
    assert "not json" in warning
    assert any("step 2 is not finite" in event["message"] for event in job.events("notice"))


def test_processes_under_a_programs_own_launcher_are_summed_too(service):
    inner = "import lockstep; lockstep.report(step=1, examples=5, reporters=3)"
    job = service.run(command=python(f"for _ in range(3): subprocess.run([sys.executable, '-c', {inner!r}])"))
    assert job.column("batch_examples") == [15]


def test_a_changed_batch_is_an_event_and_a_short_step_is_not(service):
    job = service.run(command=python("for size in 8, 8, 3, 8, 4, 4, 4, 4: lockstep.report(examples=size)"))
    assert [event["data"] for event in job.events("effective_batch_changed")] == [{"from": 8, "to": 4}]
    assert job.show()["progress"]["effective_batch_size"] == 4


def test_a_restart_keeps_the_folder_and_counts_each_step_once(service):
    source = """
        saved = FOLDER / "saved"
        for step in range(3 if saved.exists() else 1, 7):
            lockstep.report(step=step, examples=10)
            if step == 4 and not saved.exists():
                saved.touch()
                sys.exit(3)
    """
    job = service.run(command=python(source), max_restarts=1)
    assert job.column("examples_seen") == [10, 20, 30, 40, 50, 60]
    assert job.column("attempt") == [1, 1, 2, 2, 2, 2]
    assert [event["data"]["exit_status"] for event in job.events("worker_died")] == [3]
    assert [event["data"] for event in job.events("restarted")] == [{"step": 2, "reached_step": 4}]


def test_the_rank_that_failed_first_is_blamed_though_another_exits_sooner(service):
    source = """
        if RANK == 1:
            import atexit
            atexit.register(lambda: ((FOLDER / "failed").touch(), time.sleep(0.3)))
            raise ValueError("a bad row")
        while not (FOLDER / "failed").exists():
            time.sleep(0.05)
        time.sleep(0.1)
        os._exit(9)
    """
    error = service.submit(command=python(source), workers=2).failure()
    assert (error["code"], error["rank"], error["exit_status"]) == ("worker_died", 1, 1)
    assert "ValueError: a bad row" in error["message"] and "Traceback" in error["log_tail"]


def test_an_error_that_a_rank_outlived_is_not_blamed_later(service):
    source = """
        subprocess.run([sys.executable, "-c", "import an_optional_package"])
        lockstep.report(step=1)
        raise ValueError("a bad row")
    """
    assert "ValueError: a bad row" in service.submit(command=python(source)).failure()["message"]


def test_a_stalled_rank_is_named_with_its_stack(service):
    source = """
        def read_from_a_dead_disk():
            time.sleep(600)
        lockstep.report(step=1)
        if RANK == 1:
            read_from_a_dead_disk()
        lockstep.report("phase", phase="gathering", waiting=True)
        while True:
            print("still waiting")
            time.sleep(0.1)
    """
    error = service.submit(command=python(source), workers=3, stall_timeout_seconds=3).failure()
    assert (error["code"], error["rank"], error["step"]) == ("worker_stalled", 1, 1)
    assert "read_from_a_dead_disk" in error["stack"] and "2 others waited" in error["message"]


@pytest.mark.slow
def test_what_becomes_of_a_quiet_program_depends_on_whether_it_reports(launch):
    """The jobs share one wait for the default limit."""
    service = allow_commands(launch, "--max-cpu-jobs", "5")
    script = '[ $RANK = 0 ] && echo "$0" >$LOCKSTEP_REPORT; sleep 600'
    reporting = service.submit(command=["sh", "-c", script, '{"type": "step", "examples": 7}'], workers=2)
    patient = service.submit(command=["sh", "-c", script, '{"type": "phase", "patience_seconds": 600}'])
    free = service.submit(command=["sleep", "600"])
    limited = service.submit(command=["sleep", "600"], stall_timeout_seconds=2)
    talkative = service.submit(command=["sh", "-c", "while echo; do sleep 0.2; done"], stall_timeout_seconds=5)
    assert limited.failure()["code"] == "worker_stalled"
    assert reporting.failure()["code"] == "worker_stalled"
    assert reporting.column("batch_examples") == [7]
    eventually(lambda: free.events("worker_quiet") and patient.events("worker_quiet"), "the warnings")
    assert [job.show()["state"] for job in (free, patient, talkative)] == ["running"] * 3


@pytest.mark.parametrize("end", ["cancel", "pause", "kill the server", "kill a rank"])
def test_the_whole_process_tree_ends(service, end):
    job = service.submit(command=python(SPRAWL), workers=2)
    pids = sprawling_pids(job)
    assert all(map(is_running, pids))
    if end == "kill the server":
        service.stop(signal.SIGKILL)
    elif end == "kill a rank":
        os.kill(pids[1], signal.SIGKILL)
        error = job.failure()
        assert (error["rank"], error["signal"]) == (1, signal.SIGKILL)
    else:
        job.post(end)
    eventually(lambda: not any(map(is_running, pids)), "the processes to end")
    assert (job_folder(job) / "stray-0").exists()


def test_trainer_is_hooked_when_it_is_imported_unless_the_job_opts_out(service):
    service.write("transformers/__init__.py", "")
    service.write("transformers/trainer.py", "class Trainer:\n    def __init__(self): pass\n")
    command = python("from transformers.trainer import Trainer; print(hasattr(Trainer.__init__, '__wrapped__'))")
    assert log_of(service.run(command=command), 0) == "True\n"
    assert log_of(service.run(command=command, env={"LOCKSTEP_TRAINER_HOOK": "0"}), 0) == "False\n"


def test_the_installations_own_sitecustomize_still_runs(service):
    service.write("site/sitecustomize.py", "print('customized')")
    job = service.run(command=[sys.executable, "-c", ""], env={"PYTHONPATH": str(service.files / "site")})
    assert log_of(job, 0) == "customized\n"


def test_gpus_are_shared_out_among_the_servers_own(theatre):
    stage = theatre("--allow-commands", "--token", TOKEN, env={"CUDA_VISIBLE_DEVICES": "7,5,3,1"}, gpus="hanging")
    stage.probe_answer.write_text(stage.answer(4))
    stage.set_gpus(4)
    (stage.folder / "lockstep-agent").symlink_to(BUILD / "lockstep-agent")
    service = stage.service
    service.headers["Authorization"] = f"Bearer {TOKEN}"

    def views(ranks, **fields):
        job = service.run(command=["sh", "-c", 'printf "$CUDA_VISIBLE_DEVICES/$LOCAL_RANK"'], **fields)
        return [log_of(job, rank) for rank in range(ranks)]

    assert views(4) == [f"7,5,3,1/{rank}" for rank in range(4)]
    assert views(2, workers=2, gpus_per_worker=2) == ["7,5/0", "3,1/1"]
    assert views(1, devices=[1, 3], gpus_per_worker=2) == ["5,1/"]
    assert views(1, device="cpu") == ["/0"]
    service.expect(422, "POST", "/v1/jobs", {"command": ["true"], "workers": 3, "gpus_per_worker": 2})


def test_trainers_that_did_not_join_each_other_are_summed_and_pointed_out(service):
    source = """
        from unittest.mock import MagicMock, Mock
        sys.modules["transformers"] = Mock(TrainerCallback=object)
        sys.modules["torch"] = Mock(**{"utils.data.DataLoader": list})
        trainer = MagicMock(_train_batch_size=4, training_step=lambda model, inputs: 1.0 + RANK)
        trainer.get_total_train_batch_size.return_value = 4
        lockstep.attach(trainer)
        (hook,) = trainer.add_callback.call_args.args
        args = Mock(world_size=1, gradient_accumulation_steps=1)
        hook.on_train_begin(args, Mock(global_step=0, max_steps=1), None)
        trainer.training_step(None, {})
        hook.on_step_end(args, Mock(global_step=1, epoch=1), Mock(should_log=False))
    """
    job = service.run(command=python(source), workers=2)
    assert job.column("loss") == [1.5]
    (notice,) = job.events("notice")
    assert "use_cpu" in notice["message"]
