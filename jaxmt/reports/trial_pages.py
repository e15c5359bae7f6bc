"""The pages of a sweep's runs, to which its report links.

A brief page needs no model, so a report always has time for it. A full one is that of `inspect`.
A comment at a page's end says which it is, and what its run had then.
"""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxmt.inspection import run_summary
from jaxmt.inspection.inspection import Inspection
from jaxmt.reports import examples
from jaxmt.reports.breakdown import Breakdown
from jaxmt.reports.results import Results, Seed
from jaxmt.runtime.errors import InputError
from jaxmt.store.folders import in_use
from jaxmt.store.mirror.contents import fingerprint
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.run_folder import RunFolder

FOLDER = "report.runs"
MOST_BRIEF = 100  # trials, past which their pages would take longer than the report

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Page:
    row: str
    seed: Seed
    run: RunFolder
    path: Path

    def stamp(self, kind: str) -> str:
        seed = self.seed
        state = seed.result, seed.failure, seed.metrics, not seed.result and in_use(self.run.path)
        return f"<!-- {kind} {fingerprint(state)} -->"

    def is_drawn(self, *kinds: str) -> bool:
        text = self.path.read_text("utf-8", "replace") if self.path.is_file() else ""
        return bool(text) and text.endswith(tuple(map(self.stamp, kinds)))


class TrialPages:
    """Those of the `reported` rows, in the folder that `written` is the record of."""

    def __init__(
        self, results: Results, reported: Collection[str], written: WrittenFiles, plugin: Any
    ) -> None:
        self._results, self._written, self._plugin = results, written, plugin
        self._all = [
            _Page(x.row.name, seed, seed.run, self._place(x.row.name) / f"seed-{seed.seed}.html")
            for x in results.rows
            for seed in x.seeds
            if seed.run and not x.row.reuses and (seed.result or seed.failure or seed.metrics)
        ]
        self._pages = [page for page in self._all if page.row in reported]

    def _place(self, row: str) -> Path:
        return self._written.folder / FOLDER / row.replace("/", "%2F")

    def _name(self, page: _Page) -> str:
        return page.path.relative_to(self._written.folder).as_posix()

    def write_full(self) -> None:
        for page in self._pages:
            if not page.seed.result or page.is_drawn("full"):
                continue
            name = f"{page.row}/seed-{page.seed.seed}"
            log.info("Drawing %s", name)
            try:
                text = Inspection(page.run, "best", self._plugin).html()
            except InputError as error:
                log.warning("%s has no full page: %s", name, error)
            else:
                self._written.write(self._name(page), (text + page.stamp("full")).encode())

    def write_brief(self, split: str) -> tuple[dict[str, dict[int, str]], list[str]]:
        """Wherever no page is up to date. Returns each page's address from the folder, by row and
        seed, and what is missing."""
        links: dict[str, dict[int, str]] = {}
        missing, kept = [], set(map(self._name, self._all))
        for page in self._pages:
            if not page.is_drawn("brief", "full") and (reason := self._write_brief(page, split)):
                missing.append(reason)
                kept.remove(self._name(page))
                continue
            links.setdefault(page.row, {})[page.seed.seed] = quote(self._name(page))
        for row in (x.row for x in self._results.rows if len(x.row.reuses) == 1):
            links[row.name] = links.get(row.reuses[0], {})
        self._written.delete(f"{re.escape(FOLDER)}/.+", keep=kept)
        return links, list(dict.fromkeys(missing))

    def _write_brief(self, page: _Page, split: str) -> str | None:
        """Returns why it did not."""
        if len(self._pages) > MOST_BRIEF:
            return f"Past {MOST_BRIEF} trials, runs get pages only by `jaxmt sweep report --pages`."
        try:
            text = self._brief(page, split)
        except Exception:  # its files are read unchecked, and no damage may stop the report
            log.debug("No page for %s", page.run.path, exc_info=True)
            return f"{page.row}: seed {page.seed.seed} has no page; `jaxmt inspect` says why."
        self._written.write(self._name(page), (text + page.stamp("brief")).encode())
        return None

    def _brief(self, page: _Page, split: str) -> str:
        from jaxmt.inspection.pages.run_page import brief_page

        run, example = page.run, None
        summary = run.checkpoints.steadily(lambda: run_summary.summary(run, "best", False))
        breakdown = page.seed.result and Breakdown.read([page.seed], split, "")
        if breakdown and (texts := breakdown.texts):
            line = texts.example["line"]
            with contextlib.suppress(InputError):  # it may need a user's tokenizer
                if examples.can_be_drawn(texts, line):
                    example = line, examples.trace(texts, line, self._plugin)
        return brief_page(run, summary, example, self._results.evaluation)
