"""Finding a config's splits, and reading the dev and test sets."""

import dataclasses
from collections.abc import Iterable

from ml_collections import ConfigDict

from jaxmt.config import language
from jaxmt.data import applications, corpora, formats
from jaxmt.data.splits import Location, Split
from jaxmt.data.tokenized import tokenized
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.text import brackets, latex, links
from jaxmt.text.lines import Text, check_lengths, read_parallel
from jaxmt.text.pieces import check_pieces


def locate(config: ConfigDict, name: str) -> Location | None:
    data, plain = config.data, language.is_model(config)
    if not (place := as_given(data, name, plain)):
        return None
    languages = [data.target_lang if plain else data.source_lang]
    languages += [data.target_lang] * (len(place.texts) - 1)
    texts, sides = list(place.texts), range(len(place.texts))
    if raw := [side for side in sides if needs_moses(config, side)]:
        own = slice(raw[0], raw[-1] + 1)
        texts[own] = tokenized(texts[own], languages[own], data.split_hyphens)
    if data.target != "text":
        texts[1:] = [Text(x.origin, normalized(data.target, x, x.origin)) for x in texts[1:]]
    return dataclasses.replace(place, texts=texts)


def needs_moses(config: ConfigDict, side: int) -> bool:
    data = config.data
    is_prose = data.target == "text" and config.model.output != "class"
    return data.tokenize == "moses" and (is_prose if side else data.source == "text")


def normalized(target: str, lines: Iterable[str], name: str) -> list[str]:
    """Targets of that data.target, in the form that a model writes."""
    if target == "tree":
        return [tree.line() for tree in brackets.read_each(lines, name)]
    return list(map(latex.tokenize, lines) if target == "latex" else lines)


def as_given(data: ConfigDict, name: str, plain: bool = False) -> Location | None:
    """With training files of the user's own, the named corpus supplies nothing."""
    languages = data.source_lang, data.target_lang
    if name == "longer":
        corpus = None if data.train or data.test else applications.CORPORA.get(data.corpus)
        return corpus.locate(data.corpus, name) if corpus and corpus.has_longer else None
    if path := data[name]:
        if data.format != "parallel":
            return formats.from_file(path, data.format, data.source != "text")
        return corpora.plain_from_file(path) if plain else corpora.from_files(path, languages)
    named = corpora.plain_from_name if plain else corpora.from_name
    return None if data.train else named(data.corpus, name, languages)


def load_held_out(
    config: ConfigDict, own_only: bool = False, forms: dict[str, ConfigDict] | None = None
) -> dict[str, Split]:
    """The user's own files come first, so that a mistake in them does not wait for a download."""
    own = [name for name in ("dev", "test") if config.data[name]]
    splits = {}
    for name in dict.fromkeys(own if own_only else [*own, "dev", "test", "longer"]):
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
