"""All that the training loop remembers besides arrays. Every checkpoint has a copy as JSON."""

import dataclasses
from dataclasses import field

from jaxmt.config.merging import Flat
from jaxmt.config.schema import TrainConfig
from jaxmt.store.records import Json


@dataclasses.dataclass
class Interval:
    """Sums over the updates since the last line of metrics."""

    steps: int = 0
    tokens: int = 0
    negative_log_prob: float = 0.0
    gradient_norm: float = 0.0
    seconds: float = 0.0
    terms: dict[str, float] = field(default_factory=dict)  # the user's loss terms, by name


@dataclasses.dataclass
class Progress:
    """The loop's counters. A cost is the dev score that train.best_metric names, negated if a
    higher score is better."""

    step: int = 0
    seconds: float = 0.0
    interval: Interval = field(default_factory=Interval)
    cost: float | None = None  # at this step, if it was scored
    best_step: int = 0
    best_cost: float | None = None
    best_was_damaged: bool = False  # so a worse checkpoint may stand in for it
    # Patience and plateaus look only at scheduled evaluations, not at the extra one made when a
    # run ends between two, so that ending and training on gives what one longer run does.
    best_scheduled_cost: float | None = None
    stalled: int = 0  # scheduled evaluations since the last improvement
    plateaus: int = 0  # how often a "plateau" schedule has lowered the learning rate
    skipped_updates: int = 0
    # The precision of matrix multiplications, on each device that the run has used.
    products: list[str] = field(default_factory=list)
    length: Flat = field(default_factory=dict)  # the settings in `LENGTH_KEYS`, without "train."

    # These two mark a checkpoint that was saved between two dev evaluations.
    is_snapshot: bool = False  # train.snapshots named its step, and it stays.
    is_temporary: bool = False  # The clock or a stop signal caused it. The next save replaces it.

    @property
    def is_unscored(self) -> bool:
        """True if the checkpoint was saved between two dev evaluations, and so has no dev score."""
        return self.is_snapshot or self.is_temporary

    def record_cost(self, cost: float | None, train: TrainConfig, is_scheduled: bool) -> None:
        """Note this step's dev `cost` (lower is better), and update the best step.

        Without a cost, the latest step is the best. The counters for early stopping and learning
        rate decay change only if the evaluation `is_scheduled`, unlike the extra one at a run's
        end.
        """
        if cost is None:
            self.best_step = self.step
            return
        self.cost = cost
        if self.best_cost is None or cost < self.best_cost:
            self.best_step, self.best_cost = self.step, cost
        if not is_scheduled:
            return
        if self.best_scheduled_cost is None or cost < self.best_scheduled_cost:
            self.best_scheduled_cost, self.stalled = cost, 0
        else:
            self.stalled += 1
            self.plateaus += self.stalled % train.decay_patience == 0

    def is_out_of_patience(self, train: TrainConfig) -> bool:
        """Return True if train.patience is set, and that many dev evaluations in a row did not
        improve."""
        return 0 < train.patience <= self.stalled

    def to_json(self) -> Json:
        """Return the fields as a dict, leaving out `is_snapshot` and `is_temporary` if false."""
        flags = "is_snapshot", "is_temporary"
        return {key: x for key, x in dataclasses.asdict(self).items() if x or key not in flags}


# A step, and a value for each module, which is None if it is not finite.
ModuleValues = tuple[int, list[float | None]]


@dataclasses.dataclass(frozen=True)
class ModuleHistory:
    """How each module was doing before a run diverged."""

    modules: list[str]
    gradient_norms: list[ModuleValues]  # of the last updates
    weight_sizes: list[ModuleValues]  # the root mean square, at the last logged steps
