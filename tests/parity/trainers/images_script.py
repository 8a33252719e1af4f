"""A segmentation script that knows nothing of Lockstep: images_script.py SETTINGS, a JSON object.

Its `sides` are those of each rank's images in the evaluation. The others are TrainingArguments.
"""

import json
import os
import sys

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

SETTINGS = json.loads(sys.argv[1])
RANK = int(os.environ["RANK"])


class Segmenter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.classify = torch.nn.Conv2d(3, 2, 1)

    def forward(self, pixel_values, labels):
        logits = self.classify(pixel_values)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


class Images(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([image(4, 4)] * 8)


class Peek(TrainerCallback):
    """Fails if a batch has a member that the model does not take."""

    def on_step_end(self, args, state, control, model, train_dataloader, **_):
        model(**next(iter(train_dataloader.base_dataloader)))


def image(height, width):
    return {"pixel_values": torch.ones(3, height, width), "labels": torch.zeros(height, width, dtype=torch.long)}


held_out = [image(*SETTINGS.pop("sides")[RANK])] * 4
batch = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}
args = TrainingArguments(os.environ["LOCKSTEP_JOB_DIR"], max_steps=2, save_strategy="no", **batch, **SETTINGS)
trainer = Trainer(
    Segmenter(), args, train_dataset=Images(), eval_dataset=held_out, compute_metrics=lambda _: {}, callbacks=[Peek]
)
trainer.train()
trainer.evaluate()
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
