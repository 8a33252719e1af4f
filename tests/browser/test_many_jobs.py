"""The list when it is long, and the comparison of a sweep."""

import pytest

from support.browser import MARKUP
from support.tiny import tiny_spec


def names(browser):
    return browser.texts(".jobs .title .name[href]")


def see_names(browser, expected):
    browser.until(lambda: names(browser) == expected, f"the jobs {expected}")


def bury_an_active_job(service, count):
    """The oldest job goes on preparing. Returns the others, which have ended; the newer, the lower the rate."""
    spec = tiny_spec(service)
    service.submit(**spec, name="active")
    specs = ({**spec, "name": f"no. {n}", "args": {"learning_rate": (count - n) * 2e-5}} for n in range(count))
    jobs = [service.submit(**each) for each in specs]
    for job in reversed(jobs):
        job.post("cancel")
    return jobs


def test_the_list_is_ordered_folded_sorted_and_edited(browser, theatre):
    service = theatre(real=()).service
    jobs = bury_an_active_job(service, 51)
    for _ in range(2):
        service.submit(**tiny_spec(service), name="check", dry_run=True).post("cancel")
    ended = [f"no. {number}" for number in range(51)]
    browser.open(service)
    see_names(browser, ["active", *ended[:1:-1]])
    browser.click("Next")
    see_names(browser, ["no. 1", "no. 0"])
    for named, fragment, first in (jobs[2].id, "/?page=2", "no. 1"), ("job-000000000000", "/", "active"):
        browser.open(service, f"/?after={named}")
        browser.until(lambda shown=(fragment, [first]): (browser.fragment(), names(browser)[:1]) == shown, "its page")
    browser.click("Next")
    browser.click("Previous")
    browser.click("Show 2 dry runs")
    see_names(browser, ["active", "check", "check", *ended[:3:-1]])
    browser.click("Hide 2 dry runs")

    browser.click("Job")
    see_names(browser, ["active", *ended[:49]])
    browser.click("Columns")
    assert browser.texts("dialog fieldset:first-child label") == ["args.learning_rate", "dry_run", "train_dataset.path"]
    browser.find("[value='args.learning_rate']").click()
    browser.click("Show these")
    browser.click("learning_rate")
    assert names(browser)[:4] == ["no. 50", "no. 49", "active", "no. 48"]
    browser.click("learning_rate")
    assert browser.fragment() == "/?sort=-args.learning_rate&columns=args.learning_rate"
    browser.run("localStorage.clear()")
    browser.driver.refresh()
    browser.see("learning_rate", "[aria-sort=descending]")
    assert names(browser)[:2] == ["no. 0", "no. 1"]
    assert float(browser.texts("td.setting")[0]) == 51 * 2e-5

    browser.press("j", "x")
    browser.click("Rename")
    browser.press(f"{MARKUP}\n")
    browser.see(MARKUP, ".jobs")
    assert jobs[0].show()["name"] == MARKUP
    browser.emulate(width=360)
    assert browser.fits(360)
    service.expect(200, "DELETE", jobs[0].path)
    browser.until(lambda: names(browser)[0] == "no. 1", "the deleted job to go")


@pytest.mark.slow
def test_a_list_too_long_to_load_says_so_and_still_has_its_active_job(browser, theatre):
    service = theatre(real=()).service
    bury_an_active_job(service, 501)
    browser.open(service, "/?sort=job")
    browser.see("Only the active jobs and the newest 500 are sorted")
    assert names(browser)[:2] == ["active", "no. 1"]
    browser.click("Load older jobs")
    browser.see("1 to 50 of 502")
    assert names(browser)[:2] == ["active", "no. 0"]
    assert "Only the active" not in browser.texts("main")[0]


@pytest.mark.slow
def test_a_sweep_opens_as_one_comparison(browser, service):
    data = service.write("lines.txt", "one two\n" * 4)
    group = f"a&b {MARKUP}"
    spec = tiny_spec(service, train_dataset=data, eval_dataset=data, tokenizer="bytes", sample_prompts=[MARKUP])
    rates = [number / 1000 for number in range(1, 11)]
    jobs = [
        service.submit(**{**spec, "args": {"learning_rate": rate}}, name=f"rate {rate}", metadata={"sweep": group})
        for rate in rates
    ]
    service.submit(**spec, metadata={"sweep": "another"}, dry_run=True)
    browser.open(service)
    browser.click("Sweep")
    browser.see("10 jobs, of which 10 have ended")
    ranked = sorted(jobs, key=lambda job: job.show()["last_evaluation"]["loss"])
    name = {job: job.show()["name"] for job in jobs}
    assert names(browser) == [name[job] for job in ranked]
    assert browser.texts("th.setting") == ["learning_rate"]
    assert browser.texts("td.setting") == [name[job].split()[1] for job in ranked]
    for job in jobs:
        last = [[3, job.show()["last_evaluation"]["loss"]]]
        browser.until(lambda job=job, last=last: browser.line("Evaluation loss", name[job]) == last, "each line")
    assert set(browser.texts("[data-key=Loss] .legend .name")) == {name[job] for job in ranked[:8]}

    for job in ranked[0], ranked[9]:
        browser.find(f"[data-job='{job.id}'] input").click()
    browser.driver.refresh()
    browser.see(name[ranked[9]], ".answers figcaption")
    assert set(browser.texts("[data-key=Loss] .legend .name")) == {name[job] for job in [*ranked[1:8], ranked[9]]}
    assert browser.texts(".answers .prompt") == [MARKUP]
    for position, step in (-1, "3"), (0, "0"):
        browser.choose("step", step)
        written = ranked[9].events("sample")[position]["data"]["text"]
        assert browser.run("return document.querySelector('.answers :last-child > .sample').firstChild.data") == written
    browser.emulate(width=360)
    browser.until(lambda: browser.fits(360), "the page to fit a phone")
    browser.open(service, "/compare?sweep=none")
    browser.see("There is no sweep none.")
