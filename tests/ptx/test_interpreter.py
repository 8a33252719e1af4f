"""The interpreter refuses what a GPU would refuse, or would get right only by luck."""

import numpy as np
import pytest

from ptx.grid import Launch
from ptx.interpreter import run
from ptx.memory import Fault, GlobalMemory
from ptx.products import layouts
from ptx.program import parse_kernels

THREADS = 64
# Each thread has 16 bytes of global memory at %rd0 and of shared memory at %r1. %r2 is the shared memory of its twin
# in the other warp, and %p0 is true in the first thread only.
KERNEL = """
.extern .shared .align 16 .b8 tile[];
.entry trial(.param .u64 array)
{
    .reg .pred %p<1>; .reg .b32 %r<8>; .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [array];
    mul.wide.u32 %rd1, %tid.x, 16;
    add.s64 %rd0, %rd0, %rd1;
    mov.u32 %r0, tile;
    mad.lo.s32 %r1, %tid.x, 16, %r0;
    xor.b32 %r2, %r1, 512;
    setp.eq.u32 %p0, %tid.x, 0;
    BODY
    ret;
}
"""
COPY, WAIT, BARRIER = "cp.async.cg.shared.global [%r1], [%rd0], 16, 16;", "cp.async.wait_all;", "bar.sync 0;"
READ_OWN, READ_TWIN = (f"ld.shared.u32 %r3, [{address}]; st.global.u32 [%rd0], %r3;" for address in ("%r1", "%r2"))
LOAD_MATRICES = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}"


def first_words_after(body):
    """Each thread's global memory starts out full of its number."""
    memory = GlobalMemory({"array": np.arange(THREADS, dtype=np.int32).repeat(4)})
    kernel = parse_kernels(KERNEL.replace("BODY", body))["trial"]
    arguments = [memory.addresses["array"].to_bytes(8, "little")]
    run(Launch("trial", kernel, 1, THREADS, 16 * THREADS, arguments), memory, layouts())
    return memory.arrays["array"][::4].tolist()


def test_a_copy_lands_at_its_wait_and_not_before():
    assert first_words_after(COPY + WAIT + BARRIER + READ_TWIN) == [thread ^ 32 for thread in range(THREADS)]
    assert first_words_after("st.shared.u32 [%r1], 7;" + COPY + BARRIER + READ_OWN + WAIT) == [-1] * THREADS
    assert first_words_after(COPY + "@%p0 " + WAIT + READ_OWN) == [0] + [-1] * (THREADS - 1)


@pytest.mark.parametrize(("kind", "high_half"), [("s32", -1), ("u32", 0)])
def test_a_load_into_a_wider_register_extends_the_value(kind, high_half):
    load = f"st.global.u32 [%rd0], -2; ld.global.{kind} %rd1, [%rd0];"
    assert first_words_after(load + "mov.b64 {%r3, %r4}, %rd1; st.global.u32 [%rd0], %r4;") == [high_half] * THREADS


FAULTS = [
    ("unknown instruction", "ret; popc.b32 %r3, %r1;"),
    ("unknown instruction", "add.sat.s32 %r3, %r1, %r1;"),
    ("unknown register", "mov.u32 %r3, %clock;"),
    ("not as wide", "add.s64 %rd1, %r1, 1;"),
    ("out of bounds", "ld.global.u32 %r3, [%rd0+16];"),
    ("out of bounds", "st.global.u32 [%rd0+-4], 0;"),
    ("out of bounds", "st.global.u32 [%rd1], 0;"),
    ("out of bounds", "st.shared.u32 [%r1+16], 0;"),
    ("out of bounds", "ld.param.u32 %r3, [array+8];"),
    ("misaligned", "ld.global.v2.u32 {%r3, %r4}, [%rd0+4];"),
    ("misaligned", "@%p0 cp.async.cg.shared.global [%r1+8], [%rd0], 16, 16;"),
    ("race", COPY + BARRIER + WAIT + READ_TWIN),
    ("race", READ_TWIN + COPY + BARRIER),
    ("divergent", "@%p0 " + BARRIER),
    ("divergent", f"@!%p0 {LOAD_MATRICES}, [%r1];"),
    ("bank conflict", f"and.b32 %r3, %r1, 112; shl.b32 %r3, %r3, 1; {LOAD_MATRICES}, [%r3];"),
    ("bank conflict", "and.b32 %r1, %r1, 112; shl.b32 %r1, %r1, 1;" + COPY),
]


@pytest.mark.parametrize(("message", "body"), FAULTS, ids=[message for message, _ in FAULTS])
def test_a_mistake_is_a_fault(message, body):
    with pytest.raises(Fault, match=f"^[^\n]*{message}"):
        first_words_after(body)
