"""Prints as JSON the one run that a tracker, named as the argument, has stored in the current folder."""

import collections
import json
import struct
import sys
from pathlib import Path

BLOCK_BYTES, FILE_HEADER_BYTES, PIECE_HEADER = 32768, 7, struct.Struct("<IHB")
WHOLE, LAST = 1, 4


def log_entries(data):
    """An offline run is a log in LevelDB's format, for which wandb has no reader in Python."""
    at, entry = FILE_HEADER_BYTES, b""
    while at < len(data):
        if (left := -at % BLOCK_BYTES) < PIECE_HEADER.size:
            at += left
        _, length, kind = PIECE_HEADER.unpack_from(data, at)
        at += PIECE_HEADER.size + length
        entry += data[at - length : at]
        if kind in (WHOLE, LAST):
            yield entry
            entry = b""


def read_wandb():
    from wandb.proto.wandb_internal_pb2 import Record

    def members(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    (path,) = Path().glob("wandb/offline-run-*/*.wandb")
    records = collections.defaultdict(list)
    for record in map(Record.FromString, log_entries(path.read_bytes())):
        records[record.WhichOneof("record_type")].append(getattr(record, record.WhichOneof("record_type")))
    assert [(metric.glob_name, metric.step_metric) for metric in records["metric"] if metric.glob_name] == [
        ("*", "step")
    ]
    series = collections.defaultdict(list)
    for row in (members(history.item) for history in records["history"]):
        for name in row:
            series[name].append((row["step"], row[name]))
    run = records["run"][0]
    return run.display_name, members(run.config.update), records["exit"][-1].exit_code, series


def read_mlflow():
    import mlflow

    client = mlflow.MlflowClient()
    (run,) = client.search_runs(["0"])
    series = {}
    for name in run.data.metrics:
        points = sorted(client.get_metric_history(run.info.run_id, name), key=lambda point: point.timestamp)
        series[name] = [(point.step, point.value) for point in points]
    return run.info.run_name, run.data.params, run.info.status, series


run = {"wandb": read_wandb, "mlflow": read_mlflow}[sys.argv[1]]()
print(json.dumps(dict(zip(("name", "settings", "ending", "series"), run, strict=True))))
