"""Warnings that are stored with a result, as the `warnings` of result.json and report.json."""

import dataclasses
import enum
import logging
from collections.abc import Iterable

log = logging.getLogger(__name__)


class NoticeKind(enum.StrEnum):
    """What a warning is about. The values are stored, and the manual explains each of them."""

    # About the data and the vocabularies.
    DROPPED_PAIRS = "dropped_pairs"
    ENCODED_TWICE = "encoded_twice"
    LOST_CHARACTERS = "lost_characters"
    MISALIGNED = "misaligned"
    MOSES_DAMAGE = "moses_damage"
    NO_PREFIX = "no_prefix"
    TABLE_ROWS = "table_rows"
    TEST_IN_TRAIN = "test_in_train"
    UNCHECKED_OVERLAP = "unchecked_overlap"
    UNKNOWN_WORDS = "unknown_words"
    UNSPACED_TEXT = "unspaced_text"
    UNTAGGED = "untagged"

    # About one run and its scores.
    CHARACTER_BLEU = "character_bleu"
    DID_NOT_LEARN = "did_not_learn"
    NOT_CONVERGED = "not_converged"
    PICKED_OTHERWISE = "picked_otherwise"
    REACHED_LIMIT = "reached_limit"

    # About the rows of a table.
    HANDICAP = "handicap"
    JOINED = "joined"
    MIXED_ROWS = "mixed_rows"
    MIXED_SCORES = "mixed_scores"
    MIXED_SEEDS = "mixed_seeds"
    NOT_COMPARABLE = "not_comparable"
    OPTIMUM_AT_EDGE = "optimum_at_edge"
    OUTDATED = "outdated"
    REWRITTEN = "rewritten"
    SEARCH_FAILED = "search_failed"
    UNEQUAL_TUNING = "unequal_tuning"


@dataclasses.dataclass(frozen=True)
class Notice:
    """One warning. Its message is whole sentences and names no path, since reports are shared."""

    kind: NoticeKind
    message: str


def unique(notices: Iterable[Notice]) -> list[Notice]:
    """Return the notices in order, keeping only one of those that have the same message."""
    return list({notice.message: notice for notice in notices}.values())


def show(notices: Iterable[Notice]) -> None:
    """Log each distinct message as a warning."""
    for notice in unique(notices):
        log.warning("%s", notice.message)
