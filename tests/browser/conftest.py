import pytest

from support.browser import Browser, start_chromium


@pytest.fixture(scope="session")
def chromium():
    driver = start_chromium()
    yield driver
    driver.quit()


@pytest.fixture
def browser(chromium, tmp_path):
    """Each test's server has a new port, and so its own storage. Cookies go by host alone."""
    browser = Browser(chromium)
    browser.emulate()
    browser.downloads = tmp_path / "downloads"
    chromium.execute_cdp_cmd("Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(browser.downloads)})
    yield browser
    faults = browser.faults()
    chromium.get("about:blank")
    chromium.execute_cdp_cmd("Network.clearBrowserCookies", {})
    assert faults == []
