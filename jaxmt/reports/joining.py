"""Several sweeps' results as one table, in which nothing is mixed and nothing is lost.

Rows of different sweeps pool their seeds if they are the same experiment, which their provenance
decides, and if no seed has ended differently in them. Every other row stays a row of its own, under
a name that no other has, unless the user asks for it to replace the earlier row of its name.
"""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from jaxmt.reports.checked_rows import FinishedSeed, Results, RowResults, Seed, conflicts
from jaxmt.reports.table import BUILT_IN_METRICS, FailureKind
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, NoticeKind, unique
from jaxmt.store.provenance import Conflict, Kind, Provenance, describe_changes, name_conflicts
from jaxmt.store.sweep_folder import Plan
from jaxmt.tasks.task import check_one_table

log = logging.getLogger(__name__)


class Source(NamedTuple):
    """One of the sweeps or files to join."""

    label: str  # It goes before the name of any of its rows that another row already has.
    results: Results


class _Entry(NamedTuple):
    """One row of one of the sweeps or files that are being joined."""

    source: int  # the source's place among those joined
    results: RowResults
    name_in_config: str

    @property
    def is_from_folder(self) -> bool:
        """True if the row comes from a sweep's folder, rather than from a file of results."""
        return any(seed.run for seed in self.results.seeds)


@dataclasses.dataclass(eq=False)
class _Pool:
    """The rows, at most one of each source, that become one row of the joined table."""

    entries: list[_Entry]
    reuses: list["_Pool"]  # the pools whose runs its rows decode with
    # If a pool with its name existed before it, this is that pool and why the two stay apart.
    kept_from: tuple["_Pool", str] | None = None

    @property
    def naming_entry(self) -> _Entry:
        """The row whose name the pool takes. A folder's name is newer than a stored file's."""
        return max(self.entries, key=lambda entry: entry.is_from_folder)


def join(sources: Sequence[Source]) -> Results:
    """Return the sources' rows as the results of one sweep."""
    every = [source.results for source in sources]
    check_one_table([row.row.config for results in every for row in results.rows])
    if len({results.evaluation for results in every}) > 1:
        raise InputError("these results are of different evaluations; give one --evaluation")
    pools = _pools(every)
    names = _distinct_names(pools, [source.label for source in sources])
    rows = [_pooled_row(pool, names) for pool in pools]

    def current_name(source: int, name: str) -> str:
        """Return what a source's row or group is called in the joined table."""
        for pool, row in zip(pools, rows, strict=True):
            for before in (entry.results.row for entry in pool.entries if entry.source == source):
                for old, new in zip(before.aliases, row.row.aliases, strict=False):
                    if name == old:
                        return new
        return name

    plans = [results.plan for results in every]
    baselines = (current_name(n, plan.baseline) for n, plan in enumerate(plans) if plan.baseline)
    plan = _joined_plan(plans, next(baselines, ""))
    # The rows take the config's order, however they were shared out among the sweeps.
    places = {group: place for place, group in enumerate(plan.defined)}
    rows.sort(key=lambda x: (x.is_outside, places.get(x.row.part_of or x.row.group, len(places))))
    # A layout picks rows, so that of one source would hide the others'.
    chosen = every[0].choices
    baseline = chosen.baseline and current_name(0, chosen.baseline)
    choices = msgspec.structs.replace(chosen, baseline=baseline, layout=None)
    return Results(plan, rows, every[0].evaluation, choices)


def without_replaced_rows(sources: Sequence[Source]) -> list[Source]:
    """Return the sources without each row that a later source has retrained, and without the rows
    that decode with such a row's runs. Log what is replaced, and why any other row is not."""
    kept: list[Source] = []
    for source in sources:
        for place, earlier in enumerate(kept):
            replaced = _retrained_names(earlier, source)
            rows = []
            for row in earlier.results.rows:
                if replaced.isdisjoint([row.name, *row.row.reuses]):
                    rows.append(row)
                elif row.name not in replaced:
                    log.info("%s is left out, since it decodes with a replaced row.", row.name)
            kept[place] = Source(earlier.label, dataclasses.replace(earlier.results, rows=rows))
        kept.append(source)
    if all(len(a.results.rows) == len(b.results.rows) for a, b in zip(kept, sources, strict=True)):
        log.warning("No row is replaced: that takes a row of the same name with other settings.")
    return kept


def _retrained_names(earlier: Source, later: Source) -> set[str]:
    """Return the names of the rows that `later` has as another experiment than `earlier`, on the
    same data and with as many finished seeds."""
    retrained, by_name = set(), {row.name: row for row in later.results.rows}
    for old in earlier.results.rows:
        if not (new := by_name.get(old.name)) or not (changes := _differences(old, new)):
            continue
        rows = f"{old.name} of {earlier.label}"
        if any(change.kind is Kind.DATA for change in changes):
            log.warning("%s does not replace %s: it has other data.", later.label, rows)
        elif len(new.finished) < max(1, len(old.finished)):
            log.warning("%s does not replace %s: it has finished too few seeds.", later.label, rows)
        else:
            log.info("%s replaces %s: %s.", later.label, rows, describe_changes(changes))
            retrained.add(old.name)
    return retrained


def _joined_plan(plans: Sequence[Plan], baseline: str) -> Plan:
    """Return a plan that is named after all these, and cites the first paper that one cites."""
    citing = next((plan for plan in plans if plan.published_label), plans[0])
    # A later version of the config may list more of the same paper's settings.
    alike = [plan for plan in plans if plan.published_label == citing.published_label]
    return dataclasses.replace(
        citing,
        published_settings={k: x for plan in alike for k, x in plan.published_settings.items()},
        name=" + ".join(dict.fromkeys(plan.name for plan in plans)),
        baseline=baseline,
        defined=list(dict.fromkeys(group for plan in plans for group in plan.defined)),
        renamed={old: new for plan in plans for old, new in plan.renamed.items()},
    )


def _pools(sources: Sequence[Results]) -> list[_Pool]:
    """Group the rows of all the joined sweeps and files, so that each group is one experiment and
    can become one row."""
    pools: list[_Pool] = []
    for place, source in enumerate(sources):
        available, pool_of = list(pools), dict[str, _Pool]()
        # A row that decodes with other rows' runs can be placed only after those rows.
        for row in sorted(source.rows, key=lambda row: bool(row.row.reuses)):
            entry = _Entry(place, row, source.name_in_config(row.row))
            reuses = [pool_of[name] for name in row.row.reuses if name in pool_of]
            namesakes = [pool for pool in available if _has_name(pool, row.name)]
            renamed = [pool for pool in available if _has_row_under_other_name(pool, entry)]
            obstacles = {pool: _why_apart(pool, row, reuses) for pool in namesakes + renamed}
            if fitting := next((pool for pool, why in obstacles.items() if not why), None):
                available.remove(fitting)
                fitting.entries.append(entry)
            kept_from = next(iter(obstacles.items()), None)
            pool_of[row.name] = fitting or _Pool([entry], reuses, kept_from)
        pools += [pool_of[row.name] for row in source.rows if pool_of[row.name] not in pools]
    return pools


def _has_name(pool: _Pool, name: str) -> bool:
    """Return True if one of the rows that are pooled has this name in its own sweep."""
    return any(entry.results.name == name for entry in pool.entries)


def _has_row_under_other_name(pool: _Pool, new: _Entry) -> bool:
    """Return True if the pool has a row that had `new`'s name before a rename, or that shares one
    of its training runs."""
    fingerprints = {seed.training_fingerprint() for seed in new.results.seeds} - {None}
    return any(
        entry.name_in_config == new.name_in_config
        or any(seed.training_fingerprint() in fingerprints for seed in entry.results.seeds)
        for entry in pool.entries
    )


def _why_apart(pool: _Pool, new: RowResults, reuses: Sequence[_Pool]) -> str:
    """Return why the row `new` is another experiment than the rows in `pool`, or "" if their seeds
    can be pooled. `reuses` has the pools of the rows whose runs `new` decodes with."""
    for old in (entry.results for entry in pool.entries):
        if old.is_outside != new.is_outside:
            return "only one of them is an outside system"
        if new.is_outside:
            return "" if _outcome(old.seeds[0]) == _outcome(new.seeds[0]) else "their scores differ"
        if differences := _differences(old, new):
            return f"they differ in {name_conflicts(differences)}"
        outcomes = {seed.number: _outcome(seed) for seed in old.seeds}
        for seed in new.seeds:
            if len({outcomes.get(seed.number), _outcome(seed)} - {None}) > 1:
                return f"seed {seed.number} has a different result in each"
    return "" if pool.reuses == list(reuses) else "they decode with different runs"


def _differences(old: RowResults, new: RowResults) -> Sequence[Conflict]:
    """Return the settings and inputs that make two rows different experiments."""
    ours, theirs = _recorded_seeds(old), _recorded_seeds(new)
    if ours and theirs:
        return conflicts(ours, theirs)
    # Only the planned settings are known.
    return Provenance.planned(old.row.config).conflicts(Provenance.planned(new.row.config))


def _recorded_seeds(row: RowResults) -> Sequence[Seed]:
    """Return the seeds whose provenance stands for the row: the finished, or else the diverged."""
    return row.finished or [seed for seed in row.seeds if seed.provenance]


def _outcome(seed: Seed) -> str | None:
    """Return a text that is equal for two trials that ended alike: with the same scores, or with
    the same kind of failure. It is None if the trial is pending or crashed, and may yet finish."""
    if isinstance(seed, FinishedSeed):
        splits = sorted(seed.result.splits.items())
        return repr([(name, x.scores, *map(x.figure, BUILT_IN_METRICS)) for name, x in splits])
    if seed.failure and seed.failure.status is not FailureKind.FAILED:
        return seed.failure.status
    return None


def _distinct_names(pools: Sequence[_Pool], labels: Sequence[str]) -> dict[_Pool, str]:
    """Name each pool. The first to want a name gets it, and any other gets LABEL/NAME."""
    first_by_name: dict[str, _Pool] = {}
    for pool in pools:
        first_by_name.setdefault(pool.naming_entry.results.name, pool)
    names = {pool: name for name, pool in first_by_name.items()}
    for pool in pools:
        if pool not in names:
            label, name = labels[pool.naming_entry.source], pool.naming_entry.results.name
            prefixes = itertools.chain([label], (f"{label}-{n}" for n in itertools.count(2)))
            candidates = (f"{prefix}/{name}" for prefix in prefixes)
            names[pool] = next(x for x in candidates if x not in names.values())
    return names


def _pooled_row(pool: _Pool, names: Mapping[_Pool, str]) -> RowResults:
    """Return the pool as one row that has every seed of its entries once."""
    entries = [entry.results for entry in pool.entries]
    numbers = sorted({seed.number for row in entries for seed in row.seeds})
    seeds = [
        _merged([seed for row in entries for seed in row.seeds if seed.number == number])
        for number in numbers
    ]
    base = next((row for row in entries if row.finished), entries[0])
    name, named = names[pool], pool.naming_entry.results.row
    label = name.removesuffix(named.name)
    row = dataclasses.replace(
        base.row,
        name=name,
        group=label + named.group,
        part_of=named.part_of and label + named.part_of,
        seeds=numbers,
        reuses=[names[reused] for reused in pool.reuses],
    )
    finished = {seed.number for seed in seeds if isinstance(seed, FinishedSeed)}
    messages = [
        f"This row includes {other.name}, which is the same experiment under another name."
        for other in entries
        if other.name != named.name
    ]
    if pool.kept_from:
        other, reason = pool.kept_from
        apart = "This row's seeds are not pooled with those of"
        apart = "This system is kept apart from" if base.is_outside else apart
        messages.append(f"{apart} {names[other]}: {reason}.")
    notices = [notice for entry in entries for notice in entry.join_notices]
    return dataclasses.replace(
        base,
        row=row,
        seeds=seeds,
        held_back=sorted({number for entry in entries for number in entry.held_back} - finished),
        join_notices=unique([*notices, *(Notice(NoticeKind.JOINED, text) for text in messages)]),
    )


def _merged(copies: Sequence[Seed]) -> Seed:
    """Return the copy of a seed that got furthest, keeping any failure that another copy had."""
    furthest = max(copies, key=lambda seed: (_outcome(seed) is not None, seed.failure is not None))
    failure = next(filter(None, (seed.failure for seed in (furthest, *copies))), None)
    return dataclasses.replace(furthest, failure=failure)
