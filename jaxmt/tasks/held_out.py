"""Finding a config's splits, and reading the dev and test sets."""

import dataclasses

from ml_collections import ConfigDict

from jaxmt.data.splits import Location, Split
from jaxmt.data.tokenized import tokenized
from jaxmt.runs.run_folder import Tokenizers
from jaxmt.tasks.task import task_of
from jaxmt.text import links
from jaxmt.text.lines import Text, check_lengths, read_parallel
from jaxmt.text.tokenizers.pieces import check_pieces


def locate(config: ConfigDict, name: str) -> Location | None:
    """The split as the model is given it: tokenised, and with its targets in their normal form."""
    data, task = config.data, task_of(config)
    if not (place := task.find_split(name)):
        return None
    languages = [data[f"{task.sides[0]}_lang"], *[data.target_lang] * len(place.texts[1:])]
    texts = list(place.texts)
    if raw := [side for side in range(len(texts)) if task.needs_moses(side)]:
        own = slice(raw[0], raw[-1] + 1)
        texts[own] = tokenized(texts[own], languages[own], data.split_hyphens)
    if data.target != "text":
        texts[1:] = [Text(x.origin, list(task.normalized(x, x.origin))) for x in texts[1:]]
    return dataclasses.replace(place, texts=texts)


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
            form = (forms or {}).get(name, config)
            gold = _gold(form, name, len(split.sources)) if place.links else None
            splits[name] = dataclasses.replace(split, gold=gold)
    return splits


def load_held_out_again(config: ConfigDict, trained: ConfigDict) -> dict[str, Split]:
    """Given one new split, data.links_* describe that one. The other is read as in training."""
    kept = [name for name in ("dev", "test") if config.data[name] == trained.data[name]]
    return load_held_out(config, forms={kept[0]: trained} if len(kept) == 1 else {})


def check_held_out(tokenizers: Tokenizers, splits: dict[str, Split]) -> None:
    """For lines that are too long once they are cut up. Plain text has no such limit."""
    for split in (split for split in splits.values() if split.references):
        for tokenizer, (origin, lines) in zip(tokenizers, split.texts(), strict=False):
            check_pieces(tokenizer, lines, origin)


def _gold(config: ConfigDict, name: str, pairs: int) -> links.Gold:
    """Links count the words of the files as given, before any tokenising."""
    data, place = config.data, task_of(config).find_split(name)
    assert place and place.links
    columns = read_parallel([*place.texts[:2], place.links])
    sources, targets, lines = ((column + [""] * pairs)[:pairs] for column in columns)
    form = (data.links_base, data.links_reversed) if data[name] else (0, False)
    gold = links.Gold(links.parse_gold(lines, place.links.origin, *form), sources, targets)
    for number, (own, *pair) in enumerate(zip(*gold, strict=True), 1):
        links.check_range(own.possible, pair, f"{place.links.origin}, line {number}")
    return gold
