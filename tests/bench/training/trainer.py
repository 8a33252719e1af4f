"""Hugging Face Trainer, or TRL's DPOTrainer, in a process of its own.

`trainer.py create CONFIG FOLDER` saves a model with random weights.
`trainer.py train SETTINGS` reads a number of steps from each line of stdin, trains for that many, and prints a line of
JSON. In between it stands still, so that other trainers can have the cores.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from workloads import LEARNING_RATE, Json

# Libraries print to stdout, so the reports get a descriptor of their own.
REPORTS = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)


class Turns(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.first_step_began: float | None = None
        self.steps_left, self.turn_began = int(sys.stdin.readline()), 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        if self.first_step_began is None:
            self.first_step_began = self.turn_began = time.time()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps_left -= 1
        if self.steps_left > 0:
            return
        print(json.dumps({"seconds": time.time() - self.turn_began, "began": self.first_step_began}), file=REPORTS)
        self.steps_left = int(sys.stdin.readline() or 0)
        if self.steps_left == 0:
            sys.exit()
        self.turn_began = time.time()


def pad(rows: list[Json]) -> Json:
    """Pads to the batch's longest row, as the stock collators do."""
    longest = max(len(row["input_ids"]) for row in rows)

    def padded(lists: list[list[int]], filler: int) -> Any:
        return torch.tensor([values + [filler] * (longest - len(values)) for values in lists])

    return {
        "input_ids": padded([row["input_ids"] for row in rows], 0),
        "labels": (
            torch.tensor([row["label"] for row in rows])
            if "label" in rows[0]
            else padded([row["labels"] for row in rows], -100)
        ),
        "attention_mask": padded([[1] * len(row["input_ids"]) for row in rows], 0),
    }


def model_class(config: Any) -> Any:
    is_encoder = config.model_type == "distilbert"
    return transformers.AutoModelForSequenceClassification if is_encoder else transformers.AutoModelForCausalLM


def load(folder: str) -> Any:
    return model_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(folder, dtype=torch.float32)


def preference_trainer(settings: Json, model: Any, arguments: Json, rows: list[Json]) -> Any:
    import datasets
    import tokenizers
    import trl

    class OnIds(trl.DPOTrainer):  # type: ignore[misc]
        def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
            return dataset

    padding = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0}, "pad"))
    return OnIds(
        model,
        ref_model=None if settings["lora_rank"] else load(settings["model"]),
        args=trl.DPOConfig(**arguments),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=padding, pad_token="pad"),
        callbacks=[Turns()],
    )


def train(settings: Json) -> None:
    model = load(settings["model"])
    if settings["lora_rank"]:
        import peft  # only here, since importing it would count towards the start-up time

        lora = peft.LoraConfig(r=settings["lora_rank"], target_modules=settings["lora_targets"], task_type="CAUSAL_LM")
        model = peft.get_peft_model(model, lora)
    arguments = {
        "output_dir": settings["output"],
        "per_device_train_batch_size": settings["batch"],
        "learning_rate": LEARNING_RATE,
        "train_sampling_strategy": "sequential",
        "gradient_checkpointing": settings["recomputes"],
        "torch_compile": settings["compile"],
        "bf16": settings["bf16"],
        "use_cpu": True,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    rows = [json.loads(line) for line in Path(settings["rows"]).read_text().splitlines()]
    if settings["task"] == "dpo":
        preference_trainer(settings, model, arguments, rows).train()
        return
    transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(**arguments),
        train_dataset=rows,
        data_collator=transformers.DataCollatorWithFlattening() if settings["padding_free"] else pad,
        callbacks=[Turns()],
    ).train()


def create(settings: Json, folder: Path) -> None:
    transformers.set_seed(0)
    partial, config = folder.with_suffix(".partial"), transformers.AutoConfig.for_model(**settings)
    model_class(config).from_config(config).save_pretrained(partial)
    partial.rename(folder)


if __name__ == "__main__":
    if sys.argv[1] == "create":
        create(json.loads(sys.argv[2]), Path(sys.argv[3]))
    else:
        train(json.loads(sys.argv[2]))
