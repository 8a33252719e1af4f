"""The operation cases, each family in a process of its own: a fault ends its process's use of the GPU."""

import subprocess

from gpu_check.machine import note

SECONDS = 60


def run_cases(*command):
    """Notes all that the command prints, as it comes, but for the cases that pass."""
    passed, worst = [], 0.0
    limited = ["timeout", "--verbose", "--signal=KILL", str(SECONDS), *command]
    with subprocess.Popen(limited, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            if line.startswith("ok "):
                _, share, name = line.rstrip().split(maxsplit=2)
                passed.append(name)
                worst = max(worst, float(share))
            else:
                note(line.rstrip())
    note(f"{len(passed)} cases passed, using at most {worst:.0%} of an error bound")
    assert process.returncode == 0, f"the last case that passed: {passed[-1] if passed else 'none'}"
