"""What the supervisor makes of each thing that children may say or do. The tests play the children."""

import json
import signal
import time
from pathlib import Path

import pytest

from support.puppets import await_end, finish
from support.service import eventually, is_running


def reach(job, step):
    return job.when(lambda job: job["progress"]["step"] == step, f"step {step}")


def while_doing(action, job, state):
    return job.when(lambda job: action() or job["state"] == state, f"the state {state}")


def test_ranks_are_told_their_places_and_each_others_news(theatre):
    stage = theatre(gpus=3)
    job = stage.submit(devices=[0, 2])
    first, second = ranks = stage.ranks(job, 2)
    assert [(rank.start["gpu"], rank.start["peer_to_peer"]) for rank in ranks] == [(0, True), (2, True)]
    assert first.start["threads"] == max(1, stage.devices()["cpu"]["cores"] // 2)
    first.send("rendezvous", text="address")
    assert [rank.expect("rendezvous")["text"] for rank in ranks] == ["address"] * 2
    first.pulse("saving", advance=True, progress={"done": 3, "total": 9, "unit": "bytes"})
    second.pulse("reduce", waiting=True, collective={"sequence": 4, "operation": "barrier", "bytes": 0, "history": 1})
    second.expect("advancing")
    shown = job.when(lambda job: job["phase"] == "saving" and job["ranks"][1]["waiting"], "the pulses")
    assert shown["phase_progress"] == {"done": 3, "total": 9, "unit": "bytes"}
    expected = {"pid": second.pid, "host": "puppet", "device": "cuda:2", "phase": "reduce", "waiting_for": [0]}
    assert shown["ranks"][1].items() >= expected.items()
    assert shown["ranks"][1]["collective"] == {"sequence": 4, "operation": "barrier", "bytes": 0}
    assert finish(job, ranks)["ranks"] == []


def test_a_rank_that_ends_between_two_pulses_after_a_slow_start_leaves_no_stall(theatre):
    stage = theatre(gpus=2)
    job = stage.submit(workers=2, device="cuda", stall_timeout_seconds=2, max_restarts=0)
    first, slow = stage.ranks(job, 2)

    def idle_ranks():
        first.pulse("testing", waiting=True)
        slow.pulse("connecting", waiting=True)
        return job.show()["ranks"]

    eventually(lambda: (ranks := idle_ranks()) and all(rank["idle_seconds"] > 2 for rank in ranks), "a slow start")
    slow.end()
    await_end([slow.pid])
    first.end()
    assert job.wait()["attempt"] == 1


def test_slow_preparation_is_no_stall_until_it_stops_advancing(theatre):
    stage = theatre(real=())
    job = stage.submit(stall_timeout_seconds=2, max_restarts=0)
    preparer = stage.child()
    for done in range(50):
        preparer.pulse("tokenizing", advance=True, progress={"done": done, "total": 50, "unit": "bytes"})
        time.sleep(0.08)
    shown = job.show()
    assert (shown["state"], shown["phase"], shown["phase_progress"]["total"]) == ("preparing", "tokenizing", 50)
    error = while_doing(lambda: preparer.pulse("tokenizing"), job, "failed")["error"]
    assert (error["code"], error["phase"]) == ("worker_stalled", "tokenizing") and "rank" not in error
    assert job.post("resume")["state"] == "preparing"
    preparer = stage.child()
    preparer.send("plan", plan={"total_steps": 1})
    preparer.end()
    assert finish(job, stage.ranks(job))["error"] is None


def test_a_rank_that_pulses_without_working_is_named(theatre):
    stage = theatre()
    job = stage.submit(workers=3, stall_timeout_seconds=2, max_restarts=0)
    ranks = stage.ranks(job, 3)

    def pulse():
        for rank in ranks:
            rank.pulse("evaluating", step=7, waiting=rank is not ranks[2])

    error = while_doing(pulse, job, "failed")["error"]
    assert (error["code"], error["rank"], error["phase"], error["step"]) == ("worker_stalled", 2, "evaluating", 7)


def test_different_collectives_fail_at_once(theatre):
    stage = theatre()
    job = stage.submit(workers=2, stall_timeout_seconds=1000)
    for rank, size in zip(stage.ranks(job, 2), (12, 68), strict=True):
        rank.pulse(waiting=True, collective={"sequence": 3, "operation": "all_gather", "bytes": size, "history": size})
    error = job.failure()
    assert error["code"] == "collective_mismatch" and job.show()["attempt"] == 1
    assert "rank 1 entered all_gather of 68 bytes but rank 0 entered all_gather of 12" in error["message"]


def test_restarts_are_counted_only_while_they_get_no_further(theatre):
    stage = theatre()
    job = stage.submit(max_restarts=1)
    for attempt, furthest in enumerate((2, 3, 4, 4)):
        [rank] = stage.ranks(job)
        rank.steps(1, furthest)
        rank.exit(3, log=f"{'noise ' * 500}\nlast words of attempt {attempt + 1}\n")
    error = job.failure()
    assert (error["code"], error["exit_status"], error["step"]) == ("worker_died", 3, 4)
    assert error["log_tail"] == "last words of attempt 4\n"
    assert [len(job.events(type)) for type in ("worker_died", "restarted")] == [4, 3]


@pytest.mark.parametrize("first_word", ["collective_failed", "done"])
def test_the_root_cause_is_reported_and_not_retried(theatre, first_word):
    stage = theatre()
    job = stage.submit(workers=2)
    first, second = stage.ranks(job, 2)
    first.send("done" if first_word == "done" else "error", code=first_word, message="a peer left")
    second.end("error", code="non_finite_loss", message="the loss is NaN", phase="forward", step=3)
    error = job.failure()
    assert (error["code"], error["rank"], error["step"], job.show()["attempt"]) == ("non_finite_loss", 1, 3, 1)


def test_a_death_after_rank_0_is_done_does_no_harm(theatre):
    stage = theatre()
    job = stage.submit(workers=3)
    ranks = stage.ranks(job, 3)
    ranks[0].end()
    ranks[1].exit(1)
    assert job.wait()["attempt"] == 1 and not is_running(ranks[2].pid)


def test_failed_peer_to_peer_falls_back_once_for_free_until_a_resume(theatre):
    stage = theatre(gpus=2)
    job = stage.submit(max_restarts=0)
    for rank in stage.ranks(job, 2, resumed=None):
        rank.end("error", code="peer_to_peer_failed", message="wrong bytes from GPU 1")
    ranks = stage.ranks(job, 2, resumed=None)
    [event] = job.events("peer_to_peer_disabled")
    assert "wrong bytes from GPU 1" in event["message"]
    assert [rank.start["peer_to_peer"] for rank in ranks] == [False, False]
    ranks[0].end("error", code="peer_to_peer_failed", message="again")
    assert job.failure()["message"] == "again"
    job.post("resume")
    assert [rank.start["peer_to_peer"] for rank in stage.ranks(job, 2, resumed=None)] == [True, True]


def test_a_silent_rank_gets_no_more_time_for_starting_its_gpu(theatre):
    stage = theatre(gpus=2)
    job = stage.submit(max_restarts=0, stall_timeout_seconds=2)
    talker, silent = stage.ranks(job, 2, resumed=None)
    silent.pulse("connecting")
    error = eventually(lambda: talker.pulse("connecting") or job.show()["error"], "the stall")
    assert (error["code"], error["rank"], job.events("peer_to_peer_disabled")) == ("worker_stalled", 1, [])
    assert "stopped answering and made no progress for 2 s" in error["message"]


def test_going_back_drops_what_came_after_the_checkpoint(theatre):
    stage = theatre()
    job = stage.submit()
    [rank] = stage.ranks(job)
    rank.send("execution", execution={"micro_batch_size": 3, "micro_batch_tokens": 96})
    for step in (2, 4):
        rank.steps(step - 1, step)
        rank.send("evaluation", record={"step": step, "loss": 1 / step}, best=True)
        rank.save(step, best_step=step)
    rank.steps(5, 5)
    reach(job, 5)
    last_id = job.records("metrics")[-1]["id"]
    rank.exit(1)

    [rank] = stage.ranks(job, resumed=None)
    assert [offer["step"] for offer in rank.start["checkpoints"]] == [4, 2]
    assert rank.start["last_execution"].items() >= {"micro_batch_size": 3, "micro_batch_tokens": 96}.items()
    rank.send("resumed", step=2)
    shown = reach(job, 2)
    assert (shown["progress"]["examples_seen"], shown["last_evaluation"]["step"], shown["best_evaluation"]["step"]) == (
        16,
        2,
        2,
    )
    assert job.column("step") == [1, 2] and [record["step"] for record in job.records("evaluations")] == [2]
    assert [(saved["step"], saved["best"]) for saved in job.records("checkpoints")] == [(2, True)]
    assert [event["data"]["step"] for event in job.events("restarted")] == [2]
    assert "step 4 is damaged" in job.events("notice")[-1]["message"]
    rank.steps(3, 3)
    reach(job, 3)
    news = stage.service.get(f"{job.path}/metrics", after=last_id)["data"]
    assert [(record["step"], record["attempt"]) for record in news] == [(3, 2)]

    job.post("cancel")
    job.post("resume", workers=2)
    assert "last_execution" not in stage.ranks(job, 2)[0].start


@pytest.mark.parametrize(("first", "second"), [("fp32", "bf16"), ("bf16", "fp32")])
def test_every_attempt_is_told_the_precision_that_the_job_began_in(theatre, first, second):
    stage = theatre()
    job = stage.submit()

    def attempt(precision):
        [rank] = stage.ranks(job)
        rank.send("execution", execution={"device": "cpu", "workers": 1, "precision": precision})
        eventually(lambda: (job.show()["execution"] or {}).get("precision") == precision, "the precision")
        job.post("cancel")
        job.post("resume")
        return rank.start.get("earlier_precision")

    assert [attempt(precision) for precision in (first, second, first)] == [None, first, first]


@pytest.mark.parametrize(
    "line",
    [
        b"not json",
        b'{"type": "metrics", "record": {"step": 9}}',
        b'{"type": "checkpoint", "step": 9}',
        b'{"type": "paused"}',
    ],
    ids=["garbage", "skipped-step", "early-checkpoint", "unasked-pause"],
)
def test_a_broken_report_fails_only_its_job(theatre, line):
    stage = theatre()
    job = stage.submit()
    stage.ranks(job)[0].write(line + b"\n")
    assert "broke the protocol" in job.failure()["message"]
    assert not job.records("metrics") and not job.records("checkpoints")


def test_events_cannot_pose_as_other_records(theatre):
    stage = theatre()
    job = stage.submit()
    [rank] = stage.ranks(job)
    for type in ("warning", "warning", "state", "x\ndata: y", "sample"):
        rank.send("event", event=type, message="hello")
    rank.send("unknown")
    assert finish(job, [rank])["warnings"].count("hello") == 1
    assert [event["type"] for event in job.records("events") if event["message"] == "hello"] == ["notice"] * 3 + [
        "sample"
    ]


def test_a_burst_of_steps_is_stored_whole_and_in_order(theatre):
    stage = theatre()
    job = stage.submit()
    [rank] = stage.ranks(job)
    rank.steps(1, 5000)
    finish(job, [rank])
    lines = map(json.loads, stage.service.request("GET", f"{job.path}/stream?format=ndjson").body.splitlines())
    assert [line["step"] for line in lines if line["type"] == "metrics"] == list(range(1, 5001))


@pytest.mark.parametrize(("action", "state"), [("cancel", "cancelled"), ("pause", "paused")])
def test_a_job_can_be_stopped_and_resumed_before_it_trains(theatre, action, state):
    stage = theatre(real=())
    job = stage.submit()

    def stop_and_resume(child, resumed_state):
        assert job.post(action)["state"] == state
        await_end([child.pid])
        assert job.post("resume")["state"] in resumed_state

    stop_and_resume(stage.child(), {"preparing"})
    preparer = stage.child()
    preparer.send("plan", plan={"total_steps": 1})
    preparer.end()
    stop_and_resume(stage.ranks(job, resumed=None)[0], {"queued", "running"})
    finish(job, stage.ranks(job))
    assert len(job.events("plan")) == 1 and not job.events("restarted")
    for verb in ("cancel", "pause", "resume"):
        stage.service.expect(409, "POST", f"{job.path}/{verb}")


@pytest.mark.parametrize("victim", ["rank", "server"])
def test_a_pause_holds_although_its_save_is_cut_short(theatre, victim):
    stage = theatre()
    job = stage.submit()
    [rank] = stage.ranks(job)
    rank.steps(1, 2)
    reach(job, 2)
    assert job.post("pause")["pausing"]
    rank.expect("pause")
    stage.service.expect(409, "DELETE", job.path)
    if victim == "rank":
        rank.exit(1)
    else:
        stage.service.stop(signal.SIGKILL)
        stage.service.start()
    assert not job.wait("paused")["pausing"]


def test_cancel_needs_nothing_from_the_ranks_in_any_phase(theatre):
    stage = theatre()
    job = stage.submit(workers=2)
    for phase in ("loading", "connecting", "reduce", "evaluating", "saving"):
        ranks = stage.ranks(job, 2, resumed=None if phase in ("loading", "connecting") else 0)
        ranks[0].pulse(phase)
        job.when(lambda job, phase=phase: job["phase"] == phase, phase)
        assert job.post("cancel")["state"] == "cancelled"
        await_end([rank.pid for rank in ranks])
        job.post("resume")


def test_a_stall_during_shutdown_ends_it_and_costs_the_job_nothing(theatre):
    stage = theatre()
    job = stage.submit(stall_timeout_seconds=2, max_restarts=0)
    [rank] = stage.ranks(job)
    rank.steps(1, 1)
    reach(job, 1)
    stage.service.process.terminate()
    rank.expect("pause")
    assert stage.service.await_exit(0) == 0
    stage.service.start()
    assert finish(job, stage.ranks(job))["attempt"] == 2
    assert [len(job.events(type)) for type in ("worker_stalled", "restarted")] == [1, 1]


def saved_steps(job, rank):
    """The steps that are listed, and those that are on disk."""
    folders = (Path(rank.start["job_folder"]) / "checkpoints").iterdir()
    return [saved["step"] for saved in job.records("checkpoints")], sorted(int(path.name[5:]) for path in folders)


@pytest.mark.parametrize("limit", [1, 2])
def test_the_latest_and_the_best_are_never_pruned(theatre, limit):
    stage = theatre()
    for steps in (5, 1):  # the second job has the same name and lower steps
        job = stage.submit(name="twin", args={"save_total_limit": limit})
        [rank] = stage.ranks(job)
        for step in range(1, steps + 1):
            rank.steps(step, step)
            rank.save(step, best_step=min(step, 2))
        finish(job, [rank])
        if steps == 5:
            first = job, rank
    assert saved_steps(*first) == ([2, 5], [2, 5]) and saved_steps(job, rank) == ([1], [1])
    assert [saved["best"] for saved in first[0].records("checkpoints")] == [True, False]
    assert len(first[0].events("checkpoint")) == 5


def test_one_recovery_checkpoint_is_kept_until_success(theatre):
    stage = theatre()
    job = stage.submit()
    [rank] = stage.ranks(job)
    for step, kinds in enumerate(([True], [False, True], [True], [True]), 1):
        rank.steps(step, step)
        for again, recovery in enumerate(kinds):
            rank.save(step, again, recovery=recovery)
    eventually(lambda: saved_steps(job, rank) == ([2, 4], [2, 4]), "older recovery checkpoints to go")
    (Path(rank.start["job_folder"]) / "checkpoints" / "step-5").mkdir()  # never reported
    finish(job, [rank])
    eventually(lambda: saved_steps(job, rank) == ([2], [2]), "the rest to go")
    eventually(lambda: not any((stage.service.data / "trash").iterdir()), "the trash to be emptied")


def test_what_another_job_has_yet_to_read_is_kept(theatre):
    stage = theatre(real=())
    job = stage.submit(args={"save_total_limit": 1})
    preparer = stage.child()
    preparer.send("plan", plan={})
    preparer.end()
    [rank] = stage.ranks(job)
    rank.steps(1, 1)
    rank.save(1)
    eventually(lambda: job.records("checkpoints"), "the checkpoint")
    for model, cause in ((job.id, "no artifacts"), (f"{job.id}@2", "no checkpoint"), ("job-0123456789ab", "no job")):
        error = stage.service.expect(422, "POST", "/v1/jobs", {"model": model, "train_dataset": "a.txt"})["error"]
        assert error["param"] == "model" and cause in error["message"]
    heir = stage.submit(model=f"{job.id}@1")
    reference = stage.child().start["references"][f"{job.id}@1"]
    assert reference["weights_folder"] == job.records("checkpoints")[0]["path"]
    rank.steps(2, 2)
    rank.save(2)
    finish(job, [rank])
    assert saved_steps(job, rank) == ([1, 2], [1, 2])
    assert heir.id in stage.service.expect(409, "DELETE", job.path)["error"]["message"]
    heir.post("cancel")
    stage.service.expect(200, "DELETE", job.path)
    assert not Path(rank.start["job_folder"]).exists()


def test_an_export_survives_the_server_and_reports_its_end(theatre):
    stage = theatre()
    job = stage.submit()
    [rank] = stage.ranks(job)
    for step in (1, 2):
        rank.steps(step, step)
        rank.save(step)
    eventually(lambda: len(job.records("checkpoints")) == 2, "the checkpoints")
    stage.service.expect(409, "POST", f"{job.path}/export", {"step": 1})
    job.post("cancel")
    stage.service.expect(404, "POST", f"{job.path}/export", {"step": 3})

    job.post("export", step=1)
    stage.child().end("error", code="bad_checkpoint", message="a checksum differs")
    [event] = eventually(lambda: job.events("export"), "the export to fail")
    assert event["data"]["error"]["code"] == "bad_checkpoint" and job.show()["artifacts_path"] is None

    job.post("export", step=1)
    stage.child()
    stage.service.expect(409, "POST", f"{job.path}/resume")
    stage.service.stop(signal.SIGKILL)
    stage.service.start()
    exporter = stage.child()
    assert (exporter.start["task"], [offer["step"] for offer in exporter.start["checkpoints"]]) == ("export", [1])
    exporter.end()
    eventually(lambda: job.show()["artifacts_path"], "the artifacts")
    made = {"step": 1, "merge": False, "dtype": "fp32", "gguf": None, "error": None}
    assert job.show()["state"] == "cancelled" and job.events("export")[-1]["data"] == made
