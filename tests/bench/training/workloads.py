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
    width: int
    token_products: int  # the multiply-adds for a token in all layers: their matrices, and any recurrence
    attention: list[tuple[int, int]]  # each such layer's width of queries, and its window or 0
    lora_targets: list[str] | None = None  # where PEFT has no default


GPT2 = Model(
    "gpt2-124m",
    {"model_type": "gpt2", "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0, "vocab_size": 50257},
    width=768,
    token_products=12 * 12 * 768 * 768,
    attention=12 * [(768, 0)],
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
    width=576,
    token_products=30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536),
    attention=30 * [(576, 0)],
)
QWEN3_5 = Model(
    "qwen3.5-0.8b",
    {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
        "tie_word_embeddings": True,
    },
    width=1024,
    token_products=1024 * (24 * 3 * 3584 + 6 * (3 * 2048 + 2 * 512) + 18 * (5 * 2048 + 32)) + 18 * 3 * 2048 * 128,
    attention=6 * [(2048, 0)],
    lora_targets=["q_proj", "v_proj", "in_proj_qkv"],
)
GEMMA3 = Model(
    "gemma3-270m",
    {
        "model_type": "gemma3_text",
        "vocab_size": 262144,
        "hidden_size": 640,
        "intermediate_size": 2048,
        "num_hidden_layers": 18,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "sliding_window": 512,
    },
    width=640,
    token_products=18 * 640 * (2 * 1024 + 2 * 256 + 3 * 2048),
    attention=15 * [(1024, 512)] + 3 * [(1024, 0)],
)


def visible_pairs(length: int, window: int) -> int:
    return sum(min(position + 1, window or length) for position in range(length))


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
        weights = self.tokens * model.token_products + targets * model.width * model.config["vocab_size"]
        attention = 6 * sum(
            width * visible_pairs(length, window) for width, window in model.attention for length in self.lengths
        )
        return 2.0 * float(passes * weights + attention)

    def write_rows(self, path: Path) -> None:
        generator = random.Random(0)
        with path.open("w") as file:
            for length in self.lengths * self.repeats:
                ids = generator.choices(range(self.model.config["vocab_size"]), k=length)
                labels = [-100] * self.masked(length) + ids[self.masked(length) :]
                print(json.dumps({"input_ids": ids, "labels": labels}), file=file)
