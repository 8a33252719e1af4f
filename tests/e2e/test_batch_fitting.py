"""Less memory changes the micro-batch, says so, and changes nothing else."""

import re

from support.tiny import GPT2, assert_same_training, tiny_spec, token_rows


def need(service, spec, **args):
    """The memory that the spec takes with other arguments."""
    return service.run(**{**spec, "args": {**spec["args"], **args, "max_steps": 1}}).show()["execution"]["memory_bytes"]


def test_steps_and_schedule_stay(service):
    args = {"num_train_epochs": 2, "effective_batch_size": 8, "eval_strategy": "steps", "eval_steps": 0.1}
    spec = tiny_spec(service, [16] * 900, args=args, eval_dataset=service.write("eval.jsonl", token_rows([16] * 2)))
    roomy = service.run(**spec)
    tight = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_train_batch_size=4))
    done = tight.show()
    assert (done["progress"]["step"], done["progress"]["examples_seen"]) == (226, 1800)
    assert [done["execution"][key] for key in ("micro_batch_size", "gradient_accumulation_steps")] == [4, 2]
    assert set(tight.column("micro_batch_size")) == {4}
    (event,) = tight.events("micro_batch_reduced")
    assert event["data"] == {"from": 8, "to": 4, "from_tokens": 128, "to_tokens": 64}
    assert roomy.events("micro_batch_reduced") == []
    assert_same_training(tight, roomy, 1e-4)
    assert [result["step"] for result in tight.records("evaluations")] == [*range(23, 226, 23), 226]


def test_one_long_row_does_not_shrink_the_others_batches(service):
    spec = tiny_spec(service, [10] * 15 + [150], args={"effective_batch_size": 8})
    job = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_train_batch_size=1))
    execution = job.show()["execution"]
    assert (execution["micro_batch_tokens"], execution["micro_batch_size"]) == (150, 8)


def test_only_the_evaluation_batch_shrinks(service):
    args = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 64, "max_steps": 3}
    spec = tiny_spec(service, [20] * 64, args=args)
    spec["eval_dataset"] = spec["train_dataset"]
    job = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_eval_batch_size=8))
    done = job.show()
    assert (done["execution"]["micro_batch_size"], done["execution"]["eval_batch_tokens"]) == (2, 160)
    assert (job.events("micro_batch_reduced"), job.column("step")) == ([], [1, 2, 3])
    assert done["last_evaluation"]["examples"] == 64


def test_recomputation_is_the_last_resort(service):
    spec = tiny_spec(service, [100] * 4, {**GPT2, "n_layer": 4}, {"effective_batch_size": 4, "max_steps": 2})
    job = service.run(**spec, memory_limit_bytes=need(service, spec, per_device_train_batch_size=1) - 1)
    execution = job.show()["execution"]
    assert (execution["micro_batch_size"], execution["gradient_checkpointing"]) == (1, True)
    assert any("gradient_checkpointing" in event["message"] for event in job.events("notice"))


def test_ranks_agree_when_allocation_fails_on_one(faulty):
    args = {"effective_batch_size": 16, "num_train_epochs": 1, "shuffle": False}
    spec = tiny_spec(faulty, [60] * 31 + [120], args=args, workers=2)
    roomy = faulty.run(**spec)
    faulty.arm("allocation", rank=1, bytes=1_500_000)
    tight = faulty.run(**spec)
    done = tight.show()
    assert 120 <= done["execution"]["micro_batch_tokens"] < roomy.show()["execution"]["micro_batch_tokens"]
    assert (done["attempt"], done["progress"]["examples_seen"]) == (1, 32)
    assert_same_training(tight, roomy, 1e-4)


def test_row_that_cannot_fit_is_named_with_what_it_needs(service):
    job = service.submit(**tiny_spec(service, [10, 10, 140, 10], workers=2, memory_limit_bytes=100_000))
    error = job.failure()
    assert error["code"] == "out_of_memory"
    assert "example 2 of train_dataset (140 tokens)" in error["message"]
    assert "max_length" in error["message"]
    assert (job.column("step"), job.show()["attempt"]) == ([], 1)

    needed = int(re.search(r"needs (\d+) bytes", error["message"])[1])
    job.post("resume", memory_limit_bytes=needed - 1)
    assert job.failure()["code"] == "out_of_memory"
    job.post("resume", memory_limit_bytes=needed)
    assert job.wait()["execution"]["memory_bytes"] == needed


def test_nothing_shrinks_unless_allowed(service):
    spec = tiny_spec(service, args={"auto_find_batch_size": False})
    error = service.submit(**spec, memory_limit_bytes=need(service, spec) - 1).failure()
    assert error["code"] == "out_of_memory"
    assert "auto_find_batch_size" in error["message"]
