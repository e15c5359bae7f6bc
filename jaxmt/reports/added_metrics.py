"""Adding metrics to finished trials, from their saved outputs and without decoding again.

A sweep keeps these scores in its folder added_scores/. A file there is named after a digest of the
outputs and the data that were scored, and records the version of each metric. Scores are therefore
computed again exactly when one of those has changed.
"""

import contextlib
import dataclasses
import functools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from jaxmt.config.parts import PLUGIN
from jaxmt.metrics import translation
from jaxmt.metrics.metric import Metric, Outputs
from jaxmt.reports.checked_rows import FinishedSeed, Results, RowResults
from jaxmt.reports.sentences import scored_text
from jaxmt.runtime import files
from jaxmt.runtime.digests import digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.store.results import AddedScore, SplitScores
from jaxmt.tasks.opened import PluginFiles
from jaxmt.tasks.scoring import check_metric_name, find_metric

FOLDER = "added_scores"
NO_METRICS = "none"  # undoes the list of metrics that a sweep has stored

AddedScores = dict[str, AddedScore]  # by the score's name

log = logging.getLogger(__name__)


def add_metrics(
    results: Results, names: Sequence[str], plugin: PluginFiles, folder: Path | None, required: bool
) -> Results:
    """Return the results with every dev and test set scored by the metrics with these names.

    Either every finished trial gets a metric's scores, from one version of it, or none does. If
    that is impossible, the metric is refused if `required`, and otherwise left out with a warning.
    New scores are saved in their runs' sweep, and those of outside systems in the sweep `folder`.
    """
    names = [name for name in dict.fromkeys(names) if name != NO_METRICS]
    seeds = [(row, seed) for row in results.rows for seed in row.finished]
    if not (names or any(x.added for _, seed in seeds for x in seed.result.splits.values())):
        return results
    splits = [
        _Split(row, seed, name, results.evaluation, folder)
        for row, seed in seeds
        for name in seed.result.splits
    ]
    for name in names:
        try:
            check_metric_name(name)
            found = _score_all(splits, name, plugin, required)
            _check_one_version(splits, found, name)
        except InputError as error:
            if required:
                raise
            message = "The report leaves out the metric %s, in its findings and tables too: %s"
            log.warning(message, without_folders(name), error)
            continue
        for split, scores in zip(splits, found, strict=True):
            split.added |= scores
    return _with_added_scores(results, splits)


def _split_model_path(name: str) -> tuple[str, Path, str] | None:
    """If a value of --metric names a model on disk, return the metric, the model's path and any
    "@LAYER". Otherwise return None."""
    parts = re.fullmatch(r"(comet|bertscore):(.+?)(@\d+)?", name)
    if parts and ((path := files.expand_user(parts[2])).is_absolute() or path.exists()):
        return parts[1], path, parts[3] or ""
    return None


def with_absolute_path(name: str) -> str:
    """Return a value of --metric with its model's path, if any, made absolute, so that it can be
    remembered and used from another folder."""
    parts = _split_model_path(name)
    return f"{parts[0]}:{parts[1].resolve()}{parts[2]}" if parts else name


def without_folders(name: str) -> str:
    """Return a value of --metric with the path of its model, if any, cut to the last part."""
    return re.sub(r":[/~].*/(?=.)", ":", name).rstrip("/")


@dataclasses.dataclass
class _Split:
    """One dev or test set of one finished trial, which collects its `added` scores."""

    row: RowResults
    seed: FinishedSeed
    name: str
    evaluation: str
    default_sweep: Path | None  # keeps the scores of a trial that has no run
    added: AddedScores = dataclasses.field(default_factory=dict)

    @property
    def scores(self) -> SplitScores:
        """The scores that the trial's own result has for this set."""
        return self.seed.result.splits[self.name]

    @property
    def trial(self) -> str:
        """The trial's name in messages: its row and seed, or the name of an outside system."""
        return self.row.name if self.row.is_outside else self.row.row.trial_name(self.seed.number)

    @functools.cached_property
    def hypotheses(self) -> list[str] | None:
        """The outputs as they were scored, or None if they are not stored."""
        if self.seed.run:
            return self.seed.run.read_hypotheses(self.name, self.evaluation)
        sentences = self.seed.sentences.get(self.name)
        return sentences.hypotheses if sentences else None

    def outputs(self) -> Outputs:
        """Return the outputs, references and sources to give to a metric. Refuse saved outputs that
        have another number of lines than the references."""
        text, hypotheses = scored_text(self.seed, self.name, self.evaluation), self.hypotheses or []
        if len(hypotheses) != len(text.references[0]):
            raise InputError(
                f"the saved {self.name} outputs of {self.trial} have {len(hypotheses):,} lines "
                f"instead of {len(text.references[0]):,}; `jaxmt sweep evaluate` decodes them again"
            )
        sources = text.sources if any(text.sources) else None
        return Outputs(hypotheses, text.references, sources, *self._language_and_tokenizer())

    def _language_and_tokenizer(self) -> tuple[str, str]:
        """Return the target language, and the name of the tokenizer that the trial's BLEU used."""
        return self.row.row.config["data.target_lang"], self.scores.bleu_tokenize or "auto"

    @functools.cached_property
    def _path(self) -> Path | None:
        """The file that keeps the scores of these very outputs, if there is a sweep to hold it."""
        run, scores = self.seed.run, self.scores
        if not (sweep := run.path.parents[1] if run else self.default_sweep):
            return None
        scored = [self.hypotheses, scores.data.sha256, scores.signature]
        digest = digest_json([*scored, *self._language_and_tokenizer()])
        return sweep / FOLDER / f"{digest[:16]}.json"

    def _read(self) -> dict[str, AddedScores]:
        """Return the scores that were saved for these outputs, by the metric's name. A missing or
        damaged file counts as empty."""
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            if self._path:
                return msgspec.json.decode(self._path.read_bytes(), type=dict[str, AddedScores])
        return {}

    def known(self, metric: str) -> AddedScores:
        """Return the saved scores of this metric, whichever version of it computed them."""
        if self.hypotheses is not None:
            return self._read().get(metric, {})
        carried = {name: x for name, x in self.scores.added.items() if x.metric == metric}
        return carried or self.from_training(metric)

    def from_training(self, metric: str) -> AddedScores:
        """If `metric` is BLEU, chrF or TER and the trial's own result has it, return that score by
        its name. Otherwise return an empty dictionary."""
        if metric not in translation.LABELS or (value := self.scores.figure(metric)) is None:
            return {}
        signature = self.scores.signature_of(metric) or ""
        lower = metric == "ter"
        score = AddedScore(
            value=value, lower_is_better=lower, signature=signature, metric=metric, version=""
        )
        return {metric: score}

    def keep(self, metric: str, scores: AddedScores) -> None:
        """Save a metric's scores in the sweep's folder. If that fails, only warn, so that a
        read-only sweep can still be reported."""
        try:
            if self._path:
                files.write_bytes(self._path, msgspec.json.encode(self._read() | {metric: scores}))
        except (OSError, InputError) as error:
            _warn_once(f"The added scores cannot be kept: {getattr(error, 'strerror', error)}")


_warn_once = functools.cache(lambda text: log.warning("%s", text))


def _score_all(
    splits: Sequence[_Split], name: str, plugin: PluginFiles, required: bool
) -> list[AddedScores]:
    """Return the named metric's scores for each split, computing those that are not up to date.

    If the metric's code is not at hand, its stored scores serve as long as no trial lacks them.
    They do not if the metric is `required` with a model's path, which may be another model's.
    """
    if name == "bleu" and all(scores := [split.from_training(name) for split in splits]):
        return scores
    key = without_folders(name)
    found = [split.known(key) for split in splits]
    for split, known in zip(splits, found, strict=True):
        if not known and split.hypotheses is None:
            raise InputError(
                f"{key} cannot be computed for {split.trial}: {_why_no_outputs(split)}"
            )
    names_model = required and _split_model_path(name) is not None
    try:
        metric = find_metric(name, plugin)
    except InputError:
        if all(found) and not (names_model or (plugin and name.startswith(PLUGIN))):
            return found
        raise
    outdated = [
        index
        for index, (split, known) in enumerate(zip(splits, found, strict=True))
        if {x.version for x in known.values()} != {metric.version}
        if split.hypotheses is not None or names_model
    ]
    if lacking := [splits[index] for index in outdated if splits[index].hypotheses is None]:
        raise InputError(
            f"{lacking[0].trial} was scored by another model than {name}, and "
            f"{_why_no_outputs(lacking[0])}"
        )
    computed = _compute(metric, key, [splits[index] for index in outdated])
    for index, scores_of_split in zip(outdated, computed, strict=True):
        found[index] = scores_of_split
    return found


def _why_no_outputs(split: _Split) -> str:
    """Return why a trial has no outputs to score, and what to do about it."""
    if split.scores.bleu is None and not split.scores.scores:
        return "a language model has no outputs to compare with references"
    if split.seed.run:
        return f"its {split.name} outputs are missing; `jaxmt sweep evaluate` decodes them again"
    return "a file of results holds no outputs; add the metric to its sweep, and store that again"


def _compute(metric: Metric, key: str, splits: Sequence[_Split]) -> list[AddedScores]:
    """Return the metric's scores for each split, and save them in the sweep under the name
    `key`."""
    computed = []
    for split, scores in zip(splits, metric.score_each([x.outputs() for x in splits]), strict=True):
        added = {}
        for name, score in scores.items():
            added[name] = AddedScore(**vars(score), metric=key, version=metric.version)
            if split.scores.signature == translation.TOKENISED:
                own = "" if key in translation.LABELS else score.signature
                signature = "|".join(filter(None, [own, translation.TOKENISED]))
                added[name] = dataclasses.replace(added[name], signature=signature)
        split.keep(key, added)
        computed.append(added)
    return computed


def _check_one_version(splits: Sequence[_Split], found: Sequence[AddedScores], name: str) -> None:
    """Refuse the scores that were `found` for each split by the metric `name`, if they cannot be
    compared.

    Every split must have the same scores, from the same version of the metric, and no other score
    may have their names. The version of sacreBLEU's metrics may differ, since their signatures show
    it.
    """
    for split, scores in zip(splits, found, strict=True):
        if scores.keys() != found[0].keys():
            raise InputError(f"{name} gave other scores for {split.trial} than for the first trial")
        for key, score in scores.items():
            if name not in translation.LABELS and score.version != found[0][key].version:
                raise InputError(
                    f"{splits[0].trial} and {split.trial} were scored by different versions of "
                    f"{name}; give --metric={name} to their sweeps again, with one version at hand"
                )
            if key in split.added or (name.startswith(PLUGIN) and key in ("score", "ter")):
                raise InputError(f"{name} gives a score {key}, but the report has one of that name")


def _with_added_scores(results: Results, splits: Sequence[_Split]) -> Results:
    """Return the results with each split's added scores put into its trial's result.

    The statistics of single sentences are kept only for the split that a report compares, so that a
    file of results stays small.
    """
    added = {(id(split.seed), split.name): split.added for split in splits}

    def with_scores(seed: FinishedSeed) -> FinishedSeed:
        compared, by_split = "test" if seed.result.test else "dev", {}
        for name, scores in seed.result.splits.items():
            new = added[id(seed), name]
            if name != compared:
                new = {key: dataclasses.replace(x, sentences=None) for key, x in new.items()}
            by_split[name] = dataclasses.replace(scores, added=new)
        evaluation = dataclasses.replace(seed.result.evaluation, splits=by_split)
        result = dataclasses.replace(seed.result, evaluation=evaluation)
        return dataclasses.replace(seed, result=result)

    rows = [
        dataclasses.replace(
            row, seeds=[with_scores(x) if isinstance(x, FinishedSeed) else x for x in row.seeds]
        )
        for row in results.rows
    ]
    return dataclasses.replace(results, rows=rows)
