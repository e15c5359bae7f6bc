"""Choosing among the points of a grid by a dev score, and refusing choices that would be unfair."""

import collections
from collections.abc import Sequence

from msgspec.structs import replace

from jaxmt.config.merging import Flat
from jaxmt.config.schema import FURTHER_SCORES, TaskKind
from jaxmt.config.settings import VOCABULARY_KEYS, listed
from jaxmt.metrics.significance import SeedSummary
from jaxmt.reports.table import SplitSummary, TableRow
from jaxmt.runtime.errors import InputError
from jaxmt.store.sweep_folder import Row

SELECTABLE_SCORES = ("bleu", "perplexity", "score", *FURTHER_SCORES)
NO_SELECTION = "none"  # undoes a selection that the sweep has stored
# These settings decide which words a model has to predict.
_WORD_KEYS = *VOCABULARY_KEYS, "data.units", "data.case", "data.tokenize", "data.split_hyphens"


def check_selection(select: str | None, settings: Flat) -> None:
    """Refuse a value of --select that is no dev score of this task."""
    if select in (None, NO_SELECTION):
        return
    if TaskKind.of(settings) is TaskKind.LANGUAGE_MODEL and select != "perplexity":
        raise InputError("language models have no BLEU or other score: select by perplexity")
    if select not in SELECTABLE_SCORES:
        raise InputError(f"select must be one of {', '.join(SELECTABLE_SCORES)}, not {select!r}")


def check_scored(select: str | None, settings: Flat) -> None:
    """Refuse, before training, to select by a dev score that these settings would not compute."""
    check_selection(select, settings)
    computed = "chrf", settings["train.best_metric"], *listed(settings["decode.scores"])
    if select in FURTHER_SCORES and select not in computed:
        raise InputError(f"to select by {select}, add it to decode.scores")
    if select == "score" and settings["decode.metric"] == "bleu":
        raise InputError("these rows are scored by BLEU: select by bleu or perplexity")


def unfair_selection(select: str | None, rows: Sequence[Row]) -> str:
    """Return why the score `select` cannot choose among the rows' grid points, or "" if it can."""
    if select != "perplexity":
        return ""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[row.group].append(row.config)
    for configs in groups.values():
        for key in _WORD_KEYS:
            is_varied = len({config[key] for config in configs}) > 1
            if is_varied and any(eases_prediction(key, config) for config in configs):
                return (
                    f"perplexity cannot choose among values of {key}, since they change what a "
                    "model must predict: an unknown word is easy. Select by another score or by "
                    "none, or use data.units=unigram, which has no unknown words"
                )
    return ""


def eases_prediction(key: str, settings: Flat) -> bool:
    """Return True if another value of this setting would change what a model must predict, so that
    not even perplexities per word could be compared."""
    if key in VOCABULARY_KEYS:
        return settings["data.units"] != "unigram"
    return settings["data.units"] == "words" if key == "data.units" else key in _WORD_KEYS


def selection_in_force(asked: str | None, stored: str | None, rows: Sequence[Row]) -> str | None:
    """Return the dev score to select by: the one `asked` for now, or else the `stored` one.

    An unfair choice is refused if it is asked for now. A stored one is dropped instead, because
    the rows that make it unfair were added after it was stored.
    """
    check_selection(asked, rows[0].config)
    if problem := unfair_selection(asked, rows):
        raise InputError(problem)
    select = asked or stored
    return None if select == NO_SELECTION or unfair_selection(select, rows) else select


def scores_per_word(summary: SplitSummary, key: str) -> SeedSummary:
    """Return a split's score with this key, over the seeds. For "perplexity", return the perplexity
    per word if it is known.

    Shorter subwords have a lower perplexity per token, which would favour them unfairly.
    """
    if key == "perplexity" and summary.word_perplexity.values:
        return summary.word_perplexity
    return summary.by_key(key)


def best_of_each_group(rows: Sequence[TableRow], key: str) -> list[TableRow]:
    """Of the rows that differ only in their grid point, keep the one with the best mean in the dev
    score `key`.

    A grid point with failed or pending seeds ranks after every point that has fewer of them.
    """

    def rank(row: TableRow) -> tuple[bool, int, float]:
        if row.outside:  # It has no dev scores, and is alone in its group.
            return False, 0, 0
        if key == "score" and row.dev.score is None:
            raise InputError(f"{row.name} is scored by BLEU: select by bleu or perplexity")
        mean = scores_per_word(row.dev, key).mean
        if mean is None and row.seeds:
            remedy = f": add {key} to decode.scores" if key in FURTHER_SCORES else ""
            raise InputError(
                f"{row.name} has no dev scores to select by{remedy}; "
                "--select=none shows every grid point"
            )
        return mean is None, len(row.failed) + len(row.pending), -row.direction(key) * (mean or 0)

    groups = dict.fromkeys(row.group for row in rows)
    return [min((row for row in rows if row.group == group), key=rank) for group in groups]


def with_choices_marked(rows: Sequence[TableRow], key: str) -> list[TableRow]:
    """Return the rows with `chosen_on_dev` set wherever a group has several grid points.

    The choice is by the dev score `key`. It is made here, rather than left to the reader, because
    the best of many test scores overstates what the chosen settings would score on new sentences.
    """
    scored = [row for row in rows if scores_per_word(row.dev, key).mean is not None]
    points = collections.Counter(row.group for row in scored)
    chosen = {row.name for row in best_of_each_group(scored, key)}
    return [
        replace(row, chosen_on_dev=row.name in chosen) if points[row.group] > 1 else row
        for row in rows
    ]
