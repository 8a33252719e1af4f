"""What a Trainer's micro-batches hold. A count is a number or a tensor of one, or None where it cannot be known."""

from __future__ import annotations

import copy
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

IGNORED_LABEL = -100
SHARES = "lockstep_example_shares"
# Beside `input_ids`, these hold nothing new: a decoder's input is its labels, and KTO's baseline other rows' answers.
DERIVED_IDS = {"decoder_input_ids", "KL_input_ids"}


class MarkingCollator:
    """Adds to a batch how many of the dataset's rows it was made of, which its tensors do not show.

    The mark travels in the batch, since loaders prefetch, skip, and collate in other processes. It is each tensor
    row's share of the examples, so it stays right when Accelerate joins batches and deals their rows out to ranks.
    """

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self.collate = collate
        self.marks = False

    def __call__(self, rows: Any) -> Any:
        examples = len(rows) if self.marks and isinstance(rows, list) else 0
        batch = self.collate(rows)
        if not examples or not (type(batch) in (dict, OrderedDict, defaultdict) or isinstance(batch, UserDict)):
            return batch
        height = next((len(tensor) for tensor in tensors_of(batch).values() if len(tensor)), 1)
        batch = copy.copy(batch)  # it may be the dataset's own
        batch[SHARES] = torch.full((height,), examples / height, dtype=torch.float32)
        return batch


class ExampleCounter:
    """Marks only the batches that Trainer's loop fetches, and unmarks them as it does, so no program sees a mark."""

    def __init__(self) -> None:
        self.collator = MarkingCollator(list)  # until a loader is watched
        self.fetched: list[tuple[Any, Any]] = []  # this step's batches, with their shares

    def watch(self, loader: Any) -> None:
        if not isinstance(loader.collate_fn, MarkingCollator):
            loader.collate_fn = MarkingCollator(loader.collate_fn)
        self.collator = loader.collate_fn

    def run_marking(self, marks: bool, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        before, self.collator.marks = self.collator.marks, marks
        try:
            return method(*args, **kwargs)
        finally:
            self.collator.marks = before

    def fetch(self, method: Callable[..., Any], epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        """Wraps Trainer.get_batch_samples."""
        self.fetched = []
        return self.run_marking(True, method, map(self.unmark, epoch_iterator), *args, **kwargs)

    def unmark(self, batch: Any) -> Any:
        if isinstance(batch, (dict, UserDict)) and SHARES in batch:
            self.fetched.append((batch, batch.pop(SHARES)))
        return batch

    def take(self, batch: Any) -> Any:
        """A sum of shares: see `whole`. The batch loses its mark, if it was not fetched through `fetch`."""
        self.unmark(batch)
        shares = [shares for fetched, shares in self.fetched if fetched is batch]
        self.fetched = [pair for pair in self.fetched if pair[0] is not batch]
        return shares[0].sum() if shares else None


def whole(shares: Any) -> int | None:
    """None if the rows of one example went to different ranks."""
    total = float(shares)
    return round(total) if abs(total - round(total)) < 0.01 else None


def tensors_of(batch: Any) -> dict[str, Any]:
    members = batch.items() if isinstance(batch, Mapping) else ()
    return {str(name): value for name, value in members if torch.is_tensor(value) and value.ndim}


class TokenCounter:
    def __init__(self, trainer: Any) -> None:
        model = trainer.model
        config = getattr(model, "config", None)
        self.has_decoder = bool(getattr(config, "is_encoder_decoder", False))
        # Whether labels are the inputs, to be predicted one place later. Only Transformers' models tell.
        self.shifts = (model.can_generate() and not self.has_decoder) if hasattr(model, "can_generate") else None
        processor = getattr(trainer, "processing_class", None)
        tokenizers = (getattr(owner, "tokenizer", owner) for owner in (trainer.data_collator, processor, config))
        pads = (getattr(tokenizer, "pad_token_id", None) for tokenizer in tokenizers)
        self.pad = next((pad for pad in pads if isinstance(pad, int)), None)

    def count(self, batch: Any) -> dict[str, Any]:
        tensors = tensors_of(batch)
        others = {name for name in tensors if "input_ids" in name} - {"input_ids", *DERIVED_IDS}
        if others:  # which of them are computed, and how, is up to the trainer
            return {"tokens": None, "target_tokens": None}
        return {"tokens": self.count_tokens(tensors), "target_tokens": self.count_targets(tensors)}

    def count_tokens(self, tensors: Mapping[str, Any]) -> Any:
        ids = tensors.get("input_ids")
        if ids is None or ids.is_floating_point() or not ids.numel():
            return None
        mask, labels, positions = (like(ids, tensors, name) for name in ("attention_mask", "labels", "position_ids"))
        if mask is not None:
            return (mask != 0).sum()
        if self.pad is None:
            return ids.numel()
        # A row that ends in pads may be padded, or end with an EOS of the same id. Padding starts its positions anew.
        blank = ids == self.pad if labels is None else (ids == self.pad) & (labels == IGNORED_LABEL)
        tail = blank.flip(-1).cumprod(-1).flip(-1).bool()
        starts = tail & (tail.cumsum(-1) == 1)
        certain = not tail.any() or (positions is not None and not positions[starts].any())
        return (~tail).sum() if certain else None

    def count_targets(self, tensors: Mapping[str, Any]) -> Any:
        ids, labels = tensors.get("input_ids"), tensors.get("labels")
        if self.has_decoder and labels is not None and labels.ndim == 2 and not labels.is_floating_point():
            return (labels != IGNORED_LABEL).sum()
        if ids is None or ids.ndim != 2 or ids.is_floating_point():
            return None
        if (shifted := like(ids, tensors, "shift_labels")) is not None:
            return (shifted != IGNORED_LABEL).sum()
        if labels is None:  # TRL's preference trainers
            answers = like(ids, tensors, "completion_mask")
            return None if answers is None else (answers[:, 1:] != 0).sum()
        if labels.shape != ids.shape or labels.is_floating_point():
            return None
        targets = labels != IGNORED_LABEL
        if self.shifts is None and targets[:, :1].any():
            return None
        return targets[:, 1:].sum() if self.shifts else targets.sum()


def like(ids: Any, tensors: Mapping[str, Any], name: str) -> Any:
    """The tensor of that name, if it has a value for each token."""
    tensor = tensors.get(name)
    return tensor if tensor is not None and tensor.shape == ids.shape else None
