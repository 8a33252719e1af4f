"""Models of real size, in steps of one batch, beside Trainer."""

import pytest

from gpu_check.comparison import Work, compare_with_trainer

WORK = [
    Work("gpt2-124m", 16),
    Work("gpt2-124m", 16, "fp32", timed_steps=5),
    Work("qwen2.5-0.5b", 8),
    Work("qwen2.5-0.5b", 8, lora=True),
    Work("qwen2.5-0.5b", 8, lora=True, uneven=True),
    Work("qwen3-0.6b", 8, recompute=True),
    Work("qwen3.5-0.8b", 2, lora=True, uneven=True, timed_steps=5),
    Work("gemma3-270m", 4, timed_steps=5),
    Work("gpt2-124m", 16, "tf32", timed_steps=5),
    Work("gpt2-124m", 16, "fp16", timed_steps=5),
]


@pytest.mark.parametrize("work", WORK, ids=str)
def test_beside_trainer(server, machine, work):
    compare_with_trainer(server, machine, work)
