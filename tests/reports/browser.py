"""Headless Chromium and Firefox, for pages on disk. Neither can reach another machine."""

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
from selenium.webdriver.common.print_page_options import PrintOptions

WIDTH, HEIGHT = 1280, 2000
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", f"--window-size={WIDTH},{HEIGHT}"),
    *("--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--disable-quic"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),  # No name resolves.
    # Back then loads a page anew, as it does once the browser has let go of it.
    "--disable-features=BackForwardCache",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,  # No name resolves.
    "network.trr.mode": 5,  # Nor does it over HTTPS.
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.sessionhistory.max_total_viewers": 0,  # Back loads a page anew.
}


class Browser:
    """What the tests do in either browser."""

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

    def sees(self, selector):
        """Whether the middle of each such element is on the screen, with nothing over it."""
        middle = "const { left, top, width, height } = x.getBoundingClientRect();"
        found = "document.elementFromPoint(left + width / 2, top + height / 2)"
        return self.each(selector, f"{{{middle} return x.contains({found})}}")

    def lefts(self, selector):
        return self.each(selector, "x.getBoundingClientRect().left")

    def opacities(self, selector):
        """Of the backgrounds, as the browser works them out."""
        colours = self.each(selector, "getComputedStyle(x).backgroundColor")
        parts = (re.findall(r"[\d.]+(?:e-\d+)?", colour) for colour in colours)
        return [float(x[3]) if x[3:] else 1.0 for x in parts]

    def is_wider_than(self, width):
        with self.narrowed(width):
            return self.execute_script("return document.documentElement.scrollWidth") > width

    def on_paper(self):
        """As the print dialog gives it by default: A4, without backgrounds."""
        paper = PrintOptions()
        paper.set_page_size(PrintOptions.A4)
        return pypdfium2.PdfDocument(base64.b64decode(self.print_page(paper)))

    @contextlib.contextmanager
    def showing(self, path, *visited):
        """Fails if the page logs anything, has a broken image, or asks for anything but the files
        that are `visited`. Firefox reports only the pages among those."""
        self.get("about:blank")
        self.take_logs()
        self.get(path.as_uri())
        yield
        assert all(self.each("img", "x.naturalWidth"))
        messages, addresses = self.take_logs()
        assert messages == []
        assert {x for x in addresses if not x.startswith(("data:", "about:"))} == {
            x.as_uri() for x in (path, *visited)
        }


class Chromium(Browser, webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location, driver = _find("CHROMIUM", ["chromium"], ["chromedriver"])
        options.arguments.extend(CHROMIUM_FLAGS)
        if os.geteuid() == 0:  # Chromium will not start as root with its sandbox
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        super().__init__(_without_proxy(options), webdriver.ChromeService(driver))

    @contextlib.contextmanager
    def narrowed(self, width=390):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        try:
            yield
        finally:
            self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    @contextlib.contextmanager
    def in_the_dark(self):
        features = [{"name": "prefers-color-scheme", "value": "dark"}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        try:
            yield
        finally:
            self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})

    def take_logs(self):
        """The console's messages and the addresses that were asked for since the last call."""
        events = [json.loads(x["message"])["message"] for x in self.get_log("performance")]
        asked = [x for x in events if x["method"] == "Network.requestWillBeSent"]
        return self.get_log("browser"), {x["params"]["request"]["url"] for x in asked}


class Firefox(Browser, webdriver.Firefox):
    def __init__(self):
        options = webdriver.FirefoxOptions()
        programs = _find("FIREFOX", ["firefox-esr", "firefox"], ["geckodriver"])
        options.binary_location, driver = programs
        options.arguments.extend(["--headless", f"--width={WIDTH}", f"--height={HEIGHT}"])
        options.preferences.update(FIREFOX_PREFERENCES)
        options.enable_bidi = True
        # The colour scheme is a preference, which only a script of the browser's own may change.
        service = webdriver.FirefoxService(driver, service_args=["--allow-system-access"])
        super().__init__(_without_proxy(options), service)
        self._messages, self._addresses = [], set()
        self.script.add_console_message_handler(self._messages.append)
        self.script.add_javascript_error_handler(self._messages.append)
        self.browsing_context.add_event_handler("load", lambda x: self._addresses.add(x.url))

    @contextlib.contextmanager
    def narrowed(self, width=390):
        self._resize(width, 800)
        try:
            yield
        finally:
            self._resize(WIDTH, HEIGHT)

    def _resize(self, width, height):
        size = {"width": width, "height": height}
        self.browsing_context.set_viewport(context=self.current_window_handle, viewport=size)

    @contextlib.contextmanager
    def in_the_dark(self):
        self._set_colour_scheme(0)
        try:
            yield
        finally:
            self._set_colour_scheme(1)

    def _set_colour_scheme(self, number):
        """0 is dark, and 1 is light."""
        name = "layout.css.prefers-color-scheme.content-override"
        with self.context(self.CONTEXT_CHROME):
            self.execute_script("Services.prefs.setIntPref(...arguments)", name, number)
        self.settle()
        self.settle()

    def take_logs(self):
        """The console's messages and the pages that were loaded since the last call."""
        logs = self._messages.copy(), self._addresses.copy()
        self._messages.clear()
        self._addresses.clear()
        return logs


@contextlib.contextmanager
def editing_data(page, copy):
    """Yields the data of a page's script, and then writes a `copy` of the page with any changes."""
    html = page.read_text("utf-8")
    start, end = re.search(r'type="application/json">(.*?)</script>', html).span(1)
    yield (data := json.loads(html[start:end]))
    copy.write_text(html[:start] + json.dumps(data).replace("<", r"\u003c") + html[end:], "utf-8")


def _find(browser, *programs):
    """The path of each program, which has one of several names. If one is missing, the test is
    skipped, or fails where the `browser` is required."""
    paths = [next(filter(None, map(shutil.which, names)), None) for names in programs]
    if not all(paths):
        without = pytest.fail if os.environ.get(f"JAXMT_REQUIRE_{browser}") else pytest.skip
        without(f"needs {' and '.join(names[0] for names in programs)} on the PATH")
    return paths


def _without_proxy(options):
    with warnings.catch_warnings(action="ignore"):  # its successor is for remote drivers only
        options.ignore_local_proxy_environment_variables()
    return options
