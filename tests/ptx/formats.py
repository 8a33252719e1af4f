"""The 16-bit types, under their names in PTX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Format:
    encode: Callable[[Array], Array]  # float32 to bits, to nearest with ties to even
    decode: Callable[[Array], Array]  # bits to float32
    relative_error: float  # of one rounding, at most
    subnormal_error: float

    def rounding(self, values: Array) -> Array:
        """The most that rounding can change each value."""
        return self.relative_error * np.abs(values) + self.subnormal_error


def encode_bf16(values: Array) -> Array:
    bits = values.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FFF, rounded).astype(np.uint16)


def decode_bf16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def encode_f16(values: Array) -> Array:
    return values.astype(np.float16).view(np.uint16)


def decode_f16(bits: Array) -> Array:
    return bits.view(np.float16).astype(np.float32)


FORMATS = {
    "bf16": Format(encode_bf16, decode_bf16, 2**-8, 2**-134),
    "f16": Format(encode_f16, decode_f16, 2**-11, 2**-25),
}
