"""The checks of a run's data: before training, for `jaxmt check`, and with every result."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxmt.config.settings import listed
from jaxmt.data import checks
from jaxmt.data.splits import Split
from jaxmt.metrics.convergence import NOT_CONVERGED
from jaxmt.pretrained.encoder_decoders import usual_prefixes
from jaxmt.runs.run_folder import RunFolder, Tokenizers
from jaxmt.system.errors import InputError
from jaxmt.system.notices import Notice, unique
from jaxmt.tasks.checks import resolve
from jaxmt.tasks.task import task_of
from jaxmt.text.tokenizers.published import PublishedTokenizer

if TYPE_CHECKING:
    from jaxmt.tasks.training_data import TrainingData

SAMPLE = 20_000  # training pairs, evenly spaced, that stand for all of them
# Shares above which there is a warning.
OVERLAP, UNKNOWN, DROPPED = 0.01, 0.15, 0.2
HOPELESS = 0.9  # of unknown words, from which a new run is refused
FEWEST = 10  # lines that a dev or test set needs for that

_SIDES = "source", "target"


class Findings(NamedTuple):
    splits: dict[str, dict[str, Any]]  # each one's figures
    warnings: list[Notice]
    refusal: str  # why a new run should not begin


class DataChecks:
    """Without the training `data`, only the held-out splits are looked at."""

    def __init__(
        self, config: ConfigDict, held_out: Mapping[str, Split], data: "TrainingData | None"
    ) -> None:
        self._config, self._task = config, task_of(config)
        data = None if self._task.lacks_training_data else data
        self._held_out, self._data = held_out, data
        self._lines = {"train": data.sample(SAMPLE)} if data else {}
        self._lines |= {name: [x.sources, x.targets] for name, x in held_out.items()}

    def findings(self, config: ConfigDict, tokenizers: Tokenizers) -> Findings:
        """For a model of this data. `config` may differ from the first in all but its data."""
        task = task_of(config)
        # A model that spells or points has no need to know a word.
        known = [x for x in task.text_sides if not tokenizers[x].depth]
        known = [] if config.model.output == "pointer" else known
        shares = {
            name: {_SIDES[x]: checks.unknown_share(tokenizers[x], lines[x]) for x in known}
            for name, lines in self._lines.items()
        }
        unknown, refusal = _of_unknown_words(config, shares), ""
        decisive = [x for x in ("dev", "test") if len(self._lines.get(x, [()])[0]) >= FEWEST]
        worst = max(
            (x for y in ("train", *decisive) for x in shares.get(y, {}).values()), default=0
        )
        if worst >= HOPELESS and config.data.reading > 1:
            refusal = f"nearly every word is unknown. {unknown[0]['message']}"
        warnings = [*self._of_overlap(), *unknown, *self._of_text]
        if isinstance(source := tokenizers[0], PublishedTokenizer) and not task.takes_updates:
            warnings += [] if config.train.init_from else self._of_prefix(source)
        if config.data.units == "words" and not config.model.pretrained:
            warnings += checks.unspaced(self._texts)
        if task.translates:
            warnings += self._of_alignment
        warnings += task.scoring_notices(self._held_out)
        splits = {x: self._figures(x) | {"unknown_share": shares[x]} for x in self._lines}
        return Findings(splits, unique(warnings), refusal)

    @functools.cached_property
    def _texts(self) -> dict[str, list[str]]:
        each = itertools.product(self._lines, self._task.text_sides)
        return {self._name(name, side): self._lines[name][side] for name, side in each}

    def _name(self, split: str, side: int) -> str:
        kind = f"{_SIDES[side]}s" if self._task.sides[1:] else "lines"
        return f"{'training' if split == 'train' else split} {kind}"

    @functools.cached_property
    def _overlap(self) -> dict[str, int]:
        if not self._data or self._task.reads_files or not self._held_out:
            return {}
        sources = {name: split.sources for name, split in self._held_out.items()}
        tags = list(filter(None, listed(self._config.data.tags)))
        return checks.in_training(self._data.sides[0], self._data.used, sources, tags)

    def _of_overlap(self) -> Iterator[Notice]:
        for name, count in self._overlap.items():
            if count > OVERLAP * (total := len(self._held_out[name].sources)):
                message = (
                    f"{count:,} of the {total:,} {self._name(name, 0)} ({count / total:.1%}) are "
                    "in the training set, ignoring case and punctuation, so their scores are too "
                    "good."
                )
                yield Notice(kind="test_in_train", message=message)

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
        found += checks.segmented(texts) + checks.decomposed(texts)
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

    def _of_prefix(self, source: PublishedTokenizer) -> list[Notice]:
        """An untouched model must be told what to do."""
        known = tuple(usual_prefixes(source))
        lines = (line for sources, _ in self._lines.values() for line in sources)
        if source.prefix or not known or any(line.startswith(known) for line in lines):
            return []
        message = (
            f"This model expects its task before each source, such as {known[-1]!r}, and "
            "data.source_prefix is empty."
        )
        return [Notice(kind="no_prefix", message=message)]

    def _of_tags(self) -> Iterator[Notice]:
        tags = listed(self._config.data.tags)
        for name, split in self._held_out.items() if tags and all(tags) else ():
            if not any(x.startswith(tuple(tags)) for x in (split.untouched or split).sources):
                message = f"Every training source has a tag, but none of the {name} sources has."
                yield Notice(kind="untagged", message=message)

    @functools.cached_property
    def _of_alignment(self) -> list[Notice]:
        lengths = {
            f"{name} set": [np.array(list(map(len, side))) for side in (x.sources, x.targets)]
            for name, x in self._held_out.items()
        }
        if self._data:
            lengths = {"training set": [x.characters() for x in self._data.sides]} | lengths
        return [x for name, sides in lengths.items() for x in checks.misaligned(name, *sides)]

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


def _of_unknown_words(config: ConfigDict, shares: dict[str, dict[str, float]]) -> list[Notice]:
    high = {
        f"{share:.0%} of the {'training' if name == 'train' else name} {side} words": share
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
    run: RunFolder, config: ConfigDict, splits: Mapping[str, Split], tokenizers: Tokenizers
) -> list[Notice]:
    """For a finished run that is scored anew, whose training files may be gone."""
    kept = (x for member in run.members() for x in (member.result() or {}).get("warnings", ()))
    of_training = [notice for notice in kept if notice["kind"] == NOT_CONVERGED]
    others = NOT_CONVERGED, "picked_otherwise"
    found = [x for x in _of_data(run, config, splits, tokenizers) if x["kind"] not in others]
    return unique(found + of_training)


def _of_data(
    run: RunFolder, config: ConfigDict, splits: Mapping[str, Split], tokenizers: Tokenizers
) -> list[Notice]:
    member, recorded = run.members()[0], run.manifest()["data"]
    earlier = (member.result() or {}).get("warnings")
    same = [x for x in splits if splits[x].identity().sha256 == recorded.get(x, {}).get("sha256")]
    trained = resolve(member.config(), {"plugin": config.plugin})
    scored_alike = all(config.decode[x] == trained.decode[x] for x in ("metric", "bleu_tokenize"))
    if (
        earlier is not None
        and scored_alike
        and {"train", *same} == recorded.keys() >= splits.keys()
    ):
        return earlier
    trained.train.evaluate = False
    try:
        data = task_of(trained).open_data()
    except InputError:
        data = None
    if data and data.identity.sha256 == recorded["train"]["sha256"]:
        return DataChecks(config, splits, data).findings(config, tokenizers).warnings
    found = DataChecks(config, splits, None).findings(config, tokenizers).warnings
    for notice in earlier or ():
        if notice["kind"] == "test_in_train" and any(f" {x} " in notice["message"] for x in same):
            found.append(notice)
    if unchecked := [x for x in splits if earlier is None or x not in same]:
        message = (
            "The training files are gone or have changed, so nothing shows whether they hold the "
            f"sentences of {' or '.join(unchecked)}."
        )
        found.append(Notice(kind="unchecked_overlap", message=message))
    return found
