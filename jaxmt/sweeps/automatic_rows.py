"""The settings that a sweep's rows leave at "auto": kept, or chosen for all rows alike."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxmt.config.merging import Flat, convert_all
from jaxmt.config.settings import matching
from jaxmt.store.sweep_folder import Plan, Row
from jaxmt.sweeps.work import Corpora
from jaxmt.tasks import automatic
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.held_out import needs_download

# Rows that agree in these get the same values. A row that adds data.mix is trained as its baseline.
_OF_A_CORPUS = matching("data.corpus data.train data.dev data.test data.*_lang train.init_from")
# Rows share these only if they cut their text alike.
_BY_UNITS = matching("data.vocab_size data.joint model.attention.slots decode.max_length_*")
_OF_UNITS = matching("data.units data.*vocab_size data.merges data.*_codes model.pretrained")


class SweepChoices:
    """Completes the settings of each row of a table, as far as that needs no data.

    `base` is the table's config, and `rows` has what each row states. The values that were chosen
    for the rows of a `begun` sweep stay, so a row that is added later is trained as they were.
    """

    def __init__(self, base: Flat, rows: Sequence[Flat], begun: Sequence[Row]) -> None:
        self._base, self._stored = base, dict[tuple, Any]()
        for row in begun:
            for key in set(row.automatic) - row.tuned.keys():
                self._stored.setdefault(_scope(key, row.overrides | row.grid), row.config[key])
        self._choose = automatic.TableChoices([{**base, **row} for row in rows])

    def __call__(self, stated: Flat) -> automatic.Choice:
        settings = {**self._base, **stated}
        scopes = {key: _scope(key, stated) for key in automatic.left_to_jaxmt(settings)}
        kept = {key: self._stored[scope] for key, scope in scopes.items() if scope in self._stored}
        return self._choose(settings, kept)


def _scope(key: str, stated: Flat) -> tuple:
    """Return what is equal for two rows that are to have the same value of this setting."""
    keys = *_OF_A_CORPUS, *(_OF_UNITS if key in _BY_UNITS else ())
    return key, *(stated.get(x) for x in keys)


def with_choices_from_data(
    plan: Plan, plugin: str, corpora: Corpora, download: bool = True
) -> Plan:
    """Return the plan with the settings that follow from the data. Without `download`, a corpus
    that has yet to be fetched leaves them at their stand-ins."""
    known: dict[tuple, Any] = {}

    def completed(row: Row) -> Row:
        if not row.unmeasured or not download and needs_download(row.config):
            return row
        scopes = {key: _scope(key, row.overrides | row.grid) for key in row.unmeasured}
        if new := [key for key, scope in scopes.items() if scope not in known]:
            shared = {key: known[scope] for key, scope in scopes.items() if scope in known}
            config = resolve(row.config, shared, {"plugin": plugin})
            values = convert_all(automatic.from_data(config, new, corpora.of))
            known.update({scopes[key]: value for key, value in values.items()})
        values = {key: known[scope] for key, scope in scopes.items()}
        return dataclasses.replace(row, config=row.config | values, unmeasured=[])

    return dataclasses.replace(plan, rows=list(map(completed, plan.rows)))
