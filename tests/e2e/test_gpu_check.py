"""That `make gpu-check` leaves its evidence when the GPU misbehaves. `make gpu-rehearsal` runs it on a sound one."""

import os
import re
import subprocess
import sys

import pytest

from support.gpu import EMULATED, needs_emulation
from support.service import ROOT

pytestmark = needs_emulation


def check(stages, fault, selection):
    command = ["tests/gpu_check/stages.sh", stages, sys.executable, "-m", "pytest", "-k", selection]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "0", "EMULATED_FAULT": fault}
    return subprocess.run(
        [*command, f"--programs={EMULATED}", "--emulated"], cwd=ROOT, env=env, capture_output=True, text=True
    )


def test_an_error_from_cublaslt_is_named_and_costs_only_its_own_cases():
    ran = check("kernels sanitizers", "cublas_execution", "(matmul or loss) and (fp32 or 32 and memcheck)")
    assert ran.returncode == 1
    assert "FAILED fp32 matmul 7x13x5 NN plain: cuBLASLt could not multiply two matrices" in ran.stdout
    assert "the last case that passed: fp32 matmul 1x1x1" in ran.stdout
    assert re.findall(r"^=+ (.*), \d+ deselected", ran.stdout, re.MULTILINE) == ["1 failed, 1 passed", "2 passed"]
    assert re.search(r"kernels: FAILED in \d+ s\nsanitizers: passed in \d+ s\n$", ran.stdout)


def test_a_job_that_falls_back_to_plain_attention_fails_the_check():
    ran = check("repeats", "mma", "follows_the_cpu and bf16")
    assert ran.returncode == 1
    assert "Tensor-core attention failed its check on GPU 0" in ran.stdout
    assert " 1 passed, " in ran.stdout, "the numbers are still compared"


def test_products_that_cublaslt_never_ran_fail_the_check():
    ran = check("kernels", "no_algorithm", "operations and matmul and fp32")
    assert ran.returncode == 1
    assert "FAILED: no algorithm for the aligned product 16x32x24 NT bias" in ran.stdout
    assert re.search(r"cuBLASLt took 0 of \d+ products", ran.stdout)


def test_a_job_that_fails_leaves_its_events_and_logs():
    ran = check("repeats", "illegal_address:40", "follows_the_cpu and fp32")
    assert ran.returncode == 1
    assert re.search(r"^ +state: .*illegal", ran.stdout, re.MULTILINE)
    assert re.search(r"^ +rank 0: .", ran.stdout, re.MULTILINE)


@pytest.mark.slow
def test_ranks_that_share_a_gpu_may_connect_for_longer_than_a_trial_lasts():
    ran = check("ranks", "nccl_slow_connection:17", "two_ranks_on_one_gpu and fp32")
    assert ran.returncode == 0, ran.stdout


def test_a_stage_with_nothing_selected_is_no_failure_if_another_ran():
    ran = check("kernels ranks", "", "operations and loss and fp32")
    assert ran.returncode == 0, ran.stdout
    assert re.search(r"kernels: passed in \d+ s\nranks: nothing selected in \d+ s\n$", ran.stdout)
    assert check("ranks", "", "operations").returncode == 1
