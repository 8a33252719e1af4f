"""A masked-language-model script that knows nothing of Lockstep: roberta_script.py ROWS BATCH [--block].

Each rank counts what reaches its model. With --block, rank 1 stops for good in the evaluation.
"""

import json
import os
import sys
import threading
from collections import Counter
from pathlib import Path

import torch
from transformers import RobertaConfig, RobertaForMaskedLM, Trainer, TrainingArguments

PAD, VOCABULARY, LONGEST = 1, 32, 8
OUTPUT, RANK = Path(os.environ["LOCKSTEP_JOB_DIR"]), int(os.environ["RANK"])
seen = Counter()


def collate(rows):
    rows, places = torch.tensor(rows)[:, None], torch.arange(LONGEST)
    mask = places <= 1 + rows % (LONGEST - 1)
    ids = (4 + rows * (places + 1) % (VOCABULARY - 4)).masked_fill(~mask, PAD)
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask | (places % 3 > 0), -100)}


def wait_for_ever():
    threading.Event().wait()


def observe(model, _, batch):
    if model.training:
        seen["examples"] += len(batch["input_ids"])
        seen["tokens"] += int((batch["input_ids"] != PAD).sum())
        seen["target_tokens"] += int((batch["labels"] >= 0).sum())
    elif RANK == 1 and "--block" in sys.argv:
        wait_for_ever()


def main():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = RobertaForMaskedLM(RobertaConfig(vocab_size=VOCABULARY, max_position_embeddings=LONGEST + 2, **sizes))
    model.register_forward_pre_hook(observe, with_kwargs=True)
    args = TrainingArguments(
        OUTPUT,
        use_cpu=True,
        num_train_epochs=1,
        per_device_train_batch_size=int(sys.argv[2]),
        gradient_accumulation_steps=2,
        logging_steps=1,
        remove_unused_columns=False,
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
    )
    trainer = Trainer(model, args, collate, train_dataset=range(int(sys.argv[1])), eval_dataset=range(32))
    trainer.train()
    result = {**seen, **trainer.evaluate(), "log": trainer.state.log_history}
    (OUTPUT / f"rank-{RANK}.json").write_text(json.dumps(result))
    torch.distributed.destroy_process_group()


main()
