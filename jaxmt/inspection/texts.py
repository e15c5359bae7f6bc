"""The text on which a model is measured: the run's dev set, its training data, or the user's."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxmt.config.schema import Config
from jaxmt.data.splits import Location, Split
from jaxmt.inference.decoding import checked_lines
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks import multilingual, splits, traits
from jaxmt.tasks.task import open_data
from jaxmt.text.lines import Text
from jaxmt.text.links import Gold, Links, check_range

_GOLD_FLAGS = "--gold-base and --gold-reversed, or that links in Python count from 0"

log = logging.getLogger(__name__)


class NumberedText(NamedTuple):
    """Lines as a model reads them, none of which is blank, and their numbers from 1."""

    split: Split
    numbers: list[int]


def dev_text(run: RunFolder, pair: str, most: int, with_links: bool = False) -> NumberedText:
    """Return at most `most` evenly spaced lines of the dev set, or all if that is 0. A multilingual
    run's are those of the language `pair`.

    They come from what the run stored when it was scored. The corpus is read only if the run is
    unfinished, or for the true links that `with_links` asks for.
    """
    stored, result = run.scored_sentences("dev"), run.finished_result()
    if stored and result and result.dev:
        config, split = run.config(), None
        if with_links and result.dev.aer is not None:
            try:
                split = _dev_from_corpus(run, pair)
            except InputError as error:
                log.warning("The dev set's true links are left out: %s", error)
        if not split:
            split = _as_split(config, stored.sources, [stored.references])
            if scored := stored.as_scored:
                written = _as_split(config, scored.sources, scored.references)
                is_moses = traits.uses_moses(config, traits.TARGET)
                split = dataclasses.replace(split, untouched=written) if is_moses else written
            pairs = multilingual.pair_of_line(result.dev)
            split = split.without([line for line, name in enumerate(pairs) if name != pair])
    else:
        split = _dev_from_corpus(run, pair)
    recorded = run.read_manifest().data.get("dev")
    left_out = set() if pair or not recorded else set(recorded.left_out or ())
    numbers = [x for x in range(1, len(split.sources) + len(left_out) + 1) if x not in left_out]
    synthetic = "synthetic " if recorded and recorded.synthetic else ""
    return _thinned(split, numbers, most, f"{synthetic}{f'{pair} ' if pair else ''}dev")


def _dev_from_corpus(run: RunFolder, pair: str) -> Split:
    if run.export or not (dev := splits.load_held_out_again(run.config(), run).get("dev")):
        raise InputError(f"{run.path} has no dev set; give some text with --input")
    return dev.by_pair[pair] if pair else dev


def training_text(run: RunFolder, config: Config, pair: str) -> NumberedText:
    """Return the lines that the run was trained on, from its corpus, which must be unchanged."""
    if run.export:
        raise InputError("an export does not know its training files; inspect the run itself")
    data = open_data(config, run)
    if not data.identity.has_checksums(run.read_manifest().data["train"].sha256):
        raise InputError(f"{data.identity.name} has changed since {run.path} was trained on it")
    span = data.language_pair_spans()[pair]
    lines = span.start + np.flatnonzero(data.used[span])
    sources, targets = (side.lines(lines) for side in data.sides)
    split = _as_split(config, sources, [targets])
    numbers = (data.numbers_in_files()[lines] + 1).tolist()
    kind = "synthetic training" if data.identity.synthetic else "training"
    return _thinned(split, numbers, 0, kind)


def own_text(
    config: Config,
    sources: Iterable[str],
    targets: Iterable[str] | None,
    links: Sequence[Links] | None = None,
) -> NumberedText:
    """Return the user's lines, tokenised as the run's data was, with any true `links`."""
    if traits.has_source(config) != (targets is not None):
        needs = "a target for each sentence" if targets is None else "no targets"
        raise InputError(f"measuring this model needs {needs} (--target)")
    texts = [Text("the input", checked_lines(sources, "the input"))]
    texts += [] if targets is None else [Text("the targets", checked_lines(targets, "the targets"))]
    split = splits.read_tokenized(config, Location("", False, texts))
    if links is not None:
        typed = split.untouched or split
        if len(links) != len(split.sources):
            raise InputError(
                f"there are {len(split.sources)} pairs but {len(links)} lines of links"
            )
        for number, (own, *pair) in enumerate(
            zip(links, typed.sources, typed.targets, strict=True), 1
        ):
            check_range(own.possible, pair, f"the true links, line {number}", _GOLD_FLAGS)
        split = dataclasses.replace(split, gold=Gold(list(links), typed.sources, typed.targets))
    return _thinned(split, range(1, len(split.sources) + 1), 0, "given")


def _as_split(config: Config, sources: list[str], references: list[list[str]]) -> Split:
    """Return lines as a split. A language model's one text is the first reference."""
    if not traits.has_source(config):
        sources, references = references[0], []
    return Split("", False, ["the sources", "the targets"], sources, references)


def _thinned(split: Split, numbers: Sequence[int], most: int, kind: str) -> NumberedText:
    """Return at most `most` evenly spaced lines that are not blank, or all if that is 0, under a
    name such as "500 of the 1,014 dev lines"."""
    pairs = enumerate(zip(split.sources, split.targets, strict=True))
    usable = [line for line, (source, target) in pairs if source.strip() and target.strip()]
    if not usable:
        raise InputError(f"the {kind} text has only blank lines")
    count = min(most or len(usable), len(usable))
    kept = [usable[place * len(usable) // count] for place in range(count)]
    name = f"the {len(usable):,} {kind} lines" if len(usable) > 1 else f"the one {kind} line"
    name += " that are not blank" if 1 < len(usable) < len(numbers) else ""
    name = name if count == len(usable) else f"{count:,} of {name}"
    thinned = split.without(sorted(set(range(len(numbers))).difference(kept)))
    return NumberedText(dataclasses.replace(thinned, name=name), [numbers[line] for line in kept])
