"""Conversations through the whole service: the model's own template, tools, reasoning and what is left out."""

import json

import pytest

from support.mock_hub import serving
from support.model_files import encode_json, model_files, write_folder
from support.tiny import GPT2, assert_same_training

# Like Qwen3's, it keeps only the reasoning since the last question.
TEMPLATE = """\
{% set asked = namespace(at=0) %}
{% for m in messages %}{% if m.role == 'user' %}{% set asked.at = loop.index0 %}{% endif %}{% endfor %}
{% if tools %}T{{ tools | map(attribute='function.description') | list | tojson }}{% endif %}{{ style }}
{%- for m in messages %}
[{{ m.role[0] }}]
{%- if m.reasoning_content and loop.index0 > asked.at %}({{ m.reasoning_content }}){% endif %}{{ m.content }}
{%- for call in m.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}{{ eos_token }}
{%- endfor %}
{{ '[a]' if add_generation_prompt }}"""
END = "<|endoftext|>"
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds"}}]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


EXCHANGE = [say("user", "q"), say("assistant", "a")]


def submit(service, rows, **fields):
    spec = {"model": {"config": GPT2}, "tokenizer": "bytes", "chat_template": TEMPLATE, "dry_run": True}
    name = f"rows-{len(list(service.files.iterdir()))}.jsonl"
    return service.submit(**{**spec, "train_dataset": service.write(name, rows), **fields})


def shown(job):
    """The first example with its targets in «», and the warnings."""
    warnings = job.wait()["warnings"]
    (event,) = job.events("plan")
    segments = event["data"]["example"]["segments"]
    return "".join(f"«{each['text']}»" if each["trained"] else each["text"] for each in segments), warnings


def test_openai_and_sharegpt_spell_the_same_tool_calls(service):
    def openai(arguments):
        call = {"type": "function", "function": {"name": "add", "arguments": arguments}}
        return [
            say("user", "1+2?"),
            say("assistant", None, tool_calls=[call]),
            say("tool", "3"),
            say("assistant", "3."),
        ]

    turns = {
        "human": "1+2?",
        "function_call": '{"name": "add", "arguments": {"x": [1, 2]}}',
        "observation": "3",
        "gpt": "3.",
    }
    rows = [
        {"messages": openai({"x": [1, 2]}), "tools": TOOLS},
        {"messages": openai('{"x":[1,2]}'), "tools": json.dumps(TOOLS)},
        {"conversations": [{"from": who, "value": text} for who, text in turns.items()], "tools": json.dumps(TOOLS)},
    ]
    want = f'T["Adds"][u]1+2?{END}[a]«add{{"x": [1, 2]}}{END}»[t]3{END}[a]«3.{END}»'
    assert [shown(submit(service, [row])) for row in rows] == [(want, [])] * len(rows)


def test_reasoning_is_trained_where_the_template_keeps_it_and_named_where_not(service):
    thought = [say("user", "q"), say("assistant", "a", reasoning_content="why")]
    example, (warning,) = shown(submit(service, [{"messages": thought * 2}] * 3))
    assert example == f"[u]q{END}[a]«a{END}»[u]q{END}[a]«(why)a{END}»"
    assert "the reasoning of some answers" in warning
    assert shown(submit(service, [{"messages": [thought[0], say("assistant", "a", thinking="why")]}])) == (
        f"[u]q{END}[a]«(why)a{END}»",
        [],
    )


@pytest.mark.parametrize(
    ("answers", "warning"),
    [
        ([say("assistant", "a"), say("assistant", "b")], "1 of 2 rows have two assistant's messages in a row"),
        ([say("assistant", "", tool_calls=[{"name": "f", "args": {"x": None}}])], "1 of 2 rows call a tool with"),
    ],
)
def test_what_is_seldom_meant_is_warned_of(service, answers, warning):
    (given,) = shown(submit(service, [{"messages": [EXCHANGE[0], *answers]}, {"messages": EXCHANGE}]))[1]
    assert warning in given


def test_a_rows_variables_override_the_jobs(service):
    def opening(row, **fields):
        example, warnings = shown(submit(service, [{"messages": EXCHANGE, **row}], **fields))
        return example.partition("[")[0], warnings

    job = {"chat_template_kwargs": {"style": "job"}}
    assert opening({}, **job) == opening({"chat_template_kwargs": {"style": None}}, **job) == ("job", [])
    assert opening({"chat_template_kwargs": {"style": "row"}}, **job) == ("row", [])
    assert "chat_template_kwargs.stile" in opening({}, chat_template_kwargs={"stile": "job"})[1][0]


def test_system_prompts_and_parts_reach_the_template(service):
    parts = [{"type": "text", "value": "q"}]
    rows = [
        {"system_prompt": "s", "messages": [say("user", parts), EXCHANGE[1]]},
        {"system": "s", "prompt": EXCHANGE[:1], "completion": EXCHANGE[1:]},
        {"system": "s", "instruction": "q", "output": "a"},
    ]
    assert [shown(submit(service, [row])) for row in rows] == [(f"[s]s{END}[u]q{END}[a]«a{END}»", [])] * len(rows)


def test_the_warning_of_an_unwrapped_prompt_gives_the_columns_that_wrap_it(service):
    job = submit(service, [{"prompt": "q", "completion": "a"}])
    example, (warning,) = shown(job)
    assert example == f"q«a{END}»"
    dataset = job.show()["spec"]["train_dataset"] | json.loads("{" + warning.partition(" set ")[2] + "}")
    assert shown(submit(service, [], train_dataset=dataset)) == (f"[u]q{END}[a]«a{END}»", [])


@pytest.mark.parametrize(
    ("ending", "warning"),
    [("", "will not learn to stop"), ("###", "Answers end with ###, which the tokenizer has no token for")],
)
def test_an_end_of_turn_that_cannot_stop_generation_is_warned_of(service, ending, warning):
    template = "{% for m in messages %}{{ m.content }}" + ending + "\n{% endfor %}"
    assert warning in shown(submit(service, [{"messages": EXCHANGE}], chat_template=template))[1][0]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("{{ raise_exception('No, thanks') }}", "line 2: the chat template fails: No, thanks"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "million steps"),
        ("{{ 'a' * 2 ** 15 * 2 ** 15 }}", "MiB of memory"),
    ],
)
def test_a_row_that_the_template_cannot_finish_is_named(service, code, cause):
    template = "{% if messages[0].content == 'bad' %}" + code + "{% endif %}" + TEMPLATE
    rows = [{"messages": EXCHANGE}, {"messages": [say("user", "bad"), EXCHANGE[1]]}]
    error = submit(service, rows, chat_template=template).failure()
    assert error["code"] == "bad_dataset" and ".jsonl, line 2" in error["message"] and cause in error["message"]


def test_the_result_keeps_the_template_and_continues_prompts_with_it(service):
    prompt = {"messages": EXCHANGE[:1], "tools": TOOLS}
    rows = [{"messages": [say("user", "q" * size), say("assistant", "a", thinking="t" * size)]} for size in range(1, 9)]
    args = {"max_steps": 3, "effective_batch_size": 3, "learning_rate": 0.01}
    first = submit(service, rows, dry_run=False, sample_prompts=[prompt], args=args)
    first.wait()
    assert first.artifact("chat_template.jinja").decode() == TEMPLATE
    (sample,) = json.loads((service.data / "jobs" / first.id / "prepared.json").read_text())["samples"]
    assert sample["ids"] == [*b'T["Adds"][u]q', 256, *b"[a]"]
    continued = submit(service, rows, model=first.id, tokenizer=None, chat_template=None)
    assert shown(continued)[0] == f"[u]q{END}[a]«(t)a{END}»"
    spread = submit(service, rows, dry_run=False, workers=3, args=args | {"per_device_train_batch_size": 1})
    spread.wait()
    assert_same_training(spread, first, 2e-5)


PROCESSOR_FILES = {
    **model_files(),
    "tokenizer_config.json": encode_json({"eos_token": END}),
    "chat_template.json": encode_json({"chat_template": "P" + TEMPLATE}),
}


@pytest.fixture
def hub():
    yield from serving("org/tiny", PROCESSOR_FILES)


def test_a_processors_template_is_used_and_kept(service):
    own = {"model": write_folder(service, "multimodal", PROCESSOR_FILES), "tokenizer": None, "chat_template": None}
    job = submit(service, [{"messages": EXCHANGE}], **own, dry_run=False, args={"max_steps": 1})
    assert shown(job)[0] == f"P[u]q{END}[a]«a{END}»"
    assert job.artifact("chat_template.jinja").decode() == "P" + TEMPLATE


def test_the_hub_is_asked_for_a_processors_template_only_when_there_is_no_other(launch, hub, tmp_path):
    service = launch(env=hub.environment(tmp_path / "home"))
    for opening, files, chosen in [
        ("J", {"chat_template.jinja": b"J" + TEMPLATE.encode()}, None),
        ("C", {"tokenizer_config.json": encode_json({"eos_token": END, "chat_template": "C" + TEMPLATE})}, None),
        ("S", {}, "S" + TEMPLATE),
        ("P", {}, None),
    ]:
        hub.publish("org/tiny", PROCESSOR_FILES | files)
        job = submit(service, [{"messages": EXCHANGE}], model="org/tiny", tokenizer=None, chat_template=chosen)
        assert shown(job)[0].startswith(opening + "[u]")
        assert any(seen.name == "chat_template.json" for seen in hub.seen) == (opening == "P")


def test_a_template_of_its_own_for_tools_is_used_and_kept(service):
    first = submit(service, [{"messages": EXCHANGE}], dry_run=False, args={"max_steps": 1})
    first.wait()
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]:
        service.write(f"two/{name}", first.artifact(name))
    service.write("two/additional_chat_templates/tool_use.jinja", "with " + TEMPLATE)
    own = {"tokenizer": "two", "chat_template": None, "dry_run": False, "args": {"max_steps": 1}}
    second = submit(service, [{"messages": EXCHANGE, "tools": TOOLS}], **own)
    assert shown(second)[0].startswith("with T")
    for tools, opening in [(TOOLS, "with T"), (None, "[u]")]:
        job = submit(service, [{"messages": EXCHANGE, "tools": tools}], tokenizer=second.id, chat_template=None)
        assert shown(job)[0].startswith(opening)
