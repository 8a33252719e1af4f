import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.api import ENDLESS, connect, gauge, json_lines, open_stream
from support.service import eventually
from support.tiny import tiny_spec


def server_sent(text):
    blocks = [block for block in text.split("\n\n") if block and not block.startswith(":")]
    return [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]


def records_in(response):
    return [record for record in json_lines(response.read()) if record["type"] != "heartbeat"]


def read_to_step(stream, step):
    while (record := json.loads(stream.readline()))["type"] != "metrics" or record["step"] < step:
        pass


def test_live_streams_hold_every_record_once_and_in_order(service):
    blocker = service.submit(**tiny_spec(service, args=ENDLESS))
    blocker.wait("running")
    args = {"max_steps": 300, "eval_strategy": "steps", "eval_steps": 100, "save_steps": 150}
    job = service.submit(**tiny_spec(service, args=args, eval_dataset={"split": 0.25}))
    streams = [open_stream(job) for _ in range(100)]
    browser = open_stream(job, "")
    blocker.post("cancel")

    streamed = [records_in(stream) for stream in streams]
    stored = job.records("metrics") + job.records("evaluations") + job.records("events")
    assert job.show()["progress"]["step"] == 300
    assert all(records == sorted(stored, key=lambda record: record["id"]) for records in streamed)
    assert browser.headers["Content-Type"] == "text/event-stream"
    assert [
        (int(sent["id"]), sent["event"], json.loads(sent["data"])) for sent in server_sent(browser.read().decode())
    ] == [(record["id"], record["type"], record) for record in streamed[0]]


def test_a_stream_goes_on_after_an_id(service):
    job = service.submit(**tiny_spec(service, args={"max_steps": 5}))
    ids = [record["id"] for record in records_in(open_stream(job))]
    assert [record["id"] for record in records_in(open_stream(job, f"?format=ndjson&after={ids[2]}"))] == ids[3:]

    def reconnect(last):
        return service.request("GET", f"{job.path}/stream?after={ids[0]}", headers={"Last-Event-ID": str(last)})

    assert [int(sent["id"]) for sent in server_sent(reconnect(ids[-3]).body.decode())] == ids[-2:]
    assert reconnect(ids[-1]).status == 204
    assert reconnect("latest").status == 400


def test_a_stream_outlasts_a_pause_and_ends_with_the_job(service):
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    stream = open_stream(job)
    read_to_step(stream, 1)
    job.post("pause")
    paused_at = job.wait("paused")["progress"]["step"]
    job.post("resume")
    read_to_step(stream, paused_at + 1)
    job.post("cancel")
    assert records_in(stream)[-1] == job.events("state")[-1]


def test_a_client_that_leaves_is_forgotten(service):
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    streams = [open_stream(job) for _ in range(5)]
    assert gauge(service, "lockstep_open_streams") == 5
    for stream in streams:
        stream.close()
    eventually(lambda: gauge(service, "lockstep_open_streams") == 0, "the streams to close")


def test_shutdown_breaks_streams_off_rather_than_ending_them(service):
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    stream = open_stream(job)
    read_to_step(stream, 1)
    assert service.stop() == 0
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        stream.read()


def test_shutdown_amid_requests_is_clean_and_refuses_no_read(service):
    job = service.run(**tiny_spec(service, args={"max_steps": 3}))
    expected = {("GET", "metrics"): {200}, ("GET", "stream"): {200}, ("POST", "cancel"): {409, 503}}
    seen = {request: set() for request in expected}

    def repeat(request):
        with (
            contextlib.closing(connect(service)) as connection,
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            while True:
                connection.request(request[0], f"{job.path}/{request[1]}")
                response = connection.getresponse()
                seen[request].add(response.status)
                response.read()

    with ThreadPoolExecutor(12) as pool:
        clients = pool.map(repeat, [*expected] * 4)
        try:
            eventually(lambda: all(seen.values()), "a reply of each kind")
        finally:
            assert service.stop() == 0
        list(clients)
    assert all(seen[request] <= statuses for request, statuses in expected.items()), seen
