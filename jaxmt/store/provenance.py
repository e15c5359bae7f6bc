"""The one notion of "the same experiment": a record of all that decides a trial's result.

Resuming a run, reusing it, averaging seeds, joining sweeps and mirroring all compare two such
records, and differ only in which conflicts they allow:

| To do this                               | Use                                                |
| ---------------------------------------- | -------------------------------------------------- |
| average or pool the seeds of a row       | `conflicts`, of which there must be none           |
| train a run for longer                   | `Conflict.is_length`                               |
| score a run again                        | `Conflict.is_scoring` and `is_scored_as`           |
| follow a trial through either of those   | `lasting_conflicts`                                |
| put two rows in one sweep                | `conflicts_between_rows`                           |
| recognise a row under another name       | `row_key`                                          |
| let a row reuse another's runs or search | `training_key`                                     |

The seed is not part of the record. Files count by their content and not by their place. An input
whose digest one record lacks, as a record of an earlier release may, conflicts with nothing.

Three checks ask another question, and so do without this record. The hosts of one run, and a plan
and the jobs that Slurm has queued for it, must agree even in the `FREE_KEYS`. And a report's
`training_fingerprint` tells two executions of the same experiment apart.
"""

import dataclasses
import enum
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Self

from jaxmt.config.active_settings import effective
from jaxmt.config.earlier_settings import LATER_DEFAULTS, value_when_absent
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

_DECODE_KEYS = frozenset(matching("decode.*"))
_NOT_RECORDED = {"seed", "plugin", *matching("sweep.* slurm.* tracker.*"), *FREE_KEYS}
# The data settings that have no bearing on the text which a split holds.
_NOT_OF_THE_TEXT = "vocab_size", "min_count", "merges", "joint", "bpe_dropout", "max_length"


class Kind(enum.StrEnum):
    """The kinds of thing that decide a result. Each comment says what names one of them."""

    SETTING = "setting"  # its dotted key
    DATA = "data"  # the split
    CODE = "code"  # "plugin:NAME"
    FILE = "file"  # the key in `KEPT_FILES`
    DECLARED_FILE = "declared_file"  # the item in a plugin's `FILES`
    WEIGHTS = "weights"  # the setting that names a run or a pretrained model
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
        """Return the input that identifies the data split `name`. Each of `forms` lists the digests
        of its files in one form, such as raw or tokenised, or is None if unknown."""
        return cls(kind, name, tuple(dict.fromkeys(" ".join(form) for form in forms if form)))

    @property
    def setting(self) -> str:
        """The key of the setting whose value is this input's path, or "" if there is none."""
        if self.kind is Kind.DATA and f"data.{self.name}" in DATA_PATHS:
            return f"data.{self.name}"
        return self.name if self.kind in (Kind.FILE, Kind.WEIGHTS) else ""

    def agrees_with(self, other: "Input") -> bool:
        """Return True if the two inputs share a digest, and so have the same content."""
        return not set(self.digests).isdisjoint(other.digests)


@dataclasses.dataclass(frozen=True)
class Conflict:
    """A setting or input in which two provenances differ. For a setting, `old` and `new` are its
    values."""

    kind: Kind
    name: str
    old: object = None
    new: object = None

    @property
    def is_setting(self) -> bool:
        return self.kind in (Kind.SETTING, Kind.SCORING_SETTING)

    @property
    def is_length(self) -> bool:
        """True if the conflict is in how long to train, so that continuing the shorter run would
        remove it."""
        return self.kind is Kind.SETTING and self.name in LENGTH_KEYS

    @property
    def is_scoring(self) -> bool:
        """True if scoring again, without any training, would remove the conflict."""
        if self.kind is Kind.SETTING:
            return self.name in _DECODE_KEYS and self.name not in (*KEPT_DECODING, *FREE_KEYS)
        return self.kind in (Kind.MEMBER, Kind.SCORED_DATA, Kind.SCORING_CODE, Kind.SCORING_SETTING)

    @property
    def is_lasting(self) -> bool:
        """True if only a new run would remove the conflict."""
        return not (self.is_length or self.is_scoring)

    @property
    def subject(self) -> str:
        """The input or setting that differs, for a message: "the dev data" or "model.dropout"."""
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
    # The `FREE_KEYS` that have an effect. They never conflict, but a sweep's rows may compare them.
    free_settings: Flat = dataclasses.field(default_factory=dict)

    @classmethod
    def planned(cls, settings: Flat) -> Self:
        """Return the provenance of a row or command that has not run, given all settings by dotted
        key. Its data, code and files are unknown, so only its settings can conflict."""
        return cls.begun(settings, Manifest())

    @classmethod
    def begun(cls, settings: Flat, manifest: Manifest) -> Self:
        """Return the provenance of a run with these settings and the manifest's digests of data,
        code, files and weights. It says nothing of how a result was scored."""
        active, options = effective({**settings, "plugin": ""}), manifest.options
        if options is not None:
            active = {key: x for key, x in active.items() if key in options or not is_option(key)}
        idle = {key: value for key, value in settings.items() if key not in active}
        return cls(
            settings=_recorded(active),
            idle_settings=_recorded(idle),
            knows_options=options is not None,
            inputs=tuple(_inputs(manifest)),
            scoring_settings={},
            free_settings={key: active[key] for key in sorted(FREE_KEYS) if key in active},
        )

    @classmethod
    def scored(cls, settings: Flat, manifest: Manifest, result: TrialResult) -> Self:
        """Return the record of a run together with how one of its results was scored, which may
        differ from what the run began with."""
        begun = cls.begun(settings, manifest)
        inputs = *begun.inputs, *_scoring_inputs(begun.inputs, manifest, result)
        return dataclasses.replace(begun, inputs=inputs, scoring_settings=_scoring_settings(result))

    def portable(self) -> Self:
        """Return the record with file names in place of paths, for a file that is passed around."""
        return dataclasses.replace(
            self,
            settings=portable(self.settings),
            idle_settings=portable(self.idle_settings),
            scoring_settings=portable(self.scoring_settings),
        )

    def with_inputs_of(self, other: "Provenance") -> Self:
        """Return a copy that also has the digests of the inputs which only `other` knows."""
        known = {(x.kind, x.name) for x in self.inputs}
        added = (x for x in other.inputs if (x.kind, x.name) not in known)
        return dataclasses.replace(self, inputs=(*self.inputs, *added))

    def row_key(self, without: Container[str] = ()) -> Hashable:
        """Return a key that is equal for two rows whose effective settings agree, ignoring the
        settings named in `without`.

        Even the `FREE_KEYS`, which barely change a result, count here. Rows that differ in one of
        them exist to compare just that, so neither may stand in for the other.
        """
        settings = {**self.settings, **self.free_settings}
        return frozenset(item for item in settings.items() if item[0] not in without)

    def training_settings(self) -> Flat:
        """Return the settings that this run uses, except decode.*. They include those that change
        its result by rounding at most (`FREE_KEYS`), such as train.devices."""
        settings = {**self.settings, **self.free_settings}
        return {key: value for key, value in settings.items() if key not in _DECODE_KEYS}

    def training_key(self, without: Iterable[str] = ()) -> Hashable:
        """Return a key that is equal for two rows that train alike, and so can share runs or
        tuning.

        The settings named in `without` are ignored. So is decode.*, unless a score of decoded dev
        outputs picks the best checkpoint.
        """
        key = "train.best_metric"
        picks_by_decoding = self.settings.get(key, self.idle_settings.get(key)) != "perplexity"
        return self.row_key({*without, *(() if picks_by_decoding else _DECODE_KEYS)})

    def is_scored_as(self, settings: Flat) -> bool:
        """Return True if the result was scored with the decode.* values in `settings`. A result of
        an earlier release may not have been, even if these are its run's settings."""
        asked = dataclasses.replace(self, scoring_settings=settings)
        return not self._setting_conflicts(asked)

    def lasting_conflicts(self, new: "Provenance") -> list[Conflict]:
        """Return the conflicts that neither training for longer nor scoring again would remove."""
        return [conflict for conflict in self.conflicts(new) if conflict.is_lasting]

    def free_conflicts(self, new: "Provenance") -> list[Conflict]:
        """Return the differences in `FREE_KEYS`: settings such as train.devices that barely change
        a result, and that `conflicts` therefore ignores."""
        values = ((key, x, new.free_settings.get(key, x)) for key, x in self.free_settings.items())
        return [
            Conflict(Kind.SETTING, key, old, value) for key, old, value in values if old != value
        ]

    def conflicts(self, new: "Provenance") -> list[Conflict]:
        """Return every setting and input in which `new` differs. Ignore the seed, and the settings
        that change a result by rounding at most (`FREE_KEYS`). If there is none, the two are the
        same experiment."""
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
        """Return what this provenance's settings say about where the conflicting input comes from:
        a dict of data.* settings for a split, and otherwise one setting's value or None."""
        settings = {**self.idle_settings, **self.settings}
        if conflict.kind is not Kind.DATA:
            return settings.get(conflict.name)  # Code and most declared files have only a name.
        return {
            key: value
            for key, value in settings.items()
            if key.startswith("data.") and not key.endswith(_NOT_OF_THE_TEXT)
        }

    def _shared_inputs(self, new: "Provenance") -> dict[tuple[Kind, str], tuple[Input, Input]]:
        """Return (this one's, `new`'s) for each input that both provenances know, by kind and
        name."""
        known = {(x.kind, x.name): x for x in self.inputs}
        return {key: (known[key], x) for x in new.inputs if (key := (x.kind, x.name)) in known}

    def _setting_conflicts(self, new: "Provenance") -> list[Conflict]:
        """Return the settings that differ and have an effect in either provenance, followed by the
        differences in the decode settings that their results were scored with."""
        # A setting that names a file or a run is compared by content where both records know that.
        by_content = {name for kind, name in self._shared_inputs(new) if kind != Kind.PARENT_STEP}
        found = []
        if self.settings != new.settings:  # The seeds of a row usually have just the same.
            # A record in a file of results lacks the settings that were added after it was stored.
            old_values = {**LATER_DEFAULTS, **self.idle_settings, **self.settings}
            new_values = {**LATER_DEFAULTS, **new.idle_settings, **new.settings}
            for key in {**new.settings, **self.settings}:
                values = old_values.get(key), new_values.get(key)
                if values[0] == values[1] or key in by_content or _are_alike(key, *values):
                    continue
                if not is_option(key) or self._option_counts(new, key):
                    found.append(Conflict(Kind.SETTING, key, *values))
        for key, old in self.scoring_settings.items():
            value = new.scoring_settings.get(key, old)
            if key not in by_content and not _are_alike(key, old, value):
                found.append(Conflict(Kind.SCORING_SETTING, key, old, value))
        return found

    def _option_counts(self, other: "Provenance", key: str) -> bool:
        """Return True if a difference in the plugin option `key` is a conflict.

        It is if a plugin takes the option. If neither provenance knows which options its plugins
        take, it is if both have the option.
        """
        if knowing := [record for record in (self, other) if record.knows_options]:
            return any(key in record.settings for record in knowing)
        return key in self.settings and key in other.settings


def member_digests(members: Sequence[Provenance]) -> dict[str, list[str]]:
    """Return digests of the settings and inputs of the runs that a trial decodes with, such as an
    ensemble's members. The keys look like "1/settings" or "2/data/train".

    With the seed and the steps at which the runs ended, these decide their weights. Unlike a digest
    of the weights they are the same for all seeds of a row, so seeds can be compared.
    """
    digests = {}
    for number, member in enumerate(members, 1):
        # These values are left out, so that a setting which a later release adds changes nothing.
        of_training = {
            key: value
            for key, value in member.settings.items()
            if key in SETTINGS and value != value_when_absent(key)
            if not (key.startswith("decode.") or key in (*PATHS, *LENGTH_KEYS, "model.pretrained"))
        }
        digests[f"{number}/settings"] = [digest_json(of_training)]
        if member.knows_options:
            options = {key: value for key, value in member.settings.items() if is_option(key)}
            digests[f"{number}/options"] = [digest_json(options)]
        digests |= {f"{number}/{x.kind}/{x.name}": list(x.digests) for x in member.inputs}
    return digests


def members_agree(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> bool:
    """Return True if two sets of digests of the runs that a trial decodes with describe the same
    experiments. A key that only one of them has is ignored."""
    known = {x.name: x for x in _member_inputs(old)}
    return all(x.agrees_with(known.get(x.name, x)) for x in _member_inputs(new))


def have_same_weights(old: TrialResult, new: TrialResult) -> bool:
    """Return True if two results of one run are scores of the same checkpoints."""
    steps = [(result.steps, result.best_step, result.members) for result in (old, new)]
    return steps[0] == steps[1] and members_agree(old.member_digests, new.member_digests)


def _member_inputs(digests: Mapping[str, list[str]]) -> list[Input]:
    """Return the digests of the runs that a trial decodes with as `Input`s, one for each key."""
    return [Input(Kind.MEMBER, name, tuple(forms)) for name, forms in digests.items()]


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


def _inputs(manifest: Manifest) -> Iterator[Input]:
    """Yield every input that the manifest has a digest of."""
    for name, split in manifest.data.items():
        yield Input.of_split(name, split.sha256, manifest.tokenized_data.get(name))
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


def _scoring_inputs(
    begun: Sequence[Input], manifest: Manifest, result: TrialResult
) -> Iterator[Input]:
    """Yield the data, plugin code and reused runs that a result was scored with. `begun` has the
    inputs that its run began with: a split that is unchanged keeps all of its digests from
    there."""
    splits = {x.name: x for x in begun if x.kind is Kind.DATA}
    for name, scores in result.splits.items():
        scored = Input.of_split(name, scores.data.sha256, kind=Kind.SCORED_DATA)
        is_as_begun = name in splits and scored.agrees_with(splits[name])
        yield dataclasses.replace(scored, digests=splits[name].digests) if is_as_begun else scored
    for name, digest in (manifest.parts | result.parts).items():
        yield Input(Kind.SCORING_CODE, name, (digest,))
    yield from _member_inputs(result.member_digests)


def _are_alike(key: str, old: object, new: object) -> bool:
    """Return True if two values of the setting `key` are equal, or differ only in how they locate a
    file. Data paths may differ freely, since digests compare the data. Any other path matches an
    absolute path that ends with it."""
    if old == new or not (isinstance(old, str) and isinstance(new, str)):
        return old == new
    if key in DATA_PATHS:  # The splits' digests tell the rest.
        return with_paths(key, old, lambda _: "file") == with_paths(key, new, lambda _: "file")
    if old and new and (key in PATHS or key == "model.pretrained"):
        # A portable record has only the last parts of a path.
        short, long = sorted((PurePath(old), PurePath(new)), key=lambda path: len(path.parts))
        return long.is_absolute() and long.parts[-len(short.parts) :] == short.parts
    return False
