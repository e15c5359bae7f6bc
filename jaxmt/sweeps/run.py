"""Running a sweep, and scoring its finished runs again."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.config import plugins
from jaxmt.config.config_files import ConfigSource
from jaxmt.config.merging import Settings, convert_all, flatten, merge
from jaxmt.config.schema import AUTO, Config
from jaxmt.config.settings import TEST_PREFIX
from jaxmt.reports.explanation import write_report
from jaxmt.reports.report import check_scored
from jaxmt.runtime import hosts
from jaxmt.runtime.errors import InputError
from jaxmt.store.mirror.keeping import mirrored
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.sweeps import reuse, slurm, slurm_options
from jaxmt.sweeps.automatic_rows import with_choices_from_data
from jaxmt.sweeps.grid import Grid, folder_name, labels
from jaxmt.sweeps.local import run_trials
from jaxmt.sweeps.planning import make_plan
from jaxmt.sweeps.rounds import Rounds, reopen, slots_for
from jaxmt.sweeps.taking import taking
from jaxmt.sweeps.trials import Trial, group_seeds, make_trials
from jaxmt.sweeps.work import Corpora
from jaxmt.tasks import leaks
from jaxmt.tasks.checks import resolve, settled
from jaxmt.tasks.dictionary import check_dictionary, keeps_its_dictionary
from jaxmt.tasks.held_out import load_held_out_again
from jaxmt.tasks.task import task_of
from jaxmt.training.preflight import check_data

_OF_SCORING = "decode.", "data.links_", "data.dev", "data.test", "data.keep_overlap", "plugin"
_NO_DICTIONARY = {"decode.dictionary": "", "decode.learn_dictionary": False}


def sweep(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    overrides: Settings | None = None,
    *,
    seeds: Sequence[int] | None = None,
    only: str = "*",
    grid: Grid | None = None,
    select: str | None = None,
    jobs: int | None = None,
    together: int = 1,
    retry: bool = False,
    executor: str = "local",
    wait: bool = True,
    mirror: str | os.PathLike[str] | None = None,
    tune: Mapping[str, Sequence[Any]] | None = None,
    budget: int | None = None,
) -> dict[str, Any]:
    """Trains every unfinished row and seed in `workdir`; returns its report.json.

    `only` is a glob for row names. `grid` maps further keys to values that each row is crossed
    with, and `select` ("bleu" or "perplexity") then reports each row at its best on dev data.
    `jobs` limits how many trials run at once. `together` trains up to that many seeds of a row
    as one job, under `vmap`. `retry` takes up diverged trials too. `executor` is "local" or
    "slurm", which can return without waiting for its jobs. `mirror` is a URL that keeps a copy of
    the sweep, from which a missing folder is restored. `tune` maps keys to (low, high), and each
    row first gets `budget` search trials in those ranges.
    """
    check_mirror(mirror, executor)
    _check_options(jobs, together, executor, wait)
    folder = SweepFolder(workdir)
    given = with_tuning(overrides or {}, tune, budget)
    with contextlib.ExitStack() as stack:
        plan = functools.partial(make_plan, config, given, seeds, only, grid or {}, folder, select)
        wanted, settings = plan()
        if executor == "slurm":
            slurm_options.parameters(settings.slurm)  # refused before the data is prepared
        for row in wanted.rows:
            check_scored(select, row.config)
        existed = folder.exists()
        stack.enter_context(mirrored(folder.path, mirror, sweep=wanted.name))
        if folder.exists() and not existed:  # it has been restored, with its names and its tuning
            wanted, settings = plan()
        wanted = with_choices_from_data(wanted, settings.plugin, Corpora())
        choices = {"select": select} if select else {}
        choices |= {"baseline": wanted.baseline} if "sweep.baseline" in given else {}
        Rounds(folder, wanted, settings, choices, jobs, together, retry, executor, wait).run()
        return hosts.on_first(lambda: write_report(folder, plugin=settings.plugin))


def with_tuning(
    overrides: Settings, tune: Mapping[str, Sequence[Any]] | None, budget: int | None
) -> dict[str, Any]:
    """The overrides, with the settings that these two arguments stand for."""
    given = flatten(overrides) | ({} if budget is None else {"sweep.budget": budget})
    for key, span in (tune or {}).items():
        if isinstance(span, str) or not isinstance(span, Sequence):
            raise InputError(f"tune needs (low, high) for {key}, not {span!r}")
    ranges = (f"{key}={':'.join(map(str, span))}" for key, span in (tune or {}).items())
    return given | ({"sweep.tune": ",".join(ranges)} if tune else {})


def check_mirror(mirror: str | os.PathLike[str] | None, executor: str) -> None:
    """Slurm's jobs write from other hosts, and outlast the command that would upload."""
    if mirror is not None and executor == "slurm":
        raise InputError("a mirror works with the local executor only, not with Slurm's jobs")


def evaluate_sweep(
    workdir: str | os.PathLike[str],
    overrides: Settings,
    *,
    name: str | None = None,
    select: str | None = None,
    jobs: int | None = None,
) -> dict[str, Any]:
    """Scores every finished run with other decoding settings or held-out files. The scores and
    their report are stored under `name`, beside those from training."""
    given = convert_all(overrides)
    for key in given:
        if not key.startswith(_OF_SCORING):
            raise InputError(
                "only decode.*, data.dev, data.test, data.tests, data.keep_overlap and "
                f"data.links_* can change after training, not {key}"
            )
        if given[key] == AUTO and key != "decode.bleu_tokenize":
            raise InputError(f"{key} was chosen when the runs began; give a value, or leave it out")
    plugin = given.pop("plugin", "")
    plugins.read.cache_clear()
    evaluation = folder_name(name or ",".join(labels(given)) or "again")
    folder = SweepFolder(workdir)
    rows = folder.plan().rows
    _check_options(jobs)
    with taking(folder):
        trials = [trial for row in rows for trial in make_trials(folder, row, plugin)]
        trials = [
            dataclasses.replace(trial, config=_changed(trial, given, plugin), evaluation=evaluation)
            for trial in trials
            if _can_be_scored(trial)
        ]
        if not trials:
            raise InputError(f"{folder.path} has no finished run to score")
        for trial in trials:
            used = plugins.in_use(trial.config)
            plugins.check(trial.config, [key for key in used if not key.startswith("train.")])
            trial.run.check_code(trial.config)
        for trial in {
            (str(x.config.data), x.config.decode.bleu_tokenize): x for x in trials
        }.values():
            _check_held_out(trial, given, overwrite=bool(name))
        for trial in {str(trial.config.decode): trial for trial in trials}.values():
            if not keeps_its_dictionary(trial.run, trial.config):
                check_dictionary(trial.config, task_of(trial.config).open_data)
        groups = group_seeds(trials, 1)
        slots = slots_for(groups, jobs)
        reopen(groups)
        run_trials(groups, slots, folder.cancel_path.exists)
        return write_report(folder, select=select, evaluation=evaluation, plugin=plugin)


def _can_be_scored(trial: Trial) -> bool:
    """A row that reuses runs cannot, once they have trained on and until it has followed them."""
    if not (result := trial.run.finished()):
        return False
    is_intact = not any(run.damage() for run in (trial.run, *trial.members()))
    return is_intact and (not trial.reuses or result.get("members") == reuse.member_steps(trial))


def _changed(trial: Trial, given: dict[str, Any], plugin: str) -> Config:
    """A new dictionary takes the place of a row's own. Rows that cut words up go without."""
    # A new metric may name an option that the run does not have.
    config = merge(plugins.declared_options(plugin) | flatten(settled(trial.config, trial.run)))
    asked = {key for key in _NO_DICTIONARY if given.get(key)}
    if asked and config.data.units != "words":
        return resolve(config, given, _NO_DICTIONARY)
    return resolve(config, _NO_DICTIONARY if asked else {}, given)


def _check_held_out(trial: Trial, given: dict[str, Any], overwrite: bool) -> None:
    read = load_held_out_again(trial.config, trial.run)
    splits = {key: split.identity() for key, split in read.items()}
    if not splits:
        raise InputError("these runs have no dev or test data; give a test set")
    task_of(trial.config).scoring_notices(read)  # refuses a tokenizer that is not installed
    keys = {x: "data.tests" if x.startswith(TEST_PREFIX) else f"data.{x}" for x in splits}
    check_data(trial.run, {name: x for name, x in splits.items() if keys[name] not in given})
    if not given.get("data.keep_overlap"):
        strict = merge(trial.config, {"data.keep_overlap": False})
        leaks.check_new_tests(strict, trial.run, read, trial.name)
    earlier = {} if overwrite else trial.run.result(trial.evaluation) or {}
    for key, split in splits.items():
        if earlier.get(key) and earlier[key]["data"]["sha256"] != split.sha256:
            raise InputError(f"{trial.evaluation} holds scores on other {key} data; give a name")


def _check_options(
    jobs: int | None, together: int = 1, executor: str = "local", wait: bool = True
) -> None:
    for name, value in ("jobs", jobs), ("together", together):
        if value is not None and value < 1:
            raise InputError(f"{name} must be at least 1, not {value}")
    if executor not in ("local", "slurm"):
        raise InputError(f"the executor must be local or slurm, not {executor!r}")
    if executor == "local" and not wait:
        raise InputError("only the slurm executor can leave its trials running")
    if executor == "slurm":
        if hosts.count() > 1:
            raise InputError("one process submits to Slurm; slurm.nodes spreads a trial over hosts")
        slurm.check_available()
