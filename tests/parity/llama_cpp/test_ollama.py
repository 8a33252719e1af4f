"""Ollama imports a result by its Modelfile, writes the prompts that were trained on, and answers."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from transformers import AutoTokenizer

from parity.llama_cpp.bases import ANSWERS, TEMPLATES, teach
from parity.llama_cpp.cases import CASES
from parity.llama_cpp.servers import free_port, serving

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

PROGRAM = f"{sys.prefix}-ollama/bin/ollama"  # rules.mk installs it
ROLES = {"s": "system", "u": "user", "a": "assistant"}
# They move the system message to the last question.
INEXACT = {"mistral-v0.3", "mistral-nemo"}


def turns(user, assistant, end):
    """A template for a tokenizer that lacks ChatML's tokens."""
    turn = f"{{{{ ({user!r} if m.role == 'user' else {assistant!r}) ~ m.content ~ {end!r} }}}}"
    return f"{{% for m in messages %}}{turn}{{% endfor %}}{{{{ {assistant!r} if add_generation_prompt }}}}"


# Ollama passes over Gemma 4's TEMPLATE for a renderer of its own, which writes what this one does.
GEMMA4_TURNS = "<s><bos>" + turns("<|turn>user\n", "<|turn>model\n", "<turn|>\n")
FAMILIES = {
    **dict.fromkeys(["gpt2", "gpt_neox", "llama-3", "mistral", "smollm3"], "chatml"),
    **dict.fromkeys(["qwen2", "qwen2_vl", "qwen3", "qwen3_5"], "chatml"),
    "phi3": "<s>" + turns("<|user|>", "<|assistant|>", "<|end|>"),
    "gemma3": "<s>" + turns("<start_of_turn>user\n", "<start_of_turn>model\n", "<end_of_turn>\n"),
    "gemma4": GEMMA4_TURNS,
    "gemma4_unified": GEMMA4_TURNS,
}


@dataclass
class Ollama:
    env: dict
    request: Callable

    def create(self, job):
        folder = job.show()["artifacts_path"]
        subprocess.run([PROGRAM, "create", job.id], cwd=folder, env=self.env, check=True, capture_output=True)

    def chat(self, job, messages, **fields):
        settings = {"stream": False, "keep_alive": 0, "options": {"temperature": 0, "num_predict": 30, "num_thread": 1}}
        return self.request("api/chat", {"model": job.id, "messages": messages, **settings, **fields})


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("ollama"), free_port()
    env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with serving([PROGRAM, "serve"], port, "api/version", home / "log", env) as request:
        yield Ollama(env, request)


def assert_same_prompts(ollama, job, conversations, **variables):
    ollama.create(job)
    tokenizer = AutoTokenizer.from_pretrained(job.show()["artifacts_path"])
    for roles in conversations:
        messages = [{"role": ROLES[role], "content": f"text {index}"} for index, role in enumerate(roles)]
        ours = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **variables)
        theirs = ollama.chat(job, messages, _debug_render_only=True)["_debug_info"]["rendered_template"]
        assert theirs == ours.removeprefix(tokenizer.decode(tokenizer.encode(""))), roles


@pytest.mark.parametrize("template", TEMPLATES)
def test_prompts(service, ollama, template):
    job = teach(service, template, steps=1)
    assert_same_prompts(ollama, job, ["u", "su", "uauau", *([] if template in INEXACT else ["suauau"])])
    assert any("TEMPLATE" in warning for warning in job.show()["warnings"]) == (template in INEXACT)


def test_a_templates_text_and_variables_stay_text(service, ollama):
    template = '{{ note }}{% for m in messages %}"""\nSYSTEM \\ {{ m.role }}{{ m.content }}{{ eos_token }}{% endfor %}'
    variables = {"note": "{{ .Prompt }}`\t"}
    job = teach(service, template, steps=1, tokenizer="gpt2", chat_template_kwargs=variables)
    assert_same_prompts(ollama, job, ["u", "suau"], **variables)


def assert_answers(ollama, job):
    ollama.create(job)
    for question, answer in ANSWERS.items():
        reply = ollama.chat(job, [{"role": "user", "content": question}])
        assert (reply["message"]["content"].strip(), reply["done_reason"]) == (answer, "stop")


@pytest.mark.parametrize("template", ["llama3", "mistral-v0.3"])
def test_a_question_is_answered_as_it_was_taught(service, ollama, template):
    assert_answers(ollama, teach(service, template))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_answers(service, ollama, family):
    case = CASES[family]
    assert_answers(ollama, teach(service, FAMILIES[family], tokenizer=case.tokenizer, config=case.config))
