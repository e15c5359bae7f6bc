"""Headless Chromium, for pages on disk."""

import contextlib
import json
import os
import shutil
import warnings

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,2000"
)


class Browser(webdriver.Chrome):
    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, value="x.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((x) => {value})"
        return self.execute_script(script, selector)

    def point_at(self, selector):
        element = self.one(selector)
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        self.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        webdriver.ActionChains(self, duration=0).move_to_element(element).perform()

    def is_wider_than(self, width):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        needed = self.execute_script("return document.documentElement.scrollWidth")
        self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        return needed > width

    @contextlib.contextmanager
    def showing(self, path):
        """Fails if the page logs anything, asks for anything or has a broken image."""
        self.get("about:blank")
        self.get_log("performance")
        self.get(path.as_uri())
        yield
        assert self.get_log("browser") == []
        events = [json.loads(x["message"])["message"] for x in self.get_log("performance")]
        asked = [x for x in events if x["method"] == "Network.requestWillBeSent"]
        addresses = {x["params"]["request"]["url"] for x in asked}
        assert {x for x in addresses if not x.startswith("data:")} == {path.as_uri()}
        assert all(self.each("img", "x.naturalWidth"))


def start():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        without = pytest.fail if os.environ.get("JAXMT_REQUIRE_CHROMIUM") else pytest.skip
        without("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # No name resolves, so neither the browser nor a page can reach another machine.
    for flag in [*QUIET.split(), "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]:
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium will not start as root with its sandbox
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with warnings.catch_warnings(action="ignore"):  # its successor is for remote drivers only
        options.ignore_local_proxy_environment_variables()
    return Browser(options, webdriver.ChromeService(driver))
