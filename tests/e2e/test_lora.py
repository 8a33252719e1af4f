"""LoRA and samples, as far as they can be checked without PEFT. `make parity` compares with it."""

import json
import re
from pathlib import Path

import pytest

from support.tiny import GPT2, LLAMA, tiny_spec
from support.weights import unpack, write_constant_model

TRAINING = {"max_steps": 5, "learning_rate": 0.02}


def evaluated(service, dataset, **spec):
    return service.run(**spec, eval_dataset=dataset, args={"do_train": False}).show()["last_evaluation"]["loss"]


@pytest.mark.parametrize("config", [GPT2, LLAMA], ids=["gpt2", "llama"])
def test_adapter_and_merged_model_are_the_trained_model(faulty, config):
    spec = tiny_spec(faulty, config=config, args=TRAINING, workers=2)
    dataset = spec["eval_dataset"] = spec["train_dataset"]
    base = faulty.run(**spec)
    lora = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", "modules_to_save": ["lm_head"]}
    tuned = faulty.run(**{**spec, "model": base.id, "lora": lora, "args": {**TRAINING, "eval_on_start": True}})
    before, after = (result["loss"] for result in tuned.records("evaluations"))
    assert before == pytest.approx(base.show()["last_evaluation"]["loss"], rel=1e-6)
    assert after < before - 0.05

    assert evaluated(faulty, dataset, model=base.id, lora={"from": tuned.id}) == pytest.approx(after, rel=1e-6)
    merged = faulty.run(
        model=base.id, lora={"from": tuned.id, "merge": True}, eval_dataset=dataset, args={"do_train": False}
    )
    assert json.loads(merged.artifact("config.json"))["tie_word_embeddings"] is False
    assert evaluated(faulty, dataset, model=merged.id) == pytest.approx(after, rel=1e-5)


def test_adapter_has_pefts_names_and_shapes(service):
    job = service.run(**tiny_spec(service, args=TRAINING, lora={"r": 2}))
    shapes = {name: shape for name, (shape, _) in unpack(job.artifact("adapter_model.safetensors")).items()}
    assert shapes == {
        f"base_model.model.transformer.h.{layer}.attn.c_attn.lora_{factor}.weight": shape
        for layer in range(2)
        for factor, shape in (("A", [2, 24]), ("B", [72, 2]))
    }
    config = json.loads(job.artifact("adapter_config.json"))
    assert (config["target_modules"], config["fan_in_fan_out"], config["r"]) == (["c_attn"], True, 2)


def test_workers_share_one_copy_of_the_frozen_weights(service):
    config = {**GPT2, "vocab_size": 100_000, "n_embd": 192}
    job = service.submit(**tiny_spec(service, [4] * 3, config, {"max_steps": 10**6}, workers=3, lora={"r": 1}))
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in job.pids_at(2)]
    frozen_kib = 4 * job.show()["plan"]["parameters"] // 1024
    for status in statuses:
        private, shared = (int(re.search(rf"{field}:\s+(\d+)", status)[1]) for field in ("RssAnon", "RssShmem"))
        assert private < frozen_kib / 2 < shared


@pytest.mark.parametrize(
    ("likeliest", "prompt", "text", "reason"),
    [(ord("a"), "hi", "a" * 10, "length"), (256, "hi", "", "stop"), (ord("a"), "x" * 125, "aaa", "context")],
)
def test_samples_say_why_they_stopped(faulty, likeliest, prompt, text, reason):
    job = faulty.run(
        model=write_constant_model(faulty, {likeliest: 1}, vocabulary=257),
        tokenizer="bytes",
        train_dataset=faulty.write("rows.txt", "some text\n"),
        sample_prompts=[prompt, "other"],
        sample_max_new_tokens=10,
        workers=2,
        args={"max_steps": 2},
    )
    samples = [event["data"] for event in job.events("sample")]
    assert [(sample["step"], sample["index"]) for sample in samples] == [(0, 0), (0, 1), (2, 0), (2, 1)]
    assert [samples[2][key] for key in ("prompt", "text", "finish_reason")] == [prompt, text, reason]


def test_half_precision_on_a_cpu_warns_and_computes_in_fp32(service):
    done = service.run(**tiny_spec(service, args={"max_steps": 1, "fp16": True})).show()
    assert done["execution"]["precision"] == "fp32"
    assert [line for line in done["warnings"] if "fp16" in line and "fp32" in line]
