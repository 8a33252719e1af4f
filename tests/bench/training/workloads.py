"""The models, data and settings that both trainers get."""

import json
import math
import random
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

LEARNING_RATE = 1e-5


@dataclass(frozen=True)
class Model:
    """Only the shape matters to speed, so the weights are random."""

    name: str
    config: Json
    layers: int
    width: int
    layer_weights: int  # in one layer's matrices


GPT2 = Model(
    "gpt2-124m",
    {"model_type": "gpt2", "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0, "vocab_size": 50257},
    layers=12,
    width=768,
    layer_weights=12 * 768 * 768,
)
SMOLLM2 = Model(
    "smollm2-135m",
    {
        "model_type": "llama",
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    },
    layers=30,
    width=576,
    layer_weights=576 * (2 * 576 + 2 * 192 + 3 * 1536),
)


def log_normal_lengths(count: int, median: int, sigma: float) -> list[int]:
    """Evenly spaced quantiles, shuffled, so that a few rows have the spread of many."""
    normal = statistics.NormalDist(math.log(median), sigma)
    lengths = [round(math.exp(normal.inv_cdf((i + 0.5) / count))) for i in range(count)]
    random.Random(0).shuffle(lengths)
    return lengths


@dataclass(frozen=True)
class Workload:
    """`lengths` is one turn's examples. The data repeats them, so that every turn does the same work."""

    model: Model
    lengths: list[int] = field(default_factory=lambda: [128] * 8)
    batch: int = 4
    lora_rank: int | None = None
    masks_first_half: bool = False
    repeats: int = 250

    @property
    def steps(self) -> int:
        return len(self.lengths) // self.batch

    @property
    def tokens(self) -> int:
        return sum(self.lengths)

    def masked(self, length: int) -> int:
        return length // 2 if self.masks_first_half else 0

    @property
    def operations(self) -> float:
        """The floating-point operations that a turn cannot do without: no padding, masked scores or unused logits."""
        model, passes = self.model, 2 if self.lora_rank else 3
        targets = sum(length - max(1, self.masked(length)) for length in self.lengths)
        weights = self.tokens * model.layers * model.layer_weights + targets * model.width * model.config["vocab_size"]
        attention = 3 * model.layers * model.width * sum(length * (length + 1) for length in self.lengths)
        return 2.0 * float(passes * weights + attention)

    def write_rows(self, path: Path) -> None:
        generator = random.Random(0)
        with path.open("w") as file:
            for length in self.lengths * self.repeats:
                ids = generator.choices(range(self.model.config["vocab_size"]), k=length)
                labels = [-100] * self.masked(length) + ids[self.masked(length) :]
                print(json.dumps({"input_ids": ids, "labels": labels}), file=file)
