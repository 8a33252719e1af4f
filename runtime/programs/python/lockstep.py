"""Reports from a training script to the Lockstep job that runs it. Outside a job, every call does nothing.

    import lockstep
    lockstep.report(step=step, loss=loss, examples=len(batch), accuracy=accuracy)

A Transformers Trainer reports by itself, unless LOCKSTEP_TRAINER_HOOK is 0. docs/commands.md has the protocol.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import json
import math
import os
import signal
import sys
import time
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # importing `typing` would slow the start of every Python process in a job
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType, TracebackType
    from typing import Any

__all__ = ["attach", "report"]


def report(type: str = "step", **fields: object) -> None:
    """Sends one report. Counts are this rank's own, for this step alone. One-element tensors are taken as numbers."""
    path = os.environ.get("LOCKSTEP_REPORT")
    if not path:
        return
    line = json.dumps(_plain({"type": type, **fields})) + "\n"
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as pipe:
        pipe.write(line.encode())


def attach(trainer: Any) -> None:
    """Has a Transformers Trainer report. Needed only where the hook is turned off."""
    if os.environ.get("LOCKSTEP_REPORT"):
        import _lockstep_trainer

        _lockstep_trainer.attach(trainer)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "numel") and value.numel() == 1:
        return _plain(value.item())  # FSDP's gradient norm is a DTensor, which refuses `tolist`
    if hasattr(value, "tolist"):
        plain = value.tolist()
        return _plain(plain[0] if isinstance(plain, list) and len(plain) == 1 else plain)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers, and null would mean "not reported"
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def _hook_trainer(module: ModuleType) -> None:
    initialize = module.Trainer.__init__

    @functools.wraps(initialize)
    def initialize_and_attach(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        attach(self)

    module.Trainer.__init__ = initialize_and_attach


class _ImportWatcher:
    """Hooks Trainer if the script imports it, and shows that a long run of imports is no stall."""

    def __init__(self) -> None:
        self.reported_at = time.monotonic()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if time.monotonic() - self.reported_at > 0.25:
            self.reported_at = time.monotonic()
            report("alive")
        if name != "transformers.trainer" or os.environ.get("LOCKSTEP_TRAINER_HOOK") == "0":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                _hook_trainer(module)

            loader.exec_module = execute_and_hook
        return spec


def _enter_job() -> None:
    """Called by sitecustomize, in every Python process of a job."""
    with contextlib.suppress(OSError, KeyError):
        stacks = os.open(os.environ["LOCKSTEP_STACKS"], os.O_WRONLY | os.O_APPEND)
        faulthandler.register(signal.SIGURG, stacks, all_threads=False)
    print_exception = sys.excepthook

    def report_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        report("error", message=f"{kind.__name__}: {error}"[:300])
        print_exception(kind, error, trace)

    sys.excepthook = report_exception
    sys.meta_path.insert(0, _ImportWatcher())
