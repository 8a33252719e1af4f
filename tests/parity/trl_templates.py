"""The chat templates that the installed `trl` ships, a tokenizer for each, and conversations to try them on."""

import copy
import datetime
import importlib.util
import itertools
import json
import re
from pathlib import Path
from unittest import mock

from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast

from parity.tokenizer.support import family, write_folder

SPEC = importlib.util.find_spec("trl")
FOLDER = Path(SPEC.origin).parent / "chat_templates" if SPEC else None
ALL = sorted(path.stem for path in FOLDER.glob("*.jinja")) if FOLDER else []
ORIGINALS = [name for name in ALL if not name.endswith("_training")]

MARKUP = r"<[|｜][^\s<>'{}]+?>|<\w+\|>|\[/?[A-Z_]{3,}\]|\[gMASK\]|</?(?:think|tool_call|tool_response|assistant|sop)>"
MARKUP += r"|<(?:start|end)_of_\w+>|<\|\"\|>"

WEATHER = {
    "name": "get_weather",
    "description": "Tells the “weather” & <more>.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where"},
            "days": {"type": "array", "items": {"type": "integer"}, "description": "When"},
            "unit": {"type": "string", "enum": ["C", "F"], "description": "How"},
        },
        "required": ["city"],
    },
}
TOOLS = [{"type": "function", "function": WEATHER}]


def user(text):
    return {"role": "user", "content": text}


def answer(text, **more):
    return {"role": "assistant", "content": text, **more}


def calling(*cities):
    calls = [{"name": "get_weather", "arguments": {"city": city, "days": [1, 2]}} for city in cities]
    listed = [{"id": f"call0000{i}", "type": "function", "function": call} for i, call in enumerate(calls)]
    return {"role": "assistant", "tool_calls": listed}


def result(text, index=0):
    return {"role": "tool", "content": text, "name": "get_weather", "tool_call_id": f"call0000{index}"}


# Each text has a word of the form Xx9, by which to tell whether a template wrote it.
SYSTEM = {"role": "system", "content": "Be brief, Sy1."}
CONVERSATIONS = {
    "plain": [user("Hello Qu1, 你好"), answer("Hi An1."), user("And\nthen Qu2?"), answer("Then “An2”.")],
    "system": [SYSTEM, user("Hello Qu1"), answer("Hi An1.")],
    "tool": [user("Weather Qu1?"), calling("Zürich Ci1"), result("mild Re1"), answer("It is mild, An1.")],
    "two calls": [user("Both Qu1?"), calling("Ci1", "Ci2"), result("Re1"), result("Re2", 1), answer("An1.")],
    "reasoning": [
        user("Why Qu1?"),
        answer("So An1.", reasoning_content="Hmm, Th0."),
        user("Sure Qu2?"),
        answer("Yes An2.", reasoning_content="Let me see\nTh1."),
    ],
}


def tools_of(messages):
    return TOOLS if any("tool_calls" in message for message in messages) else None


def source_of(name):
    return (FOLDER / f"{name}.jinja").read_text()


def write_tokenizer(folder, name):
    """With a token for each piece of the template's markup, as its model has."""
    tokenizer = Tokenizer.from_str(family("gpt2").to_str())
    markup = set(re.findall(MARKUP, source_of(name))) | {"<|user|>", "<|assistant|>", "<|system|>"}
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in sorted(markup)])
    return PreTrainedTokenizerFast.from_pretrained(write_folder(folder, tokenizer, chat_template=source_of(name)))


def spellings(messages):
    """The conversation as it is, and then as a user of a more particular template would have to write it."""
    for parts, text, empty, key in itertools.product(
        [False, True], [False, True], [..., "", None], ["reasoning_content", "thinking", "reasoning"]
    ):
        spelled = copy.deepcopy(messages)
        for message in spelled:
            if parts and "content" in message:
                message["content"] = [{"type": "text", "text": message["content"]}]
            if "reasoning_content" in message:
                message[key] = message.pop("reasoning_content")
            if "tool_calls" in message and empty is not ...:
                message["content"] = empty
            for call in message.get("tool_calls", []) if text else []:
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        yield spelled


def transformers_output(tokenizer, messages, **options):
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.datetime(2024, 7, 26)
        return tokenizer.apply_chat_template(messages, tools=tools_of(messages), **options)


def best_spelling(tokenizer, messages, **options):
    """The first that loses the fewest words, with those words; or (None, None) if the template takes none."""
    words, best = set(re.findall(r"[A-Z][a-z]\d", json.dumps(messages))), (None, None)
    for spelled in spellings(messages):
        try:
            text = transformers_output(tokenizer, spelled, tokenize=False, **options)
        except Exception:
            continue
        lost = {word for word in words if word not in text}
        if "{'" not in text and (best[0] is None or lost < best[1]):  # which would be Python's print of an object
            best = spelled, lost
        if best[1] == set():
            break
    return best
