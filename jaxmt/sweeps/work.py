"""Which of a row's trials have work left, and whether they may do it."""

import contextlib
import dataclasses
import functools
from collections.abc import Container, Sequence

from jaxmt.config import plugins
from jaxmt.config.schema import Config
from jaxmt.runtime import notices
from jaxmt.runtime.errors import InputError
from jaxmt.store.checkpoints import NoneIntact
from jaxmt.store.run_folder import RunFolder
from jaxmt.store.sweep_folder import Row, SweepFolder
from jaxmt.sweeps import reuse
from jaxmt.sweeps.same_inputs import Began
from jaxmt.sweeps.trials import Trial
from jaxmt.tasks.checks import settled
from jaxmt.tasks.dictionary import check_dictionary
from jaxmt.tasks.task import task_of
from jaxmt.tasks.training_data import TrainingData
from jaxmt.training import inputs
from jaxmt.training.preflight import check_new, has_work_left


class Corpora:
    """Each distinct corpus, opened once."""

    def __init__(self) -> None:
        self._opened: dict[tuple, TrainingData] = {}

    def of(self, config: Config, run: RunFolder | None = None) -> TrainingData:
        """A fine-tuning `run` that has begun knows its parent's data, so the parent may be gone."""
        task, knows_parent = task_of(config), config.train.init_from and run and run.has_begun()
        if (key := (task.data_key(), bool(knows_parent))) not in self._opened:
            self._opened[key] = task.open_data(run)
        return self._opened[key]


class Work:
    """Each method refuses what cannot be done. A trial's own damage is never a reason."""

    def __init__(self, folder: SweepFolder, corpora: Corpora, retry: bool) -> None:
        self._folder, self._corpora, self._retry = folder, corpora, retry
        self._warnings: list[notices.Notice] = []
        self._first_holdouts: dict[tuple, tuple[Row, list]] = {}  # by corpus

    @functools.cached_property
    def _began(self) -> Began:
        return Began(self._folder)

    def warn(self) -> None:
        notices.show(self._warnings)
        self._began.warn_of_software()

    def of_seeds(self, row: Row, trials: Sequence[Trial], asked: Container[int]) -> list[Trial]:
        due: list[Trial] = []
        fresh = None  # a trial with no folder that has passed, as all such then would
        for trial in trials:
            is_asked = trial.config.seed in asked
            is_new = is_asked and not trial.run.path.exists()
            if is_new and fresh:
                due.append(dataclasses.replace(trial, expected=fresh.expected))
            elif checked := self._checked(row, trial, is_asked):
                due.append(checked)
                fresh = checked if is_new else fresh
        return due

    def of_search(self, row: Row, trials: Sequence[Trial]) -> list[Trial]:
        for trial in trials:
            plugins.check(trial.config)
            if "dev" not in self._corpora.of(settled(trial.config)).held_out:
                raise InputError("tuning needs dev scores: set data.dev and train.evaluate")
        return [due for trial in trials if (due := self._checked(row, trial, True))]

    def of_reusing(self, trials: Sequence[Trial]) -> list[Trial]:
        due = []
        for trial in trials:
            plugins.check(trial.config)
            if not trial.run.exists():
                check_dictionary(trial.config, functools.partial(self._corpora.of, trial.config))
            if any(member.damage() for member in trial.members()):
                continue
            if (damage := trial.run.damage()) or reuse.is_due(trial):
                due.append(dataclasses.replace(trial, damage=damage))
        return due

    def _checked(self, row: Row, trial: Trial, is_asked: bool) -> Trial | None:
        plugins.check(trial.config)
        run, damage = trial.run, trial.run.damage()
        config = settled(trial.config, intact := None if damage else run)
        data = self._corpora.of(config, intact)
        self._check_holdout(row, data)
        try:
            if not (damage or has_work_left(run, config, data, self._retry)):
                return None
        except NoneIntact:
            if not run.has_begun():  # they are its parent's
                raise
            # A finished one keeps its result, and fails alone when it is to go on.
            damage = "" if run.finished() else "its checkpoints are all damaged"
        # A row's seeds share their settings: to lengthen the row is to lengthen them all.
        if not is_asked and (damage or not (run.has_begun() and run.changes(config))):
            return None
        if damage:
            check_new(config, data)
        now = inputs.current(config, data, is_new=bool(damage) or not run.has_begun())
        self._began.check(row, now, inputs.of_tokenized_data(data))
        with contextlib.suppress(InputError):  # with damaged tokenizers it fails alone, saying why
            self._warnings += data.check(config, intact).warnings
        return dataclasses.replace(trial, expected=now, damage=damage)

    def _check_holdout(self, row: Row, data: TrainingData) -> None:
        """Refuse rows of one corpus whose parents have left different sentences to hold out."""
        config = row.config
        if config["data.test"] or not config["data.train"]:
            return
        size = None if "data.holdout" in row.automatic else config["data.holdout"]
        corpus = size, *(config[f"data.{x}"] for x in ("train", "source_lang", "target_lang"))
        held = data.held_out["test"].identity().sha256 if "test" in data.held_out else []
        first, theirs = self._first_holdouts.setdefault(corpus, (row, held))
        if theirs != held and first.config["train.init_from"] != config["train.init_from"]:
            raise InputError(
                f"the rows {first.name} and {row.name} would be tested on different sentences, "
                "since a fine-tuned row holds out only what train.init_from was not trained on. "
                "Give data.dev and data.test, such as the parent's holdout/dev and holdout/test"
            )
