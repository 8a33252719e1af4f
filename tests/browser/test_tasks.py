"""DPO, classification, early stopping, and what a command reports of its own."""

import json
import re

import pytest
from selenium.webdriver.support.ui import Select

from support.api import json_lines
from support.commands import TOKEN, allow_commands, python
from support.text_tasks import STOPS_AT_STEP_4, classification_spec, dpo_spec
from support.tiny import tiny_spec

MARKUP = "<img src=x onerror=alert(1)>"


def points(records, member):
    return [[record["step"], record[member]] for record in records]


def assert_nothing_is_missing(browser):
    assert not re.search("null|NaN|undefined|erplexity", browser.texts("body")[0])


def test_a_dpo_job_shows_its_first_pair_and_its_rewards(browser, service):
    job = service.run(**dpo_spec(service, args={"beta": 0.25, "loss_type": "ipo"}), save_predictions=True)
    browser.open(service, f"/jobs/{job.id}?log=1")
    for words in "8 pairs with", "A step takes 4 pairs", "with the ipo loss and a beta of 0.25":
        browser.see(words, ".plan")
    assert browser.texts(".chosen mark") == ["1<|endoftext|>"]
    assert browser.texts(".rejected mark") == ["<b>Who knows<|endoftext|>"]
    charts = {
        "Reward margin": "reward_margin",
        "Reward accuracy": "reward_accuracy",
        "Chosen reward": "reward_chosen",
        "Rejected reward": "reward_rejected",
    }
    usual = ["Learning rate", "Gradient norm", "Tokens per second"]
    assert browser.texts(".plot h2") == ["Loss", *charts, *usual, "Share of tokens computed"]
    shares = [
        {**step, "share": step["batch_computed_tokens"] / step["batch_tokens"]} for step in job.records("metrics")
    ]
    assert browser.line("Share of tokens computed") == points(shares, "share")
    browser.see("those tokens are computed once", ".plan")
    for title, member in charts.items():
        assert browser.line(title, "Training") == points(job.records("metrics"), member)
        assert browser.line(title, "Evaluation") == points(job.records("evaluations"), member)
    assert any(tick.startswith("-") for tick in browser.painted("Rejected reward"))  # so its scale stayed linear
    browser.see("Evaluation reward accuracy", ".figures")
    assert_nothing_is_missing(browser)

    browser.click("Predictions")
    pairs = json_lines(job.artifact("predictions.jsonl"))
    browser.see(f"Wrong: {sum(pair['reward_margin'] <= 0 for pair in pairs)} of 8 pairs", "h2")
    margins = [float(row[3]) for row in browser.rows(".predictions tbody tr")]
    assert sorted(margins) == pytest.approx(sorted(pair["reward_margin"] for pair in pairs), rel=1e-3)


def test_the_reference_pass_shows_its_progress(browser, theatre):
    stage = theatre()
    job = stage.service.submit(**dpo_spec(stage.service))
    (rank,) = stage.ranks(job)
    rank.pulse("reference", advance=True, progress={"done": 3, "total": 16, "unit": "pairs"})
    browser.open(stage.service, f"/jobs/{job.id}")
    browser.see("Reference pass 3 of 16 pairs", ".notice")
    assert browser.find(".notice progress").get_property("position") == 3 / 16
    browser.open(stage.service)
    browser.see("Reference pass 3 of 16 pairs", ".jobs")


def test_a_classifier_shows_its_labels_scores_and_confusion(browser, service):
    spec = classification_spec(service, [MARKUP, "no", "no", "no"] * 2, args={"eval_on_start": True})
    job = service.run(**spec, save_predictions=True)
    evaluations = job.records("evaluations")
    browser.open(service, f"/jobs/{job.id}")
    browser.see("It tells 2 labels apart, with a new head.", ".plan")
    browser.see(f"learns the label {MARKUP}")
    assert browser.rows(".labels tbody tr") == [[MARKUP, "2", "25%"], ["no", "6", "75%"]]
    assert browser.line("Evaluation accuracy") == points(evaluations, "accuracy")
    assert browser.line("Evaluation F1") == points(evaluations, "f1")

    assert browser.texts(".confusion [scope=col]") == [MARKUP, "no", "Recall"]
    assert browser.texts(".confusion [scope=row]") == [MARKUP, "no"]
    for evaluation in evaluations:
        Select(browser.find(".chooser select")).select_by_value(str(evaluation["step"]))
        shown = [list(map(int, row[1:-1])) for row in browser.rows(".confusion tbody tr")]
        assert shown == evaluation["confusion"]
    assert not browser.texts("main img")
    assert_nothing_is_missing(browser)

    assert not browser.find("#tab-try").is_displayed()
    browser.click("Predictions")
    browser.see(f"Wrong: {round(8 * (1 - evaluations[-1]['accuracy']))} of 8 examples", "h2")
    rows = json_lines(job.artifact("predictions.jsonl"))
    rows.sort(key=lambda row: (row["label"] == row["expected"], -row["loss"]))
    assert [row[1:3] for row in browser.rows(".predictions tbody tr")] == [[r["expected"], r["label"]] for r in rows]
    browser.click("Files")
    browser.click("Export as…")
    assert browser.texts("dialog label span") == ["Weights"]
    browser.click("Cancel")
    browser.open(service)
    browser.see("Classification · a fresh bert model", ".jobs")
    browser.see(f"accuracy {100 * evaluations[-1]['accuracy']:.3g}%", ".jobs")


def test_a_large_matrix_is_shaded_by_row_and_names_its_worst_mistakes(browser, theatre):
    stage = theatre()
    labels = [f"{index:02} {'a long name ' * 9}" for index in range(77)]
    job = stage.service.submit(**classification_spec(stage.service, [label.strip() for label in labels]))
    (rank,) = stage.ranks(job)
    confusion = [[(row == column) * (1 + 10 * row) for column in range(77)] for row in range(77)]
    confusion[0][0], confusion[1][76], confusion[76][3] = 0, 22, 30
    rank.send("evaluation", record={"step": 0, "loss": 1, "accuracy": 1, "f1": 0.5, "confusion": confusion})
    browser.emulate(width=400)
    browser.open(stage.service, f"/jobs/{job.id}")
    browser.find(".confusion")
    shades = browser.run("return [...document.querySelectorAll('.confusion td[title]')].map((td) => td.className)")
    assert shades == ["shade-3 right", "shade-4", *["shade-5 right"] * 74, "shade-1", "shade-5 right"]
    assert browser.texts(".confusion td.recall")[:3] == ["–", "33.3%", "100%"]
    mistakes = [re.findall(r"\d+", mistake) for mistake in browser.texts(".mistakes li")]
    assert mistakes == [["76", "03", "30", "791"], ["01", "76", "22", "33"]]
    assert browser.run("return document.documentElement.scrollWidth") <= 400
    shares = [float(tick[:-1]) for tick in browser.painted("Evaluation accuracy") if "%" in tick]
    assert 0 <= min(shares) < max(shares) == 100


def test_an_early_stop_looks_finished_and_tasks_can_be_compared(browser, service):
    stopped = service.run(**classification_spec(service, ["a", "b"] * 2, args=STOPS_AT_STEP_4))
    other = service.run(**dpo_spec(service))
    browser.open(service, f"/jobs/{stopped.id}")
    browser.see(stopped.events("early_stopped")[0]["message"], ".notice")
    browser.see("It stops early once an evaluation does not improve the loss.", ".plan")
    browser.see("of at most 50", ".figures")
    assert browser.find(".figures progress").get_property("position") == 1
    browser.open(service)
    browser.see("stopped early at 4", f"[data-job='{stopped.id}']")

    browser.open(service, f"/compare?jobs={stopped.id},{other.id}")
    browser.see("These jobs have different tasks")
    assert browser.line("Evaluation F1", stopped.id) == points(stopped.records("evaluations"), "f1")
    assert browser.line("Reward margin", other.id) == points(other.records("metrics"), "reward_margin")
    results = {row[0]: row[1:] for row in browser.rows(".side-by-side tbody tr")}
    assert results["Steps"] == ["4, stopped early", "4"]
    assert results["Evaluation reward margin"][0] == results["Evaluation F1"][1] == "–"


def test_the_form_shows_the_settings_of_its_task(browser, service):
    def shown():
        names = ["args.beta", "args.loss_type", "sample_prompts", "train_dataset.text_field"]
        return [name for name in names if browser.find(f'[name="{name}"]').is_displayed()]

    source = service.run(
        **dpo_spec(service, args={"loss_type": ["hinge", "ipo"], "loss_weights": [1, 2]}, dry_run=True)
    )
    browser.open(service, f"/new?from={source.id}")
    assert shown() == ["args.beta", "args.loss_type", "sample_prompts"]
    assert Select(browser.find('[name="args.loss_type"]')).first_selected_option.text == '["hinge","ipo"]'
    browser.choose("args.loss_type", "robust")
    browser.choose("args.metric_for_best_model", "reward_margin")
    browser.fill("args.beta", "0.5")
    browser.fill("args.early_stopping_patience", "2")
    browser.find('[name="args.load_best_model_at_end"]').click()
    args = service.submit(**browser.typed_spec(), dry_run=True).show()["spec"]["args"]
    assert (args["loss_type"], args["beta"], args["early_stopping_patience"]) == (["robust"], 0.5, 2)
    assert (args["greater_is_better"], args["load_best_model_at_end"]) == (True, True)

    for task, fields in ("classification", []), ("causal_lm", ["sample_prompts"]), ("classification", []):
        browser.choose("task", task)
        assert shown() == [*fields, "train_dataset.text_field"]
        assert service.submit(**browser.typed_spec(), dry_run=True).show()["spec"]["task"] == task
    scores = Select(browser.find('[name="args.metric_for_best_model"]')).options
    assert [option.text for option in scores] == ["loss", "accuracy", "F1"]


def test_the_form_asks_for_answers_exports_and_reports(browser, service):
    source = service.run(**tiny_spec(service, eval_dataset={"split": 0.25}, lora={}, dry_run=True))
    browser.open(service, f"/new?from={source.id}")
    for name in "args.predict_with_generate", "lora.merge", "tensorboard":
        browser.find(f'[name="{name}"]').click()
    assert browser.find("[name=save_predictions]").is_selected()
    browser.fill("args.generation_max_new_tokens", "9")
    choices = {"args.metric_for_best_model": "exact match", "export.dtype": "bf16", "export.gguf": "q8_0"}
    for name, value in choices.items():
        Select(browser.find(f'[name="{name}"]')).select_by_visible_text(value)
    assert "token accuracy" in browser.texts('[name="args.metric_for_best_model"] option')
    spec = service.submit(**browser.typed_spec(), dry_run=True).show()["spec"]
    assert spec["export"] == {"dtype": "bf16", "gguf": "q8_0"}
    assert spec["save_predictions"] and spec["tensorboard"] and spec["lora"]["merge"]
    assert (spec["args"]["metric_for_best_model"], spec["args"]["generation_max_new_tokens"]) == ("exact_match", 9)

    browser.find('[name="args.predict_with_generate"]').click()
    assert service.submit(**browser.typed_spec(), dry_run=True).show()["spec"]["args"]["greater_is_better"] is False
    browser.choose("task", "classification")
    assert browser.typed_spec()["export"] == {"dtype": "bf16"}
    browser.fill("webhook", f"{service.url}/told")
    browser.click("Check it first")
    browser.see("--allow-webhook", "#field-webhook-problem")


def test_the_form_shows_every_fault_of_a_refusal(browser, service):
    browser.open(service, "/new")
    editor = browser.find(".json")
    editor.clear()
    args = {"beta": -1, "learning_rate": "fast", "adam_beta1": 2, "<b>": 1}
    editor.send_keys(json.dumps({"task": "dpo", "model": "m", "train_dataset": "d.txt", "args": args}))
    browser.click("Start the job")
    for name in "args.beta", "args.learning_rate":
        browser.see(name, f'[id="field-{name}-problem"]')
    for words in "args.adam_beta1", "args.<b>", "Correct the marked fields: Learning rate, Beta.":
        browser.see(words, "aside .problem")
    assert browser.run("return document.activeElement.name") == "args.learning_rate"


def test_training_from_a_checkpoint_keeps_the_task_and_a_lora_jobs_base(browser, service):
    spec = classification_spec(service, ["a", "b"] * 2, args={"save_steps": 4, "seed": 7}, lora={"r": 2})
    source = service.run(**spec)
    browser.open(service, f"/jobs/{source.id}/files")
    browser.see("Eval F1", "th")
    browser.click("Train from here")
    browser.see(f"New job, from step 4 of {source.id}", "h1")
    typed = browser.typed_spec()
    assert typed["lora"] == {"from": f"{source.id}@4"}
    typed["args"] |= {"do_train": False}
    again = service.run(**typed, eval_dataset=spec["eval_dataset"])
    assert again.show()["last_evaluation"]["loss"] == source.show()["last_evaluation"]["loss"]

    whole = service.run(**dpo_spec(service, args={"save_steps": 4}))
    browser.open(service, f"/new?from={whole.id}&step=4")
    browser.see(whole.id, "h1")
    assert browser.typed_spec() == {"task": "dpo", "model": f"{whole.id}@4"}


PROGRAM = """
lockstep.report(step=1, loss=2, metrics={"rewards/margins": 0.5, "__proto__": 3, "<b>": 4, "Loss": 5})
lockstep.report(step=2, loss=1)
lockstep.report("evaluation", step=2, loss=7, metrics={"eval_loss": 7, "eval_rewards/margins": 1, "eval_runtime": 9})
result = FOLDER / "final model" / "a#b"
result.mkdir(parents=True)
(result / "weights.txt").write_text("nested")
"""


def test_a_commands_own_metrics_get_one_chart_each_and_its_files_may_be_nested(browser, launch):
    service = allow_commands(launch)
    job = service.run(command=python(PROGRAM))
    browser.open(service, f"/jobs/{job.id}")
    browser.fill("token", f"{TOKEN}\n")
    browser.until(lambda: browser.line("Rewards/margins", "Evaluation") == [[2, 1]], "its own metric")
    assert browser.line("Rewards/margins", "Training") == [[1, 0.5]]
    assert browser.texts(".plot h2") == ["Loss", "Rewards/margins", "Proto", "<b>", "Loss (Loss)"]
    browser.click("Files")
    browser.click("final model/a#b/weights.txt")
    browser.until(lambda: [file.read_text() for file in browser.downloads.glob("*.txt")] == ["nested"], "the download")
