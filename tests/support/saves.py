"""Jobs that save, and what they leave on the disk."""

from pathlib import Path

from support.service import eventually
from support.weights import write_constant_model

LENGTHS = [2 + 3 * i for i in range(10)]
EVERY_STEP = {"effective_batch_size": 4, "num_train_epochs": 3, "learning_rate": 0.01, "save_steps": 1}


def stopped_after(faulty, spec, step):
    """A failed job that has applied exactly `step` steps."""
    faulty.arm("nan_loss", step=step + 1)
    job = faulty.submit(**spec)
    assert job.failure()["step"] == step + 1
    return job


def saved_steps(job):
    return [checkpoint["step"] for checkpoint in job.records("checkpoints")]


def checkpoint_folder(job, step):
    return next(Path(checkpoint["path"]) for checkpoint in job.records("checkpoints") if checkpoint["step"] == step)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


def overfitting_spec(service):
    """Training on token 1 alone first helps, then hurts, a dataset that also has token 3."""
    args = {"max_steps": 12, "learning_rate": 0.1, "lr_scheduler_type": "constant", "load_best_model_at_end": True}
    return {
        "model": write_constant_model(service, {1: 3, 3: 3}),
        "train_dataset": service.write("train.jsonl", [{"input_ids": [1] * 9}]),
        "eval_dataset": service.write("eval.jsonl", [{"input_ids": [1] * 8 + [3] * 3}]),
        "args": {**args, "eval_strategy": "steps", "eval_steps": 2, "save_steps": 5, "save_total_limit": 1},
    }


def folder_of(job):
    return job.service.data / "jobs" / job.id


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def result_of(job):
    """Every artifact, as it is served."""
    return {entry["name"]: job.artifact(entry["name"]) for entry in job.service.get(f"{job.path}/artifacts")["data"]}


def await_export(job, count):
    """The data of the job's export event of that number, from 1."""
    return eventually(lambda: job.events("export")[count - 1 :], "the export")[0]["data"]


def export(job, **body):
    earlier = len(job.events("export"))
    job.post("export", **body)
    return await_export(job, earlier + 1)


def leftovers(folder):
    patterns = ("*.partial", "*.tmp", "artifacts.replaced-*")
    try:
        return [path for pattern in patterns for path in folder.rglob(pattern)]
    except FileNotFoundError as vanished:
        return [vanished.filename]


def assert_tidy(folder):
    eventually(lambda: not leftovers(folder), f"temporary files to go, of {leftovers(folder)}", 20)
