"""The models, data and settings that both trainers get."""

import json
import math
import random
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

Json = dict[str, Any]

LEARNING_RATE = 1e-5
CLASSES = 4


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
DISTILBERT = Model(
    "distilbert",
    {"model_type": "distilbert", "vocab_size": 30522, "num_labels": CLASSES},
    width=768,
    token_products=6 * 12 * 768 * 768,
    attention=6 * [(768, 0)],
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

    task: ClassVar[str] = "causal_lm"
    model: Model
    lengths: list[int] = field(default_factory=lambda: [128] * 8)
    batch: int = 4
    lora_rank: int | None = None
    masks_first_half: bool = False
    recomputes: bool = False
    repeats: int = 250

    @property
    def steps(self) -> int:
        return len(self.lengths) // self.batch

    @property
    def tokens(self) -> int:
        return sum(self.lengths)

    def masked(self, length: int) -> int:
        return length // 2 if self.masks_first_half else 0

    def forward_products(self, length: int) -> tuple[int, int]:
        """One sequence's multiply-adds with weights, and in attention."""
        model, targets = self.model, length - max(1, self.masked(length))
        weights = length * model.token_products + targets * model.width * model.config["vocab_size"]
        return weights, 2 * sum(width * visible_pairs(length, window) for width, window in model.attention)

    def example_products(self, length: int) -> int:
        weights, attention = self.forward_products(length)
        return (2 if self.lora_rank else 3) * weights + 3 * attention

    @property
    def operations(self) -> float:
        """The floating-point operations that a turn cannot do without: no padding, masked scores or unused logits."""
        return 2.0 * sum(map(self.example_products, self.lengths))

    def make_ids(self, generator: random.Random, length: int) -> list[int]:
        return generator.choices(range(self.model.config["vocab_size"]), k=length)

    def make_row(self, generator: random.Random, length: int) -> Json:
        ids = self.make_ids(generator, length)
        return {"input_ids": ids, "labels": [-100] * self.masked(length) + ids[self.masked(length) :]}

    def write_rows(self, path: Path) -> None:
        generator = random.Random(0)
        with path.open("w") as file:
            for length in self.lengths * self.repeats:
                print(json.dumps(self.make_row(generator, length)), file=file)


class Classification(Workload):
    task = "classification"

    def forward_products(self, length: int) -> tuple[int, int]:
        return length * self.model.token_products, 2 * sum(width * length**2 for width, _ in self.model.attention)

    def make_row(self, generator: random.Random, length: int) -> Json:
        return {"input_ids": self.make_ids(generator, length), "label": generator.randrange(CLASSES)}


class Preferences(Workload):
    """A length is the chosen sequence's, whose first half is the prompt. The rejected answer is a quarter shorter."""

    task = "dpo"

    def masked(self, length: int) -> int:
        return length // 2

    def rejected(self, length: int) -> int:
        return length - length // 8

    @property
    def tokens(self) -> int:
        return sum(length + self.rejected(length) for length in self.lengths)

    def example_products(self, length: int) -> int:
        """With the reference's forward pass."""
        own = super().example_products
        return sum(own(each) + sum(self.forward_products(each)) for each in (length, self.rejected(length)))

    def make_row(self, generator: random.Random, length: int) -> Json:
        prompt = self.masked(length)
        sizes = {"prompt_ids": prompt, "chosen_ids": length - prompt, "rejected_ids": self.rejected(length) - prompt}
        return {name: self.make_ids(generator, size) for name, size in sizes.items()}
