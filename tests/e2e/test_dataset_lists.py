"""Folders, globs and lists of datasets give the tokens of one file that has their rows in order."""

import gzip
import json

from support.api import upload
from support.parquet import parquet
from support.tiny import GPT2, assert_same_training


def texts(*words):
    return [{"text": word} for word in words]


def submit(service, dataset, **fields):
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "dry_run": True}
    return service.submit(**{**spec, "train_dataset": dataset, **fields})


def assert_reads_as(service, dataset, *words):
    job = submit(service, dataset).wait()
    assert (
        job["plan"]["hashes"] == submit(service, service.write("plain.jsonl", texts(*words))).wait()["plan"]["hashes"]
    )
    return job


def test_a_folder_is_its_data_files_in_the_order_of_their_names(service):
    service.write("set/b/2.jsonl.gz", gzip.compress(b'{"text": "three"}'))
    service.write("set/a.jsonl", texts("one", "two"))
    for name in ["README.md", ".hidden.jsonl", "__MACOSX/a.jsonl", "a.jsonl.bak", "notes.csv"]:
        service.write(f"set/{name}", "junk")
    job = assert_reads_as(service, "set", "one", "two", "three")
    assert job["plan"]["datasets"][0]["files"] == 2
    (warning,) = job["warnings"]
    assert "notes.csv" in warning


def test_a_folder_with_splits_gives_each_side_its_own(service):
    service.write("set/train.jsonl", texts("one", "two"))
    service.write("set/test.jsonl", texts("three"))
    plan = submit(service, "set", eval_dataset="set").wait()["plan"]
    assert (plan["num_examples"], plan["evaluation"]["num_examples"]) == (2, 1)
    assert_reads_as(service, {"path": "set", "split": "test"}, "three")
    error = submit(service, {"path": "set", "split": "dev"}).failure()
    assert error["param"] == "train_dataset.split" and "train, test" in error["message"]


def test_evaluation_keeps_to_its_split_and_training_warns_of_held_out_names(service):
    for name in ["train", "test", "a", "b", "Dev=1"]:
        service.write(f"set/{name}.jsonl", texts(name))
    service.write("set/more.xlsx", "junk")
    job = submit(service, "set", eval_dataset="set").wait()
    assert (job["plan"]["num_examples"], job["plan"]["evaluation"]["num_examples"]) == (5, 1)
    assert any(warning.endswith("validation split: Dev=1.jsonl, test.jsonl") for warning in job["warnings"])
    assert "more.xlsx" in submit(service, {"path": "set", "split": "train"}).wait()["warnings"][0]
    service.write("other/train.jsonl", texts("one"))
    assert "no validation or test split" in submit(service, "other", eval_dataset="other").failure()["message"]


def test_an_empty_file_and_a_readme_among_documents_are_named(service):
    for name, text in {"a.md": "one", "b.md": "", "README.md": "about", "part/README.md": "two"}.items():
        service.write(f"set/{name}", text)
    warnings = assert_reads_as(service, "set/**/*.md", "one")["warnings"]
    assert [warning.rpartition(": ")[2] for warning in warnings] == ["part/README.md", "It is empty."]
    service.write("shards/a.parquet", parquet(texts("one")))
    service.write("shards/b.parquet", "")
    assert "shards/b.parquet is empty" in submit(service, "shards").failure()["message"]


def test_joined_files_keep_a_line_break_between_them(service):
    for name, text in {"a": "one", "b": "two\n", "c": "three"}.items():
        service.write(f"set/{name}.txt", text)
    joined = [
        submit(service, {"path": path, "concatenate": True, "append_eos": False}).wait()["plan"]["hashes"]
        for path in ["set", service.write("whole.txt", "one\ntwo\nthree")]
    ]
    assert joined[0] == joined[1]


def test_skip_and_limit_run_across_the_files_of_a_glob(service):
    service.write("set/1.parquet", parquet(texts("one", "two")))
    service.write("set/2.csv", "text\nthree\nfour")
    service.write("set/3.jsonl", "not JSON")
    job = assert_reads_as(service, {"path": "set/[0-9].*", "skip": 1, "limit": 2}, "two", "three")
    assert job["plan"]["datasets"][0]["files"] == 2
    assert "set/3.jsonl, line 1" in submit(service, "set/*").failure()["message"]
    assert "no file matches" in submit(service, "set/*.txt").failure()["message"]


def test_a_changed_or_added_file_is_not_hidden_by_the_cache(service):
    service.write("set/1.txt", "one")
    service.write("set/2.txt", "two")
    assert_reads_as(service, "set", "one", "two")
    service.write("set/2.txt", "owt")
    assert_reads_as(service, "set", "one", "owt")
    service.write("set/3.txt", "three")
    assert_reads_as(service, "set", "one", "owt", "three")


def test_a_link_does_not_lead_a_folder_or_a_glob_outside(service, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    service.write("set/a.txt", "one")
    (service.files / "set/b.txt").symlink_to(tmp_path / "secret.txt")
    for path in ["set", "set/*.txt", f"{tmp_path}/*.txt"]:
        assert "outside the folders" in submit(service, path).failure()["message"]


def test_a_list_joins_its_datasets_and_counts_each(service):
    uploaded = upload(service, json.dumps({"review": "two"}).encode())["id"]
    datasets = [service.write("a.txt", "one\n\nzero"), {"path": uploaded, "text_field": "review", "repeat": 3}]
    plan = assert_reads_as(service, datasets, "one", "zero", "two", "two", "two")["plan"]
    counts = [(each["num_examples"], each["num_tokens"], each["rows"]["read"]) for each in plan["datasets"]]
    assert (counts, plan["rows"]["read"]) == ([(2, 9, 3), (3, 12, 1)], 4)
    error = submit(service, ["a.txt", "typo.txt"]).failure()
    assert error["param"] == "train_dataset.1" and "typo.txt" in error["message"]


def test_a_held_out_row_is_neither_repeated_nor_trained_on(service):
    sets = [{"path": service.write("a.txt", "a\n" * 10), "repeat": 3}, service.write("b.txt", "bb\n" * 20)]
    plan = submit(service, sets, eval_dataset={"split": 0.2}).wait()["plan"]
    assert [each["num_examples"] for each in plan["datasets"]] == [3 * 8, 16]
    assert (plan["evaluation"]["num_examples"], plan["evaluation"]["num_tokens"]) == (6, 2 * 2 + 4 * 3)


def test_a_mixture_trains_alike_on_any_layout_and_across_a_resume(service):
    sets = [{"path": service.write("a.txt", "one\nthree\nseventeen"), "repeat": 2}, service.write("b.txt", "two\nfour")]
    spec = {"dry_run": False, "eval_dataset": sets, "args": {"num_train_epochs": 150, "effective_batch_size": 3}}
    reference, spread = submit(service, sets, **spec), submit(service, sets, workers=2, **spec)
    spread.pids_at(1)
    spread.post("pause")
    spread.wait("paused")
    spread.post("resume", workers=3)
    assert spread.wait()["progress"]["examples_seen"] == reference.wait()["progress"]["examples_seen"] == 150 * 8
    assert_same_training(spread, reference, 2e-4)
    assert not list((service.data / "jobs").glob("*/*.tmp"))
