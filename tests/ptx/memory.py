"""Memory with exact bounds. What was never written has every bit set, which is a NaN in each floating type."""

import numpy as np

from ptx.formats import Array

UNWRITTEN = 0xFF
REGION_BITS = 40  # an address is a region's number, then this many bits of offset


class Fault(Exception):
    """The kernel did something that is an error on a GPU, or that the interpreter does not know."""


class Memory:
    """Regions so far apart that no overrun reaches from one into the next."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = np.array(sizes, np.int64)
        padded = (self.sizes + 15) // 16 * 16
        self.starts = np.cumsum(padded) - padded
        self.bytes = np.full(padded.sum(), UNWRITTEN, np.uint8)

    def region(self, number: int) -> Array:
        return self.bytes[self.starts[number] :][: self.sizes[number]]

    def locate(self, addresses: Array, size: int, unit: int) -> Array:
        """[address, size / unit] indices into the memory as an array of `unit` bytes."""
        regions, offsets = addresses >> REGION_BITS, addresses & (2**REGION_BITS - 1)
        if (regions >= len(self.sizes)).any() or (regions < 0).any() or (offsets + size > self.sizes[regions]).any():
            raise Fault("out of bounds")
        if (offsets % size).any():
            raise Fault("misaligned")
        return ((self.starts[regions] + offsets) // unit)[:, None] + np.arange(size // unit)

    def load(self, addresses: Array, dtype: type, count: int) -> Array:
        unit = np.dtype(dtype).itemsize
        return self.bytes.view(dtype)[self.locate(addresses, count * unit, unit)]

    def store(self, addresses: Array, values: Array) -> None:
        """`values` is [address, count]."""
        indices = self.locate(addresses, values.shape[1] * values.itemsize, values.itemsize)
        self.bytes.view(values.dtype)[indices] = values


class GlobalMemory(Memory):
    """A region for each named array. The first is empty, for null pointers to fall in."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        super().__init__([0] + [array.nbytes for array in arrays.values()])
        self.addresses, self.arrays = {}, {}
        for number, (name, array) in enumerate(arrays.items(), 1):
            self.addresses[name] = number << REGION_BITS
            self.arrays[name] = self.region(number).view(array.dtype).reshape(array.shape)
            self.arrays[name][...] = array


class SharedMemory(Memory):
    """A region for each block. All warps advance together, which would hide a race, so their accesses are tracked."""

    WORD = 4

    def __init__(self, blocks: int, warps: int, size: int) -> None:
        super().__init__([size] * blocks)
        # [warp of the block, word], since the last barrier
        self.used = np.zeros((warps, len(self.bytes) // self.WORD), bool)
        self.changed = np.zeros(len(self.bytes) // self.WORD, bool)

    def track(self, warps: Array, addresses: Array, size: int, writes: bool) -> None:
        unit = min(size, self.WORD)
        words = self.locate(addresses, size, unit) * unit // self.WORD
        self.used[warps[:, None], words] = True
        if writes:
            self.changed[words] = True

    def pass_barrier(self) -> None:
        if (self.changed & (self.used.sum(0, np.uint8) > 1)).any():
            raise Fault("race: a warp wrote shared memory that another used, with no barrier between")
        self.used[:] = self.changed[:] = False


def unwritten(shape: tuple[int, ...], dtype: type) -> Array:
    array = np.empty(shape, dtype)
    array.view(np.uint8).fill(UNWRITTEN)
    return array
