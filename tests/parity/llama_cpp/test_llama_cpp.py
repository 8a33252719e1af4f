"""llama.cpp runs each family's GGUF, and gives Lockstep's token ids and log-probabilities."""

import json
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import torch
from gguf import GGMLQuantizationType, dequantize, quantize

from parity.llama_cpp.bases import ANSWERS, LLAMA, TEMPLATES, save_base, teach
from parity.llama_cpp.cases import CASES, LORA
from parity.llama_cpp.servers import free_port, serving
from parity.models import reference
from parity.tokenizer import support as tokenizers
from support.saves import export
from support.service import BUILD

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

PROGRAMS = Path(f"{sys.prefix}-llama.cpp/bin")  # rules.mk installs them
# The largest difference in a log-probability. llama.cpp rounds the activations to the weights' type as well.
TOLERANCES = {"f16": 0.008, "bf16": 0.04, "q8_0": 0.16}
ARGS = {"max_steps": 2, "learning_rate": 0.005, "save_strategy": "no"}
TEXT = " ".join(reference.sentences(9))


def run(*command):
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, timeout=900)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-600:]
    return done.stdout


def their_ids(model, text, scratch):
    (scratch / "text").write_bytes(text.encode())
    options = ["--file", scratch / "text", "--ids", "--no-escape", "--no-bos"]
    return json.loads(run(PROGRAMS / "llama-tokenize", "--model", model, *options))


def llama_server(job, scratch):
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--offline"]
    command = [PROGRAMS / "llama-server", "--model", gguf_of(job), *options]
    return serving(command, port, "health", scratch / "llama-server.log", {"HOME": str(scratch)})


def our_ids(job, text):
    [reply] = tokenizers.lockstep(job.show()["artifacts_path"], [{"encode": text}])
    return reply["ids"]


def gguf_of(job):
    return f"{job.show()['artifacts_path']}/model.gguf"


def train(service, model, text, **spec):
    dataset = {"path": service.write("rows.jsonl", [{"text": text}]), "append_eos": False}
    fields = {"args": ARGS, "save_predictions": True, "stall_timeout_seconds": 600, "export": {"gguf": "f16"}, **spec}
    job = service.submit(model=str(model), train_dataset=dataset, eval_dataset=dataset, **fields)
    job.wait(seconds=900)
    return job


def largest_difference(job, log_probabilities):
    ours = json.loads(job.artifact("predictions.jsonl"))["token_logprobs"]
    assert len(ours) > 40
    return max(abs(a - b) for a, b in zip(ours, log_probabilities, strict=True))


def assert_same_log_probabilities(job, text, tolerances=TOLERANCES):
    differences = {}
    for kind in tolerances:
        assert kind == "f16" or export(job, gguf=kind)["error"] is None
        theirs = run(BUILD / "tests/llama-cpp-score", gguf_of(job), text)
        differences[kind] = largest_difference(job, map(float, theirs.split()))
    print("largest differences:", *(f"{kind} {differences[kind]:.4f} of {tolerances[kind]:.4f}" for kind in tolerances))
    assert all(differences[kind] <= tolerances[kind] for kind in tolerances)


@pytest.mark.parametrize("name", CASES)
def test_log_probabilities(service, name):
    case = CASES[name]
    job = train(service, save_base(service.files / "base", case.config, case.tokenizer), TEXT, **case.spec)
    assert_same_log_probabilities(job, TEXT)


def varied_text(leaves_out=lambda word: False, spaces=tokenizers.SPACES):
    generator, words = random.Random(0), [word for word in tokenizers.WORDS if not leaves_out(word)]
    return "".join(generator.choice(words) + generator.choice(spaces) for _ in range(6000))


def is_added(word):
    return word in ("<s>", "</s>", "<unk>", "<|im_end|>")


def has_marks_or_other_capitals(word):
    return any(unicodedata.category(c)[0] == "M" or (c != c.lower() and not c.isascii()) for c in word)


# Each text lacks what docs/exports.md says that llama.cpp treats differently.
TEXTS = {
    **dict.fromkeys(["gpt2", "llama3"], varied_text()),
    **dict.fromkeys(["qwen", "qwen3.5", "pythia"], unicodedata.normalize("NFC", varied_text())),
    "smollm": varied_text(lambda word: word in "\x01\x7f"),
    "llama2": varied_text(lambda word: word == "<|im_end|>"),
    "gemma": varied_text(lambda word: word == "<|im_end|>" or "▁" in word),
    "phi3": varied_text(spaces=[space for space in tokenizers.SPACES if space.isascii()]),
    "mistral": varied_text(is_added),
    "phi4": varied_text(is_added),
    "nemo": varied_text(has_marks_or_other_capitals),
    "phi4-mini": varied_text(lambda word: is_added(word) or has_marks_or_other_capitals(word)),
}
WARNINGS = {"mistral": 1, "phi4": 1, "nemo": 1, "phi4-mini": 2}


@pytest.mark.parametrize("name", TEXTS)
def test_token_ids(service, tmp_path, name):
    job = train(service, save_base(service.files / "base", LLAMA, name), "a b")
    assert their_ids(gguf_of(job), TEXTS[name], tmp_path) == our_ids(job, TEXTS[name])
    assert len([warning for warning in job.show()["warnings"] if "llama.cpp" in warning]) == WARNINGS.get(name, 0)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_conversation_gets_the_prompt_that_was_trained_on(service, tmp_path, template):
    job = teach(service, template, steps=1)
    turns = [{"role": role, "content": f"the {role}"} for role in ("system", "user", "assistant", "user")]
    variables = {"date_string": "1 Jan 2000"}  # or llama.cpp gives today's
    requests = [{"template": ""}, {"chat": turns, "generation_prompt": True, "variables": variables}]
    _, ours = tokenizers.lockstep(job.show()["artifacts_path"], requests)
    with llama_server(job, tmp_path) as request:
        prompt = request("apply-template", {"messages": turns, "chat_template_kwargs": variables})["prompt"]
        assert request("tokenize", {"content": prompt, "add_special": True})["tokens"] == ours["ids"]


@pytest.mark.parametrize("template", ["chatml", "llama3", "mistral-v0.3"])
def test_a_question_is_answered_as_it_was_taught_and_the_answer_ends(service, tmp_path, template):
    with llama_server(teach(service, template), tmp_path) as request:
        for question, answer in ANSWERS.items():
            body = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 30}
            [choice] = request("v1/chat/completions", body)["choices"]
            assert (choice["message"]["content"].strip(), choice["finish_reason"]) == (answer, "stop")


REAL_TEXT = (
    "The ferry left at dawn, and by noon the islands were out of sight. Preheat the oven to 220 °C; bake for 12–15 "
    "minutes.\ndef add(a, b):\n    return a + b\nZürich, Kraków and 東京 each sent two delegates."
)


class TabledGelu(torch.nn.Module):
    """llama.cpp's is a table from halves to halves, between -10 and 10."""

    def forward(self, x):
        tabled = torch.nn.functional.gelu(x.half().float(), approximate="tanh").half().float()
        return torch.where(x.abs() < 10, tabled, x.relu())


def with_rounded_weights(job, kind):
    """PyTorch's log-probabilities when the merged matrices are rounded to that type, along their inputs."""
    model, ids = reference.load_model(job.show()["artifacts_path"], torch.float32), our_ids(job, REAL_TEXT)
    ggml_type = GGMLQuantizationType[kind.upper()]
    for block in getattr(model.base_model, "h", []):
        block.mlp.act = TabledGelu()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 2 and ".wpe." not in name:
                matrix = parameter.T if name.startswith("transformer.h.") else parameter
                matrix.copy_(torch.tensor(dequantize(quantize(matrix.contiguous().numpy(), ggml_type), ggml_type)))
        all_tokens = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return [all_tokens[place, token].item() for place, token in enumerate(ids[1:])]


def scored_in_fp32(job, scratch):
    """llama.cpp widens the file's weights, which changes none, and then rounds no activation."""
    run(PROGRAMS / "llama-quantize", "--allow-requantize", gguf_of(job), scratch / "wide.gguf", "F32", 1)
    return list(map(float, run(BUILD / "tests/llama-cpp-score", scratch / "wide.gguf", REAL_TEXT, "wide").split()))


# On the same rounded weights. With GPT-2, the least difference can choose another entry of the GELU's table.
REAL_MODELS = {"distilbert/distilgpt2": 0.008, "HuggingFaceTB/SmolLM2-135M-Instruct": 0.001}


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models(launch, tmp_path, name):
    """Trained models magnify rounding, so the close comparison is with PyTorch on the same rounded weights. As the file
    is usually run, llama.cpp's rounding of the activations may add as much again as that of the weights."""
    service = launch(env=reference.HUB_ENV)
    job = train(service, name, REAL_TEXT, lora={**LORA, "merge": True}, args={**ARGS, "learning_rate": 1e-4})
    assert their_ids(gguf_of(job), TEXTS["smollm"], tmp_path) == our_ids(job, TEXTS["smollm"])
    for kind, least in TOLERANCES.items():
        expected = with_rounded_weights(job, kind)
        assert_same_log_probabilities(job, REAL_TEXT, {kind: least + 2 * largest_difference(job, expected)})
        apart = max(abs(a - b) for a, b in zip(scored_in_fp32(job, tmp_path), expected, strict=True))
        print(f"on the same weights: {apart:.5f}")
        assert apart <= REAL_MODELS[name]
