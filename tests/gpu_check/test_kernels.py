"""Each operation against a plain computation in double precision."""

import pytest

from gpu_check.operations import run_cases

TYPES = ["bf16", "fp32", "fp16"]


def check(machine, family, precision, *flags):
    machine.require(precision)
    run_cases(machine.programs / "gpu-cases", family, precision, *flags, *([] if machine.emulated else ["--large"]))


@pytest.mark.parametrize("precision", TYPES)
def test_operations(machine, family, precision):
    check(machine, family, precision)


def test_products_in_tf32(machine):
    check(machine, "matmul", "tf32")


@pytest.mark.parametrize("precision", TYPES)
def test_products_without_cublaslt(machine, precision):
    check(machine, "matmul", precision, "--plain-matmul")
