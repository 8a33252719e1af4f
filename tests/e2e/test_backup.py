"""A data folder works wherever it is put, and keeps what its database does not know."""

import shutil
import signal
import stat
from pathlib import Path

import pytest

from support.api import FORM, connect, form, json_lines, upload
from support.saves import contents, folder_of, result_of, stopped_after
from support.service import eventually
from support.tiny import assert_same_training, tiny_spec


def test_a_backup_works_in_another_place(faulty):
    spec = tiny_spec(faulty, args={"max_steps": 6, "save_steps": 2, "learning_rate": 0.01})
    rows = (faulty.files / spec["train_dataset"]).read_bytes()
    spec["train_dataset"] = upload(faulty, rows)["id"]
    base = faulty.run(**spec)
    weights = base.artifact("model.safetensors")
    spec |= {"model": base.id, "lora": {"r": 2}}
    unbroken = faulty.run(**spec)
    faulty.arm("nan_loss", step=5)
    stopped = faulty.submit(**spec)
    stopped.failure()

    assert faulty.stop() == 0
    old, faulty.data = faulty.data, faulty.data.with_name('restored "é"')
    shutil.copytree(old, faulty.data, copy_function=shutil.copyfile)  # without times or hard links
    shutil.rmtree(old)
    faulty.start()

    assert base.artifact("model.safetensors") == weights
    assert (Path(base.show()["artifacts_path"]) / "model.safetensors").read_bytes() == weights
    assert faulty.request("GET", f"/v1/files/{spec['train_dataset']}/content").body == rows
    folders = [str(faulty.data / "jobs" / stopped.id / f"checkpoints/step-{step}") for step in (2, 4)]
    assert all(Path(folder).is_dir() for folder in folders)
    streamed = json_lines(faulty.request("GET", f"{stopped.path}/stream?format=ndjson").body)
    for records in (stopped.records("checkpoints"), stopped.records("events"), streamed):
        saved = [record for record in records if record["type"] == "checkpoint"]
        assert [record["path"] for record in saved] == [record["data"]["path"] for record in saved] == folders

    stopped.post("export", step=2)
    assert eventually(lambda: stopped.events("export"), "the export")[0]["data"]["error"] is None
    assert stopped.artifact("adapter_model.safetensors")
    stopped.post("resume")
    stopped.wait()
    assert stopped.column("attempt") == [1] * 4 + [2] * 2
    assert_same_training(stopped, unbroken, 0)
    assert_same_training(faulty.run(**spec), unbroken, 0)
    faulty.run(**{**spec, "lora": {"from": f"{stopped.id}@2"}})


def take_database(service, to):
    to.mkdir()
    for part in service.data.glob("lockstep.db*"):
        part.rename(to / part.name)


def put_database(service, folder):
    for part in service.data.glob("lockstep.db*"):
        part.unlink()
    shutil.copytree(folder, service.data, dirs_exist_ok=True)


@pytest.mark.parametrize("stand_in", ["nothing", "empty-file", "dangling-link"])
def test_a_start_without_the_database_is_refused(service, tmp_path, stand_in):
    file = upload(service, b"rows")["id"]
    service.stop()
    take_database(service, tmp_path / "away")
    if stand_in == "empty-file":
        (service.data / "lockstep.db").touch()
    elif stand_in == "dangling-link":
        (service.data / "lockstep.db").symlink_to(tmp_path / "unmounted.db")
    assert not service.try_start()
    assert f"lockstep.db is missing or empty, but {service.data}/files/{file} belongs to one" in service.log.read_text()
    assert not (tmp_path / "unmounted.db").exists()
    put_database(service, tmp_path / "away")
    service.start()
    assert service.request("GET", f"/v1/files/{file}/content").body == b"rows"


def test_an_older_database_deletes_nothing(faulty, tmp_path):
    spec = tiny_spec(faulty, args={"max_steps": 8, "save_steps": 2})
    job = stopped_after(faulty, spec, 3)
    faulty.stop()
    take_database(faulty, tmp_path / "older")
    put_database(faulty, tmp_path / "older")
    faulty.start()
    job.post("resume")
    job.wait()
    file, later, result = upload(faulty, b"rows")["id"], faulty.run(**spec), result_of(job)
    faulty.stop()
    take_database(faulty, tmp_path / "newer")
    kept = [folder_of(job) / "checkpoints", folder_of(job) / "artifacts", folder_of(later), faulty.data / "files"]
    before = [contents(folder) for folder in kept]

    put_database(faulty, tmp_path / "older")
    faulty.start()
    faulty.arm("nan_loss", step=3)
    job.post("resume")
    job.failure()
    faulty.stop()
    assert [contents(folder) for folder in kept] == before
    for name in ("files", "jobs"):
        assert f"does not know 1 of the entries of {faulty.data / name}, which are left alone" in faulty.log.read_text()

    put_database(faulty, tmp_path / "newer")
    faulty.start()
    assert (result_of(job), faulty.request("GET", f"/v1/files/{file}/content").body) == (result, b"rows")


def test_a_job_that_an_older_database_takes_for_new_is_not_prepared_over_its_work(service, tmp_path):
    spec = tiny_spec(service, args={"max_steps": 4, "save_steps": 2})
    rows = (service.files / spec["train_dataset"]).rename(tmp_path / "rows")
    job = service.submit(**spec)
    job.failure()
    service.stop()
    take_database(service, tmp_path / "older")
    put_database(service, tmp_path / "older")
    rows.rename(service.files / spec["train_dataset"])
    service.start()
    job.post("resume")
    job.wait()
    service.stop()

    def work():
        return {name: content for name, content in contents(folder_of(job)).items() if not name.startswith("logs")}

    before = work()
    put_database(service, tmp_path / "older")
    service.start()
    job.post("resume")
    error = job.failure()
    assert error["code"] == "conflict" and f"{folder_of(job)}/artifacts" in error["message"]
    assert work() == before


def test_an_upload_that_a_crash_cut_short_is_removed(service):
    body, connection = form(b"x" * 200_000), connect(service)
    connection.request("POST", "/v1/files", body[:-100], {**FORM, "Content-Length": str(len(body))})
    eventually(lambda: any((service.data / "files").iterdir()), "the upload to begin")
    service.stop(signal.SIGKILL)
    connection.close()
    service.start()
    assert not any((service.data / "files").iterdir())


def test_new_folders_are_private_and_old_ones_keep_their_modes(launch, tmp_path):
    service = launch("--database-dir", tmp_path / "local/database")
    for folder in service.data, tmp_path / "local/database":
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    service.stop()
    service.data.chmod(0o750)
    service.start()
    assert stat.S_IMODE(service.data.stat().st_mode) == 0o750
