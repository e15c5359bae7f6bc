"""The sentences with which a report opens: what its statistics show, in plain words."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jaxmt.metrics.significance import LEVEL, MAX_SEEDS, NARROW, POWER, Estimate, Verdict
from jaxmt.metrics.tables import interval, p_value
from jaxmt.reports.table import Factor, Pair, Pivot, Standing, Table, TableRow, distinct

MOST_NAMED = 6  # rows or values in one sentence
MOST_EFFECTS = 3  # that get a finding of their own. The page's table of settings has the others.
ONE_SEED = (
    "With one seed a row, this table cannot rank close rows: another seed, or another processor, "
    "may put them in another order. Run --seeds=1,2,3 to test them."
)
WHY_POOLING_DECIDES = (
    "An average of several rows is less noisy than one row, so it can decide what one pair cannot."
)


class _Finding(NamedTuple):
    """A sentence or two, with the size of the difference that they are about."""

    size: float
    text: str


def state_findings(table: Table) -> list[str]:
    """Return the findings, which begin with anything that may make them misleading.

    Then come the differences that were found, largest first, the leader if it is no clear winner,
    the settings for which none was found, and the limits of the table.
    """
    if not table.pairs:
        return []
    margins = [_margin(table, leader) for leader in table.leaders]
    factors = sorted(table.factors, key=lambda factor: -abs(factor.difference))
    # A setting that only the leader and the next row differ in would repeat the leader's margin.
    stated = [set(margin.rows) for margin in margins]
    factors = [factor for factor in factors if set(factor.rows) not in stated]

    effects = _setting_effects(table, factors)
    found = effects[:MOST_EFFECTS] + _gains_over_baseline(table, stated, factors[:MOST_EFFECTS])
    without_winner = []
    for leader, margin in zip(table.leaders, margins, strict=True):
        text = _describe_leader(table, leader, margin)
        if leader.standing is Standing.BEST:
            found.append(_Finding(abs(margin.difference), text))
        else:
            without_winner.append(text)
    lines = _cautions(table) + [finding.text for finding in sorted(found, reverse=True)]
    if smaller := len(effects[MOST_EFFECTS:]):
        lines.append(f"Smaller effects of settings, which the page lists: {smaller}.")
    return lines + without_winner + _settings_without_effect(table, factors) + _limits(table)


# Words and numbers.


def short_name(key: str) -> str:
    """Return a factor's key as words, such as "learning rate" for train.learning_rate."""
    return " and ".join(part.rpartition(".")[2].replace("_", " ") for part in key.split(" + "))


def _setting_name(key: str) -> str:
    """Return a factor's key as words that need no context, such as "attention score"."""
    paths = (part.split(".", 1)[-1].removeprefix("transformer.") for part in key.split(" + "))
    return " and ".join(path.replace(".", " ").replace("_", " ") for path in paths)


def number_style(table: Table) -> str:
    """Return a format with enough decimals for the size of the compared score."""
    means = [table.compared_scores(row).mean for row in table.rows]
    largest = max((abs(mean) for mean in means if mean is not None), default=0)
    return ".1f" if largest >= 10 else ".2f" if largest >= 1 else ".3f"


def in_words(names: Sequence[str], things: str = "rows") -> str:
    """Join names as a sentence would ("a, b and c"), and shorten a long list of these `things`."""
    separator = "; " if any("," in name for name in names) else ", "
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more {things}"]
    return " and ".join(filter(None, [separator.join(names[:-1]), names[-1]]))


def _levels(factor: Factor) -> str:
    """Return the values of a setting that were compared, as words."""
    return in_words([str(level) for level in factor.levels], "values")


def _amount(table: Table, difference: float) -> str:
    """Return the size of a difference with its unit, such as "1.2 BLEU" or "0.4 in accuracy"."""
    style, label = number_style(table), table.compared.label
    size = format(abs(difference), style)
    if difference and not float(size):
        size = f"less than {size[:-1]}1"
    is_acronym = label[1:] != label[1:].lower()
    return f"{size} {label}" if is_acronym else f"{size} in {label.lower()}"


def _lead(table: Table, estimate: Estimate, other: object) -> str:
    """Say how far the first side of a difference is ahead of the `other`, or behind it, as in
    "1.2 BLEU ahead of dot (95% interval +0.4 to +2.0)"."""
    lead = table.direction * estimate.difference
    relation = f"{_amount(table, lead)} {'ahead of' if lead > 0 else 'behind'}"
    text = f"{relation if lead else 'level with'} {other}"
    if estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return text
    sign = -table.direction if lead < 0 else table.direction
    low, high = sorted([sign * estimate.low, sign * estimate.high])
    return f"{text} (95% interval {interval(low, high, number_style(table))})"


def _needed(table: Table, estimate: Estimate) -> str:
    """Return what would decide an undecided difference, such as "about 7 seeds per row"."""
    if estimate.seeds_needed:
        return f"about {estimate.seeds_needed} seeds per row"
    if "sentences" in table.compared.over:
        return "a larger test set"
    return f"over {MAX_SEEDS} seeds per row"


def verdict_in_words(table: Table, estimate: Estimate) -> str:
    """Return a difference's verdict for a cell of a table, with what would decide it."""
    if estimate.verdict is Verdict.UNDECIDED:
        return f"undecided; needs {_needed(table, estimate)}"
    return estimate.verdict.value


def _unfairness(table: Table, ahead: Collection[str], behind: Collection[str]) -> str:
    """Return a clause on any handicap that the rows `behind` have and those `ahead` do not."""

    def handicaps(names: Collection[str]) -> list[str]:
        return distinct(row.handicap for row in table.rows if row.name in names)

    causes = [cause for cause in handicaps(behind) if cause not in handicaps(ahead)]
    return f", but the comparison is unfair: {' and '.join(causes)}" if causes else ""


def _unfairness_of_pair(table: Table, pair: Pair) -> str:
    """Return `_unfairness` for the row of this pair that is behind."""
    first, second = pair.rows if table.direction * pair.difference > 0 else pair.rows[::-1]
    return _unfairness(table, [first], [second])


# The leader and the baseline.


def _margin(table: Table, leader: TableRow) -> Pair:
    """Return the leader minus the next best row. A grid point that was not chosen on dev data is
    the next best only if there is no other row."""
    others = [x for x in table.rows if x.compared_in == leader.compared_in and x is not leader]
    rivals = [row for row in others if row.chosen_on_dev is not False] or others
    rival = max(rivals, key=lambda row: table.direction * (table.compared_scores(row).mean or 0))
    pair = table.pair(leader.name, rival.name)
    assert pair
    return pair


def _describe_leader(table: Table, leader: TableRow, margin: Pair) -> str:
    """Give the leader's score and margin, and say whether that makes it a winner."""
    group = [row for row in table.rows if row.compared_in == leader.compared_in]
    mean = format(table.compared_scores(leader).mean, number_style(table))
    score, rival = f"{table.split} {table.compared.label}", margin.rows[1]
    opening = f"{leader.name} has the best {score}, {mean}"
    if leader.chosen_on_dev:
        opening = f"{leader.name}, chosen from its grid on dev data, has a {score} of {mean}"
    if any(row.compared_in not in (None, leader.compared_in) for row in table.rows):
        opening = f"Of the {len(group)} rows that were scored like it, {opening}"
    opening += f", and is {_lead(table, margin, rival)}{_unfairness_of_pair(table, margin)}."

    if leader.standing is Standing.BEST:
        return f"{opening} Its lead {'over every row ' if len(group) > 2 else ''}is significant."
    if margin.verdict is Verdict.NOT_TESTED:
        return f"{opening} This is not tested, so no winner is named."
    if margin.verdict is Verdict.UNDECIDED:
        opening += f" Deciding between the two would take {_needed(table, margin)}."
    elif margin.verdict is Verdict.NO_EFFECT:
        opening += " Any difference between the two is too small to matter."
    contenders = [row.name for row in group if row.standing is Standing.MAY_BE_BEST]
    names = in_words(contenders) if len(contenders) <= 3 else f"any of {len(contenders)} rows"
    return f"{opening} There is no clear winner: {names} may be best."


def _gains_over_baseline(
    table: Table, stated: Sequence[set[str]], factors: Iterable[Factor]
) -> list[_Finding]:
    """Say how far each leader is ahead of the baseline, where that is significant and where neither
    the `stated` pairs of rows nor these factors say it already."""
    stated = [*stated, *({*factor.sides[0], *factor.sides[1]} for factor in factors)]
    found = []
    for leader in table.leaders:
        versus = leader.versus_baseline
        if versus and versus.verdict is Verdict.DIFFER and {leader.name, versus.row} not in stated:
            lead = _lead(table, versus, f"the baseline, {versus.row}")
            text = f"{leader.name} is {lead}{_unfairness(table, [leader.name], [versus.row])}."
            found.append(_Finding(abs(versus.difference), text))
    return found


# The settings.


def _setting_effects(table: Table, factors: Sequence[Factor]) -> list[_Finding]:
    """Return the settings and the interactions that make a difference, largest first."""
    found, is_explained = [], False
    for factor in factors:
        if factor.verdict is Verdict.DIFFER:
            text = _describe_factor(table, factor)
            if not is_explained and _decides_more_than_its_pairs(table, factor):
                text, is_explained = f"{text} {WHY_POOLING_DECIDES}", True
            found.append(_Finding(abs(factor.difference), text))
    for pivot in table.pivots:
        if pivot.verdict is Verdict.DIFFER:
            found.append(_Finding(abs(pivot.difference), describe_pivot(table, pivot)))
    return sorted(found, reverse=True)


def _describe_factor(table: Table, factor: Factor) -> str:
    """Say how far a setting's better value is ahead of its worse, and what else was compared."""
    subject = _setting_name(factor.key).capitalize()
    if len(factor.levels) > 2:
        subject += f" ({_levels(factor)})"
    if factor.crossed_with:
        others = in_words([_setting_name(key) for key in factor.crossed_with], "settings")
        subject += f", averaged over the {others}"
    lead = _lead(table, factor, factor.worst)
    return f"{subject}: {factor.best} is {lead}{_unfairness(table, *factor.sides)}."


def _decides_more_than_its_pairs(table: Table, factor: Factor) -> bool:
    """Return True if some row with the better value is not shown to differ from one with the worse
    value, although the two values differ on average."""
    better, worse = map(set, factor.sides)
    return any(
        pair.verdict is not Verdict.DIFFER
        for pair in table.pairs
        if better.intersection(pair.rows) and worse.intersection(pair.rows)
    )


def describe_pivot(table: Table, pivot: Pivot) -> str:
    """Say whether one setting's effect depends on another, where it changes the most."""
    (first, second), style = map(_setting_name, pivot.keys), number_style(table)
    (one, other), (here, there) = pivot.corners
    change = (
        f"{one} minus {other} is {_amount(table, pivot.difference)} higher with {here} than with "
        f"{there}"
    )
    if pivot.low is not None:
        change += f" (95% interval {interval(pivot.low, pivot.high, style)})"
    verb = {Verdict.DIFFER: "depends", Verdict.NO_EFFECT: "hardly depends"}.get(pivot.verdict)
    if verb:
        return f"The effect of the {first} {verb} on the {second}: {change}."
    return f"Whether the {first} and the {second} interact is {pivot.verdict}: {change}."


def _settings_without_effect(table: Table, factors: Sequence[Factor]) -> list[str]:
    """Return a sentence on the settings that are undecided, and one on those with no effect."""

    def undecided(factor: Factor) -> str:
        gap = f"{factor.best} leads {factor.worst} by {_amount(table, factor.difference)}"
        if len(factor.levels) > 2:
            gap = f"{_levels(factor)} span {_amount(table, max(factor.means) - min(factor.means))}"
        return f"{gap}{_unfairness(table, *factor.sides) or f'; needs {_needed(table, factor)}'}"

    def no_effect(factor: Factor) -> str:
        bound = max(abs(factor.low or 0), abs(factor.high or 0))
        return f"{_levels(factor)} differ by {_amount(table, bound)} at most"

    lines = []
    for verdict, describe in (Verdict.UNDECIDED, undecided), (Verdict.NO_EFFECT, no_effect):
        parts = [f"{_setting_name(x.key)} ({describe(x)})" for x in factors if x.verdict is verdict]
        if len(parts) > MOST_NAMED:
            parts[MOST_NAMED - 1 :] = [f"and {len(parts) - MOST_NAMED + 1} more on the page"]
        if parts:
            lines.append(f"{verdict.capitalize()}: {', '.join(parts)}.")
    return lines


# Reasons for doubt.


def _cautions(table: Table) -> list[str]:
    """Return what must be known before any finding: lost seeds, and unintended differences."""
    lines = []
    if survivors := [row for row in table.finished_rows if row.failed]:
        counts = [
            f"{row.name} ({len(row.failed)} of {len(row.seeds + row.failed + row.pending)})"
            for row in survivors
        ]
        kinds = distinct(
            x.status for row in survivors for x in row.failures if x.seed in row.failed
        )
        happened = " or ".join(kinds).replace("excluded", "were excluded")
        lines.append(
            f"Seeds {happened} in {in_words(counts)}. Only the remaining seeds are scored, which "
            f"may flatter {'these rows' if len(survivors) > 1 else 'this row'}."
        )
    if keys := table.uncontrolled_settings:
        settings = in_words(keys, "settings")
        lines.append(f"The rows also differ in {settings}, which may explain what follows.")
    return lines


def _limits(table: Table) -> list[str]:
    """Return a sentence for each reason to doubt the ranking, such as too few seeds."""
    rows, lines = [row for row in table.finished_rows if not row.outside], []
    seeded = [row for row in rows if row.depends_on_seed]
    if seeded and all(len(row.seeds) == 1 for row in seeded):
        lines.append(ONE_SEED)
    elif single := [row.name for row in seeded if len(row.seeds) == 1 and not row.failed]:
        lines.append(f"With one seed, {in_words(single)} is assumed to vary as the other rows do.")
    elif not seeded and "sentences" not in table.compared.over:
        lines.append("No seed changes these scores, and a test needs a score for each sentence.")
    if not_learning := [row.name for row in rows if row.convergence["did_not_learn"]]:
        lines.append(f"At least one seed of {in_words(not_learning)} did not learn.")
    verdicts = [row.convergence for row in rows if not row.convergence["did_not_learn"]]
    if count := sum(verdict["converged"] is False for verdict in verdicts):
        subject = "No row has" if count == len(rows) else f"{count} of the rows have not"
        lines.append(f"{subject} converged, so the table may rank how fast they learn.")
    if lost := [row.name for row in table.rows if row.failed and not row.seeds]:
        lines.append(f"No seed of {in_words(lost)} has finished, and some have failed or diverged.")
    if pending := sum(len(row.pending) for row in table.rows):
        lines.append(f"Trials that are pending are left out: {pending}.")
    return lines


# For the page.


def describe_pairs(table: Table, names: Collection[str]) -> dict[tuple[str, str], str]:
    """Return a sentence on each pair of these rows, by the two names in each order."""
    pairs = (pair for pair in table.pairs if all(name in names for name in pair.rows))
    return {
        (first, second): _describe_pair(table, pair.starting_with(first))
        for pair in pairs
        for first, second in itertools.permutations(pair.rows)
    }


def _describe_pair(table: Table, pair: Pair) -> str:
    """Say how far a pair's first row is ahead of its second, and give the verdict."""
    first, second = pair.rows
    opening = f"{first} is {_lead(table, pair, second)}{_unfairness_of_pair(table, pair)}."
    if pair.verdict is Verdict.NOT_TESTED:
        return f"{opening} This is not tested, since nothing shows how much the scores vary."
    p = f"(corrected p: {p_value(pair.p_adjusted)})"
    if pair.verdict is Verdict.DIFFER:
        return f"{opening} The difference is significant {p}."
    if pair.verdict is Verdict.NO_EFFECT:
        return f"{opening} Any difference is too small to matter {p}."
    return f"{opening} This is undecided {p}; to decide it would take {_needed(table, pair)}."


def describe_method(table: Table) -> list[str]:
    """Return a few sentences on the test behind every interval, p-value and verdict."""
    if all(pair.verdict is Verdict.NOT_TESTED for pair in table.pairs):
        return ["Nothing is tested, since nothing shows how much the scores vary."]
    sources = " and other ".join(table.compared.over)
    sentences = [
        f"Every interval and p-value comes from one t-test, which allows for other {sources}."
    ]
    if (count := table.compared.comparisons) > 1:
        sentences.append(
            f"Both are corrected for {count:,} comparisons, so that the chance of any false "
            f"finding is about {LEVEL:.0%}."
        )
    return [
        *sentences,
        "A difference is significant exactly if its interval excludes 0. Otherwise it is "
        f"undecided, unless the interval lies within {NARROW:.0%} of the scores, which counts as "
        "no effect.",
        f"What an undecided difference needs would find a true one of that size {POWER:.0%} of the "
        "time.",
    ]
