import json
import os
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.service import Service


@dataclass
class Machine:
    programs: Path
    emulated: bool
    gpus: list
    findings: list = field(default_factory=list)


MACHINE = pytest.StashKey[Machine]()


def pytest_addoption(parser):
    parser.addoption("--programs", type=Path, required=True, help="the folder of lockstep and its workers")
    parser.addoption("--emulated", action="store_true", help="rehearse with tiny shapes, and Trainer on the CPU")


def pytest_sessionstart(session):
    programs = session.config.getoption("programs").resolve()
    probe = json.loads(subprocess.check_output([programs / "lockstep-worker-cuda", "--probe"]))
    if not probe["devices"]:
        pytest.exit(f"There is no GPU to check: {probe['error']}", returncode=1)
    session.config.stash[MACHINE] = Machine(programs, session.config.getoption("emulated"), probe["devices"])


def pytest_terminal_summary(terminalreporter, config):
    machine = config.stash[MACHINE]
    terminalreporter.section("a rehearsal under emulation: no figure is a GPU's" if machine.emulated else "findings")
    for gpu in machine.gpus:
        terminalreporter.line(f"GPU {gpu['index']}: {gpu['name']}, compute capability {gpu['compute_capability']}")
    for finding in machine.findings:
        terminalreporter.line(finding)


@pytest.fixture(scope="session")
def machine(pytestconfig):
    return pytestconfig.stash[MACHINE]


@pytest.fixture(scope="session")
def server(machine, tmp_path_factory):
    """It waits for no other program to leave a GPU."""
    env = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES"), "LOCKSTEP_SHARE_GPUS": "1"}
    service = Service(tmp_path_factory.mktemp("server"), program=machine.programs / "lockstep", env=env)
    yield service
    service.stop(signal.SIGKILL)
