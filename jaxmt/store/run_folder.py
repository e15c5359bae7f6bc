"""The run folder: everything about one training run. docs/folders.md gives the format."""

import contextlib
import dataclasses
import enum
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from jaxmt.config import earlier_settings, plugins
from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import Flat, convert_all, flatten, is_option, merge, nest
from jaxmt.config.schema import Config
from jaxmt.config.settings import KEPT_FILES, OPTIONS, portable, teacher_of
from jaxmt.data.alignments import read_arrays, write_arrays
from jaxmt.data.overlap import SentenceSet
from jaxmt.data.splits import Location, Split
from jaxmt.runtime import files, hosts
from jaxmt.runtime.digests import digest_file, digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.store import migrate
from jaxmt.store.checkpoints import EXPORT_RECORD, EXPORT_WEIGHTS, Checkpoints, Exported
from jaxmt.store.folders import folder_path
from jaxmt.store.manifest import Manifest
from jaxmt.store.metrics_log import MetricsLine, read_metrics
from jaxmt.store.ownership.claims import claim_evaluation
from jaxmt.store.ownership.names import MIRROR_HISTORY, is_result
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.provenance import (
    Conflict,
    Kind,
    Provenance,
    have_same_weights,
    member_digests,
    members_agree,
)
from jaxmt.store.records import Json
from jaxmt.store.results import (
    AlignmentStep,
    Cause,
    Replacement,
    ScoredSentences,
    Status,
    TrialResult,
)
from jaxmt.text.lines import Text
from jaxmt.text.links import Dictionary
from jaxmt.text.tokenizers.stored import read_tokenizer
from jaxmt.text.tokenizers.words import WordTokenizer

Tokenizers = tuple[WordTokenizer, WordTokenizer]

log = logging.getLogger(__name__)


class RunState(enum.StrEnum):
    """What a run's folder holds. `folders.in_use` tells whether a process is working in it."""

    NOT_STARTED = "not_started"  # There is no config.json and no result.
    UNFINISHED = "unfinished"  # There is no result yet for the settings in question.
    DONE = "done"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"
    DAMAGED = "damaged"  # It has begun, but its config.json or manifest.json cannot be read.
    EXPORTED = "exported"


_STATE_OF_STATUS = {
    Status.DONE: RunState.DONE,
    Status.DIVERGED: RunState.DIVERGED,
    Status.PRUNED: RunState.PRUNED,
    Status.FAILED: RunState.FAILED,
}


class MemberChange(enum.Enum):
    """What has become of the runs that a trial decoded with, since its result was made."""

    NONE = enum.auto()
    TRAINED_ON = enum.auto()  # They are the same experiments, but have ended at other steps.
    REPLACED = enum.auto()  # One of them is now another experiment.
    UNKNOWN = enum.auto()  # One of them has no result, is damaged, or is of another seed.


class TrainedOn(NamedTuple):
    """Hashes of the sentences that a run or its teacher was trained on (`own`), and of those that
    the runs it was fine-tuned from were trained on (`ancestors`)."""

    own: SentenceSet
    ancestors: SentenceSet


class Alignments(NamedTuple):
    """Whose attention aligns a target word: that of the decoder step which emits it ("emit") or
    reads it ("read"). None means that the run has not chosen."""

    alignment: AlignmentStep | None  # for replacing unknown words
    link_alignment: AlignmentStep | None  # for linking words


def run_settings(config: Config, hide_folders: bool = False) -> Json:
    """Return the content of config.json: all settings but the sweep's, Slurm's, the tracker's and
    `plugin`. With `hide_folders`, each path is cut to its file name."""
    nested = nest(portable(config.flat)) if hide_folders else config.to_dict()
    others = "sweep", "slurm", "tracker", "plugin", *([] if config[OPTIONS] else [OPTIONS])
    return {key: value for key, value in nested.items() if key not in others}


def check_stored_settings(settings: Flat, origin: Path) -> None:
    """Refuse settings read from the file `origin` if any is unknown or has an invalid value."""
    try:
        convert_all(settings, declared={key: x for key, x in settings.items() if is_option(key)})
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def file_checksums(config: Config, skip_missing: bool = False) -> dict[str, str]:
    """Return the digest of each input file that a run copies, such as a dictionary, by the key of
    the setting in `KEPT_FILES` that names it."""
    paths = {key: Path(config[key]) for key in KEPT_FILES if config[key]}
    return {
        key: Text.file(x).digest() for key, x in paths.items() if x.exists() or not skip_missing
    }


def uses_vectors_from(config: Config) -> bool:
    """Return True if a new run builds its word tree from the run model.tree.vectors_from."""
    builds_tree = config.model.output == "hierarchical" and not config.train.init_from
    tree = config.model.tree
    return bool(builds_tree and tree.vectors_from and tree.kind in ("cluster", "ontology"))


def digest_inputs(config: Config, has_begun: bool) -> Manifest:
    """Return a manifest with the digests of the code, files and runs that `config` names now.

    A run that `has_begun` has copied what it needs of those files and runs. So they may be gone,
    and then their digests are left out.
    """
    other_runs = {"train.init_from": config.train.init_from, "train.teacher": teacher_of(config)}
    if uses_vectors_from(config):
        other_runs["model.tree.vectors_from"] = config.model.tree.vectors_from
    steps, weights = {}, {}
    for key, path in other_runs.items():
        try:
            if path:
                checkpoints = RunFolder(path).checkpoints
                step = checkpoints.find("best", "weights")
                steps[key], weights[key] = step, checkpoints.weights_digest(step)
        except InputError:
            if not has_begun:
                raise
    parts = plugins.hashes(config)
    options = [key for key in config.flat if is_option(key) and has_effect(key, config.flat)]
    declared = plugins.declared_files(config)
    return Manifest(
        files=file_checksums(config, skip_missing=has_begun),
        parts=parts,
        declared_files={name: digest_file(path) for name, path in declared.items()},
        options=options if parts else None,
        weights=weights,
        init_from_step=steps.get("train.init_from"),
    )


class RunFolder:
    """Reads and writes the files of one run, or of an export. Making one reads next to nothing.

    Where a method takes an `evaluation`, that is the name of a later `sweep evaluate`, and ""
    stands for the run's own scores.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = folder_path(path)
        is_export = any((self.path / name).exists() for name in (EXPORT_RECORD, EXPORT_WEIGHTS))
        self.export = Exported(self.path) if is_export else None
        self.checkpoints = self.export or Checkpoints(self.path / "checkpoints", self._finished_at)
        self.log_path = self.path / "log.txt"
        self.metrics_path = self.path / "metrics.jsonl"
        self.modules_path = self.path / "modules.jsonl"
        self.profile_path = self.path / "profile"
        self.links_path = self.path / "links.npz"
        self._manifest_path = self.path / "manifest.json"
        self._trained_on_path = self.path / "trained_on.npz"
        self._dictionary_path = self.path / "tokenizers" / "dictionary.json"
        self._counts_path = self.path / "word_counts.json"

    # The folder as a whole

    def exists(self) -> bool:
        """Return True if the folder has a config.json."""
        return (self.path / "config.json").is_file()

    def has_begun(self) -> bool:
        """Return True if the run has a checkpoint or scores, and so has something to lose."""
        return self.exists() and bool(self.checkpoints.steps() or self.finished_result())

    def state(self, settings: Flat, evaluation: str = "") -> RunState:
        """Return whether the run is done, unfinished, failed and so on, for these `settings`.
        `evaluation` names a `sweep evaluate` to ask about instead of the run's own scores."""
        if self.export:
            return RunState.EXPORTED
        if self.damage():
            return RunState.DAMAGED
        if outcome := self.outcome_for(settings, evaluation):
            return _STATE_OF_STATUS[outcome.status]
        return RunState.UNFINISHED if self.exists() else RunState.NOT_STARTED

    def damage(self) -> str:
        """Return what is wrong with manifest.json or config.json, or "" if nothing is.

        Only a run with a checkpoint or scores can count as damaged. A later format or a lack of
        read permission is not damage, and raises an error when the run is read.
        """
        if self.export or not (self.checkpoints.steps() or self.finished_result()):
            return ""
        for name, read in ("manifest.json", self.read_manifest), ("config.json", self.settings):
            if not (self.path / name).exists():
                return f"its {name} is missing"
            try:
                read()
            except migrate.LaterFormat:
                return ""
            except InputError:
                return f"its {name} is damaged" if os.access(self.path / name, os.R_OK) else ""
        return ""

    def clear(self) -> None:
        """Delete the held-out sets, metrics, word links and dictionary of an earlier attempt, which
        a fresh start with other settings might not overwrite."""
        WrittenFiles(self.path).delete("holdout/.+")
        for path in self.metrics_path, self.modules_path, self.links_path, self._dictionary_path:
            path.unlink(missing_ok=True)

    def create(
        self,
        config: Config,
        manifest: Manifest,
        tokenizers: Tokenizers,
        dictionary: Dictionary | None = None,
        hide_folders: bool = False,
    ) -> None:
        """Write the files that a run begins with. config.json comes last, and marks it as a run.
        With `hide_folders`, its paths are cut to their file names."""
        if not self.exists():  # An earlier run's history would let this one replace it in a mirror.
            (self.path / MIRROR_HISTORY).unlink(missing_ok=True)
        if config.decode.dictionary or config.decode.learn_dictionary:
            files.write_json(self._dictionary_path, dictionary)
        for side, tokenizer in zip(("source", "target"), tokenizers, strict=True):
            files.write_json(self.path / "tokenizers" / f"{side}.json", tokenizer.to_json())
        trial_id = digest_json(
            [config.seed, member_digests([Provenance.begun(config.flat, manifest)])]
        )
        self.write_manifest(dataclasses.replace(manifest, trial_id=trial_id))
        self.write_config(config, hide_folders)

    # What the run was made from

    def write_config(self, config: Config, hide_folders: bool = False) -> None:
        files.write_json(self.path / "config.json", run_settings(config, hide_folders))

    def config(self) -> Config:
        """Return the run's checked settings. Refuse a folder that is not a readable run."""
        if not self.exists():
            in_sweep = any((x / "sweep.json").exists() for x in (self.path, self.path.parent))
            hint = " (name one of the sweep's trials, ROW/seed-N)" if in_sweep else ""
            raise InputError(f"{self.path} is not a run folder: it has no config.json{hint}")
        self.read_manifest()
        # A folder must not be able to run code, so only its reader may name a plugin.
        return merge(self.settings(), {"plugin": ""})

    def settings(self) -> Json:
        """Return the settings by their dotted keys, and refuse an unknown setting or value. This is
        much quicker than making a `Config` of them."""
        written = self.settings_as_written()
        check_stored_settings(written, self.path / "config.json")
        return written

    def settings_as_written(self) -> Json:
        """Return the settings by their dotted keys, without checking their values."""
        stored = files.read_json(self.path / "config.json", "seed", "data", "model", "train")
        return earlier_settings.upgraded(flatten(stored))

    def first_format(self) -> int:
        """Return the version of the folder format in which the run was begun."""
        return self.read_manifest().format_version

    def automatic(self) -> list[str]:
        """Return the keys of the settings whose values jaxmt chose automatically when the run
        began."""
        manifest, settings = self.read_manifest(), self.config().flat
        return migrate.automatic_settings(manifest.format_version, manifest.automatic, settings)

    def write_manifest(self, manifest: Manifest) -> None:
        files.write_json(self._manifest_path, manifest.to_json())

    def read_manifest(self) -> Manifest:
        """Return the manifest. Refuse another library's model, or a run of a later format."""
        if not self._manifest_path.exists():
            self._refuse_other_library()
        stored = migrate.read_versioned(self._manifest_path, "data", "devices")
        return Manifest.from_stored(stored, self._manifest_path)

    def _refuse_other_library(self) -> None:
        """Say what to do if the folder holds a model for CTranslate2 or for transformers."""
        if (self.path / "model.bin").exists():
            raise InputError(
                f"{self.path} is an export for CTranslate2, which its README.md shows how to use; "
                "jaxmt needs the run that it came from"
            )
        if (self.path / "model.safetensors").exists():
            raise InputError(
                f"{self.path} is a model for transformers, not a run; to make a run of it, give it "
                "to --config=pretrained as model.pretrained, with train.epochs=0"
            )

    def provenance(self) -> Provenance:
        """Return what the run was made from."""
        return Provenance.begun(self.config().flat, self.read_manifest())

    def conflicts_with(self, config: Config, asked: Provenance | None = None) -> list[Conflict]:
        """Return the settings and inputs in which this run differs from `config`, including the
        seed.

        `asked` is the provenance that a run of `config` would have. Without it the data is not
        read, and everything else is compared.
        """
        stored = self.config()
        asked = asked or Provenance.begun(config.flat, digest_inputs(config, has_begun=True))
        conflicts = Provenance.begun(stored.flat, self.read_manifest()).conflicts(asked)
        if stored.seed != config.seed:
            conflicts.insert(0, Conflict(Kind.SETTING, "seed", stored.seed, config.seed))
        return conflicts

    def warn_of_changed_code(self, config: Config) -> None:
        """Warn for each plugin that `config` uses whose code has changed since the run began."""
        stored = self.read_manifest().parts
        for key in plugins.in_use(config):
            with contextlib.suppress(InputError):  # A missing part is refused where it is needed.
                digest = plugins.hashes(config, [key])[name := config[key]]
                if stored.get(name, digest) != digest:
                    log.warning("%s was trained with other code for %s", self.path, name)

    def reuses(self) -> list[str]:
        """Return the relative paths of the runs whose weights this one decodes with, as an ensemble
        does. The list is empty for a run with weights of its own."""
        return self.read_manifest().reuses if self.exists() else []

    def members(self) -> list["RunFolder"]:
        """Return the runs whose weights this one uses: those that it reuses, or else itself."""
        self.config()
        paths = (os.path.normpath(self.path.resolve() / path) for path in self.reuses())
        members = list(map(RunFolder, paths))
        if lost := [member.path for member in members if not member.exists()]:
            raise InputError(f"{self.path} has no weights of its own, and needs the run {lost[0]}")
        return members or [self]

    def check_own_weights(self) -> None:
        """Refuse a run that has no weights of its own, such as an ensemble of other runs."""
        if self.reuses():
            others = ", ".join(str(member.path) for member in self.members())
            raise InputError(f"{self.path} has no weights of its own: it decodes with {others}")

    # What the run learned from its text before training

    def tokenizers(self) -> Tokenizers:
        """Read the source and target tokenizers."""
        folder = self.path / "tokenizers"
        return read_tokenizer(folder / "source.json"), read_tokenizer(folder / "target.json")

    def dictionary(self) -> Dictionary:
        """Return the dictionary for replacing unknown words, which is empty if there is none."""
        decode = self.config().decode
        is_stored = decode.dictionary or decode.learn_dictionary
        return files.read_json(self._dictionary_path) if is_stored else {}

    def write_word_counts(self, counts: Mapping[str, int]) -> None:
        files.write_json(self._counts_path, counts)

    def word_counts(self) -> dict[str, int] | None:
        """Return how often each word occurs in the training targets, or None if not recorded."""
        path = self.members()[0]._counts_path if self.exists() else self._counts_path
        return files.read_json(path) if path.is_file() else None

    def write_trained_on(self, record: TrainedOn) -> None:
        """Store the hashes of the run's and its ancestors' training sentences in trained_on.npz."""
        arrays = (np.asarray(x) for sentences in record for x in vars(sentences).values())
        write_arrays(self._trained_on_path, arrays)

    def trained_on(self) -> TrainedOn | None:
        """Return the hashes of the training sentences, or None if the run has no intact record."""
        try:
            arrays = read_arrays(self._trained_on_path)
        except InputError:
            return None
        sets = (SentenceSet(x[0], x[1], bool(x[2])) for x in (arrays[:3], arrays[3:]))
        return TrainedOn(*sets)

    def write_held_out(self, name: str, split: Split, config: Config) -> None:
        """Write the sources and targets of the split `name`, "dev" or "test", to two files in
        holdout/, or to two for each language pair."""
        for pair, part in (split.by_pair or {"": split}).items():
            paths = self._held_out_paths(name, config, pair)
            for path, lines in zip(paths, (part.sources, part.targets), strict=True):
                text = "".join(f"{line}\n" for line in lines)
                WrittenFiles(self.path).write(f"holdout/{path.name}", text.encode())

    def held_out(self, name: str, pair: str = "") -> Location | None:
        """Return the split that data.holdout took from the training files, if the run has it. A
        multilingual run has one for each language `pair`."""
        run = self.members()[0]
        config, split = run.config(), run.read_manifest().data.get(name)
        paths = run._held_out_paths(name, config, pair)
        if not (split and all(path.is_file() for path in paths)):
            return None
        texts, of_files = list(map(Text.file, paths)), config.data.source != "text"
        label = split.name.rpartition(" (")[0] if pair else split.name
        return Location(label, split.synthetic, texts, of_files=of_files)

    def _held_out_paths(self, name: str, config: Config, pair: str) -> list[Path]:
        """Return the paths of a held-out split's two sides, which end in their languages' codes
        if those make two different, safe names. Any language `pair` comes before that."""
        suffixes = pair.split("-") if pair else [config.data.source_lang, config.data.target_lang]
        if suffixes[0] == suffixes[1] or not all(re.fullmatch(r"[\w-]+", x) for x in suffixes):
            suffixes = ["source", "target"]
        stem = f"{name}.{pair}" if pair else name
        return [self.path / "holdout" / f"{stem}.{suffix}" for suffix in suffixes]

    # Results

    def read_result(self, evaluation: str = "") -> TrialResult | None:
        """Return the run's result, or that of the `sweep evaluate` named `evaluation`, or None if
        there is none. A file that is damaged or from another trial gives a failed result, so that
        it is made again."""
        if not (path := self._result_path(evaluation)).is_file():
            return None
        with contextlib.suppress(InputError, msgspec.ValidationError, AttributeError, TypeError):
            stored = files.read_json(path, "status")
            if ("dev" if stored["status"] == Status.DONE else "reason") in stored:
                result = TrialResult.from_json(
                    migrate.trial_result(stored, self._readable_settings)
                )
                if not result.trial_id or self.trial_id() in (None, result.trial_id):
                    return result
        return TrialResult.failure(Cause.RESULT_DAMAGED) if path.is_file() else None

    def trial_id(self) -> str | None:
        """Return the digest of the seed and provenance that the run began with, if it is known."""
        try:
            return files.read_json(self._manifest_path).get("trial_id")
        except InputError:
            return None

    def result_as_written(self) -> Json:
        """Return the content of the run's result.json, without upgrading it."""
        return files.read_json(self._result_path(""))

    def _readable_settings(self) -> Flat:
        """Return the settings, or the defaults if config.json is damaged: a result outlives it."""
        try:
            return self.settings_as_written()
        except InputError:
            return merge({}).flat

    def finished_result(self, evaluation: str = "") -> TrialResult | None:
        """Return the run's result, or that of the `sweep evaluate` named `evaluation`, if it has
        scores. Return None if it is missing or a failure."""
        result = self.read_result(evaluation)
        return result if result and result.is_done else None

    def _finished_at(self) -> int | None:
        """Return the step at which the run's scores were made, if it has any."""
        return result.steps if (result := self.finished_result()) else None

    def outcome_for(self, settings: Flat, evaluation: str = "") -> TrialResult | None:
        """Return the result or failure of running with `settings`, or None if that has not ended.

        An old result is not returned while one with these settings is to replace it. `evaluation`
        names a `sweep evaluate`, or is "" for the run's own scores.
        """
        request = self._replacement(evaluation).request_for(settings)
        return request.failure if request else self.read_result(evaluation)

    def latest_outcome(self) -> TrialResult | None:
        """Return the result or failure of the work that was last asked of the run, whatever its
        settings were, or None if that work has not ended."""
        replacement = self._replacement("")
        return replacement.failure() if replacement.is_begun() else self.read_result()

    def reopen(self, config: Config, evaluation: str = "") -> None:
        """Prepare the folder to be trained or scored again with `config`.

        Existing scores stay, and replacement.json records that new ones are to replace them.
        Without scores, any stored failure is deleted, and for the run itself so are the results of
        every `sweep evaluate`. `evaluation` names one of those to reopen instead of the run.
        """
        if evaluation:
            claim_evaluation(self.path, evaluation)
        replacement = self._replacement(evaluation)
        if self.finished_result(evaluation):
            changes = (
                [] if evaluation else self.provenance().conflicts(Provenance.planned(config.flat))
            )
            replacement.begin({x.name: x.new for x in changes if not x.is_lasting})
        else:
            self._delete_result(evaluation, with_evaluations=not evaluation)
            replacement.end(keep_outputs=False)

    def write_result(
        self, result: TrialResult, evaluation: str = "", config: Config | None = None
    ) -> None:
        """Write result.json for the run, or for the `sweep evaluate` named `evaluation`.

        If earlier scores are being replaced, the new outputs move into place and `config`, if
        given, becomes config.json. A failure never replaces those scores: it goes into
        replacement.json.

        A kill in here leaves the old scores, the new ones or, for an instant, none. In the last
        case the same command makes them again from the checkpoint.
        """
        if not hosts.is_first():
            return
        replacement = self._replacement(evaluation)
        if replacement.is_begun() and not result.is_done:
            replacement.record_failure(result)
            return
        if result.is_done:
            result = dataclasses.replace(result, trial_id=self.trial_id())
        with files.replacing(self._result_path(evaluation)) as stream:
            stream.write(files.json_file(result.to_json()))
            stream.flush()
            if replacement.is_begun():
                old = self.read_result(evaluation)
                has_new_weights = not (old and have_same_weights(old, result))
                self._delete_result(evaluation, has_new_weights and not evaluation)
                if config:
                    self.write_config(config)
                replacement.end(keep_outputs=True)

    def _result_path(self, evaluation: str) -> Path:
        """Return the path of the run's result.json, or that of the `sweep evaluate` of this
        name."""
        return (self.path / "eval" / evaluation if evaluation else self.path) / "result.json"

    def _replacement(self, evaluation: str) -> Replacement:
        """Return the object that manages replacing the run's result, or that of the `sweep
        evaluate` of this name."""
        return Replacement(self._result_path(evaluation), self.path / "eval" / evaluation)

    def _delete_result(self, evaluation: str, with_evaluations: bool) -> None:
        """Delete the result of the `sweep evaluate` named `evaluation`, or the run's own for "".
        `with_evaluations` also deletes that of every `sweep evaluate`, as new weights require."""
        others = filter(is_result, self.path.glob("eval/*/result.json")) if with_evaluations else ()
        for path in self._result_path(evaluation), *others:
            path.unlink(missing_ok=True)

    def _write_output(self, name: str, text: str, evaluation: str) -> None:
        """Write the file `name` in eval/, or in eval/EVALUATION/ for a `sweep evaluate`. While a
        result is being replaced, it goes to a staging folder instead. Only the first host
        writes."""
        if hosts.is_first():
            replacement, folder = self._replacement(evaluation), self.path / "eval" / evaluation
            files.write_text(
                (replacement.staging if replacement.is_begun() else folder) / name, text
            )

    def write_hypotheses(self, name: str, lines: Sequence[str], evaluation: str = "") -> None:
        """Write the model's outputs to NAME.txt in eval/, or in eval/EVALUATION/ for a `sweep
        evaluate`."""
        self._write_output(f"{name}.txt", "".join(f"{line}\n" for line in lines), evaluation)

    def read_hypotheses(self, split: str, evaluation: str = "") -> list[str] | None:
        """Return a split's outputs as they were scored, or None if their file cannot be read."""
        try:
            text = (self.path / "eval" / evaluation / f"{split}.txt").read_bytes().decode()
        except (OSError, UnicodeDecodeError):
            return None
        return text.removesuffix("\n").split("\n")

    def write_sentences(self, split: str, content: ScoredSentences, evaluation: str = "") -> None:
        """Write a split's sources, references and outputs for the report, to SPLIT.json in eval/,
        or in eval/EVALUATION/ for a `sweep evaluate`."""
        text = json.dumps(msgspec.to_builtins(content), ensure_ascii=False, separators=(",", ":"))
        self._write_output(f"{split}.json", text + "\n", evaluation)

    def scored_sentences(self, split: str, evaluation: str = "") -> ScoredSentences | None:
        """Return a split's stored sources, references and outputs, or None if missing or damaged.
        `evaluation` names a `sweep evaluate`, or is "" for the run's own scores."""
        path = self.path / "eval" / evaluation / f"{split}.json"
        # This is the faster reader. The other also takes infinite numbers, and explains any damage.
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            return msgspec.json.decode(path.read_bytes(), type=ScoredSentences)
        try:
            return files.read_record(path, ScoredSentences) if path.is_file() else None
        except InputError as error:  # The scores are in result.json, and can do without it.
            log.warning("%s", error)
            return None

    def alignments(self) -> Alignments:
        """Return which decoder step's attention ("emit" or "read") the run chose for replacing
        unknown words, and which for linking words. Refuse if its result.json is damaged."""
        if self.export:
            record = self.export.read_record()
            return Alignments(record.alignment, record.link_alignment)
        if not (result := self.read_result()):
            return Alignments(None, None)
        if result.cause is Cause.RESULT_DAMAGED:
            raise InputError(
                f"{self.path}: {result.reason}; to repair it, repeat the command that trained it"
            )
        return Alignments(result.evaluation.alignment, result.evaluation.link_alignment)

    def metrics(self) -> list[MetricsLine]:
        """Return the lines of metrics.jsonl, the log of losses and dev scores during training."""
        return read_metrics(self.metrics_path)

    def module_figures(self) -> list[MetricsLine]:
        """Return the lines of modules.jsonl, or [] if the run has no such file."""
        return read_metrics(self.modules_path)


def member_steps(members: Sequence[RunFolder]) -> list[int | None] | None:
    """Return the step at which each of these runs ended, or None if any has not ended."""
    results = [member.read_result() for member in members]
    return [result.steps for result in results if result] if all(results) else None


def digest_members(members: Sequence[RunFolder]) -> dict[str, list[str]]:
    """Return digests of the settings and inputs of these runs, for the result of a trial that
    decodes with their weights."""
    return member_digests([member.provenance() for member in members])


def change_of_members(
    result: TrialResult | None, members: Sequence[RunFolder], seed: int
) -> MemberChange:
    """Return whether the runs that a trial decodes with (`members`) have been trained further or
    replaced since its `result` was made. `seed` is the trial's, which they must share."""
    if not members:
        return MemberChange.NONE
    if (steps := member_steps(members)) is None or any(member.damage() for member in members):
        return MemberChange.UNKNOWN
    if all(member.has_begun() for member in members):
        if any(member.settings()["seed"] != seed for member in members):
            return MemberChange.UNKNOWN
        if result and not members_agree(result.member_digests, digest_members(members)):
            return MemberChange.REPLACED
    return MemberChange.TRAINED_ON if result and result.members != steps else MemberChange.NONE
