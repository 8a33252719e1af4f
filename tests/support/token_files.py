"""Reads the token files of a job, which no route serves. runtime/data/token_format.h has the layout."""

import struct
from dataclasses import dataclass
from pathlib import Path

HEADER, ENTRY = struct.Struct("<8s2I5qQ"), struct.Struct("<Q4i")
LABELS_MASKED = 1


@dataclass
class Example:
    ids: list[int]
    trained: list[bool]
    second: int
    class_index: int


def read_examples(path: Path) -> list[Example]:
    content = path.read_bytes()
    _, _, id_bytes, *_, index_offset = HEADER.unpack_from(content)
    examples = []
    for offset, length, _, second, class_index in ENTRY.iter_unpack(content[index_offset:]):
        ids = struct.unpack_from(f"<{length}{'H' if id_bytes == 2 else 'i'}", content, offset + 1)
        mask = offset + 1 + length * id_bytes
        trained = [content[offset] != LABELS_MASKED or bool(content[mask + i // 8] >> i % 8 & 1) for i in range(length)]
        examples.append(Example(list(ids), trained, second, class_index))
    return examples
