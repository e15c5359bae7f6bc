"""A summary of what a run folder holds, read without JAX, and the tables that show it."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from jaxmt.config.merging import flatten
from jaxmt.config.schema import Config
from jaxmt.config.settings import portable
from jaxmt.inspection.divergence import Divergence, read_divergence
from jaxmt.metrics.applications import label, style
from jaxmt.metrics.tables import WARNING, TextTable, cells, table_from_columns
from jaxmt.metrics.translation import TOKENISED
from jaxmt.store.checkpoints import StoredArray
from jaxmt.store.folders import in_use
from jaxmt.store.manifest import Manifest
from jaxmt.store.records import Json
from jaxmt.store.results import SplitScores, TrialResult
from jaxmt.store.run_folder import RunFolder, run_settings
from jaxmt.tasks import traits

SIDES = ("source", "target")


class CheckpointSummary(msgspec.Struct, frozen=True, omit_defaults=True):
    """A kept checkpoint and its dev scores, which are None if it was not scored."""

    step: int
    dev_perplexity: float | None
    dev_bleu: float | None
    best: bool
    dev_score: float | None = None  # by decode.metric, if that is not BLEU


@dataclasses.dataclass(frozen=True)
class ParameterSummary:
    """One array of weights. The last two fields are None if its values were not read."""

    name: str
    shape: list[int]
    dtype: str
    count: int
    norm: float | None  # of the finite values
    non_finite: int | None


@dataclasses.dataclass(frozen=True)
class RunSummary:
    """A run's records, its checkpoints, and the parameters of one of them."""

    path: str
    status: str  # a result's status, or "exported", "running" or "stopped"
    config: Config
    manifest: Manifest
    vocabulary: dict[str, int]  # the size on each side
    checkpoints: list[CheckpointSummary]
    checkpoint: int | None  # the step whose parameters are listed
    parameter_count: int | None  # for a count-based model, the number of n-grams
    parameters: list[ParameterSummary]
    result: TrialResult | None
    divergence: Divergence | None
    is_edited: bool = False  # True for the export of a model that the user had changed

    def to_json(self) -> Json:
        """Return the summary in the form that `inspect --json` prints."""
        manifest = self.manifest.to_json()
        return {
            "run": self.path,
            "status": self.status,
            "config": run_settings(self.config),
            **{key: manifest.get(key) for key in ("data", "devices", "packages", "git_commit")},
            "vocabulary": self.vocabulary,
            "checkpoints": msgspec.to_builtins(self.checkpoints),
            "checkpoint": self.checkpoint,
            "parameter_count": self.parameter_count,
            "parameters": msgspec.to_builtins(self.parameters),
            "result": self.result and self.result.to_json(),
            "divergence": msgspec.to_builtins(self.divergence),
        }

    @property
    def warnings(self) -> list[str]:
        """The messages of the warnings in the run's result, and the cause of any divergence."""
        messages = [notice.message for notice in self.result.warnings] if self.result else []
        return [self.divergence.explanation(), *messages] if self.divergence else messages

    def headline(self) -> str:
        """Return the run's state and size in one line, such as "done, 41,000 parameters, ..."."""
        status = self.status
        if status == "exported":
            steps = [str(checkpoint.step) for checkpoint in self.checkpoints]
            status += (
                f" from {'the mean of steps' if len(steps) > 1 else 'step'} {', '.join(steps)}"
            )
            status += " with edited weights" if self.is_edited else ""
        parts = [
            f"{status} ({self.result.reason})" if self.result and self.result.reason else status
        ]
        unit = "n-grams" if traits.is_ngram_model(self.config) else "parameters"
        count = self.parameter_count
        parts.append(f"{count:,} {unit}" if count else "no checkpoint yet")
        if non_finite := sum(parameter.non_finite or 0 for parameter in self.parameters):
            parts.append(f"{non_finite:,} of them NOT FINITE")
        sizes = " and ".join(f"{size:,}" for size in self.vocabulary.values())
        parts.append(f"{'vocabularies' if len(self.vocabulary) > 1 else 'a vocabulary'} of {sizes}")
        if any(split.synthetic for split in self.manifest.data.values()):
            parts.append("synthetic data")
        return ", ".join(parts)

    def tables(self, for_page: bool = False) -> list[TextTable]:
        """Return the tables that have something to show.

        A page gets passed around, so its tables name files without their folders. They also leave
        out the training text of a diverged batch, and the warnings, which a page shows at its top.
        """
        tables = [
            *(self.divergence.tables(explained=False) if self.divergence and not for_page else ()),
            self._config_table(for_page),
            self._data_table(),
            self._checkpoint_table(),
            *self._score_tables([] if for_page else self.warnings),
            self._parameter_table(),
        ]
        return [table for table in tables if table.cells]

    def _config_table(self, hide_folders: bool) -> TextTable:
        """Return a table of the run's settings. With `hide_folders`, paths are cut to file
        names."""
        settings = flatten(run_settings(self.config))
        settings = portable(settings) if hide_folders else settings
        packages = self.manifest.packages.items()
        versions = ", ".join(f"{name} {version}" for name, version in packages if version)
        columns = {"Setting": list(settings), "Value": list(map(format_value, settings.values()))}
        note = f"The run began on {self.manifest.devices}, with {versions}."
        return table_from_columns("Config", columns, [note])

    def _data_table(self) -> TextTable:
        """Return a table of the data splits, with their sizes, dropped lines and checksums."""
        splits = self.manifest.data.values()
        dropped = [None if x.dropped is None else sum(x.dropped.values()) for x in splits]
        columns = {
            "Split": list(self.manifest.data),
            "Name": [x.name + (" (synthetic)" if x.synthetic else "") for x in splits],
            "Lines": cells((x.lines for x in splits), ","),
            "Dropped": cells(dropped, ","),
            "SHA-256": [" ".join(digest[:12] for digest in x.sha256) for x in splits],
        }
        return table_from_columns("Data", columns, [])

    def _checkpoint_table(self) -> TextTable:
        """Return a table of the kept checkpoints and their dev scores."""
        checkpoints = self.checkpoints
        columns = {
            "Step": [f"{x.step}{' (best)' if x.best else ''}" for x in checkpoints],
            "Dev perplexity": cells((x.dev_perplexity for x in checkpoints), ".4g"),
            "Dev BLEU": cells((x.dev_bleu for x in checkpoints), ".2f"),
            "Dev score": cells((x.dev_score for x in checkpoints), ".2f"),
        }
        return table_from_columns("Checkpoints", columns, [])

    def _score_tables(self, warnings: Sequence[str]) -> list[TextTable]:
        """Return a table of each split's scores, with the `warnings` as notes, and one of a
        language model's subject-verb agreement. Return no tables if the run has no result."""
        if self.result is None:
            return []
        scored = self.result.splits
        splits = {name: scored[name] for name in self.manifest.data if name in scored}
        notes = [WARNING + warning for warning in warnings]
        probe = self.result.evaluation.agreement or []
        agreement = {
            "Distance": cells(x.distance for x in probe),
            "Pairs": cells(x.pairs for x in probe),
            "Accuracy": cells((x.accuracy for x in probe), ".1%"),
        }
        return [
            table_from_columns(
                f"Scores at step {self.result.best_step}", _score_columns(splits), notes
            ),
            table_from_columns("Subject-verb agreement (synthetic pairs)", agreement, []),
        ]

    def _parameter_table(self) -> TextTable:
        """Return a table with the shape, size and norm of each array of weights."""
        parameters = self.parameters
        columns = {
            "Name": [x.name for x in parameters],
            "Shape": [format_shape(x.shape) for x in parameters],
            "Type": [x.dtype for x in parameters],
            "Count": cells((x.count for x in parameters), ","),
            "Norm": cells((x.norm for x in parameters), ".4g"),
            "Non-finite": cells((x.non_finite for x in parameters), ","),
        }
        return table_from_columns(f"Parameters at step {self.checkpoint}", columns, [])


def _score_columns(splits: Mapping[str, SplitScores]) -> dict[str, list[str]]:
    """Return the cells of each score's column, with a line for each split."""
    scores = splits.values()
    unit = " or ".join(dict.fromkeys(x.unit or "word" for x in scores))
    bleu = "Tokenised BLEU" if any(x.signature == TOKENISED for x in scores) else "BLEU"
    per_word = (None if x.word_perplexity == x.perplexity else x.word_perplexity for x in scores)
    columns = {
        "Split": list(splits),
        "Perplexity": cells((x.perplexity for x in scores), ".4g"),
        f"Per {unit}": cells(per_word, ".4g"),
        bleu: cells((x.bleu for x in scores), ".2f"),
        "BLEU replaced": cells((x.bleu_replaced for x in scores), ".2f"),
        "chrF": cells((x.chrf for x in scores), ".2f"),
        "AER": cells((x.aer for x in scores), ".3f"),
    }
    for name in dict.fromkeys(name for x in scores for name in x.scores):
        columns[label(name)] = cells((x.scores.get(name) for x in scores), style(name, 2))
    return columns


def summarize(run: RunFolder, checkpoint: str | int, read_values: bool) -> RunSummary:
    """Return the run's summary at a checkpoint. Without `read_values`, only the shapes of the
    weights are read, and they are not checked for damage."""
    config, result = run.config(), run.read_result()
    step = None
    if run.checkpoints.steps() or checkpoint not in ("best", "latest"):
        step = run.checkpoints.find(checkpoint, "weights" if read_values else "progress")
    arrays = {} if step is None else run.checkpoints.weights(step)

    # An n-gram model's tables hold log 0, and their norms would mean nothing.
    is_ngram_model = traits.is_ngram_model(config)
    with_norms = read_values and not is_ngram_model
    parameters = [_summarize_parameter(name, x, with_norms) for name, x in arrays.items()]
    count = sum(parameter.count for parameter in parameters)
    if is_ngram_model and arrays:
        count = arrays["log_probs"].shape[0] - 1

    sizes = dict(zip(SIDES, map(len, run.tokenizers()), strict=True))
    return RunSummary(
        path=str(run.path),
        status=_status(run, result),
        config=config,
        manifest=run.read_manifest(),
        vocabulary={side: sizes[side] for side in traits.side_names(config)},
        checkpoints=_summarize_checkpoints(run),
        checkpoint=step,
        parameter_count=count or None,
        parameters=parameters,
        result=result,
        divergence=read_divergence(run),
        is_edited=bool(run.export and run.export.read_record().edited),
    )


def _status(run: RunFolder, result: TrialResult | None) -> str:
    """Return "exported" for a folder that `jaxmt export` wrote, and otherwise the status of the
    result. Without a result, return "running" if a process holds the folder, or else "stopped"."""
    if run.export:
        return "exported"
    if result:
        return result.status.value
    return "running" if in_use(run.path) else "stopped"


def _summarize_checkpoints(run: RunFolder) -> list[CheckpointSummary]:
    """Return the step and dev scores of each kept checkpoint or, for an export, of those that it
    was made from."""
    steps = run.export.read_record().steps if run.export else run.checkpoints.steps()
    logged = {line["step"]: line for line in run.metrics() if "dev_perplexity" in line}
    best = run.checkpoints.find("best", "progress") if steps and not run.export else None
    return [
        CheckpointSummary(
            step,
            dev_perplexity=(line := logged.get(step, {})).get("dev_perplexity"),
            dev_bleu=line.get("dev_bleu"),
            dev_score=line.get("dev_score"),
            best=step == best,
        )
        for step in steps
    ]


def _summarize_parameter(name: str, array: StoredArray, read_values: bool) -> ParameterSummary:
    """Describe an array of weights. Only with `read_values` is it read, to find its norm and count
    its non-finite values."""
    norm = non_finite = None
    if read_values:
        values = array.read()
        norm, non_finite = finite_norm(values), int((~np.isfinite(values)).sum())
    shape = list(array.shape)
    return ParameterSummary(name, shape, array.dtype, math.prod(shape), norm, non_finite)


def zero_non_finite(values: np.ndarray) -> np.ndarray:
    """Return the values in float64, with 0 in place of each NaN and infinity."""
    return np.where(np.isfinite(values), values, 0).astype(np.float64)


def finite_norm(values: np.ndarray) -> float:
    """Return the Euclidean norm of those values that are finite."""
    return float(np.linalg.norm(zero_non_finite(values)))


def format_value(value: object) -> str:
    """Return a setting's value for a table: text as it is, and anything else as JSON."""
    return value if isinstance(value, str) and value else json.dumps(value)


def format_shape(shape: Sequence[int] | None) -> str:
    """Format an array's shape as in "256 × 512", or None as "absent"."""
    return "absent" if shape is None else " × ".join(map(str, shape))
