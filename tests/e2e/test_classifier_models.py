"""Encoders and classifiers' heads: what is refused, and how one job's result starts the next."""

import json
import math

import pytest

from support import gpu
from support.tasks import task_spec
from support.tiny import BERT, DISTILBERT, GEMMA4, GPT2, ROBERTA, assert_same_training, tiny_spec

LENGTHS = (9, 1, 17, 6, 2, 11, 5)
ARGS = {"effective_batch_size": 5, "max_steps": 3, "learning_rate": 2e-3, "weight_decay": 0.1}
SAVING = {**ARGS, "save_strategy": "steps", "save_steps": 1, "eval_strategy": "steps", "eval_steps": 1}
LORA = {"r": 3, "lora_dropout": 0.1, "target_modules": "all-linear"}


def classifier_spec(service, config, args=ARGS, **fields):
    spec = task_spec(service, "classification", LENGTHS, config, args, **fields)
    return {**spec, "eval_dataset": spec["train_dataset"]}


def evaluate(service, spec, **fields):
    ended = service.submit(**{**spec, "train_dataset": None, "args": {"do_train": False}, **fields}).wait()
    assert ended["warnings"] == []
    assert (ended["plan"]["labels"], ended["plan"]["fresh_head"]) == (["maybe", "no", "yes"], False)
    return ended["last_evaluation"]["loss"]


@pytest.mark.parametrize(("config", "fields"), [(BERT, {}), (ROBERTA, {"lora": LORA, "quantization": "nf4"})])
def test_dropout_and_results_do_not_depend_on_the_layout(service, config, fields):
    spec = classifier_spec(service, config, **fields)
    alone = service.submit(**spec, workers=1)
    spec["args"] = {**ARGS, "gradient_checkpointing": True, "per_device_train_batch_size": 1}
    sharded = service.submit(**spec, workers=3, sharding="full")
    alone.wait(), sharded.wait()
    assert_same_training(sharded, alone, 1e-4)


@pytest.mark.parametrize("config", [DISTILBERT, GPT2], ids=["encoder", "decoder"])
def test_a_result_and_its_checkpoints_keep_their_head(service, config):
    spec = classifier_spec(service, config, SAVING)
    first = service.submit(**spec)
    first.wait()
    losses = {record["step"]: record["loss"] for record in first.records("evaluations")}
    assert evaluate(service, spec, model=first.id) == pytest.approx(losses[3], rel=1e-6)
    assert evaluate(service, spec, model=f"{first.id}@2") == pytest.approx(losses[2], rel=1e-6)


def test_an_adapter_keeps_its_head_and_its_labels(service):
    spec = classifier_spec(service, BERT, SAVING)
    base = service.submit(**{**spec, "args": ARGS})
    base.wait()
    adapter = service.submit(**{**spec, "model": base.id}, lora=LORA)
    adapter.wait()
    losses = {record["step"]: record["loss"] for record in adapter.records("evaluations")}
    for name in ("adapter_config.json", "adapter_model.safetensors", "classifier_config.json"):
        service.write(f"adapter/{name}", adapter.artifact(name))
    for source, step in (adapter.id, 3), (f"{adapter.id}@2", 2), ("adapter", 3):
        assert evaluate(service, spec, model=base.id, lora={"from": source}) == pytest.approx(losses[step], rel=1e-6)


def test_a_decoders_classifier_is_not_taken_for_a_language_model_in_silence(service):
    whole = service.submit(**classifier_spec(service, GPT2))
    adapter = service.submit(**classifier_spec(service, GPT2), lora={})
    whole.wait(), adapter.wait()
    spec = tiny_spec(service, args={"max_steps": 1})
    assert "is a classifier" in service.submit(**{**spec, "model": whole.id}).wait()["warnings"][0]
    error = service.submit(**spec, lora={"from": adapter.id}).failure()
    assert 'set task to "classification"' in error["message"]


def test_a_family_that_transformers_cannot_classify_with_trains_and_says_so(service):
    spec = classifier_spec(service, GEMMA4)
    ended = service.submit(**spec).wait()
    assert ["has no classifier of the type gemma4_text" in warning for warning in ended["warnings"]] == [True]
    assert ended["last_evaluation"]["loss"] < math.log(3)


def test_new_tokens_train_in_an_encoders_adapter(service):
    added = {"tokenizer": "bytes", "special_tokens": {"additional_special_tokens": ["<url>"]}}
    job = service.submit(**classifier_spec(service, BERT), **added, lora={})
    job.wait()
    assert json.loads(job.artifact("adapter_config.json"))["modules_to_save"] == ["embeddings.word_embeddings"]
    assert json.loads(job.artifact("classifier_config.json"))["vocab_size"] == BERT["vocab_size"] + 1


@pytest.mark.parametrize(("saved", "loader"), [("classifier", "Pass from_pretrained"), ("LayerNorm", "PeftModel")])
def test_an_adapter_names_a_loader_that_reads_all_of_it(service, saved, loader):
    spec = classifier_spec(service, BERT)
    job = service.run(**{**spec, "model": service.run(**spec).id}, lora={"modules_to_save": [saved]}, dry_run=True)
    assert [loader in event["message"] for event in job.events("notice")] == [True]


@pytest.mark.parametrize("task", ["causal_lm", "dpo"])
def test_an_encoder_only_classifies(service, task):
    spec = task_spec(service, task, config=BERT) if task == "dpo" else tiny_spec(service, config=BERT)
    error = service.submit(**spec).failure()
    assert error["code"] == "bad_model" and 'set task to "classification"' in error["message"]


def test_robertas_context_leaves_out_the_positions_up_to_its_padding(service):
    spec = task_spec(service, "classification", (170, 158), ROBERTA, {"max_steps": 1})
    assert service.submit(**spec).wait()["plan"]["longest_example_tokens"] == 158
    assert "context is 158" in service.submit(**spec, max_length=159).failure()["message"]


def test_another_padding_token_does_not_shift_robertas_positions(service):
    spec = task_spec(service, "classification", (158, 9), ROBERTA, {"max_steps": 1}, tokenizer="bytes")
    usual, padded = service.run(**spec), service.run(**spec, special_tokens={"pad_token": "a"})
    assert padded.artifact("model.safetensors") == usual.artifact("model.safetensors")
    assert padded.artifact("config.json") == usual.artifact("config.json")


def test_what_the_spec_says_of_the_classes_is_not_dropped_in_silence(service):
    spec = classifier_spec(service, DISTILBERT, dry_run=True)
    regression = service.submit(**spec, model_config={"problem_type": "regression"})
    assert 'problem_type is "regression"' in regression.failure()["message"]
    assert service.submit(**spec, model_config={"num_labels": 3}).wait()["warnings"] == []
    (warning,) = service.submit(**spec, model_config={"num_labels": 5}).wait()["warnings"]
    assert "num_labels is 5, but the job has 3 classes" in warning


def test_names_for_more_classes_than_the_stored_head_has_make_a_fresh_one(service):
    spec, names = classifier_spec(service, DISTILBERT), ["yes", "no", "maybe", "never"]
    spec["model"] = service.run(**spec).id
    ended = service.submit(**spec, model_config={"id2label": dict(enumerate(names))}).wait()
    assert (ended["plan"]["labels"], ended["plan"]["fresh_head"]) == (names, True)
    assert ["has 3 classes and model_config gives 4" in warning for warning in ended["warnings"]] == [True]


def test_a_stored_head_is_not_kept_after_a_seeded_pooler(service):
    spec = classifier_spec(service, BERT)
    first = service.run(**spec)
    service.write("poolless/config.json", first.artifact("config.json"))
    service.write("poolless/model.safetensors", first.artifact("model.safetensors").replace(b"pooler", b"unused"))
    assert "lack the tensor bert.pooler.dense" in service.submit(**{**spec, "model": "poolless"}).failure()["message"]


def test_a_head_for_several_labels_at_once_is_not_kept_unasked(service):
    spec = classifier_spec(service, DISTILBERT)
    first = service.submit(**spec)
    first.wait()
    config = json.loads(first.artifact("config.json"))
    service.write("multi/config.json", json.dumps({**config, "problem_type": "multi_label_classification"}))
    service.write("multi/model.safetensors", first.artifact("model.safetensors"))
    assert "multi_label_classification" in service.submit(**{**spec, "model": "multi"}).failure()["message"]
    loss = evaluate(service, spec, model="multi", model_config={"problem_type": config["problem_type"]})
    assert loss == pytest.approx(first.show()["last_evaluation"]["loss"], rel=1e-6)


@gpu.needs_emulation
@pytest.mark.parametrize(
    ("config", "precision", "fields"),
    [
        (BERT, "bf16", {"sharding": "full"}),
        (ROBERTA, "fp32", {"lora": LORA, "quantization": "nf4"}),
        (DISTILBERT, "fp16", {}),
    ],
)
def test_gpus_follow_the_cpu(launch, config, precision, fields):
    machine = launch(**gpu.emulated_machine(2))
    spec = classifier_spec(machine, config, {**ARGS, **gpu.precision_args(precision)}, **fields)
    job = gpu.train(machine, spec, 2)
    assert not [event for event in job.events("notice") if "attention" in event["message"]]
    gpu.assert_same_training(job, gpu.train(machine, spec, device="cpu"), precision)
