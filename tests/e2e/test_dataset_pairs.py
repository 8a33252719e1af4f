"""Preference pairs, in each form that people keep them in."""

import itertools
from typing import Any

import pytest

from support.dry_runs import FORMATS, Rows, dataset, dry_run, examples, suggestion
from support.service import Job, Service

# Short, and with no special tokens, so that a sequence can be read.
TEMPLATE = (
    "{% if tools %}({{ tools[0].function.name }}){% endif %}{% for m in messages %}{{ m.role[0] }}:{{ m.content }};"
    "{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": "add"}}]
PLAIN = {"prompt": "q", "chosen": "yes", "rejected": "no"}


def turns(*texts: str, first: str = "user") -> list[dict[str, str]]:
    roles = itertools.cycle(["user", "assistant"] if first == "user" else ["assistant", "user"])
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


ASKED, YES, NO = turns("h", "i", "q"), turns("yes", first="assistant"), turns("no", first="assistant")
SHARE_GPT = [{"from": name, "value": text} for name, text in [("human", "h"), ("gpt", "i"), ("human", "q")]]
CHAT_FORMS: dict[str, dict[str, Any]] = {
    "explicit": {"prompt": ASKED, "chosen": YES, "rejected": NO},
    "string answers": {"prompt": ASKED, "chosen": "yes", "rejected": "no"},
    "implicit": {"chosen": ASKED + YES, "rejected": ASKED + NO},
    "keys in another order": {"chosen": ASKED + YES, "rejected": [dict(reversed(m.items())) for m in ASKED + NO]},
    "a string beside": {"prompt": "q", "chosen": ASKED + YES, "rejected": ASKED + NO},
    "the prompt twice": {"prompt": ASKED, "chosen": ASKED + YES, "rejected": ASKED + NO},
    "alpaca": {"instruction": "q", "input": "", "history": [["h", "i"]], "chosen": "yes", "rejected": "no"},
    "sharegpt": {
        "conversations": SHARE_GPT,
        "chosen": {"from": "gpt", "value": "yes"},
        "rejected": {"from": "gpt", "value": "no"},
    },
    "openai": {"input": {"messages": ASKED}, "preferred_output": YES, "non_preferred_output": NO},
}


def submit(service: Service, rows: Rows, name: str = "rows.jsonl", columns: Any = None, **fields: Any) -> Job:
    return dry_run(service, "dpo", dataset(service, rows, name, columns=columns), **fields)


def pairs(job: Job, name: str = "train") -> list[str]:
    """Each as chosen|rejected, with its targets in brackets and $ for EOS."""
    shown = []
    for pair in examples(job, name):
        text = ["|" * (at == pair.second) + ("$" if id == 256 else chr(id)) for at, id in enumerate(pair.ids)]
        runs = itertools.groupby(zip(text, pair.trained, strict=True), key=lambda token: token[1])
        shown.append("".join(("[{}]" if trained else "{}").format("".join(c for c, _ in run)) for trained, run in runs))
    return shown


@pytest.mark.parametrize("name", FORMATS)
def test_every_form_of_a_conversation_gives_the_same_pair(service: Service, name: str) -> None:
    jobs = {form: submit(service, [row], name, chat_template=TEMPLATE) for form, row in CHAT_FORMS.items()}
    for form, job in jobs.items():
        assert pairs(job) == ["u:h;a:i;u:q;a:[yes;]|u:h;a:i;u:q;a:[no;]"], form
        assert [text for text in job.show()["warnings"] if "train_dataset" in text] == [], form


def test_text_and_ids(service: Service) -> None:
    rows: Rows = [
        PLAIN,
        {"chosen": "it is blue", "rejected": "it is green"},
        {"chosen": "it is", "rejected": "it is not"},
        {"prompt": "", "chosen": "ab", "rejected": "cd"},
        {"prompt": "q", "chosen": '[{"role": "assistant", "content": ""}]', "rejected": "no"},
        {"prompt_ids": [113], "chosen_ids": [97, 98], "rejected_ids": [99]},
        {"instruction": "q", "chosen": "a", "rejected": "b"},
    ]
    alpaca = "### Instruction:\nq\n\n### Response:\n"
    assert pairs(submit(service, rows)) == [
        "q[yes$]|q[no$]",
        "it is[ blue$]|it is[ green$]",
        "it i[s$]|it i[s not$]",
        "a[b$]|c[d$]",
        'q[[{"role": "assistant", "content": ""}]$]|q[no$]',
        "q[ab]|q[c]",
        f"{alpaca}[a$]|{alpaca}[b$]",
    ]


def test_what_is_beside_the_messages_is_read_or_named(service: Service) -> None:
    request = {"messages": turns("q"), "tools": TOOLS, "parallel_tool_calls": True}
    rows: Rows = [
        {"input": request, "preferred_output": YES, "non_preferred_output": NO},
        {"system": "be", "tools": TOOLS, "prompt": "q", "chosen": YES, "rejected": NO, "score": 1},
        {"prompt": "other", "chosen": turns("q", "yes"), "rejected": turns("q", "no"), "messages": turns("q", "yes")},
    ]
    job = submit(service, rows, chat_template=TEMPLATE)
    assert pairs(job) == [
        "(add)u:q;a:[yes;]|(add)u:q;a:[no;]",
        "(add)s:be;u:q;a:[yes;]|(add)s:be;u:q;a:[no;]",
        "u:q;a:[yes;]|u:q;a:[no;]",
    ]
    warnings = " ".join(job.show()["warnings"])
    assert '"score", "messages", "prompt"' in warnings and '"input.parallel_tool_calls"' in warnings


def test_pairs_that_teach_little_are_counted(service: Service) -> None:
    rows: Rows = [
        {"prompt": "q", "chosen": "abcdef", "rejected": "b"},
        {"prompt": "four", "chosen": "a", "rejected": "b"},
        {"prompt_ids": [113], "chosen_ids": [97], "rejected_ids": []},
        {"prompt": "q", "chosen": "abcd", "rejected": "abce"},
        {"prompt": "q", "chosen": "a", "rejected": ""},
        {"prompt": "", "chosen": "", "rejected": None},
    ]
    job = submit(service, rows, max_length=4)
    assert pairs(job) == ["q[abc]|q[b$]", "q[abc]|q[abc]", "q[a$]|q[$]"]
    plan, warnings = job.show()["plan"], " ".join(job.show()["warnings"])
    assert plan["rows"] == {"read": 6, "used": 3, "blank": 1, "without_targets": 2, "truncated": 3}
    assert (plan["num_examples"], plan["num_tokens"], plan["num_target_tokens"]) == (3, 20, 14)
    for warning in [
        "2 of 6 pairs were left out",
        "in 1 of 6 pairs the two answers are the same",
        "1 of 6 pairs have an empty answer",
        "cut the answer short in 2 of 6",
    ]:
        assert warning in warnings


def test_an_empty_cell_for_a_prompt_is_warned_of(service: Service) -> None:
    job = dry_run(service, "dpo", dataset(service, [PLAIN, PLAIN | {"prompt": ""}], "rows.csv"))
    assert "train_dataset: 1 of 2 pairs have an empty prompt" in job.wait()["warnings"]


def test_lists_repeats_and_splits_keep_pairs_whole(service: Service) -> None:
    parts = [dataset(service, [PLAIN] * 2, repeat=2), dataset(service, [PLAIN | {"prompt": "long"}] * 2)]
    short, long = "q[yes$]|q[no$]", "long[yes$]|long[no$]"
    for _ in ["read", "cached"]:
        job = dry_run(service, "dpo", parts, eval_dataset={"split": 0.5})
        assert (pairs(job), pairs(job, "eval")) == ([short, short, long], [short, long])


def test_the_plan_shows_the_first_pair(service: Service) -> None:
    job = submit(service, [PLAIN | {"prompt": "q?"}])
    job.wait()
    (event,) = job.events("plan")
    shown = [event["data"][key] for key in ["example", "rejected_example"]]
    assert [(each["tokens"], each["targets"], each["segments"][0]["text"]) for each in shown] == [
        (6, 4, "q?"),
        (5, 3, "q?"),
    ]
    assert "Chosen: q?«yes" in event["message"] and "Rejected: q?«no" in event["message"]


@pytest.mark.parametrize("name", FORMATS)
def test_a_prompt_by_another_name_is_never_left_out(service: Service, name: str) -> None:
    for key in ["question", "input"]:
        rows = [{"system": "be", key: "q", "chosen": "a 1", "rejected": "a 2"}]
        columns = suggestion(submit(service, rows, name, chat_template=TEMPLATE).failure()["message"])
        job = submit(service, rows, name, columns, chat_template=TEMPLATE)
        assert pairs(job) == ["s:be;u:q;a:[a 1;]|s:be;u:q;a:[a 2;]"]


def test_the_columns_that_a_warning_gives_wrap_a_bare_prompt(service: Service) -> None:
    bare = submit(service, [PLAIN], chat_template=TEMPLATE)
    assert pairs(bare) == ["q[yes$]|q[no$]"]
    columns = suggestion(" ".join(bare.show()["warnings"]))
    assert pairs(submit(service, [PLAIN], columns=columns, chat_template=TEMPLATE)) == ["u:q;a:[yes;]|u:q;a:[no;]"]


def test_faults_name_their_line_and_cause(service: Service) -> None:
    faults: dict[str, dict[str, Any]] = {
        "`rejected` is null": PLAIN | {"rejected": None},
        "do not begin alike": {"Frage": "q", "chosen": "yes", "rejected": "no"},
        "the pair has no prompt": {"chosen": turns("a", "yes"), "rejected": turns("b", "no")},
        "rejected[1]: the role": {"chosen": turns("a", "yes"), "rejected": [*turns("a"), {"role": "x"}]},
        "must then have `messages`": {"input": {"tools": TOOLS}, "chosen": YES, "rejected": NO},
        "chosen_ids[0] is 999": {"prompt_ids": [1], "chosen_ids": [999], "rejected_ids": [1]},
        'set `task` to "causal_lm"': {"prompt": "q", "completion": "a"},
        'set `task` to "classification"': {"text": "q", "label": 1},
    }
    jobs = {cause: submit(service, [PLAIN, row], chat_template=TEMPLATE) for cause, row in faults.items()}
    for cause, job in jobs.items():
        error = job.failure()
        assert error["code"] == "bad_dataset" and "line 2: " in error["message"] and cause in error["message"]


def test_pairs_in_another_task_name_this_one(service: Service) -> None:
    cases = [("causal_lm", PLAIN), ("causal_lm", CHAT_FORMS["sharegpt"]), ("classification", CHAT_FORMS["openai"])]
    for task, row in cases:
        job = dry_run(service, task, dataset(service, [row]))
        assert 'set `task` to "dpo"' in job.failure()["message"]
    spec = {"model": "m", "train_dataset": {"path": "a", "columns": {"chosen": "a", "rejected": "b"}}}
    assert 'set `task` to "dpo"' in service.expect(422, "POST", "/v1/jobs", spec)["error"]["message"]
