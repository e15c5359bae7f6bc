"""The content of report.json as typed records. Every other format is drawn from a `Table`.

The fields have the names of the JSON's keys, which the manual explains. A field that has a default
is left out of the JSON while it has that value.
"""

import enum
import math
from collections.abc import Iterable
from typing import Literal, TypeAlias

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from jaxmt.config.merging import Flat
from jaxmt.config.schema import FURTHER_SCORES, TaskKind
from jaxmt.metrics import applications
from jaxmt.metrics.convergence import Convergence
from jaxmt.metrics.significance import Estimate, SeedSummary
from jaxmt.runtime.notices import Notice
from jaxmt.store.records import Json
from jaxmt.store.results import RuleScores
from jaxmt.store.sweep_folder import Scale, SearchRange, SearchStatus

DRAWN_ROWS = 30  # Past this many rows, styles repeat and figures cannot be read.
FORMAT_VERSION = 2
SAME_SIZE = 0.1  # A row is at the published size if its number of parameters is this close.

# Every row has a summary of these scores, which is empty if the score does not apply.
STANDARD_METRICS = (
    "perplexity",
    "bleu",
    "bleu_replaced",
    "chrf",
    "window_cut",
    "aer",
    "word_perplexity",
    "unknown_share",
)
BUILT_IN_METRICS = tuple(dict.fromkeys([*STANDARD_METRICS, *FURTHER_SCORES]))
NO_SCORES = SeedSummary(mean=None, std=None, values=[])

SplitName: TypeAlias = Literal["dev", "test"]
Level: TypeAlias = bool | int | float | str  # one value of a setting


class Standing(enum.StrEnum):
    """The verdict on a row, among the rows that it can be compared with."""

    BEST = "best"  # It beats every other row significantly.
    MAY_BE_BEST = "may be best"  # No other row beats it significantly.
    WORSE = "worse"  # Some row beats it significantly, though it may still beat the baseline.
    TOO_NOISY = "too noisy"  # No row beats it significantly, yet it is behind one that is beaten.
    NOT_RANKED = "not ranked"  # A handicap keeps it from being compared with some rows.

    @property
    def label(self) -> str:
        """The words for a table's cell, where "worse" would read as worse than the baseline."""
        return "not the best" if self is Standing.WORSE else self.value


class FailureKind(enum.StrEnum):
    """Why a trial that has ended is not in its row's mean."""

    DIVERGED = "diverged"
    FAILED = "failed"  # It crashed, or its files are damaged.
    EXCLUDED = "excluded"  # Its own record shows that it is not this seed of this row.


class Failure(Struct, frozen=True):
    """A seed that diverged, crashed or was excluded, with the reason in words."""

    seed: int
    status: FailureKind
    reason: str


class SplitSummary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A row's scores on one split, each summarised over the row's finished seeds."""

    perplexity: SeedSummary  # per token
    bleu: SeedSummary
    bleu_replaced: SeedSummary
    chrf: SeedSummary
    window_cut: SeedSummary
    aer: SeedSummary
    word_perplexity: SeedSummary
    unknown_share: SeedSummary
    chrf_plus: SeedSummary | None = field(default=None, name="chrf++")
    ter: SeedSummary | None = None
    # If decode.metric is not BLEU, these are its first score, which ranks models, and all of them.
    score: SeedSummary | None = None
    scores: dict[str, SeedSummary] | None = None
    added: dict[str, SeedSummary] | None = None  # those of `sweep report --metric`, by name
    # A multilingual row's scores on each language pair. The scores above are their means.
    by_pair: "dict[str, SplitSummary] | None" = None

    def built_in_scores(self) -> dict[str, SeedSummary]:
        """Return the scores that jaxmt computes whatever decode.metric is, by their JSON keys."""
        standard = {name: getattr(self, name) for name in STANDARD_METRICS}
        optional = {"chrf++": self.chrf_plus, "ter": self.ter}
        return standard | {name: scores for name, scores in optional.items() if scores}

    def by_key(self, key: str) -> SeedSummary:
        """Return the score with this JSON key, or an empty summary if the split lacks it."""
        if self.added and key in self.added:
            return self.added[key]
        return (self.score if key == "score" else self.built_in_scores().get(key)) or NO_SCORES

    def metric_score(self, name: str) -> SeedSummary:
        """Return this one of decode.metric's scores, or an empty summary if the split lacks it."""
        return (self.scores or {}).get(name, NO_SCORES)


class FurtherTest(SplitSummary, frozen=True):
    """A row's scores on one of the sets of data.tests or data.test_longer."""

    name: str
    lines: int
    signatures: list[str]


class LengthBucket(Struct, frozen=True):
    """The BLEU of the sentences whose sources have from `shortest` to `longest` words."""

    shortest: int = field(name="from")
    longest: int = field(name="to")
    sentences: int
    bleu: SeedSummary


class FrequencyBucket(Struct, frozen=True):
    """How well a row translates the words that occur from `least` to `most` times in training."""

    least: int = field(name="from")
    most: int | None = field(name="to")
    words: int  # in the references
    recall: SeedSummary
    f1: SeedSummary


class Agreement(Struct, frozen=True):
    """A language model's accuracy on the verbs that are `distance` words from their subjects."""

    distance: int
    pairs: int
    accuracy: SeedSummary


class SearchTrialSummary(Struct, frozen=True):
    """The values that one search trial tried, how it ended, and its dev score."""

    values: dict[str, int | float]
    status: SearchStatus
    reason: str | None
    steps: int | None
    score: float | None


class Search(Struct, frozen=True):
    """How a row's hyperparameters were tuned, and with what outcome."""

    ranges: dict[str, SearchRange]
    budget: int  # the number of search trials
    share: float  # a search trial's length, as a share of a full run's
    metric: str  # the dev score that chose the winner
    trials: list[SearchTrialSummary]
    best: dict[str, int | float] | None
    at_edge: list[str]  # the settings whose best value is at the edge of its range
    failures: list[str]  # the search trials that crashed, each with its reason


class VersusBaseline(Estimate, frozen=True):
    """A row's compared score minus that of the baseline `row`. It is the test of that pair."""

    row: str


class TableRow(SplitSummary, frozen=True):
    """One row of the table. The scores that it inherits are those on the test set."""

    name: str
    group: str  # the name without the grid point
    reuses: list[str]  # the rows whose runs it decodes with
    grid: Flat
    settings: Flat  # those that the rows do not all share

    # Only the finished `seeds` enter the scores.
    seeds: list[int]
    failed: list[int]
    pending: list[int]
    failures: list[Failure]  # A finished seed has one if the work to replace its result failed.
    best_was_damaged: list[int]
    skipped_updates: list[int]  # for each of `seeds`
    warnings: list[Notice]
    convergence: Convergence
    search: Search | None

    dev: SplitSummary
    tests: dict[str, FurtherTest]
    by_frequency: list[FrequencyBucket]
    by_length: list[LengthBucket]

    # How the row compares with the others.
    versus_baseline: VersusBaseline | None
    standing: Standing | None
    compared_in: int | None  # Rows with the same number can be compared with each other.

    # What a trial cost.
    epochs: float | None
    seconds: float | None
    tokens_per_second: float | None
    tokens_per_word: float | None
    sentences_per_second: float | None
    parameters: int | None

    # What the scores were computed on, and how.
    test_set: str | None
    test_lines: int | None
    synthetic: bool
    sha256: dict[str, list[str]]  # of each split's files
    signature: str | None  # None unless all seeds have the same
    signatures: list[str]
    unit: str
    frequency_unit: str
    normalization: list[str]
    decode: Flat | None
    alignments: list[str | None]
    link_alignments: list[str | None]
    devices: list[str]
    products: list[str]  # the precisions of the matrix multiplications
    plugins: list[list[str]]  # each plugin part's name and the digest of its code
    published: Flat  # the paper's figures for this row, as the config file gives them

    outside: bool = False  # It is a file of another system's translations, with the one seed 0.
    leads: bool = False  # It has the best mean, leaving out grid points not chosen on dev data.
    chosen_on_dev: bool | None = None  # None unless the table has several points of its grid
    handicap: str | None = None  # a clause on a setting that holds it back against other rows
    training_flops: float | None = None
    trained_parameters: int | None = None  # only if some are frozen
    # The signature of each added score, and the names of those for which lower is better.
    added_signatures: dict[str, str] | None = None
    added_costs: list[str] | None = None
    chrf_signature: str | None = None
    chrf_plus_signature: str | None = field(default=None, name="chrf++_signature")
    ter_signature: str | None = None

    # Only if decode.metric is not BLEU.
    metric: str | None = None
    lower_is_better: bool = False  # as a plugin's metric declares
    # Only for applications and plugin tasks.
    longer: dict[str, SeedSummary] | None = None
    rule: RuleScores | None | UnsetType = UNSET
    # Only for language models.
    at_published_size: bool | None | UnsetType = UNSET
    late_gain: float | None | UnsetType = UNSET
    agreement: list[Agreement] | None = None

    def on(self, split: SplitName) -> SplitSummary:
        """Return the row's scores on the dev set or the test set."""
        return self if split == "test" else self.dev

    def is_named(self, name: str) -> bool:
        """Return True if `name` is the row's name, with or without its grid point."""
        return name in (self.name, self.group)

    @property
    def minutes(self) -> float | None:
        """The mean time that one seed took, if it is known."""
        return self.seconds and self.seconds / 60

    @property
    def depends_on_seed(self) -> bool:
        """False for an outside system, and for a model that takes no updates, such as an n-gram
        model or an untouched pretrained one."""
        return not self.outside and (self.epochs is not None or self.parameters is None)

    @property
    def tuned(self) -> dict[str, int | float]:
        """The values that the row's search chose, by setting."""
        return self.search.best or {} if self.search else {}

    def further_signatures(self) -> dict[str, str]:
        """Return the signatures of the scores other than BLEU, by the score's key."""
        signatures = {
            "chrf": self.chrf_signature,
            "chrf++": self.chrf_plus_signature,
            "ter": self.ter_signature,
            **(self.added_signatures or {}),
        }
        return {name: signature for name, signature in signatures.items() if signature}

    def direction(self, key: str) -> int:
        """Return 1 if a higher value of the score with this key is better, and -1 if a lower is."""
        if key in (self.added or self.dev.added or ()):
            return -1 if key in (self.added_costs or ()) else 1
        key = key.removeprefix("word_")
        return -applications.cost_sign(key, self.metric or "", self.lower_is_better)


class RejectedRow(Struct, frozen=True):
    """A grid point that is not reported, because another had a better dev score."""

    name: str
    group: str
    grid: Flat
    failures: list[Failure]
    dev: SplitSummary


class Departure(Struct, frozen=True):
    """The values that the rows have for a setting, where the paper has another."""

    ours: list[Level]
    published: Level


class Compared(Struct, frozen=True):
    """The one score by which a report tests its rows, and whether the tests allow for other seeds,
    other sentences or both."""

    metric: str
    label: str
    over: list[Literal["seeds", "sentences"]]
    comparisons: int  # how many the intervals and p-values are corrected for


class Pair(Estimate, frozen=True):
    """The test of two rows: the first one's mean score minus the second's."""

    rows: list[str]

    def starting_with(self, name: str) -> "Pair":
        """Return the same test with the row `name` first. If that swaps the rows, the difference
        and its interval change sign."""
        if name == self.rows[0]:
            return self
        return msgspec.structs.replace(
            self,
            rows=self.rows[::-1],
            difference=0 - self.difference,
            low=self.high and -self.high,
            high=self.low and -self.low,
        )


class Factor(Estimate, frozen=True):
    """The effect of one setting in a block of `rows`: the mean at one level minus that at another.

    `best` and `worst` are the levels with the largest significant difference or, if there is none,
    with the largest that is undecided.
    """

    key: str
    levels: list[Level]
    rows: list[str]
    crossed_with: list[str]
    means: list[float]
    effects: list[float]  # each level's mean minus the mean of all
    best: Level
    worst: Level
    sides: list[list[str]]  # the rows at the level `best`, and those at `worst`
    share: float | None  # of the variance of the rows' scores


class Pivot(Estimate, frozen=True):
    """The interaction of two settings, with the mean score at each combination of their levels.

    With the `corners` [[a, b], [c, d]], the difference is a minus b at level c of the second
    setting, less a minus b at level d. They are the levels for which this is the largest.
    """

    keys: list[str]
    levels: list[list[Level]]
    rows: list[str]
    means: list[list[float]]
    corners: list[list[Level]]
    share: float | None  # of the variance of the rows' scores


class Table(Struct, frozen=True):
    """A sweep's rows with their scores, statistics, findings and warnings."""

    format_version: int
    name: str
    task: TaskKind
    evaluation: str  # the name of a `sweep evaluate`, or "" for the scores from training
    synthetic: bool
    split: SplitName  # the one that the rows are compared on
    baseline: str
    selected_by: str | None
    published_label: str
    departures: dict[str, Departure]
    findings: list[str]
    warnings: list[Notice]
    rows: list[TableRow]
    rejected: list[RejectedRow]
    shared_settings: Flat
    uncontrolled_settings: list[str]  # The rows differ in these, though no row or grid names them.
    compared: Compared
    pairs: list[Pair]
    factors: list[Factor]
    pivots: list[Pivot]

    def to_json(self) -> Json:
        return msgspec.to_builtins(self)

    @classmethod
    def from_json(cls, content: Json) -> "Table":
        return msgspec.convert(content, cls)

    @property
    def finished_rows(self) -> list[TableRow]:
        """The rows that have at least one finished seed."""
        return [row for row in self.rows if row.seeds]

    @property
    def leaders(self) -> list[TableRow]:
        """The leading row of each group of two or more comparable rows, the largest group first."""
        return sorted((row for row in self.rows if row.leads), key=lambda x: x.compared_in or 0)

    @property
    def direction(self) -> int:
        """1 if a higher value of the compared score is better, and -1 if a lower is."""
        scored = next((row for row in self.rows if row.seeds), self.rows[0])
        return scored.direction(self.compared.metric)

    def pair(self, first: str, second: str) -> Pair | None:
        """Return the row named `first` minus the `second`, or None if they were not compared."""
        names = [first, second], [second, first]
        return next((pair.starting_with(first) for pair in self.pairs if pair.rows in names), None)

    @property
    def compares_bleu(self) -> bool:
        """True for a translation table, whose rows have BLEU even if another score ranks them."""
        return self.task is TaskKind.TRANSLATION

    @property
    def has_sentences(self) -> bool:
        """True if this task's runs store each scored sentence, and the attention of one."""
        return self.task in (TaskKind.TRANSLATION, TaskKind.APPLICATION)

    @property
    def has_crashes(self) -> bool:
        """True if a trial crashed or was excluded. A trial that diverged is a result like any."""
        rows: list[TableRow | RejectedRow] = [*self.rows, *self.rejected]
        kinds = {failure.status for row in rows for failure in row.failures}
        search_crashed = any(row.search and row.search.failures for row in self.rows)
        return search_crashed or bool(kinds - {FailureKind.DIVERGED})

    def compared_scores(self, row: TableRow) -> SeedSummary:
        """Return the row's values of the score that the statistics are about."""
        return row.on(self.split).by_key(self.compared.metric)

    def all_settings(self, row: TableRow) -> Flat:
        """Return the row's full settings: its own, and those that all rows share."""
        return {**self.shared_settings, **row.settings}


def position_in_range(value: float, span: SearchRange) -> float:
    """Return where a value lies in a search's range: 0 at its low end, and 1 at its high end."""
    scale = math.log if span.scale is Scale.LOG else float
    return (scale(value) - scale(span.low)) / (scale(span.high) - scale(span.low))


def distinct(values: Iterable[object]) -> list[str]:
    """Return each value once, as text and in order, leaving out those that are empty or None."""
    return [str(value) for value in dict.fromkeys(values) if value]


def unit_name(rows: Iterable[TableRow]) -> str:
    """Return what the finished rows' scores count, such as "word", for a header or a note."""
    return " or ".join(distinct(row.unit for row in rows if row.seeds)) or "word"


def metric_score_names(rows: Iterable[TableRow]) -> list[str]:
    """Return the names of decode.metric's scores, starting with the one that ranks models."""
    splits = (split for row in rows for split in (row, row.dev))
    return distinct(name for split in splits for name in split.scores or ())


def ranking_score_name(rows: Iterable[TableRow]) -> str:
    """Return the name of decode.metric's first score, or "Score" while no trial has finished."""
    return next(iter(metric_score_names(rows)), "Score")
