"""Runs Lockstep job specs through Hugging Face Trainer: `trainer.py JOBS.json RESULTS.json`, in the data's folder.

A job is {"spec", "use_cpu", "warmup_steps"}. A spec that names a model folder has a `config` beside it, from which
the folder is written first. With `warmup_steps` the result is tokens per second after them; without, the losses.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers


class Stopwatch(transformers.TrainerCallback):
    def __init__(self, first_step):
        self.first_step, self.times = first_step, []

    def on_step_end(self, args, state, control, **_):
        if state.global_step in (self.first_step, state.max_steps):
            if args.device.type == "cuda":
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())


def pad(rows):
    """On the right, where causal attention needs no mask."""
    ids = [torch.tensor(row["input_ids"]) for row in rows]
    labels = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "labels": labels}


def run(spec, use_cpu, config=None, warmup_steps=0):
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(**(config or spec["model"]["config"]), use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(settings, dtype=torch.float32)
    if config:
        model.save_pretrained(spec["model"])
    model.loss_type = "ForCausalLM"  # without which Trainer divides GPT-2's loss by one label too many a row
    rows = [json.loads(line) for line in Path(spec["train_dataset"]).read_text().splitlines()]
    stopwatch = Stopwatch(warmup_steps)
    with tempfile.TemporaryDirectory() as output:
        arguments = transformers.TrainingArguments(
            output,
            **{name: value for name, value in spec["args"].items() if name != "shuffle"},
            train_sampling_strategy="sequential",
            logging_strategy="no" if warmup_steps else "steps",
            logging_steps=1,
            logging_nan_inf_filter=False,  # it would wait for the GPU on every step
            disable_tqdm=True,
            use_cpu=use_cpu,
        )
        trainer = transformers.Trainer(model, arguments, data_collator=pad, train_dataset=rows, callbacks=[stopwatch])
        trainer.train()
    if not warmup_steps:
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    timed_rows = rows[warmup_steps * arguments.per_device_train_batch_size :]
    return sum(len(row["input_ids"]) for row in timed_rows) / (stopwatch.times[1] - stopwatch.times[0])


if __name__ == "__main__":
    jobs = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps({name: run(**job) for name, job in jobs.items()}))
