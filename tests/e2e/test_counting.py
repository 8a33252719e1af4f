"""The counting rules of docs/training.md, with values that can be worked out by hand."""

import json
import math

import pytest

from support.tiny import assert_same_training, tiny_spec, token_rows
from support.weights import unpack, write_constant_model


def batching(batch, accumulation=1, **args):
    return {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation, **args}


def train(service, lengths, **fields):
    return service.run(**tiny_spec(service, lengths, **fields))


def test_short_last_step_ends_each_epoch(service):
    job = train(service, [5] * 9, args=batching(2, 2, num_train_epochs=3))
    assert job.column("batch_examples") == [4, 4, 1] * 3
    assert job.column("epoch") == pytest.approx([epoch + part for epoch in range(3) for part in (4 / 9, 8 / 9, 1)])
    progress = job.show()["progress"]
    assert (progress["step"], progress["examples_seen"], progress["epoch"]) == (9, 27, 3)


def test_batch_larger_than_the_dataset(service):
    job = train(service, [5] * 10, workers=4, args=batching(2, 3, num_train_epochs=2))
    assert job.column("examples_seen") == [10, 20]
    assert job.show()["plan"]["effective_batch_size"] == 24


@pytest.mark.parametrize(
    ("examples", "batch", "epochs", "steps"), [(8, 2, 0.5, 2), (8, 2, 1.5, 6), (50, 1, 1.1, 55), (3, 1, 0.01, 1)]
)
def test_fractional_epochs(service, examples, batch, epochs, steps):
    progress = train(service, [4] * examples, args=batching(batch, num_train_epochs=epochs)).show()["progress"]
    assert (progress["step"], progress["examples_seen"]) == (steps, steps * batch)


def test_drop_last(service):
    job = train(service, [5] * 10, args=batching(4, num_train_epochs=2, dataloader_drop_last=True))
    assert job.column("batch_examples") == [4] * 4
    assert job.column("epoch") == [0.5, 1, 1.5, 2]
    too_few = service.submit(**tiny_spec(service, [5] * 3, args=batching(4, dataloader_drop_last=True)))
    assert too_few.failure()["code"] == "bad_dataset"


@pytest.mark.parametrize(("workers", "batch"), [(1, 1), (1, 3), (2, 1), (8, 2)])
def test_tokens_are_summed_without_padding(service, workers, batch):
    progress = train(service, [3, 5, 8], workers=workers, args=batching(batch, num_train_epochs=1)).show()["progress"]
    assert (progress["examples_seen"], progress["tokens_seen"], progress["target_tokens_seen"]) == (3, 16, 13)


def test_number_of_examples_is_the_datasets(service):
    plan = train(service, [2] * 56403, workers=2, args={"max_steps": 3}).show()["plan"]
    assert (plan["num_examples"], plan["num_tokens"], plan["steps_per_epoch"]) == (56403, 112806, 3526)


def test_each_epoch_has_every_example_once_in_its_own_order(service):
    # Example i has 2^i targets, so a step's target count is the set of its examples.
    lengths, args = [2**i + 1 for i in range(8)], {"effective_batch_size": 3, "num_train_epochs": 4}
    sets = train(service, lengths, workers=3, args=args).column("batch_target_tokens")
    epochs = [tuple(sets[i : i + 3]) for i in range(0, 12, 3)]
    assert all(a | b | c == a + b + c == 255 for a, b, c in epochs)
    assert len(set(epochs)) == 4
    assert train(service, lengths, workers=1, args=args).column("batch_target_tokens") == sets
    assert train(service, lengths, args={**args, "seed": 1}).column("batch_target_tokens") != sets
    assert train(service, lengths, args={**args, "shuffle": False}).column("batch_target_tokens") == [7, 56, 192] * 4


HALF_COSINE = [(1 + math.cos(math.pi * i / 4)) / 2 for i in range(4)]


@pytest.mark.parametrize(
    ("workers", "schedule", "rates"),
    [
        (1, {"warmup_steps": 4}, [0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25]),
        (4, {"warmup_steps": 4}, [0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25]),
        (1, {"warmup_ratio": 0.5, "lr_scheduler_type": "cosine"}, [0, 0.25, 0.5, 0.75, *HALF_COSINE]),
        (1, {"warmup_steps": 0.2, "lr_scheduler_type": "constant_with_warmup"}, [0, 0.5] + [1] * 6),
        (1, {"warmup_steps": 4, "lr_scheduler_type": "constant"}, [1] * 8),
    ],
)
def test_schedule_advances_once_a_step(service, workers, schedule, rates):
    job = train(service, [4] * 8, workers=workers, args={"max_steps": 8, "learning_rate": 1 / 1024, **schedule})
    assert [1024 * rate for rate in job.column("learning_rate")] == pytest.approx(rates, abs=1e-12)


def test_idle_ranks_join_every_step(service):
    args = {"effective_batch_size": 4, "num_train_epochs": 1, "learning_rate": 0.01}
    spread = train(service, [6, 9, 4, 7, 5], workers=4, args=batching(1, **args))
    assert spread.column("batch_examples") == [4, 1]
    assert_same_training(spread, train(service, [6, 9, 4, 7, 5], workers=1, args=batching(4, **args)), 1e-5)


def costing(*rows):
    """Rows whose targets each cost a given whole number under the constant model: (targets, cost) each."""
    return [{"input_ids": [0] + [cost] * targets} for targets, cost in rows]


@pytest.mark.parametrize(
    ("rows", "loss"), [([(10, 1), (100, 3)], 310 / 110), ([(1, 4), (9, 1)], 1.3)], ids=["long", "short"]
)
def test_loss_is_divided_once_by_all_targets(service, rows, loss):
    spec = {"model": write_constant_model(service, {1: 1, 3: 3, 4: 4})}
    spec["train_dataset"] = service.write("rows.jsonl", costing(*rows))
    norms = []
    for workers, batch, accumulation in [(1, 2, 1), (1, 1, 2), (2, 1, 1)]:
        job = service.run(**spec, workers=workers, args=batching(batch, accumulation, max_steps=1))
        assert job.column("loss") == [pytest.approx(loss, rel=1e-6)]
        norms += job.column("grad_norm")
    assert norms[0] > 1  # so it was taken before clipping
    assert norms == pytest.approx([norms[0]] * 3, rel=1e-5)


def test_first_position_and_masked_labels_are_not_targets(service):
    rows = [{"input_ids": [1, 2, 3, 4, 5]}] * 2 + [{"input_ids": [1, 2, 3], "labels": [1, -100, 9]}]
    dataset = service.write("rows.jsonl", rows)
    job = service.run(model=write_constant_model(service), train_dataset=dataset, args={"max_steps": 1})
    assert job.column("batch_target_tokens") == [9]
    assert job.column("loss") == [pytest.approx(math.log(256), rel=1e-6)]


@pytest.mark.parametrize(("workers", "batch"), [(1, 1), (1, 2), (2, 1), (4, 2)])
def test_evaluation_is_the_mean_over_targets(service, workers, batch):
    job = service.run(
        model=write_constant_model(service, {1: 1, 3: 3}),
        eval_dataset=service.write("rows.jsonl", costing((2, 1), (8, 3))),
        workers=workers,
        args={"do_train": False, "per_device_eval_batch_size": batch},
    )
    (result,) = job.records("evaluations")
    assert (result["loss"], result["perplexity"]) == pytest.approx((2.6, 13.4637), rel=1e-5)
    assert [result[key] for key in ("step", "examples", "tokens", "target_tokens", "accuracy")] == [0, 2, 12, 10, 0.2]
    assert job.records("metrics") == []


def test_predictions_of_any_length_come_back_in_order(service):
    rows = [(1 + i * 7 % 40, 1 + i % 2 * 2) for i in range(5000)]  # more than one round
    job = service.run(
        model=write_constant_model(service, {1: 1, 3: 3}),
        eval_dataset=service.write("rows.jsonl", costing(*rows)),
        workers=3,
        save_predictions=True,
        args={"do_train": False},
    )
    lines = [json.loads(line) for line in job.artifact("predictions.jsonl").splitlines()]
    assert [line["index"] for line in lines] == list(range(5000))
    assert [[round(value, 4) for value in line["token_logprobs"]] for line in lines] == [[-c] * n for n, c in rows]
    assert [line["loss"] for line in lines] == pytest.approx([cost for _, cost in rows], rel=1e-5)


def test_ranks_with_different_lengths_train_and_evaluate(service):
    spec = tiny_spec(service, [3, 17], workers=2, save_predictions=True, args=batching(1, num_train_epochs=1))
    done = service.run(**spec, eval_dataset=spec["train_dataset"]).show()
    assert (done["progress"]["tokens_seen"], done["progress"]["target_tokens_seen"]) == (20, 18)
    assert (done["last_evaluation"]["tokens"], done["last_evaluation"]["target_tokens"]) == (20, 18)


def test_evaluation_memory_does_not_grow_with_the_dataset(service):
    def memory(examples):
        dataset = service.write(f"{examples}.jsonl", token_rows([30] * examples))
        job = service.run(model=write_constant_model(service), eval_dataset=dataset, args={"do_train": False})
        return job.show()["execution"]["memory_bytes"]

    assert memory(10) == memory(1000)


@pytest.mark.parametrize(
    ("args", "steps"),
    [
        ({}, [8]),
        ({"eval_strategy": "steps", "eval_steps": 3, "eval_on_start": True}, [0, 3, 6, 8]),
        ({"eval_strategy": "steps", "eval_steps": 0.25, "eval_delay": 3}, [4, 6, 8]),
        ({"eval_strategy": "epoch"}, [3, 6, 8]),
    ],
)
def test_when_evaluation_runs(service, args, steps):
    spec = tiny_spec(service, [6] * 5, args=batching(2, max_steps=8, learning_rate=0.01))
    job = service.run(**{**spec, "args": spec["args"] | args}, eval_dataset=spec["train_dataset"])
    assert [result["step"] for result in job.records("evaluations")] == steps
    assert_same_training(job, service.run(**spec), 0)


@pytest.mark.parametrize(("kind", "what"), [("nan_loss", "loss"), ("nan_gradient", "gradient")])
def test_non_finite_step_is_named_and_not_applied(faulty, kind, what):
    spec = tiny_spec(faulty, workers=2, args={"max_steps": 5, "save_steps": 1, "learning_rate": 0.01})
    faulty.arm(kind, rank=1, step=3)
    job = faulty.submit(**spec)
    error = job.failure()
    assert (error["code"], error["step"]) == ("non_finite_loss", 3)
    assert f"{what} of step 3" in error["message"]
    assert (job.column("step"), job.show()["attempt"]) == ([1, 2], 1)
    assert [checkpoint["step"] for checkpoint in job.records("checkpoints")] == [1, 2]
    job.post("resume")
    job.wait()
    assert all(math.isfinite(x) for _, values in unpack(job.artifact("model.safetensors")).values() for x in values)


def test_mismatched_collectives_fail_at_once(faulty):
    faulty.arm("wrong_collective", rank=1, step=2)
    error = faulty.submit(**tiny_spec(faulty, workers=3, stall_timeout_seconds=600)).failure()
    assert error["code"] == "collective_mismatch"
    assert "rank 1" in error["message"]
