"""Labelled rows, and the classes that their labels make."""

import json
from typing import Any

import pytest

from support.dry_runs import FORMATS, Rows, dataset, dry_run, examples, suggestion
from support.model_files import adapter_files, model_files, random_tensors, tensors, write_folder
from support.parquet import parquet
from support.service import Job, Service
from support.tiny import GPT2


def labelled(*labels: Any) -> Rows:
    return [{"text": "abc"[: 1 + index % 3], "label": label} for index, label in enumerate(labels)]


def submit(service: Service, rows: Rows | str, name: str = "rows.jsonl", **options: Any) -> Job:
    return dry_run(service, "classification", dataset(service, rows, name, **options))


def classes(job: Job, name: str = "train") -> tuple[list[str], list[int]]:
    return job.wait()["plan"]["labels"], [example.class_index for example in examples(job, name)]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_classes(service: Service, name: str) -> None:
    for spellings, expected in [
        ([[10, -1, 9], [10.0, -1.0, 9.0], ["1.0e+01", " -1", "9.00\xa0"]], (["-1", "9", "10"], [2, 0, 1])),
        ([[True, False], ["TRUE", "False"]], (["false", "true"], [1, 0])),
        ([["b", "[NEG]", ".", "e\u0301", ",", "é"]], ([",", ".", "[NEG]", "b", "é"], [3, 2, 1, 4, 0, 4])),
        ([["1E5", "007"]], (["007", "1E5"], [1, 0])),
    ]:
        for job in [submit(service, labelled(*labels), name) for labels in spellings]:
            assert (classes(job), job.show()["warnings"]) == (expected, [])


def test_the_plan_has_the_labels_and_the_first_example(service: Service) -> None:
    job = submit(service, [*labelled("no", "yes", "no", "maybe"), {"text": " ", "label": "gone"}])
    plan = job.wait()["plan"]
    assert (plan["labels"], plan["label_counts"], plan["fresh_head"]) == (["maybe", "no", "yes"], [1, 2, 1], True)
    assert (plan["num_examples"], plan["num_tokens"], plan["num_target_tokens"], plan["rows"]["blank"]) == (4, 7, 4, 1)
    assert job.show()["warnings"] == ["train_dataset: 1 of 5 rows have a label and no text, and were left out"]
    body = dry_run(service, "causal_lm", dataset(service, [{"text": "ab"}])).wait()["plan"]["parameters"]
    assert plan["parameters"] == plan["trainable_parameters"] == body + 3 * GPT2["n_embd"]
    (event,) = job.events("plan")
    segments = [{"text": "a", "tokens": 1, "trained": False}]
    assert event["data"]["example"] == {"tokens": 1, "targets": 1, "segments": segments, "label": "no"}
    assert '"maybe" (1), "no" (2), "yes" (1)' in event["message"]


def test_ids_lose_their_padding_and_keep_their_types(service: Service) -> None:
    rows: Rows = [
        {"input_ids": [0, 5, 6, 7], "attention_mask": [0, 1, 1, 1], "token_type_ids": [0, 0, 0, 1], "labels": 1},
        {"input_ids": [5, 6, 7, 8], "token_type_ids": [0, 0, 0, 1], "label": 0},
        {"input_ids": [5], "label": 0},
    ]
    job = dry_run(service, "classification", dataset(service, rows), max_length=3)
    assert [(each.ids, each.second) for each in examples(job)] == [([5, 6, 7], 2), ([5, 6, 7], 0), ([5], 0)]
    assert job.show()["plan"]["rows"]["truncated"] == 1


def test_datasets_share_one_order_of_classes_read_or_cached(service: Service) -> None:
    parts = [dataset(service, labelled("c", "a"), repeat=2), dataset(service, labelled("b", "c"), "rows.csv")]
    evaluation = dataset(service, labelled("b", "a"))
    for state in ["read", "cached", "damaged"]:
        for file in service.data.rglob("tokens/*/labels") if state == "damaged" else []:
            file.write_bytes(file.read_bytes().replace(b"b", b"z"))
        job = dry_run(service, "classification", parts, eval_dataset=evaluation)
        assert classes(job) == (["a", "b", "c"], [2, 0, 2, 0, 1, 2]) and classes(job, "eval")[1] == [1, 0]
        assert job.show()["plan"]["label_counts"] == [2, 1, 3]
    assert not list(service.data.rglob("*.tmp"))


def test_other_names_are_read_where_they_are_sure_and_else_suggested(service: Service) -> None:
    def ids(names: str, **options: Any) -> list[int]:
        cells = ",b" * (names.count(",") - 1)
        return examples(submit(service, f"{names}\na{cells},0\na{cells},1", "rows.csv", **options))[0].ids

    assert ids("sentence,labels") == ids("review,label", text_field="review") == [97]
    assert ids("text,text_pair,label") == ids("sentence1,sentence2,label") == [97, 98]
    for names, columns in [
        ("review,sentiment", {"text": "review", "label": "sentiment"}),
        ("question,sentence,label", {"text": "question", "text_pair": "sentence", "label": "label"}),
        ("text,hypothesis,label", {"text": "text", "text_pair": "hypothesis", "label": "label"}),
    ]:
        table = f"{names}\n{','.join('abc'[: len(columns)])}"
        assert suggestion(submit(service, table, "rows.csv").failure()["message"]) == columns
        assert ids(names, columns=columns) == [97, 98][: len(columns) - 1]


def test_faults_name_their_place_and_cause(service: Service) -> None:
    faults: list[tuple[Rows, str, str]] = [
        (labelled("a", None), "rows.jsonl", "line 2: `label` is missing"),
        ([*labelled("a"), {"text": "b"}], "rows.jsonl", 'line 2: there is no key "label"'),
        (labelled("a", " "), "rows.csv", "line 3: `label` is missing"),
        (labelled(1.0, float("nan")), "rows.parquet", "row 2: `label` is missing"),
        (labelled(0, 1, "NA"), "rows.csv", 'rows.csv, line 4: the label "NA" stands for a missing one'),
        (labelled([0, 1]), "rows.jsonl", "line 1: `label` is a list"),
        (labelled("['a', 'b']"), "rows.csv", "multi-label"),
        (labelled("Not spam", "x", "not_spam"), "rows.csv", 'line 4: the labels "Not spam" and "not_spam"'),
        (labelled("good", "good."), "rows.csv", '"good" and "good."'),
        (labelled("1", "\uff11"), "rows.csv", "differ only in how they are written"),
        (labelled(True, False, "#DIV/0!"), "rows.csv", "stands for a missing one"),
        ([{"text": "", "label": "a"}], "rows.csv", "none of its rows has a text"),
        (labelled("1.1", "1.10"), "rows.csv", '"1.1" and "1.10"'),
        (labelled(*range(2000)), "rows.jsonl", "line 1001: there are more than 1000 different labels"),
        (labelled("a" * 201), "rows.jsonl", "looks like free text"),
        (labelled("a", "a"), "rows.jsonl", 'every row has the label "a"'),
        ([{"input_ids": [1, 2, 3], "token_type_ids": [0, 1, 0], "label": 0}], "rows.jsonl", "token_type_ids[2] is 0"),
        ([{"input_ids": [1, 2], "labels": [1, 2]}], "rows.jsonl", 'set `task` to "causal_lm"'),
        ([{"text": "a"}], "rows.csv", 'set `task` to "causal_lm"'),
    ]
    jobs = [submit(service, rows, name) for rows, name, _ in faults]
    for job, (_, _, cause) in zip(jobs, faults, strict=True):
        error = job.failure()
        assert (error["code"], error["param"]) == ("bad_dataset", "train_dataset") and cause in error["message"]
    assert "was read as plain text" in submit(service, "one\ntwo", "rows.txt").failure()["message"]
    assert not list(service.data.rglob("*.tmp"))


def test_doubtful_labels_are_warned_of(service: Service) -> None:
    for labels, doubt in [
        (["a", "None"], '"None" is a class of its own'),
        ([0, "about 1"], "mix numbers and words"),
        ([0, 1] * 30 + [30], 'line 61: only one of 61 examples has the label "30"'),
        ([0.5, 1], "regression is not implemented"),
        (list("abcdefghij"), "10 labels for 10 examples"),
    ]:
        (warning,) = submit(service, labelled(*labels)).wait()["warnings"]
        assert doubt in warning
    (warning,) = dry_run(service, "causal_lm", dataset(service, labelled(0, 1))).wait()["warnings"]
    assert 'set `task` to "classification"' in warning
    unknown = dry_run(service, "causal_lm", dataset(service, "review,sentiment\na,b", "rows.csv"))
    assert 'set `task` to "classification"' in unknown.failure()["message"]


def test_a_label_that_only_the_evaluation_has_is_refused(service: Service) -> None:
    train = dataset(service, labelled("a", "b", "c"))
    for evaluation, param, cause in [
        (dataset(service, labelled("a", "d")), "eval_dataset", 'line 2: the label "d" is only in the evaluation'),
        (dataset(service, labelled("A")), "eval_dataset", 'line 1, with the datasets before it: the labels "a" and'),
        ({"split": 0.3}, "train_dataset", "only in the rows that `split` holds out"),
    ]:
        error = dry_run(service, "classification", train, eval_dataset=evaluation).failure()
        assert (error["code"], error["param"]) == ("bad_dataset", param) and cause in error["message"]


def classifier(service: Service, *names: str) -> str:
    weights = tensors() | random_tensors({"score.weight": [len(names), 16]})
    files = model_files(weights, architectures=["LlamaForSequenceClassification"], id2label=dict(enumerate(names)))
    folder: str = write_folder(service, "-".join(names), files)
    return folder


def test_a_stored_head_is_kept_by_its_names_or_its_indexes(service: Service) -> None:
    moods, stars = ["POSITIVE", "NEUTRAL", "NEGATIVE"], ["1", "2", "3"]
    for names, labels, evaluated, indexes in [
        (moods, ["negative", "Positive"], 1, [2, 0]),
        (moods, [2, 0], "neutral", [2, 0]),
        (moods, [2], 1, [2]),
        (stars, [1, 2], 2, [0, 1]),
        (stars, [0, 2], 1, [0, 2]),
    ]:
        fields = {"model": classifier(service, *names), "eval_dataset": dataset(service, labelled(evaluated))}
        job = dry_run(service, "classification", dataset(service, labelled(*labels)), **fields)
        assert classes(job) == (names, indexes) and classes(job, "eval")[1] == [1]
        plan = job.show()["plan"]
        assert (plan["fresh_head"], plan["label_counts"]) == (False, [indexes.count(index) for index in range(3)])


def test_a_head_that_does_not_fit_is_replaced_only_by_a_job_that_can_train_one(service: Service) -> None:
    model, rows = classifier(service, "no", "yes"), dataset(service, labelled(1, 2, 3))
    done = dry_run(service, "classification", rows, model=model).wait()
    assert (done["plan"]["labels"], done["plan"]["fresh_head"]) == (["1", "2", "3"], True)
    (warning,) = done["warnings"]
    assert 'the label "2" is neither an index of its 2 classes nor one of their names: "no", "yes"' in warning

    evaluation = {"eval_dataset": rows, "args": {"do_train": False}}
    adapter = {"from": write_folder(service, "adapter", adapter_files())}
    for train, fields, cause in [
        (None, {"model": model, **evaluation}, "only evaluates needs the stored head"),
        (None, evaluation, "no classifier's head to evaluate"),
        (rows, {"model": model, "lora": adapter}, "continues an adapter needs the stored head"),
        (dataset(service, labelled(0, 1)), {"model": model, "eval_dataset": rows}, '"2" is only in the evaluation'),
    ]:
        assert cause in dry_run(service, "classification", train, **fields).failure()["message"]


def test_the_spec_may_name_the_classes_of_a_fresh_head(service: Service) -> None:
    fields = {"model": write_folder(service, "base", model_files()), "model_config": {"id2label": {0: "y", 1: "x"}}}
    for labels, expected in [([1, 0], ["y", "x"]), (["x", "y"], ["y", "x"]), (["z", "x"], ["x", "z"])]:
        job = dry_run(service, "classification", dataset(service, labelled(*labels)), **fields)
        assert classes(job) == (expected, [1, 0]) and job.show()["plan"]["fresh_head"]
        assert ["id2label gives way" in text for text in job.show()["warnings"]] == [True] * ("z" in labels)


def test_a_stray_label_is_found_among_files_read_or_cached(service: Service) -> None:
    service.write("parts/a.parquet", parquet(labelled("a", "b")))
    service.write("parts/b.parquet", parquet(labelled("a", "b", "c", "c")))
    for _ in ["read", "cached"]:
        job = dry_run(service, "classification", dataset(service, labelled("a", "b")), eval_dataset="parts/*.parquet")
        assert 'b.parquet, row 3: the label "c"' in job.failure()["message"]


def class_labelled(service: Service, names: Any, *labels: int) -> str:
    """As `datasets` saves a ClassLabel."""
    features = {"topic": {"names": ["x", "y"]}, "label": {"names": names, "_type": "ClassLabel"}}
    notes = [{1: "huggingface", 2: json.dumps({"info": {"features": features}})}]
    content = parquet(labelled(*labels), footer={5: [{1: "pandas", 2: "{"}, *notes]})
    name: str = service.write(f"{len(list(service.files.iterdir()))}.parquet", content)
    return name


def test_a_class_label_names_a_fresh_head(service: Service) -> None:
    for names, expected in [(["z", "b", "a"],) * 2, (["1", "2", "3"],) * 2, ([7, 8, 9], ["1", "2"])]:
        rows = class_labelled(service, names, 2, 1)
        for _ in ["read", "cached"]:
            job = dry_run(service, "classification", rows)
            assert classes(job) == (expected, [len(expected) - 1, len(expected) - 2]) and not job.show()["warnings"]


def test_a_class_label_that_does_not_fit_is_warned_of(service: Service) -> None:
    rows = class_labelled(service, ["no", "yes"], 0, 1)
    for train, fields, doubt in [
        (rows, {"model": classifier(service, "YES", "NO")}, 'The label 0 is "no" to the dataset'),
        (rows, {"eval_dataset": class_labelled(service, ["yes", "no"], 0)}, "eval_dataset: its ClassLabel has other"),
        (class_labelled(service, ["no", "yes"], 0, -1), {}, "ClassLabel gives way"),
    ]:
        (warning,) = dry_run(service, "classification", train, **fields).wait()["warnings"]
        assert doubt in warning
    assert not dry_run(service, "classification", rows, model=classifier(service, "NO", "YES")).wait()["warnings"]
