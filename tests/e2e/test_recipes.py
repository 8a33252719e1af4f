"""Specs as people bring them from other trainers, and what they are told about them."""

import json

import pytest

from support.api import ENDLESS, lockstep
from support.tiny import tiny_spec

BASE = {"model": "m", "train_dataset": "t.jsonl", "dry_run": True}
DPO = {"task": "dpo"}
CLASSIFIER = {"task": "classification"}
EVALUATED = {"eval_dataset": "e.jsonl"}


def accepted(service, **fields):
    """The job as it is accepted. Its spec must be accepted too, as itself."""
    job = service.expect(201, "POST", "/v1/jobs", {**BASE, **fields})
    again = service.expect(201, "POST", "/v1/jobs", job["spec"])
    assert again["spec"] == job["spec"]
    return job


def faults(service, body, path="/v1/jobs"):
    error = service.expect(422, "POST", path, body)["error"]
    assert error["errors"][0] == {"param": error["param"], "message": error["message"]}
    found = {fault["param"]: fault["message"] for fault in error["errors"]}
    assert len(found) == len(error["errors"])
    return found


def member(value, path):
    for key in path.split("."):
        value = value[int(key) if key.isdigit() else key]
    return value


def test_one_refusal_lists_every_fault(service):
    spec = {
        "model": "m",
        "train_dataset": ["a", {"path": "b", "limit": 0}, {"skip": 1}],
        "load_in_4bit": True,
        "workers": 2,
        "nodes": 3,
        "lora": {"r": 0, "use_dora": True},
        "args": {"learnig_rate": 1, "max_steps": 1.5, "bf16": True, "fp16": True, "eval_strategy": "epoch", "beta": 1},
    }
    assert faults(service, spec).keys() == {
        *("load_in_4bit", "train_dataset.1.limit", "train_dataset.2.path", "nodes", "lora.r", "lora.use_dora"),
        *("args.learnig_rate", "args.max_steps", "args.fp16", "args.eval_strategy", "args.beta"),
    }
    service.write("spec.json", json.dumps(spec))
    lines = lockstep(service, "submit", "spec.json", status=2).stderr.splitlines()
    assert lines == [f"lockstep: {message}" for message in faults(service, spec).values()]


def test_a_fault_does_not_bring_others_that_are_none(service):
    for param, fields in [
        ("model", {"model": 7}),
        ("modle", {"model": None, "modle": "m"}),
        ("dataset_name", {"train_dataset": None, "dataset_name": "t"}),
        ("task", {"task": "dop", "args": {"beta": 1, "metric_for_best_model": "reward_margin"}}),
        ("eval_dataset", {"eval_dataset": 7, "args": {"eval_strategy": "epoch", "do_train": False}}),
        ("eval_dataset.pth", {"eval_dataset": {"pth": "e"}}),
        ("args", {"args": [], "quantization": "nf4"}),
        ("use_peft", {"use_peft": True, "quantization": "nf4"}),
        ("args.evaluation_strategy", {**EVALUATED, "args": {"evaluation_strategy": 1, "early_stopping_patience": 1}}),
        ("args.lr_scheduler_type", {"args": {"lr_scheduler_type": "wsd", "lr_scheduler_kwargs": {"min_lr": 0}}}),
        ("args.loss_type", {**DPO, "args": {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 1]}}),
        ("command", {"command": "true", "cwd": "/"}),
    ]:
        assert list(faults(service, {**BASE, **fields})) == [param]


def test_faults_are_bounded_and_a_resume_lists_them_too(service):
    flood = {**BASE, **{f"x{number}": 1 for number in range(50_000)}}
    assert list(faults(service, flood)) == [f"x{number}" for number in range(100)]
    assert list(faults(service, {**BASE, "train_dataset": "file-" + "0" * 24})) == ["train_dataset"]
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    job.post("cancel")
    changes = {"max_length": 8, "sharding": "some", "devices": [0], "device": "cpu"}
    assert list(faults(service, changes, f"/v1/jobs/{job.id}/resume")) == ["max_length", "sharding", "devices"]


def test_a_hint_is_good_advice_or_absent(service):
    hints = {
        "quantization_bit": '; for 4 bits, use quantization "nf4"',
        "model_name_or_path": "; use model",
        "lora_r": "; use lora.r",
        "lora_alpha": "; use lora.lora_alpha",
        "cutoff_len": "; use max_length",
        "label_column_name": '; use a dataset\'s columns, as in {"text": "review", "label": "stars"}',
        "output_dir": "; use args.output_dir",
        "min_lr": "; use args.lr_scheduler_kwargs.min_lr",
        "deepspeed": "; the nearest is args.deepspeed (set workers and sharding instead)",
        "tokeniser": "; the nearest is tokenizer",
        "grad_accum_steps": "; the nearest is args.gradient_accumulation_steps",
        "learning-rate": "; the nearest is args.learning_rate",
        **dict.fromkeys(["foo", "x", "max", "", "galore_rank", "use_unsloth", "streaming", "é" * 20], ""),
    }
    found = faults(service, {**BASE, **dict.fromkeys(hints, 1)})
    assert found == {name or None: f"{name} is not a known field{hint}" for name, hint in hints.items()}


def test_what_cannot_go_together_is_refused_with_the_reason(service):
    wsd, floored = {"lr_scheduler_type": "warmup_stable_decay"}, {"lr_scheduler_type": "cosine_with_min_lr"}
    for param, words, fields, args in [
        ("args.beta", 'args.beta, args.loss_type: for DPO, set task to "dpo"', {}, {"beta": 0.1, "loss_type": "ipo"}),
        ("args.label_smoothing", "label_smoothing_factor", CLASSIFIER, {"label_smoothing": 0.1}),
        ("args.label_smoothing", "below 0.5", DPO, {"label_smoothing": 0.5}),
        ("args.label_smoothing_factor", '"robust"', DPO, {"label_smoothing_factor": 0.1}),
        ("args.loss_type", "SFTConfig's", DPO, {"loss_type": "nll"}),
        ("args.loss_type", "micro-batch", DPO, {"loss_type": "aot"}),
        ("args.loss_type", "not implemented", DPO, {"loss_type": ["discopop"]}),
        ("args.loss_type", "not implemented", {}, {"loss_type": "dft"}),
        ("args.loss_type", "twice", DPO, {"loss_type": ["ipo", "ipo"]}),
        ("args.loss_type", "not []", DPO, {"loss_type": []}),
        ("args.loss_weights", "1, not 2", DPO, {"loss_weights": [1, 2]}),
        ("args.loss_weights", "not all 0", DPO, {"loss_weights": [0]}),
        ("args.disable_dropout", "dropout off", DPO, {"disable_dropout": False}),
        ("args.assistant_only_loss", "answers alone", DPO, {"assistant_only_loss": False}),
        ("assistant_only_loss", "answers alone", {**DPO, "assistant_only_loss": False}, {}),
        ("train_dataset.concatenate", "one example", {**DPO, "train_dataset": {"path": "t", "concatenate": True}}, {}),
        ("sample_prompts", "no text", {**CLASSIFIER, "sample_prompts": ["a"]}, {}),
        ("chat_template", "not conversations", {**CLASSIFIER, "chat_template": "chatml"}, {}),
        ("lora.task_type", '"CAUSAL_LM"', {"lora": {"task_type": "SEQ_CLS"}}, {}),
        ("lora.task_type", '"SEQ_CLS"', {**CLASSIFIER, "lora": {"task_type": "CAUSAL_LM"}}, {}),
        ("args.metric_for_best_model", "are loss, perplexity, accuracy", {}, {"metric_for_best_model": "f1"}),
        ("args.metric_for_best_model", "reward_margin", DPO, {"metric_for_best_model": "eval_perplexity"}),
        ("args.early_stopping_patience", "eval_dataset", {}, {"early_stopping_patience": 2}),
        ("args.early_stopping_patience", "eval_strategy", EVALUATED, {"early_stopping_patience": 2}),
        ("args.early_stopping_threshold", "patience", EVALUATED, {"early_stopping_threshold": 0.1}),
        ("args.lr_scheduler_kwargs", "num_decay_steps", {}, wsd),
        ("args.lr_scheduler_kwargs", "JSON text", {}, {**wsd, "lr_scheduler_kwargs": "{'num_decay_steps': 1}"}),
        ("args.lr_scheduler_kwargs", "exactly one", {}, floored),
        ("args.lr_scheduler_kwargs.min_lr", "min_lr_rate", {}, {**floored, "lr_scheduler_kwargs": {"min_lr": 0.1}}),
        ("args.lr_scheduler_kwargs.min_lr", "takes none", {}, {"lr_scheduler_kwargs": '{"min_lr": 0}'}),
        ("args.max_length", "contradicts max_length", {"max_length": 64}, {"max_length": 512}),
        ("args.assistant_only_loss", "contradicts", {"assistant_only_loss": False}, {"assistant_only_loss": True}),
        ("args.completion_only_loss", "contradicts", {"assistant_only_loss": True}, {"completion_only_loss": False}),
        ("args.eos_token", "contradicts", {"special_tokens": {"eos_token": "a"}}, {"eos_token": "b"}),
        (
            "args.dataset_text_field",
            "contradicts",
            {"eval_dataset": {"path": "e", "text_field": "a"}},
            {"dataset_text_field": "b"},
        ),
        ("args.shuffle_dataset", "not implemented", {}, {"shuffle_dataset": True, "shuffle": False}),
        ("args.packing", "concatenate", {}, {"packing": True}),
        ("load_in_4bit", 'use quantization "nf4"', {"load_in_4bit": True}, {}),
    ]:
        found = faults(service, {**BASE, **fields, "args": args})
        assert list(found) == [param] and words in found[param], found


def test_arguments_take_their_libraries_meaning(service):
    for fields, args, settled in [
        ({}, {}, {"args.beta": None, "args.loss_type": None, "args.lr_scheduler_kwargs": None, "task": "causal_lm"}),
        ({"load_in_4bit": False, "peft_config": None}, {}, {"quantization": None, "lora": None}),
        (DPO, {}, {"args.beta": 0.1, "args.loss_type": ["sigmoid"], "args.learning_rate": 5e-5}),
        (DPO, {"loss_type": "ipo", "loss_weights": [2]}, {"args.loss_type": ["ipo"]}),
        ({}, {"loss_type": "chunked_nll", "lr_scheduler_kwargs": {}}, {"args.lr_scheduler_kwargs": None}),
        ({}, {"run_name": "mine", "output_dir": "out"}, {"name": "mine"}),
        ({}, {"run_name": "out", "output_dir": "out"}, {"name": None}),
        ({"name": "given"}, {"run_name": "mine"}, {"name": "given"}),
        ({}, {"run_name": "x" * 300}, {"name": None}),
        ({}, {"max_length": None}, {"args.max_length": 0}),
        ({"max_length": 64}, {"max_length": 1024}, {"max_length": 64}),
        ({}, {"assistant_only_loss": False}, {"assistant_only_loss": False, "args.completion_only_loss": True}),
        ({}, {"completion_only_loss": False}, {"assistant_only_loss": False, "args.completion_only_loss": None}),
        ({"assistant_only_loss": True}, {"assistant_only_loss": False}, {"assistant_only_loss": True}),
        ({"assistant_only_loss": False}, {"assistant_only_loss": False}, {"args.completion_only_loss": None}),
        ({}, {"eos_token": "<EOS_TOKEN>"}, {"special_tokens": None}),
        ({}, {"eos_token": "<end>"}, {"special_tokens": {"eos_token": "<end>"}}),
        ({}, {"dataset_text_field": "text"}, {"train_dataset.text_field": None}),
        (
            {"train_dataset": ["a", "b"], "eval_dataset": {"split": 0.1}},
            {"dataset_text_field": "review"},
            {"train_dataset.1.text_field": "review", "eval_dataset.text_field": None},
        ),
    ]:
        spec = accepted(service, **fields, args=args)["spec"]
        assert {path: member(spec, path) for path in settled} == settled


@pytest.mark.parametrize(
    "task, spellings",
    [
        ("causal_lm", {"eval_loss": "loss", "perplexity": "perplexity", "eval_mean_token_accuracy": "accuracy"}),
        ("classification", {"eval_f1": "f1", "accuracy": "accuracy"}),
        ("dpo", {"eval_rewards/accuracies": "reward_accuracy", "rewards/margins": "reward_margin"}),
    ],
)
def test_metrics_go_by_their_other_names_too(service, task, spellings):
    for given, name in spellings.items():
        args = accepted(service, task=task, args={"metric_for_best_model": given})["spec"]["args"]
        assert (args["metric_for_best_model"], args["greater_is_better"]) == (name, name not in ("loss", "perplexity"))


def test_all_that_has_no_effect_is_one_warning(service):
    fields = {
        "args": {"report_to": [], "label_smoothing": 0.1, "eval_steps": 5, "hub_token": "secret"},
        "lora": {"lora_dropout": 0.1, "peft_version": "1"},
        "quantization": {"bnb_4bit_quant_type": "nf4", "llm_int8_threshold": 6},
    }
    [warning] = accepted(service, **DPO, **fields)["warnings"]
    assert warning == (
        'These settings have no effect and are ignored: args.label_smoothing (as in TRL, only the "robust" loss uses '
        "it), lora.lora_dropout (as in TRL, DPO runs with dropout off), args.eval_steps (args.eval_strategy is not "
        '"steps"), args.hub_token, lora.peft_version, quantization.llm_int8_threshold, args.report_to'
    )
    assert accepted(service, **DPO, args={"loss_type": ["ipo", "robust"], "label_smoothing": 0.1})["warnings"] == []


def test_a_precision_that_the_device_lacks_joins_that_warning_once(launch):
    service = launch(env={"LOCKSTEP_CPU_BF16": "none"})
    line = "bf16 has no effect on this cpu device, which computes in fp32"
    assert service.run(**tiny_spec(service, args={"max_steps": 1, "bf16": True})).show()["warnings"] == [line]
    job = service.submit(**tiny_spec(service, args={**ENDLESS, "bf16": True, "report_to": []}))
    for _ in range(2):
        start = job.show()["progress"]["step"]
        job.when(lambda job, start=start: job["progress"]["step"] > start, "a step")
        job.post("pause")
        paused = job.when(lambda job: job["state"] == "paused", "the pause")
        assert paused["warnings"] == [f"{line}. These settings have no effect and are ignored: args.report_to"]
        job.post("resume")
    assert [event["message"] for event in job.events("notice")].count(line) == 1


def test_an_openai_method_reads_the_settings_of_its_own_type(service):
    path, request = "/v1/fine_tuning/jobs", {"model": "m", "training_file": "t.jsonl", "dry_run": True}
    supervised, dpo = {"hyperparameters": {"n_epochs": 5}}, {"hyperparameters": {"n_epochs": 7, "beta": 0.2}}
    for method, epochs in [
        ({"type": "supervised", "dpo": dpo}, 3),
        ({"type": "supervised", "supervised": supervised, "dpo": dpo}, 5),
        ({"type": "dpo", "supervised": supervised, "dpo": dpo}, 7),
    ]:
        job = service.expect(200, "POST", path, {**request, "method": method})
        assert (job["method"]["type"], job["hyperparameters"]["n_epochs"]) == (method["type"], epochs)
    misplaced = {"type": "dpo", "supervised": supervised}
    assert list(faults(service, {**request, "method": misplaced}, path)) == ["method.type"]
