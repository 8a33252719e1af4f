"""Finding jobs, relabelling them, and asking for exports."""

import signal

import pytest

from support.puppets import finish
from support.saves import EVERY_STEP, LENGTHS, stopped_after
from support.service import Job, eventually
from support.tasks import task_spec
from support.tiny import assert_same_training, tiny_spec


def patch(job, status=200, **changes):
    return job.service.expect(status, "PATCH", job.path, changes)


def listed(service, **query):
    return [job["id"] for job in service.get("/v1/jobs", **query)["data"]]


def test_filters_combine_and_page(theatre):
    stage = theatre(real=())
    service = stage.service
    jobs = [
        stage.submit(name=["a", "A", "a%"][i % 3], dry_run=i % 2 == 0, metadata={"n": str(i % 4)}) for i in range(12)
    ]
    ids = [job.id for job in jobs]
    assert listed(service, dry_run="true") == ids[10::-2]
    assert listed(service, dry_run="false") == ids[::-2]
    assert listed(service, name="a") == ids[9::-3]
    assert listed(service, name="a", dry_run="true", **{"metadata[n]": "2"}) == [ids[6]]
    assert listed(service, name="a%", dry_run="false", after=ids[11]) == [ids[5]]
    assert service.get("/v1/jobs", name="A", limit=3)["has_more"] and not service.get("/v1/jobs", name="A")["has_more"]
    for prefix in [ids[4][:length] for length in (1, 4, 5, 6, 7, 16)] + [ids[4] + "0", "job-%", "job-___", "JOB-"]:
        assert listed(service, id_prefix=prefix) == [id for id in reversed(ids) if id.startswith(prefix)]
    assert service.expect(400, "GET", "/v1/jobs?dry_run=yes")["error"]["param"] == "dry_run"


def test_labels_are_replaced_and_found_after_a_crash(service):
    spec, key = tiny_spec(service, name="old", metadata={"a": "1", "b": "2"}, dry_run=True), {"Idempotency-Key": "k"}
    job = Job(service, service.expect(201, "POST", "/v1/jobs", spec, key)["id"])
    before = job.wait()
    after = patch(job, name="new", metadata={"b": "3"})
    assert after["name"] == "new" and after["spec"] == {**before["spec"], "name": "new", "metadata": {"b": "3"}}
    service.stop(signal.SIGKILL)
    service.start()
    assert listed(service, name="new") == listed(service, **{"metadata[b]": "3"}) == [job.id]
    assert listed(service, name="old") == listed(service, **{"metadata[a]": "1"}) == []
    assert service.expect(201, "POST", "/v1/jobs", spec, key)["name"] == "new"
    cleared = patch(job, name=None, metadata=None)
    assert (cleared["name"], cleared["spec"]["metadata"]) == (None, {})


def test_a_bad_edit_lists_its_faults_and_changes_nothing(service):
    job = service.submit(**tiny_spec(service, dry_run=True))
    before = job.wait()
    error = patch(job, 422, name="fine", priority=0.5, metadata={"a": 1}, workers=2)["error"]
    assert [fault["param"].split(".")[0] for fault in error["errors"]] == ["workers", "priority", "metadata"]
    assert patch(job, 422, name="n" * 257)["error"]["param"] == "name"
    assert job.show() == before
    service.expect(404, "PATCH", "/v1/jobs/job-0", {})


def test_priority_reorders_the_queue(theatre):
    stage = theatre()
    blocker, *waiting = (stage.submit() for _ in range(4))
    ranks = stage.ranks(blocker)
    waiting[-1].wait("queued")
    assert patch(waiting[2], priority=5)["queue_position"] == 1
    assert patch(waiting[0], priority=-1)["queue_position"] == 3
    patch(blocker, priority=-9)
    finish(blocker, ranks)
    finish(waiting[2], stage.ranks(waiting[2]))
    stage.ranks(waiting[1])
    stage.service.stop(signal.SIGKILL)
    stage.service.start()
    for job in waiting[1], waiting[0]:
        finish(job, stage.ranks(job))


def test_an_edited_job_resumes_to_the_same_result(faulty):
    spec = tiny_spec(faulty, LENGTHS, args=EVERY_STEP, name="before")
    job = stopped_after(faulty, spec, 5)
    patch(job, name="after", metadata={"a": "b"}, priority=3)
    job.post("resume")
    assert job.wait()["name"] == "after" and not job.events("restarted")
    assert_same_training(job, faulty.run(**spec), 0)


def test_an_export_is_stored_as_it_was_asked_for(theatre):
    stage = theatre(real=())
    job = stage.submit(lora={"merge": True}, export={"dtype": "fp16", "gguf": "f16"})
    preparer = stage.child()
    preparer.send("plan", plan={})
    preparer.end()
    [rank] = stage.ranks(job)
    rank.steps(1, 3)
    rank.end(step=3)  # with no checkpoint
    job.wait()
    for request, settled in (
        ({"dtype": None, "merge": None}, {"merge": True, "dtype": "fp16", "gguf": "f16"}),
        ({"merge": False, "dtype": "bf16", "gguf": None}, {"merge": False, "dtype": "bf16", "gguf": None}),
    ):
        assert job.post("export", **request)["pending_export"] == {"step": 3, **settled}
        stage.child()
        stage.service.stop(signal.SIGKILL)
        stage.service.start()
        stage.child().end(step=3)
        eventually(lambda: job.show()["artifacts_path"], "the export")
        assert "pending_export" not in job.show()
        assert job.events("export")[-1]["data"] == {"step": 3, **settled, "error": None}


@pytest.mark.parametrize(
    ("task", "request_", "params"),
    [
        ("dpo", {"merge": True, "dtype": "int8", "gguf": "q4", "steps": 1}, ["steps", "dtype", "gguf", "merge"]),
        ("classification", {"gguf": "f16", "step": -1}, ["step", "gguf"]),
    ],
)
def test_an_export_that_cannot_be_made_is_refused(service, task, request_, params):
    job = service.run(**task_spec(service, task, args={"max_steps": 1}))
    error = service.expect(422, "POST", f"{job.path}/export", request_)["error"]
    assert [fault["param"] for fault in error["errors"]] == params
    assert job.show()["artifacts_step"] == 1
