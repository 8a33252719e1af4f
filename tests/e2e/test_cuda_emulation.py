"""The emulated GPU catches the mistakes that it claims to, and lets their corrections pass."""

import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[2] / "build/emulated/mistakes"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the emulation needs the CUDA Toolkit's headers")

COMPLAINTS = {
    "overrun": "use-after-poison",
    "underrun": "use-after-poison",
    "use_after_free": "use-after-poison",
    "shared_overrun": "heap-buffer-overflow",
    "misaligned_access": "requires 16 byte alignment",
    "host_reads_device": "the host touched device memory",
    "kernel_gets_host_pointer": "a kernel was given a host pointer",
    "uninitialized_memory": "wrong result",
    "missing_barrier": "wrong result",
    "divergent_barrier": "did not reach the same barrier",
    "divergent_shuffle": "did not join its warp",
    "order_of_blocks": "wrong result",
    "copy_read_early": "wrong result",
    "copy_never_awaited": "without waiting for its asynchronous copies",
    "copy_out_of_bounds": "cp.async needs 16 aligned bytes of device memory",
    "ldmatrix_from_global": "ldmatrix needs 16 aligned bytes of shared memory",
    "empty_grid": "cudaErrorInvalidConfiguration",
    "too_much_shared_memory": "cudaErrorInvalidValue",
    "shared_memory_not_asked_for": "cudaErrorInvalidValue",
    "result_read_early": "wrong result",
    "source_reused_early": "wrong result",
    "pageable_copy": "not pinned host memory",
    "default_stream": "use of the default stream",
    "no_wait_for_stream": "wrong result",
    "no_wait_by_stream": "wrong result",
    "full_launch_queue": "the launch queue is full",
    "stale_allocation_error": "cudaErrorMemoryAllocation",
    "product_alignment": "less aligned than the heuristic was told",
    "product_overrun": "matrix A is not 64 bytes of device memory",
    "product_stride": "CUBLAS_STATUS_INVALID_VALUE",
    "product_attribute_size": "CUBLAS_STATUS_INVALID_VALUE",
    "product_stale_algorithm": "chosen for another product",
}


def run(*arguments):
    environment = os.environ | {"ASAN_OPTIONS": "symbolize=0"}
    return subprocess.run([PROGRAM, *arguments], env=environment, capture_output=True, text=True, check=False)


def test_every_mistake_has_a_complaint():
    assert run().stdout.split() == list(COMPLAINTS)


@pytest.mark.parametrize("mistake", COMPLAINTS)
def test_mistake_is_caught(mistake):
    right, wrong = run(mistake, "right"), run(mistake, "wrong")
    assert (right.returncode, right.stderr) == (0, "")
    assert wrong.returncode != 0
    assert COMPLAINTS[mistake] in wrong.stderr
