"""The manual's reference agrees with the schema and the registry of parts."""

import re
import runpy
from pathlib import Path

import pytest

from jaxmt.config.parts import SLOTS
from jaxmt.config.settings import AUTOMATIC, SETTINGS

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_settings_is_the_one_that_the_schema_gives():
    page = runpy.run_path(str(DOCS / "site/settings.py"))["page"]()
    assert (DOCS / "settings.md").read_text("utf-8") == page, "`make docs` renews it"
    assert re.findall(r"^### `(.*)`$", page, re.MULTILINE) == list(SETTINGS)


def test_the_manual_gives_the_fixed_value_of_each_automatic_setting():
    manual = (DOCS / "defaults.md").read_text("utf-8")
    documented = dict(re.findall(r"^\| `(\w+\.[\w.]+)` \|.*\| `(.*?)` \|$", manual, re.MULTILINE))
    fixed = {key: str(SETTINGS[key].default) for key in AUTOMATIC}
    assert documented == fixed | {"decode.bleu_tokenize": "none"}


@pytest.mark.parametrize("key", SLOTS)
def test_the_manual_says_what_a_plugin_is_given(key):
    docs, contract = DOCS, SLOTS[key].contract

    def rows(page, cell):
        lines = (docs / page).read_text("utf-8").splitlines()
        return [x for x in lines if x.startswith("| `") and cell in x.split("|")[1]]

    assert bool(contract) == bool(rows("plugins.md", f"`{key}`"))
    if contract:
        assert f"`{contract.kind}`" in rows("plugins.md", f"`{key}`")[0]


def test_every_file_that_the_architecture_page_names_exists():
    named = re.findall(r"`([\w.]+/[\w./]*)`", (DOCS / "architecture.md").read_text("utf-8"))
    folders = DOCS.parent, DOCS.parent / "jaxmt", DOCS.parent / "jaxmt/store"
    missing = {name for name in named if not any((x / name).exists() for x in folders)}
    assert len(named) > 50 and missing <= {"site/"}
