"""LLaMA-Factory's own command as a job on two ranks, tuning a tiny Qwen2-VL on images."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import allow_commands, batch_counts, false_alarms

pytestmark = [pytest.mark.full, pytest.mark.skipif(sys.version_info < (3, 11), reason="it needs Python 3.11")]

OVERLAY = {"PYTHONPATH": f"{sys.prefix}-llamafactory"}  # rules.mk installs it
TOKEN_SIDE = 28  # of the square of an image that becomes one token
SIZES = [(TOKEN_SIDE * (2 + row % 3), TOKEN_SIDE * (2 + row % 2)) for row in range(8)]
QUESTION, ANSWERS = "What is this?", [f"A {'very ' * row}blue box." for row in range(8)]
RECIPE = {
    "stage": "sft",
    "do_train": True,
    "model_name_or_path": "model",
    "template": "qwen2_vl",
    "default_system": "Look.",
    "finetuning_type": "lora",
    "dataset_dir": ".",
    "dataset": "boxes",
    "disable_shuffling": True,
    "per_device_train_batch_size": 2,
    "num_train_epochs": 2,
    "logging_steps": 1,
    "use_cpu": True,
    "report_to": "none",
    "output_dir": "out",
}


def counts(rows):
    """Examples, tokens and targets, from ChatML and the images' sizes alone. Each mark is a token, as each byte is."""
    tokens = targets = 0
    for row in rows:
        width, height = SIZES[row]
        image = f"<|vision_start|>{'<|image_pad|>' * (width * height // TOKEN_SIDE**2)}<|vision_end|>"
        prompt = f"<|im_start|>system\nLook.<|im_end|>\n<|im_start|>user\n{image}{QUESTION}<|im_end|>\n"
        answer = f"{ANSWERS[row]}<|im_end|>\n"
        tokens += len(re.sub(r"<\|\w+\|>", "#", f"{prompt}<|im_start|>assistant\n{answer}"))
        targets += len(re.sub(r"<\|\w+\|>", "#", answer))
    return len(rows), tokens, targets


def test_rows_with_images_are_counted_as_the_model_sees_them(launch):
    service = allow_commands(launch)
    make_inputs = [sys.executable, Path(__file__).with_name("make_inputs.py"), json.dumps(SIZES)]
    subprocess.run(make_inputs, cwd=service.files, env={**os.environ, **OVERLAY}, check=True)
    rows = [
        {"prompt": f"<image>{QUESTION}", "response": answer, "images": [f"{row}.png"]}
        for row, answer in enumerate(ANSWERS)
    ]
    dataset = {"file_name": service.write("boxes.jsonl", rows), "columns": {name: name for name in rows[0]}}
    service.write("dataset_info.json", json.dumps({"boxes": dataset}))
    command = [sys.executable, "-m", "llamafactory.cli", "train", service.write("recipe.yaml", json.dumps(RECIPE))]

    job = service.submit(command=command, workers=2, env={**OVERLAY, "HF_HOME": str(service.files / "cache")})
    progress = job.wait(seconds=280)["progress"]
    assert batch_counts(job) == [counts(range(4)), counts(range(4, 8))] * 2
    assert [progress[name] for name in ("examples_seen", "num_examples", "effective_batch_size")] == [16, 8, 4]
    assert false_alarms(job) == []
    logged = json.loads((service.files / "out/trainer_state.json").read_text())["log_history"]
    assert job.column("loss") == pytest.approx([entry["loss"] for entry in logged if "loss" in entry], rel=1e-5)
