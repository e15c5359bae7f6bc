"""The run folder: everything about one training run. docs/folders.md gives the format."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxmt.config import plugins
from jaxmt.config.merging import Settings, flatten, is_option, merge
from jaxmt.config.schema import Config
from jaxmt.config.settings import DATA_PATHS, KEPT_FILES, OPTIONS, with_paths
from jaxmt.data.aligned import read_arrays, write_arrays
from jaxmt.data.overlap import SentenceSet
from jaxmt.data.splits import Location, Split
from jaxmt.runtime import files, hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store import exported, metrics_log, migrate
from jaxmt.store.checkpoints import Checkpoints
from jaxmt.store.folders import folder_path
from jaxmt.store.ownership.claims import claim_evaluation
from jaxmt.store.ownership.names import MIRROR_HISTORY, is_result
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.replacement import Replacement
from jaxmt.text.dictionaries import Dictionary
from jaxmt.text.lines import Text
from jaxmt.text.tokenizers.stored import read_tokenizer
from jaxmt.text.tokenizers.words import WordTokenizer

Tokenizers = tuple[WordTokenizer, WordTokenizer]

# These change a result by rounding at most, or decide only whether there is one. Nor does the place
# of a file matter, which is compared by content.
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

DAMAGED_RESULT = "its result.json is damaged"
_WEIGHTS_BY = "steps", "best_step", "members"  # the keys of a result that say what was scored
_ESSENTIAL = {
    "config.json": ("seed", "data", "model", "train"),
    "manifest.json": ("format_version",),
}

log = logging.getLogger(__name__)


class TrainedOn(NamedTuple):
    """The sentences that a run was trained on, and those that train.init_from had met before."""

    own: SentenceSet
    ancestors: SentenceSet


def run_settings(config: Config) -> dict[str, Any]:
    """The settings that describe one run: all but the sweep's, the cluster's and the plugin."""
    others = "sweep", "slurm", "plugin", *([] if config[OPTIONS] else [OPTIONS])
    return {key: value for key, value in config.to_dict().items() if key not in others}


def file_checksums(config: Config) -> dict[str, str]:
    return {key: Text.file(Path(config[key])).digest() for key in KEPT_FILES if config[key]}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = folder_path(path)
        is_export = any((self.path / x).exists() for x in (exported.RECORD, exported.WEIGHTS))
        self.export = exported.Exported(self.path) if is_export else None
        self.checkpoints = self.export or Checkpoints(self.path / "checkpoints", self._finished_at)
        self.log_path = self.path / "log.txt"
        self.metrics_path = self.path / "metrics.jsonl"
        self.profile_path = self.path / "profile"
        self.links_path = self.path / "links.npz"
        self._trained_on_path = self.path / "trained_on.npz"
        self._dictionary_path = self.path / "tokenizers" / "dictionary.json"
        self._counts_path = self.path / "word_counts.json"

    def exists(self) -> bool:
        return (self.path / "config.json").is_file()

    def has_begun(self) -> bool:
        """Whether it has anything to lose. One that ended before its first checkpoint has not."""
        return self.exists() and bool(self.checkpoints.steps() or self.finished())

    def damage(self) -> str:
        """Why a run that has begun cannot be opened, if so."""
        if self.export or not (self.checkpoints.steps() or self.finished()):
            return ""
        for name, keys in _ESSENTIAL.items():
            if not (self.path / name).exists():
                return f"its {name} is missing"
            try:
                files.read_json(self.path / name, *keys)
            except InputError:
                # A file that may not be read is no proof of damage.
                return f"its {name} is damaged" if os.access(self.path / name, os.R_OK) else ""
        return ""

    def set_aside(self) -> Path:
        """Renames the folder, so that the run can be made anew and nothing is lost."""
        return files.move_aside(self.path, self.path.with_name(f"{self.path.name}.damaged"))

    def clear(self) -> None:
        """Deletes what a start with other settings would not write over."""
        WrittenFiles(self.path).delete("holdout/.+")
        for path in self.metrics_path, self.links_path, self._dictionary_path:
            path.unlink(missing_ok=True)

    def create(
        self,
        config: Config,
        manifest: dict[str, Any],
        tokenizers: Tokenizers,
        dictionary: Dictionary | None = None,
    ) -> None:
        if not self.exists():  # or it could replace, in a mirror, the run that was here before
            (self.path / MIRROR_HISTORY).unlink(missing_ok=True)
        if config.decode.dictionary or config.decode.learn_dictionary:
            files.write_json(self._dictionary_path, dictionary)
        for side, tokenizer in zip(("source", "target"), tokenizers, strict=True):
            files.write_json(self.path / "tokenizers" / f"{side}.json", tokenizer.to_json())
        files.write_json(self.path / "manifest.json", manifest)
        self.write_config(config)

    def write_config(self, config: Config) -> None:
        files.write_json(self.path / "config.json", run_settings(config))

    def config(self) -> Config:
        if not self.exists():
            in_sweep = any((x / "sweep.json").exists() for x in (self.path, self.path.parent))
            hint = " (name one of the sweep's trials, ROW/seed-N)" if in_sweep else ""
            raise InputError(f"{self.path} is not a run folder: it has no config.json{hint}")
        self.manifest()
        stored = files.read_json(self.path / "config.json", *_ESSENTIAL["config.json"])
        try:
            # Only its reader may name code to run.
            return merge(migrate.settings(flatten(stored)), {"plugin": ""})
        except InputError as error:
            raise InputError(f"{self.path / 'config.json'}: {error}") from None

    def settings_as_written(self) -> dict[str, Any]:
        """Return the settings with dotted keys, without the time that checking them takes."""
        return migrate.settings(flatten(files.read_json(self.path / "config.json")))

    def first_format(self) -> int:
        """Return the format in which the run was begun."""
        return self.manifest()["format_version"]

    def automatic(self) -> list[str]:
        """Return the settings that the command which began the run left to jaxmt."""
        return migrate.automatic_settings(self.manifest(), flatten(self.config()))

    def manifest(self) -> dict[str, Any]:
        if (self.path / "model.bin").exists() and not (self.path / "manifest.json").exists():
            raise InputError(
                f"{self.path} is an export for CTranslate2, which its README.md shows how to use; "
                "jaxmt needs the run that it came from"
            )
        if (self.path / "model.safetensors").exists() and not (
            self.path / "manifest.json"
        ).exists():
            raise InputError(
                f"{self.path} is a model for transformers, not a run; to make a run of it, give it "
                "to --config=pretrained as model.pretrained, with train.epochs=0"
            )
        stored = migrate.read_versioned(self.path / "manifest.json", "data", "devices")
        return migrate.manifest(stored)

    def reuses(self) -> list[str]:
        """The runs that this one decodes with, as paths from it, if it has no weights itself."""
        return self.manifest().get("reuses", []) if self.exists() else []

    def members(self) -> list["RunFolder"]:
        """The runs whose weights this one stands for: as a rule, itself."""
        self.config()
        paths = (os.path.normpath(self.path.resolve() / path) for path in self.reuses())
        members = list(map(RunFolder, paths))
        if lost := [member.path for member in members if not member.exists()]:
            raise InputError(f"{self.path} has no weights of its own, and needs the run {lost[0]}")
        return members or [self]

    def check_own_weights(self) -> None:
        if self.reuses():
            others = ", ".join(str(member.path) for member in self.members())
            raise InputError(f"{self.path} has no weights of its own: it decodes with {others}")

    def tokenizers(self) -> Tokenizers:
        folder = self.path / "tokenizers"
        return read_tokenizer(folder / "source.json"), read_tokenizer(folder / "target.json")

    def dictionary(self) -> Dictionary:
        decode = self.config().decode
        kept = decode.dictionary or decode.learn_dictionary
        return files.read_json(self._dictionary_path) if kept else {}

    def write_word_counts(self, counts: Mapping[str, int]) -> None:
        files.write_json(self._counts_path, counts)

    def word_counts(self) -> dict[str, int] | None:
        """Of the targets that it, or its first member, was trained on."""
        path = self.members()[0]._counts_path if self.exists() else self._counts_path
        return files.read_json(path) if path.is_file() else None

    def write_trained_on(self, record: TrainedOn) -> None:
        arrays = (np.asarray(x) for own in record for x in vars(own).values())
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
        paths = self._held_out_paths(name, config)
        for path, lines in zip(paths, (split.sources, split.targets), strict=True):
            text = "".join(f"{line}\n" for line in lines)
            WrittenFiles(self.path).write(f"holdout/{path.name}", text.encode())

    def held_out(self, name: str) -> Location | None:
        """The split that data.holdout took from its, or its first member's, training files."""
        run = self.members()[0]
        config, facts = run.config(), run.manifest()["data"].get(name)
        paths = run._held_out_paths(name, config)
        if not (facts and all(path.is_file() for path in paths)):
            return None
        texts, of_files = list(map(Text.file, paths)), config.data.source != "text"
        return Location(facts["name"], facts["synthetic"], texts, of_files=of_files)

    def _held_out_paths(self, name: str, config: Config) -> list[Path]:
        suffixes = [config.data.source_lang, config.data.target_lang]
        if suffixes[0] == suffixes[1] or not all(re.fullmatch(r"[\w-]+", x) for x in suffixes):
            suffixes = ["source", "target"]
        return [self.path / "holdout" / f"{name}.{suffix}" for suffix in suffixes]

    def changes(self, config: Config) -> dict[str, tuple[Any, Any]]:
        """The stored and the new value of each setting whose change would alter the result."""
        old, new = flatten(run_settings(self.config())), flatten(run_settings(config))

        recorded = self.manifest().get("files", {})
        gone = [key for key in KEPT_FILES if old[key] == new[key] and not Path(new[key]).exists()]
        for key, checksum in file_checksums(merge(config, dict.fromkeys(gone, ""))).items():
            if old[key] and checksum == recorded.get(key):
                old[key] = new[key]
            elif old[key] == new[key]:
                old[key] = "a file with other content"

        def differs(key: str) -> bool:
            if key in DATA_PATHS:
                return len({with_paths(key, x[key], lambda _: "a file") for x in (old, new)}) > 1
            if old.get(key) == new.get(key) or key in FREE_KEYS:
                return False
            return not is_option(key) or plugins.reads_option(config, key, plugins.in_use(config))

        return {key: (old.get(key), new.get(key)) for key in new | old if differs(key)}

    def check_code(self, config: Config) -> None:
        """Warns if the files in `config.plugin` define a part otherwise than when the run began."""
        stored = self.manifest().get("parts", {})
        for key in plugins.in_use(config):
            with contextlib.suppress(InputError):  # a missing part is refused where it is needed
                now = plugins.hashes(config, [key])[name := config[key]]
                if stored.get(name, now) != now:
                    log.warning("%s was trained with other code for %s", self.path, name)

    def result(self, evaluation: str = "") -> dict[str, Any] | None:
        """The result of training, or of a later evaluation with that name. A damaged one counts as
        a failure, so that it is made again."""
        if not (path := self._result_path(evaluation)).is_file():
            return None
        with contextlib.suppress(InputError):
            result = files.read_json(path, "status")
            if ("dev" if result["status"] == "done" else "reason") in result:
                return result
        return {"status": "failed", "reason": DAMAGED_RESULT} if path.is_file() else None

    def finished(self, evaluation: str = "") -> dict[str, Any] | None:
        """The result, if it has scores."""
        result = self.result(evaluation)
        return result if result and result["status"] == "done" else None

    def _finished_at(self) -> int | None:
        return (self.finished() or {}).get("steps")

    def outcome(self, settings: Settings, evaluation: str = "") -> dict[str, Any] | None:
        """How the work for these settings ended. None if it has not, though an earlier result may
        stand meanwhile."""
        asked = self._replacement(evaluation).asked_by(settings)
        return asked.get("failure") if asked else self.result(evaluation)

    def reopen(self, config: Config, evaluation: str = "") -> None:
        """Before any work. A failure is forgotten, and scores stay until new ones are complete."""
        if evaluation:
            claim_evaluation(self.path, evaluation)
        replacement = self._replacement(evaluation)
        if self.finished(evaluation):
            changes = {} if evaluation else self.changes(config)
            replacement.begin({key: new for key, (_, new) in changes.items()})
        else:
            self._clear_result(evaluation, with_others=not evaluation)
            replacement.end(keep_outputs=False)

    def write_result(
        self, result: Mapping[str, Any], evaluation: str = "", config: Config | None = None
    ) -> None:
        """`config` is what gave the result. A kill in here leaves the old scores, the new ones or,
        for an instant, none, which the same command then makes from the checkpoint."""
        if not hosts.is_first():
            return
        replacement = self._replacement(evaluation)
        if replacement.is_begun() and result["status"] != "done":
            replacement.fail(result)
            return
        with files.replacing(self._result_path(evaluation)) as stream:
            stream.write(files.json_file(result))
            stream.flush()
            if replacement.is_begun():
                old = self.result(evaluation) or {}
                moved_on = any(old.get(key) != result.get(key) for key in _WEIGHTS_BY)
                self._clear_result(evaluation, with_others=moved_on and not evaluation)
                if config:
                    self.write_config(config)
                replacement.end(keep_outputs=True)

    def _result_path(self, evaluation: str) -> Path:
        return (self.path / "eval" / evaluation if evaluation else self.path) / "result.json"

    def _replacement(self, evaluation: str) -> Replacement:
        return Replacement(self._result_path(evaluation), self.path / "eval" / evaluation)

    def _clear_result(self, evaluation: str, with_others: bool) -> None:
        """A run that has trained on has outdated every evaluation's scores."""
        others = filter(is_result, self.path.glob("eval/*/result.json")) if with_others else ()
        for path in self._result_path(evaluation), *others:
            path.unlink(missing_ok=True)

    def _write_output(self, name: str, text: str, evaluation: str) -> None:
        if hosts.is_first():
            replacement = self._replacement(evaluation)
            own = replacement.stage if replacement.is_begun() else self.path / "eval" / evaluation
            files.write_text(own / name, text)

    def write_hypotheses(self, name: str, lines: Sequence[str], evaluation: str = "") -> None:
        self._write_output(f"{name}.txt", "".join(f"{line}\n" for line in lines), evaluation)

    def write_sentences(self, name: str, content: Mapping[str, Any], evaluation: str = "") -> None:
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        self._write_output(f"{name}.json", text + "\n", evaluation)

    def sentences(self, name: str, evaluation: str = "") -> dict[str, Any] | None:
        """A scored split line by line, which lets a report do without the corpus."""
        path = self.path / "eval" / evaluation / f"{name}.json"
        keys = "sources", "references", "hypotheses", "bleu_counts", "example"
        try:
            return files.read_json(path, *keys) if path.is_file() else None
        except InputError as error:  # the scores are elsewhere, and can do without
            log.warning("%s", error)
            return None

    def chosen_alignments(self) -> dict[str, str | None]:
        """The steps whose attention was chosen to replace unknown words, and to link words."""
        record = self.export.record() if self.export else self.result() or {}
        if record.get("reason") == DAMAGED_RESULT:
            raise InputError(f"{self.path}: {DAMAGED_RESULT}; the command that trained it mends it")
        return {key: record.get(key) for key in ("alignment", "link_alignment")}

    def metrics(self) -> list[dict[str, Any]]:
        return metrics_log.read(self.metrics_path)
