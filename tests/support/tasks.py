"""Specs for each task, on fresh weights and random tokens."""

import json
import random

from support.tiny import GPT2, labelled_rows, token_rows


def pair_rows(lengths, vocabulary=256, seed=0):
    """Each length is that of the longer sequence, and at least 2."""
    draw = random.Random(seed)

    def tokens(count):
        return [draw.randrange(vocabulary) for _ in range(count)]

    rows = []
    for length in lengths:
        prompt = draw.randint(1, length - 1)
        answers = draw.sample([tokens(length - prompt), tokens(draw.randint(1, length - prompt))], 2)
        answers[1][0] = (answers[0][0] + 1) % vocabulary
        rows.append({"prompt_ids": tokens(prompt), "chosen_ids": answers[0], "rejected_ids": answers[1]})
    return rows


def branch(rows, seed=0):
    """Makes most rows begin as an earlier one does, for part of its length or all of it. Labels follow their ids."""
    draw = random.Random(seed)
    name = "prompt_ids" if "prompt_ids" in rows[0] else "input_ids"
    for index, row in enumerate(rows[1:], 1):
        earlier = draw.choice(rows[:index])[name]
        most = min(len(earlier), len(row[name]))
        shared = draw.choice([0, most, most, *draw.choices(range(most // 2, most + 1), k=4)])
        row[name][:shared] = earlier[:shared]
        if "labels" in row:
            row["labels"] = [label if label < 0 else id for id, label in zip(row[name], row["labels"], strict=True)]
    return rows


def branching_rows(task, lengths):
    """A language model's have masks of their own, and a few labels that are not their ids."""
    if task != "causal_lm":
        return branch(ROWS[task](lengths))
    rows, draw = branch(token_rows(lengths)), random.Random(1)
    for row, length in zip(rows, lengths, strict=True):
        masked = draw.choice([0, 0, draw.randrange(length)])
        row["labels"] = [-100] * masked + [draw.choices([id, 7], [19, 1])[0] for id in row["input_ids"][masked:]]
    return rows


ROWS = {"causal_lm": token_rows, "dpo": pair_rows, "classification": labelled_rows}


def computed_share(job):
    return sum(job.column("batch_computed_tokens")) / sum(job.column("batch_tokens"))


def task_spec(service, task, lengths=(12,) * 16, config=GPT2, args=None, branching=False, **fields):
    """As tiny_spec. A classifier needs two rows. With `branching`, rows share prefixes."""
    rows = branching_rows(task, lengths) if branching else ROWS[task](lengths)
    dataset = service.write(f"rows-{sum(1 for _ in service.files.iterdir())}.jsonl", rows)
    return {"task": task, "model": {"config": config}, "train_dataset": dataset, "args": args or {}, **fields}


def answer_rows(lengths, vocabulary=256):
    """For predict_with_generate: the last third of each row, and at least one token, is its answer."""
    rows = token_rows(lengths, vocabulary)
    for row, length in zip(rows, lengths, strict=True):
        prompt = max(1, length * 2 // 3)
        row["labels"] = [-100] * prompt + row["input_ids"][prompt:]
    return rows


def predictions(job):
    return [json.loads(line) for line in job.artifact("predictions.jsonl").splitlines()]


def answers(job):
    """What each evaluation example generated, and whether that matched."""
    return [(row["generated"], row["exact_match"]) for row in predictions(job)]
