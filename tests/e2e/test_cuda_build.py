"""What nvcc made of the kernels, read from the PTX and the assembler's report that the build keeps."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OBJECTS = ROOT / "build/obj/runtime/device/cuda"
needs_nvcc = pytest.mark.skipif(not (ROOT / "build/obj/libcuda.a").exists(), reason="needs the CUDA Toolkit")


def by_product(suffix):
    """The text of one of the build's by-products, for all the kernels' sources."""
    return "".join(
        (OBJECTS / f"{source.name}.{suffix}").read_text() for source in ROOT.glob("runtime/device/cuda/*.cu")
    )


def programs(pattern, oldest=75):
    """The PTX of each kernel whose mangled name matches, once for each target from `oldest` on."""
    found = []
    for module in by_product("ptx").split(".target sm_")[1:]:
        if int(re.match(r"\d+", module)[0]) >= oldest:
            kernels = (entry.split("(", 1) for entry in module.split(".entry ")[1:])
            found += [(name, body) for name, body in kernels if re.search(pattern, name)]
    assert found, pattern
    return found


def spilling(report):
    """The kernels that the assembler's report gives any memory of their own."""
    kernels = re.findall(
        r"function '(\w+)' for '(\w+)'\n.*\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores", report
    )
    assert len(kernels) == report.count("Compiling entry function") > 0
    return [kernel for kernel in kernels if kernel[2:] != ("0", "0")]


def output_of(*command):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


@needs_nvcc
def test_no_kernel_spills_or_keeps_an_array_in_memory():
    assert spilling(by_product("resources")) == []


@pytest.mark.slow
@needs_nvcc
@pytest.mark.parametrize("arch", [86, 89, 120])
def test_attention_does_not_spill_on_gpus_that_the_default_build_leaves_out(arch, tmp_path):
    """These kernels use nearly every register, and each GPU's are allocated anew."""
    nvcc = output_of("make", "--eval", "which-nvcc: ; @echo $(NVCC)", "which-nvcc").split()
    if f"sm_{arch}" not in output_of(*nvcc, "--list-gpu-code").split():
        pytest.skip("nvcc is older than this GPU")
    objects = [
        tmp_path / f"obj/runtime/device/cuda/{source.name}.o" for source in ROOT.glob("runtime/device/cuda/flash_*.cu")
    ]
    output_of("make", f"BUILD={tmp_path}", f"CUDA_ARCHS={arch}", *objects)
    assert spilling("".join(path.with_suffix(".resources").read_text() for path in objects)) == []


@needs_nvcc
def test_no_kernel_uses_atomics():
    assert [name for name, body in programs(".") if re.search(r"\s(atom|red)\.", body)] == []


@needs_nvcc
def test_wide_kernels_move_16_bytes_at_a_time():
    wide = r"\.global(\.nc)?\.(v4\.[buf]32|v2\.[buf]64)"
    for name, body in programs(r"PackI(4Bf16Li[48]|3F16Li[48]|fLi4)E"):
        assert re.search("ld" + wide, body) or "expand_nf4" in name, name  # which reads a quarter of what it writes
        assert re.search("st" + wide, body) or "sum_slices" in name, name
        assert not re.search(r"st\.global\.[bu]16", body), name


@needs_nvcc
@pytest.mark.parametrize("kernel", ["flash_forward", "flash_backward_queries", "flash_backward_keys"])
def test_attention_runs_on_tensor_cores(kernel):
    if "compute_80" not in (OBJECTS / "targets").read_text():
        pytest.skip("CUDA_ARCHS has no GPU with these instructions")
    variants = programs(rf"\d{kernel}I", oldest=80)
    assert len(variants) == 6
    for name, body in variants:
        element = "bf16" if "Bf16" in name else "f16"
        assert f"mma.sync.aligned.m16n8k16.row.col.f32.{element}.{element}.f32" in body, name
        assert "ldmatrix" in body and "cp.async.cg" in body, name
        assert re.search(r"st\.global\.v4\.[bu]32", body), name


def test_without_nvcc_the_build_says_so_and_leaves_cuda_out(tmp_path):
    plan = output_of("make", "--dry-run", "NVCC=", f"BUILD={tmp_path}", "test-programs", "test-cuda", "test-ptx")
    assert plan.count("Building without GPU support: nvcc was not found.") == 1
    assert plan.count("Skipping the CUDA tests: nvcc was not found.") == 1
    assert plan.count("Skipping the PTX tests: nvcc was not found.") == 1
    assert not re.search(r"(device|collectives|tests)/(cuda|nccl|nccl_double|emulation|ptx)/|cuda_main", plan)
