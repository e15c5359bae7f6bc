"""Which rows a setting is known to hold back, so that they must not be ranked against some others.

One such setting is known. With model.attention.scale=True, attention scores are divided by √size.
The general score can learn to undo that, and the dot score cannot unless it has
model.attention.learn_scale=True.
"""

from collections.abc import Iterable
from typing import NamedTuple

from jaxmt.config.active_settings import has_effect
from jaxmt.store.sweep_folder import Row

_SCORE, _SCALE = "model.attention.score", "model.attention.scale"
_LEARNED = "model.attention.learn_scale"
CAUSE = f"{_SCALE}=True handicaps the dot score, which cannot learn to undo it"


class Handicap(NamedTuple):
    """The names of the rows that are held back, and of the rivals against which they are."""

    rows: frozenset[str] = frozenset()
    rivals: frozenset[str] = frozenset()

    def is_unfair(self, *names: str) -> bool:
        """Return True if the rows with these names include both a held-back row and a rival."""
        return not (self.rows.isdisjoint(names) or self.rivals.isdisjoint(names))


NO_HANDICAP = Handicap()


def find_handicap(rows: Iterable[Row]) -> Handicap:
    """Return the rows whose dot score has a fixed scale of 1/√size, and as their rivals those with
    another score. If there are no rivals, no row counts as held back."""
    attending = [row for row in rows if has_effect(_SCORE, row.config)]
    rivals = frozenset(row.name for row in attending if row.config[_SCORE] != "dot")
    scaled = frozenset(
        row.name for row in attending if row.config[_SCALE] is True and not row.config[_LEARNED]
    )
    return Handicap(scaled - rivals if rivals else frozenset(), rivals)
