"""One piece of work done by Lockstep and by Trainer from the same weights: the same numbers, and in what time."""

import os
from dataclasses import dataclass, replace

from gpu_check import trainer
from gpu_check.machine import note, train
from gpu_check.models import config_of, make_rows
from support.gpu import LOSS_TOLERANCE, NORM_TOLERANCE, precision_args

EVALUATION_ROWS = 4  # one batch, because Trainer averages batches and not targets
LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"}


@dataclass(frozen=True)
class Work:
    model: str
    batch_rows: int
    precision: str = "bf16"
    step_rows: int = 0  # if a step has several batches
    warmup_steps: int = 5
    timed_steps: int = 20
    lora: bool = False
    recompute: bool = False
    uneven: bool = False

    def __str__(self):
        options = [name for name in ("lora", "recompute", "uneven") if getattr(self, name)]
        return "-".join([self.model, self.precision, *options])


def peer_precision(work, machine):
    """In fp16 Trainer skips the steps that overflow, and on a CPU it refuses tf32."""
    lacking = ("fp16", "tf32") if machine.emulated else ("fp16",)
    return "fp32" if work.precision in lacking else work.precision


def scaled(work, machine):
    if machine.emulated:
        return replace(work, batch_rows=2, step_rows=work.step_rows and 4, warmup_steps=1, timed_steps=2)
    return replace(work, batch_rows=int(os.environ.get("GPU_CHECK_ROWS", work.batch_rows)))


def write_inputs(server, machine, work):
    """Returns a spec whose `args` are Trainer's too."""
    accumulation, steps = max(1, work.step_rows // work.batch_rows), work.warmup_steps + work.timed_steps
    rows = make_rows(machine, work.model, steps * accumulation * work.batch_rows, work.uneven)
    held_out = make_rows(machine, work.model, EVALUATION_ROWS, work.uneven, seed=1)
    spec = {
        "model": work.model,
        "train_dataset": server.write(f"{work}.jsonl", rows),
        "eval_dataset": server.write(f"{work}-held-out.jsonl", held_out),
        "args": {
            "max_steps": steps,
            "per_device_train_batch_size": work.batch_rows,
            "gradient_accumulation_steps": accumulation,
            "gradient_checkpointing": work.recompute,
            "train_sampling_strategy": "sequential",
            "learning_rate": 1e-3 if machine.emulated else 5e-5,
            "weight_decay": 0.1,
            "eval_on_start": True,
        },
    }
    if not (server.files / work.model).exists():
        trainer.save_model(config_of(machine, work.model), server.files / work.model)
    if work.lora:
        spec["lora"] = {"from": f"{work}-adapter"}
        trainer.save_adapter(server.files / work.model, LORA, server.files / spec["lora"]["from"])
    return spec


def note_speed(who, tokens, seconds, memory_bytes):
    note(f"{who}: {tokens / seconds:,.0f} tokens/s in {memory_bytes / 2**30:.1f} GiB")


def agree(precisions, name, records, field, expected, tolerance):
    """Both sides round. A tolerance is for three steps, and each update adds its own rounding to the weights."""
    errors = {record["step"]: abs(record[field] / value - 1) for record, value in zip(records, expected, strict=True)}
    allowed = sum(tolerance[precision] for precision in precisions)
    shares = [error / (allowed * max(1, step / 3)) for step, error in errors.items()]
    listed = " ".join(f"{error:.0e}" for error in errors.values())
    note(f"{name} use {max(shares):.0%} of their tolerance, differing by {listed}")
    return all(share <= 1 for share in shares)


def compare_with_trainer(server, machine, work):
    machine.require(work.precision)
    work = scaled(work, machine)
    spec = write_inputs(server, machine, work)

    trainer.free_the_gpu()
    job = train(server, spec, work.precision)
    metrics = job.records("metrics")
    warm, last = metrics[work.warmup_steps - 1], metrics[-1]
    tokens, seconds = last["tokens_seen"] - warm["tokens_seen"], last["time"] - warm["time"]
    note(f"{tokens / work.timed_steps:,.0f} tokens a step; loss {metrics[0]['loss']:.4f}, then {last['loss']:.4f}")
    note_speed(f"Lockstep in {work.precision}", tokens, seconds, job.show()["execution"]["memory_bytes"])

    theirs = peer_precision(work, machine)
    peer_spec = {**spec, "args": {**spec["args"], **precision_args(theirs)}}
    peer = trainer.run(server.files, peer_spec, work.warmup_steps, machine.emulated)
    note_speed(f"{trainer.NAME} in {theirs}", tokens, peer.timed_seconds, peer.memory_bytes)
    note(f"Lockstep is {peer.timed_seconds / seconds:.2f} times as fast")
    both = work.precision, theirs
    verdicts = [
        agree(both, "Losses", metrics, "loss", peer.losses, LOSS_TOLERANCE),
        agree(both, "Gradient norms", metrics, "grad_norm", peer.grad_norms, NORM_TOLERANCE),
        agree(both, "Evaluation losses", job.records("evaluations"), "loss", peer.evaluation_losses, LOSS_TOLERANCE),
    ]
    assert all(verdicts), "the numbers differ from Trainer's by more than rounding"
