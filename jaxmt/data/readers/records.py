"""JSON, Parquet and TMX files."""

import functools
from collections.abc import Iterator
from typing import Any

from jaxmt.data import columns
from jaxmt.data.readers.base import SAMPLE, Form, TableReader
from jaxmt.runtime.errors import InputError
from jaxmt.text import compression, languages, rows
from jaxmt.text.lines import Text


class RecordReader(TableReader):
    """Reads a JSON, Parquet or TMX file, each of whose records names its own fields."""

    def __init__(self, text: Text, name: str, form: Form) -> None:
        super().__init__(text, name, form)
        self._picked: tuple[dict[str, None], dict[str, None]] = {}, {}  # each side's fields

    def describe(self) -> str:
        sides = " and ".join(" or ".join(map(repr, list(names)[:8])) for names in self._picked)
        left_out = self._left_out.total() if self._form.format == "tmx" else 0
        lacking = f", without {left_out:,} units that lack one of them" if left_out else ""
        kind = "json" if self._form.format == "jsonl" else self._form.format
        return f"as {kind}, fields {sides}{lacking}" if self.count else "with no pairs"

    def _picked_cells(self) -> Iterator[tuple[str, list[Any]]]:
        form = self._form
        read = {"jsonl": rows.json_records, "parquet": rows.parquet, "tmx": rows.tmx}[form.format]
        fields = functools.lru_cache(256)(self._fields)
        seen: dict[str, None] = {}
        lacking: list[str] = []  # until a record has shown that the fields exist at all
        sample: list[list[Any]] = []
        for place, names, values in read(self._text):
            pick, stating = fields(names)
            if not self._picked[0]:
                seen |= dict.fromkeys(names[:100] if len(seen) < 100 else ())
                lacking.append(place)
                continue
            yield from ((earlier, [None, None]) for earlier in lacking)
            lacking.clear()
            cells = [values[n] for n in pick] if pick else [None, None]
            if len(sample) < SAMPLE and len(names) > 2:
                sample.append(cells)
            if self._has_the_languages(place, values, stating):
                yield place, [x if x == x else None for x in cells]  # pandas writes NaN
        if lacking:
            wanted = form.columns or " and ".join(form.languages)
            raise InputError(
                f"{self._text.origin} has no fields for {wanted}; check the languages, or name two "
                f"of its fields ({compression.listed(list(seen))}) with data.columns=SOURCE,TARGET"
            )
        self._check_is_text(sample)

    def _fields(self, names: tuple[str, ...]) -> tuple[columns.Pick | None, list[tuple[int, int]]]:
        """Return the source's and the target's index, and those of their languages."""
        form = self._form
        if not (pick := columns.named(names, form.columns, form.languages, self._text.origin)):
            return None, []
        for picked, index, language in zip(self._picked, pick, form.languages, strict=True):
            picked[names[index]] = None
            by_script = {languages.variety(x, language).script: x for x in picked}
            if len(mixed := [name for script, name in by_script.items() if script]) > 1:
                raise InputError(
                    f"{self._text.origin} has both {mixed[0]!r} and {mixed[1]!r}, which are in "
                    f"different scripts; give one of them as the language, in place of {language!r}"
                )
        return pick, columns.language_columns(names, pick)

    def _check_is_text(self, sample: list[list[Any]]) -> None:
        """Refuse fields such as en_url, which name a language but do not hold its sentences."""
        for names, values in zip(self._picked, zip(*sample, strict=True), strict=False):
            kind = columns.other_than_text([x for x in values if isinstance(x, str)])
            if kind in ("URLs", "language codes") and not self._form.columns:
                raise InputError(
                    f"{self._text.origin}: the field {next(iter(names))!r} holds {kind}; choose "
                    "the source and the target with data.columns=SOURCE,TARGET"
                )
