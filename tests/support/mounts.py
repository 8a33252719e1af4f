"""Programs that see a mount which no other process does."""

import shlex
import subprocess

import pytest

from support.scripts import write_script

UNSHARE = ["unshare", "--map-root-user", "--mount"]


def with_private_mount(program, arguments, script):
    """Writes a `script` that runs `mount` with those arguments and then the program, or skips the test."""
    mount = ["mount", *map(str, arguments)]
    if subprocess.run([*UNSHARE, *mount], capture_output=True, check=False).returncode != 0:
        pytest.skip("this machine does not allow a private mount")
    inner = f'{shlex.join(mount)} && exec "$0" "$@"'
    return write_script(script, f'exec {shlex.join([*UNSHARE, "sh", "-c", inner, str(program)])} "$@"')
