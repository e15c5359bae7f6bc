"""The sentences with which a report opens: what its statistics show, in plain words."""

import itertools
from collections.abc import Collection, Sequence

from jaxmt.metrics.significance import MAX_SEEDS
from jaxmt.metrics.tables import interval
from jaxmt.reports.significance import is_significant
from jaxmt.reports.table import Effect, Factor, Pair, Pivot, Standing, Table, TableRow

MOST_NAMED = 6  # rows in one sentence
# An interval that is wider than this share of the scores says too little to speak of no effect.
NARROW = 0.1
ONE_SEED = (
    "With one seed a row, this table cannot rank close rows: another seed, or another processor, "
    "may put them in another order. Run --seeds=1,2,3 to test them."
)


def state_findings(table: Table) -> list[str]:
    """Return the findings: the settings' effects, the best row, and what limits these claims."""
    if not table.pairs:
        return []
    lines = []
    if keys := table.uncontrolled_settings:
        lines.append(f"The rows also differ in {in_words(keys)}, which may explain what follows.")
    lines += [_describe_factor(table, factor) for factor in table.factors if factor.p is not None]
    lines += [_describe_pivot(pivot) for pivot in table.pivots if is_significant(pivot.p_adjusted)]
    lines += [_describe_best(table, row) for row in table.rows if row.standing is Standing.BEST]
    return lines + _limits(table)


def _limits(table: Table) -> list[str]:
    """Return a sentence for each reason to doubt the ranking, such as too few seeds."""
    rows, lines = table.finished_rows, []
    if not any(row.depends_on_seed for row in rows):
        lines.append("These models take no updates, so seeds do not vary and nothing is tested.")
    elif single := [row.name for row in rows if len(row.seeds) == 1]:
        untested = f"With one seed, {in_words(single)} cannot be ranked against close rows."
        lines.append(ONE_SEED if len(single) == len(rows) else untested)
    if not_learning := [row.name for row in rows if row.convergence["did_not_learn"]]:
        lines.append(f"At least one seed of {in_words(not_learning)} did not learn.")
    verdicts = [row.convergence for row in rows if not row.convergence["did_not_learn"]]
    if count := sum(verdict["converged"] is False for verdict in verdicts):
        subject = "No row has" if count == len(rows) else f"{count} of the rows have not"
        lines.append(f"{subject} converged, so the table may rank how fast they learn.")
    if missing := sum(len(row.pending) + len(row.failed) for row in table.rows):
        lines.append(f"Trials that are pending or have failed are left out: {missing}.")
    return lines


def short_name(key: str) -> str:
    """Return a factor's key as words, such as "learning rate" for train.learning_rate."""
    return " and ".join(part.rpartition(".")[2].replace("_", " ") for part in key.split(" + "))


def number_style(table: Table) -> str:
    """Return a format with enough decimals for the size of the compared score."""
    means = [table.compared_scores(row).mean for row in table.rows]
    largest = max((abs(mean) for mean in means if mean is not None), default=0)
    return ".1f" if largest >= 10 else ".2f" if largest >= 1 else ".3f"


def in_words(names: Sequence[str]) -> str:
    """Join names as a sentence would ("a, b and c"), and shorten a long list."""
    if len(names) > MOST_NAMED:
        return f"{'; '.join(names[: MOST_NAMED - 1])} and {len(names) - MOST_NAMED + 1} more rows"
    separator = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, [separator.join(names[:-1]), names[-1]]))


def _proviso(effect: Effect) -> str:
    """Return the clause to add to an effect that is significant only with the pooled variance."""
    if is_significant(effect.p_unpooled_adjusted):
        return ""
    return ", provided that its rows vary alike between seeds"


def _describe_factor(table: Table, factor: Factor) -> str:
    """Say whether a setting matters, has no effect to speak of, or is undecided."""
    name, style, label = short_name(factor.key), number_style(table), table.compared.label
    size = f"{factor.difference:+{style}} {label}, {factor.best} against {factor.worst}"
    if is_significant(factor.p_adjusted):
        subject = f"choice of {name}" if name.endswith("s") or " and " in name else name
        return f"The {subject} matters ({size}){_proviso(factor)}."
    # Claiming no effect takes the wider of the two intervals.
    ends = factor.low, factor.high, factor.low_unpooled, factor.high_unpooled
    low, *_, high = sorted(end for end in ends if end is not None)
    bound = max(abs(low), abs(high))
    if is_significant(factor.p) or bound > NARROW * max(map(abs, factor.means)):
        excludes_zero = " before any correction" if low * high > 0 else ""
        return (
            f"The effect of the {name} is undecided ({size}; 95% interval "
            f"{interval(low, high, style)}{excludes_zero})."
        )
    return f"No effect of the {name} was found (within ±{bound:{style}} {label})."


def _describe_pivot(pivot: Pivot) -> str:
    """Say that two settings interact."""
    first, second = map(short_name, pivot.keys)
    return f"The effect of the {first} depends on the {second}{_proviso(pivot)}."


def describe_pairs(table: Table, names: Collection[str]) -> dict[tuple[str, str], str]:
    """Return a sentence on each pair of these rows, by the two names in each order."""
    style, tested = number_style(table), sum(pair.p is not None for pair in table.pairs)
    return {
        (first, second): _describe_pair(table, pair, first, style, tested)
        for pair in table.pairs
        for first, second in itertools.permutations(pair.rows, 2)
        if first in names and second in names
    }


def _describe_pair(table: Table, pair: Pair, first: str, style: str, tested: int) -> str:
    """State the difference of the row named `first` from the pair's other row, and its test.

    `tested` is the number of pairs that the p-values were corrected for.
    """
    (second,) = {*pair.rows} - {first}
    sign = 1 if first == pair.rows[0] else -1
    opening = f"{first} minus {second}: {sign * pair.difference:+{style}} {table.compared.label}"
    if pair.p is None:
        if any(len(row.seeds) < 2 for row in table.rows if row.name in pair.rows):
            return f"{opening}. A test needs at least two seeds per row."
        return f"{opening}. The difference does not vary between seeds, so it cannot be tested."
    if pair.low is None or pair.high is None:
        return f"{opening}. They score the same at every seed."
    low, high = sorted([sign * pair.low, sign * pair.high])
    opening += f" (95% interval {interval(low, high, style)})"
    verdict = "differ" if is_significant(pair.p_adjusted) else "cannot be told apart"
    if tested == 1:
        return f"{opening}. They {verdict}."
    return (
        f"{opening}. After correcting for {tested} pairs, they {verdict}. The interval is not "
        "corrected."
    )


def seeds_needed(pair: Pair) -> str:
    """Return how many seeds per row would settle an undecided pair, such as "about 7"."""
    return f"about {pair.seeds_needed}" if pair.seeds_needed else f"over {MAX_SEEDS}"


def _describe_best(table: Table, best: TableRow) -> str:
    """Name the best row of a comparable group, and the rows that cannot be told from it."""
    group = [row for row in table.rows if row.compared_in == best.compared_in]
    mean, style = table.compared_scores(best).mean, number_style(table)
    opening = f"{best.name} has the best {table.split} {table.compared.label} ({mean:{style}})"
    others = (row for row in group if row is not best)
    if tied := [row.name for row in others if table.compared_scores(row).mean == mean]:
        opening += f", in a tie with {in_words(tied)}"
    if any(row.compared_in not in (None, best.compared_in) for row in table.rows):
        opening = f"Of the {len(group)} rows that were scored like it, {opening}"

    tested = [pair for pair in table.pairs if best.name in pair.rows and pair.p is not None]
    contenders = {row.name for row in group if row.standing is Standing.MAY_BE_BEST}
    rivals = {name: pair for pair in tested for name in pair.rows if name in contenders}
    if not rivals:
        if tested and all(is_significant(pair.p_adjusted) for pair in tested):
            return f"{opening}, and beats every row that could be tested."
        return f"{opening}."
    closest = min(rivals, key=lambda name: abs(rivals[name].difference))
    which = f"the closest pair, with {closest}" if len(rivals) > 1 else "this pair"
    return (
        f"{opening}, but cannot be told from {in_words(list(rivals))}. "
        f"{seeds_needed(rivals[closest]).capitalize()} seeds per row would be needed to settle "
        f"{which}."
    )
