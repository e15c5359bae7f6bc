"""From a hypothesis's ids to its text, with unknown words spelled, looked up or copied."""

import dataclasses
import unicodedata

from jaxmt.inference.results import Found
from jaxmt.store.run_folder import Tokenizers
from jaxmt.text.brackets import TreeTokenizer
from jaxmt.text.dictionaries import Dictionary
from jaxmt.text.tokenizers.words import UNK


@dataclasses.dataclass(frozen=True)
class Postprocessor:
    tokenizers: Tokenizers
    dictionary: Dictionary

    def text(self, found: Found, line: str, alignment: str | None = None) -> str:
        if isinstance(target := self.tokenizers[1], TreeTokenizer):
            return target.tree_of(found.ids, line) if line.strip() else ""
        return target.decode(found.ids, self.replacements(found, line, alignment))

    def with_prefix(self, hypotheses: list[Found], prefix: str) -> list[Found]:
        """A word of the given prefix that the model does not know is written as it was given."""
        target = self.tokenizers[1]
        each = enumerate(zip(target.encode(prefix), target.surfaces(prefix), strict=True))
        given = {place: word for place, (index, word) in each if index == UNK}
        return [dataclasses.replace(x, spelled=x.spelled | given) for x in hypotheses]

    def replacements(self, found: Found, line: str, alignment: str | None) -> list[str | None]:
        """An unknown word stands for the source word that its mark names. Lacking that, and given
        an `alignment`, for the one attended most by the step that emits it ("emit"), or by the next
        one, which reads it ("read")."""
        source, target = self.tokenizers
        places = target.pointers(found.ids, source.encode(line) if target.marks else ())
        if alignment:
            peaks = found.peaks[1:] if alignment == "read" else found.peaks
            places = [
                peak if own is None else own for own, peak in zip(places, peaks, strict=False)
            ]
        words = source.surfaces(line)
        return [
            found.spelled.get(at) or (None if place is None else self._look_up(words[place], place))
            for at, place in enumerate(places)
        ]

    def _look_up(self, word: str, place: int) -> str:
        casing = self.tokenizers[0].casing
        forms = [casing.strip(word, first=not place), word]
        forms += [unicodedata.normalize("NFD", form) for form in forms if casing.composes]
        return next(filter(None, map(self.dictionary.get, forms)), word)
