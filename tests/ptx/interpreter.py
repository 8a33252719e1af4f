"""Runs a launch. Threads that have come to the same statement run it together, whatever their block."""

import numpy as np

from ptx.formats import Array
from ptx.grid import Grid, Launch, require_whole
from ptx.instructions import handler_of
from ptx.memory import Fault, GlobalMemory

JUMPS, RETURN, BARRIER = ("bra", "bra.uni"), "ret", "bar.sync"
Places = dict[int, Array]  # threads, by the index of their next statement


def run(launch: Launch, memory: GlobalMemory, layouts: dict[str, Array]) -> None:
    # An unknown instruction is an error even where no thread goes.
    for statement in launch.kernel.statements:
        if statement.opcode not in (*JUMPS, RETURN, BARRIER):
            handler_of(statement.opcode)
    grid = Grid(launch, memory, layouts)
    places = {0: grid.active}
    with np.errstate(all="ignore"):
        while places:
            places = run_to_barriers(grid, places)
            for threads in places.values():
                require_whole(threads, launch.threads)
            grid.shared.pass_barrier()


def run_to_barriers(grid: Grid, ready: Places) -> Places:
    """The earliest statement goes first, so that threads which parted at a branch meet again."""
    kernel = grid.launch.kernel
    waiting: Places = {}
    while ready:
        index = min(ready)
        statement, grid.active = kernel.statements[index], ready.pop(index)
        if statement.guard:
            passes = grid.read(statement.guard.lstrip("!"), np.bool_) != statement.guard.startswith("!")
            send(grid.active[~passes], ready, index + 1)
            grid.active = grid.active[passes]
        if statement.opcode in JUMPS:
            send(grid.active, ready, kernel.labels[statement.operands[0]])
        elif statement.opcode == BARRIER:
            if statement.operands != ("0",):
                raise Fault("unknown barrier")
            send(grid.active, waiting, index + 1)
        elif statement.opcode != RETURN and len(grid.active):
            try:
                handler_of(statement.opcode)(grid, *statement.operands)
            except Exception as error:
                error.args = (f"{error}\nin {grid.launch.name}, at {statement}",)
                raise
            send(grid.active, ready, index + 1)
    return waiting


def send(threads: Array, places: Places, index: int) -> None:
    if len(threads):
        places[index] = np.sort(np.concatenate([places[index], threads])) if index in places else threads
