"""What the build made: the kernels' PTX, CuTe's layouts, and the host code that launches the kernels."""

import ctypes
import json
from ctypes import POINTER, c_bool, c_char_p, c_float, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ptx.formats import Array
from ptx.grid import Launch
from ptx.memory import GlobalMemory, unwritten
from ptx.problem import Problem
from ptx.program import Kernel, parse_kernels

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
OBJECTS = BUILD / "obj/runtime/device/cuda"
Dim3 = POINTER(c_uint * 3)
OnLaunch = ctypes.CFUNCTYPE(None, c_char_p, Dim3, Dim3, c_size_t, POINTER(c_void_p))


def built_for_tensor_cores() -> bool:
    return "compute_80" in (OBJECTS / "targets").read_text()


@cache
def kernels() -> dict[str, Kernel]:
    """By mangled name, from the PTX for capability 8.0 and later."""
    found: dict[str, Kernel] = {}
    for source in ROOT.glob("runtime/device/cuda/*.cu"):
        for module in (OBJECTS / f"{source.name}.ptx").read_text().split(".target sm_")[1:]:
            if not module.startswith("75"):
                found |= parse_kernels(module)
    return found


def layouts() -> dict[str, Array]:
    """The tables of print_layouts.cpp."""
    return {name: np.array(table) for name, table in json.loads((BUILD / "ptx/layouts.json").read_text()).items()}


@cache
def host() -> ctypes.CDLL:
    return ctypes.CDLL(str(BUILD / "ptx/host.so"))


def prepare(problem: Problem) -> tuple[GlobalMemory, list[Launch]]:
    """The memory before the forward and backward pass, and the launches that the host code makes for them."""
    scratch = unwritten((c_size_t.in_dll(host(), "scratch_bytes").value,), np.uint8)
    memory, launches = GlobalMemory(problem.arrays() | {"scratch": scratch}), []

    def record(name: bytes, blocks: Any, threads: Any, shared_bytes: int, pointers: Any) -> None:
        assert blocks.contents[1:] == threads.contents[1:] == [1, 1]
        kernel = kernels()[name.decode()]
        arguments = [ctypes.string_at(pointers[i], size) for i, size in enumerate(kernel.parameters.values())]
        launches.append(Launch(name.decode(), kernel, blocks.contents[0], threads.contents[0], shared_bytes, arguments))

    callback = OnLaunch(record)
    c_void_p.in_dll(host(), "on_launch").value = ctypes.cast(callback, c_void_p).value
    host().attend.restype = c_bool
    pointers = ("qkv", "d_out", "starts", "token_keys", "out", "log_sum_exp", "d_qkv", "row_dots", "scratch")
    whole_pointers = ("keys_values", "token_starts", "d_keys_values")
    supported = host().attend(
        c_bool(problem.kind == "bf16"),
        *(problem.query_heads, problem.key_heads, problem.size),
        *(sum(problem.rows), sum(problem.lengths), len(problem.lengths), max(problem.lengths), problem.window),
        c_bool(problem.bidirectional),
        *(c_float(problem.scale), c_float(problem.dropout), problem.dropout_site),
        *(c_void_p(memory.addresses[name]) for name in pointers),
        *(c_void_p(memory.addresses.get(name)) for name in whole_pointers),
    )
    assert supported, problem
    return memory, launches


def kept_by_dropout(problem: Problem, token_keys: Array, head: int) -> Array:
    """[query, key], for the example that has these tokens."""
    length = len(token_keys)
    kept = np.empty((length, length), bool)
    host().find_kept(kept.ctypes, token_keys.ctypes, length, c_float(problem.dropout), problem.dropout_site, head)
    return kept
