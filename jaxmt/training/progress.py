"""All that the loop remembers besides arrays. It is saved in every checkpoint."""

import dataclasses
from typing import Any

from jaxmt.config.schema import TrainConfig
from jaxmt.metrics.applications import as_cost
from jaxmt.store.checkpoints import SNAPSHOT, TEMPORARY


@dataclasses.dataclass
class Interval:
    """Sums since the last line of metrics."""

    steps: int = 0
    tokens: int = 0
    negative_log_prob: float = 0.0
    gradient_norm: float = 0.0
    seconds: float = 0.0
    terms: dict[str, float] = dataclasses.field(default_factory=dict)  # train.loss_term's


@dataclasses.dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    interval: Interval = dataclasses.field(default_factory=Interval)
    cost: float | None = None  # at this step: the dev perplexity, or what else picks the best
    best_step: int = 0
    best_cost: float | None = None
    best_was_damaged: bool = False  # so a worse checkpoint may stand in for it
    # Patience and plateaus look only at scheduled evaluations, not at the extra one made when a
    # run stops between two, so stopping and going on trains as a straight run does.
    best_scheduled_cost: float | None = None
    stalled: int = 0
    plateaus: int = 0
    skipped_updates: int = 0
    products: list[str] = dataclasses.field(default_factory=list)  # on each device that it has used
    length: dict[str, Any] = dataclasses.field(default_factory=dict)  # the settings that give it

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Progress":
        content = {key: value for key, value in content.items() if key not in (SNAPSHOT, TEMPORARY)}
        return cls(**{**content, "interval": Interval(**content["interval"])})

    def record(
        self, train: TrainConfig, scores: dict[str, float], scheduled: bool, sign: int = 0
    ) -> None:
        """Takes note of the dev scores at this step. Without any, the latest weights are best.
        `sign` makes a lower score better, where that depends on decode.metric."""
        if not scores:
            self.best_step = self.step
            return
        cost = self.cost = (sign or as_cost(train.best_metric, "")) * scores[train.best_metric]
        if self.best_cost is None or cost < self.best_cost:
            self.best_step, self.best_cost = self.step, cost
        if not scheduled:
            return
        if self.best_scheduled_cost is None or cost < self.best_scheduled_cost:
            self.best_scheduled_cost, self.stalled = cost, 0
        else:
            self.stalled += 1
            self.plateaus += self.stalled % train.decay_patience == 0

    def out_of_patience(self, train: TrainConfig) -> bool:
        return 0 < train.patience <= self.stalled
