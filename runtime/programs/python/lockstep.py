"""Reports from a training script to the Lockstep job that runs it. Outside a job, every call does nothing.

    import lockstep
    lockstep.report(step=step, loss=loss, examples=len(batch))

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
    from collections.abc import Callable, Mapping, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType, TracebackType
    from typing import Any

__all__ = ["attach", "report"]

_IGNORED_LABEL = -100
# For phases that may rightly be silent for long: compiling, computing metrics, saving.
_LONG_PATIENCE_SECONDS = 1800
_ENDLESS_PATIENCE_SECONDS = 1e9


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
    if not any(isinstance(callback, _Reporter) for callback in trainer.callback_handler.callbacks):
        from transformers import TrainerCallback

        trainer.add_callback(type("LockstepCallback", (_Reporter, TrainerCallback), {})(trainer))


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


def _count(inputs: Mapping[str, Any], shifts_labels: bool) -> dict[str, Any]:
    """What one micro-batch holds, less its padding. A count that the batch does not show is left out."""
    tensors = {name: value for name, value in inputs.items() if getattr(value, "ndim", 0)}
    ids, mask, labels, positions = map(tensors.get, ("input_ids", "attention_mask", "labels", "position_ids"))
    counts: dict[str, Any] = {}
    if mask is None and positions is not None and positions.ndim == 2 and len(positions) == 1 and ids is not None:
        counts["examples"] = (positions == 0).sum().clamp(min=1) * len(ids)  # rows joined end to end
    elif tensors:
        counts["examples"] = len(next(rows for rows in (ids, labels, *tensors.values()) if rows is not None))
    if ids is not None:
        counts["tokens"] = (mask != 0).sum() if mask is not None and mask.shape == ids.shape else ids.numel()
    if labels is not None and labels.ndim == 2 and not labels.is_floating_point():
        counts["target_tokens"] = (labels[:, int(shifts_labels) :] != _IGNORED_LABEL).sum()
    return counts


def _length(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None


class _Reporter:
    """Callbacks see no batches, so this also wraps some of the trainer's methods. It joins no collective."""

    last_step = 0  # of any trainer in this process: steps keep rising when training starts over

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.offset = 0
        self.step: dict[str, Any] = {}
        self.phase: dict[str, Any] = {"phase": "running", "patience_seconds": _ENDLESS_PATIENCE_SECONDS}
        model = trainer.model
        generates = getattr(model, "can_generate", lambda: False)()
        self.shifts_labels = generates and not getattr(getattr(model, "config", None), "is_encoder_decoder", False)
        self.wrap(trainer, "training_step", self.count_micro_batch)
        self.wrap(trainer.accelerator, "clip_grad_norm_", self.note_grad_norm)
        for method, phase in ("evaluate", "evaluating"), ("predict", "predicting"), ("_save_checkpoint", "saving"):
            self.wrap(trainer, method, functools.partial(self.run_phase, phase))

    @staticmethod
    def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        if method := getattr(owner, name, None):
            setattr(owner, name, functools.update_wrapper(functools.partial(wrapper, method), method))

    def enter(self, phase: str, patience_seconds: float | None = None) -> None:
        self.phase = {"phase": phase, "patience_seconds": patience_seconds}
        report("phase", **self.phase)

    def run_phase(self, phase: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        before = self.phase
        self.enter(phase, _LONG_PATIENCE_SECONDS)
        result = method(*args, **kwargs)
        self.enter(**before)
        return result

    def count_micro_batch(self, method: Callable[..., Any], model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        counts = _count(inputs, self.shifts_labels) if hasattr(inputs, "items") else {}  # before labels are popped
        loss = method(model, inputs, *args, **kwargs)
        for name, amount in {**counts, "loss": loss}.items():
            self.step[name] = self.step.get(name, 0) + amount
        return loss

    def note_grad_norm(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.step["grad_norm"] = norm = method(*args, **kwargs)
        return norm

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.offset = max(0, _Reporter.last_step - state.global_step)
        micro_batch = getattr(self.trainer, "_train_batch_size", args.train_batch_size)  # the one that auto-find cut
        if state.is_world_process_zero:
            report(
                "plan",
                num_examples=_length(self.trainer.train_dataset),
                total_steps=self.offset + state.max_steps,
                effective_batch_size=micro_batch * args.gradient_accumulation_steps * args.world_size,
                micro_batch_size=micro_batch,
                gradient_accumulation_steps=args.gradient_accumulation_steps,
                precision="bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
            )
        if args.world_size == 1 and os.environ.get("RANK") == "1":
            report("notice", message="Each rank's Trainer trains a model of its own. On the CPU, set use_cpu=True.")
        self.enter("training", _LONG_PATIENCE_SECONDS)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.enter("training", _LONG_PATIENCE_SECONDS)

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        groups = getattr(optimizer, "param_groups", None)
        self.step = {"learning_rate": groups[0].get("lr")} if groups else {}

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        report("alive")

    on_prediction_step = on_substep_end

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        _Reporter.last_step = self.offset + state.global_step
        reporters = args.world_size if args.world_size > 1 else None  # other ranks may have trainers of their own
        report(step=_Reporter.last_step, epoch=state.epoch, reporters=reporters, **self.step)
        if self.phase["patience_seconds"]:
            self.enter("training")

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any) -> None:
        if state.is_world_process_zero and metrics:
            loss, accuracy = metrics.get("eval_loss"), metrics.get("eval_accuracy")
            report("evaluation", step=self.offset + state.global_step, loss=loss, accuracy=accuracy, metrics=metrics)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            report("notice", message=f"The script saved step {state.global_step} in {args.output_dir}.")

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.enter("training", _LONG_PATIENCE_SECONDS)  # the best model may be loaded next

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.enter("running", _ENDLESS_PATIENCE_SECONDS)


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
