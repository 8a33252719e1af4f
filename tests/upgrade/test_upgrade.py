"""A data folder that an earlier release wrote opens whole, and its jobs finish."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from support.commands import allow_commands
from support.old_schema import downgrade
from support.service import Service
from support.tasks import task_spec
from support.tiny import assert_same_training, tiny_spec
from upgrade.release import HOME, KEY, KEYED, NEVER_STARTED, PAUSED, RELEASES, answer, finish, jobs_by_name

ROUNDING = 1e-5  # the release may have run other kernels; those of x86 differ by less than 2e-6 here


@pytest.fixture(params=["eefc637"])
def home(request, tmp_path):
    shutil.unpack_archive(RELEASES / f"{request.param}.tar.xz", tmp_path)
    return tmp_path


def serving(home):
    return contextlib.closing(allow_commands(lambda *flags: Service(home, *flags)))


def recorded(home, name):
    return json.loads((home / name).read_text().replace(str(HOME), str(home)))


def without_additions(new, old):
    """A later release may add members to an object, and nothing else."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_additions(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return new


def assert_finishes_as_the_release_did(service, home):
    outcomes = finish(service)
    for name, old in recorded(home, "outcomes.json").items():
        old["rounded"] = {field: pytest.approx(values, rel=ROUNDING) for field, values in old["rounded"].items()}
        assert without_additions(outcomes[name], old) == old, name


def served_result_files(service, job):
    return [file for file in job["result_files"] if service.get(f"/v1/files/{file}")["bytes"] > 0]


def test_all_that_the_release_served_is_served(home):
    with serving(home) as service:
        jobs = jobs_by_name(service)
        jobs["interrupted"].wait("running")
        for path, old in recorded(home, "replies.json").items():
            new = answer(service, path)
            if isinstance(old, dict) and old.get("result_files") == [] and old["status"] == "succeeded":
                old["result_files"] = served_result_files(service, new)  # the release had none to give
            assert without_additions(new, old) == old, path
        assert service.request("POST", "/v1/jobs", KEYED, KEY).json()["id"] == jobs["command"].id


def test_the_jobs_of_the_release_are_found_by_what_later_lists_ask(home):
    with serving(home) as service:
        shown = service.get("/v1/jobs")["data"]
        for job in shown:
            assert [found["id"] for found in service.get("/v1/jobs", name=job["name"])["data"]] == [job["id"]]
        for wanted in True, False:
            found = service.get("/v1/jobs", dry_run=json.dumps(wanted))["data"]
            assert [job["id"] for job in found] == [
                job["id"] for job in shown if bool(job["spec"]["dry_run"]) == wanted
            ]


def test_a_migration_fills_its_columns_as_a_server_does(service):
    def facts():
        service.stop()
        with contextlib.closing(sqlite3.connect(service.data / "lockstep.db")) as database:
            columns = "name, dry_run, generates, created_at, finished_at"
            return database.execute(f"SELECT {columns} FROM jobs JOIN specs ON job = number").fetchall()

    for task in "causal_lm", "dpo", "classification":
        service.run(**task_spec(service, task, args={"max_steps": 1}, name=task, dry_run=task == "dpo"))
    written = facts()
    assert [row[:3] for row in written] == [("causal_lm", 0, 1), ("dpo", 1, 1), ("classification", 0, 0)]
    downgrade(service, 3)
    service.start()
    assert facts() == written


def test_unfinished_jobs_end_as_if_nothing_had_happened(home):
    with serving(home) as service:
        jobs = jobs_by_name(service)
        specs = {name: job.show()["spec"] for name, job in jobs.items()}
        assert_finishes_as_the_release_did(service, home)
        for name in PAUSED:
            assert_same_training(jobs[name], service.run(**specs[name]), ROUNDING)
        for name in NEVER_STARTED:
            assert_same_training(jobs[name], service.run(**specs[name]), 0)


def test_a_spec_stored_before_a_field_existed_gets_its_default(tmp_path):
    with serving(tmp_path) as service:
        spec = tiny_spec(service, args={"max_steps": 3, "learning_rate": 5e-5})
        blocker = service.submit(command=["sleep", "600"], device="cpu")
        old = service.submit(**spec)
        old.wait("queued")
        whole = old.post("pause")["spec"]
        blocker.post("cancel")
        service.stop()
        with contextlib.closing(sqlite3.connect(service.data / "lockstep.db")) as database, database:
            later = "'$.args.seed', '$.args.learning_rate', '$.args.shuffle', '$.max_restarts', '$.train_dataset.skip'"
            database.execute(f"UPDATE specs SET spec = json_remove(spec, {later})")
        service.start()
        assert old.post("resume")["spec"] == whole
        old.wait()
        assert_same_training(old, service.run(**spec), 0)
