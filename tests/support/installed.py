"""Checks of an installed tree."""

import os
import subprocess
from pathlib import Path

from support.api import ENDLESS, lockstep
from support.tiny import tiny_spec


def make(folder, *words):
    """Not as a part of the make that may be running the tests."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    subprocess.run(["make", "-C", folder, *words], env=env, check=True)


def assert_stands_alone(prefix, launch):
    program = prefix / "bin/lockstep"
    service = launch(program=program)
    assert service.request("GET", "/vendor/chart.js").status == 200
    endless = service.submit(**tiny_spec(service, args=ENDLESS))
    assert Path(f"/proc/{endless.pids_at(1)[0]}/exe").resolve().parent == prefix / "libexec/lockstep"
    endless.post("cancel")
    service.write("spec.json", [tiny_spec(service, args={"max_steps": 3}, workers=2)])
    assert "succeeded at step 3/3" in lockstep(service, "submit", "spec.json", "--follow", program=program).stdout
