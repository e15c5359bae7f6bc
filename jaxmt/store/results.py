"""The content of result.json: how a run ended, and its scores. docs/folders.md gives the format."""

import contextlib
import dataclasses
import enum
import shutil
from collections.abc import Collection, Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeAlias

import msgspec

from jaxmt.config.merging import Flat
from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.data.splits import SplitRecord
from jaxmt.metrics.applications import as_text, cost_sign
from jaxmt.metrics.convergence import Convergence
from jaxmt.metrics.metric import Score, SentenceStatistics
from jaxmt.metrics.preparation import Unit
from jaxmt.metrics.translation import LABELS, TOKENISED, signature_key
from jaxmt.metrics.word_frequency import FrequencyBucket
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice
from jaxmt.store.records import Json, Record

REPLACEMENT_FILE = "replacement.json"

# The decoder step whose attention aligns a target word: the one that emits it, or that reads it.
AlignmentStep: TypeAlias = Literal["emit", "read"]


class Status(enum.StrEnum):
    """How a run ended."""

    DONE = "done"
    DIVERGED = "diverged"  # The loss or the weights stopped being finite.
    PRUNED = "pruned"  # A hyperparameter search gave the run up.
    FAILED = "failed"  # An error or a kill ended it.


class Cause(enum.StrEnum):
    """The causes of a failure that jaxmt treats differently from all others."""

    FOLDER_DELETED = "folder_deleted"
    RESULT_DAMAGED = "result_damaged"


_REASONS = {
    Cause.FOLDER_DELETED: "its folder was deleted while it ran",
    Cause.RESULT_DAMAGED: "its result.json is damaged, or was copied from another trial",
}


@dataclasses.dataclass(frozen=True)
class RuleScores:
    """The scores of a baseline that needs no model, such as always giving the commonest class."""

    name: str
    scores: dict[str, float]


@dataclasses.dataclass(frozen=True)
class AgreementScore:
    """How often a language model prefers the verb that agrees with a subject at this distance."""

    distance: int
    pairs: int
    accuracy: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class AddedScore(Score):
    """A score that `sweep report --metric` has computed from a trial's saved outputs."""

    metric: str  # the value of --metric that gave it, without any folder
    version: str  # of that metric's code or model


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitScores(Record):
    """A model's scores on one dev or test set. A score that does not apply is None."""

    json_names: ClassVar = {"chrf_plus": "chrf++", "chrf_plus_signature": "chrf++_signature"}

    data: SplitRecord
    perplexity: float | None = None  # per token
    tokens: int | None = None
    word_perplexity: float | None = None  # per `unit`, so that vocabularies can be compared
    bleu: float | None = None
    signature: str | None = None  # sacreBLEU's, or `TOKENISED`
    chrf: float | None = None
    chrf_signature: str | None = None
    chrf_plus: float | None = None
    chrf_plus_signature: str | None = None
    ter: float | None = None
    ter_signature: str | None = None
    bleu_tokenize: str | None = None
    unit: Unit | None = None
    normalization: list[str] | None = None  # what was done to the text before it was scored
    bleu_replaced: float | None = None  # after replacing unknown words
    window_cut: float | None = None  # the share of sources that a local window truncates
    aer: float | None = None
    unknown_share: float | None = None
    by_frequency: list[FrequencyBucket] | None = None
    frequency_unit: str | None = None
    split_lines: int | None = None  # how many lines were split into sentences
    reached_limit: int | None = None  # how many outputs the length limit cut off
    scores: dict[str, float] = field(default_factory=dict)  # decode.metric's; the first one ranks
    rule: RuleScores | None = None
    # A report adds these, by name, and its findings are about the first. They are kept in a file of
    # results, but never in a run's result.json.
    added: dict[str, AddedScore] = field(default_factory=dict)
    # Each language pair's own scores in a multilingual run, whose other scores are their means.
    by_pair: dict[str, "SplitScores"] = field(default_factory=dict)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Return the scores, with those of each language pair as records too."""
        by_pair = sorted(content.get("by_pair", {}).items())
        own = super().from_json({key: x for key, x in content.items() if key != "by_pair"})
        return dataclasses.replace(own, by_pair={x: cls.from_json(y) for x, y in by_pair})

    def to_json(self) -> Json:
        """Return the scores as a JSON object, with one such object for each language pair."""
        by_pair = {name: scores.to_json() for name, scores in self.by_pair.items()}
        own = Record.to_json(dataclasses.replace(self, by_pair={}))
        return own | {"by_pair": by_pair} if by_pair else own

    def _always_written(self) -> Collection[str]:
        """Return the scores that are stored even when None, which applies only to a split with
        BLEU."""
        has_outputs = self.bleu is not None
        return ("word_perplexity", "bleu_replaced", "window_cut", "aer") if has_outputs else ()

    def figure(self, name: str) -> float | None:
        """Return a score by its key in result.json, such as "bleu" or "chrf++". The name "score"
        stands for the first of decode.metric's scores, as it does in train.best_metric."""
        if name == "score":
            return next(iter(self.scores.values()), None)
        return getattr(self, "chrf_plus" if name == "chrf++" else name)

    def signature_of(self, name: str) -> str | None:
        """Return the string that records how the metric "bleu", "chrf", "chrf++" or "ter" was
        computed."""
        return getattr(self, signature_key("chrf_plus" if name == "chrf++" else name))

    def summary(self, brief: bool = False) -> str:
        """Return the main scores in one line, such as "perplexity 9.12, BLEU 24.31, chrF 50.07".
        `brief` leaves out those that follow BLEU."""
        if self.scores:
            return as_text(self.scores)
        has_subwords = self.bleu is None and self.word_perplexity != self.perplexity
        prefix = "tokenised " if self.signature == TOKENISED else ""
        figures = {
            "perplexity {:.2f}": self.perplexity,
            "{:.2f} per " + (self.unit or "word"): self.word_perplexity if has_subwords else None,
            prefix + "BLEU {:.2f}": self.bleu,
        }
        further = {
            "after replacement {:.2f}": self.bleu_replaced,
            **{f"{prefix}{LABELS[name]} {{:.2f}}": self.figure(name) for name in FURTHER_SCORES},
            "AER {:.3f}": self.aer,
        }
        figures |= {} if brief else further
        return ", ".join(form.format(value) for form, value in figures.items() if value is not None)

    def line(self, split: str, brief: bool = False) -> str:
        """Return the line that a command prints for these scores of the named split. A `brief` one
        has only the perplexity and the main score."""
        synthetic = " (synthetic data)" if self.data.synthetic else ""
        line = f"{split}{synthetic}: {self.summary(brief)}"
        by_pair = ", ".join(f"{name} {scores.bleu:.2f}" for name, scores in self.by_pair.items())
        return f"{line} (BLEU of {by_pair})" if len(self.by_pair) > 1 else line


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Record):
    """All that scoring a model on its held-out data gives."""

    # By name: "dev", "test", "longer" and "test.NAME". A split that was not scored is absent.
    splits: dict[str, SplitScores] = field(default_factory=dict)
    decode: Flat = field(default_factory=dict)  # the settings used, without the prefix "decode."
    alignment: AlignmentStep | None = None  # for replacing unknown words
    link_alignment: AlignmentStep | None = None  # for linking words
    sentences_per_second: float | None = None
    lower_is_better: bool | None = None  # known only for a plugin's metric
    examples: list[str] | None = None  # a language model's dev lines, for its page
    agreement: list[AgreementScore] | None = None

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Return the evaluation for a JSON object with each split's scores under a top-level key. A
        split whose value is {} was not scored."""
        names = [x for x in content if x in ("dev", "test", "longer") or x.startswith(TEST_PREFIX)]
        splits = {name: SplitScores.from_json(content[name]) for name in names if content[name]}
        others = {key: value for key, value in content.items() if key not in names}
        return dataclasses.replace(super().from_json(others), splits=splits)

    def to_json(self) -> Json:
        """Return a JSON object with each split under a top-level key, and {} for a missing dev or
        test."""
        splits = {name: scores.to_json() for name, scores in self.splits.items()}
        others = Record.to_json(dataclasses.replace(self, splits={}))
        return {"dev": {}, "test": {}} | splits | others

    def _always_written(self) -> Collection[str]:
        """Return the fields that are stored even when None, which applies only after a beam
        search."""
        has_searched = "beam_size" in self.decode
        return ("alignment", "link_alignment", "sentences_per_second") if has_searched else ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrialResult(Record):
    """How a run ended. One that is done has an `evaluation`, and any other has a `reason`.

    A figure that does not apply, or that an earlier release did not record, is None.
    """

    status: Status
    reason: str = ""  # for people to read; code goes by `cause`
    cause: Cause | None = None
    trial_id: str | None = None  # from the manifest of the run that wrote this result

    skipped_updates: int | None = None
    products: list[str] | None = None  # the precision of matrix multiplications, on each device
    steps: int | None = None
    dev_costs: list[float] | None = None  # of a search's trial: at each checkpoint, lower is better
    convergence: Convergence | None = None
    best_step: int | None = None
    best_was_damaged: bool | None = None  # whether another checkpoint had to stand in for the best
    epochs: float | None = None
    seconds: float | None = None
    parameters: int | None = None
    trained_parameters: int | None = None  # only if some are frozen
    tokens_per_word: float | None = None

    # A run that decodes with other runs records the step at which each of those members ended,
    # and what `provenance.member_digests` gave for them.
    members: list[int | None] | None = None
    member_digests: dict[str, list[str]] = field(default_factory=dict)
    # A run that was scored again records the digests of the plugin code that it then used, and the
    # decode settings with which its best checkpoint had been picked.
    parts: dict[str, str] = field(default_factory=dict)
    picked_with: Flat | None = None

    evaluation: Evaluation = field(default_factory=Evaluation)
    warnings: list[Notice] = field(default_factory=list)

    @classmethod
    def failure(cls, why: str | Cause) -> Self:
        """Return the result of a run that failed for this reason."""
        if isinstance(why, Cause):
            return cls(status=Status.FAILED, reason=_REASONS[why], cause=why)
        return cls(status=Status.FAILED, reason=why)

    @property
    def is_done(self) -> bool:
        return self.status is Status.DONE

    @property
    def splits(self) -> dict[str, SplitScores]:
        return self.evaluation.splits

    @property
    def dev(self) -> SplitScores | None:
        return self.splits.get("dev")

    @property
    def test(self) -> SplitScores | None:
        return self.splits.get("test")

    def dev_figure(self, name: str) -> float | None:
        """Return the dev score that a value of train.best_metric names. Perplexity is per word, or
        per character in a script without spaces, so that vocabularies can be compared."""
        if self.dev is None:
            return None
        per_word = self.dev.word_perplexity if name == "perplexity" else None
        return per_word or self.dev.figure(name)

    def dev_cost(self, name: str, metric: str) -> float | None:
        """Return the dev score `name`, a value of train.best_metric, signed so that lower is
        better. `metric` is the run's decode.metric. Return None if there is no such score."""
        sign = cost_sign(name, metric, bool(self.evaluation.lower_is_better))
        value = self.dev_figure(name)
        return None if value is None else value * sign

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Return the result for a result.json's content. If the run is done, every key that is not
        a field of this class goes into `evaluation`."""
        own_keys = {x.name for x in dataclasses.fields(cls)} - {"evaluation", "other_keys"}
        result = super().from_json({key: content[key] for key in own_keys if key in content})
        others = {key: value for key, value in content.items() if key not in own_keys}
        if not result.is_done:
            return dataclasses.replace(result, other_keys=result.other_keys | others)
        return dataclasses.replace(result, evaluation=Evaluation.from_json(others))

    def to_json(self) -> Json:
        """Return the content of result.json, with a finished run's `evaluation` merged into the top
        level."""
        content = Record.to_json(dataclasses.replace(self, evaluation=Evaluation()))
        return content | self.evaluation.to_json() if self.is_done else content

    def _always_written(self) -> Collection[str]:
        """Return the fields that result.json has even when empty, which depend on how the run
        ended."""
        if self.is_done:
            return "epochs", "warnings"
        return ("reason",) if self.steps is None else ("reason", "warnings")


@dataclasses.dataclass(frozen=True)
class Example:
    """One pair under forced decoding, with an item for each decoder step, for a report to draw."""

    line: int  # counted from 1
    log_probs: list[float]
    attention: list[list[float]] | None = None
    centres: list[float] | None = None  # of a local window


@dataclasses.dataclass(frozen=True)
class ScoredText:
    """The sources of a split, and the references that BLEU compared its translations with."""

    sources: list[str]
    references: list[list[str]]  # [file, line]


@dataclasses.dataclass(frozen=True)
class ScoredSentences:
    """The content of eval/SPLIT.json, which lets a report do without the corpus.

    The text is tokenised as the model reads and writes it. A language model has only references.
    """

    sources: list[str]
    references: list[str]  # the first reference of each line
    hypotheses: list[str]
    bleu_counts: list[list[int]] = field(default_factory=list)  # if the task has BLEU
    example: Example | None = None
    # Those of the task's own score, under its key in a report: "score" or "word_perplexity".
    statistics: dict[str, SentenceStatistics] = field(default_factory=dict)
    as_scored: ScoredText | None = None  # only if BLEU saw other text, or further references


@dataclasses.dataclass(frozen=True)
class ReplacementRequest:
    """The content of replacement.json."""

    settings: Flat  # those that differ from the settings of the result which still stands
    failure: TrialResult | None = None


class Replacement:
    """Work that is to replace a finished result: training on, or scoring again.

    The result, its outputs and the run's config.json stay as they are until the work is complete.
    Meanwhile replacement.json records which settings were asked for, and any failure.
    """

    def __init__(self, result_path: Path, outputs: Path) -> None:
        self._path, self._outputs = result_path.with_name(REPLACEMENT_FILE), outputs
        self.staging = outputs / ".replacement"  # where the new outputs wait

    def is_begun(self) -> bool:
        """Return True if replacement.json exists: a new result was asked for and is not
        complete."""
        return self._path.is_file()

    def begin(self, changed_settings: Flat) -> None:
        """Record in replacement.json that a result with these changed settings is to replace the
        present one. Delete the outputs of any earlier attempt."""
        shutil.rmtree(self.staging, ignore_errors=True)
        files.write_json(self._path, {"settings": changed_settings})

    def request_for(self, settings: Flat) -> ReplacementRequest | None:
        """Return the content of replacement.json if every change that it asks for agrees with
        `settings`, and otherwise None."""
        request = self._read()
        if request and all(settings.get(key) == x for key, x in request.settings.items()):
            return request
        return None

    def failure(self) -> TrialResult | None:
        """Return why the new result could not be made, or None if no failure is recorded."""
        return request.failure if (request := self._read()) else None

    def record_failure(self, failure: TrialResult) -> None:
        """Store in replacement.json why the new result could not be made. The old result stays."""
        settings = request.settings if (request := self._read()) else {}
        files.write_json(self._path, {"settings": settings, "failure": failure.to_json()})

    def end(self, keep_outputs: bool) -> None:
        """Delete replacement.json and the folder where new outputs wait. With `keep_outputs`, first
        move those outputs over the old ones."""
        for path in sorted(self.staging.glob("[!.]*")) if keep_outputs else ():
            path.replace(self._outputs / path.name)
        shutil.rmtree(self.staging, ignore_errors=True)
        self._path.unlink(missing_ok=True)

    def _read(self) -> ReplacementRequest | None:
        """Return the content of replacement.json, or None if it is missing or damaged."""
        if self.is_begun():
            with contextlib.suppress(InputError, msgspec.ValidationError):
                content = files.read_json(self._path, "settings")
                failure = content.get("failure") and TrialResult.from_json(content["failure"])
                return ReplacementRequest(content["settings"], failure)
        return None
