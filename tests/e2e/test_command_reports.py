"""What version 2 of a command's reports adds: its own metrics, counts that it cannot tell, and collectives."""

import json

import pytest

from support.api import json_lines
from support.commands import allow_commands, batch_counts, python


@pytest.fixture
def service(launch):
    return allow_commands(launch)


def own_metrics(record):
    names = list(record)
    return {name: record[name] for name in names[names.index("tokens_per_second") + 1 :]}


def test_own_metrics_are_means_over_the_ranks_that_give_them(service):
    source = """
        lockstep.report(accuracy=0.25 + RANK / 2, note="text", done=True, metrics={f"rank/{RANK}": 3, "weight": 7})
        lockstep.report(loss=1)
        lockstep.report(accuracy=[1, float("nan")][RANK], metrics={'"é"': float("-inf"), "huge": 1.7e308})
    """
    job = service.run(command=python(source), workers=2)
    records = job.records("metrics")
    assert list(map(own_metrics, records)) == [
        {"accuracy": 0.5, "rank/0": 3, "rank/1": 3, "weight": 7},
        {},
        {"accuracy": None, '"é"': None, "huge": None},
    ]
    streamed = json_lines(service.request("GET", f"{job.path}/stream?format=ndjson").body.decode())
    assert [record for record in streamed if record["type"] == "metrics"] == records
    assert job.show()["warnings"] == []


def test_own_metrics_never_replace_ours_and_are_bounded(service):
    source = """
        ours = dict.fromkeys(["step", "loss", "id", "time", "examples_seen", "workers"], 99)
        odd = dict.fromkeys(["", "x" * 65, "two\\nlines"], 1)
        for step in range(200):
            lockstep.report(loss=2, examples=1, metrics={**ours, **odd, "x" * 64: 1, f"new/{step}": step})
    """
    job = service.run(command=python(source))
    records = job.records("metrics")
    assert [(record["step"], record["examples_seen"]) for record in records] == [(step, step) for step in range(1, 201)]
    assert {(record["loss"], record["workers"]) for record in records} == {(2, 1)}
    names = {name for record in records for name in own_metrics(record)}
    assert names == {"x" * 64, *(f"new/{step}" for step in range(64 - 7))}
    odd, ours, surplus = job.show()["warnings"]
    assert "printable" in odd and '"step"' in ours and '"new/57"' in surplus
    assert len(job.events("notice")) == 3


def test_a_count_that_one_rank_cannot_tell_makes_the_totals_null_for_good(service):
    source = """
        first = os.environ["LOCKSTEP_ATTEMPT"] == "1"
        for step in (1, 2, 3) if first else (4,):
            lockstep.report(step=step, examples=2, tokens="unknown" if (step, RANK) == (2, 1) else 5)
        while first and not Path("go").exists():
            time.sleep(0.02)
        sys.exit(first)
    """
    job = service.submit(command=python(source), workers=2, max_restarts=1)
    job.when(lambda job: job["progress"]["step"] == 3, "step 3")
    service.write("go", "")
    job.wait()
    assert batch_counts(job) == [(4, 10, None), (4, None, None), (4, 10, None), (4, 10, None)]
    assert job.column("tokens_seen") == [10, None, None, None]
    assert job.column("examples_seen") == [4, 8, 12, 16]


@pytest.mark.parametrize("ending", ["time.sleep(600)", "os.abort() if RANK else time.sleep(600)"])
def test_ranks_that_enter_different_collectives_are_ended_and_not_restarted(service, ending):
    source = f"""
        for size in 1, 2, 3 + RANK:
            lockstep.report("collective", description=f"a gather of {{size}}")
        (FOLDER / str(RANK)).touch()
        while not (FOLDER / str(1 - RANK)).exists():
            time.sleep(0.01)
        {ending}
    """
    job = service.submit(command=python(source), workers=2, max_restarts=2)
    error = job.failure()
    assert (error["code"], job.show()["attempt"]) == ("collective_mismatch", 1)
    assert "rank 1 entered a gather of 4 but rank 0 entered a gather of 3" in error["message"]


def test_collectives_that_agree_or_cannot_be_compared_do_no_harm(service):
    source = """
        lockstep.report("collective", description=f"under its own launcher {RANK}", reporters=4)
        for size in range(600):
            lockstep.report("collective", description=f"a gather of {size}")
        lockstep.report(step=1)
    """
    assert service.run(command=python(source), workers=2).column("step") == [1]


def test_a_line_of_version_1_gives_the_record_that_it_always_did(service):
    line = json.dumps({"type": "step", "examples": 2, "tokens": None, "loss": 1.5, "metrics": [1], "note": {"a": 1}})
    job = service.run(command=["sh", "-c", 'echo "$0" > "$LOCKSTEP_REPORT"', line])
    (record,) = job.records("metrics")
    assert (record["examples_seen"], record["tokens_seen"], record["loss"], own_metrics(record)) == (2, None, 1.5, {})
