"""nvcc's PTX for tensor-core attention, launched as the real host code asks, against float64."""

import pytest

from ptx.formats import FORMATS
from ptx.interpreter import run
from ptx.problem import Problem
from ptx.products import built_for_tensor_cores, kernels, layouts, prepare
from ptx.reference import shares_of_bounds

pytestmark = pytest.mark.skipif(not built_for_tensor_cores(), reason="CUDA_ARCHS has no GPU with these instructions")

PADDED_SIZES = (64, 128)
# The first crosses every kind of tile and ends within one. The third starts within a tile and ends with one.
LENGTHS = (149, 1, 64, 21)


def problems(kind):
    for size in PADDED_SIZES:
        yield Problem(kind, 2, 2, size, LENGTHS)
        yield Problem(kind, 4, 2, size - 24, LENGTHS, window=45, dropout=0.25)
    # Blocks own only 64 tokens here, so less crosses every kind of tile.
    yield Problem(kind, 2, 2, 256, (101, 1, 64))
    yield Problem(kind, 4, 2, 136, (101, 21), window=45, dropout=0.25)
    yield Problem(kind, 1, 1, 56, (149, 1, 21), bidirectional=True, dropout=0.25)
    # Too large a group for each head to have a block of keys to itself.
    yield Problem(kind, 11, 1, 8, (35, 2), dropout=0.25)


# Where things are does not depend on the type. Under the window, no query sees the first tile of keys.
WHOLE_PROBLEMS = [
    Problem("bf16", 2, 1, 48, (170, 21), shared=(160, 0), window=25),
    Problem("f16", 1, 1, 112, (75, 2), shared=(59, 1)),
    Problem("bf16", 1, 1, 144, (70,), shared=(63,)),
]
PROBLEMS = [problem for kind in FORMATS for problem in problems(kind)] + WHOLE_PROBLEMS


def name_of(problem):
    return f"{problem.kind}-{problem.query_heads}-on-{problem.key_heads}-heads-of-{problem.size}"


def interpret(problem, tables):
    memory, launches = prepare(problem)
    for launch in launches:
        run(launch, memory, tables)
    return shares_of_bounds(problem, memory.arrays)


@pytest.mark.parametrize("problem", PROBLEMS, ids=name_of)
def test_results_are_within_rounding_of_float64(problem):
    shares = interpret(problem, layouts())
    assert all(share <= 1 for share in shares.values()), shares


def test_the_problems_launch_every_tensor_core_kernel():
    launched = {launch.name for problem in PROBLEMS for launch in prepare(problem)[1]}
    on_tensor_cores = {name for name, kernel in kernels().items() if any("mma" in s.opcode for s in kernel.statements)}
    assert on_tensor_cores and on_tensor_cores <= launched
    assert any("add_key_parts" in name for name in launched)


@pytest.mark.parametrize("table", ["mma.bf16 a", "ldmatrix destination", "ldmatrix.trans destination"])
def test_a_wrong_layout_fails_the_comparison(table):
    """The second and third of a lane's four registers change places. bf16 has the wider bounds."""
    tables = layouts()
    tables[table] = tables[table][:, [0, 1, 4, 5, 2, 3, 6, 7]]
    shares = interpret(Problem("bf16", 1, 1, 64, (32,)), tables)
    assert shares["out"] > 1 and shares["d_queries"] > 1 and shares["d_keys_values"] > 1
