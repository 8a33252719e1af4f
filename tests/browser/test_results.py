"""What is done with a trained model: asking it, judging its answers, and exporting it."""

import csv
import json
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from support.api import json_lines
from support.browser import MARKUP
from support.tiny import LLAMA, tiny_spec

TEMPLATE = (
    "{% for turn in messages %}{{ turn.role[0] }}:{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
# Notes the body of each request for an answer, and whether the page has closed it.
WATCH = """
const plain = window.fetch;
window.asked = [];
window.fetch = (url, options) => {
  if (url.endsWith("completions")) window.asked.push(options);
  return plain(url, options);
};
"""
ASKED = "return window.asked.splice(0).map(({ body, signal }) => ({ ...JSON.parse(body), closed: signal.aborted }))"
ANSWERS = "return [...document.querySelectorAll('.turn:last-child .sample')].map((pre) => pre.lastChild.data)"


def chat(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def learner(service, rows, args=(), **fields):
    """A spec that learns the rows by heart."""
    args = {"max_steps": 60, "learning_rate": 0.02, "effective_batch_size": len(rows), **dict(args)}
    # Fresh tied weights repeat their last token without end.
    config = {**LLAMA, "max_position_embeddings": 60_000, "tie_word_embeddings": True}
    dataset = service.write("by-heart.jsonl", rows)
    return tiny_spec(service, config=config, args=args, train_dataset=dataset, tokenizer="bytes", **fields)


def send(browser, text):
    browser.fill("message", f"{text}\n")
    browser.until(lambda: browser.texts(".turn:last-child .prompt") == [text], "the question")
    browser.see("Send", ".composer button")
    return browser.run(ANSWERS)


def test_the_base_and_the_tuned_model_answer_side_by_side(browser, service):
    rows = [chat("hi", "<img src=x>"), chat("bye", "so long")]
    job = service.run(**learner(service, rows, {"save_steps": 30}, chat_template=TEMPLATE, max_length=60_000))
    browser.emulate(width=360)
    browser.open(service, f"/jobs/{job.id}/try?max_tokens=12")
    browser.run(WATCH)
    base, tuned = send(browser, "hi")
    request = {"model": f"{job.id}@0", "messages": rows[0]["messages"][:1], "temperature": 0, "max_tokens": 12}
    assert base == service.expect(200, "POST", "/v1/chat/completions", request)["choices"][0]["message"]["content"]
    assert tuned == "<img src=x>"
    assert browser.texts(".answer small") == ["Cut off at the most tokens.", ""]
    assert browser.fits(360)

    browser.run(ASKED)
    browser.choose("checkpoint", "30")
    browser.fill("system", "Be brief")
    browser.fill("temperature", "0.5")
    send(browser, "bye")
    for asked, step, earlier in zip(browser.run(ASKED), (0, 30), (base, tuned), strict=True):
        assert (asked["model"], asked["temperature"]) == (f"{job.id}@{step}", 0.5)
        assert [turn["content"] for turn in asked["messages"]] == ["Be brief", "hi", earlier, "bye"]
    assert browser.fragment().endswith("?max_tokens=12&checkpoint=30&system=Be+brief&temperature=0.5")

    browser.click("Start over")
    browser.fill("temperature", "0")
    browser.fill("max_tokens", "59000")
    browser.fill("message", "hi\n")
    browser.find(".answer:first-of-type[aria-busy=true] .sample")
    browser.run("document.querySelector('[data-key=stop]').click()")  # it moves as the answer grows
    browser.see("Stopped.", ".answer")
    assert [asked["closed"] for asked in browser.run(ASKED)] == [True, True]

    browser.click("Start over")
    too_long = "x" * 60_001
    browser.run("document.querySelector('[name=message]').value = arguments[0]", too_long)
    browser.click("Send")
    browser.see("the model can continue 1 to 59999", ".answer .problem")
    browser.until(lambda: browser.find("[name=message]").get_property("value") == too_long, "the question back")


def test_a_model_without_a_template_continues_text(browser, service):
    job = service.run(**learner(service, [{"text": "one two three"}]))
    browser.open(service, f"/jobs/{job.id}?max_tokens=20")
    browser.click("Try it")
    browser.find("[name=message]").send_keys("one t", Keys.ENTER)
    browser.see("no chat template", ".notice")
    browser.see("one two three", ".answer")
    assert browser.texts(".turn .prompt") == ["one t"]
    assert "mode=text" in browser.fragment()

    browser.open(service)
    loaded = {f"{job.id}@0", f"{job.id}@60"}
    browser.until(lambda: set(browser.texts("aside .items small a")) == loaded, "both models under Devices")
    browser.click(f"{job.id}@60")
    browser.see("one two three", ".answer")


def test_wrong_answers_are_counted_and_listed_first(browser, service):
    rows = [chat("hi", "hello"), chat("bye", "so long")]
    held_out = service.write("held-out.jsonl", [rows[0], chat("bye", MARKUP), rows[1], chat("hi", "hello ")])
    args = {"predict_with_generate": True, "generation_max_new_tokens": 40, "eval_on_start": True}
    job = service.run(**learner(service, rows, args, chat_template=TEMPLATE, eval_dataset=held_out))
    browser.open(service, f"/jobs/{job.id}")
    browser.see("Evaluation exact match\n50%", ".figures")
    assert browser.line("Evaluation exact match") == [[0, 0], [60, 0.5]]
    assert browser.line("Evaluation token accuracy") == [[e["step"], e["accuracy"]] for e in job.records("evaluations")]
    assert len(browser.texts(".plot h2")) == 6
    assert "valuation accuracy" not in browser.texts("main")[0]

    browser.emulate(width=360)
    browser.click("Predictions")
    browser.see("Wrong: 2 of 4 examples", "h2")
    shown = browser.rows(".predictions tbody tr")
    assert [row[0] for row in shown[:2]] == ["1 Wrong", "3 Wrong"]
    assert [row[2:4] for row in shown[:2]] == [[MARKUP, "so long"], ["hello·", "hello"]]
    assert "bye" in shown[0][1]
    assert browser.fits(360)

    # The worst rows of a large file are found wherever they stand.
    (model,) = json_lines(job.artifact("predictions.jsonl"))[:1]
    many = ({**model, "index": i, "loss": i * 7919 % 20_000, "exact_match": i != 12_345} for i in range(20_000))
    lines = [json.dumps(row) for row in many]
    Path(job.show()["artifacts_path"], "predictions.jsonl").write_text("\n".join(["{torn", *lines]))
    browser.driver.refresh()
    browser.see("Wrong: 1 of 20,000 examples", "h2")
    shown = browser.rows(".predictions tbody tr")
    assert shown[0][0] == "12345 Wrong"
    assert [row[-1] for row in shown[1:]] == [f"{loss:,}" for loss in range(19_999, 19_900, -1)]
    browser.see("Lines that cannot be read, and are left out: 1.")


def test_a_result_is_exported_in_another_form_and_metrics_as_csv(browser, service):
    job = service.run(**learner(service, [{"text": "one"}], {"max_steps": 3}, lora={}))
    browser.open(service, f"/jobs/{job.id}/files")
    browser.click("Export as…")
    browser.find("[name=merge]").click()
    browser.choose("dtype", "bf16")
    browser.choose("gguf", "f16")
    browser.click("Export")
    browser.see("model.gguf", ".artifacts")
    browser.see("in bf16, and as GGUF in f16.", ".notice")
    assert b'"BF16"' in job.artifact("model.safetensors")

    browser.click(f"{job.id}-metrics.csv")
    (download,) = browser.until(lambda: list(browser.downloads.glob("*.csv")), "the download")
    losses = [float(row["loss"]) for row in csv.DictReader(download.read_text().splitlines())]
    assert losses == pytest.approx(job.column("loss"))
