"""Jobs that only read their datasets, with the byte tokenizer."""

import csv
import io
import json
from typing import Any

from support.parquet import parquet
from support.service import Job, Service
from support.tiny import GPT2
from support.token_files import Example, read_examples

Rows = list[dict[str, Any]]
FORMATS = ["rows.jsonl", "rows.csv", "rows.parquet"]


def saved_as(name: str, rows: Rows) -> Rows | str | bytes:
    """A table has its lists and objects as JSON."""
    if not name.endswith(".csv"):
        return parquet(rows) if name.endswith(".parquet") else rows
    text = io.StringIO()
    table = csv.DictWriter(text, list(rows[0]))
    table.writeheader()
    for row in rows:
        table.writerow({key: json.dumps(cell) if isinstance(cell, list | dict) else cell for key, cell in row.items()})
    return text.getvalue()


def dataset(service: Service, content: Rows | str, name: str = "rows.jsonl", **options: Any) -> dict[str, Any]:
    saved = content if isinstance(content, str) else saved_as(name, content)
    return {"path": service.write(f"{len(list(service.files.iterdir()))}/{name}", saved), **options}


def dry_run(service: Service, task: str, train: Any, **fields: Any) -> Job:
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "dry_run": True, **fields}
    job: Job = service.submit(task=task, train_dataset=train, **spec)
    return job


def examples(job: Job, name: str = "train") -> list[Example]:
    job.wait()
    return read_examples(job.service.data / "jobs" / job.id / f"{name}.tokens")


def suggestion(message: str) -> Any:
    """The `columns` that a message gives."""
    start = message.index('"columns": ')
    return json.JSONDecoder().raw_decode(message, start + len('"columns": '))[0]
