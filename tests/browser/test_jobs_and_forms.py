import json

from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from support.api import upload
from support.browser import MARKUP
from support.tiny import GPT2, mixed_data, tiny_spec, token_rows


def test_the_list_shows_progress_devices_and_the_queue(browser, theatre):
    stage = theatre(gpus=2)
    browser.open(stage.service)
    browser.see("No jobs yet")

    first = stage.submit(name="first", workers=2, args={"max_steps": 40})
    rank, _ = stage.ranks(first, 2)
    rank.send("metrics", record={"step": 1, "loss": 2.5, "batch_tokens": 100, "tokens_per_second": 10})
    second = stage.submit(name="second", workers=1, metadata={"team": "blue"})
    browser.see("1 / 40", ".jobs")
    browser.see("6m 30s left", ".jobs")
    reason = second.when(lambda job: job["state"] == "queued" and job["queue_reason"], "a reason")["queue_reason"]
    browser.see(reason, "[data-key=Queue]")
    assert browser.texts("[data-key=Devices] a") == ["first", "first"]

    browser.press("/", "team=blue")
    assert browser.texts(".jobs .title a") == ["second"]
    browser.open(stage.service, "/?state=running")
    browser.until(lambda: browser.texts(".jobs .title a") == ["first"], "the running job alone")


def test_jobs_are_chosen_by_keyboard_and_compared(browser, service):
    spec = tiny_spec(service)
    jobs = {
        name: service.run(**{**spec, "name": name, "args": {"effective_batch_size": size, "num_train_epochs": 1}})
        for name, size in (("small", 4), ("large", 8))
    }
    browser.open(service)
    browser.see("small", ".jobs")
    browser.press("j", "x", "j", "x", "c")
    browser.see("args.effective_batch_size\t8\t4", ".differences")
    assert browser.texts(".differences tbody th") == ["args.effective_batch_size"]
    browser.click("Tokens")
    for name, job in jobs.items():
        assert browser.line("Loss", name) == [[step["tokens_seen"], step["loss"]] for step in job.records("metrics")]

    service.expect(200, "DELETE", jobs["large"].path)
    browser.see(f"There is no job {jobs['large'].id}.")
    assert browser.line("Loss", "large") == []
    browser.press("?")
    browser.see("Compare the selected jobs", "dialog")
    browser.press(Keys.ESCAPE)
    browser.until(lambda: not browser.texts("dialog"), "the help to close")
    browser.press("g")
    browser.see("small", ".jobs")
    browser.press("j", Keys.ENTER)
    browser.see("small", "h1")


def shown_job(browser, service):
    browser.until(lambda: browser.fragment().startswith("/jobs/"), "the new job's page")
    return service.get(f"/v1{browser.fragment()}")


def test_the_form_uploads_explains_checks_and_starts(browser, service, tmp_path):
    dataset = tmp_path / "my rows.jsonl"
    dataset.write_text("".join(json.dumps(row) + "\n" for row in token_rows([9] * 10)))
    browser.open(service, "/new")
    browser.fill("model", json.dumps({"config": GPT2}))
    browser.click("Start the job")
    browser.see("train_dataset is required", '[id="field-train_dataset.path-problem"]')
    browser.find("[type=file]").send_keys(str(dataset))
    browser.see("Uploaded my rows.jsonl")
    browser.fill("args.learning_rate", "fast")
    browser.click("Start the job")
    browser.see("learning_rate", '[id="field-args.learning_rate-problem"]')
    assert browser.run("return document.activeElement.name") == "args.learning_rate"

    browser.fill("args.learning_rate", "2e-3")
    browser.find("[name=lora]").click()
    browser.fill("lora.r", "2")
    browser.click("Check it first")
    browser.see("Trains a LoRA adapter", ".plan")
    checked = shown_job(browser, service)
    assert checked["spec"]["dry_run"]
    assert (checked["spec"]["args"]["learning_rate"], checked["spec"]["lora"]["r"]) == (0.002, 2)
    browser.click("Train with this spec")
    browser.click("Start the job")
    browser.see("Succeeded", ".heading .badge")
    assert shown_job(browser, service)["spec"] == {**checked["spec"], "dry_run": False}


def test_the_form_checks_whether_qlora_fits(browser, service):
    source = service.run(**tiny_spec(service, lora={}, dry_run=True))
    browser.open(service, f"/new?from={source.id}")
    for name, choice in ("quantization", "4 bits, double"), ("sharding", "full"), ("device", "cuda"):
        Select(browser.find(f"[name={name}]")).select_by_visible_text(choice)
    browser.fill("workers", "8")
    browser.fill("memory_limit_bytes", "80e9")
    browser.click("Check it first")
    for words in ("kept in 4 bits", "Calculated for 8 workers on GPUs", "divide the weights", "That fits in"):
        browser.see(words, ".plan")
    assert shown_job(browser, service)["spec"]["quantization"]["bnb_4bit_use_double_quant"] is True


def test_the_form_names_a_split_and_its_columns(browser, service):
    service.write("set/dev.jsonl", [{"question": "q", "answer": "a"}] * 3)
    service.write("set/train.jsonl", [])
    source = service.run(**tiny_spec(service, tokenizer="bytes", dry_run=True))
    browser.open(service, f"/new?from={source.id}")
    browser.fill("train_dataset.path", "set")
    browser.fill("train_dataset.split", "validation")
    browser.fill("train_dataset.columns", '{"prompt": "question", "completion": "answer"}')
    browser.click("Check it first")
    browser.see("3 examples", ".plan")


def test_a_mixture_shows_its_shares_and_can_be_trained_again(browser, service):
    source = service.run(**tiny_spec(service, dry_run=True, args={"max_steps": 1}, **mixed_data(service)))
    browser.open(service, f"/jobs/{source.id}")
    browser.see("mixed/chats.parquet, 2 times over, gives 8 examples and 58", ".plan")
    browser.click("Train with this spec")
    browser.click("Start the job")
    browser.see("Succeeded", ".heading .badge")
    assert shown_job(browser, service)["spec"] == {**source.show()["spec"], "dry_run": False}


def test_the_form_shows_the_defaults_and_choices_of_the_server(browser, service):
    settled = service.submit(model="m", train_dataset="d.txt", lora={}, dry_run=True).show()["spec"]
    browser.open(service, "/new")
    for section, name in ("args", "learning_rate"), ("args", "effective_batch_size"), ("lora", "r"):
        shown = browser.find(f"[name='{section}.{name}']").get_attribute("placeholder")
        assert float(shown) == settled[section][name]
    arguments = service.get("/openapi.json")["components"]["schemas"]["Spec"]["properties"]["args"]["properties"]
    schedule = Select(browser.find("[name='args.lr_scheduler_type']"))
    assert {option.text for option in schedule.options} == set(arguments["lr_scheduler_type"]["enum"]) - {None}
    assert schedule.first_selected_option.text == settled["args"]["lr_scheduler_type"]


def test_the_form_starts_in_bf16_where_there_are_gpus(browser, theatre, service):
    spec = browser.typed_spec
    browser.open(service, "/new")
    assert spec() == {}
    browser.open(theatre(gpus=1).service, "/new")
    precision = Select(browser.find('[name="args.bf16"]'))
    assert (precision.first_selected_option.text, spec()) == ("bf16", {"args": {"bf16": True}})
    for choice, args in ("tf32", {"tf32": True}), ("fp32", {"tf32": False}), ("fp16", {"fp16": True}):
        precision.select_by_visible_text(choice)
        assert spec() == {"args": args}


def test_a_clone_can_be_edited_as_json(browser, service):
    args = {"max_grad_norm": None, "eval_strategy": "epoch"}
    source = service.run(**tiny_spec(service, args=args, eval_dataset={"split": 0.25}, dry_run=True))
    browser.open(service, f"/new?from={source.id}")
    editor = browser.find(".json")

    def add(text):
        editor.send_keys(Keys.CONTROL, Keys.END)
        editor.send_keys(Keys.BACKSPACE, text)

    add(', "max_lenght": 8}')
    browser.click("Check it first")
    browser.see("max_length", "aside .problem")
    add(",")
    browser.click("Check it first")
    browser.see("JSON", "aside .problem")

    browser.driver.refresh()
    editor = browser.find(".json")
    add(', "name": "edited"}')
    assert browser.find("[name=name]").get_property("value") == "edited"
    browser.click("Check it first")
    assert shown_job(browser, service)["spec"] == {**source.show()["spec"], "name": "edited"}


def test_a_clone_leaves_its_sweep_and_a_checked_spec_does_not(browser, theatre):
    service = theatre(real=()).service
    metadata = {"sweep": "rates", "team": "blue"}
    for dry_run, kept in (False, {"team": "blue"}), (True, metadata):
        source = service.submit(**tiny_spec(service), metadata=metadata, dry_run=dry_run)
        browser.open(service, f"/new?from={source.id}")
        browser.see(source.id, "h1")
        assert browser.typed_spec()["metadata"] == kept


def test_tokens_sign_in_to_read_and_to_write(browser, theatre):
    service = theatre("--token", "full-token-for-the-test", "--read-token", "read-token-for-the-test", real=()).service
    service.headers = {"Authorization": "Bearer full-token-for-the-test"}
    job = service.submit(**tiny_spec(service, name="guarded"))
    browser.open(service, f"/jobs/{job.id}/spec")
    browser.fill("token", "wrong\n")
    browser.see("That is not one of this server's tokens.")
    browser.fill("token", "read-token-for-the-test\n")
    browser.see("guarded", "h1")

    browser.run("sessionStorage.clear()")  # as in a new tab, which has only the cookie
    browser.driver.refresh()
    browser.click("Cancel")
    browser.fill("token", "read-token-for-the-test\n")
    browser.see("That token only reads.", "dialog")
    browser.fill("token", "full-token-for-the-test\n")
    browser.click("Cancel the job")
    job.wait("cancelled")

    browser.click("Sign out")
    browser.see("Sign in", "h1")
    browser.driver.refresh()
    browser.see("Sign in", "h1")


def test_every_page_keeps_text_as_text_and_fits_a_phone(browser, service):
    rows = json.dumps({"text": MARKUP}).encode()
    fields = {"tokenizer": "bytes", "sample_prompts": [MARKUP], "metadata": {MARKUP: MARKUP}, "name": MARKUP * 6}
    job = service.run(**tiny_spec(service, train_dataset=upload(service, rows, "<b>.jsonl")["id"], **fields))
    failed = service.submit(**tiny_spec(service, train_dataset=MARKUP))
    failed.failure()
    browser.emulate(width=360, height=700)
    pages = {
        "/": ".jobs",
        f"/jobs/{job.id}": ".example",
        f"/jobs/{job.id}/events": "h1",
        f"/jobs/{job.id}/spec": "pre",
        f"/jobs/{failed.id}/logs": ".notice",
        f"/compare?jobs={job.id},{failed.id}": ".differences td",
        f"/new?from={job.id}": "h1",
    }
    for page, place in pages.items():
        browser.open(service, page)
        browser.see(MARKUP, place)
        assert browser.fits(360), page
    loaded = browser.run("return performance.getEntriesByType('resource').map(({ name }) => name)")
    assert loaded
    assert all(url.startswith(f"{service.url}/") for url in loaded)


def test_the_theme_follows_the_system_until_one_is_chosen(browser, service):
    job = service.run(**tiny_spec(service))
    browser.open(service, f"/jobs/{job.id}")
    browser.find("canvas")

    def colors():
        chart = "Chart.getChart(document.querySelector('canvas')).data.datasets[1].borderColor"
        return browser.run(f"return [getComputedStyle(document.body).backgroundColor, {chart}]")

    light = colors()
    browser.emulate(scheme="dark")
    browser.until(lambda: not set(colors()) & set(light), "dark colours on the page and in the chart")
    browser.press("t")
    browser.driver.refresh()
    browser.find("canvas")
    assert colors() == light
