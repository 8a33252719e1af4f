"""The state of all threads of one launch. A register is an array with an element for each thread."""

from dataclasses import dataclass

import numpy as np

from ptx.formats import Array
from ptx.memory import REGION_BITS, Fault, GlobalMemory, Memory, SharedMemory, unwritten
from ptx.program import Kernel

WARP = 32
TYPES: dict[str, type] = {"pred": np.bool_, "f32": np.float32} | {
    f"{kind}{bits}": np.dtype(f"{'i' if kind == 's' else 'u'}{bits // 8}").type
    for kind in "bus"
    for bits in (16, 32, 64)
}


@dataclass(frozen=True)
class Launch:
    name: str
    kernel: Kernel
    blocks: int
    threads: int
    shared_bytes: int
    arguments: list[bytes]


@dataclass(frozen=True)
class Copy:
    """A cp.async that has started. Each array has a row for each thread that is still to wait for it."""

    threads: Array
    addresses: Array
    words: Array


class Grid:
    def __init__(self, launch: Launch, memory: GlobalMemory, layouts: dict[str, Array]) -> None:
        self.launch, self.layouts = launch, layouts
        self.count = launch.blocks * launch.threads
        self.active = np.arange(self.count)  # the threads that run the current statement, in order
        self.copies: list[Copy] = []

        self.shared = SharedMemory(launch.blocks, launch.threads // WARP, launch.shared_bytes)
        parameters = Memory([len(argument) for argument in launch.arguments])
        for number, argument in enumerate(launch.arguments):
            parameters.region(number)[:] = list(argument)
        self.spaces = {"global": memory, "shared": self.shared, "param": parameters}
        self.symbols = {name: number << REGION_BITS for number, name in enumerate(launch.kernel.parameters)}
        self.symbols |= dict.fromkeys(launch.kernel.shared_symbols, 0)

        self.registers = {
            "%tid.x": (self.active % launch.threads).astype(np.uint32),
            "%ctaid.x": (self.active // launch.threads).astype(np.uint32),
            "%ntid.x": np.full(self.count, launch.threads, np.uint32),
        }

    def register(self, name: str, dtype: type | None = None) -> Array:
        if name not in self.registers:
            bits = self.launch.kernel.register_bits.get(name.rstrip("0123456789"))
            if bits is None:
                raise Fault(f"unknown register {name}")
            self.registers[name] = (
                np.ones(self.count, bool) if bits == 1 else unwritten((self.count,), TYPES[f"b{bits}"])
            )
        values = self.registers[name].view(dtype) if dtype else self.registers[name]
        if len(values) != self.count:
            raise Fault(f"{name} is not as wide as the instruction's type")
        return values

    def read(self, operand: str, dtype: type) -> Array:
        """[active thread], or [active thread, element] for a vector."""
        if operand[0] == "%":
            return self.register(operand, dtype).take(self.active)
        if operand[0] == "{":
            return np.stack([self.read(element, dtype) for element in elements_of(operand)], axis=1)
        if operand.startswith("0f"):
            return np.full(len(self.active), int(operand[2:], 16), np.uint32).view(dtype)
        value = self.symbols[operand] if operand in self.symbols else int(operand.rstrip("U"), 0)
        return np.full(len(self.active), value % 2**64, np.uint64).astype(dtype)

    def write(self, operand: str, values: Array) -> None:
        if operand[0] == "{":
            for element, column in zip(elements_of(operand), values.T, strict=True):
                self.write(element, column)
        else:
            self.register(operand, values.dtype)[self.active] = values

    def address(self, space: str, operand: str) -> Array:
        base, _, offset = operand.strip("[]").partition("+")
        values = self.register(base).take(self.active) if base[0] == "%" else self.read(base, np.uint64)
        # The sum wraps around at the register's width.
        addresses = (values + self.read(offset or "0", values.dtype)).astype(np.int64)
        return addresses + (self.active // self.launch.threads << REGION_BITS) if space == "shared" else addresses

    def load(self, space: str, addresses: Array, dtype: type, count: int) -> Array:
        if space == "shared":
            self.shared.track(self.warps(self.active), addresses, count * np.dtype(dtype).itemsize, writes=False)
        return self.spaces[space].load(addresses, dtype, count)

    def store(self, space: str, threads: Array, addresses: Array, values: Array) -> None:
        if space == "shared":
            self.shared.track(self.warps(threads), addresses, values.shape[1] * values.itemsize, writes=True)
        self.spaces[space].store(addresses, values)

    def warps(self, threads: Array) -> Array:
        """Each thread's warp within its block."""
        return threads % self.launch.threads // WARP


def require_whole(threads: Array, group: int) -> None:
    """A warp or a block must be among the threads entirely or not at all."""
    if len(threads) != group * np.count_nonzero(np.bincount(threads // group)):
        raise Fault(f"divergent: not all of {group} threads arrived together")


def elements_of(operand: str) -> list[str]:
    return operand.strip("{}").replace(",", " ").split()
