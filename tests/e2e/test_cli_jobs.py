"""Living with many jobs from the command line: finding, listing, renaming, deleting and exporting them."""

import json
import re
import shutil
import struct
from pathlib import Path

from support.api import ENDLESS, lockstep
from support.tiny import LLAMA, tiny_spec


def listed(service, *flags):
    result = lockstep(service, "jobs", *flags)
    return re.findall(r"^job-\w+", result.stdout, re.MULTILINE), result.stderr


def test_a_job_is_found_by_its_name_or_the_start_of_its_id(service):
    spec = tiny_spec(service, dry_run=True)
    job, twin, other = (service.run(**spec, name=name) for name in ("Jo's 100% & a+b=é #1?", "twin", "twin"))
    service.run(**spec, name=job.id)
    for word in (job.id, job.id[:12], job.id[4:12], job.id[4:], "Jo's 100% & a+b=é #1?"):
        assert json.loads(lockstep(service, "show", word, "--json").stdout)["id"] == job.id
    for word in ("Jo", "TWIN", "", "job-", "%", f"{job.id}0", job.id[:7], job.id[4:7]):
        assert "no job has the name" in lockstep(service, "delete", word, status=2).stderr
    assert "dry runs aside, no job" in lockstep(service, "download", "twin", status=2).stderr

    assert lockstep(service, "rename", other.id[4:12], job.id[4:12]).stdout == f"{other.id} is named {job.id[4:12]}\n"
    refusal = lockstep(service, "delete", "twin", job.id[4:12], status=2).stderr
    assert "could mean 2 jobs" in refusal
    assert set(re.findall(r"^  (job-\w+) +succeeded .*\(a dry run\)$", refusal, re.MULTILINE)) == {job.id, other.id}
    assert len(service.get("/v1/jobs")["data"]) == 4
    assert lockstep(service, "delete", "twin", twin.id, job.id).stdout == f"{twin.id} is deleted\n{job.id} is deleted\n"
    assert len(service.get("/v1/jobs")["data"]) == 2
    assert "limit is 256" in lockstep(service, "rename", other.id, "x" * 257, status=2).stderr


def test_jobs_that_have_yet_to_end_come_first_and_dry_runs_only_when_asked(service):
    running = service.submit(**tiny_spec(service, args=ENDLESS))
    running.pids_at(1)
    waiting, cancelled = (service.submit(**tiny_spec(service)) for _ in range(2))
    cancelled.post("cancel")
    dry = [service.run(**tiny_spec(service, dry_run=True)).id for _ in range(2)][::-1]

    ids, notes = listed(service)
    assert (ids, notes) == ([running.id, waiting.id, cancelled.id], "Dry runs are left out: --dry-runs lists them.\n")
    ids, notes = listed(service, "--limit", 1)
    assert ids == [running.id] and "There are more" in notes
    assert listed(service, "--dry-runs") == (dry, "")
    assert listed(service, "--state", "cancelled") == ([cancelled.id], "")
    page = json.loads(lockstep(service, "jobs", "--json").stdout)
    assert [job["id"] for job in page["data"]] == [*dry, cancelled.id, waiting.id, running.id]

    refused = lockstep(service, "delete", running.id, waiting.id, status=2)
    assert "cancel it first" in refused.stderr and refused.stdout == f"{waiting.id} is deleted\n"
    lockstep(service, "cancel", service.submit(**tiny_spec(service)).id, running.id)
    assert len(listed(service, "--state", "cancelled")[0]) == 3


def stored_types(path):
    data = path.read_bytes()
    header = json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
    return {entry["dtype"] for name, entry in header.items() if name != "__metadata__"}


def test_an_export_prints_its_folder_once_it_is_there(service):
    text = {"train_dataset": service.write("lines.txt", "one two\n"), "tokenizer": "bytes"}
    base = service.run(**tiny_spec(service, config=LLAMA, args={"max_steps": 1}, **text))
    args = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    spec = {"model": base.id, "train_dataset": "lines.txt", "args": args, "lora": {"r": 2, "merge": True}}
    job = service.run(**spec, name="tuned")
    service.run(**spec, name="tuned", dry_run=True)
    apart = json.loads(lockstep(service, "export", "tuned", "--no-merge", "--gguf", "none", "--json").stdout)
    assert stored_types(Path(apart["artifacts_path"]) / "adapter_model.safetensors") == {"F32"}
    printed = lockstep(service, "export", "tuned", "--step", 2, "--merge", "--dtype", "bf16").stdout
    shown = job.show()
    assert (printed, shown["artifacts_step"]) == (f"{shown['artifacts_path']}\n", 2)
    assert stored_types(Path(shown["artifacts_path"]) / "model.safetensors") == {"BF16"}
    folder = Path(lockstep(service, "export", "tuned", "--gguf", "q8_0").stdout.removesuffix("\n"))
    assert (folder / "Modelfile").read_text().startswith("FROM ./model.gguf\n")
    assert (folder / "model.gguf").read_bytes().startswith(b"GGUF")
    assert job.events("export")[-1]["data"]["gguf"] == "q8_0"
    assert "q8_0" in lockstep(service, "export", "tuned", "--gguf", "q4", status=2).stderr
    assert "step 3" in lockstep(service, "export", "tuned", "--step", 3, status=2).stderr

    shutil.rmtree(job.records("checkpoints")[-1]["path"])
    failed = lockstep(service, "export", "tuned", "--step", 4, status=1)
    assert "The export of step 4 failed" in failed.stderr and failed.stdout == ""
