"""A server whose workers fail on request. tests/faults/faulty_worker.c lists the faults."""

import json

from support.service import BUILD, Service


class FaultyService(Service):
    def __init__(self, folder, *flags):
        self.fault_file = folder / "fault.json"
        env = {"FAULT_FILE": str(self.fault_file)}
        super().__init__(folder, *flags, program=BUILD / "faulty" / "lockstep", env=env)

    def arm(self, kind, **details):
        self.fault_file.write_text(json.dumps({"kind": kind, **details}))

    def has_struck(self):
        return not self.fault_file.exists()

    def disarm(self):
        self.fault_file.unlink(missing_ok=True)

    def sanitizer_reports(self):
        logs = (log.read_text(errors="replace") for log in self.data.rglob("rank-*.log"))
        return [text for text in logs if "ERROR: " in text and "Sanitizer" in text or "runtime error:" in text]
