"""The other ways to be told: the stream of all jobs, Prometheus's series, CSV, and TensorBoard's files."""

import contextlib
import csv
import http.client
import io
import json
import signal
import sqlite3
import struct

import pytest

from support.api import connect, gauge
from support.commands import allow_commands, python
from support.event_files import scalars
from support.puppets import finish
from support.service import eventually
from support.tiny import tiny_spec


def follow(service, query="", **headers):
    connection = connect(service)
    connection.request("GET", f"/v1/stream?{query}", headers={"Connection": "close", **headers})
    return connection.getresponse()


def take(stream, count):
    return [json.loads(stream.readline()) for _ in range(count)]


def edit_database(service, script):
    service.stop()
    with contextlib.closing(sqlite3.connect(service.data / "lockstep.db")) as database:
        database.executescript(script)
    service.start()


def test_one_stream_has_every_change_across_restarts(service):
    spec = tiny_spec(service, args={"max_steps": 1})
    service.run(**spec, dry_run=True)
    with follow(service, "format=ndjson") as stream:
        assert take(stream, 1) == [{"id": 2, "type": "heartbeat"}]
        job = service.run(**spec, name="second")
        changes = take(stream, 4)
    assert [change["id"] for change in changes] == [3, 4, 5, 6]
    for change, event in zip(changes, job.events("state"), strict=True):
        assert (change["job_id"], change["name"]) == (job.id, "second")
        assert [change[key] for key in ("type", "message", "data")] == [
            event[key] for key in ("type", "message", "data")
        ]
    service.stop(signal.SIGKILL)
    service.start()
    with follow(service, "after=0", **{"Last-Event-ID": "5"}) as stream:
        assert [stream.readline() for _ in range(2)] == [b"id: 6\n", b"event: state\n"]
        assert json.loads(stream.readline().removeprefix(b"data: ")) == changes[-1]
        service.expect(200, "DELETE", job.path)
        assert [stream.readline() for _ in range(3)] == [b"\n", b"id: 7\n", b"event: deleted\n"]
    assert "the last is 7" in service.expect(400, "GET", "/v1/stream?after=8")["error"]["message"]


def test_changes_that_are_gone_are_a_gap(service):
    service.run(**tiny_spec(service, dry_run=True))
    rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100003)"
    edit_database(service, f"""{rows} INSERT INTO changes (type, json) SELECT 'state', '{{"type":"state"}}' FROM n""")
    with follow(service, "format=ndjson&after=2") as stream:
        gap, *rest = take(stream, 200)
    assert gap == {"id": 5, "type": "gap", "data": {"missed": 3}}
    assert [change["id"] for change in rest] == list(range(6, 205))


def scraped_jobs(service):
    lines = service.request("GET", "/metrics").body.decode().splitlines()
    return [line.split('"')[1] for line in lines if line.startswith("lockstep_job_info")]


def test_prometheus_has_running_jobs_and_the_latest_to_end(theatre):
    stage = theatre()
    service = stage.service
    service.run(**tiny_spec(service, dry_run=True))
    job = stage.submit(name='a\\b"c', args={"max_steps": 9})
    [rank] = stage.ranks(job)
    rank.steps(1, 3)
    job.pids_at(3)
    for name, value in {"step": 3, "loss": 1 / 3, "examples_seen": 24, "planned_steps": 9}.items():
        assert gauge(service, f'lockstep_job_{name}{{job_id="{job.id}"}}') == value
    assert gauge(service, rf'lockstep_job_info{{job_id="{job.id}",name="a\\b\"c",state="running"}}') == 1
    assert b"lockstep_job_evaluation_loss{" not in service.request("GET", "/metrics").body
    assert (scraped_jobs(service), gauge(service, "lockstep_job_series_incomplete")) == ([job.id], 0)

    spec = tiny_spec(service)
    ended = [service.submit(**spec).post("cancel")["id"] for _ in range(101)]
    assert scraped_jobs(service) == [job.id, *ended[:1:-1]]
    assert gauge(service, "lockstep_job_series_incomplete") == 1
    finish(job, [rank])
    edit_database(service, f"UPDATE jobs SET finished_at = finished_at - 901 WHERE id <> '{job.id}'")
    assert scraped_jobs(service) == [job.id]


def table(service, path):
    reply = service.request("GET", path)
    assert (reply.status, reply.headers.get_content_type()) == (200, "text/csv"), reply.body
    rows = csv.DictReader(io.StringIO(reply.body.decode(), newline=""))
    return [{name: json.loads(cell or "null") for name, cell in row.items()} for row in rows]


def test_a_csv_is_the_whole_history_and_a_result_file(service):
    spec = tiny_spec(service, [4] * 8, args={"max_steps": 150, "eval_strategy": "steps", "eval_steps": 2})
    job = service.run(**spec, eval_dataset=spec["train_dataset"])
    files = service.get(f"/v1/fine_tuning/jobs/{job.id}")["result_files"]
    for kind, file, alias in zip(("metrics", "evaluations"), files, ("train_loss", "valid_loss"), strict=True):
        records = [{k: v for k, v in record.items() if k not in ("id", "type")} for record in job.records(kind)]
        assert table(service, f"{job.path}/{kind}?format=csv") == records
        assert table(service, f"/v1/files/{file}/content") == [{**row, alias: row["loss"]} for row in records]
        shown = service.get(f"/v1/files/{file}")
        assert shown["bytes"] == len(service.request("GET", f"/v1/files/{file}/content").body)
        assert (shown["filename"], shown["purpose"]) == (f"{job.id}-{kind}.csv", "fine-tune-results")
    part = table(service, f"{job.path}/metrics?format=csv&after_step=70&before_step=73")
    assert [row["step"] for row in part] == [71, 72]
    assert service.expect(400, "GET", f"{job.path}/metrics?format=csv&max_points=9")["error"]["param"] == "max_points"
    service.expect(409, "DELETE", f"/v1/files/{files[0]}")
    service.expect(200, "DELETE", job.path)
    for path in f"/v1/files/{files[0]}", f"/v1/files/{files[0]}/content", f"{job.path}/evaluations?format=csv":
        service.expect(404, "GET", path)


def test_a_programs_own_names_are_text_in_a_csv_and_tags_in_tensorboard(launch):
    service = allow_commands(launch)
    source = """
        lockstep.report(loss=2)
        lockstep.report(loss=1, metrics={"=1+1": -1, 'a,"b"': 2, "1/2": 3})
        lockstep.report("evaluation", loss=0.5, metrics={"eval_loss": 0.5, "eval_wer": 0.25, "note": "=x"})
    """
    job = service.run(command=python(source), tensorboard=True)
    own = [list(row.items())[-3:] for row in table(service, f"{job.path}/metrics?format=csv")]
    assert own == [[("'=1+1", None), ('a,"b"', None), ("'1/2", None)], [("'=1+1", -1), ('a,"b"', 2), ("'1/2", 3)]]
    [row] = table(service, f"{job.path}/evaluations?format=csv")
    assert list(row.items())[-2:] == [("metrics.eval_loss", 0.5), ("metrics.eval_wer", 0.25)]
    found = eventually(lambda: "eval/wer" in (found := scalars(job)) and found, "the evaluation")
    assert [found[tag] for tag in ("train/=1+1", "eval/loss", "eval/wer")] == [[(2, -1)], [(2, 0.5)], [(2, 0.25)]]


@pytest.mark.slow
def test_a_csv_breaks_off_if_its_job_goes_back(theatre):
    stage = theatre()
    job = stage.submit()
    [rank] = stage.ranks(job)
    for step in range(1, 3001):  # more than a connection buffers
        rank.send("metrics", record={"step": step, **{f"m{i}": 1 / 3 for i in range(100)}})
    job.pids_at(3000)
    with contextlib.closing(connect(stage.service)) as connection:
        connection.request("GET", f"{job.path}/metrics?format=csv")
        reply = connection.getresponse()
        rank.exit(1)
        stage.ranks(job)
        eventually(lambda: job.events("restarted"), "the restart")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


def await_losses(job, last):
    """Puppets report 1 / step."""
    expected = [(step, *struct.unpack("f", struct.pack("f", 1 / step))) for step in range(1, last + 1)]
    eventually(lambda: scalars(job).get("train/loss", []) == expected, f"the event file to end at step {last}")


def test_an_event_file_follows_its_job_back_and_through_a_crash(theatre):
    stage = theatre()
    job = stage.submit(args={"report_to": ["tensorboard"]})
    [rank] = stage.ranks(job)
    rank.steps(1, 1200)
    rank.save(1200)
    rank.steps(1201, 1205)
    await_losses(job, 1205)
    rank.exit(1)
    [rank] = stage.ranks(job, resumed=1200)
    await_losses(job, 1200)
    rank.steps(1201, 1202)
    job.pids_at(1202)
    job.post("cancel")
    stage.service.stop(signal.SIGKILL)
    stage.service.start()
    await_losses(job, 1202)
    plain = stage.submit()
    [rank] = stage.ranks(plain)
    rank.steps(1, 1)
    finish(plain, [rank])
    stage.service.stop()
    assert [path.parent.name for path in stage.service.data.glob("jobs/*/tensorboard")] == [job.id]
