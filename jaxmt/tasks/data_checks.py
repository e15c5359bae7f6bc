"""The checks of a run's data: before training, for `jaxmt check`, and with every result."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmt.config.merging import merge
from jaxmt.config.schema import Config
from jaxmt.config.settings import listed
from jaxmt.data import checks
from jaxmt.data.overlap import SentenceSet
from jaxmt.data.splits import Split
from jaxmt.inference.length_limit import REACHED_LIMIT
from jaxmt.metrics import convergence
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, unique
from jaxmt.store.run_folder import RunFolder, Tokenizers
from jaxmt.tasks import given_vocabularies, leaks
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.held_out import is_published
from jaxmt.tasks.task import task_of

if TYPE_CHECKING:
    from jaxmt.tasks.training_data import TrainingData

SAMPLE = 20_000  # training pairs, evenly spaced, that stand for all of them
# Shares above which there is a warning.
UNKNOWN, DROPPED = 0.15, 0.2
HOPELESS = 0.9  # of unknown words, from which a new run is refused
FEWEST = 10  # lines that a dev or test set needs for that

_SIDES = "source", "target"


class Findings(NamedTuple):
    splits: dict[str, dict[str, Any]]  # each one's figures
    warnings: list[Notice]
    refusal: str  # why a new run should not begin


class DataChecks:
    """`seen` is all that the model is trained on. Without the training `data`, only the held-out
    splits are looked at."""

    def __init__(
        self,
        config: Config,
        held_out: Mapping[str, Split],
        data: "TrainingData | None",
        seen: SentenceSet,
    ) -> None:
        self._config, self._task = config, task_of(config)
        data = None if self._task.lacks_training_data else data
        self._held_out, self._data, self._seen = held_out, data, seen
        self._lines = {"train": data.sample(SAMPLE)} if data else {}
        self._lines |= {name: [x.sources, x.targets] for name, x in held_out.items()}

    def findings(self, config: Config, tokenizers: Tokenizers) -> Findings:
        """For a model of this data. `config` may differ from the first in all but its data."""
        task = task_of(config)
        # A model that spells or points has no need to know a word.
        known = [x for x in task.text_sides if not tokenizers[x].depth]
        known = [] if config.model.output == "pointer" else known
        shares = {
            name: {_SIDES[x]: checks.unknown_share(tokenizers[x], lines[x]) for x in known}
            for name, lines in self._lines.items()
        }
        unknown = _of_unknown_words(config, shares)
        warnings = [*leaks.notices(self._held_out, self._overlap, self._seen), *unknown]
        warnings += self._of_text
        refusals = [self._of_ancestors]

        decisive = [x for x in ("dev", "test") if len(self._lines.get(x, [()])[0]) >= FEWEST]
        worst = max(
            (x for y in ("train", *decisive) for x in shares.get(y, {}).values()), default=0
        )
        if worst >= HOPELESS:
            refusals.append(f"nearly every word is unknown. {unknown[0]['message']}")
        if task.sides[1:]:
            given = given_vocabularies.check(config, tokenizers, self._lines)
            warnings += given.warnings
            refusals.append(given.refusal)
        if config.data.units == "words" and not config.model.pretrained:
            warnings += checks.unspaced(self._texts)
        for name, found in self._misalignments.items() if task.translates else ():
            warnings.append(found.notice)
            if found.is_clear and config.data.check_alignment and not is_published(config, name):
                insisting = "If the files are right, set data.check_alignment=False"
                refusals.append(f"{found.notice['message']} {insisting}")
        warnings += task.scoring_notices(self._held_out)
        splits = {x: self._figures(x) | {"unknown_share": shares[x]} for x in self._lines}
        return Findings(splits, unique(warnings), next(filter(None, refusals), ""))

    @functools.cached_property
    def _texts(self) -> dict[str, list[str]]:
        each = itertools.product(self._lines, self._task.text_sides)
        return {self._name(name, side): self._lines[name][side] for name, side in each}

    def _name(self, split: str, side: int) -> str:
        kind = f"{_SIDES[side]}s" if self._task.sides[1:] else "lines"
        return f"{_label(split)} {kind}"

    @functools.cached_property
    def _overlap(self) -> dict[str, int]:
        return leaks.count_seen(self._config, self._held_out, self._seen)

    @functools.cached_property
    def _of_ancestors(self) -> str:
        if not (self._data and self._config.train.init_from):
            return ""
        ancestors = self._data.trained_on.ancestors
        return leaks.refusal(self._config, self._held_out, ancestors, "train.init_from")

    @functools.cached_property
    def _of_text(self) -> list[Notice]:
        """These look at the text as the user gave it."""
        data, typed = self._config.data, dict(self._lines)
        found = [notice for split in self._held_out.values() for notice in split.notices]
        for name, split in self._held_out.items():
            if split.untouched:
                typed[name] = [split.untouched.sources, split.untouched.targets]
        if self._data:
            found = [*self._data.given.notices, *found, *self._of_dropped(self._data)]
            if data.tokenize == "moses":
                typed["train"] = self._data.given_sample(SAMPLE)
        sides = self._task.text_sides
        texts = {self._name(x, side): typed[x][side] for x in typed for side in sides}
        found += checks.encoded_twice(texts)
        for name, side in itertools.product(list(typed)[:1], filter(self._task.needs_moses, sides)):
            language = data[f"{_SIDES[side]}_lang"]
            found += checks.damaged_by_moses(self._name(name, side), typed[name][side], language)
        return found + list(self._of_tags())

    def _of_dropped(self, data: "TrainingData") -> Iterator[Notice]:
        if data.dropped["too_long"] > DROPPED * data.identity.lines:
            message = (
                f"{data.dropped['too_long']:,} of the {data.identity.lines:,} training pairs are "
                "longer than data.max_length allows, and are left out."
            )
            yield Notice(kind="dropped_pairs", message=message)

    def _of_tags(self) -> Iterator[Notice]:
        tags = listed(self._config.data.tags)
        for name, split in self._held_out.items() if tags and all(tags) else ():
            if not any(x.startswith(tuple(tags)) for x in (split.untouched or split).sources):
                message = f"Every training source has a tag, but none of the {name} sources has."
                yield Notice(kind="untagged", message=message)

    @functools.cached_property
    def _misalignments(self) -> dict[str, checks.Misalignment]:
        if self._data and self._task.learns and not len(self._data.trained_on.own.targets):
            return {}  # the targets are labels
        lengths = {"train": [x.characters() for x in self._data.sides]} if self._data else {}
        for name, split in self._held_out.items():
            lengths[name] = [np.array(list(map(len, x))) for x in (split.sources, split.targets)]
        return {
            name: found
            for name, sides in lengths.items()
            if (found := checks.misaligned(f"{_label(name)} set", *sides))
        }

    def _figures(self, name: str) -> dict[str, Any]:
        if name == "train" and (data := self._data):
            figures = {"name": data.identity.name, "lines": int(data.used.sum())}
            figures |= {"dropped": data.dropped, "read_as": data.given.how}
            lengths = [side.lengths[data.used] for side in data.sides]
        else:
            figures = {"name": self._held_out[name].name, "lines": len(self._lines[name][0])}
            figures |= {"in_training": self._overlap.get(name), "read_as": self._held_out[name].how}
            lengths = [np.array([len(x.split()) for x in side]) for side in self._lines[name]]
        sides = {_SIDES[side]: side for side in self._task.text_sides}
        middle = len(self._lines[name][0]) // 2
        return figures | {
            "mean_words": {key: float(lengths[x].mean()) for key, x in sides.items()},
            "most_words": {key: int(lengths[x].max()) for key, x in sides.items()},
            "example": {key: self._lines[name][x][middle] for key, x in sides.items()},
        }


def _label(split: str) -> str:
    return "training" if split == "train" else split


def _of_unknown_words(config: Config, shares: dict[str, dict[str, float]]) -> list[Notice]:
    high = {
        f"{share:.0%} of the {_label(name)} {side} words": share
        for name, sides in shares.items()
        for side, share in sides.items()
        if share > UNKNOWN
    }
    if not high:
        return []
    remedy = "Check the languages and the files"
    if config.train.init_from:
        remedy = "The vocabulary is that of train.init_from: train from the start for a new one"
    elif config.model.pretrained:
        remedy = "The vocabulary is that of model.pretrained: choose a model for these languages"
    elif config.data.units == "words":
        remedy = "data.units=unigram has no unknown words"
    message = (
        f"Outside the vocabulary are {', '.join(high)}. An unknown word is easy to predict, so "
        f"perplexity looks better than it is. {remedy}."
    )
    return [Notice(kind="unknown_words", message=message)]


def warnings_again(
    run: RunFolder, config: Config, splits: Mapping[str, Split], tokenizers: Tokenizers
) -> list[Notice]:
    """For a finished run that is scored anew, whose training files may be gone."""
    kept = (x for member in run.members() for x in (member.result() or {}).get("warnings", ()))
    of_training = [notice for notice in kept if notice["kind"] in convergence.KINDS]
    others = *convergence.KINDS, REACHED_LIMIT, "picked_otherwise"
    found = [x for x in _of_data(run, config, splits, tokenizers) if x["kind"] not in others]
    return unique(found + of_training)


def _of_data(
    run: RunFolder, config: Config, splits: Mapping[str, Split], tokenizers: Tokenizers
) -> list[Notice]:
    member, recorded = run.members()[0], run.manifest()["data"]
    earlier = (member.result() or {}).get("warnings")
    same = [x for x in splits if splits[x].identity().sha256 == recorded.get(x, {}).get("sha256")]
    trained = resolve(member.config(), {"plugin": config.plugin})
    scored_alike = all(config.decode[x] == trained.decode[x] for x in ("metric", "bleu_tokenize"))
    is_unchanged = scored_alike and {"train", *same} == recorded.keys() >= splits.keys()
    if earlier is not None and is_unchanged and member.trained_on():
        return earlier

    try:
        data = task_of(merge(trained, {"train.evaluate": False})).open_data(member)
    except InputError:
        data = None
    if data and not data.identity.has_checksums(recorded["train"]["sha256"]):
        data = None
    return (
        DataChecks(config, splits, data, leaks.seen_by(run)).findings(config, tokenizers).warnings
    )
