"""SIGTERM ends the server cleanly and costs no job its work, whatever each is doing. A pause is as quick."""

import signal

import pytest

from support.api import ENDLESS
from support.commands import allow_commands, python
from support.puppets import finish, held_back
from support.saves import EVERY_STEP, LENGTHS, assert_tidy, folder_of, overfitting_spec, result_of, saved_steps
from support.service import eventually
from support.tiny import assert_same_training, tiny_spec


def test_every_kind_of_job_at_once(launch):
    service = allow_commands(launch, "--max-cpu-jobs", "4")
    training = service.submit(**tiny_spec(service, args=ENDLESS))
    rows = tiny_spec(service, [150] * 20000)["train_dataset"]
    evaluating = service.submit(**tiny_spec(service, args={"do_train": False}, eval_dataset=rows))
    command = service.submit(command=python("lockstep.report(step=1); time.sleep(600)"))
    training.pids_at(1), command.pids_at(1)
    evaluating.when(lambda job: job["phase"] == "evaluating", "the evaluation")
    service.stop()
    service.start()
    assert len(saved_steps(training)) == 1
    for job in training, evaluating, command:
        job.when(lambda job: job["attempt"] == 2 and job["ranks"], "the next attempt")
    assert not training.events("restarted")


def test_a_cancelled_job_whose_worker_lingers(theatre):
    stage = theatre("--max-cpu-jobs", "2")
    cancelled = stage.submit()
    [lingering] = stage.ranks(cancelled)
    other = stage.submit()
    [rank] = stage.ranks(other)
    rank.steps(1, 1)
    other.pids_at(1)
    with held_back(lingering.pid):
        cancelled.post("cancel")
        stage.service.process.terminate()
        rank.expect("pause")
        rank.save(1, recovery=True)
        rank.end("paused")
        stage.service.await_exit(0)
    stage.service.start()
    assert (cancelled.show()["state"], saved_steps(other)) == ("cancelled", [1])
    finish(other, stage.ranks(other, resumed=1))


@pytest.mark.slow
def test_a_job_that_cannot_save_in_time_goes_back(theatre):
    stage = theatre()
    job = stage.submit(stall_timeout_seconds=1000)
    [rank] = stage.ranks(job)
    rank.steps(1, 1)
    rank.save(1)
    rank.steps(2, 2)
    job.pids_at(2)
    stage.service.stop()
    stage.service.start()
    finish(job, stage.ranks(job, resumed=1))
    assert any("could not save in the time" in event["message"] for event in job.events("state"))
    assert [event["data"]["step"] for event in job.events("restarted")] == [1]


def observations(job):
    evaluations = [(result["step"], result["loss"]) for result in job.records("evaluations")]
    return evaluations, [event["data"] for event in job.events("sample")]


def interrupt(job, how):
    """Returns the job as it was left."""
    if how == "pause":
        job.post("pause")
        return job.wait("paused")
    job.service.stop(signal.SIGTERM)
    job.service.start()
    return job.show()


@pytest.mark.parametrize("how", ["pause", "shutdown"])
@pytest.mark.parametrize("step", [0, 3, 9], ids=["first", "middle", "last"])
def test_an_evaluation_is_left_for_after_the_resume(faulty, how, step):
    args = {**EVERY_STEP, "save_strategy": "no", "eval_strategy": "epoch", "eval_on_start": True}
    spec = tiny_spec(faulty, LENGTHS, args={**args, "per_device_eval_batch_size": 1}, workers=2, tokenizer="bytes")
    spec |= {"eval_dataset": spec["train_dataset"], "sample_prompts": ["a"], "sample_max_new_tokens": 3}
    unbroken = faulty.run(**spec, save_predictions=True)
    faulty.arm("slow_loss", rank=1, phase="evaluating", step=step)
    job = faulty.submit(**spec, save_predictions=True)
    job.when(lambda job: faulty.has_struck() and job["progress"]["step"] == step, "the evaluation")
    if interrupt(job, how)["state"] == "paused":
        job.post("resume")
    job.wait()
    assert [event["data"]["step"] for event in job.events("checkpoint")] == [step][: step > 0]
    assert [result["attempt"] for result in job.records("evaluations")] == [1 + (at >= step) for at in (0, 3, 6, 9)]
    assert (observations(job), result_of(job)) == (observations(unbroken), result_of(unbroken))
    assert not job.events("restarted")
    assert_same_training(job, unbroken, 0)
    assert_tidy(folder_of(job))


def test_an_evaluation_can_be_put_off_twice_and_ranks_show_its_step(faulty):
    args = {**EVERY_STEP, "eval_strategy": "epoch", "per_device_eval_batch_size": 1}
    spec = tiny_spec(faulty, LENGTHS, args=args)
    spec["eval_dataset"] = spec["train_dataset"]
    unbroken = faulty.run(**spec)
    faulty.arm("slow_loss", phase="evaluating", step=3)
    job = faulty.submit(**spec)
    for again in True, False:
        job.when(
            lambda job: faulty.has_struck() and [rank["step"] for rank in job["ranks"]] == [3], "the evaluation of 3"
        )
        assert interrupt(job, "pause")["last_evaluation"] is None
        if again:
            faulty.arm("slow_loss", phase="evaluating", step=3)
        job.post("resume")
    job.wait()
    assert observations(job) == observations(unbroken)


def test_samples_are_left_for_after_the_resume(faulty):
    args = {**EVERY_STEP, "eval_strategy": "epoch"}
    spec = tiny_spec(faulty, LENGTHS, args=args, workers=2, tokenizer="bytes", sample_prompts=["a"])
    spec |= {"eval_dataset": spec["train_dataset"], "sample_max_new_tokens": 3}
    unbroken = faulty.run(**spec)
    faulty.arm("slow_loss", phase="sampling", step=6)
    job = faulty.submit(**spec)
    job.when(lambda job: faulty.has_struck(), "the samples")
    assert interrupt(job, "pause")["last_evaluation"]["step"] == 6
    assert [event["data"]["step"] for event in job.events("sample")] == [0, 3]
    job.post("resume")
    job.wait()
    assert observations(job) == observations(unbroken)


@pytest.mark.parametrize("crashes", [False, True], ids=["once", "and-again"])
def test_a_step_that_was_saved_before_its_evaluation_can_still_be_the_best(faulty, crashes):
    spec = overfitting_spec(faulty)
    spec["eval_dataset"] = faulty.write("twice.jsonl", [{"input_ids": [1] * 8 + [3] * 3}] * 2)
    spec["args"]["per_device_eval_batch_size"] = 1
    unbroken = faulty.run(**spec)
    best = unbroken.show()["artifacts_step"]
    faulty.arm("slow_loss", phase="evaluating", step=best)
    job = faulty.submit(**spec)
    job.when(lambda job: faulty.has_struck(), "the best evaluation")
    assert interrupt(job, "pause")["last_evaluation"] is None or job.show()["last_evaluation"]["step"] < best
    if crashes:
        faulty.arm("nan_loss", step=best + 1)
        job.post("resume")
        job.failure()
    job.post("resume")
    shown = job.wait()
    assert (shown["artifacts_step"], shown["best_evaluation"]["step"], shown["warnings"]) == (best, best, [])
    assert (observations(job), result_of(job)) == (observations(unbroken), result_of(unbroken))
    kept = [(saved["step"], saved["best"], saved["recovery"]) for saved in job.records("checkpoints")]
    assert kept == [(best, True, False), (12, False, False)]


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_a_cancel_leaves_no_temporary_file(theatre, ending):
    stage = theatre()
    job = stage.submit()
    stage.ranks(job)[0].steps(1, 1)
    job.pids_at(1)
    job.post("pause")  # so that the next server does not run it
    folder = folder_of(job)
    for name in ("checkpoints/step-3.partial/a", "artifacts.partial/a", "weights.partial", "model/config.json.7.tmp"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    if ending == "kill":
        stage.service.stop(signal.SIGKILL)
        stage.service.start()
    job.post("cancel")
    assert_tidy(folder)
    eventually(lambda: not any((stage.service.data / "trash").iterdir()), "the trash to be emptied")
