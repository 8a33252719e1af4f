"""A Lockstep whose children run under another program, such as one that measures or limits them."""

import shlex
import shutil
import sys

from support.scripts import write_script
from support.service import BUILD, eventually

# A small process of its own, since a child's peak starts from that of the process that made it.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "a") as file:
    print(usage.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def with_child_under(folder, child, words, build=BUILD):
    """Gives a `lockstep` that starts `words`, followed by the program `child`, in place of that program."""
    folder.mkdir(exist_ok=True)
    for name in {"lockstep", "lockstep-prepare", "lockstep-worker-cpu"} - {child}:
        shutil.copy(build / name, folder)
    write_script(folder / child, f'exec {shlex.join(map(str, [*words, build / child]))} "$@"')
    return folder / "lockstep"


class Meter:
    """Its `words` record the peak resident memory of the program that follows them."""

    def __init__(self, folder):
        self.file = folder / "peak"
        self.words = [sys.executable, "-S", "-c", MEASURE, self.file]

    def take(self, runs=1):
        """The largest in MiB, once the program has ended that many times."""
        eventually(lambda: self.file.exists() and self.file.read_text().count("\n") >= runs, "the peak memory")
        peaks = self.file.read_text().split()
        self.file.unlink()
        return max(map(int, peaks)) / 1024
