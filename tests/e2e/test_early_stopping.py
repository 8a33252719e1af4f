"""A job that stops when its evaluations no longer improve."""

import json

import pytest

from support.saves import export, saved_steps
from support.tasks import task_spec
from support.tiny import LLAMA, assert_same_training, tiny_spec, token_rows

ARGS = {"max_steps": 60, "learning_rate": 0.01, "eval_strategy": "steps", "eval_steps": 2, "early_stopping_patience": 3}


def overfitting(service, **args):
    """Held-out tokens come from the training rows' few, so the loss falls at first, and then rises."""
    spec = tiny_spec(service, config=LLAMA, args=ARGS | args, save_predictions=True)
    spec["train_dataset"] = service.write("seen.jsonl", token_rows([12] * 8, 30))
    return spec | {"eval_dataset": service.write("unseen.jsonl", token_rows([12] * 8, 30, seed=1))}


def stop_by_the_rule(evaluations, metric, patience, threshold=0, sign=1):
    """The step at which to stop, and the best one."""
    best, waited = None, 0
    for evaluation in evaluations:
        gain = sign * (best[metric] - evaluation[metric]) if best else float("inf")
        waited = 0 if gain > threshold else waited + 1
        best = evaluation if gain > 0 else best
        if waited == patience:
            return {"step": evaluation["step"], "best_step": best["step"]}
    return None


@pytest.mark.parametrize(("metric", "threshold"), [("loss", 0), ("loss", 0.4), ("perplexity", 20)])
def test_it_stops_once_patience_is_used_up(service, metric, threshold):
    spec = overfitting(service, metric_for_best_model=metric, early_stopping_threshold=threshold)
    job = service.run(**spec, workers=2)
    shown, [event] = job.show(), job.events("early_stopped")
    assert event["data"] == stop_by_the_rule(job.records("evaluations"), metric, 3, threshold)
    last = event["data"]["step"]
    assert 6 < last == shown["progress"]["step"] == shown["artifacts_step"] < shown["plan"]["total_steps"]
    assert saved_steps(job) == [last]
    assert not shown["progress"]["eta_seconds"]
    losses = [json.loads(line)["loss"] for line in job.artifact("predictions.jsonl").splitlines()]
    assert sum(losses) / len(losses) == pytest.approx(shown["last_evaluation"]["loss"])
    export(job, step=last)
    assert len(job.artifact("predictions.jsonl").splitlines()) == len(losses)


def test_the_result_can_be_the_best_checkpoint(service):
    spec = task_spec(service, "classification", [9] * 12, LLAMA, ARGS)
    spec["args"] = ARGS | {"metric_for_best_model": "f1", "load_best_model_at_end": True}
    job = service.run(**spec, eval_dataset=spec["train_dataset"])
    [event] = job.events("early_stopped")
    assert event["data"] == stop_by_the_rule(job.records("evaluations"), "f1", 3, sign=-1)
    assert job.show()["artifacts_step"] == event["data"]["best_step"]


def test_a_pause_does_not_renew_the_patience(faulty):
    spec = overfitting(faulty)
    undisturbed = faulty.run(**spec)
    faulty.arm("slow_loss", rank=0, step=undisturbed.show()["progress"]["step"] - 1)
    job = faulty.submit(**spec)
    job.when(lambda _: faulty.has_struck(), "the fault")
    job.post("pause")
    job.wait("paused")
    assert job.events("early_stopped") == []
    job.post("resume")
    job.wait()
    assert_same_training(job, undisturbed, 0)
    assert job.events("early_stopped")[0]["data"] == undisturbed.events("early_stopped")[0]["data"]


def test_patience_that_ends_with_the_plan_is_no_early_stop(service):
    job = service.run(**overfitting(service, learning_rate=0, max_steps=8))
    assert (job.show()["progress"]["step"], job.events("early_stopped")) == (8, [])


def test_the_evaluation_before_training_sets_no_mark(service):
    job = service.run(**overfitting(service, learning_rate=0, eval_on_start=True, load_best_model_at_end=True))
    assert job.events("early_stopped")[0]["data"] == {"step": 8, "best_step": 2}
    assert (job.show()["artifacts_step"], job.show()["best_evaluation"]["step"]) == (2, 0)
