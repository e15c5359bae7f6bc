import pytest

from tests.reports.browser import Chromium, Firefox

BROWSERS = [
    pytest.param(Chromium, id="chromium"),
    pytest.param(Firefox, id="firefox", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with pytest.MonkeyPatch.context() as patch:
        # Selenium may neither download a browser or a driver, nor send statistics.
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        with request.param() as started:
            yield started
