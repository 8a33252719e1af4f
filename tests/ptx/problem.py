"""One attention over a flat batch, and the arrays that it needs."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ptx.formats import FORMATS, Array
from ptx.memory import unwritten


@dataclass(frozen=True)
class Problem:
    kind: str  # a key of FORMATS
    query_heads: int
    key_heads: int
    size: int
    lengths: tuple[int, ...]
    shared: tuple[int, ...] = ()  # for whole examples: how many of each one's first tokens have no rows
    window: int = 0
    bidirectional: bool = False
    dropout: float = 0
    dropout_site: int = 5

    @property
    def scale(self) -> float:
        """Makes the softmax uneven enough for a score in the wrong place to show."""
        return float(np.float32(2 / self.size**0.5))

    @property
    def rows(self) -> tuple[int, ...]:
        """How many each example has."""
        return tuple(length - shared for length, shared in zip_longest(self.lengths, self.shared, fillvalue=0))

    def arrays(self) -> dict[str, Array]:
        """Random inputs and unwritten results. Those of the 16-bit type are [row, head, element], as bits."""
        random, rows = np.random.default_rng(0), sum(self.rows)
        inputs, outputs = (rows, self.query_heads + 2 * self.key_heads, self.size), (rows, self.query_heads, self.size)
        arrays = {
            "qkv": FORMATS[self.kind].encode(random.standard_normal(inputs, np.float32)),
            "d_out": FORMATS[self.kind].encode(random.standard_normal(outputs, np.float32)),
            "starts": np.cumsum([0, *self.rows], dtype=np.int32),
            "token_keys": random.integers(2**64, size=rows, dtype=np.uint64),
            "out": unwritten(outputs, np.uint16),
            "log_sum_exp": unwritten(outputs[:2], np.float32),
            "d_qkv": unwritten(inputs, np.uint16),
            "row_dots": unwritten(outputs[:2], np.float32),
        }
        if self.shared:
            whole = (sum(self.lengths), 2 * self.key_heads, self.size)
            arrays["keys_values"] = FORMATS[self.kind].encode(random.standard_normal(whole, np.float32))
            arrays["token_starts"] = np.cumsum([0, *self.lengths], dtype=np.int32)
            arrays["d_keys_values"] = unwritten(whole, np.uint16)
        return arrays
