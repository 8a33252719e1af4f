"""Writes small Parquet files without pyarrow: `parquet([{"text": "a"}])` gives one's bytes.

The numbers are those of the format's parquet.thrift. Each column of a row group is one page of PLAIN values.
"""

import gzip
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTES, FIXED_BYTES = range(8)
REQUIRED, OPTIONAL, REPEATED = range(3)
NONE, GZIP = 0, 2
# What a schema element says of its meaning.
TEXT, MAP, LIST, JSON = {6: 0}, {6: 1}, {6: 3}, {6: 19}

Struct = dict[int, Any]
Entry = tuple[int, int, Any]  # repetition level, definition level, value or None


class Long(int):
    """Thrift's i64. A plain int is its i32."""


@dataclass
class Field:
    """An element of the schema. A group's value is a dict, and a repeated element's is a list."""

    name: str
    occurs: int
    content: "int | list[Field]"  # how its values are stored, or its children
    meaning: Struct = field(default_factory=dict)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def thrift(value: Any) -> tuple[int, bytes]:
    """The type and the bytes, in the compact protocol."""
    if isinstance(value, bool):
        return 1 if value else 2, b""
    if isinstance(value, int):
        return 6 if isinstance(value, Long) else 5, varint(value << 1 ^ value >> 63)
    if isinstance(value, str):
        return 8, varint(len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [thrift(item) for item in value]
        return 9, bytes([0xF0 | (items[0][0] if items else 12)]) + varint(len(items)) + b"".join(b for _, b in items)
    content, last = b"", 0
    for number in sorted(value):
        kind, body = thrift(value[number])
        content += bytes([number - last << 4 | kind]) + body
        last = number
    return 12, content + b"\0"


def elements(node: Field) -> Iterator[Struct]:
    if isinstance(node.content, int):
        yield {1: node.content, 3: node.occurs, 4: node.name, **node.meaning}
    else:
        yield {3: node.occurs, 4: node.name, 5: len(node.content), **node.meaning}
        for child in node.content:
            yield from elements(child)


def leaves(fields: Sequence[Field]) -> Iterator[list[Field]]:
    """The path to each."""
    for node in fields:
        for rest in [[]] if isinstance(node.content, int) else leaves(node.content):
            yield [node, *rest]


def entries(path: list[Field], value: Any, repetition: int = 0, definition: int = 0, depth: int = 0) -> Iterator[Entry]:
    """A leaf's entries for one row."""
    if not path:
        yield repetition, definition, value
        return
    node, member = path[0], value.get(path[0].name)
    items = [] if member is None else member if node.occurs == REPEATED else [member]
    depth += node.occurs == REPEATED
    if not items:
        yield repetition, definition, None
    for index, item in enumerate(items):
        yield from entries(path[1:], item, depth if index else repetition, definition + (node.occurs > 0), depth)


def counted(content: bytes) -> bytes:
    return struct.pack("<I", len(content)) + content


def plain(storage: Any, values: list[Any]) -> bytes:
    if storage == BOOLEAN:
        return sum(value << index for index, value in enumerate(values)).to_bytes((len(values) + 7) // 8, "little")
    if storage == BYTES:
        return b"".join(counted(value.encode() if isinstance(value, str) else value) for value in values)
    code = {INT32: "i", INT64: "q", FLOAT: "f", DOUBLE: "d"}.get(storage)
    return struct.pack(f"<{len(values)}{code}", *values) if code else b"".join(values)


def page_body(path: list[Field], found: list[Entry]) -> bytes:
    body = b""
    for level, occurrences in enumerate([{REPEATED}, {REPEATED, OPTIONAL}]):
        if any(node.occurs in occurrences for node in path):
            body += counted(b"".join(bytes([2, entry[level]]) for entry in found))  # runs of one
    return body + plain(path[-1].content, [value for _, _, value in found if value is not None])


def parquet_as_stored(
    fields: Sequence[Field],
    rows: Sequence[dict[str, Any]],
    group_rows: int = 1000,
    codec: int = GZIP,
    **changes: Struct,
) -> bytes:
    """`changes` replaces members of each `page` header, `chunk` or `group`, or of the `footer`, to make a file lie."""
    content, groups = bytearray(b"PAR1"), []
    for start in range(0, len(rows), group_rows):
        part, chunks = rows[start : start + group_rows], []
        for path in leaves(fields):
            found = [entry for row in part for entry in entries(path, row)]
            body = page_body(path, found)
            stored = gzip.compress(body, mtime=0) if codec == GZIP else body
            checksum = (zlib.crc32(stored) ^ 2**31) - 2**31  # signed
            header = {1: 0, 2: len(body), 3: len(stored), 4: checksum, 5: {1: len(found), 2: 0, 3: 3, 4: 3}}
            page = thrift(header | changes.get("page", {}))[1] + stored
            size, offset = Long(len(page)), Long(len(content))
            chunk = {1: path[-1].content, 2: [0, 3], 3: [node.name for node in path], 4: codec}
            chunk |= {5: Long(len(found)), 6: size, 7: size, 9: offset}
            chunks.append({2: offset, 3: chunk | changes.get("chunk", {})})
            content += page
        groups.append({1: chunks, 2: Long(len(content)), 3: Long(len(part))} | changes.get("group", {}))
    schema = list(elements(Field("schema", REQUIRED, list(fields))))
    footer = thrift({1: 1, 2: schema, 3: Long(len(rows)), 4: groups} | changes.get("footer", {}))[1]
    return bytes(content) + footer + struct.pack("<I", len(footer)) + b"PAR1"


def infer(name: str, values: list[Any]) -> Field:
    values = [value for value in values if value is not None] or [""]
    if isinstance(values[0], dict):
        return Field(name, OPTIONAL, infer_members(values))
    if isinstance(values[0], list):
        item = infer("element", [item for value in values for item in value])
        return Field(name, OPTIONAL, [Field("list", REPEATED, [item])], LIST)
    storage = {bool: BOOLEAN, int: INT64, float: DOUBLE, str: BYTES, bytes: BYTES}[type(values[0])]
    return Field(name, OPTIONAL, storage, TEXT if isinstance(values[0], str) else {})


def infer_members(objects: Sequence[dict[str, Any]]) -> list[Field]:
    names = dict.fromkeys(name for each in objects for name in each)
    return [infer(name, [each.get(name) for each in objects]) for name in names]


def wrap_lists(value: Any) -> Any:
    if isinstance(value, list):
        return {"list": [{"element": wrap_lists(item)} for item in value]}
    return {name: wrap_lists(member) for name, member in value.items()} if isinstance(value, dict) else value


def parquet(rows: Sequence[dict[str, Any]], **options: Any) -> bytes:
    """Infers the schema as pyarrow does: a struct has every member that any row has."""
    return parquet_as_stored(infer_members(rows), [wrap_lists(row) for row in rows], **options)
