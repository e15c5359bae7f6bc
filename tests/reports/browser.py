"""Headless Chromium, for pages on disk."""

import base64
import contextlib
import json
import os
import re
import shutil
import warnings

import pypdfium2
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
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

    def settle(self):
        self.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")

    def reach(self, selector):
        element = self.one(selector)
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        self.settle()
        return element

    def point_at(self, selector):
        webdriver.ActionChains(self, duration=0).move_to_element(self.reach(selector)).perform()

    def tap(self, selector):
        finger = ActionBuilder(self, mouse=PointerInput("touch", "finger"), duration=0)
        finger.pointer_action.move_to(self.reach(selector)).pointer_down().pointer_up()
        finger.perform()
        self.settle()

    def press(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(200):
            self.press(Keys.TAB)
            if self.execute_script("return document.activeElement.matches(arguments[0])", selector):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    def tip(self):
        return self.one("#tip").text

    def lefts(self, selector):
        return self.each(selector, "x.getBoundingClientRect().left")

    def opacities(self, selector):
        """Of the backgrounds, as the browser works them out."""
        colours = self.each(selector, "getComputedStyle(x).backgroundColor")
        parts = (re.findall(r"[\d.]+(?:e-\d+)?", colour) for colour in colours)
        return [float(x[3]) if x[3:] else 1.0 for x in parts]

    @contextlib.contextmanager
    def narrowed(self, width=390):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        try:
            yield
        finally:
            self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def is_wider_than(self, width):
        with self.narrowed(width):
            return self.execute_script("return document.documentElement.scrollWidth") > width

    @contextlib.contextmanager
    def in_the_dark(self):
        features = [{"name": "prefers-color-scheme", "value": "dark"}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        try:
            yield
        finally:
            self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})

    def on_paper(self):
        """As the print dialog gives it by default: A4, without backgrounds."""
        printed = self.execute_cdp_cmd("Page.printToPDF", {"paperWidth": 8.27, "paperHeight": 11.7})
        return pypdfium2.PdfDocument(base64.b64decode(printed["data"]))

    @contextlib.contextmanager
    def showing(self, path, *visited):
        """Fails if the page logs anything, has a broken image, or asks for anything but the files
        that are `visited`."""
        self.get("about:blank")
        self.get_log("performance")
        self.get(path.as_uri())
        yield
        assert self.get_log("browser") == []
        events = [json.loads(x["message"])["message"] for x in self.get_log("performance")]
        asked = [x for x in events if x["method"] == "Network.requestWillBeSent"]
        addresses = {x["params"]["request"]["url"] for x in asked}
        assert {x for x in addresses if not x.startswith("data:")} == {
            x.as_uri() for x in (path, *visited)
        }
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
    # Back then loads a page anew, as it does once the browser has let go of it.
    options.add_argument("--disable-features=BackForwardCache")
    return Browser(options, webdriver.ChromeService(driver))
