"""What releases/COMMIT.tar.xz keeps of a release, and how its unfinished jobs are brought to their end.

data/, files/   The data folder and the user's files, as the release left them in HOME
replies.json    What the release answered before it was stopped, by path
outcomes.json   What became of each unfinished job when the release itself went on, by name
"""

import hashlib
from pathlib import Path

from support.service import Job
from support.tiny import EXACT_FIELDS

RELEASES = Path(__file__).parent / "releases"
HOME = Path("/srv/lockstep")
GATE = "gate"  # a command job holds the queue until a file of this name exists
KEYED = {
    "name": "command",
    "command": ["sh", "-c", 'cat reports.jsonl >"$LOCKSTEP_REPORT"; echo done | tee "$LOCKSTEP_JOB_DIR/result"'],
}
KEY = {"Idempotency-Key": "once"}
PAUSED = ("paused", "paused adapter")
NEVER_STARTED = ("queued", "cancelled", "unprepared")


def jobs_by_name(service):
    return {job["name"]: Job(service, job["id"]) for job in service.get("/v1/jobs")["data"]}


def answer(service, path):
    reply = service.request("GET", path)
    assert reply.status == 200, f"{path}: {reply.body}"
    is_file = "/artifacts/" in path or path.endswith(("/content", "/logs"))
    return hashlib.sha256(reply.body).hexdigest() if is_file else reply.json()


def columns(records, *fields):
    return {field: [record[field] for record in records] for field in fields}


def outcome(job):
    """All that another processor changes in this is the rounding of what is under `rounded`."""
    shown, metrics, evaluations = job.wait(), job.records("metrics"), job.records("evaluations")
    return {
        "plan": {field: shown["plan"][field] for field in ("num_examples", "num_tokens", "total_steps", "rows")},
        "metrics": columns(metrics, "attempt", *EXACT_FIELDS),
        "evaluations": columns(evaluations, "step", "examples", "tokens", "target_tokens"),
        "checkpoints": columns(job.records("checkpoints"), "step", "best"),
        "rounded": columns(metrics, "loss", "grad_norm") | {"eval_loss": columns(evaluations, "loss")["loss"]},
    }


def finish(service):
    jobs = jobs_by_name(service)
    service.write(GATE, "")
    jobs["interrupted"].wait()
    for name in (*PAUSED, "cancelled"):
        jobs[name].post("resume")
    return {name: outcome(jobs[name]) for name in (*PAUSED, *NEVER_STARTED)}
