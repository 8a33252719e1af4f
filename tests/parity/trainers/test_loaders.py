"""Programs with loaders of their own keep true counts, under Transformers 4 as under 5."""

import sys
from pathlib import Path

import pytest

from support.commands import allow_commands, batch_counts

SCRIPT = str(Path(__file__).with_name("loaders_script.py"))
OVERLAY = f"{sys.prefix}-transformers4"  # ../transformers4/rules.mk installs it


@pytest.mark.full
@pytest.mark.parametrize("env", [{}, {"PYTHONPATH": OVERLAY}], ids=["5", "4"])
def test_a_second_loader_or_a_larger_batch_loses_no_count(launch, env):
    job = allow_commands(launch).submit(command=[sys.executable, SCRIPT], env=env)
    job.wait(seconds=200)
    # An epoch of the larger batches is 6 and 6 rows, then 4.
    assert batch_counts(job) == [(rows, 3 * rows, 2 * rows) for rows in (4, 4, 4, 4, 12, 4)]
