"""Transformers at its best: one process on each core, already loaded, tokenizing its share of the rows in batches."""

import json
import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

BATCH = 1000
loaded: dict[str, Any] = {}  # before the processes are forked


def count_tokens(lines: list[bytes]) -> int:
    rows = [json.loads(line) for line in lines]
    batch = [row["messages"] for row in rows]
    encoded = loaded["tokenizer"].apply_chat_template(batch, tools=rows[0]["tools"], return_dict=False)
    return sum(map(len, encoded))


def measure_peer(path: Path, tokenizer: str, template: str | None) -> tuple[float, int]:
    """Its seconds and tokens. It finds no targets and writes nothing."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    loaded["tokenizer"] = AutoTokenizer.from_pretrained(tokenizer, model_max_length=10**9)
    loaded["tokenizer"].chat_template = template or loaded["tokenizer"].chat_template
    lines = path.read_bytes().splitlines()
    count_tokens(lines[:BATCH])
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        started = time.monotonic()
        tokens = sum(pool.imap_unordered(count_tokens, (lines[at : at + BATCH] for at in range(0, len(lines), BATCH))))
        return time.monotonic() - started, tokens
