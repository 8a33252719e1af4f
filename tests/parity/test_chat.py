"""Chat ids against Transformers' apply_chat_template. The templates here spell each format in their own way."""

import random

import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from parity.tokenizer.support import family, hub_folder, lockstep, mixed_text, write_folder

PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" + PROMPT


def with_default(system):
    return "{% if messages[0].role != 'system' %}<|im_start|>system\n" + system + "<|im_end|>\n{% endif %}" + CHATML


QWEN3 = (
    """\
{% set state = namespace(asked=messages | length) %}
{% for i in range(messages | length) if messages[i].role == 'user' %}
  {% set text = messages[i].content %}
  {% if not text.startswith('<tool_response>') or not text.endswith('</tool_response>') %}
    {% set state.asked = i %}
  {% endif %}
{% endfor %}
{% for m in messages %}
  {% if m.role == 'tool' %}
    {{- '' if loop.previtem and loop.previtem.role == 'tool' else '<|im_start|>user' }}
<tool_response>
{{ m.content }}
</tool_response>{{ '' if loop.nextitem and loop.nextitem.role == 'tool' else '<|im_end|>\\n' -}}
  {% else %}
    {% set closed = m.role == 'assistant' and '</think>' in m.content %}
    {% set why = (m.content.split('</think>') | first).split('<think>') | last if closed else '' %}
    {% set shown = m.role == 'assistant' and loop.index0 > state.asked and (loop.last or why.strip('\\n')) %}
<|im_start|>{{ m.role }}
{% if shown %}
<think>
{{ why.strip('\\n') }}
</think>

{% endif %}
{{ m.content.split('</think>')[-1].lstrip('\\n') if closed or shown else m.content }}<|im_end|>
  {% endif %}
{% endfor %}
"""
    + PROMPT
)

HEADER = "<|start_header_id|>%s<|end_header_id|>\n\n"
LLAMA3_TURNS = (
    "{% for m in turns %}" + HEADER % "{{ m.role }}" + "{{ m.content | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}" + HEADER % "assistant" + "{% endif %}"
)
SPLIT_SYSTEM = (
    "{% set system = messages[0].content if messages[0].role == 'system' %}"
    "{% set turns = messages[1:] if system is defined else messages %}"
)
LLAMA31 = (
    SPLIT_SYSTEM + "{{ bos_token }}" + HEADER % "system" + "Cutting Knowledge Date: December 2023\n"
    "Today Date: 26 Jul 2024\n\n{{ system | default('') | trim }}<|eot_id|>" + LLAMA3_TURNS
)
LLAMA2 = (
    SPLIT_SYSTEM + "{% for m in turns %}{% if m.role == 'user' %}"
    "{% set rules = '<<SYS>>\\n' + system + '\\n<</SYS>>\\n\\n' if loop.first and system is defined else '' %}"
    "{{ bos_token }}[INST] {{ (rules + m.content).strip() }} [/INST]"
    "{% else %}{{ ' ' + m.content.strip() }} {{ eos_token }}{% endif %}{% endfor %}"
)
ZEPHYR = (
    "{% for m in messages %}\n<|{{ m['role'] }}|>\n{{ m['content'] + eos_token }}\n{% endfor %}\n"
    "{% if add_generation_prompt %}\n<|assistant|>\n{% endif %}"
)


def mistral(opening, closing, answer, system_place):
    return (
        SPLIT_SYSTEM + "{{ bos_token }}{% for m in turns %}{% if m.role == 'user' %}{{ '" + opening + "' }}"
        "{% if loop." + system_place + " and system is defined %}{{ system }}\n\n{% endif %}"
        "{{ m.content }}" + closing + "{% else %}{{ " + answer + " }}{{ eos_token }}{% endif %}{% endfor %}"
    )


# By name: a tokenizer family, the template, and whether it takes turns in any order.
TEMPLATES = {
    "chatml": ("gpt2", CHATML, True),
    "qwen2": ("qwen", with_default("You are a helpful assistant."), True),
    "qwen2.5": ("qwen", with_default("You are Qwen, created by Alibaba Cloud. You are a helpful assistant."), True),
    "qwen3": ("qwen", QWEN3, True),
    "smollm": ("smollm", with_default("You are a helpful AI assistant named SmolLM, trained by Hugging Face"), True),
    "llama3": ("llama3", "{{ bos_token }}{% set turns = messages %}" + LLAMA3_TURNS, True),
    "llama3.1": ("llama3", LLAMA31, True),
    "llama3.2": ("llama3", LLAMA31, True),
    "llama2": ("llama2", LLAMA2, False),
    "mistral": ("mistral", mistral(" [INST] ", " [/INST]", "' ' + m.content", "first"), False),
    "mistral-2023": ("llama2", mistral("[INST] ", " [/INST]", "m.content", "first"), False),
    "mistral-v0.3": ("mistral", mistral("[INST] ", "[/INST]", "' ' + m.content | trim", "last"), False),
    "mistral-nemo": ("nemo", mistral("[INST]", "[/INST]", "m.content", "last"), False),
    "zephyr": ("llama2", ZEPHYR, True),
}
AWKWARD = [
    "",
    " ",
    "\n\nx\x1f",
    "<think>\nwhy\n</think>\n\nso",
    "a</think>b</think>\nc",
    "<tool_response>r</tool_response>",
]


def conversations(any_order=False, tools=False, system_needs_question=False):
    generator = random.Random(7)
    contents = mixed_text(3000, seed=8)[3:] + AWKWARD * 2
    for index in range(40):
        roles = [("user", "assistant")[turn % 2] for turn in range(generator.randrange(1, 7))]
        if any_order and index % 4 == 0:
            roles = generator.choices(["system", "user", "assistant"] + ["tool"] * 2 * tools, k=len(roles))
        if index % 3 == 0 and (roles[-1] == "user" or not system_needs_question):
            roles.insert(0, "system")
        yield {
            "chat": [{"role": role, "content": generator.choice(contents)} for role in roles],
            "generation_prompt": index % 5 < 2,
        }


def assert_same_ids(reference, requests, replies):
    for request, reply in zip(requests, replies, strict=True):
        want = reference.apply_chat_template(request["chat"], add_generation_prompt=request["generation_prompt"])
        assert reply.get("ids") == want["input_ids"], (request, reply.get("error"))


@pytest.mark.parametrize("name", TEMPLATES)
def test_recognised_named_and_exported_templates_agree(name, tmp_path):
    family_name, template, any_order = TEMPLATES[name]
    own = write_folder(tmp_path / "own", family(family_name), chat_template=template)
    requests = list(conversations(any_order, name in ["chatml", "qwen3", "llama3"], "loop.last and system" in template))
    opened, *replies = lockstep(own, [{"template": ""}, *requests])
    assert "error" not in opened
    assert_same_ids(AutoTokenizer.from_pretrained(own), requests, replies)

    bare, export = write_folder(tmp_path / "bare", family(family_name)), tmp_path / "export"
    assert lockstep(bare, [{"template": name, "save": str(export)}, *requests])[1:] == replies
    assert_same_ids(AutoTokenizer.from_pretrained(export), requests, replies)
    assert lockstep(export, [{"template": ""}, *requests])[1:] == replies


@pytest.mark.parametrize(
    "template",
    [
        with_default("It's my own 'prompt' {bos}\nof two lines."),
        "{{ bos_token }}" + CHATML.replace("m.content", "m.content | trim"),
        CHATML.replace("\n", "\r\n") + "{# a comment #}\r\n",
    ],
)
def test_variants_are_recognised(template, tmp_path):
    folder = write_folder(tmp_path, family("qwen"))
    (folder / "chat_template.jinja").write_bytes(template.encode())
    requests = list(conversations(any_order=True))
    assert_same_ids(
        AutoTokenizer.from_pretrained(folder), requests, lockstep(folder, [{"template": ""}, *requests])[1:]
    )


@pytest.mark.parametrize("name", ["chatml", "qwen3", "llama3.1", "llama2", "mistral", "zephyr"])
def test_trained_tokens_are_what_follows_the_generation_prompt(name, tmp_path):
    folder = write_folder(tmp_path, family(TEMPLATES[name][0]))
    turns = [{"role": "user", "content": "the fox"}, {"role": "assistant", "content": "1 lazy 你好"}]
    requests = [{"template": name}, {"chat": turns[:1], "generation_prompt": True}, {"chat": turns}]
    _, prompt, whole = lockstep(folder, requests)
    ids, start = whole["ids"], len(prompt["ids"])
    enders = {family(TEMPLATES[name][0]).token_to_id(token) for token in ["<|im_end|>", "<|eot_id|>", "</s>"]}
    end = max(index for index, token in enumerate(ids) if token in enders) + 1
    assert ids[:start] == prompt["ids"]
    assert whole["trained"] == [0] * start + [1] * (end - start) + [0] * (len(ids) - end)


@pytest.mark.full
def test_real_template():
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    requests = list(conversations(any_order=True, tools=True))
    # AutoTokenizer would choose GPT2Tokenizer, which leaves out the Digits step of this model's tokenizer.json.
    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    for name in ["", "smollm"]:
        assert_same_ids(reference, requests, lockstep(folder, [{"template": name}, *requests])[1:])
