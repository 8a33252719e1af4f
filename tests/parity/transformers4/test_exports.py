"""Every kind of export gives the job's own losses and sample, under Transformers 4 as under 5."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from tokenizers import Tokenizer, pre_tokenizers
from transformers import AutoTokenizer

from parity.models import reference
from parity.models.families import GEMMA3, GPT_NEOX, PHI3, SMOLLM3
from parity.models.reference import FAMILIES, GPT2, LLAMA, MISTRAL, QWEN2, QWEN3
from parity.tokenizer.support import family, write_folder
from support.service import Service

pytestmark = pytest.mark.timeout(900)

OVERLAYS = {"4": f"{sys.prefix}-transformers4", "5": ""}  # rules.mk installs the first
# Of any GPT-2, and of any embedding that PEFT resizes.
ALWAYS_SAID = ("`loss_type=None`", "The new embeddings will be", "The new lm_head weights will be")
LIMIT = 12
TEXTS = reference.sentences(4, seed=2)
CHATS = [[{"role": "user", "content": text}, {"role": "assistant", "content": "the lazy dog"}] for text in TEXTS]
ARGS = {"max_steps": 6, "learning_rate": 0.005, "save_strategy": "no"}

SPECIAL = {"pad_token": "<pad>", "eos_token": "<end>", "additional_special_tokens": ["<a>", "<b>"]}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 16}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 24}
WINDOWS = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
TOKENIZERS = {"gpt2": "gpt2", "llama": "llama3", "mistral": "mistral", "qwen2": "qwen", "qwen3": "qwen"}
LORA = {"target_modules": "all-linear", "lora_alpha": 32}
WITH_HEAD = {**LORA, "modules_to_save": ["lm_head"]}
UNTIL_IT_STOPS = {**ARGS, "max_steps": 30, "learning_rate": 0.01}


@dataclass
class Kind:
    config: dict
    spec: dict = field(default_factory=dict)
    tokenizer: str = ""  # by default the family's
    dtype: torch.dtype = torch.float32
    fresh: bool = False


def fresh(config, **spec):
    return Kind(config, {"tokenizer": "bytes", **spec}, fresh=True)


KINDS = {
    **{name: Kind(config) for name, config in FAMILIES.items()},
    **{f"{name}-adapter": Kind(config, {"lora": LORA}) for name, config in FAMILIES.items()},
    **{f"{name}-merged": Kind(config, {"lora": {**LORA, "merge": True}}) for name, config in FAMILIES.items()},
    # Transformers 5 gives any qwen2 model Qwen's tokenizer.
    **{f"{name}-fresh-bytes": fresh(config) for name, config in FAMILIES.items() if name != "qwen2"},
    "added-tokens": Kind(GPT2, {"special_tokens": SPECIAL}),
    "added-tokens-adapter": Kind(LLAMA, {"special_tokens": SPECIAL, "lora": LORA}),
    "added-tokens-merged": Kind(QWEN2, {"special_tokens": SPECIAL, "lora": {**LORA, "merge": True}}),
    "chatml": Kind({**QWEN2, "max_position_embeddings": 256}, {"chat_template": "qwen2.5"}),
    "chatml-adapter": Kind(GPT2, {"chat_template": "chatml", "lora": LORA}),
    "chatml-adapter-that-stops": Kind(LLAMA, {"chat_template": "chatml", "lora": WITH_HEAD, "args": UNTIL_IT_STOPS}),
    "chatml-spelled-out": Kind(LLAMA, {"chat_template": "chatml", "args": UNTIL_IT_STOPS}, tokenizer="llama2"),
    "chat-bytes": fresh(GPT2, chat_template="zephyr"),
    "chat-qwen3": Kind(QWEN3, {"chat_template": "qwen3"}),
    "chat-llama3": Kind(LLAMA, {"chat_template": "llama3"}),
    "chat-llama2": Kind(LLAMA, {"chat_template": "llama2"}, tokenizer="llama2"),
    "chat-mistral": Kind(MISTRAL, {"chat_template": "mistral-v0.3"}),
    "bf16-base": Kind(LLAMA, dtype=torch.bfloat16),
    "prefix-space": Kind(GPT2, tokenizer="lone-prefix-space"),
    "smollm": Kind(LLAMA, tokenizer="smollm"),
    "rope-theta": Kind({**QWEN3, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
    "rope-linear": Kind({**LLAMA, "rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 2.0}}),
    "rope-llama3": Kind({**LLAMA, "rope_parameters": LLAMA3_ROPE}),
    "rope-override": Kind(LLAMA, {"model_config": {"rope_theta": 50}}),
    "rope-yarn": Kind(QWEN3, {"model_config": {"rope_scaling": YARN}}),
    "gemma3": Kind({**GEMMA3, "rope_local_base_freq": 50.0, "final_logit_softcapping": 3.0}, tokenizer="llama3"),
    "gpt_neox": Kind({**GPT_NEOX, "rotary_emb_base": 50, "rotary_pct": 0.6}, tokenizer="gpt2"),
    "phi3": Kind({**PHI3, "partial_rotary_factor": 0.75}, tokenizer="llama3"),
    "smollm3": Kind(SMOLLM3, tokenizer="llama3"),
    "qwen2-windows": Kind({**QWEN2, **WINDOWS}),
    "qwen3-fresh-windows": fresh({**QWEN3, **WINDOWS}),
    "mistral-no-window": Kind({**MISTRAL, "sliding_window": None}),
}


def make_tokenizer(name):
    if name != "lone-prefix-space":
        return family(name)
    tokenizer = Tokenizer.from_str(family("gpt2").to_str())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return tokenizer


def save_base(folder, kind):
    """As Transformers 5 saves a model, whose spellings version 4 does not all know."""
    if kind.fresh:
        return {"config": {**kind.config, "vocab_size": 257}}
    core = make_tokenizer(kind.tokenizer or TOKENIZERS[kind.config["model_type"]])
    tokenizer = AutoTokenizer.from_pretrained(write_folder(folder, core, extra_special_tokens=["<|im_start|>"]))
    tokenizer.save_pretrained(folder)
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    return str(reference.save_model(folder, {**kind.config, **ids, "vocab_size": len(tokenizer)}, kind.dtype))


def submit(server, name, kind):
    chats = "chat_template" in kind.spec
    rows, prompt = (CHATS, CHATS[0][:1]) if chats else (TEXTS, TEXTS[0][:9])
    dataset = server.write(f"{name}.jsonl", [{"messages" if chats else "text": row} for row in rows])
    job = server.submit(
        model=save_base(server.files / name, kind),
        train_dataset=dataset,
        eval_dataset=dataset,
        assistant_only_loss=False,
        save_predictions=True,
        sample_prompts=[prompt],
        sample_max_new_tokens=LIMIT,
        **{"args": ARGS, **kind.spec},
    )
    return job, {"rows": rows, "prompt": prompt, "limit": LIMIT}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """For each kind, its finished job and what user.py is to do with the export."""
    server = Service(tmp_path_factory.mktemp("service"))
    try:
        started = {name: submit(server, name, kind) for name, kind in KINDS.items()}
        yield {name: (job, {**task, "folder": job.wait()["artifacts_path"]}) for name, (job, task) in started.items()}
    finally:
        server.close()


@pytest.fixture(scope="module", params=OVERLAYS, ids="transformers{}".format)
def results(request, jobs):
    """One process for all the exports, since importing takes longer than any of them."""
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("user.py")],
        input=json.dumps({name: task for name, (_, task) in jobs.items()}),
        env={**os.environ, "PYTHONPATH": OVERLAYS[request.param], "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    reply = json.loads(done.stdout)
    assert reply["version"].startswith(f"{request.param}.")
    return reply["results"]


@pytest.mark.parametrize("name", KINDS)
def test_an_export_is_the_model_that_trained(jobs, results, name):
    (job, _), result = jobs[name], results[name]
    assert "error" not in result, result["error"]
    losses = [json.loads(line)["loss"] for line in job.artifact("predictions.jsonl").splitlines()]
    assert result["losses"] == pytest.approx(losses, rel=1e-4)
    assert result["ids"] == job.events("sample")[-1]["data"]["ids"]
    assert [line for line in result["complaints"] if not line.startswith(ALWAYS_SAID)] == []


def test_a_chat_adapter_stops_with_the_argument_that_its_warning_gives(jobs):
    job, task = jobs["chatml-adapter-that-stops"]
    sample = job.events("sample")[-1]["data"]
    assert (sample["text"], sample["finish_reason"]) == ("the lazy dog", "stop")
    (warning,) = job.show()["warnings"]
    stops = json.loads(re.search(r"eos_token_id=(\[.*?\])", warning)[1])

    model, tokenizer = (auto.from_pretrained(task["folder"]) for auto in (AutoPeftModelForCausalLM, AutoTokenizer))
    batch = tokenizer.apply_chat_template(task["prompt"], add_generation_prompt=True, return_tensors="pt")

    def continuation(**options):
        return model.generate(**batch, max_new_tokens=LIMIT, **options)[0, batch["input_ids"].shape[1] :].tolist()

    assert continuation(eos_token_id=stops) == sample["ids"]
    assert len(continuation()) == LIMIT > len(sample["ids"])


def test_an_answer_without_an_end_token_stops_with_the_argument_that_its_warning_gives(jobs):
    job, task = jobs["chatml-spelled-out"]
    (warning,) = job.show()["warnings"]
    stops = json.loads(re.search(r"stop_strings=(\[.*?\])", warning)[1])
    model, tokenizer = reference.load_model(task["folder"]), AutoTokenizer.from_pretrained(task["folder"])
    batch = tokenizer.apply_chat_template(task["prompt"], add_generation_prompt=True, return_tensors="pt")

    def after_the_turn(**options):
        output = model.generate(**batch, max_new_tokens=40, **options)
        return tokenizer.decode(output[0, batch["input_ids"].shape[1] :]).split("<|im_end|>", 1)[1]

    assert after_the_turn(stop_strings=stops, tokenizer=tokenizer) == ""
    assert after_the_turn() != ""
