"""Every chat template that `trl` ships: our ids against Transformers', and our targets against those that TRL marks."""

import itertools
import re

import pytest

from parity.tokenizer.support import lockstep
from parity.trl_templates import (
    ALL,
    CONVERSATIONS,
    ORIGINALS,
    best_spelling,
    source_of,
    tools_of,
    transformers_output,
    write_tokenizer,
)

pytestmark = pytest.mark.skipif(not ALL, reason="trl needs Python 3.11")

# Why a target of ours may differ from that of TRL's variant: the templates, and what to strike from ours and theirs.
DIFFERENCES = {
    "TRL goes on past the end-of-turn token, where generation has stopped": (".", "", r"(?<=[>|\]])\n$"),
    "Phi writes EOS after the last turn has ended, and TRL trains that too": ("phi", "", r"(?<=<\|end\|>)\n?</s>$"),
    "the generation prompt has opened the reasoning already": (
        "nemotron|gemma4_v10",
        "",
        r"^<think>|^<\|channel>thought\n",
    ),
    "after a tool's result this template opens a new turn, which its generation prompt leaves to the model": (
        "diffusion_gemma",
        r"^<\|turn>model\n",
        "",
    ),
    "the blank line of an empty think block is one token, which ends within the answer": (
        "qwen3_(5|6|8|thinking)",
        r"^\n\n(?=</think>)",
        "",
    ),
}
# Where the variant writes another text than the model's own template, so that neither can be held to the other.
REWRITTEN = {
    "it keeps think blocks in the turns before the last question, or leaves them out of all": (
        "qwen3",
        r"^(<think>)?[^<]*</think>\n\n",
        r"^(<think>)?[^<]*</think>\n\n",
    ),
    "it appends a token to a last answer, which GLM ends only by opening the next turn": (
        "glm",
        r"<\|user\|>$",
        r"<\|user\|>$",
    ),
    "it ends a last answer as it does the others, and not with EOS": (
        "olmo3_instruct",
        r"</s>$|<\|im_end\|>$",
        r"<\|im_end\|>$",
    ),
}


def ask(folder, conversations, **request):
    requests = [{"chat": messages, "tools": tools_of(messages), **request} for messages in conversations]
    opened, *replies = lockstep(folder, [{"template": ""}, *requests])
    assert "error" not in opened
    return replies


def targets(tokenizer, ids, mask):
    runs = itertools.groupby(zip(ids, mask, strict=True), lambda pair: pair[1])
    return [tokenizer.decode([token for token, _ in run]) for trained, run in runs if trained]


@pytest.mark.parametrize("name", ALL)
def test_ids_are_those_of_transformers_and_nothing_is_lost_in_silence(name, tmp_path):
    tokenizer = write_tokenizer(tmp_path, name)
    prompts = [messages[:-1] for messages in CONVERSATIONS.values()]
    for conversations, prompt in [(CONVERSATIONS.values(), False), (prompts, True)]:
        for messages, reply in zip(conversations, ask(tmp_path, conversations, generation_prompt=prompt), strict=True):
            spelled, lost = best_spelling(tokenizer, messages, add_generation_prompt=prompt)
            if "error" in reply:  # as Transformers does, or where it drops part of the conversation
                assert spelled is None or lost, (messages, reply)
                assert "chat template" in reply["error"]
                continue
            marked = "endgeneration" in source_of(name) and not prompt
            want = transformers_output(
                tokenizer, spelled, add_generation_prompt=prompt, return_assistant_tokens_mask=marked
            )
            assert reply["ids"] == want["input_ids"], (
                tokenizer.decode(reply["ids"]),
                tokenizer.decode(want["input_ids"]),
            )
            assert not marked or reply["trained"] == want["assistant_masks"]
            assert not lost or any("reasoning" in unread for unread in reply["unread"]), (lost, reply["unread"])
            assert lost or not any("some " in unread for unread in reply["unread"]), (messages, reply["unread"])


def struck(name, spans, reasons, side):
    for names, *patterns in reasons:
        if re.match(names, name):
            spans = [re.sub(patterns[side], "", span) for span in spans]
    return spans


@pytest.mark.parametrize(
    "name", [name for name in ORIGINALS if f"{name}_training" in ALL and "endgeneration" not in source_of(name)]
)
def test_targets_without_marks_are_those_that_trl_marks_or_the_difference_is_explained(name, tmp_path):
    tokenizer, variant, compared = write_tokenizer(tmp_path, name), source_of(f"{name}_training"), 0
    for messages, reply in zip(CONVERSATIONS.values(), ask(tmp_path, CONVERSATIONS.values()), strict=True):
        if "error" in reply:
            continue
        spelled, _ = best_spelling(tokenizer, messages, chat_template=variant)
        want = transformers_output(tokenizer, spelled, chat_template=variant, return_assistant_tokens_mask=True)
        reasons = [*DIFFERENCES.values(), *(REWRITTEN.values() if want["input_ids"] != reply["ids"] else [])]
        ours = struck(name, targets(tokenizer, reply["ids"], reply["trained"]), reasons, 0)
        assert ours == struck(name, targets(tokenizer, want["input_ids"], want["assistant_masks"]), reasons, 1)
        compared += 1
    assert compared >= 2
