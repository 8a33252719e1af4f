"""The spec's table against the real TrainingArguments and LoraConfig."""

import dataclasses
import json

import pytest
from peft import LoraConfig
from transformers import TrainingArguments

from parity.models import reference

# Where Lockstep differs on purpose, or settles a value that Transformers leaves unset.
OUR_DEFAULTS = {
    "do_train": True,
    "auto_find_batch_size": True,
    "metric_for_best_model": "loss",
    "greater_is_better": False,
    "effective_batch_size": 8,
    "shuffle": True,
    "warmup_ratio": None,
    "early_stopping_patience": None,
    "early_stopping_threshold": 0,
    "predict_with_generate": False,  # as Seq2SeqTrainingArguments has it
    "generation_max_new_tokens": None,
    **dict.fromkeys(["beta", "loss_type", "loss_weights", "label_smoothing", "completion_only_loss"]),  # TRL's
}


@pytest.fixture
def submit(server, folder):
    dataset = reference.write_rows(folder / "rows.jsonl", reference.random_rows(2))
    spec = {"model": {"config": reference.GPT2}, "train_dataset": dataset, "eval_dataset": dataset, "dry_run": True}
    return lambda **fields: server.submit(**spec, **fields).wait()


def test_a_dump_of_training_arguments_is_accepted_and_the_defaults_agree(submit):
    dump = json.loads(TrainingArguments().to_json_string())
    assert dump.keys() == {field.name for field in dataclasses.fields(TrainingArguments) if field.init}
    assert submit(args=dump)["spec"]["args"]["do_train"] is False
    ours = submit()["spec"]["args"]
    assert ours == {name: OUR_DEFAULTS[name] if name in OUR_DEFAULTS else dump[name] for name in ours}


def test_a_dump_of_lora_config_is_accepted_and_the_defaults_agree(submit):
    dump = json.loads(json.dumps(dataclasses.asdict(LoraConfig(task_type="CAUSAL_LM"))))
    ours = submit(lora={})["spec"]["lora"]
    assert submit(lora=dump)["spec"]["lora"] == ours
    assert ours == {name: {**dump, "from": None, "merge": False}[name] for name in ours}
