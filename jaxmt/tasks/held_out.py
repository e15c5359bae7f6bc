"""Finding a config's splits, and reading the dev and test sets."""

import dataclasses

from ml_collections import ConfigDict

from jaxmt.config import language
from jaxmt.data import corpora
from jaxmt.data.corpora import Location, Split
from jaxmt.data.tokenized import tokenized
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text import links
from jaxmt.text.lines import check_lengths, read_parallel
from jaxmt.text.pieces import check_pieces


def locate(config: ConfigDict, name: str) -> Location | None:
    data, plain = config.data, language.is_model(config)
    place = as_given(data, name, plain)
    if place and data.tokenize == "moses":
        first = data.target_lang if plain else data.source_lang
        each = [first] + [data.target_lang] * (len(place.texts) - 1)
        return dataclasses.replace(place, texts=tokenized(place.texts, each))
    return place


def as_given(data: ConfigDict, name: str, plain: bool = False) -> Location | None:
    """With training files of the user's own, the named corpus supplies nothing."""
    languages = data.source_lang, data.target_lang
    if data[name]:
        path = data[name]
        return corpora.plain_from_file(path) if plain else corpora.from_files(path, languages)
    named = corpora.plain_from_name if plain else corpora.from_name
    return None if data.train else named(data.corpus, name, languages)


def load_held_out(
    config: ConfigDict, own_only: bool = False, forms: dict[str, ConfigDict] | None = None
) -> dict[str, Split]:
    """The user's own files come first, so that a mistake in them does not wait for a download."""
    own = [name for name in ("dev", "test") if config.data[name]]
    splits = {}
    for name in dict.fromkeys(own if own_only else [*own, "dev", "test"]):
        if place := locate(config, name):
            split = place.read()
            for origin, lines in split.texts() if split.references else ():
                check_lengths(lines, origin)
            form = (forms or {}).get(name, config.data)
            gold = _gold(form, name, len(split.sources)) if place.links else None
            splits[name] = dataclasses.replace(split, gold=gold)
    return splits


def load_held_out_again(config: ConfigDict, trained: ConfigDict) -> dict[str, Split]:
    """Given one new split, data.links_* describe that one. The other is read as in training."""
    kept = [name for name in ("dev", "test") if config.data[name] == trained.data[name]]
    return load_held_out(config, forms={kept[0]: trained.data} if len(kept) == 1 else {})


def check_held_out(tokenizers: Tokenizers, splits: dict[str, Split]) -> None:
    """For lines that are too long once they are cut up. Plain text has no such limit."""
    for split in (split for split in splits.values() if split.references):
        for tokenizer, (origin, lines) in zip(tokenizers, split.texts(), strict=False):
            check_pieces(tokenizer, lines, origin)


def _gold(data: ConfigDict, name: str, pairs: int) -> links.Gold:
    """Links count the words of the files as given, before any tokenising."""
    place = as_given(data, name)
    assert place and place.links
    columns = read_parallel([*place.texts[:2], place.links])
    sources, targets, lines = ((column + [""] * pairs)[:pairs] for column in columns)
    form = (data.links_base, data.links_reversed) if data[name] else (0, False)
    gold = links.Gold(links.parse_gold(lines, place.links.origin, *form), sources, targets)
    for number, (own, *pair) in enumerate(zip(*gold, strict=True), 1):
        links.check_range(own.possible, pair, f"{place.links.origin}, line {number}")
    return gold
