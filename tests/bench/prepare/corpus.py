"""Made-up text, in the formats and the shapes that datasets come in."""

import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

Json = dict[str, Any]

HEADERS = {"txt": "", "jsonl": "", "csv": "id,text\n"}
ROWS = {"txt": "{}\n", "jsonl": '{{"id": 1, "text": "{}"}}\n', "csv": '1,"{}"\n'}
FORMATS = [*ROWS, "parquet"]
ROWS_IN_A_GROUP = 300_000  # about 100 MB before compression, as `datasets` writes them
QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Looks it up.", "parameters": QUERY}}]


def make_sentences() -> list[str]:
    """Some megabytes of words whose frequencies follow Zipf's law, as those of real words do."""
    generator = random.Random(0)
    syllables = [first + rest for first in "bcdfghlmnprstvw" for rest in ("a", "e", "i", "o", "er", "in", "on", "at")]
    words = ["".join(generator.choices(syllables, k=len(str(rank)) // 2 + 1)) for rank in range(200_000)]
    weights = list(itertools.accumulate(1 / (rank + 1) for rank in range(len(words))))
    lines = (generator.choices(words, cum_weights=weights, k=generator.randint(5, 120)) for _ in range(30_000))
    return [" ".join(line).capitalize() + "." for line in lines]


def write_corpus(path: Path, sentences: list[str], size: int) -> None:
    """Writes until the file has `size` bytes."""
    generator, kind = random.Random(size), path.suffix[1:]
    with path.open("wb") as file:
        if kind == "parquet":
            with pq.ParquetWriter(file, pa.schema({"text": pa.string()})) as writer:
                while file.tell() < size:
                    count = min(ROWS_IN_A_GROUP, (size - file.tell()) // 300 + 1)
                    writer.write_table(pa.table({"text": generator.choices(sentences, k=count)}))
            return
        file.write(HEADERS[kind].encode())
        while file.tell() < size:
            file.write("".join(map(ROWS[kind].format, generator.choices(sentences, k=100))).encode())


def conversations(sentences: list[str], with_tools: bool) -> Iterator[Json]:
    """Of one to three exchanges. `with_tools`, each has a call and its result, and the last answer has reasoning."""
    generator = random.Random(0)
    while True:
        messages: list[Json] = []
        for _ in range(generator.randint(1, 3)):
            question, result, answer = generator.choices(sentences, k=3)
            call = {"type": "function", "function": {"name": "look_up", "arguments": {"query": question[:30]}}}
            use: list[Json] = [
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"role": "tool", "content": result},
            ]
            messages += [{"role": "user", "content": question}, *use * with_tools]
            messages.append({"role": "assistant", "content": answer})
        if with_tools:
            messages[-1]["reasoning_content"] = generator.choice(sentences)
        yield {"messages": messages, "tools": TOOLS if with_tools else None}


def write_conversations(path: Path, sentences: list[str], count: int, with_tools: bool) -> None:
    with path.open("w") as file:
        for row in itertools.islice(conversations(sentences, with_tools), count):
            print(json.dumps(row), file=file)
