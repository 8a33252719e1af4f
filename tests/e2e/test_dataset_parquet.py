"""A Parquet file gives the tokens that the same rows give as JSON Lines, or an error that names the cause."""

import gzip

from support.api import upload
from support.parquet import (
    BYTES,
    FIXED_BYTES,
    INT32,
    JSON,
    LIST,
    NONE,
    OPTIONAL,
    REPEATED,
    REQUIRED,
    TEXT,
    Field,
    Long,
    parquet,
    parquet_as_stored,
)
from support.tiny import GPT2

TEXTS = [{"text": f'café "{row}"\\\n\t\x01😀'} for row in range(25)]
CHAT = [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}]
IDS = [{"input_ids": [1, 2, 3]}, {"input_ids": [4, 5]}]


def submit(service, dataset):
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "chat_template": "chatml", "dry_run": True}
    return service.submit(**spec, train_dataset=dataset)


def assert_reads_as(service, dataset, rows):
    jobs = submit(service, dataset), submit(service, service.write("plain.jsonl", rows))
    plan, plain = (job.wait()["plan"] for job in jobs)
    assert (plan["num_examples"], plan["hashes"]) == (len(rows), plain["hashes"])


def assert_refused(service, cases):
    """Takes each cause's file, or its file and the dataset's other fields."""
    jobs = {}
    for cause, case in cases.items():
        content, fields = case if isinstance(case, tuple) else (case, {})
        jobs[cause] = submit(service, {"path": service.write(f"{len(jobs)}/a.parquet", content), **fields})
    for cause, job in jobs.items():
        error = job.failure()
        assert error["code"] == "bad_dataset" and cause in error["message"], cause


def test_every_kind_of_row_reads_as_its_json_line(service):
    weighted = {"messages": [*CHAT, CHAT[0], CHAT[1] | {"weight": 0}]}
    rows = [*TEXTS, {"messages": CHAT}, weighted, {"prompt": "a", "completion": "b"}, *IDS]
    rows.append({"input_ids": [7, 8, 9], "labels": [-100, -100, 9]})
    assert_reads_as(service, service.write("rows.parquet", parquet(rows, group_rows=7)), rows)


def test_a_file_is_known_by_its_bytes(service):
    content = parquet(TEXTS, codec=NONE)
    assert_reads_as(service, service.write("rows.txt", content), TEXTS)
    assert_reads_as(service, {"path": service.write("rows", content), "format": "parquet"}, TEXTS)
    assert_reads_as(service, upload(service, content)["id"], TEXTS)
    assert_reads_as(service, service.write("misnamed.parquet", TEXTS), TEXTS)


def test_skip_and_limit_count_rows_across_row_groups(service):
    dataset = {"path": service.write("rows.parquet", parquet(TEXTS, group_rows=4)), "skip": 6, "limit": 11}
    assert_reads_as(service, dataset, TEXTS[6:17])


def test_older_layouts_of_lists(service):
    members = [Field("role", REQUIRED, BYTES, TEXT), Field("content", REQUIRED, BYTES)]
    cases = [
        (Field("input_ids", REPEATED, INT32), IDS),
        (Field("input_ids", OPTIONAL, [Field("array", REPEATED, INT32)], LIST), IDS),
        (Field("messages", REPEATED, members), [{"messages": CHAT}]),
        (Field("messages", REQUIRED, [Field("bag", REPEATED, members)], LIST), [{"messages": CHAT}]),
    ]
    for field, rows in cases:
        stored = [{field.name: {field.content[0].name: row[field.name]}} for row in rows] if field.meaning else rows
        assert_reads_as(service, service.write("rows.parquet", parquet_as_stored([field], stored)), rows)


def test_a_column_of_json_gives_its_values(service):
    fields = [Field("input_ids", OPTIONAL, BYTES, JSON)]
    content = parquet_as_stored(fields, [{"input_ids": "[1,\n2, 3]\n"}, {"input_ids": " [4, 5]"}])
    assert_reads_as(service, service.write("rows.parquet", content), IDS)
    smuggled = parquet_as_stored(fields, [{"input_ids": "[1, 2]"}, {"input_ids": '[1, 2], "labels": [3, 4]'}])
    assert_refused(service, {'row 2: column "input_ids": invalid JSON': smuggled})


def test_only_a_column_that_is_used_is_decoded(service):
    fields = [
        Field("span", REQUIRED, FIXED_BYTES, {2: 12, 6: 21}),
        Field("text", REQUIRED, BYTES, TEXT),
        Field("blob", REQUIRED, BYTES),
    ]
    rows = [row | {"span": bytes(12), "blob": b"a\x89PNG" if index == 2 else b"a"} for index, row in enumerate(TEXTS)]
    content = parquet_as_stored(fields, rows, codec=NONE)
    assert_reads_as(service, service.write("rows.parquet", content.replace(b"PNG", b"GIF")), TEXTS)
    cases = {
        'column "span": its type is INTERVAL': (content, {"text_field": "span"}),
        'row 3: column "blob": it holds bytes that are not UTF-8 text, from byte 2': (content, {"text_field": "blob"}),
    }
    assert_refused(service, cases)


def test_files_that_cannot_be_read_name_the_cause(service):
    whole = parquet(TEXTS, group_rows=10, codec=NONE)
    cases = {
        "a.parquet: the Parquet file has no footer: it is cut short": whole[:-1],
        'row 11: column "text": the Parquet data is damaged (a page\'s checksum': whole.replace(b'"17"', b'"71"'),
        "row 26: the Parquet data is damaged (it has fewer rows": parquet(TEXTS, footer={3: Long(26)}),
        "do not line up with the rows": parquet(TEXTS, group={3: Long(24)}, footer={3: Long(24)}),
        "a.parquet, row 2: input_ids[1] is 999": parquet([IDS[0], {"input_ids": [1, 999]}]),
        "Git LFS pointer": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n",
        "is not a Parquet file": "Entry not found",
        "an encrypted Parquet file": b"PARE" + whole[4:-4] + b"PARE",
        "without encryption": parquet(TEXTS, footer={8: {1: {}}}),
        "compressed with LZO": parquet(TEXTS, codec=3),
        "compressed with Brotli": parquet(TEXTS, codec=4),
        "an Arrow file": b"ARROW1\0\0\xff\xff\xff\xff",
        "unpack the file": gzip.compress(whole),
        'is a Parquet file, but `format` is "jsonl"': (whole, {"format": "jsonl"}),
        "`encoding` does not apply to Parquet": (whole, {"encoding": "latin1"}),
        '`sample_by` applies only to text, and its format is "parquet"': (whole, {"sample_by": "document"}),
    }
    assert_refused(service, cases)


def test_sizes_that_the_bytes_do_not_justify_are_refused(service):
    huge = 2**31 - 1
    cases = {
        'row 1: column "text": it unpacks to more than': parquet(TEXTS, page={2: huge}),
        "row 1: it unpacks to more than": parquet(TEXTS, group={3: Long(2**62)}),
        "a page's sizes are out of range": parquet(TEXTS, page={3: huge}),
        "a page does not decompress": parquet(TEXTS, page={2: 10}),
        "a column is larger than the file": parquet(TEXTS, chunk={7: Long(2**40)}),
        "its pages lie outside the file": parquet(TEXTS, chunk={9: Long(2**40)}),
        "the row is longer than the limit of 16 MiB": parquet([{"text": "a" * (17 << 20)}]),
    }
    assert_refused(service, cases)


def test_sample_by_makes_a_file_text_whatever_it_looks_like(service):
    dataset = {"path": service.write("notes.txt", TEXTS[:2]), "sample_by": "document"}
    found, told = (submit(service, dataset | more).wait()["plan"] for more in ({}, {"format": "text"}))
    assert found["hashes"] == told["hashes"] != submit(service, dataset["path"]).wait()["plan"]["hashes"]
