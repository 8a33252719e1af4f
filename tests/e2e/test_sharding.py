"""With full sharding no worker holds the model, and nothing else about a job shows it."""

import os
import signal

import pytest

from support.children import Meter, with_child_under
from support.saves import EVERY_STEP, LENGTHS, saved_steps, stopped_after
from support.tiny import GPT2, LLAMA, assert_same_training, tiny_spec

DEEP = {**LLAMA, "num_hidden_layers": 12, "hidden_size": 64, "intermediate_size": 256}


def observations(job):
    samples = [(event["data"]["step"], event["data"]["ids"]) for event in job.events("sample")]
    return samples, [(result["step"], result["examples"], result["tokens"]) for result in job.records("evaluations")]


@pytest.mark.parametrize("lora", [None, {"r": 2, "modules_to_save": ["ln_f"]}], ids=["full", "lora"])
def test_ranks_with_less_work_or_none_make_idle_passes(faulty, lora):
    """One long row is all of a rank's step, while another has many micro-batches. One rank has no row to evaluate."""
    args = {"max_steps": 3, "effective_batch_size": 9, "per_device_train_batch_size": 1, "learning_rate": 0.01}
    fields = {
        "tokenizer": "bytes",
        "sample_prompts": ["a", "bcd"],
        "sample_max_new_tokens": 3,
        "save_predictions": True,
    }
    spec = tiny_spec(faulty, [150] + [3] * 9, GPT2, args, lora=lora, **fields)
    spec["eval_dataset"] = {"path": spec["train_dataset"], "limit": 2}
    sharded, alone = faulty.run(**spec, workers=3, sharding="full"), faulty.run(**spec)
    assert sharded.show()["execution"]["sharding"] == "full"
    assert_same_training(sharded, alone, 2e-5)
    assert observations(sharded) == observations(alone) and len(observations(alone)[0]) == 4
    assert sharded.artifact("predictions.jsonl").count(b"\n") == 2


def test_auto_shards_only_when_nothing_smaller_fits_and_a_restart_stays_sharded(faulty):
    spec = tiny_spec(faulty, LENGTHS, DEEP, {**EVERY_STEP, "max_steps": 3}, workers=4)
    plain = faulty.run(**spec)
    roomy = plain.show()["execution"]
    shrunk = faulty.run(**spec, memory_limit_bytes=roomy["memory_bytes"] - 1).show()["execution"]
    assert (roomy["sharding"], shrunk["sharding"]) == ("optimizer", "optimizer")

    spec["memory_limit_bytes"] = roomy["memory_bytes"] - roomy["memory"]["gradients"]
    unbroken, job = faulty.run(**spec), stopped_after(faulty, spec, 2)
    assert unbroken.show()["execution"]["sharding"] == "full"
    assert any('sharding is "full"' in event["message"] for event in unbroken.events("notice"))
    assert_same_training(unbroken, plain, 2e-5)
    job.post("resume")
    job.wait()
    assert_same_training(job, unbroken, 0)
    assert 'would fit is sharding "auto"' in faulty.submit(**spec, sharding="optimizer").failure()["message"]


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_a_job_resumes_across_sharding_and_worker_counts(faulty, lora):
    spec = tiny_spec(faulty, LENGTHS, GPT2, EVERY_STEP, lora=lora, workers=3, sharding="full")
    unbroken, job = faulty.run(**spec), stopped_after(faulty, spec, 2)
    for step, workers, sharding in (4, 2, "optimizer"), (6, 5, "full"):
        faulty.arm("nan_loss", step=step + 1)
        job.post("resume", workers=workers, sharding=sharding)
        assert (job.failure()["step"], job.show()["execution"]["sharding"]) == (step + 1, sharding)
    job.post("resume", sharding="auto")
    assert job.wait()["execution"]["sharding"] == "optimizer"
    assert job.column("workers") == [3, 3, 2, 2, 5, 5, 5, 5, 5]
    assert_same_training(job, unbroken, 2e-5)


def test_a_pause_ends_an_evaluation_on_all_ranks_at_the_same_pass(faulty):
    args = {"max_steps": 1, "save_strategy": "no", "per_device_eval_batch_size": 1}
    spec = tiny_spec(faulty, LENGTHS, args=args, workers=2, sharding="full")
    faulty.arm("slow_loss", rank=1, phase="evaluating", nth=2)
    job = faulty.submit(**spec, eval_dataset=spec["train_dataset"])
    job.when(lambda job: faulty.has_struck(), "the evaluation")
    job.post("pause")
    job.wait("paused")
    assert (saved_steps(job), job.records("evaluations")) == ([1], [])
    job.post("resume")
    assert job.wait()["last_evaluation"]["examples"] == len(LENGTHS)


def test_a_frozen_rank_is_named_and_a_wrong_collective_too(faulty):
    spec = tiny_spec(faulty, args={"max_steps": 10**6}, workers=3, sharding="full", max_restarts=0)
    job = faulty.submit(**spec, stall_timeout_seconds=2)
    os.kill(job.pids_at(2)[2], signal.SIGSTOP)
    error = job.failure()
    assert (error["code"], error["rank"]) == ("worker_stalled", 2)
    faulty.arm("wrong_collective", rank=1, step=2)
    assert faulty.submit(**spec).failure()["code"] == "collective_mismatch"


def test_no_process_holds_the_model_to_load_or_export_it(launch, tmp_path):
    meter = Meter(tmp_path)
    service = launch(program=with_child_under(tmp_path / "bin", "lockstep-worker-cpu", meter.words))
    config = {**DEEP, "num_hidden_layers": 24, "hidden_size": 256, "intermediate_size": 2048}
    spec = tiny_spec(service, [4], config, {"max_steps": 1, "save_strategy": "no"}, workers=8, sharding="full")
    job = service.run(**spec, lora={"merge": True})
    assert meter.take(8) < 0.6 * 4 * job.show()["plan"]["parameters"] / 2**20
