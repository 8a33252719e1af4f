"""What `make` asks of apt, on a machine whose package manager the test plays."""

import os
import subprocess

import pytest

from support.scripts import write_script
from support.service import ROOT

VIRTUAL = "chromium-driver"  # as on Ubuntu


class Machine:
    """Begins with no package, and so with no compiler."""

    def __init__(self, folder):
        self.folder, self.installed, self.apt_log = folder, folder / "installed", folder / "apt.log"
        self.installed.mkdir()
        compiler = write_script(folder / "gcc", '[ "$1" = -dumpmachine ] && echo x86_64-linux-gnu || echo "$@"')
        write_script(folder / "sudo", 'exec "$@"')
        write_script(folder / "dpkg-query", f'[ -e "{self.installed}/$4" ] && echo installed')
        write_script(
            folder / "apt-get",
            f"""echo "$@" >>{self.apt_log}
            for word; do
                [ "$word" = {VIRTUAL} ] || touch "{self.installed}/$word"
                [ "$word" != gcc ] || cp {compiler} {folder}/cc
            done""",
        )

    def make(self, *words):
        env = {"PATH": f"{self.folder}:{os.environ['PATH']}"}
        places = [f"CC={self.folder}/cc", f"BUILD={self.folder}/build", "NVCC="]
        return subprocess.run(["make", "-C", ROOT, *places, *words], env=env, capture_output=True, text=True)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_the_make_that_installs_the_compiler_gives_it_the_processors_flags(machine):
    made = machine.make(machine.folder / "build/obj/runtime/device/cpu/avx2.o")
    assert (made.returncode, made.stderr) == (0, "")
    assert "-mavx2" in made.stdout


@pytest.mark.parametrize("release", ["jammy", "noble"])
def test_on_ubuntu_only_the_first_make_calls_apt(machine, release):
    assert machine.make("test-packages", f"UBUNTU_RELEASE={release}").returncode == 0
    machine.apt_log.unlink()
    assert machine.make("test-packages", f"UBUNTU_RELEASE={release}").returncode == 0
    assert not machine.apt_log.exists()


def test_a_package_that_apt_leaves_missing_is_named(machine):
    made = machine.make("test-packages", "UBUNTU_RELEASE=")
    assert made.returncode != 0
    assert f"no real package named: {VIRTUAL}\n" in made.stderr


@pytest.mark.parametrize(("release", "skipped"), [("", False), ("noble", True)])
def test_the_dashboards_tests_are_left_out_only_on_ubuntu_and_with_a_reason(machine, release, skipped):
    made = machine.make("test-e2e", "--old-file=test-programs", "PYTHON=echo", f"UBUNTU_RELEASE={release}")
    assert made.returncode == 0
    assert ("tests/browser" not in made.stdout) == skipped
    assert ("Ubuntu has only as a snap" in made.stdout) == skipped
