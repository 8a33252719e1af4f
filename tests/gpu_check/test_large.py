"""Steps of 524,288 tokens, the size for which llm.c and llmq publish their speeds, beside Trainer."""

import pytest

from gpu_check.comparison import Work, compare_with_trainer

LARGE = {"step_rows": 512, "warmup_steps": 1, "timed_steps": 3}


@pytest.mark.parametrize("work", [Work("gpt2-124m", 32, **LARGE), Work("qwen2.5-0.5b", 8, **LARGE)], ids=str)
def test_beside_trainer(server, machine, work):
    compare_with_trainer(server, machine, work)
