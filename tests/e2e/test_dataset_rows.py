"""Nothing in a row is passed over in silence: it is read, named in a warning, or refused with what to use."""

import pytest

from support.dry_runs import suggestion
from support.parquet import parquet
from support.tiny import GPT2

ASKED = [{"role": "user", "content": "q"}]
ANSWER = [{"role": "assistant", "content": "a"}]
PAIR = {"prompt": "q", "completion": "a"}


def submit(service, content, name="rows.jsonl", fields=None, **options):
    path = service.write(f"{len(list(service.files.iterdir()))}/{name}", content)
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "dry_run": True, **(fields or {})}
    return service.submit(**spec, train_dataset={"path": path, **options})


def outcome(job):
    done = job.wait()
    return done["plan"]["hashes"]["train_tokens"], done["warnings"]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "rows.parquet"])
def test_an_unread_column_is_named_once_unless_it_is_empty_or_columns_settle_it(service, name):
    rows = [{**PAIR, "hint": "", "note": ""}, *[{**PAIR, "hint": "h", "note": ""}] * 2]
    table = "\n".join(",".join(row) for row in [rows[0], *(row.values() for row in rows)])
    content = {"rows.jsonl": rows, "rows.csv": table, "rows.parquet": parquet(rows)}[name]
    tokens, (warning,) = outcome(submit(service, content, name))
    assert warning.count('"hint"') == 1
    assert ("note" in warning) == (name == "rows.parquet")  # whose unread columns are not unpacked
    assert outcome(submit(service, content, name, columns={"prompt": "prompt", "completion": "completion"})) == (
        tokens,
        [],
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", [{"id": 1, "question": "q", "answer": "a"}]), ("a.csv", "id,question,answer\n1,q,a")],
)
def test_the_columns_that_an_error_suggests_read_the_file(service, name, content):
    columns = suggestion(submit(service, content, name).failure()["message"])
    assert columns == {"prompt": "question", "completion": "answer"}
    assert outcome(submit(service, content, name, columns=columns)) == outcome(submit(service, [PAIR]))


def test_a_column_that_no_row_has_is_refused(service):
    columns = {"instruction": "prompt", "output": "completion", "input": "contxet"}
    assert '"contxet"' in submit(service, [PAIR | {"context": "c"}], columns=columns).failure()["message"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": ASKED + ANSWER, "images": ["cat.png"]}, "`images` cannot be read"),
        ({"prompt": ASKED, "completion": ANSWER, "label": False}, "`label` is false"),
        ({"messages": ASKED, "chosen": ANSWER, "rejected": []}, "`chosen` holds the answer"),
    ],
)
def test_what_would_teach_the_wrong_thing_is_refused_with_the_way_on(service, row, cause):
    chat = {"chat_template": "zephyr"}
    message = submit(service, [row], fields=chat).failure()["message"]
    assert cause in message
    settled = submit(service, [row], fields=chat, columns=suggestion(message))
    assert outcome(settled) == outcome(submit(service, [{"messages": ASKED + ANSWER}], fields=chat))


def test_a_column_of_pictures_in_parquet_matters_only_where_it_has_one(service):
    rows = [{**PAIR, "images": images} for images in ([], None, [b"\x89PNG"])]
    assert outcome(submit(service, parquet(rows), "a.parquet", limit=2)) == outcome(submit(service, [PAIR] * 2))
    assert "row 3: `images` cannot be read" in submit(service, parquet(rows), "a.parquet").failure()["message"]


@pytest.mark.parametrize("mask", ["completion_mask", "assistant_masks"])
def test_a_mask_is_as_good_as_labels(service, mask):
    labelled = outcome(submit(service, [{"input_ids": [5, 6, 7, 8], "labels": [-100, -100, 7, 8]}]))
    assert outcome(submit(service, [{"input_ids": [5, 6, 7, 8], mask: [0, 0, 1, 1]}])) == labelled
    assert "has 3 items" in submit(service, [{"input_ids": [5, 6, 7, 8], mask: [0, 1, 1]}]).failure()["message"]


def test_a_nul_is_text(service):
    assert outcome(submit(service, [{"text": "a\0b"}])) == outcome(submit(service, [{"input_ids": [97, 0, 98, 256]}]))


@pytest.mark.parametrize(
    ("options", "texts"),
    [
        ({"sample_by": "paragraph"}, ["one\ntwo", "three\n"]),
        ({"sample_by": "document"}, ["one\ntwo\n\nthree\n"]),
        ({"concatenate": True, "append_eos": False}, ["one\ntwo\n\nthree\n"]),
    ],
)
def test_a_text_file_can_keep_its_line_breaks(service, options, texts):
    plain = submit(service, [{"text": text} for text in texts], append_eos=options.get("append_eos"))
    assert outcome(submit(service, "one\r\ntwo\r\n\r\nthree\r\n", "a.txt", **options)) == outcome(plain)
