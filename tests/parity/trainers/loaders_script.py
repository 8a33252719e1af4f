"""A script that knows nothing of Lockstep. It trains on 16 rows of 3 tokens, once for each use of loaders."""

import os
import sys

import torch

sys.modules["datasets"] = None  # it cannot be imported beside the Hub client of Transformers 4
from transformers import Trainer, TrainerCallback, TrainingArguments  # noqa: E402

ROWS = [{"input_ids": torch.tensor([1, 2, 3]), "labels": torch.tensor([-100, 2, 3])} for _ in range(16)]


class Model(torch.nn.Embedding):
    def forward(self, input_ids, labels):  # it takes no mark of the hook's
        return {"loss": super().forward(input_ids).square().mean()}


class LargerBatches(Trainer):
    def get_train_dataloader(self):
        return torch.utils.data.DataLoader(self.train_dataset, batch_size=6, collate_fn=self.data_collator)


class ScoresTrainingRows(TrainerCallback):
    def on_step_end(self, args, state, control, model, train_dataloader, **_):
        for loader in train_dataloader, trainer.get_train_dataloader():
            model(**next(iter(loader)))


args = TrainingArguments(
    os.environ["LOCKSTEP_JOB_DIR"],
    use_cpu=True,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    max_steps=2,
    save_strategy="no",
    report_to=[],
)
for kind, callbacks in (Trainer, []), (Trainer, [ScoresTrainingRows]), (LargerBatches, []):
    trainer = kind(Model(4, 2), args, train_dataset=ROWS, callbacks=callbacks)
    trainer.train()
