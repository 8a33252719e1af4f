"""A server whose workers fail on request, and whose calls on files do. tests/faults/ lists the faults."""

import ctypes
import errno
import itertools
import json
import mmap
import os

from support.service import BUILD, Service, sanitizer_reports

READS, WRITES, REMOVES = 1, 2, 4
KILL, HOLD = 0, -1  # in the place of an errno
PASSING_ERRORS = (errno.EIO, errno.ESTALE, errno.EMFILE)


class Orders(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int) for name in ("kinds", "calls", "first", "last", "error")),
        ("program", ctypes.c_char * 44),
        *((name, ctypes.c_char * 1024) for name in ("below", "struck")),
    ]


class FailingCalls:
    """Fails calls on the files below a folder, in the processes that have `env`."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, path = folder.resolve(), folder / "failing-calls"
        path.write_bytes(bytes(ctypes.sizeof(Orders)))
        with path.open("r+b") as file:
            self.orders = Orders.from_buffer(mmap.mmap(file.fileno(), 0))
        preload = {"LD_PRELOAD": str(BUILD / "failing-calls.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
        self.env = {"FAILING_CALLS": str(path), **preload}

    def arm(self, kinds, nth, error, count=1, program="*", below=""):
        """`count` calls fail, from the nth on. `program` is a pattern for a name, and `below` the start of a path."""
        orders = self.orders
        orders.kinds = 0
        orders.calls, orders.first, orders.last, orders.error = 0, nth, nth + count - 1, error
        orders.program, orders.below, orders.struck = program.encode(), os.fsencode(f"{self.folder}/{below}"), b""
        orders.kinds = kinds

    def struck(self):
        """The last call that failed, in words, or nothing."""
        return self.orders.struck.decode(errors="replace")

    def disarm(self):
        self.orders.kinds = 0
        return self.struck()

    def each(self, kinds, errors=PASSING_ERRORS, fewest=10, **where):
        """Yields a function that arms the first call, then the second, and so on until one is never reached."""
        for nth, error in zip(itertools.count(1), itertools.cycle(errors), strict=False):
            yield lambda nth=nth, error=error: self.arm(kinds, nth, error, **where)
            if not (call := self.disarm()):
                break
            print(f"came through call {nth}, {call}")
        assert nth > fewest


class FaultyService(Service):
    def __init__(self, folder, *flags):
        self.fault_file, self.calls = folder / "fault.json", FailingCalls(folder)
        self.processors_file = folder / "processors.json"
        env = {"FAULT_FILE": str(self.fault_file), "PROCESSORS_FILE": str(self.processors_file)}
        env |= {"LOCKSTEP_CPU_BF16": None, **self.calls.env}
        super().__init__(folder, *flags, program=BUILD / "faulty" / "lockstep", env=env)

    def arm(self, kind, **details):
        self.fault_file.write_text(json.dumps({"kind": kind, **details}))

    def run_on(self, *processors):
        """Those of each rank from now on. tests/bf16/processor.c has their members. At first none has bf16."""
        self.processors_file.write_text(json.dumps({"ranks": processors}))

    def has_struck(self):
        return not self.fault_file.exists()

    def disarm(self):
        self.fault_file.unlink(missing_ok=True)

    def close(self):
        self.calls.disarm()
        super().close()
        assert sanitizer_reports(self.data.rglob("*.log")) == []
