"""The queue, with played workers and a mock GPU probe."""

from support.puppets import finish, held_back
from support.service import Job, eventually
from support.tiny import tiny_spec


def queued(job, position, reason):
    def holds(job):
        return (job["state"], job["queue_position"]) == ("queued", position) and reason in job["queue_reason"]

    return job.when(holds, f"place {position}, {reason}")


def gpus_of(ranks):
    return [rank.start["gpu"] for rank in ranks]


def test_cpu_jobs_run_one_at_a_time_by_priority_then_age(theatre):
    stage = theatre()
    running = stage.submit()
    ranks = stage.ranks(running)
    old, young, urgent = stage.submit(), stage.submit(), stage.submit(priority=5)
    for position, job in enumerate((urgent, old, young), 1):
        queued(job, position, "another job on the CPU")
    assert stage.devices()["cpu"]["jobs"] == [running.id]
    stage.submit(dry_run=True).wait()
    for job in (urgent, old, young):
        finish(running, ranks)
        running, ranks = job, stage.ranks(job)


def test_a_job_that_has_a_free_place_is_not_said_to_wait_for_another(theatre):
    service = theatre("--max-preparing", "16", real=()).service
    spec = tiny_spec(service)
    *placed, last = (service.expect(201, "POST", "/v1/jobs", spec) for _ in range(17))
    assert {job["queue_reason"] for job in placed} <= {"about to start", None}  # or it began before the reply
    Job(service, last["id"]).when(lambda job: "another job's preparation" in job["queue_reason"], "a full lane")


def test_flags_widen_the_lanes(theatre):
    stage = theatre("--max-preparing", "2", "--max-cpu-jobs", "2", real=())
    jobs = [stage.submit() for _ in range(3)]
    preparers = [stage.child(), stage.child()]
    assert {preparer.start["job_id"] for preparer in preparers} == {job.id for job in jobs[:2]}
    assert "another job's preparation" in jobs[2].show()["queue_reason"]
    for preparer in preparers:
        preparer.send("plan", plan={})
        preparer.end()
    for job in jobs[:2]:
        job.wait("running")


def test_small_jobs_fill_idle_gpus_without_starving_a_large_one(theatre):
    stage = theatre(gpus=4)
    first = stage.submit(workers=2)
    first_ranks = stage.ranks(first, 2)
    large = stage.submit()
    queued(large, 1, "needs 4 GPUs and 2 are idle; held by other jobs: GPU 0, 1")
    filler = stage.submit(workers=1)
    filler_ranks = stage.ranks(filler)
    assert gpus_of(filler_ranks) == [2]
    finish(first, first_ranks)
    late = stage.submit(workers=1)
    queued(late, 2, "kept for a job ahead")
    on_cpu = stage.submit(device="cpu")
    finish(on_cpu, stage.ranks(on_cpu))
    assert [device["jobs"] for device in stage.devices().values()] == [[], [], [], [filler.id], []]
    finish(filler, filler_ranks)
    large_ranks = stage.ranks(large, 4)
    assert gpus_of(large_ranks) == [0, 1, 2, 3]
    finish(large, large_ranks)
    stage.ranks(late)


def test_no_device_names_a_job_that_is_seen_to_have_ended(theatre):
    stage = theatre(gpus=1)
    for device in ["cpu", "cuda"] * 20:  # a late update would show for about 2 ms
        job = stage.submit(device=device)
        stage.ranks(job)
        assert job.post("cancel")["state"] == "cancelled"
        assert [device["jobs"] for device in stage.devices().values()] == [[], []]


def test_a_gpu_that_another_program_uses_is_busy(theatre):
    stage = theatre(gpus=2)
    stage.set_gpus(2, busy=[0])
    eventually(lambda: stage.devices()["cuda:0"]["reason"] == "in use by another program", "a new probe")
    picky = stage.submit(devices=[0])
    queued(picky, 1, "in use by another program or unavailable: GPU 0")
    other = stage.submit(workers=1)
    other_ranks = stage.ranks(other)
    assert gpus_of(other_ranks) == [1]
    stage.set_gpus(2, busy=[1])
    assert gpus_of(stage.ranks(picky)) == [0]
    stage.set_gpus(2, busy=[0])
    finish(other, other_ranks)
    assert stage.devices()["cuda:1"]["available"]  # the last probe saw only that job on it


def test_more_gpus_than_exist_are_refused(theatre, service):
    with_two = theatre(gpus=2).service
    for server, fields in (
        (with_two, {"workers": 3}),
        (with_two, {"devices": [1, 2]}),
        (service, {"device": "cuda"}),
        (service, {"workers": 65}),
    ):
        assert server.expect(422, "POST", "/v1/jobs", tiny_spec(server, **fields))["error"]["param"] in fields
    assert with_two.get("/v1/jobs")["data"] == []


def test_gpus_are_unavailable_while_the_probe_fails(theatre):
    stage = theatre(gpus=1)
    stage.probe_answer.write_text('{"devices": [], "error": "the driver is reloading"}')
    eventually(lambda: stage.devices()["cuda:0"]["reason"] == "the driver is reloading", "a new probe")
    job = stage.submit()
    queued(job, 1, "unavailable: GPU 0")
    stage.set_gpus(1)
    assert gpus_of(stage.ranks(job)) == [0]


def test_a_slow_probe_holds_up_only_jobs_that_may_use_gpus(theatre):
    stage = theatre(gpus="hanging")
    anywhere, needy, on_cpu = stage.submit(), stage.submit(device="cuda"), stage.submit(device="cpu")
    queued(anywhere, 1, "find its GPUs")
    finish(on_cpu, stage.ranks(on_cpu))
    stage.probe_answer.write_text('{"devices": [], "error": "no driver"}')
    assert "gpu" not in stage.ranks(anywhere)[0].start
    error = needy.failure()
    assert error["code"] == "invalid_spec" and "no driver" in error["message"]


def test_the_gpu_of_a_worker_that_cannot_be_reaped_is_unavailable(theatre):
    stage = theatre(gpus=2)
    job = stage.submit(workers=1)
    [rank] = stage.ranks(job)
    with held_back(rank.pid):
        rank.send("error", code="device_failed", message="it fell off the bus")
        assert gpus_of(stage.ranks(job)) == [1]
        eventually(lambda: "cannot be killed" in stage.devices()["cuda:0"]["reason"], "the GPU to be marked")
    eventually(lambda: stage.devices()["cuda:0"]["available"], "the GPU to come back")
