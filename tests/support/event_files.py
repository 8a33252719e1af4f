"""Reads the TensorBoard files of a job. The parity tests use TensorBoard itself, which also checks the checksums."""

import collections
import struct


def varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def fields(data):
    at = 0
    while at < len(data):
        key, at = varint(data, at)
        size, at = varint(data, at) if key & 7 in (0, 2) else ({1: 8, 5: 4}[key & 7], at)
        yield key >> 3, data[at : at + size] if key & 7 else size
        at += size if key & 7 else 0


def events(data):
    """Up to one that is still being written."""
    at = 0
    while at + 12 <= len(data) and (end := at + 16 + int.from_bytes(data[at : at + 8], "little")) <= len(data):
        yield dict(fields(data[at + 12 : end - 4]))
        at = end


def scalars(job):
    """Each tag's steps and values, from all of the job's files."""
    found = collections.defaultdict(list)
    for path in sorted((job.service.data / "jobs" / job.id).glob("tensorboard/*")):
        for event in events(path.read_bytes()):
            for value in (dict(fields(value)) for _, value in fields(event.get(5, b""))):
                found[value[1].decode()].append((event[2], *struct.unpack("<f", value[2])))
    return dict(found)
