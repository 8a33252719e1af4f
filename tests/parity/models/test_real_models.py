"""Pretrained models from the Hub, against Transformers in float64: its own fp32 training strays too far."""

import os

import pytest
import torch
from peft import PeftModel
from transformers import AutoTokenizer

from parity.models import reference

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

GPT2 = "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The ferry left at dawn, and by noon the islands were out of sight.",
    "Preheat the oven to 220 °C; bake for 12–15 minutes.",
    "def add(a, b):\n    return a + b",
    "Zürich, Kraków and 東京 each sent two delegates.",
]
QUESTION = {"role": "user", "content": "What is the capital of France?"}
ARGS = {**reference.ARGS, "effective_batch_size": 2, "max_steps": 3, "warmup_steps": 0, "learning_rate": 1e-4}
SECONDS = 1200


@pytest.fixture
def service(launch):
    return launch(env=reference.HUB_ENV)


def submit(service, model, rows, args=ARGS, **fields):
    dataset = service.write("rows.jsonl", rows)
    spec = {"model": model, "train_dataset": dataset, "eval_dataset": dataset, "stall_timeout_seconds": 600}
    return service.submit(**spec, workers=2, args={**args, "eval_on_start": True}, **fields)


def greedy(model, ids, limit):
    prompt = torch.tensor([ids])
    output = model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=limit)
    return output[0, len(ids) :].tolist()


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_loss_training_samples_and_export(service, name):
    no_dropout = {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0} if name == GPT2 else {}
    texts, prompt = [{"text": text} for text in TEXTS], "The ferry left"
    job = submit(service, name, texts, model_config=no_dropout, sample_prompts=[prompt], sample_max_new_tokens=12)
    ended = job.wait(seconds=SECONDS)

    tokenizer, model = AutoTokenizer.from_pretrained(name), reference.load_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    rows = [{"input_ids": [*tokenizer.encode(text), tokenizer.eos_token_id]} for text in TEXTS]
    assert job.records("evaluations")[0]["loss"] == pytest.approx(reference.evaluate(model, rows), rel=1e-5)
    assert job.events("sample")[0]["data"]["ids"] == greedy(model, tokenizer.encode(prompt), 12)
    reference.assert_same_curve(job, reference.train(model, rows, ARGS))

    exported = reference.load_model(ended["artifacts_path"])
    reference.assert_same_logits(exported, model, rows, 1e-3)
    assert ended["last_evaluation"]["loss"] == pytest.approx(reference.evaluate(exported, rows), rel=1e-5)
    ours = AutoTokenizer.from_pretrained(ended["artifacts_path"])
    assert (ours(TEXTS).input_ids, ours.eos_token) == (tokenizer(TEXTS).input_ids, tokenizer.eos_token)


def test_pythia(service):
    """Even PyTorch's gradients in fp32 miss float64's by more than 1e-4 here, so its error is the mark."""
    name, prompt, args = "EleutherAI/pythia-70m", "The ferry left", {**ARGS, "learning_rate": 1e-6}
    job = submit(
        service, name, [{"text": text} for text in TEXTS], args, sample_prompts=[prompt], sample_max_new_tokens=12
    )
    ended = job.wait(seconds=SECONDS)
    assert ended["warnings"] == []

    tokenizer, model = AutoTokenizer.from_pretrained(name), reference.load_model(name)
    rows = [{"input_ids": [*tokenizer.encode(text), tokenizer.eos_token_id]} for text in TEXTS]
    assert job.events("sample")[0]["data"]["ids"] == greedy(model, tokenizer.encode(prompt), 12)
    exact, rounded = (reference.train(each, rows, args) for each in (model, reference.load_model(name, torch.float32)))
    assert job.column("loss") == pytest.approx([record["loss"] for record in exact], rel=1e-4)
    theirs = max(abs(a["grad_norm"] / b["grad_norm"] - 1) for a, b in zip(rounded, exact, strict=True))
    assert job.column("grad_norm") == pytest.approx([record["grad_norm"] for record in exact], rel=2 * theirs)
    exported = reference.load_model(ended["artifacts_path"])
    assert reference.evaluate(exported, rows) == pytest.approx(reference.evaluate(model, rows), rel=1e-4)


def test_lora_on_chat_rows(service):
    messages = [QUESTION, {"role": "assistant", "content": "It is Paris, on the Seine."}]
    job = submit(service, SMOL, [{"messages": messages}], lora={}, sample_prompts=[[QUESTION]])
    ended = job.wait(seconds=SECONDS)
    assert ended["warnings"] == []

    tokenizer, model = AutoTokenizer.from_pretrained(SMOL), reference.load_model(SMOL)
    prompt = tokenizer.apply_chat_template([QUESTION], add_generation_prompt=True)["input_ids"]
    ids = tokenizer.apply_chat_template(messages)["input_ids"]
    rows = [{"input_ids": ids, "labels": [-100] * len(prompt) + ids[len(prompt) : -1] + [-100]}]
    assert job.column("loss")[0] == pytest.approx(reference.evaluate(model, rows), rel=1e-5)
    sample = job.events("sample")[0]["data"]
    assert (sample["ids"], sample["finish_reason"]) == (greedy(model, prompt, 48), "stop")
    adapted = PeftModel.from_pretrained(model, ended["artifacts_path"])
    assert ended["last_evaluation"]["loss"] == pytest.approx(reference.evaluate(adapted, rows), rel=1e-5)


@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 20e9, reason="needs 20 GB of memory")
def test_smollm3_with_lora(service):
    """One side at a time, and PyTorch in fp32, since the model takes 12 GB in that. A first job draws the adapter."""
    name = "HuggingFaceTB/SmolLM3-3B"
    dataset = service.write("texts.jsonl", [{"text": text} for text in TEXTS])
    begun = service.submit(model=name, train_dataset=dataset, lora={}, args={"max_steps": 1}, stall_timeout_seconds=600)
    start = begun.wait(seconds=SECONDS)["artifacts_path"]
    job = submit(service, name, [{"text": text} for text in TEXTS], lora={"from": begun.id})
    ended = job.wait(seconds=SECONDS)
    assert ended["warnings"] == []

    tokenizer = AutoTokenizer.from_pretrained(name)
    rows = [{"input_ids": [*tokenizer.encode(text), tokenizer.eos_token_id]} for text in TEXTS]
    model = PeftModel.from_pretrained(reference.load_model(name, torch.float32), start, is_trainable=True)
    reference.assert_same_curve(job, reference.train(model, rows, ARGS))
    model.load_adapter(ended["artifacts_path"], "ours")
    model.set_adapter("ours")
    assert ended["last_evaluation"]["loss"] == pytest.approx(reference.evaluate(model, rows), rel=1e-5)
