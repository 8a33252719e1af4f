"""The life of a model that is loaded to answer: its place among the jobs, and every way that it can end."""

import contextlib
import json
import os
import signal

import pytest

from support.api import ENDLESS
from support.chat import COMPLETE, babbler_spec, completed, endless, events, loaded, only_worker, send
from support.gpu import emulated_machine, gpu_spec, needs_emulation
from support.service import eventually, is_running
from support.tiny import tiny_spec


@contextlib.contextmanager
def babbling(service, model):
    """The rest of a stream that has begun, and is far from its end."""
    with contextlib.closing(send(service, COMPLETE, endless(model, stream=True))) as connection:
        stream = events(connection.getresponse())
        assert next(stream)["choices"][0]["text"]
        yield stream


def final_error(stream):
    *_, last = stream
    return last["error"]


@contextlib.contextmanager
def asking(service, model, **options):
    """The connection of a request that the server has had time to read."""
    request = {"model": model, "prompt": "a", "temperature": 0, **options}
    with contextlib.closing(send(service, COMPLETE, request)) as connection:
        service.get(f"/v1/models/{model}")
        yield connection


def test_only_the_full_token_may_ask(launch):
    service = launch("--token", "all", "--read-token", "some")
    service.headers = {"Authorization": "Bearer all"}
    job = service.run(**babbler_spec(service))
    reader, request = {"Authorization": "Bearer some"}, {"model": job.id, "prompt": "a"}
    service.expect(403, "POST", COMPLETE, request, reader)
    service.expect(401, "POST", COMPLETE, request, {"Authorization": ""})
    assert service.expect(200, "GET", "/v1/models", None, reader)["data"][0]["id"] == job.id
    assert not loaded(service)


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_the_client_leaves_and_an_idle_model_is_unloaded(launch, stream):
    service = launch("--model-idle-seconds", "1")
    job = service.run(**babbler_spec(service))
    usual = completed(service, job.id, "a")
    eventually(lambda: not loaded(service), "the first unloading")
    with contextlib.closing(send(service, COMPLETE, endless(job.id, stream=stream))):
        eventually(lambda: loaded(service) == {"cpu": [f"{job.id}@1"]}, "the model")
        pid = only_worker(service)
    assert completed(service, job.id, "a") == usual  # which needs one of its slots
    eventually(lambda: not loaded(service) and not is_running(pid), "the unloading")


def test_a_model_stays_loaded_until_a_third_or_a_job_needs_its_place(service):
    first, second = (service.run(**babbler_spec(service)).id for _ in range(2))
    completed(service, first, "a")
    pid = only_worker(service)
    for name in f"{first}@1", f"{first}@0", first, second:
        completed(service, name, "a")
    assert loaded(service) == {"cpu": [f"{first}@1", f"{second}@1"]} and is_running(pid)
    with babbling(service, second) as stream:
        job = service.submit(**tiny_spec(service, args=ENDLESS))
        job.pids_at(1)
        assert loaded(service) == {"cpu": [f"{second}@1"]}
        assert job.post("cancel")["state"] == "cancelled"
        service.expect(200, "DELETE", f"/v1/jobs/{second}")
        assert final_error(stream)["message"] == f"{second} was deleted"
    eventually(lambda: not loaded(service), "the unloading")


def test_a_waiting_model_takes_the_first_place_that_falls_idle(service):
    first, second = (service.run(**babbler_spec(service)).id for _ in range(2))
    with babbling(service, first), contextlib.ExitStack() as briefly:
        briefly.enter_context(babbling(service, second))
        with asking(service, f"{first}@0") as third:
            briefly.close()
            assert third.getresponse().status == 200
        assert loaded(service) == {"cpu": [f"{first}@1", f"{first}@0"]}


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_result_that_is_replaced_while_it_waits_to_load_does_not_answer(service, dtype):
    args = {"max_steps": 2, "learning_rate": 0, "eval_strategy": "steps", "eval_steps": 1, "save_strategy": "best"}
    job = service.run(**tiny_spec(service, args=args, tokenizer="bytes", eval_dataset={"split": 0.25}))
    assert [checkpoint["step"] for checkpoint in job.records("checkpoints")] == [1]
    other = service.run(**babbler_spec(service)).id
    with contextlib.ExitStack() as crowd:
        for name in other, f"{other}@0":
            crowd.enter_context(babbling(service, name))
        with asking(service, f"{job.id}@2") as waiting:
            job.post("export", step=1, dtype=dtype)
            eventually(lambda: job.events("export"), "the export")
            crowd.close()
            reply = waiting.getresponse()
            assert reply.status == 404
            assert json.load(reply)["error"]["message"] == f"{job.id} has no checkpoint at step 2"


def test_a_frozen_process_is_found_although_no_client_waits_that_long(service):
    job = service.run(**babbler_spec(service, stall_timeout_seconds=2))
    usual = completed(service, job.id, "a")
    pid = only_worker(service)
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: not is_running(pid), "its end")
    assert completed(service, job.id, "a") == usual


@pytest.mark.parametrize(
    ("blow", "code", "words"),
    [(signal.SIGKILL, "worker_died", "was killed by SIGKILL"), (signal.SIGSTOP, "worker_stalled", "no progress")],
)
def test_a_process_that_dies_or_stalls_fails_its_requests_and_is_replaced(service, blow, code, words):
    job = service.run(**babbler_spec(service, stall_timeout_seconds=2))
    usual = completed(service, job.id, "a")
    with babbling(service, job.id) as stream, contextlib.closing(send(service, COMPLETE, endless(job.id))) as waiting:
        service.get(f"/v1/models/{job.id}")
        pid = only_worker(service)
        os.kill(pid, blow)
        error = final_error(stream)
        assert error["code"] == code and words in error["message"] and 'in phase "generating"' in error["message"]
        if blow == signal.SIGSTOP:  # by when it has surely arrived
            assert waiting.getresponse().status == 500
    eventually(lambda: not is_running(pid), "its end")
    assert completed(service, job.id, "a") == usual


def test_requests_past_the_limit_are_refused_and_none_outlasts_the_server(service):
    job = service.run(**babbler_spec(service))
    with contextlib.ExitStack() as stack:
        request = endless(job.id, stream=True)
        waiting = [stack.enter_context(contextlib.closing(send(service, COMPLETE, request))) for _ in range(32)]
        assert {connection.getresponse().status for connection in waiting} == {200}
        assert "limit of 32 requests" in service.expect(429, "POST", COMPLETE, request)["error"]["message"]
        pid = only_worker(service)
        service.stop()
        assert not is_running(pid)


def test_a_model_that_does_not_fit_beside_another_takes_its_place_and_one_that_never_fits_says_so(faulty):
    job = faulty.run(**babbler_spec(faulty))
    completed(faulty, job.id, "a")
    faulty.arm("allocation", bytes=1000)
    error = faulty.expect(503, "POST", COMPLETE, {"model": f"{job.id}@0", "prompt": "a"})["error"]
    assert error["code"] == "out_of_memory" and error["message"].startswith(f"{job.id}@0: ")
    eventually(lambda: not loaded(faulty), "both to leave")


def test_a_model_that_needs_the_cpu_alone_is_not_overtaken(faulty):
    job, later = (faulty.run(**babbler_spec(faulty)).id for _ in range(2))
    log = faulty.data / "jobs" / job / "logs" / "model-0.log"
    with contextlib.ExitStack() as first:
        first.enter_context(babbling(faulty, job))
        faulty.arm("allocation", bytes=1000)
        with asking(faulty, f"{job}@0") as large:
            eventually(lambda: log.exists() and loaded(faulty) == {"cpu": [f"{job}@1"]}, "its first try")
            faulty.disarm()
            with asking(faulty, **endless(later)):
                first.close()
                assert large.getresponse().status == 200


@needs_emulation
def test_a_gpu_is_lent_until_a_job_needs_it(launch):
    machine = launch(**emulated_machine(2))
    job = machine.run(**gpu_spec(machine, tokenizer="bytes", workers=1))
    on_gpu = completed(machine, job.id, ["abc", "de"], max_tokens=4)
    assert loaded(machine) == {"cuda:1": [f"{job.id}@3"]}
    assert machine.get("/v1/devices")["data"][2]["reason"] == "lent to a model until a job needs it"
    machine.run(**gpu_spec(machine, args={"max_steps": 1}, workers=1))
    assert loaded(machine) == {"cuda:1": [f"{job.id}@3"]}
    both = machine.submit(**gpu_spec(machine, args=ENDLESS, workers=2))
    both.wait("running")
    assert not loaded(machine)
    assert completed(machine, job.id, ["abc", "de"], max_tokens=4) == on_gpu
    assert loaded(machine) == {"cpu": [f"{job.id}@3"]}


@needs_emulation
@pytest.mark.slow
def test_a_job_waits_only_so_long_for_the_answers_on_its_gpu(launch):
    machine = launch(**emulated_machine(1))
    job = machine.run(**babbler_spec(machine))
    with babbling(machine, job.id) as stream:
        waiting = machine.submit(**gpu_spec(machine))
        waiting.when(
            lambda job: "lent to a model, which will give way: GPU 0" in str(job["queue_reason"]), "its reason"
        )
        assert final_error(stream)["message"] == f"{job.id}@1 had to give its GPU to a job; try again"
    assert waiting.wait()["execution"]["device"] == "cuda"
