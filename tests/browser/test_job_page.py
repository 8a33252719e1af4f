import contextlib
import json
import re
import signal
import sqlite3
from urllib.parse import parse_qs, urlsplit

import pytest
from selenium.webdriver import ActionChains, Keys

from bench.server.history import copy_row
from support.api import ENDLESS
from support.commands import TOKEN, allow_commands, python
from support.tiny import tiny_spec

LONG = {"max_steps": 100}


def report(rank, first, last, loss, **members):
    for step in range(first, last + 1):
        rank.send("metrics", record={"step": step, "loss": loss, **members})


def test_a_finished_job_shows_its_plan_charts_samples_and_files(browser, service):
    rows = [{"prompt": "Two and two? ", "completion": "Four"}] * 22
    args = {"effective_batch_size": 8, "per_device_train_batch_size": 2, "num_train_epochs": 2, "eval_on_start": True}
    fields = {"train_dataset": service.write("sums.jsonl", rows), "eval_dataset": service.write("e.jsonl", rows[:3])}
    job = service.run(**tiny_spec(service, args=args, **fields), tokenizer="bytes", workers=2, sample_prompts=["Two"])
    browser.open(service, f"/jobs/{job.id}")

    browser.see("22 examples with 396 tokens", ".plan")
    browser.see("A step takes 8 examples: 2 workers × 2 micro-batches of 2.", ".plan")
    browser.see("6 steps make 2 epochs of 3 steps. The last step of an epoch takes 6 examples.", ".plan")
    assert browser.texts(".example span") == ["Two and two? "]
    assert browser.texts(".example mark") == ["Four<|endoftext|>"]

    steps, evaluations = job.records("metrics"), job.records("evaluations")
    charts = {"Learning rate": "learning_rate", "Gradient norm": "grad_norm", "Tokens per second": "tokens_per_second"}
    for title, member in charts.items():
        assert browser.line(title) == [[step["step"], step[member]] for step in steps]
    assert browser.line("Loss", "Training") == [[step["step"], step["loss"]] for step in steps]
    browser.click("Tokens")
    assert browser.line("Loss", "Evaluation") == [[0, evaluations[0]["loss"]], [792, evaluations[1]["loss"]]]
    assert browser.texts(".samples h3")[0] == "Before training"
    written = browser.run("return [...document.querySelectorAll('.sample')].map((pre) => pre.childNodes[1].data)")
    assert written == [event["data"]["text"] for event in job.events("sample")]

    browser.click("Files")
    browser.click("model.safetensors")
    download = browser.downloads / "model.safetensors"
    browser.until(lambda: download.exists() and download.read_bytes() == job.artifact(download.name), "the download")
    browser.click("Spec")
    browser.see("effective_batch_size", "pre")
    assert service.submit(**json.loads(browser.texts("pre")[0])).show()["spec"] == job.show()["spec"]


def test_charts_follow_a_job_back_to_its_checkpoint(browser, theatre):
    stage = theatre()
    job = stage.submit(args=LONG)
    (rank,) = stage.ranks(job)
    browser.open(stage.service, f"/jobs/{job.id}")
    browser.see("Charts appear with the first step.")
    report(rank, 1, 4, loss=5)
    rank.save(4)
    report(rank, 5, 8, loss=9)
    rank.send("evaluation", record={"step": 8, "loss": 9})
    rank.send("event", event="sample", data={"step": 8, "index": 0, "prompt": "Once", "text": " undone\n\n"})
    browser.see("Once undone↵↵")
    browser.until(lambda: browser.line("Loss", "Evaluation") == [[8, 9]], "the evaluation")

    rank.exit(1)
    (rank,) = stage.ranks(job, resumed=None)
    rank.send("event", event="micro_batch_reduced", data={"from": 8, "to": 2})
    rank.send("resumed", step=4, damaged=[])
    report(rank, 5, 10, loss=2)
    true_history = [[step, 5 if step <= 4 else 2] for step in range(1, 11)]
    browser.until(lambda: browser.line("Loss", "Training") == true_history, "the steps that were redone")
    assert browser.line("Loss", "Evaluation") == []
    assert browser.texts(".sample") == []
    assert "restart, micro-batch 8 → 2" in browser.painted("Loss")


def test_a_stalling_rank_is_named_and_its_failure_explained(browser, theatre):
    stage = theatre()
    job = stage.submit(args=LONG, workers=3, max_restarts=0, stall_timeout_seconds=600)
    ranks = stage.ranks(job, 3)
    browser.open(stage.service, f"/jobs/{job.id}")

    def rank_1_is_blamed():
        for rank in ranks:
            waits = rank is not ranks[1]
            collective = {"sequence": 6 + waits, "operation": "all_reduce"}
            rank.pulse("reduce" if waits else "backward", waiting=waits, collective=collective)
        return "It holds up ranks 0 and 2." in "".join(browser.texts(".notice"))

    browser.until(rank_1_is_blamed, "the warning")
    browser.see("Rank 1 has made no progress", ".notice")
    assert [text.partition(" for ")[0] for text in browser.texts(".ranks .badge")] == ["Waits", "Idle", "Waits"]
    assert browser.texts(".ranks .badge")[0] == "Waits for rank 1"

    ranks[1].exit(3, log=" 10%\r 90%\n\x1b[31mSegmentation fault\x1b[0m\n")
    browser.see("Worker died (rank 1, backward", ".notice")
    browser.click("The whole log")
    browser.see(" 90%\nSegmentation fault\n", ".log")
    assert "10%" not in browser.texts(".log")[0]
    browser.click("Rank 2")
    browser.until(lambda: "Segmentation" not in browser.texts(".log")[0], "another rank's log")


def test_gpus_that_are_slow_to_start_are_not_called_stalled(browser, theatre):
    stage = theatre(gpus=2)
    job = stage.submit(args=LONG, stall_timeout_seconds=600)
    for rank in stage.ranks(job, 2, resumed=None):
        rank.pulse("connecting")
    browser.open(stage.service, f"/jobs/{job.id}")
    browser.see("The GPUs are starting", ".notice")
    assert browser.texts(".ranks .badge") == ["Working"] * 2


def test_pause_export_resume_cancel_and_delete(browser, service):
    job = service.submit(**tiny_spec(service, args=ENDLESS))
    job.pids_at(1)
    browser.open(service, f"/jobs/{job.id}/files")
    browser.click("Pause")
    job.wait("paused")
    browser.click("Export")
    browser.see("Export step", "dialog")
    browser.click("Export")
    browser.see("model.safetensors", "aside")

    browser.click("Resume")
    browser.fill("workers", "99")
    browser.click("Resume")
    browser.see("64", "dialog .problem")
    browser.fill("workers", "2")
    browser.click("Resume")
    job.when(lambda shown: len(shown["ranks"]) == 2, "two ranks")

    browser.click("Cancel")
    browser.click("Keep it")
    assert job.show()["state"] == "running"
    browser.click("Cancel")
    browser.click("Cancel the job")
    browser.see("Cancelled", ".badge")
    browser.click("Delete")
    browser.click("Delete the job")
    browser.see("No jobs yet")
    browser.open(service, f"/jobs/{job.id}")
    browser.see("There is no such job.")


def test_the_page_carries_on_after_the_server_is_killed(browser, theatre):
    stage = theatre()
    service, job = stage.service, stage.submit(args=LONG)
    (rank,) = stage.ranks(job)
    report(rank, 1, 2, loss=5)
    rank.save(2)
    report(rank, 3, 6, loss=9)
    browser.open(service, f"/jobs/{job.id}")
    browser.until(lambda: len(browser.line("Loss", "Training")) == 6, "six steps")

    service.stop(signal.SIGKILL)
    browser.see("The server does not answer.", "#connection")
    assert len(browser.line("Loss", "Training")) == 6
    service.flags = ("--port", str(urlsplit(service.url).port))
    service.start()
    (rank,) = stage.ranks(job, resumed=2)
    report(rank, 3, 3, loss=1)
    browser.until(lambda: browser.line("Loss", "Training") == [[1, 5], [2, 5], [3, 1]], "the new history")
    browser.until(lambda: browser.texts("#connection") == [""], "the banner to go")


def stretch(service, steps):
    """Copies the only job's one step, giving each copy its number as its loss."""
    service.stop()
    with contextlib.closing(sqlite3.connect(service.data / "lockstep.db")) as database, database:
        changes = {"id": "n + 100", "step": "n", "json": "json_set(json, '$.id', n + 100, '$.step', n, '$.loss', n)"}
        copy_row(database, "records", "kind = 1", changes, first=2, last=steps)
        database.execute("UPDATE jobs SET status = json_set(status, '$.progress.step', ?)", [steps])
    service.start()


def test_a_million_steps_are_sampled_and_zooming_finds_each_one(browser, theatre):
    stage = theatre()
    job = stage.submit(args=ENDLESS)
    (rank,) = stage.ranks(job)
    report(rank, 1, 1, loss=1)
    rank.end()
    job.wait()
    stretch(stage.service, 1_000_000)

    def steps():
        return [x for x, y in browser.line("Loss", "Training") if x == y]

    browser.open(stage.service, f"/jobs/{job.id}")
    browser.see("About 1 step in 667 is shown.")
    assert (len(steps()), steps()[0], steps()[-1]) == (1500, 1, 1_000_000)

    area = browser.find(".area")
    ActionChains(browser.driver).click_and_hold(area).move_by_offset(60, 0).release().perform()
    browser.until(lambda: "from=" in browser.fragment(), "the dragged range in the link")
    link = parse_qs(urlsplit(browser.fragment()).query)
    low, high = float(link["from"][0]), float(link["to"][0])
    assert 60 / area.rect["width"] < (high - low) / 1_000_000 < 75 / area.rect["width"]  # the axis takes some width
    browser.until(lambda: 1400 < sum(low <= step <= high for step in steps()) <= 1502, "the dragged range")
    browser.open(stage.service, f"/jobs/{job.id}?from=700000&to=700500")
    browser.until(lambda: steps() == list(range(699_999, 700_501)), "every step of a linked range")
    browser.find(".area").send_keys(Keys.LEFT, Keys.LEFT, Keys.LEFT)
    assert browser.texts(".legend small") == ["step 700,498"]
    browser.press("0")
    browser.until(lambda: len(steps()) == 1500 and "from" not in browser.fragment(), "the whole run again")


def test_smoothing_does_not_lag_and_the_view_is_in_the_link(browser, service):
    job = service.run(**tiny_spec(service, args={"max_steps": 41, "learning_rate": 0.01}))
    browser.open(service, f"/jobs/{job.id}?smoothing=0.52")
    browser.find("[type=range]").send_keys(Keys.LEFT, Keys.LEFT)
    assert browser.fragment().endswith("?smoothing=0.5")
    browser.click("Time")
    browser.click("Gradient norm")
    browser.press("l", "2")
    browser.see("Finished.", ".events")
    browser.driver.refresh()
    browser.click("Overview")
    browser.see("Log scale", "[aria-pressed=true]")
    assert browser.texts("[aria-pressed=true]") == ["Time", "Log scale"]
    assert browser.texts(".plot h2")[:2] == ["Gradient norm", "Loss"]

    weighted = [(0.5 ** abs(index - 20), loss) for index, loss in enumerate(job.column("loss"))]
    mean = sum(weight * loss for weight, loss in weighted) / sum(weight for weight, _ in weighted)
    seconds = job.column("time")[20] - job.show()["started_at"]
    smoothed, losses = browser.line("Loss", "Training smoothed"), job.column("loss")
    assert smoothed[20] == pytest.approx([seconds, mean])
    # So runs that start at one point are drawn from it, however they part.
    assert smoothed[0][1] == losses[0]
    assert smoothed[1][1] == pytest.approx((losses[0] + 2 * losses[1] + losses[2]) / 4)


def test_unknown_members_and_events_are_shown(browser, theatre):
    stage = theatre()
    job = stage.submit(args=LONG)
    (rank,) = stage.ranks(job)
    report(rank, 1, 2, loss=None, moon_share=0.25, note="text")
    rank.send("event", event="phase_of_the_moon", message="Full", data={"lit": 1})
    browser.open(stage.service, f"/jobs/{job.id}")
    browser.until(lambda: browser.line("Moon share") == [[1, 0.25], [2, 0.25]], "a chart of the unknown member")
    assert browser.texts(".plot h2") == ["Moon share"]
    browser.click("Events")
    browser.click("Phase of the moon")
    assert browser.texts(".events .message") == ["Full"]


PROGRAM = """
print("hello from rank", os.environ["RANK"])
lockstep.report("plan", num_examples=56403)
for step in (10, 20):
    lockstep.report(step=step, loss=1 / step, examples=4)
if os.environ["RANK"] == "0":
    lockstep.report("evaluation", step=20, metrics={"f1": 0.75})
time.sleep(600)
"""


def test_a_command_job_shows_what_it_reports(browser, launch):
    service = allow_commands(launch)
    job = service.submit(command=python(PROGRAM), workers=2)
    browser.open(service, f"/jobs/{job.id}")
    browser.fill("token", f"{TOKEN}\n")
    browser.until(lambda: browser.line("Loss", "Training") == [[10, 0.1], [20, 0.05]], "its steps")
    browser.until(lambda: browser.line("Evaluation F1") == [[20, 0.75]], "its own metric")
    browser.see("56,403 examples", ".plan")
    assert not re.search("null|NaN|undefined", browser.texts("body")[0])

    browser.click("Logs")
    browser.click("Rank 1")
    browser.see("hello from rank 1", ".log")
    browser.click("Clone")
    browser.click("Start the job")
    browser.until(lambda: len(service.get("/v1/jobs")["data"]) == 2, "the clone")
    assert service.get("/v1/jobs")["data"][0]["spec"] == job.show()["spec"]
