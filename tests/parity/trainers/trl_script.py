"""A script that knows nothing of Lockstep: trl_script.py RUNS, where that is a JSON list of runs, made in turn.

A run names a `trainer` of TRL's and a file of `rows`. Its other members are that trainer's settings.
"""

import json
import os
import sys
from pathlib import Path

import torch
import trl
from datasets import Dataset

OUTPUT = Path(os.environ["LOCKSTEP_JOB_DIR"])
DEFAULTS = {
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "train_sampling_strategy": "sequential",
    "learning_rate": 0.01,
    "logging_steps": 1,
    "disable_tqdm": True,
}


def train(trainer, rows, streaming=False, resume=None, **settings):
    dataset = Dataset.from_list([json.loads(line) for line in Path(rows).read_text().splitlines()])
    args = getattr(trl, f"{trainer}Config")(str(OUTPUT), **{**DEFAULTS, **settings})
    rewards = {"reward_funcs": lambda completions, **_: list(map(len, completions))} if trainer == "GRPO" else {}
    trainer = getattr(trl, f"{trainer}Trainer")(
        "model", args=args, train_dataset=dataset.to_iterable_dataset() if streaming else dataset, **rewards
    )
    trainer.train(resume_from_checkpoint=resume and str(OUTPUT / resume))
    if trainer.is_world_process_zero():
        (OUTPUT / "log.json").write_text(json.dumps(trainer.state.log_history))


for run in json.loads(sys.argv[1]):
    train(**run)
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
