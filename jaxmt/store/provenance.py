"""The one notion of "the same experiment": a record of all that decides a trial's result.

Resuming a run, reusing it, averaging seeds, joining sweeps and mirroring all compare two such
records, and differ only in which conflicts they allow:

| To do this                               | Two records may conflict in                        |
| ---------------------------------------- | -------------------------------------------------- |
| average or pool the seeds of a row       | nothing                                            |
| train a run for longer                   | what `Conflict.is_length`                          |
| score a run again                        | what `Conflict.is_scoring`                         |
| put two rows in one sweep                | anything but `conflicts_between_rows`              |

The seed is not part of the record. Files count by their content and not by their place. An input
whose digest one record lacks, as a record of an earlier release may, conflicts with nothing.
"""

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Self

from jaxmt.config.active_settings import effective
from jaxmt.config.merging import Flat, is_option
from jaxmt.config.settings import (
    DATA_PATHS,
    LENGTH_KEYS,
    PATHS,
    SETTINGS,
    matching,
    portable,
    with_paths,
)
from jaxmt.runtime.digests import digest_json
from jaxmt.store.manifest import Manifest
from jaxmt.store.results import TrialResult

# These settings change a result by rounding at most, or decide only whether there is a result.
FREE_KEYS = {
    "data.check_alignment",
    "train.devices",
    "train.check_memory",
    "train.accumulate",
    "train.deterministic",
    "train.scan",
    "train.unroll",
    "train.cudnn_lstm",
    "train.skip_non_finite",
    "train.profile",
    "train.log_every",
    "train.checkpoint_minutes",
    "train.keep_last",
    "train.keep_every",
    "train.snapshots",
    "decode.batch_size",
}
# A run keeps what it has made of these, so they cannot change as other decode settings can.
KEPT_DECODING = "decode.metric", "decode.dictionary", "decode.learn_dictionary"

_NOT_RECORDED = {"seed", "plugin", *matching("sweep.* slurm.*"), *FREE_KEYS}
# The data settings that have no bearing on the text which a split holds.
_NOT_OF_THE_TEXT = "vocab_size", "min_count", "merges", "joint", "bpe_dropout", "max_length"


class Kind(enum.StrEnum):
    """The kinds of thing that decide a result. Each comment says what names one of them."""

    SETTING = "setting"  # its dotted key
    DATA = "data"  # the split
    CODE = "code"  # "plugin:NAME"
    FILE = "file"  # the key in `KEPT_FILES`
    DECLARED_FILE = "declared_file"  # the item in a plugin's `FILES`
    WEIGHTS = "weights"  # train.init_from, model.pretrained or model.tree.vectors_from
    PARENT_STEP = "parent_step"  # train.init_from; it counts only where the weights are unknown
    # Only a record that was made with a result has these.
    MEMBER = "member"  # a key of `member_digests`
    SCORED_DATA = "scored_data"  # the split
    SCORING_CODE = "scoring_code"  # "plugin:NAME"
    SCORING_SETTING = "scoring_setting"  # its dotted key


_SUBJECTS = {
    Kind.SETTING: "{}",
    Kind.DATA: "the {} data",
    Kind.CODE: "the code of {}",
    Kind.FILE: "the file of {}",
    Kind.DECLARED_FILE: "the plugin's file {}",
    Kind.WEIGHTS: "the weights of {}",
    Kind.PARENT_STEP: "the best checkpoint of {}",
    Kind.MEMBER: "the runs that it decodes with",
    Kind.SCORED_DATA: "the {} data",
    Kind.SCORING_CODE: "the code of {}",
    Kind.SCORING_SETTING: "{}",
}


@dataclasses.dataclass(frozen=True)
class Input:
    """Something besides a setting that a trial was made from, known by its content."""

    kind: Kind
    name: str
    # Usually one. A split has a second if tokenising changes it, and either identifies it.
    digests: tuple[str, ...]

    @classmethod
    def of_split(cls, name: str, *forms: Sequence[str] | None, kind: Kind = Kind.DATA) -> Self:
        """Return the input for a split, given the digests of its files in each known form."""
        return cls(kind, name, tuple(dict.fromkeys(" ".join(form) for form in forms if form)))

    def agrees_with(self, other: "Input") -> bool:
        return not set(self.digests).isdisjoint(other.digests)


@dataclasses.dataclass(frozen=True)
class Conflict:
    """One thing in which two records differ. For a setting, `old` and `new` are its values."""

    kind: Kind
    name: str
    old: object = None
    new: object = None

    @property
    def is_setting(self) -> bool:
        return self.kind in (Kind.SETTING, Kind.SCORING_SETTING)

    @property
    def is_length(self) -> bool:
        """True if training on, from the shorter of the two runs, would remove the conflict."""
        return self.kind is Kind.SETTING and self.name in LENGTH_KEYS

    @property
    def is_scoring(self) -> bool:
        """True if scoring again, without any training, would remove the conflict."""
        if self.kind is Kind.SETTING:
            return self.name.startswith("decode.") and self.name not in KEPT_DECODING
        return self.kind in (Kind.MEMBER, Kind.SCORED_DATA, Kind.SCORING_CODE, Kind.SCORING_SETTING)

    @property
    def subject(self) -> str:
        """What differs, as words for a message: "the dev data" or "model.dropout"."""
        return _SUBJECTS[self.kind].format(self.name)


def name_conflicts(conflicts: Iterable[Conflict]) -> str:
    """Return what differs, for a message: "the dev data and the code of plugin:Gate"."""
    return " and ".join(dict.fromkeys(conflict.subject for conflict in conflicts))


def describe_changes(conflicts: Iterable[Conflict]) -> str:
    """Return how things differ, for a message: "seed was 1, now 2; the dev data changed"."""
    phrases = (
        f"{x.subject} was {x.old!r}, now {x.new!r}" if x.is_setting else f"{x.subject} changed"
        for x in conflicts
    )
    return "; ".join(dict.fromkeys(phrases))


@dataclasses.dataclass(frozen=True)
class Provenance:
    """All that decides a trial's result, apart from its seed. See the module's docstring."""

    settings: Flat  # those that have an effect
    # The others. One of them counts if it has an effect in the record that this is compared with.
    idle_settings: Flat
    # False if it is unknown which options the plugins take, so that `settings` has all of them.
    knows_options: bool
    inputs: tuple[Input, ...]
    scoring_settings: Flat  # the decode settings with which the result was scored, if there is one

    @classmethod
    def of(
        cls, settings: Flat, manifest: Manifest | None = None, result: TrialResult | None = None
    ) -> Self:
        """Return the record of a trial. `settings` has every setting by its dotted key.

        Without a `manifest`, as for a row that is only planned, all inputs are unknown. A `result`
        adds how the trial was scored, which may differ from how it began.
        """
        active = effective({**settings, "plugin": ""})
        options = manifest.options if manifest else None
        if options is not None:
            active = {key: x for key, x in active.items() if key in options or not is_option(key)}
        idle = {key: value for key, value in settings.items() if key not in active}
        return cls(
            settings=_recorded(active),
            idle_settings=_recorded(idle),
            knows_options=options is not None,
            inputs=tuple(_inputs(manifest or Manifest(), result)),
            scoring_settings=_scoring_settings(result) if result else {},
        )

    def portable(self) -> Self:
        """Return the record with file names in place of paths, for a file that is passed around."""
        settings, idle = portable(self.settings), portable(self.idle_settings)
        return dataclasses.replace(self, settings=settings, idle_settings=idle)

    def conflicts(self, new: "Provenance") -> list[Conflict]:
        """Return all in which `new` differs. Two trials are seeds of one row if there is none."""
        return self._setting_conflicts(new) + self.input_conflicts(new)

    def input_conflicts(self, new: "Provenance") -> list[Conflict]:
        """Return the conflicts in data, code, files and weights, whatever the settings."""
        pairs = self._shared_inputs(new)
        if (Kind.WEIGHTS, "train.init_from") in pairs:
            pairs.pop((Kind.PARENT_STEP, "train.init_from"), None)
        return [Conflict(*key) for key, (old, other) in pairs.items() if not old.agrees_with(other)]

    def conflicts_between_rows(self, other: "Provenance") -> list[Conflict]:
        """Return the inputs that two rows take from the same place, yet with different content."""
        return [
            conflict
            for conflict in self.input_conflicts(other)
            if not conflict.is_scoring and self._source(conflict) == other._source(conflict)
        ]

    def _source(self, conflict: Conflict) -> object:
        """Return the settings that say where the conflicting input comes from."""
        settings = {**self.idle_settings, **self.settings}
        if conflict.kind is not Kind.DATA:
            return settings.get(conflict.name)  # Code and most declared files have only a name.
        return {
            key: value
            for key, value in settings.items()
            if key.startswith("data.") and not key.endswith(_NOT_OF_THE_TEXT)
        }

    def _shared_inputs(self, new: "Provenance") -> dict[tuple[Kind, str], tuple[Input, Input]]:
        """Return the inputs that both records know, by kind and name."""
        known = {(x.kind, x.name): x for x in self.inputs}
        return {key: (known[key], x) for x in new.inputs if (key := (x.kind, x.name)) in known}

    def _setting_conflicts(self, new: "Provenance") -> list[Conflict]:
        # A setting that names a file or a run is compared by content where both records know that.
        by_content = {name for kind, name in self._shared_inputs(new) if kind != Kind.PARENT_STEP}
        old_values = {**self.idle_settings, **self.settings}
        new_values = {**new.idle_settings, **new.settings}
        found = []
        for key in {**new.settings, **self.settings}:
            values = old_values.get(key), new_values.get(key)
            if _are_alike(key, *values) or key in by_content:
                continue
            if not is_option(key) or self._option_counts(new, key):
                found.append(Conflict(Kind.SETTING, key, *values))
        for key, value in new.scoring_settings.items():
            if (old := self.scoring_settings.get(key, value)) != value and key not in by_content:
                found.append(Conflict(Kind.SCORING_SETTING, key, old, value))
        return found

    def _option_counts(self, other: "Provenance", key: str) -> bool:
        """Return True if a plugin takes this option or, if neither record knows, both have it."""
        if knowing := [record for record in (self, other) if record.knows_options]:
            return any(key in record.settings for record in knowing)
        return key in self.settings and key in other.settings


def member_digests(members: Sequence[Provenance]) -> dict[str, list[str]]:
    """Return what a trial that decodes with other runs records about them in its result.

    Together with the seed and the steps at which they ended, this decides their weights. Unlike a
    digest of the weights it is the same for all seeds of a row, so that they can be compared.
    """
    digests = {}
    for number, member in enumerate(members, 1):
        # Defaults are left out, so that a setting which a later release adds changes nothing.
        of_training = {
            key: value
            for key, value in member.settings.items()
            if key in SETTINGS and value != SETTINGS[key].default
            if not (key.startswith("decode.") or key in (*PATHS, *LENGTH_KEYS, "model.pretrained"))
        }
        digests[f"{number}/settings"] = [digest_json(of_training)]
        if member.knows_options:
            options = {key: value for key, value in member.settings.items() if is_option(key)}
            digests[f"{number}/options"] = [digest_json(options)]
        digests |= {f"{number}/{x.kind}/{x.name}": list(x.digests) for x in member.inputs}
    return digests


def _scoring_settings(result: TrialResult) -> Flat:
    """Return the decode settings that had a bearing on a result's scores, by their dotted keys."""
    settings = {f"decode.{name}": value for name, value in result.evaluation.decode.items()}
    has_split_a_line = any(scores.split_lines for scores in result.splits.values())
    if settings.get("decode.split_sentences") and not has_split_a_line:
        del settings["decode.split_sentences"]  # The scores are those that False would have given.
    return _recorded(settings)


def _recorded(settings: Flat) -> Flat:
    """Return the settings without the seed and those that cannot change a result."""
    return {key: value for key, value in settings.items() if key not in _NOT_RECORDED}


def _inputs(manifest: Manifest, result: TrialResult | None) -> Iterator[Input]:
    """Yield every input that the manifest, and the result if there is one, has a digest of."""
    splits = {
        name: Input.of_split(name, split.sha256, manifest.tokenized_data.get(name))
        for name, split in manifest.data.items()
    }
    yield from splits.values()
    for kind, digests in (
        (Kind.CODE, manifest.parts),
        (Kind.FILE, manifest.files),
        (Kind.DECLARED_FILE, manifest.declared_files),
        (Kind.WEIGHTS, manifest.weights),
    ):
        yield from (Input(kind, name, (digest,)) for name, digest in digests.items())
    if manifest.pretrained_sha256:
        yield Input(Kind.WEIGHTS, "model.pretrained", (" ".join(manifest.pretrained_sha256),))
    if manifest.init_from_step is not None:
        yield Input(Kind.PARENT_STEP, "train.init_from", (str(manifest.init_from_step),))
    if result is None:
        return

    for name, scores in result.splits.items():
        scored = Input.of_split(name, scores.data.sha256, kind=Kind.SCORED_DATA)
        is_as_begun = name in splits and scored.agrees_with(splits[name])
        yield dataclasses.replace(scored, digests=splits[name].digests) if is_as_begun else scored
    for name, digest in (manifest.parts | result.parts).items():
        yield Input(Kind.SCORING_CODE, name, (digest,))
    yield from (Input(Kind.MEMBER, name, tuple(x)) for name, x in result.member_digests.items())


def _are_alike(key: str, old: object, new: object) -> bool:
    """Return True if two values of a setting mean the same, as far as the values alone tell."""
    if old == new or not (isinstance(old, str) and isinstance(new, str)):
        return old == new
    if key in DATA_PATHS:  # The splits' digests tell the rest.
        return with_paths(key, old, lambda _: "file") == with_paths(key, new, lambda _: "file")
    if old and new and (key in PATHS or key == "model.pretrained"):
        # A portable record has only the last parts of a path.
        short, long = sorted((PurePath(old), PurePath(new)), key=lambda path: len(path.parts))
        return long.is_absolute() and long.parts[-len(short.parts) :] == short.parts
    return False
