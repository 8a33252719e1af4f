"""lockstep submit --sweep."""

import json
import re
import subprocess

import pytest

from support.api import command_environment, json_lines, lockstep
from support.service import BUILD, Job
from support.tiny import tiny_spec


def sweep(service, spec, *axes, flags=(), **options):
    words = [word for axis in axes for word in ("--sweep", axis)]
    return lockstep(service, "submit", "-", *words, *flags, stdin=json.dumps(spec), **options)


def all_jobs(service):
    return service.get("/v1/jobs")["data"][::-1]


def test_a_grid_is_followed_to_a_table_of_its_scores(service):
    spec = tiny_spec(service, eval_dataset={"split": 0.25}, name="try", metadata={"team": "a", "sweep": "old"})
    result = sweep(service, spec, "args.learning_rate=1e-4, 0.01", "args.max_steps=2", "args.seed=1,2", flags=["-f"])
    jobs, grid = all_jobs(service), [(rate, seed) for rate in ("1e-4", "0.01") for seed in ("1", "2")]
    group = jobs[0]["spec"]["metadata"]["sweep"]
    assert group != "old" and result.stderr == f"Compare them at {service.url}/#/compare?sweep={group}\n"
    assert result.stdout.split()[:4] == [job["id"] for job in jobs]
    heading, *rows = (re.split("  +", line) for line in result.stdout.split("\n\n")[1].splitlines())
    assert heading == ["JOB", "STATE", "LEARNING_RATE", "SEED", "LOSS", "EVAL LOSS", "PERPLEXITY", "TOKEN ACCURACY"]
    for job, row, (rate, seed) in zip(jobs, rows, grid, strict=True):
        args, scores = job["spec"]["args"], job["last_evaluation"]
        assert job["name"] == f"try learning_rate={rate} seed={seed}"
        assert (args["learning_rate"], args["seed"], args["max_steps"]) == (float(rate), int(seed), 2)
        assert job["spec"]["metadata"] == {"team": "a", "sweep": group}
        figures = "{:.4f} {loss:.4f} {perplexity:.2f} {accuracy:.1%}".format(job["progress"]["loss"], **scores)
        assert row == [job["id"], "succeeded", rate, seed, *figures.split()]


def test_each_value_gets_its_fields_type(service):
    spec = tiny_spec(service, dry_run=True)
    axes = ["lora.target_modules=[c_attn, c_fc],all-linear", "metadata.v=1.10", "train_dataset.repeat=2"]
    jobs = json_lines(
        sweep(service, spec, *axes, 'metadata.note="a,b"', "save_predictions=no", flags=["--json"]).stdout
    )
    assert [job["name"] for job in jobs] == ["target_modules=[c_attn,c_fc]", "target_modules=all-linear"]
    assert [job["spec"]["lora"]["target_modules"] for job in jobs] == [["c_attn", "c_fc"], "all-linear"]
    made = jobs[1]["spec"]
    assert (made["metadata"]["v"], made["metadata"]["note"], made["save_predictions"]) == ("1.10", "a,b", False)
    assert (made["train_dataset"]["path"], made["train_dataset"]["repeat"]) == (spec["train_dataset"], 2)

    long = json_lines(sweep(service, {**spec, "name": "é" * 125}, "args.seed=1,2", flags=["--json"]).stdout)
    assert [re.fullmatch(r"é+\.\.\. #(\d)", job["name"])[1] for job in long] == ["1", "2"]


def test_a_bad_grid_leaves_no_job(service):
    spec, many = tiny_spec(service), ",".join(map(str, range(17)))
    for axes, cause in [
        (["args.learning_rate=1e-4,fast"], "with learning_rate=fast: args.learning_rate"),
        (["args.learn_rate=1,2"], "learning_rate"),
        (["args.learning_rate=1e-4,0.0001"], "0.0001 repeats an earlier value"),
        (["args.seed=010,2"], "args.seed=010,2: 010 may be octal"),
        (["args.seed=1,,2"], "--sweep args.seed=1,,2"),
        (["args.seed="], "no values"),
        (["args.seed"], "FIELD=VALUE"),
        (["args..seed=1"], "a field is named as"),
        (["name=a,b"], "sets that field itself"),
        (["lora={},null", "lora.r=1,2"], "another --sweep sets lora"),
        (["args.seed.x=1", "args.max_steps=1"], "args.seed"),
        ([f"args.seed={many}", f"priority={many}"], "289 jobs, and the limit is 256"),
        (["device=cpu,auto,cuda"], "no job of the sweep is left"),  # which only the server can refuse
    ]:
        refused = sweep(service, spec, *axes, status=2)
        assert cause in refused.stderr
        assert (refused.stdout, all_jobs(service)) == ("", [])


def test_a_sweep_with_a_key_can_be_repeated(service):
    spec, key = tiny_spec(service, dry_run=True), ["--idempotency-key", "nightly"]
    first = sweep(service, spec, "args.seed=1,2", flags=key).stdout
    assert sweep(service, spec, "args.seed=1,2", flags=key).stdout == first
    assert "1 of the sweep's 2 jobs" in sweep(service, spec, "args.seed=1,3", flags=key, status=2).stderr
    assert [job["id"] for job in all_jobs(service)] == first.split()


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["table", "json"])
def test_one_failure_fails_the_sweep_and_each_file_is_uploaded_once(service, flags):
    spec = tiny_spec(service, args={"max_steps": 1})
    spec["eval_dataset"] = spec["train_dataset"]
    axis = f"train_dataset={service.write('bad.jsonl', '{oops')},{spec['train_dataset']}"
    result = sweep(service, spec, axis, flags=["--upload", "-f", *flags], status=1)
    bad, good = all_jobs(service)
    assert f"{bad['id']} failed with bad_dataset" in result.stderr
    assert len(service.get("/v1/files")["data"]) == 2
    if flags:
        assert json_lines(result.stdout)[2:] == [Job(service, job["id"]).show() for job in (bad, good)]
    else:
        assert re.search(rf"{bad['id']} +failed +bad.jsonl +- +- .*\n{good['id']} +succeeded", result.stdout)


def test_a_sweep_is_followed_past_a_job_that_is_deleted(service):
    (service.files / "spec.json").write_text(json.dumps(tiny_spec(service, args={"save_strategy": "no"})))
    command = [BUILD / "lockstep", "submit", "spec.json", "-f", "--sweep", "args.max_steps=10000000,2,1"]
    options = {"cwd": service.files, "env": command_environment(service), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as follower:
        endless, waiting, last = (Job(service, follower.stdout.readline().strip()) for _ in range(3))
        waiting.wait("queued")
        service.expect(200, "DELETE", waiting.path)
        endless.post("cancel")
        states = re.findall(r"^(job-\w+) +(\w+)", follower.stdout.read(), re.MULTILINE)
    assert states == [(endless.id, "cancelled"), (waiting.id, "cancelled"), (last.id, "succeeded")]
    assert follower.returncode == 3
