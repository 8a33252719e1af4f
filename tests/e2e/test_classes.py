"""What a classifier's evaluation reports. tests/parity holds its training to PyTorch."""

import json
import math
import statistics

import pytest

from support.tasks import task_spec
from support.tiny import GPT2, LLAMA, labelled_rows, token_rows

LABELS = ["maybe", "no", "yes"]
LENGTHS = [1 + i * 7 % 23 for i in range(30)]


def predictions_of(job):
    return [json.loads(line) for line in job.artifact("predictions.jsonl").splitlines()]


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_scores_follow_from_the_predictions(service, smoothing):
    args = {"max_steps": 6, "learning_rate": 0.004, "label_smoothing_factor": smoothing}
    held_out = labelled_rows(LENGTHS)[:12] + labelled_rows(LENGTHS[:11], seed=1)
    spec = task_spec(service, "classification", LENGTHS, LLAMA, args, workers=3, save_predictions=True)
    job = service.run(**spec, eval_dataset=service.write("held-out.jsonl", held_out))
    evaluation, predictions = job.show()["last_evaluation"], predictions_of(job)
    assert job.column("batch_target_tokens") == job.column("batch_examples")
    assert [line["expected"] for line in predictions] == [row["label"] for row in held_out]
    for line in predictions:
        shares = dict(zip(LABELS, line["probabilities"], strict=True))
        assert (line["label"], sum(shares.values())) == (max(shares, key=shares.get), pytest.approx(1))
        spread = statistics.mean(map(math.log, shares.values()))
        assert line["loss"] == pytest.approx(-(1 - smoothing) * math.log(shares[line["expected"]]) - smoothing * spread)

    outcomes = [(line["expected"], line["label"]) for line in predictions]
    confusion = [[outcomes.count((expected, label)) for label in LABELS] for expected in LABELS]
    assert evaluation["confusion"] == confusion != [list(column) for column in zip(*confusion, strict=True)]
    hits = [confusion[i][i] for i in range(3)]
    f1 = [2 * hits[i] / (sum(confusion[i]) + sum(row[i] for row in confusion)) for i in range(3)]
    assert evaluation["accuracy"] == pytest.approx(sum(hits) / len(held_out))
    assert evaluation["f1"] == pytest.approx(statistics.mean(f1))
    assert evaluation["loss"] == pytest.approx(statistics.mean(line["loss"] for line in predictions))
    assert "perplexity" not in evaluation


def test_f1_leaves_out_a_class_that_is_neither_expected_nor_predicted(service):
    rows = labelled_rows([9] * 6)
    spec = task_spec(service, "classification", [9] * 6, LLAMA, {"max_steps": 30, "learning_rate": 0.01})
    job = service.run(**spec, eval_dataset=service.write("two.jsonl", rows[:2]))
    evaluation = job.show()["last_evaluation"]
    assert (evaluation["confusion"], evaluation["f1"]) == ([[0, 0, 0], [0, 1, 0], [0, 0, 1]], 1)


def test_a_thousand_classes_are_scored_without_a_matrix(service):
    rows = [row | {"label": f'"{index}"\\'} for index, row in enumerate(token_rows([2] * 1000))]
    dataset = service.write("many.jsonl", rows)
    spec = {"task": "classification", "model": {"config": GPT2}, "train_dataset": dataset, "save_predictions": True}
    args = {"max_steps": 1, "per_device_eval_batch_size": 50}
    job = service.run(**spec, eval_dataset={"path": dataset, "limit": 450}, args=args, workers=2)
    evaluation, predictions = job.show()["last_evaluation"], predictions_of(job)
    assert (evaluation["confusion"], evaluation["examples"]) == (None, 450)
    assert [line["expected"] for line in predictions] == [row["label"] for row in rows[:450]]
    assert all(sum(line["probabilities"]) == pytest.approx(1, abs=1e-5) for line in predictions)
