"""Runs as Python starts in a command job, since Lockstep puts this folder first on PYTHONPATH."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _run_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name, and the installation may have one too."""
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if os.path.abspath(folder) != here])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if "LOCKSTEP_REPORT" in os.environ:
    import lockstep

    lockstep._enter_job()
_run_hidden_sitecustomize()
