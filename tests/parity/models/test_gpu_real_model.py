"""A pretrained chat model down the GPU path, as a user would send it: on two real GPUs, or else on the emulation."""

import json
import os
import subprocess

import pytest
from peft import PeftModel
from transformers import AutoTokenizer

from parity.models import reference
from support.gpu import NORM_TOLERANCE, assert_same_counts, emulated_machine, needs_emulation
from support.service import BUILD, Job

SECONDS = 3000
pytestmark = [pytest.mark.full, pytest.mark.timeout(SECONDS), needs_emulation]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Turns of the user and the assistant. Steps hold 3, 2 and 3 of them, so the ranks' shares are uneven.
CONVERSATIONS = [
    ["When does the ferry leave?", "Aye, she sails at dawn from the north pier, matey."],
    ["What is 12 times 12?", "Aye, that be 144, matey.", "And half of it?", "Aye, 72, matey."],
    ["Name a city in Poland.", "Aye, Kraków be a fine one, matey."],
    ["How do I list files in a shell?", "Aye, type `ls -l` and press Enter, matey."],
    ["Is it raining?", "Aye, and hard. Take yer coat, matey."],
]
ARGS = {**reference.ARGS, "effective_batch_size": 3, "max_steps": 3, "warmup_steps": 0, "learning_rate": 1e-3}
LORA = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear"}
BF16_SPACING = 2**-7  # between neighbouring values, as a share of them, at most


def messages_of(turns):
    exchanges = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
    return [{"role": "system", "content": "Be brief."}, *exchanges]


def tokenized(tokenizer, messages):
    """Each answer is a target, through its end-of-turn token but not the line break after that."""
    ids = tokenizer.apply_chat_template(messages)["input_ids"]
    labels = [-100] * len(ids)
    for answer in range(2, len(messages), 2):
        first = len(tokenizer.apply_chat_template(messages[:answer], add_generation_prompt=True)["input_ids"])
        end = len(tokenizer.apply_chat_template(messages[: answer + 1])["input_ids"]) - 1
        labels[first:end] = ids[first:end]
    return {"input_ids": ids, "labels": labels}


@pytest.fixture
def service(launch):
    gpus = json.loads(subprocess.check_output([BUILD / "lockstep-worker-cuda", "--probe"]))["devices"]
    if len(gpus) >= 2:
        print(f"On real GPUs: {gpus[0]['name']}")
        return launch(env={**reference.HUB_ENV, "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")})
    print("On the emulation")
    machine = emulated_machine(2)
    return launch(program=machine["program"], env={**reference.HUB_ENV, **machine["env"]})


def curl(service, spec):
    reply = subprocess.check_output(
        ["curl", "-sS", "--fail-with-body", f"{service.url}/v1/jobs", "-d", json.dumps(spec)]
    )
    job = Job(service, json.loads(reply)["id"])
    job.wait(seconds=SECONDS)
    return job


def test_lora_in_bf16_on_two_ranks(service):
    chats = [messages_of(turns) for turns in CONVERSATIONS]
    dataset = service.write("chats.jsonl", [{"messages": messages} for messages in chats])
    spec = {"model": MODEL, "train_dataset": dataset, "eval_dataset": dataset, "lora": LORA}
    spec["stall_timeout_seconds"] = 600  # for the emulation
    job = curl(service, {**spec, "device": "cuda", "workers": 2, "args": {**ARGS, "bf16": True}})
    ended = job.show()
    assert [ended["execution"][name] for name in ("device", "precision", "workers")] == ["cuda", "bf16", 2]
    assert (ended["attempt"], ended["warnings"], job.events("notice")) == (1, [], [])

    on_cpu = curl(service, {**spec, "device": "cpu", "args": ARGS})
    assert_same_counts(job, on_cpu)

    # A fresh adapter depends on the seed alone, so a job that learns nothing gives PyTorch the same start.
    start = curl(service, {**spec, "device": "cpu", "args": {**ARGS, "max_steps": 1, "learning_rate": 0}}).show()
    model = PeftModel.from_pretrained(reference.load_model(MODEL), start["artifacts_path"], is_trainable=True)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rows = [tokenized(tokenizer, messages) for messages in chats]
    assert ended["last_evaluation"]["target_tokens"] == (reference.targets(rows) != -100).sum()
    records = reference.train(model, rows, ARGS)
    trained_loss = reference.evaluate(model, rows)
    exported = PeftModel.from_pretrained(reference.load_model(MODEL), ended["artifacts_path"])

    ours = [*job.column("loss"), ended["last_evaluation"]["loss"], reference.evaluate(exported, rows)]
    theirs = [*(record["loss"] for record in records), trained_loss, trained_loss]
    print(f"Losses: {ours}, and in float64: {theirs}")
    assert ours == pytest.approx(theirs, rel=BF16_SPACING)
    norms = [record["grad_norm"] for record in records]
    assert job.column("grad_norm") == pytest.approx(norms, rel=NORM_TOLERANCE["bf16"])
    assert trained_loss < (1 - 10 * BF16_SPACING) * start["last_evaluation"]["loss"]  # so that learning nothing fails
