"""Tiny classifiers in Transformers, and what a job that trains one must give."""

import copy
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, BertTokenizer, pipeline

from parity.models import reference

NAMES = ["spam", "ham", "eggs"]
BERT = {
    "model_type": "bert",
    "vocab_size": 131,
    "max_position_embeddings": 96,
    "hidden_size": 36,
    "intermediate_size": 52,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
    "hidden_dropout_prob": 0,
    "attention_probs_dropout_prob": 0,
}
ROBERTA = {**BERT, "model_type": "roberta", "type_vocab_size": 1, "layer_norm_eps": 1e-5}
DISTILBERT = {
    "model_type": "distilbert",
    "vocab_size": 131,
    "max_position_embeddings": 96,
    "dim": 36,
    "hidden_dim": 52,
    "n_heads": 3,
    "n_layers": 2,
    "dropout": 0,
    "attention_dropout": 0,
    "seq_classif_dropout": 0,
}
ENCODERS = {"bert": BERT, "roberta": ROBERTA, "distilbert": DISTILBERT}


def save(folder, config, auto=AutoModelForSequenceClassification):
    torch.manual_seed(0)
    labels = {"id2label": dict(enumerate(NAMES))} if auto is AutoModelForSequenceClassification else {}
    model = auto.from_config(AutoConfig.for_model(**copy.deepcopy(config), **labels))
    reference.perturb(model.parameters())
    reference.make_typical(model)
    model.save_pretrained(folder)
    return folder


def save_wordpiece(folder):
    words = sorted({word for text in reference.sentences(50) for word in text.rstrip(".").split() if word.isascii()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *words]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)


def load(folder, **options):
    model, report = AutoModelForSequenceClassification.from_pretrained(
        folder, dtype=torch.float64, output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model


def id_rows(count=23, seed=0):
    """Ids 0 and 1, which some families pad with, come within rows and at their ends. One row has a single token."""
    generator = random.Random(seed)
    rows = [{"input_ids": row["input_ids"]} for row in reference.random_rows(count, seed)]
    for index, row in enumerate(rows):
        row["label"] = generator.randrange(len(NAMES))
        row["input_ids"][generator.randrange(len(row["input_ids"]))] = index % 2
        row["input_ids"] += [index % 2] * (index % 3)
    rows[1]["input_ids"] = [7]
    return rows


def text_rows(count=23, pairs=False):
    rows = [{"text": text, "label": NAMES[len(text) % 3]} for text in reference.sentences(count)]
    seconds = reference.sentences(count, seed=1)
    return [{**row, "text_pair": second} for row, second in zip(rows, seconds, strict=True)] if pairs else rows


def encode(folder, rows, labels):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return [{**tokenizer(row["text"], row.get("text_pair")), "label": labels.index(row["label"])} for row in rows]


def logits(model, rows):
    """A row at a time, so that padding plays no part."""
    inputs = [{key: torch.tensor([value]) for key, value in row.items() if key != "label"} for row in rows]
    return torch.cat([model(**row).logits for row in inputs])


def mean_loss(model, rows):
    return torch.nn.functional.cross_entropy(logits(model, rows), torch.tensor([row["label"] for row in rows]))


def submit(server, folder, model, rows, args=reference.ARGS, **fields):
    dataset = reference.write_rows(folder / "rows.jsonl", rows)
    spec = {"task": "classification", "train_dataset": dataset, "eval_dataset": dataset, "workers": 2}
    return server.submit(**{**spec, **fields}, model=str(model), args=args)


def assert_trains_as(job, model, rows, args=reference.ARGS):
    """Trains `model` in place, and returns the job as it ended."""
    records = reference.train(model, rows, args, mean_loss)
    ended = job.wait()
    assert ended["warnings"] == []
    towers = ("vision_tower", "multi_modal_projector")
    trained = [p for name, p in reference.trainable(model).items() if not any(tower in name for tower in towers)]
    assert ended["plan"]["trainable_parameters"] == sum(p.numel() for p in trained)
    reference.assert_same_curve(job, records)
    with torch.no_grad():
        assert ended["last_evaluation"]["loss"] == pytest.approx(mean_loss(model, rows).item(), rel=1e-4)
    return ended


def assert_same_logits(exported, model, rows):
    with torch.no_grad():
        torch.testing.assert_close(logits(exported, rows), logits(model, rows), rtol=1e-4, atol=1e-4)


def assert_pipeline_gives(model, rows, labels, probabilities, **options):
    """In batches, which the pipeline pads."""
    inputs = [{key: value for key, value in row.items() if key != "label"} for row in rows]
    outputs = pipeline("text-classification", model=model, **options)(inputs, top_k=None, batch_size=4)
    for output, wanted in zip(outputs, probabilities, strict=True):
        scores = {entry["label"]: entry["score"] for entry in output}
        assert scores == pytest.approx(dict(zip(labels, wanted, strict=True)), abs=1e-4)
