"""A job's examples against what TRL's DPOTrainer and Transformers' classification pipeline feed their models."""

import itertools
import random
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from datasets import Dataset
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification, BertTokenizer, pipeline
from trl import DPOTrainer
from trl.trainer.dpo_trainer import DataCollatorForPreference

from parity.test_encoder_tokenizers import trained_vocabulary
from parity.tokenizer.support import family, mixed_text, write_folder
from parity.trl_templates import SYSTEM, TOOLS, answer, calling, result, user, write_tokenizer
from support.dry_runs import Rows, dataset, dry_run, examples
from support.service import Service
from support.tiny import BERT, GPT2

Sequences = list[tuple[list[int], list[bool]]]
MODEL = {"config": GPT2 | {"vocab_size": 2000, "n_positions": 1024}}
# A text that starts with BOS gets no second one from Lockstep.
TEXTS = [text for text in mixed_text(30_000, seed=3)[3:] if "<s>" not in text]


def trl_sequences(tokenizer: Any, rows: Rows, max_length: int) -> Sequences:
    """Each pair's ids and targets, the chosen sequence first. TRL takes one form of row at a time."""
    trainer = SimpleNamespace(_tokenizer=tokenizer)
    args = SimpleNamespace(dataset_num_proc=None, max_length=max_length, truncation_mode="keep_start")
    prepared = DPOTrainer._prepare_dataset(
        trainer, Dataset.from_list(rows, on_mixed_types="use_json"), tokenizer, args, "train"
    )
    pairs = []
    for row in prepared:
        batch = DataCollatorForPreference(pad_token_id=0, max_length=max_length)([row])
        batch["completion_mask"][:, 0] = 0  # nothing predicts it
        kept = batch["attention_mask"].bool()
        pairs.append((batch["input_ids"][kept].tolist(), batch["completion_mask"][kept].bool().tolist()))
    return pairs


def assert_same_pairs(service: Service, tokenizer: Any, folder: Path, forms: list[Rows], max_length: int) -> None:
    rows = dataset(service, [row for form in forms for row in form])
    job = dry_run(service, "dpo", rows, model=MODEL, tokenizer=str(folder), max_length=max_length)
    expected = [pair for form in forms for pair in trl_sequences(tokenizer, form, max_length)]
    assert [(pair.ids, pair.trained) for pair in examples(job)] == expected


@pytest.mark.parametrize("name", ["gpt2", "llama3", "llama2"])
def test_pairs_of_text(service: Service, name: str) -> None:
    folder, draw = write_folder(service.files / "tokenizer", family(name)), random.Random(0)
    explicit = [
        {key: text[: draw.randint(1, 60)] for key, text in zip(["prompt", "chosen", "rejected"], texts, strict=True)}
        for texts in zip(TEXTS, TEXTS[1:], TEXTS[2:], strict=False)
    ]
    explicit += [
        {"prompt": "the ", "chosen": "fox</s>", "rejected": ""},
        {"prompt": "", "chosen": "a b", "rejected": "c"},
    ]
    implicit = [{key: "so" + row["prompt"] + row[key] for key in ["chosen", "rejected"]} for row in explicit]
    implicit += [{"chosen": "the café", "rejected": rejected} for rejected in ["the café", "the cafè", "the café dog"]]
    assert_same_pairs(service, AutoTokenizer.from_pretrained(folder), folder, [explicit, implicit], 32)


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3", "phi3", "gemma3"])
def test_pairs_of_conversations(service: Service, name: str) -> None:
    folder = service.files / "tokenizer"
    tokenizer = write_tokenizer(folder, name)
    prompts = [[user("Why?")], [SYSTEM, user("Hello"), answer("Hi."), user("And then?")]]
    answers = [[answer("\nSo.")], [answer("<think>\nHmm\n</think>\n\nNo.")], [answer("A"), user("B"), answer("C")]]
    triples = [(prompt, *two) for prompt in prompts for two in itertools.product(answers, repeat=2)]
    explicit: Rows = [{"prompt": prompt, "chosen": chosen, "rejected": other} for prompt, chosen, other in triples]
    forms = [explicit, [{"chosen": prompt + chosen, "rejected": prompt + other} for prompt, chosen, other in triples]]
    if name.startswith("qwen"):
        call = [calling("Bern") | {"content": ""}, result("mild"), answer("Mild.")]
        forms.append([{"prompt": [user("Weather?")], "chosen": call, "rejected": answers[0], "tools": TOOLS}])
        forms.append([row | {"chat_template_kwargs": {"enable_thinking": False}} for row in explicit])
    assert_same_pairs(service, tokenizer, folder, forms, 1024)


def test_labelled_texts(service: Service) -> None:
    folder = service.files / "tokenizer"
    BertTokenizer(vocab=trained_vocabulary(), do_lower_case=False).save_pretrained(folder)
    config = BERT | {"vocab_size": 2000}
    model = BertForSequenceClassification(BertConfig(**config))
    classify = pipeline("text-classification", model=model, tokenizer=AutoTokenizer.from_pretrained(folder))
    inputs = [{"text": "a" + text[:40], "text_pair": text[40 : 40 + 30 * (i % 3)]} for i, text in enumerate(TEXTS)]
    rows = dataset(service, [row | {"label": i % 2} for i, row in enumerate(inputs)], "rows.parquet")
    job = dry_run(service, "classification", rows, model={"config": config}, tokenizer=str(folder), max_length=24)
    for row, example in zip(inputs, examples(job), strict=True):
        fed = classify.preprocess(row, truncation=True, max_length=24)
        types = [int(0 < example.second <= at) for at in range(len(example.ids))]
        assert (example.ids, types) == (fed["input_ids"][0].tolist(), fed["token_type_ids"][0].tolist())
