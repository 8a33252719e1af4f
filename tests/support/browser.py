"""The dashboard in a real Chromium."""

import json
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import ElementNotInteractableException, StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service as Driver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from support.service import eventually

MARKUP = "<img src=x id=made><b>bold</b>"

TEXTS = "return [...document.querySelectorAll(arguments[0])].map((element) => element.innerText)"
ROWS = """
return [...document.querySelectorAll(arguments[0])].map((row) => [...row.cells].map((cell) => cell.textContent));
"""
CONTROL = """
const scope = document.querySelector("dialog[open]") || document;
return [...scope.querySelectorAll("button:enabled, a")].find((each) => each.innerText === arguments[0]);
"""
LINE = """
const canvas = document.querySelector(`[data-key="${arguments[0]}"] canvas`);
const line = canvas && Chart.getChart(canvas).data.datasets.find(({ label }) => label === arguments[1]);
return line ? line.data.map(({ x, y }) => [x, y]) : [];
"""
# The text that is painted on a chart, found by watching it redraw.
PAINTED = """
const chart = Chart.getChart(document.querySelector(`[data-key="${arguments[0]}"] canvas`)), texts = [];
chart.ctx.fillText = (text) => texts.push(text);
chart.draw();
delete chart.ctx.fillText;
return texts;
"""


def start_chromium():
    options = webdriver.ChromeOptions()
    flags = ["headless=new", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server", "window-size=1100,800"]
    # The name lookups of Chromium's own services would leave the machine.
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Driver(shutil.which("chromedriver")), options=options)


class Browser:
    """Whatever looks for something waits for it."""

    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def open(self, service, fragment="/"):
        self.driver.get(f"{service.url}/#{fragment}")

    def fragment(self):
        return self.run("return location.hash.slice(1)")

    def find(self, selector):
        return eventually(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def texts(self, selector):
        return self.run(TEXTS, selector)

    def rows(self, selector):
        return self.run(ROWS, selector)

    def see(self, text, selector="body"):
        self.until(lambda: any(text in shown for shown in self.texts(selector)), f"{text!r} in {selector}")

    def until(self, probe, what):
        try:
            return eventually(probe, what)
        except BaseException as failure:
            failure.add_note(f"The page shows:\n{self.texts('body')[0]}")
            raise

    def click(self, text):
        """A button or link, in the open dialog if there is one."""

        def clicked():
            try:
                control = self.run(CONTROL, text)
                return control and not control.click()
            except (ElementNotInteractableException, StaleElementReferenceException):
                return False

        self.until(clicked, f"a control named {text!r}")

    def fill(self, name, text):
        field = self.find(f'[name="{name}"]')
        field.clear()
        field.send_keys(text)

    def choose(self, name, value):
        Select(self.find(f'[name="{name}"]')).select_by_value(value)

    def typed_spec(self):
        return json.loads(self.find(".json").get_property("value"))

    def fits(self, width):
        """Whether the page needs no scrolling sideways, and has made no element of users' text."""
        return self.run("return document.documentElement.scrollWidth") <= width and not self.texts("main img")

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def line(self, chart, label=""):
        """The [x, y] pairs that a chart draws."""
        return self.run(LINE, chart, label)

    def painted(self, chart):
        return self.run(PAINTED, chart)

    def emulate(self, width=1100, height=800, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})

    def faults(self):
        """Exceptions and breaches of the content policy. A refused request is the page's to explain."""
        entries = self.driver.get_log("browser")
        return [entry["message"] for entry in entries if entry["level"] == "SEVERE" and entry["source"] != "network"]
