"""A data folder works wherever it is put."""

import shutil
from pathlib import Path

from support.api import json_lines, upload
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
