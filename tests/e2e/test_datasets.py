"""Datasets through the whole service, as dry runs. The unit tests cover the readers' many cases."""

import csv
import gzip
import io
import json

import pytest

from support.tiny import GPT2

TEXTS = ["Café “crème”, 5€", "two; 2", "three"]
CHAT = {"messages": [{"role": "user", "content": "x"}, {"role": "assistant", "content": "y"}]}


def submit(service, dataset, **fields):
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "train_dataset": dataset, "dry_run": True}
    return service.submit(**{**spec, **fields})


def plan_of(service, dataset, **fields):
    return submit(service, dataset, **fields).wait()["plan"]


def first_example(job):
    job.wait()
    (event,) = job.events("plan")
    return [(segment["text"], segment["trained"]) for segment in event["data"]["example"]["segments"]]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def toy_tokenizer(service, adds_bos):
    """Letters, and one merge: a + b."""
    vocabulary = {token: id for id, token in enumerate(["<s>", "</s>", *"abxy[]/ INST", "ab"])}
    bos = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}
    tokenizer = {
        "added_tokens": [
            {"id": vocabulary[token], "content": token, "special": True, "normalized": False}
            for token in ("<s>", "</s>")
        ],
        "post_processor": {"type": "TemplateProcessing", "single": bos, "special_tokens": special}
        if adds_bos
        else None,
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [["a", "b"]]},
    }
    service.write("toy/tokenizer.json", json.dumps(tokenizer))
    service.write(
        "toy/tokenizer_config.json", json.dumps({"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"})
    )
    return "toy"


def test_every_way_of_saving_gives_the_same_tokens(service):
    lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)
    cells = [["id", "Text"], *enumerate(TEXTS)]
    files = {
        "windows.txt": "\r\n\r\n".join(TEXTS).encode("utf-8-sig"),
        "rows.jsonl": lines,
        "windows.jsonl": lines.replace("\n", "\r\n").encode("utf-8-sig"),
        "array.json.gz": gzip.compress(json.dumps([{"text": text} for text in TEXTS], indent=2).encode()),
        "unix.csv": table(cells, lineterminator="\n"),
        "windows.csv": table(cells).encode("utf-8-sig"),
        "german.csv": table([["Bericht", ""], ["", ""], *cells], delimiter=";").encode("cp1252"),
        "unicode.tsv": table(cells, delimiter="\t").encode("utf-16"),
    }
    clean = plan_of(service, service.write("rows.txt", "\n".join(TEXTS)))
    assert clean["num_tokens"] == sum(len(text.encode()) + 1 for text in TEXTS)
    jobs = {name: submit(service, service.write(name, content)) for name, content in files.items()}
    hashes = {name: job.wait()["plan"]["hashes"]["train_tokens"] for name, job in jobs.items()}
    assert hashes == dict.fromkeys(files, clean["hashes"]["train_tokens"])
    assert any("Windows-1252" in event["message"] for event in jobs["german.csv"].events("notice"))


def test_a_number_may_have_any_length(service):
    plain = plan_of(service, service.write("plain.jsonl", '{"input_ids": [1, 2]}\n'))
    row = f'{{"input_ids": [1, 2.{"0" * 100}], "answer": {7**200}, "score": -0.{"3" * 100}e-5}}\n'
    assert plan_of(service, service.write("long.jsonl", row))["hashes"] == plain["hashes"]


def test_cells_stay_strings(service):
    texts = ["null", "NA", "None", "007", 'a, "b"\nc']
    service.write("cells.csv", table([["review"], *([text] for text in texts)]))
    plan = plan_of(service, {"path": "cells.csv", "text_field": "review"})
    exact = plan_of(service, service.write("ids.jsonl", [{"input_ids": [*text.encode(), 256]} for text in texts]))
    assert plan["num_examples"] == 5
    assert plan["hashes"]["train_tokens"] == exact["hashes"]["train_tokens"]


def test_eos_is_a_target_although_it_is_the_padding_token(service):
    plan = plan_of(service, service.write("rows.txt", "xy\nxyxy\n"), tokenizer=toy_tokenizer(service, adds_bos=False))
    assert (plan["num_tokens"], plan["num_target_tokens"]) == (8, 6)


def test_a_token_across_the_boundary_belongs_to_the_answer(service):
    rows = service.write("rows.jsonl", [{"prompt": "xa", "completion": "by"}])
    job = submit(service, rows, tokenizer=toy_tokenizer(service, adds_bos=False))
    assert first_example(job) == [("x", False), ("aby</s>", True)]
    assert job.show()["plan"]["num_target_tokens"] == 3


@pytest.mark.parametrize(
    "row",
    [
        {"text": "xy"},
        {"text": "<s>xy</s>"},
        {"prompt": "x", "completion": "y"},
        CHAT,
    ],
)
def test_bos_and_eos_come_once(service, row):
    tokenizer = toy_tokenizer(service, adds_bos=True)
    job = submit(service, service.write("rows.jsonl", [row]), tokenizer=tokenizer, chat_template="llama2")
    text = "".join(text for text, _ in first_example(job))
    assert text.startswith("<s>") and text.endswith("</s>")
    assert (text.count("<s>"), text.count("</s>")) == (1, 1)


def test_a_template_with_a_date_does_not_read_the_clock(launch):
    marks = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    fields = {
        "model": {"config": {**GPT2, "n_positions": 256}},
        "special_tokens": {"bos_token": marks[0], "additional_special_tokens": marks[1:]},
        "chat_template": "llama3.2",
    }
    examples = []
    for zone in ("EAST-14", "WEST+12"):  # never on the same day
        service = launch(env={"TZ": zone})
        examples.append(first_example(submit(service, service.write("rows.jsonl", [CHAT]), **fields)))
    assert examples[0] == examples[1]
    assert "Today Date: 26 Jul 2024" in examples[0][0][0]
    assert examples[0][1] == ("y<|eot_id|>", True)


def test_rows_are_accounted_for(service):
    rows = [
        {"text": "short"},
        {"text": ""},
        {"prompt": "q" * 9, "completion": "a"},
        {"prompt": "q", "completion": "a" * 9},
    ]
    job = submit(service, service.write("rows.jsonl", rows), max_length=8).wait()
    assert job["plan"]["rows"] == {"read": 4, "used": 2, "blank": 1, "without_targets": 1, "truncated": 2}
    assert any("cut the answer short in 2 of 4 rows" in warning for warning in job["warnings"])


def test_skip_limit_and_concatenate(service):
    path = service.write("rows.csv", table([["review"], *([f"{row:04}"] for row in range(1000))]))
    rows = {"path": path, "text_field": "review"}
    job = submit(service, {**rows, "skip": 100, "concatenate": True}, eval_dataset={**rows, "limit": 100}, max_length=8)
    assert first_example(job)[1][0].startswith("100")
    plan = job.show()["plan"]
    assert (plan["num_tokens"], plan["num_examples"]) == (4500, 563)
    assert plan["evaluation"]["num_examples"] == 100


def test_the_split_ignores_the_seed(launch):
    plans = []
    for seed in (1, 2):
        service = launch()  # each with a cache of its own
        path = service.write("rows.txt", "".join(f"row {row}\n" for row in range(1000)))
        plans.append(plan_of(service, path, eval_dataset={"split": 0.07}, args={"seed": seed}))
    assert (plans[0]["num_examples"], plans[0]["evaluation"]["num_examples"]) == (930, 70)
    assert plans[0]["hashes"] == plans[1]["hashes"]


def test_jobs_share_the_cache_until_the_file_changes(service):
    path = service.write("rows.txt", "one\ntwo\n")
    together = [submit(service, path) for _ in range(3)]
    assert len({job.wait()["plan"]["hashes"]["train_tokens"] for job in together}) == 1
    later = submit(service, path)
    later.wait()
    (entry,) = service.data.rglob("tokens/*/train.tokens")
    (own,) = service.data.rglob(f"{later.id}/train.tokens")
    assert own.samefile(entry)
    service.write(path, "one\nt\no\n")
    assert plan_of(service, path)["num_examples"] == 3


def test_bad_files_fail_with_the_cause_and_the_service_goes_on(service):
    cases = {
        service.write("a.jsonl", '{"text": "a"}\n\n{"text": oops}\n'): "a.jsonl, line 3: invalid JSON",
        service.write(
            "b.jsonl", [{"input_ids": [1, 2]}, {"input_ids": [1, 257]}]
        ): "b.jsonl, line 2: input_ids[1] is 257",
        service.write("a.csv", "id,review\n1,good\n"): 'found "id", "review"',
        service.write("a.parquet", b"PAR1\x15\x04\x15\x00PAR1"): "a.parquet: the Parquet file has no footer",
    }
    for job, cause in [(submit(service, path), cause) for path, cause in cases.items()]:
        error = job.failure()
        assert error["code"] == "bad_dataset"
        assert cause in error["message"]
    assert plan_of(service, {"path": "a.csv", "text_field": "review"})["num_examples"] == 1
