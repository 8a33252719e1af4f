"""Has a release fill a data folder with jobs in every state, and keeps it as release.py describes."""

import contextlib
import json
import sys
import tarfile
import time

from support.api import upload
from support.commands import allow_commands
from support.commits import built_server
from support.saves import folder_of, saved_steps
from support.service import Job, Service
from support.tiny import token_rows
from upgrade.release import GATE, HOME, KEY, KEYED, RELEASES, answer, finish, jobs_by_name

LLAMA = {
    "model_type": "llama",
    "vocab_size": 16,
    "max_position_embeddings": 128,
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "initializer_range": 0.5,
}
GPT2 = {"model_type": "gpt2", "vocab_size": 16, "n_positions": 20, "n_embd": 4, "n_head": 1, "n_layer": 1}
REPORTS = [
    {"type": "plan", "num_examples": 4, "total_steps": 2},
    {"type": "step", "examples": 2, "tokens": 20, "loss": 2.5},
    {"type": "step", "examples": 2, "tokens": 18, "loss": 1.5},
    {"type": "evaluation", "step": 2, "loss": 1.75, "metrics": {"bleu": 0.25}},
]


def args(steps, **more):
    return {"max_steps": steps, "effective_batch_size": 4, "learning_rate": 0.05, **more}


def pause_early(service, **spec):
    """A step takes less than a request does, so the pause may well come too late. Then the job is submitted again."""
    for _ in range(1000):
        job = service.submit(**spec)
        while not (folder_of(job) / "checkpoints").exists():
            time.sleep(0.0001)
        service.request("POST", f"{job.path}/pause")
        shown = job.when(lambda job: job["state"] in ("paused", "succeeded"), "the pause")
        if shown["progress"]["step"] < spec["args"]["max_steps"] / 2:
            return job
        service.expect(200, "DELETE", job.path)
    sys.exit("No pause came in time.")


def fill(service):
    rows = "".join(json.dumps(row, separators=",:") + "\n" for row in token_rows(range(6, 19), LLAMA["vocab_size"]))
    data = {"train_dataset": upload(service, rows.encode())["id"], "eval_dataset": {"split": 0.2}}
    watched = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2, "save_total_limit": 1}
    best = args(3, **watched, load_best_model_at_end=True)
    base = service.run(name="succeeded", model={"config": LLAMA}, **data, args=best, metadata={"team": "search"})
    longer = {**data, "workers": 2, "args": args(10, **watched)}
    pause_early(service, name="paused", model={"config": GPT2}, **longer)
    pause_early(service, name="paused adapter", model=base.id, lora={"r": 2, "lora_dropout": 0.2}, **longer)
    bad = service.write("bad.jsonl", "{\n")
    service.submit(name="failed", model=base.id, train_dataset=bad).failure()
    service.write("reports.jsonl", REPORTS)
    Job(service, service.expect(201, "POST", "/v1/jobs", KEYED, KEY)["id"]).wait()

    wait = f"until [ -e {GATE} ]; do sleep 0.05; done"
    service.submit(name="interrupted", command=["sh", "-c", wait]).wait("running")
    service.submit(name="queued", model={"config": LLAMA}, **data, args=args(4, warmup_steps=1)).wait("queued")
    cancelled = service.submit(name="cancelled", model=f"{base.id}@{saved_steps(base)[0]}", **data, args=args(2))
    cancelled.wait("queued")
    cancelled.post("cancel")


def paths(service):
    file = service.get("/v1/files")["data"][0]["id"]
    yield from ("/v1/files", f"/v1/files/{file}", f"/v1/files/{file}/content", "/v1/jobs?metadata[team]=search")
    jobs = jobs_by_name(service)
    del jobs["interrupted"]  # it starts again with the server
    for job in jobs.values():
        yield from (job.path + part for part in ("", "/metrics", "/evaluations", "/events", "/checkpoints", "/logs"))
    yield from (f"/v1/fine_tuning/jobs/{jobs['succeeded'].id}{part}" for part in ("", "/checkpoints"))
    for job in jobs["succeeded"], jobs["command"]:
        folder = f"{job.path}/artifacts"
        yield from (folder, *(f"{folder}/{file['name']}" for file in service.get(folder)["data"]))


def stop_before_a_preparation(service):
    notes = service.write("notes.txt", "One line.\nAnd then another.\nA third, to end with.\n")
    model = {"config": {**LLAMA, "vocab_size": 257}}
    job = service.submit(name="unprepared", model=model, tokenizer="bytes", train_dataset=notes, args=args(2))
    service.stop()
    assert not (folder_of(job) / "prepared.json").exists(), "the stop came too late: try again"


def main(release):
    program = built_server(release)
    RELEASES.mkdir(exist_ok=True)
    with (
        contextlib.closing(allow_commands(lambda *flags: Service(HOME, *flags, program=program))) as service,
        tarfile.open(RELEASES / f"{release}.tar.xz", "w:xz") as archive,
    ):

        def keep(name, value):
            (HOME / name).write_text(json.dumps(value))
            archive.add(HOME / name, name)

        fill(service)
        keep("replies.json", {path: answer(service, path) for path in paths(service)})
        stop_before_a_preparation(service)
        (service.data / "reserve").unlink()  # 4 MiB of nothing, which a server makes again
        for folder in service.data, service.files:
            archive.add(folder, folder.name)
        service.start()
        keep("outcomes.json", finish(service))


if __name__ == "__main__":
    main(*sys.argv[1:])
