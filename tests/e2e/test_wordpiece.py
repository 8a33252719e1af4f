"""A Hub repository that has only vocab.txt as its tokenizer, from the download to the export."""

import json

import pytest

from support.dry_runs import examples
from support.mock_hub import serving
from support.tiny import BERT, DISTILBERT, GPT2

FILES = {"config.json": b'{"model_type": "bert"}', "vocab.txt": b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncafe\n##s\n!\n"}


@pytest.fixture
def hub():
    yield from serving("org/words", FILES)


@pytest.mark.parametrize("config, typed", [(BERT, True), (DISTILBERT, False), (GPT2, False)])
def test_only_a_model_that_embeds_token_types_gets_them(launch, hub, tmp_path, config, typed):
    service = launch(env=hub.environment(tmp_path / "home"))
    rows = [{"text": "CAFÉS!", "text_pair": "tea", "label": label} for label in "ab"]
    spec = {"model": {"config": config}, "tokenizer": "org/words", "train_dataset": service.write("rows.jsonl", rows)}
    job = service.run(task="classification", args={"max_steps": 1}, **spec)
    first = examples(job)[0]
    assert (first.ids, first.second) == ([2, 5, 6, 7, 3, 1, 3], 5 if typed else 0)
    assert ("token_type_ids" in json.loads(job.artifact("tokenizer_config.json"))["model_input_names"]) == typed
