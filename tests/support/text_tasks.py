"""Tiny jobs of DPO and of classification, from text."""

from support.tiny import BERT, GPT2

JUDGED = {"max_steps": 4, "effective_batch_size": 4, "learning_rate": 0.01, "eval_strategy": "steps", "eval_steps": 2}


def over_rows(service, task, config, rows, args, **fields):
    dataset = service.write(f"{task}-{sum(1 for _ in service.files.iterdir())}.jsonl", rows)
    data = {"train_dataset": dataset, "eval_dataset": dataset, "tokenizer": "bytes"}
    return {"task": task, "model": {"config": config}, **data, "args": JUDGED | (args or {}), **fields}


def dpo_spec(service, args=None, **fields):
    rows = [
        {"prompt": f"{count} and one? ", "chosen": str(count + 1), "rejected": "<b>Who knows"} for count in range(8)
    ]
    return over_rows(service, "dpo", GPT2, rows, args, **fields)


def classification_spec(service, labels, args=None, **fields):
    """An example for each of `labels`."""
    rows = [{"text": f"{label[-3:]} is row {index}", "label": label} for index, label in enumerate(labels)]
    return over_rows(service, "classification", BERT, rows, args, **fields)


# Nothing is learned, so the second evaluation is no better than the first.
STOPS_AT_STEP_4 = {"max_steps": 50, "learning_rate": 0, "early_stopping_patience": 1}
