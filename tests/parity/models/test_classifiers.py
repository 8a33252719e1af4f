"""Classifiers through HTTP, against float64 PyTorch, PEFT and the pipeline."""

import json
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
)

from parity.models import checks, classifiers, families, reference
from parity.models.classifiers import BERT, DISTILBERT, ENCODERS, NAMES, ROBERTA
from parity.models.reference import ARGS

SHORT = {**ARGS, "max_steps": 6}
RECOMPUTING = {**SHORT, "gradient_checkpointing": True}
STORED = {**ENCODERS, "gpt2": {**reference.GPT2, "pad_token_id": 0}, "qwen2": reference.QWEN2}
STORED["multimodal"] = families.MULTIMODAL["gemma3"]


def predictions(job):
    return [json.loads(line)["probabilities"] for line in job.artifact("predictions.jsonl").splitlines()]


@pytest.mark.parametrize("name", STORED)
def test_a_stored_classifier_trains_whole(server, folder, name):
    base, rows = classifiers.save(folder / "model", STORED[name]), classifiers.id_rows()
    job, model = classifiers.submit(server, folder, base, rows), classifiers.load(base)
    start = reference.snapshot(model)
    ended = classifiers.assert_trains_as(job, model, rows)
    exported = classifiers.load(ended["artifacts_path"])
    reference.assert_same_weights(exported, model, start)
    classifiers.assert_same_logits(exported, model, rows)
    assert list(exported.config.id2label.values()) == NAMES
    assert exported.config.architectures == [type(model).__name__]
    assert not (Path(ended["artifacts_path"]) / "generation_config.json").exists()


@pytest.mark.parametrize("config", [BERT, DISTILBERT], ids=["with types", "without"])
def test_pairs_train_sharded_and_recomputing(server, folder, config):
    base, rows = classifiers.save(folder / "model", config), classifiers.text_rows(pairs=True)
    classifiers.save_wordpiece(base)
    job = classifiers.submit(server, folder, base, rows, RECOMPUTING, sharding="full", save_predictions=True)
    encoded = classifiers.encode(base, rows, NAMES)
    assert 1 in encoded[0]["token_type_ids"]
    ended = classifiers.assert_trains_as(job, classifiers.load(base), encoded, RECOMPUTING)
    classifiers.assert_pipeline_gives(ended["artifacts_path"], rows, NAMES, predictions(job))


ADAPTED = {
    "bert": (BERT, {"target_modules": "all-linear"}),
    "roberta": (ROBERTA, {"target_modules": ["dense", "key"], "modules_to_save": ["word_embeddings"]}),
    "distilbert": (DISTILBERT, {"target_modules": "all-linear"}),
    "gpt2": (STORED["gpt2"], {"fan_in_fan_out": True}),
}


@pytest.mark.parametrize("name", ADAPTED)
def test_an_adapter_goes_on_as_in_peft(server, folder, name):
    config, settings = ADAPTED[name]
    base, rows = classifiers.save(folder / "model", config), classifiers.id_rows()
    begun = get_peft_model(classifiers.load(base), LoraConfig(task_type="SEQ_CLS", **settings)).float()
    reference.perturb(reference.trainable(begun).values(), 0.05)
    begun.save_pretrained(folder / "adapter")
    job = classifiers.submit(server, folder, base, rows, SHORT, lora={"from": str(folder / "adapter")})
    model = PeftModel.from_pretrained(classifiers.load(base), folder / "adapter", is_trainable=True)
    start = reference.snapshot(model)
    ended = classifiers.assert_trains_as(job, model, rows, SHORT)
    assert ended["plan"]["labels"] == NAMES
    exported = PeftModel.from_pretrained(classifiers.load(base), ended["artifacts_path"])
    reference.assert_same_weights(exported, model, start)
    assert exported.peft_config["default"].task_type == "SEQ_CLS"


def with_tensorflows_names(tensors):
    return {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): tensor
        for name, tensor in tensors.items()
    }


def save_pretrained(folder, name):
    """A model as it is published, with no classifier. BERT's has no pooler either, and the decoder no padding token."""
    base = folder / "model"
    if name == "llama":
        classifiers.save(base, {**reference.LLAMA, "vocab_size": 290}, AutoModelForCausalLM)
        reference.save_tokenizer(base)
        return base
    classifiers.save(base, ENCODERS[name], AutoModel if name == "roberta" else AutoModelForMaskedLM)
    classifiers.save_wordpiece(base)
    checks.edit_weights(folder, with_tensorflows_names)
    if name == "roberta":
        checks.edit_config(folder, lambda config: {**config, "pad_token_id": 0})
    return base


@pytest.mark.parametrize("how", ["whole", "merged", "adapter"])
@pytest.mark.parametrize("name", [*ENCODERS, "llama"])
def test_a_fresh_head_works_in_the_pipeline(server, folder, name, how):
    base, rows = save_pretrained(folder, name), classifiers.text_rows(9)
    lora = {} if how == "whole" else {"lora": {"merge": how == "merged", "target_modules": "all-linear"}}
    job = classifiers.submit(
        server, folder, base, rows, {**SHORT, "learning_rate": 0.02}, save_predictions=True, **lora
    )
    ended = job.wait()
    labels, result = ended["plan"]["labels"], ended["artifacts_path"]
    assert sorted(labels) == sorted(NAMES) and ended["plan"]["fresh_head"]
    assert ended["warnings"] == []
    if how != "adapter":
        classifiers.assert_pipeline_gives(result, rows, labels, predictions(job))
        return
    config = AutoConfig.from_pretrained(f"{result}/classifier_config.json")
    by_transformers = AutoModelForSequenceClassification.from_pretrained(result, config=config)
    by_peft = PeftModel.from_pretrained(AutoModelForSequenceClassification.from_pretrained(base, config=config), result)
    for model in (by_transformers, by_peft):
        classifiers.assert_pipeline_gives(model, rows, labels, predictions(job), tokenizer=result)


def test_a_seeded_head_starts_as_transformers_would_and_trains_alike(server, folder):
    base, rows = save_pretrained(folder, "bert"), classifiers.text_rows()
    unmoved = classifiers.submit(server, folder, base, rows, {**ARGS, "max_steps": 1}).wait()  # warming up from 0
    model = classifiers.load(unmoved["artifacts_path"])
    for layer in (model.bert.pooler.dense, model.classifier):
        assert layer.weight.std().item() == pytest.approx(model.config.initializer_range, rel=0.2)
        assert not layer.bias.any()
    stored = AutoModel.from_pretrained(base, dtype=torch.float64)
    assert torch.equal(model.bert.embeddings.LayerNorm.bias, stored.embeddings.LayerNorm.bias)
    job = classifiers.submit(server, folder, base, rows, SHORT)
    classifiers.assert_trains_as(job, model, classifiers.encode(base, rows, unmoved["plan"]["labels"]), SHORT)


def test_sinusoidal_positions_start_and_train_as_in_transformers(server, folder):
    config, rows = {**DISTILBERT, "sinusoidal_pos_embds": True}, classifiers.id_rows()
    spec = {"task": "classification", "train_dataset": reference.write_rows(folder / "first.jsonl", rows)}
    unmoved = server.submit(**spec, model={"config": config}, args={**ARGS, "max_steps": 1})  # warming up from 0
    base = unmoved.wait()["artifacts_path"]
    ours = AutoModel.from_pretrained(base)
    tables = (model.embeddings.position_embeddings.weight for model in (ours, AutoModel.from_config(ours.config)))
    torch.testing.assert_close(*tables)
    job = classifiers.submit(server, folder, unmoved.id, rows, SHORT)
    classifiers.assert_trains_as(job, classifiers.load(base), rows, SHORT)
