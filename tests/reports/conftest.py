import pytest

from tests.reports.browser import start


@pytest.fixture(scope="module")
def browser():
    with start() as started:
        yield started
