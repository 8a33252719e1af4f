"""Has a Transformers Trainer report. Callbacks see no batches, so this also wraps some of the trainer's methods.

It joins no collective, and changes nothing that the program computes.
"""

from __future__ import annotations

import functools
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from _lockstep_batches import ExampleCounter, TokenCounter, tensors_of, whole
from lockstep import report
from transformers import Trainer, TrainerCallback

COUNTS = ("examples", "tokens", "target_tokens")
# Trainer logs these too, for several steps at once. A step's report has its own.
STEP_MEMBERS = {"step", "epoch", "loss", "grad_norm", "learning_rate"}
# One more than the server keeps, so that it warns. Thousands would make the step's line too long.
MAX_METRICS = 65
# For phases that may rightly be silent for long: compiling, computing metrics, saving.
LONG_PATIENCE_SECONDS = 1800
ENDLESS_PATIENCE_SECONDS = 1e9


def attach(trainer: Any) -> None:
    if not any(isinstance(callback, LockstepCallback) for callback in trainer.callback_handler.callbacks):
        trainer.add_callback(LockstepCallback(trainer))


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    if method := getattr(owner, name, None):
        setattr(owner, name, functools.update_wrapper(functools.partial(wrapper, method), method))


def overrides(trainer: Any, method: str) -> bool:
    return getattr(type(trainer), method, None) is not getattr(Trainer, method, None)


def length_of(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None


def is_number(value: Any) -> bool:
    return value.numel() == 1 if torch.is_tensor(value) else isinstance(value, numbers.Real)


def tensors_in(value: Any) -> Iterator[Any]:
    if torch.is_tensor(value):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def will_log(args: Any, state: Any, control: Any) -> bool:
    """Whether Trainer logs the step that has just ended."""
    ends_epoch = control.should_training_stop or state.epoch % 1 == 0
    return bool(control.should_log or (args.logging_strategy == "epoch" and ends_epoch))


class LockstepCallback(TrainerCallback):  # type: ignore[misc]
    last_step = 0  # of any trainer in this process: steps keep rising when training starts over

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.offset = 0
        self.step: dict[str, Any] = {}
        self.ended_step: dict[str, Any] = {}  # its report, while that waits for what Trainer logs of it
        self.logged: dict[str, Any] = {}
        self.phase: dict[str, Any] = {"phase": "running", "patience_seconds": ENDLESS_PATIENCE_SECONDS}
        self.examples, self.tokens = ExampleCounter(), TokenCounter(trainer)
        self.fetches_ahead = self.ranks_share_batches = False  # with either, a batch is not what this rank adds
        if hasattr(Trainer, "get_batch_samples"):
            wrap(trainer, "get_batch_samples", self.examples.fetch)
        elif not overrides(trainer, "_inner_training_loop"):
            # Before 4.46 the loop takes each batch straight to training_step, and lends its loader only to callbacks.
            wrap(trainer, "_inner_training_loop", functools.partial(self.examples.run_marking, True))
            wrap(trainer.callback_handler, "call_event", functools.partial(self.examples.run_marking, False))
        wrap(trainer, "training_step", self.count_micro_batch)
        wrap(trainer.accelerator, "clip_grad_norm_", self.note_grad_norm)
        wrap(trainer.accelerator, "gather", self.announce_gather)
        for method, phase in ("evaluate", "evaluating"), ("predict", "predicting"), ("_save_checkpoint", "saving"):
            wrap(trainer, method, functools.partial(self.run_phase, phase))

    def micro_batch_size(self) -> int:
        """As auto_find_batch_size has cut it."""
        return int(getattr(self.trainer, "_train_batch_size", self.trainer.args.train_batch_size))

    def enter(self, phase: str, patience_seconds: float | None = None) -> None:
        self.phase = {"phase": phase, "patience_seconds": patience_seconds}
        report("phase", **self.phase)

    def send_step(self) -> None:
        if self.ended_step:
            report(**self.ended_step, metrics=self.logged or None)
            self.ended_step, self.logged = {}, {}

    def run_phase(self, phase: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        before = self.phase
        self.enter(phase, LONG_PATIENCE_SECONDS)
        result = method(*args, **kwargs)
        self.enter(**before)
        return result

    def watch_loader(self, loader: Any) -> None:
        base = getattr(loader, "base_dataloader", loader)
        if isinstance(base, torch.utils.data.DataLoader) and base.batch_sampler is not None:
            # Trainers that generate fetch several micro-batches as one, again and again, and compute a part each time.
            is_larger = (getattr(base.batch_sampler, "batch_size", None) or 0) > self.micro_batch_size()
            self.fetches_ahead = is_larger and overrides(self.trainer, "_prepare_inputs")
            self.examples.watch(base)

    def count_micro_batch(self, method: Callable[..., Any], model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        counts = {"examples": self.examples.take(inputs), **self.tokens.count(inputs)}  # before labels are popped
        ids = tensors_of(inputs).get("input_ids")
        loss = method(model, inputs, *args, **kwargs)
        if tensors_of(inputs).get("input_ids", ids) is not ids:  # it trained on text that it generated instead
            counts.update(tokens=None, target_tokens=None)
        if self.fetches_ahead or self.ranks_share_batches:
            counts = dict.fromkeys(COUNTS)
        for name, amount in {**counts, "loss": loss}.items():
            earlier = self.step.get(name, 0)
            self.step[name] = None if earlier is None or amount is None else earlier + amount
        return loss

    def note_grad_norm(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.step["grad_norm"] = norm = method(*args, **kwargs)
        return norm

    def announce_gather(self, method: Callable[..., Any], tensor: Any) -> Any:
        """Trainer pads an evaluation's outputs in their second dimension only, and gathers them unchecked."""
        ranks = self.trainer.args.world_size
        if ranks > 1 and self.phase["phase"] in ("evaluating", "predicting"):
            for part in tensors_in(tensor):
                description = f"a gather of {part.dtype} with shape {list(part.shape) or [1]}"
                report("collective", description=description, reporters=ranks)
        return method(tensor)

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        trainer = self.trainer
        self.watch_loader(train_dataloader)
        self.offset = max(0, LockstepCallback.last_step - state.global_step)
        self.step, self.ended_step, self.logged = {}, {}, {}
        self.tokens = TokenCounter(trainer)  # the model or the collator may have been replaced
        all_ranks = self.micro_batch_size() * args.gradient_accumulation_steps * args.world_size
        batch = getattr(trainer, "get_total_train_batch_size", lambda _: all_ranks)(args)
        self.ranks_share_batches = batch != all_ranks  # tensor, context or sequence parallelism
        parts = args.world_size if getattr(trainer.accelerator, "split_batches", False) else 1
        if state.is_world_process_zero:
            report(
                "plan",
                num_examples=length_of(trainer.train_dataset),
                total_steps=self.offset + state.max_steps,
                effective_batch_size=batch // parts,
                micro_batch_size=self.micro_batch_size() // parts,
                gradient_accumulation_steps=args.gradient_accumulation_steps,
                precision="bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
            )
        if args.world_size == 1 and os.environ.get("RANK") == "1":
            report("notice", message="Each rank's Trainer trains a model of its own. On the CPU, set use_cpu=True.")
        self.enter("training", LONG_PATIENCE_SECONDS)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.send_step()
        self.enter("training", LONG_PATIENCE_SECONDS)

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        self.send_step()
        if groups := getattr(optimizer, "param_groups", None):
            self.step["learning_rate"] = groups[0].get("lr")

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        report("alive")

    on_prediction_step = on_substep_end

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        LockstepCallback.last_step = self.offset + state.global_step
        if self.step.get("examples") is not None:
            self.step["examples"] = whole(self.step["examples"])
        self.ended_step = {
            **self.step,
            **{name: "unknown" for name in COUNTS if self.step.get(name) is None},
            "step": LockstepCallback.last_step,
            "epoch": state.epoch,
            "reporters": args.world_size if args.world_size > 1 else None,  # other ranks may have trainers of their own
        }
        self.step = {}  # not as the next begins: before 4.46, a step that spans two epochs begins twice
        if not (state.is_world_process_zero and will_log(args, state, control)):
            self.send_step()
        if self.phase["patience_seconds"]:
            self.enter("training")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero or self.phase["phase"] != "training":
            return
        for name, value in (logs or {}).items():
            if (
                name not in STEP_MEMBERS
                and is_number(value)
                and (name in self.logged or len(self.logged) < MAX_METRICS)
            ):
                self.logged[name] = value
        self.send_step()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any) -> None:
        if state.is_world_process_zero and metrics:
            loss, accuracy = metrics.get("eval_loss"), metrics.get("eval_accuracy")
            report("evaluation", step=self.offset + state.global_step, loss=loss, accuracy=accuracy, metrics=metrics)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            report("notice", message=f"The script saved step {state.global_step} in {args.output_dir}.")

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.enter("training", LONG_PATIENCE_SECONDS)  # the best model may be loaded next

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.send_step()
        self.enter("running", ENDLESS_PATIENCE_SECONDS)
