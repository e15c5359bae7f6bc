"""The pages of a sweep's runs, to which its report links.

A brief page needs no model, so a report always has time for it. A full one is that of `inspect`.
Either stays until its run changes.
"""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jaxmt.analysis import examples, run_summary
from jaxmt.analysis.breakdown import Breakdown
from jaxmt.analysis.inspection import Inspection
from jaxmt.analysis.pages.run_page import brief_page
from jaxmt.analysis.results import RowResults, Seed
from jaxmt.runs.mirror.contents import fingerprint
from jaxmt.system import files
from jaxmt.system.errors import InputError

FOLDER = "report.runs"
MOST_BRIEF = 100  # trials, past which their pages would take longer than the report

log = logging.getLogger(__name__)


def begun(row: RowResults) -> list[Seed]:
    """A row that reuses others' runs has none of its own."""
    seeds = [] if row.row.reuses else row.seeds
    return [x for x in seeds if x.run and (x.result or x.failure or x.metrics)]


def write(
    rows: Sequence[RowResults], folder: Path, split: str, is_full: bool, plugin: Any
) -> dict[str, dict[int, str]]:
    """Returns each page's address from `folder`, by row and seed."""
    trials = [(row.row.name, seed) for row in rows for seed in begun(row)]
    links: dict[str, dict[int, str]] = {}
    kept = set()
    for name, seed in trials:
        assert seed.run
        place = f"{FOLDER}/{name.replace('/', '%2F')}/seed-{seed.seed}.html"
        path, state = folder / place, [seed.result, seed.failure, seed.metrics]
        brief, full = (f"<!-- {kind} {fingerprint(state)} -->" for kind in ("brief", "full"))
        old = path.read_text("utf-8", "replace") if path.is_file() else ""
        try:
            if is_full and seed.result and not old.endswith(full):
                log.info("Drawing %s/seed-%d", name, seed.seed)
                files.write_text(path, Inspection(seed.run, "best", plugin).html() + full)
            elif not old.endswith((brief, full)):
                if len(trials) > MOST_BRIEF and not is_full:
                    continue
                files.write_text(path, _brief(seed, split, plugin) + brief)
        except InputError as error:  # one damaged trial never stops the report
            if is_full:
                log.warning("%s/seed-%d has no full page: %s", name, seed.seed, error)
            if not old.endswith(brief):
                continue
        links.setdefault(name, {})[seed.seed] = quote(place)
        kept.add(path)
    for path in set((folder / FOLDER).glob("*/seed-*.html")) - kept:
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            path.parent.rmdir()
    return links


def _brief(seed: Seed, split: str, plugin: Any) -> str:
    run, example = seed.run, None
    assert run
    summary = run.checkpoints.steadily(lambda: run_summary.summary(run, "best", False))
    breakdown = seed.result and Breakdown.read([seed], split, "")
    if breakdown and (texts := breakdown.texts):
        line = texts.example["line"]
        with contextlib.suppress(InputError):  # it may need a user's tokenizer
            if examples.can_be_drawn(texts, line):
                example = line, examples.trace(texts, line, plugin)
    return brief_page(run, summary, example)
