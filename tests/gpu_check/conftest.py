import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("gpu_check")

from gpu_check.machine import LOG_LINES, Machine, note, note_story, slower_paths  # noqa: E402
from support.service import FINAL_STATES, Job, Service  # noqa: E402

MACHINE = pytest.StashKey[Machine]()


def pytest_addoption(parser):
    parser.addoption("--programs", type=Path, required=True, help="the folder of lockstep and its workers")
    parser.addoption("--emulated", action="store_true", help="rehearse with tiny shapes, and Trainer on the CPU")


def pytest_configure(config):
    programs = config.getoption("programs").resolve()
    probe = json.loads(subprocess.check_output([programs / "lockstep-worker-cuda", "--probe"]))
    if not probe["devices"]:
        pytest.exit(f"There is no GPU to check: {probe['error']}", returncode=1)
    config.stash[MACHINE] = Machine(programs, config.getoption("emulated"), probe["devices"])


def pytest_report_header(config):
    machine = config.stash[MACHINE]
    lines = ["A rehearsal under emulation: no figure is a GPU's."] if machine.emulated else []
    for gpu in machine.gpus:
        memory = f"{gpu['free_bytes'] / 2**30:.0f} of {gpu['memory_bytes'] / 2**30:.0f} GiB free"
        lines.append(f"GPU {gpu['index']}: {gpu['name']}, compute capability {gpu['compute_capability']}, {memory}")
    return lines


def pytest_generate_tests(metafunc):
    if "family" in metafunc.fixturenames:
        families = subprocess.check_output([metafunc.config.stash[MACHINE].programs / "gpu-cases"], text=True)
        metafunc.parametrize("family", families.split())


def pytest_runtest_logreport(report):
    """At once, since the run may never reach its summary."""
    if not report.passed:
        print(f"\n{report.longreprtext}")


pytest_collectreport = pytest_runtest_logreport


@pytest.fixture(scope="session")
def machine(pytestconfig):
    return pytestconfig.stash[MACHINE]


@pytest.fixture(scope="session")
def service(machine, tmp_path_factory):
    """It waits for no other program to leave a GPU."""
    env = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES"), "LOCKSTEP_SHARE_GPUS": "1"}
    service = Service(tmp_path_factory.mktemp("server"), program=machine.programs / "lockstep", env=env)
    yield service
    service.stop(signal.SIGKILL)


@pytest.fixture
def server(service, request):
    """Judges slower paths last, so that they hide no comparison, and leaves the next test the GPU and the disk."""
    failures = request.session.testsfailed
    yield service
    jobs = [Job(service, job["id"]) for job in reversed(service.get("/v1/jobs")["data"])]
    slower = [message for job in jobs for message in slower_paths(job)]
    if request.session.testsfailed > failures:
        for job in jobs:
            note_story(job)
        for line in service.log.read_text().splitlines()[-LOG_LINES:]:
            note(f"server: {line}")
    for job in jobs:
        if job.show()["state"] not in FINAL_STATES:
            job.post("cancel")
            job.wait("cancelled")
        service.expect(200, "DELETE", job.path)
    assert not slower, "\n".join(slower)
