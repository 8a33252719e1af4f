"""What each instruction does to the active threads. A pattern must match the whole opcode, modifiers and all."""

import re
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ptx.formats import FORMATS, Array
from ptx.grid import TYPES, WARP, Copy, Grid, elements_of, require_whole
from ptx.memory import Fault, unwritten

Handler = Callable[..., None]  # takes the pattern's groups, the grid, and then the operands
HANDLERS: dict[str, Handler] = {}
INTEGER, ANY = "([bus](?:16|32|64))", "([bus](?:16|32|64)|f32|pred)"


def instruction(pattern: str) -> Callable[[Handler], Handler]:
    return lambda handler: HANDLERS.setdefault(pattern, handler)


@cache
def handler_of(opcode: str) -> Handler:
    for pattern, handler in HANDLERS.items():
        if match := re.fullmatch(pattern, opcode):
            return partial(handler, *match.groups())
    raise Fault(f"unknown instruction {opcode}")


# Arithmetic


def flushed(values: Array) -> Array:
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, 0 * values, values)


OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "neg": np.negative,
    "mul.lo": np.multiply,
    "mad.lo": lambda a, b, c: a * b + c,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,  # towards zero
    "rem": np.fmod,
    "fma.rn": lambda a, b, c: (a.astype(np.float64) * b + c).astype(np.float32),
    "ex2.approx.ftz": lambda a: flushed(np.exp2(a)),
    "rcp.approx.ftz": lambda a: flushed(1 / flushed(a)),
    "cvta.to.global": lambda a: a,
}
COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@instruction(rf"({'|'.join(map(re.escape, OPERATIONS))})\.{ANY}")
def operate(operation: str, kind: str, grid: Grid, result: str, *operands: str) -> None:
    grid.write(result, OPERATIONS[operation](*(grid.read(operand, TYPES[kind]) for operand in operands)))


@instruction(r"mul\.wide\.([us])32")
def multiply_wide(sign: str, grid: Grid, result: str, a: str, b: str) -> None:
    grid.write(result, grid.read(a, TYPES[f"{sign}32"]).astype(TYPES[f"{sign}64"]) * grid.read(b, TYPES[f"{sign}32"]))


@instruction(rf"sh([lr])\.{INTEGER}")
def shift(direction: str, kind: str, grid: Grid, result: str, a: str, distance: str) -> None:
    values, bits = grid.read(a, TYPES[kind]), np.minimum(grid.read(distance, np.uint32), 64).astype(TYPES[kind])
    grid.write(result, values << bits if direction == "l" else values >> bits)


@instruction(r"bfi\.(b32|b64)")
def insert_bits(kind: str, grid: Grid, result: str, field: str, base: str, position: str, length: str) -> None:
    first, count = ((grid.read(operand, np.uint32) & 0xFF).astype(TYPES[kind]) for operand in (position, length))
    mask = ((1 << count) - 1) << first
    grid.write(result, grid.read(base, TYPES[kind]) & ~mask | grid.read(field, TYPES[kind]) << first & mask)


@instruction(rf"setp\.({'|'.join(COMPARISONS)})(u?)\.{ANY}")
def compare(comparison: str, or_unordered: str, kind: str, grid: Grid, result: str, a: str, b: str) -> None:
    left, right = grid.read(a, TYPES[kind]), grid.read(b, TYPES[kind])
    holds = COMPARISONS[comparison](left, right)
    grid.write(result, holds | np.isnan(left) | np.isnan(right) if or_unordered else holds)


@instruction(rf"selp\.{ANY}")
def select(kind: str, grid: Grid, result: str, a: str, b: str, condition: str) -> None:
    grid.write(result, np.where(grid.read(condition, np.bool_), grid.read(a, TYPES[kind]), grid.read(b, TYPES[kind])))


@instruction(rf"mov\.{ANY}")
def move(kind: str, grid: Grid, result: str, source: str) -> None:
    """A vector on either side is the halves of the other, the low one first."""
    if "{" not in result + source:
        grid.write(result, grid.read(source, TYPES[kind]))
        return
    half = TYPES[f"b{int(kind[1:]) // 2}"]
    if source[0] == "{":
        grid.write(result, grid.read(source, half).view(TYPES[kind]).ravel())
    else:
        grid.write(result, grid.read(source, TYPES[kind]).view(half).reshape(-1, 2))


@instruction(rf"cvt\.{INTEGER}\.{INTEGER}")
@instruction(rf"cvt\.rn\.(f32)\.{INTEGER}")
def convert_integer(to: str, kind: str, grid: Grid, result: str, source: str) -> None:
    grid.write(result, grid.read(source, TYPES[kind]).astype(TYPES[to]))


@instruction(r"cvt\.f32\.(bf16|f16)")
def widen(kind: str, grid: Grid, result: str, source: str) -> None:
    grid.write(result, FORMATS[kind].decode(grid.read(source, np.uint16)))


@instruction(r"cvt\.rn\.(bf16|f16)x2\.f32")
def round_pair(kind: str, grid: Grid, result: str, high: str, low: str) -> None:
    upper, lower = (FORMATS[kind].encode(grid.read(half, np.float32)).astype(np.uint32) for half in (high, low))
    grid.write(result, upper << 16 | lower)


# Memory


@instruction(rf"ld\.(param|global|shared)(?:\.nc)?(?:\.v[24])?\.{ANY}")
def load(space: str, kind: str, grid: Grid, result: str, address: str) -> None:
    """An integer is extended to a wider register, by its sign if it has one."""
    values = grid.load(space, grid.address(space, address), TYPES[kind], len(elements_of(result)))
    if kind in ("s32", "u32"):
        values = values.astype(grid.register(elements_of(result)[0]).dtype)
    grid.write(result, values if result[0] == "{" else values[:, 0])


@instruction(r"ld\.param\.u8")
def load_flag(grid: Grid, result: str, address: str) -> None:
    """No register is narrower than 16 bits."""
    grid.write(result, grid.load("param", grid.address("param", address), np.uint8, 1)[:, 0].astype(np.uint16))


@instruction(rf"st\.(global|shared)(?:\.v[24])?\.{ANY}")
def store(space: str, kind: str, grid: Grid, address: str, source: str) -> None:
    values = grid.read(source, TYPES[kind]).reshape(len(grid.active), -1)
    grid.store(space, grid.active, grid.address(space, address), values)


def require_separate_banks(grid: Grid, addresses: Array) -> None:
    """Accesses of 16 bytes are served eight lanes at a time, from banks that are 128 bytes across."""
    if np.bincount(grid.active // 8 * 8 + addresses // 16 % 8).max() > 1:
        raise Fault("bank conflict")


@instruction(r"cp\.async\.(ca|cg)\.shared\.global")
def start_copy(level: str, grid: Grid, destination: str, source: str, size: str, source_size: str) -> None:
    """Until the thread waits, the destination holds neither the old bytes nor the new."""
    count, source_bytes = int(size) // 4, grid.read(source_size, np.uint32)
    present = source_bytes == int(size)
    if int(size) not in ((16,) if level == "cg" else (4, 8, 16)) or source_bytes[~present].any():
        raise Fault("unknown size of copy")
    words = np.zeros((len(present), count), np.uint32)
    words[present] = grid.load("global", grid.address("global", source)[present], np.uint32, count)
    addresses = grid.address("shared", destination)
    if int(size) == 16:
        require_separate_banks(grid, addresses)
    grid.store("shared", grid.active, addresses, unwritten(words.shape, np.uint32))
    grid.copies.append(Copy(grid.active, addresses, words))


@instruction(r"cp\.async\.wait_all")
def wait_for_copies(grid: Grid) -> None:
    copies, grid.copies = grid.copies, []
    for copy in copies:
        lands = np.isin(copy.threads, grid.active)
        grid.store("shared", copy.threads[lands], copy.addresses[lands], copy.words[lands])
        if not lands.all():
            grid.copies.append(Copy(copy.threads[~lands], copy.addresses[~lands], copy.words[~lands]))


# Whole warps


@instruction(r"bar\.warp\.sync")
def converge(grid: Grid, lanes: str = "-1") -> None:
    if (grid.read(lanes, np.int32) != -1).any():
        raise Fault("unknown mask of lanes")
    require_whole(grid.active, WARP)


@instruction(r"shfl\.sync\.bfly\.b32")
def shuffle(grid: Grid, results: str, source: str, distance: str, last_lane: str, lanes: str) -> None:
    converge(grid, lanes)
    if (grid.read(last_lane, np.int32) != WARP - 1).any():
        raise Fault("unknown width of shuffle")
    result, _, in_range = results.partition("|")
    partners = np.arange(len(grid.active)) ^ grid.read(distance, np.uint32) % WARP
    grid.write(result, grid.read(source, np.uint32)[partners])
    if in_range:
        grid.write(in_range, np.ones(len(partners), bool))


def from_lanes(values: Array, layout: Array) -> Array:
    """[thread, value] to [warp, index], where layout[lane, value] is the index."""
    return values.reshape(-1, layout.size).take(np.argsort(layout, axis=None), axis=1)


def to_lanes(values: Array, layout: Array) -> Array:
    return values.reshape(-1, layout.size).take(layout.ravel(), axis=1).reshape(-1, layout.shape[1])


@instruction(r"ldmatrix\.sync\.aligned\.m8n8\.x4(|\.trans)\.shared\.b16")
def load_matrices(transposed: str, grid: Grid, result: str, address: str) -> None:
    converge(grid)
    addresses = grid.address("shared", address)
    require_separate_banks(grid, addresses)
    source, destination = (grid.layouts[f"ldmatrix{transposed} {side}"] for side in ("source", "destination"))
    elements = from_lanes(grid.load("shared", addresses, np.uint32, 4).view(np.uint16), source)
    grid.write(result, to_lanes(elements, destination).view(np.uint32))


@instruction(r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.(bf16|f16)\.\1\.f32")
def multiply_matrices(kind: str, grid: Grid, result: str, a: str, b: str, c: str) -> None:
    converge(grid)
    m, n, k = 16, 8, 16
    a_layout, b_layout, c_layout = (grid.layouts[f"mma.{kind} {operand}"] for operand in "abc")
    a_values, b_values = (FORMATS[kind].decode(grid.read(pairs, np.uint32).view(np.uint16)) for pairs in (a, b))
    # In CuTe's indices the first coordinate varies fastest, so these are the transposes of a[m, k], b[n, k], c[m, n].
    a_km = from_lanes(a_values, a_layout).reshape(-1, k, m)
    b_kn = from_lanes(b_values, b_layout).reshape(-1, k, n)
    c_nm = from_lanes(grid.read(c, np.float32), c_layout).reshape(-1, n, m)
    grid.write(result, to_lanes(c_nm + b_kn.swapaxes(1, 2) @ a_km, c_layout))
