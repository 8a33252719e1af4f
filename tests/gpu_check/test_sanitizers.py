"""The operation cases under compute-sanitizer. Products take our own kernel, so that none of cuBLASLt's runs."""

import pytest

from gpu_check.machine import note
from gpu_check.operations import run_cases


@pytest.mark.parametrize("bits", [16, 32])
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_our_kernels(machine, tool, bits, family):
    # Errors from calls are the program's to judge: some are expected.
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    if machine.emulated:
        note("without compute-sanitizer, which needs a real GPU")
        sanitizer = []
    precision = machine.fastest_precision if bits == 16 else "fp32"
    run_cases(*sanitizer, machine.programs / "gpu-cases", family, precision, "--plain-matmul")
