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
class Products:
    """Multiply-adds of a forward pass."""

    weights: int
    attention: int = 0

    def __add__(self, other: "Products") -> "Products":
        return Products(self.weights + other.weights, self.attention + other.attention)


@dataclass(frozen=True)
class Model:
    """Only the shape matters to speed, so the weights are random."""

    name: str
    config: Json
    width: int
    token_products: int  # the multiply-adds for a token in all layers: their matrices, and any recurrence
    last_mlp_products: int  # of those, the ones that only a target needs
    attention: list[tuple[int, int]]  # each such layer's width of queries, and its window or 0
    lora_targets: list[str] | None = None  # where PEFT has no default

    def products(self, length: int, first: int = 0) -> Products:
        """For a sequence's positions from `first` on, were none of them a target."""
        pairs = sum(
            width * min(position + 1, window or length)
            for width, window in self.attention
            for position in range(first, length)
        )
        return Products((length - first) * (self.token_products - self.last_mlp_products), 2 * pairs)

    def target_products(self, targets: int, outputs: int) -> Products:
        return Products(targets * (self.last_mlp_products + self.width * outputs))


GPT2 = Model(
    "gpt2-124m",
    {"model_type": "gpt2", "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0, "vocab_size": 50257},
    width=768,
    token_products=12 * 12 * 768 * 768,
    last_mlp_products=8 * 768 * 768,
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
    last_mlp_products=3 * 576 * 1536,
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
    last_mlp_products=3 * 1024 * 3584,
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
    last_mlp_products=3 * 640 * 2048,
    attention=15 * [(1024, 512)] + 3 * [(1024, 0)],
)
DISTILBERT = Model(
    "distilbert",
    {"model_type": "distilbert", "vocab_size": 30522, "num_labels": CLASSES},
    width=768,
    token_products=6 * 12 * 768 * 768,
    last_mlp_products=8 * 768 * 768,
    attention=6 * [(768, 0)],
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

    task: ClassVar[str] = "causal_lm"
    model: Model
    lengths: list[int] = field(default_factory=lambda: [128] * 8)
    batch: int = 4
    lora_rank: int | None = None
    masks_first_half: bool = False
    trained: int | None = None  # or else only so many last tokens are targets
    shared: int = 0  # first tokens, which are the same in all rows and are no targets
    recomputes: bool = False
    precision: str = "fp32"  # or "bf16"
    repeats: int = 250

    @property
    def steps(self) -> int:
        return len(self.lengths) // self.batch

    @property
    def tokens(self) -> int:
        return sum(self.lengths)

    def masked(self, length: int) -> int:
        return length - self.trained if self.trained else length // 2 if self.masks_first_half else 0

    def forward_products(self, length: int) -> Products:
        """One sequence's, without the shared tokens."""
        model, targets = self.model, length - max(1, self.masked(length))
        return model.products(length, self.shared) + model.target_products(targets, model.config["vocab_size"])

    def with_backward(self, forward: Products) -> int:
        return (2 if self.lora_rank else 3) * forward.weights + 3 * forward.attention

    def example_products(self, length: int) -> int:
        return self.with_backward(self.forward_products(length))

    @property
    def operations(self) -> float:
        """The floating-point operations that a turn cannot do without.

        They leave out padding, masked scores, what no target needs, and a prefix after its first use in a step.
        """
        prefixes = self.steps * self.with_backward(self.model.products(self.shared))
        return 2.0 * (prefixes + sum(map(self.example_products, self.lengths)))

    def make_ids(self, generator: random.Random, length: int) -> list[int]:
        return generator.choices(range(self.model.config["vocab_size"]), k=length)

    def make_row(self, generator: random.Random, length: int) -> Json:
        ids = self.make_ids(random.Random(1), self.shared) + self.make_ids(generator, length - self.shared)
        return {"input_ids": ids, "labels": [-100] * self.masked(length) + ids[self.masked(length) :]}

    def write_rows(self, path: Path) -> None:
        generator = random.Random(0)
        with path.open("w") as file:
            for length in self.lengths * self.repeats:
                print(json.dumps(self.make_row(generator, length)), file=file)


class Classification(Workload):
    task = "classification"

    def forward_products(self, length: int) -> Products:
        both_ways = 2 * sum(width * length**2 for width, _ in self.model.attention)
        return Products(self.model.products(length).weights, both_ways) + self.model.target_products(1, CLASSES)

    def make_row(self, generator: random.Random, length: int) -> Json:
        return {"input_ids": self.make_ids(generator, length), "label": generator.randrange(CLASSES)}


class Preferences(Workload):
    """A length is the chosen sequence's.

    With `trained`, both answers have that many tokens. Without, half is the prompt and the rejected answer is a quarter
    shorter.
    """

    task = "dpo"

    def masked(self, length: int) -> int:
        return length - self.trained if self.trained else length // 2

    def rejected(self, length: int) -> int:
        return length if self.trained else length - length // 8

    @property
    def tokens(self) -> int:
        return sum(length + self.rejected(length) for length in self.lengths)

    def example_products(self, length: int) -> int:
        """With the reference's forward pass, and with the prompt once."""
        prompt, model = self.masked(length), self.model
        answers = length + self.rejected(length) - 2 * prompt
        forward = model.products(length) + model.products(self.rejected(length), prompt)
        forward += model.target_products(answers, model.config["vocab_size"])
        return self.with_backward(forward) + forward.weights + forward.attention

    def make_row(self, generator: random.Random, length: int) -> Json:
        prompt = self.masked(length)
        sizes = {"prompt_ids": prompt, "chosen_ids": length - prompt, "rejected_ids": self.rejected(length) - prompt}
        return {name: self.make_ids(generator, size) for name, size in sizes.items()}
