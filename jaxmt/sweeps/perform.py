"""Doing one group of trials in this process: training them, or scoring runs that have finished."""

import dataclasses
import functools
from collections.abc import Sequence

from jaxmt.config import plugins
from jaxmt.config.merging import merge
from jaxmt.inference import length_limit
from jaxmt.runtime import hosts
from jaxmt.store.folders import exclusive
from jaxmt.store.results import Status, TrialResult
from jaxmt.store.run_folder import digest_members, file_checksums, member_steps
from jaxmt.sweeps.trials import Group, Trial, member_paths
from jaxmt.sweeps.tune import should_prune
from jaxmt.tasks.dictionary import keeps_its_dictionary, make_dictionary
from jaxmt.tasks.rescoring_checks import warnings_again
from jaxmt.tasks.splits import load_held_out_again
from jaxmt.tasks.task import task_of
from jaxmt.training.run import Search, score_again, train_seeds


def perform(group: Group) -> None:
    """Train or score a group of trials in this process, and write their results. A group of several
    holds seeds of one row, which train together."""
    first = group[0]
    if first.evaluation:
        with exclusive(first.run.path):
            score_again(first.run, first.config, first.evaluation)
    elif first.reuses:
        with exclusive(first.run.path):
            _score_with_members(first)
    else:
        runs = {trial.config.seed: trial.run for trial in group}
        rivals = first.rivals
        search = None if rivals is None else Search(functools.partial(should_prune, rivals))
        expected = min(group, key=lambda trial: trial.run.has_begun()).expected
        train_seeds(first.config, runs, expected=expected, search=search)


def _score_with_members(trial: Trial) -> None:
    """Write the result of a trial that trains nothing, and decodes in its own way with other rows'
    runs at its seed. If one of those has no scores, the trial ends as that one did."""
    run, config, results = trial.run, trial.config, []
    for name, member in zip(trial.reuses, trial.members(), strict=True):
        result = member.read_result()
        if not (result and result.is_done):
            status = result.status if result else Status.FAILED
            reason = f"its member {name} {status}"
            run.write_result(
                TrialResult(status=status, reason=reason, members=member_steps(trial.members()))
            )
            return
        results.append(result)

    hosts.on_first(lambda: set_up_reusing_run(trial))
    model = task_of(config).evaluator.restore(config, run)
    splits = load_held_out_again(config, run) if config.train.evaluate else {}
    warnings = warnings_again(run, config, splits, model.tokenizers)
    scores = model.evaluator.evaluate(model.weights, splits, run)
    best_steps = [None if result.best_was_damaged else result.best_step for result in results]
    scoring_slots = [key for key in plugins.in_use(config) if not key.startswith("train.")]
    result = dataclasses.replace(
        _combined(results),
        best_was_damaged=model.steps != best_steps,
        member_digests=digest_members(trial.members()),
        parts=plugins.hashes(config, scoring_slots),
        evaluation=scores,
        warnings=warnings + length_limit.notices(scores),
    )
    run.write_result(result, config=config)


def _combined(results: Sequence[TrialResult]) -> TrialResult:
    """Return an ensemble's result, still without scores, from the results of its runs. Seconds,
    parameters and skipped updates are summed. Steps and epochs are the first run's."""
    first = results[0]
    return TrialResult(
        status=Status.DONE,
        members=[result.steps for result in results],
        seconds=sum(result.seconds or 0 for result in results),
        parameters=sum(result.parameters or 0 for result in results),
        skipped_updates=sum(result.skipped_updates or 0 for result in results),
        products=sorted({name for result in results for name in result.products or ()}),
        steps=first.steps,
        best_step=first.best_step,
        epochs=first.epochs,
        tokens_per_word=first.tokens_per_word,
    )


def set_up_reusing_run(trial: Trial) -> None:
    """Create the folder of a trial that decodes with other rows' runs instead of training.

    It gets its own config and dictionary, and the first of those runs' manifest and tokenizers. If
    it already has scores, only its paths to those runs are updated.
    """
    run, config, first = trial.run, trial.config, trial.members()[0]
    paths = member_paths(trial.reuses, run)
    if run.finished_result():
        if run.reuses() != paths:
            run.write_manifest(dataclasses.replace(run.read_manifest(), reuses=paths))
        return
    holder = run if run.exists() else first
    digests = holder.read_manifest().files
    if keeps_its_dictionary(holder, config):
        dictionary = holder.dictionary()
    else:
        dictionary = make_dictionary(config)
        digests = digests | file_checksums(merge({"decode": config.decode}))
    manifest = dataclasses.replace(first.read_manifest(), reuses=paths, files=digests)
    run.create(config, manifest, first.tokenizers(), dictionary)
