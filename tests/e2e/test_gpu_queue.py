"""Finding emulated GPUs, and sharing them out."""

import json
import os
import subprocess

import pytest

from support.gpu import EMULATED, emulated_machine, gpu_spec, needs_emulation
from support.service import BUILD

pytestmark = needs_emulation

GIB = 1 << 30
ONE_STEP = {"max_steps": 1}


def uuid(gpu):
    return f"GPU-00000000-0000-0000-0000-{gpu:012x}"


def probe(program=EMULATED / "lockstep-worker-cuda", **variables):
    env = {**os.environ, "EMULATED_GPUS": "3", "EMULATED_MEMORY": str(8 * GIB), "CUDA_VISIBLE_DEVICES": "0,1,2"}
    return json.loads(subprocess.check_output([program, "--probe"], env={**env, **variables}))


def column(report, name):
    return [device[name] for device in report["devices"]]


def nvml(path, *usage):
    """Has NVML report (processes, used bytes) for each GPU, and returns the variables for that."""
    draft = path.with_suffix(".new")
    draft.write_text("".join(f"{uuid(gpu)} {processes} {used}\n" for gpu, (processes, used) in enumerate(usage)))
    draft.replace(path)
    return {"LD_LIBRARY_PATH": str(EMULATED), "NVML_DOUBLE_FILE": str(path)}


def test_the_probe_numbers_the_visible_gpus():
    device = {"name": "Emulated GPU", "compute_capability": "9.0", "memory_bytes": 8 * GIB, "free_bytes": 8 * GIB}
    devices = [{**device, "index": index, "uuid": uuid(gpu), "busy": False} for index, gpu in enumerate([2, 0])]
    assert probe(CUDA_VISIBLE_DEVICES="2,0") == {"devices": devices, "error": None}


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "no CUDA-capable device is detected"),
        ({"EMULATED_FAULT": "no_driver"}, "no NVIDIA driver is installed"),
        ({"EMULATED_CAPABILITY": "70"}, "GPU 2 (Emulated GPU) has compute capability 7.0, and Lockstep needs 7.5"),
    ],
)
def test_the_probe_says_why_there_is_no_gpu(variables, reason):
    assert probe(**variables) == {"devices": [], "error": reason}


def test_the_real_worker_starts_without_a_gpu():
    report = probe(BUILD / "lockstep-worker-cuda", CUDA_VISIBLE_DEVICES="")
    assert not report["devices"] and report["error"]


def test_nvml_tells_which_gpus_are_busy(tmp_path):
    """A desktop, a small process, and a large one that a container hides. Free bytes come from NVML, not a context."""
    variables = nvml(tmp_path / "nvml", (0, GIB), (1, GIB), (0, 9 * GIB))
    report = probe(**variables)
    assert (column(report, "busy"), column(report, "free_bytes")) == ([False, True, True], [79 * GIB] * 2 + [71 * GIB])
    assert column(probe(**variables, CUDA_VISIBLE_DEVICES="1,0"), "busy") == [True, False]
    assert column(probe(**variables, LOCKSTEP_SHARE_GPUS="1"), "busy") == [False] * 3


@pytest.mark.parametrize(("taken", "busy"), [(GIB, False), (2 * GIB, True)])
def test_without_nvml_memory_tells(taken, busy):
    report = probe(EMULATED_FAULT=f"memory_taken:{taken}", EMULATED_FAULT_GPU="1")
    assert (column(report, "busy"), column(report, "free_bytes")[1]) == ([False, busy, False], 8 * GIB - taken)


def test_asking_for_gpus_that_do_not_exist_is_refused(launch):
    machine = launch(**emulated_machine(4, CUDA_VISIBLE_DEVICES="3,1"))
    for fields, param in ({"workers": 3}, "workers"), ({"devices": [0, 2]}, "devices"):
        assert machine.expect(422, "POST", "/v1/jobs", gpu_spec(machine, **fields))["error"]["param"] == param


def test_devices_picks_among_the_visible_gpus(launch):
    """GPU 1 is broken, and a job names it by its place in CUDA_VISIBLE_DEVICES."""
    broken = {"EMULATED_FAULT": "illegal_address:0", "EMULATED_FAULT_GPU": 1}
    machine = launch(**emulated_machine(4, CUDA_VISIBLE_DEVICES="1,3", **broken))
    bad, good = (machine.submit(**gpu_spec(machine, args=ONE_STEP, devices=[index])) for index in (0, 1))
    assert good.wait()["execution"]["workers"] == 1
    assert bad.failure()["code"] == "device_failed"


def test_a_job_waits_for_a_busy_gpu_while_a_smaller_one_runs(launch, tmp_path):
    machine = launch(**emulated_machine(2, **nvml(tmp_path / "nvml", (1, GIB), (0, 0))))
    large = machine.submit(**gpu_spec(machine, args=ONE_STEP))
    large.when(lambda job: "in use by another program" in (job["queue_reason"] or ""), "the reason for waiting")
    machine.submit(**gpu_spec(machine, args=ONE_STEP, workers=1)).wait()
    assert large.show()["state"] == "queued"
    nvml(tmp_path / "nvml", (0, 0), (0, 0))
    assert large.wait()["execution"]["workers"] == 2
