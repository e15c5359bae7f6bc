"""The sentences with which a report opens: what its statistics show, in plain words."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jaxmt.metrics.significance import LEVEL, MAX_SEEDS, NARROW, POWER, Estimate, Verdict
from jaxmt.metrics.tables import interval, p_value
from jaxmt.reports.table import Factor, Level, Pair, Pivot, Standing, Table, TableRow, distinct

MOST_NAMED = 6  # rows or values in one sentence
MOST_EFFECTS = 3  # that get a finding of their own. The page's table of settings has the others.
ONE_SEED = (
    "With one seed a row, this table cannot rank close rows: another seed, or another processor, "
    "may put them in another order. Run --seeds=1,2,3 to test them."
)
WHY_POOLING_DECIDES = (
    "Some single pairs of these rows do not differ significantly, but their average is less noisy."
)


class _Finding(NamedTuple):
    """The text of one finding, with the size of its difference, by which findings are sorted."""

    size: float
    text: str


def state_findings(table: Table) -> list[str]:
    """Return the sentences with which the report opens.

    They begin with anything that may make the rest misleading. Then come the largest difference,
    the leading row, the other differences by size, and the limits of the table.
    """
    if not (table.pairs or any(row.handicap for row in table.rows)):
        return []
    main, further = main_and_further_results(table)
    return _cautions(table) + main + further + _limits(table)


def main_and_further_results(table: Table) -> tuple[list[str], list[str]]:
    """Return the findings about the scores, in two lists.

    The first has the largest difference and the leading row. The second, which a short summary can
    do without, has the other differences and the settings that made none.
    """
    margins = [_margin(table, leader) for leader in table.leaders]
    factors = sorted(table.factors, key=lambda factor: -abs(factor.difference))
    # A setting that only the leader and the next row differ in would repeat the leader's margin.
    stated = [set(margin.rows) for margin in margins]
    factors = [factor for factor in factors if set(factor.rows) not in stated]

    effects = _setting_effects(table, factors)
    found = effects[:MOST_EFFECTS] + _gains_over_baseline(table, stated, factors[:MOST_EFFECTS])
    found.sort(reverse=True)
    main = [_describe_leader(table, *both) for both in zip(table.leaders, margins, strict=True)]
    won_by = max((abs(x.difference) for x in margins if x.verdict is Verdict.DIFFER), default=0)
    if found and found[0].size > won_by:
        main.insert(0, found.pop(0).text)
    further = [finding.text for finding in found]
    if smaller := len(effects[MOST_EFFECTS:]):
        further.append(f"Smaller effects of settings, which the page lists: {smaller}.")
    return main, further + _settings_without_effect(table, factors)


# Words and numbers.


def short_name(key: str) -> str:
    """Return the last part of a setting's key as words, such as "learning rate" for
    train.learning_rate. Keys that " + " joins are joined by "and"."""
    return " and ".join(part.rpartition(".")[2].replace("_", " ") for part in key.split(" + "))


def _setting_name(key: str) -> str:
    """Return a setting's key as words that need no context, such as "attention score" for
    model.attention.score."""
    paths = (part.split(".", 1)[-1].removeprefix("transformer.") for part in key.split(" + "))
    return " and ".join(path.replace(".", " ").replace("_", " ") for path in paths)


def number_style(table: Table) -> str:
    """Return a format specification, such as ".1f", with enough decimals for the rows' scores."""
    means = [table.compared_scores(row).mean for row in table.rows]
    largest = max((abs(mean) for mean in means if mean is not None), default=0)
    return ".1f" if largest >= 10 else ".2f" if largest >= 1 else ".3f"


def in_words(names: Sequence[str], things: str = "rows") -> str:
    """Join names as a sentence would: "a, b and c". A long list ends as in "and 5 more rows", where
    `things` is the last word."""
    separator = "; " if any("," in name for name in names) else ", "
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more {things}"]
    return " and ".join(filter(None, [separator.join(names[:-1]), names[-1]]))


def _level_name(level: Level, subject: str = "it") -> str:
    """Return a setting's value as words. True becomes "using SUBJECT", and False "not using
    SUBJECT"."""
    if isinstance(level, bool):
        return f"{'using' if level else 'not using'} {subject}"
    return str(level)


def _levels(factor: Factor) -> str:
    """Return the values of a setting that were compared, as words."""
    return in_words([_level_name(level) for level in factor.levels], "values")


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


def _needed(estimate: Estimate) -> str:
    """Return what would decide an undecided difference, such as "about 7 seeds per row"."""
    if estimate.seeds_needed:
        return f"about {estimate.seeds_needed} seeds per row"
    if estimate.limited_by == "seeds":
        return f"over {MAX_SEEDS} seeds per row"
    return f"{'more seeds and ' * (estimate.limited_by == 'both')}a larger test set"


def verdict_in_words(estimate: Estimate) -> str:
    """Return a difference's verdict for a cell of a table, with what would decide it."""
    if estimate.verdict is Verdict.UNDECIDED:
        return f"undecided; needs {_needed(estimate)}"
    return estimate.verdict.value


# The leader and the baseline.


def _margin(table: Table, leader: TableRow) -> Pair:
    """Return the leader minus the best of the rows that it was compared with. A grid point that was
    not chosen on dev data counts only if there is no other row."""
    margins = [pair.starting_with(leader.name) for pair in table.pairs if leader.name in pair.rows]
    passed_over = {row.name for row in table.rows if row.chosen_on_dev is False}
    eligible = [pair for pair in margins if pair.rows[1] not in passed_over] or margins
    direction = table.direction
    return min(eligible, key=lambda pair: direction * pair.difference)


def _describe_leader(table: Table, leader: TableRow, margin: Pair) -> str:
    """Give the leading row's score and its `margin` over the next row, and say whether that makes
    it a winner."""
    group = [row for row in table.rows if row.compared_in == leader.compared_in]
    mean = format(table.compared_scores(leader).mean, number_style(table))
    score, rival = f"{table.split} {table.compared.label}", margin.rows[1]
    if table.direction < 0 and "perplexity" not in table.compared.metric:
        mean += " (lower is better)"
    opening = f"{leader.name} has the best {score}, {mean}"
    if leader.chosen_on_dev:
        opening = f"{leader.name}, chosen from its grid on dev data, has a {score} of {mean}"
    opening += f", and is {_lead(table, margin, rival)}."
    scope = ""
    if any(row.compared_in not in (None, leader.compared_in) for row in table.rows):
        scope = f"Of the {len(group)} rows that were scored like {leader.name}, "

    if leader.standing is Standing.BEST:
        over = "over every row " if len(group) > 2 else ""
        return f"{scope}{opening} Its lead {over}is significant."
    if margin.verdict is Verdict.NOT_TESTED:
        return f"{scope}{opening} This is not tested, so no winner is named."
    contenders = [row.name for row in group if row.standing is Standing.MAY_BE_BEST]
    if margin.verdict is Verdict.UNDECIDED:
        opening += f" That is not significant; deciding it would take {_needed(margin)}."
    elif margin.verdict is Verdict.NO_EFFECT:
        opening += " Any difference between the two is too small to matter."
    if contenders == [leader.name]:
        return f"{scope}{opening} Of the rows that can be ranked, it alone may be best."
    names = in_words(contenders) if len(contenders) <= 3 else f"any of {len(contenders)} rows"
    verdict = f"{scope}there is no clear winner" if scope else "There is no clear winner"
    return f"{verdict}: {names} may be best. {opening}"


def _gains_over_baseline(
    table: Table, stated: Sequence[set[str]], factors: Iterable[Factor]
) -> list[_Finding]:
    """Return a finding on each leading row's difference from the baseline, if that is significant
    or could not be tested.

    It is left out if another finding is about the same two rows. `stated` has the names in each
    pair that the findings already compare, and `factors` the settings that they describe.
    """
    stated = [*stated, *({*factor.sides[0], *factor.sides[1]} for factor in factors)]
    found = []
    for leader in table.leaders:
        versus = leader.versus_baseline
        if not versus or {leader.name, versus.row} in stated:
            continue
        if versus.verdict in (Verdict.DIFFER, Verdict.NOT_TESTED):
            lead = _lead(table, versus, f"the baseline, {versus.row}")
            verdict = "significant" if versus.verdict is Verdict.DIFFER else "not tested"
            # Naming a row that is no clear winner would seem to call it one.
            subject = leader.name if leader.standing is Standing.BEST else "The leading row"
            text = f"{subject} is {lead}. That is {verdict}."
            found.append(_Finding(abs(versus.difference), text))
    return found


# The settings.


def _setting_effects(table: Table, factors: Sequence[Factor]) -> list[_Finding]:
    """Return a finding for each of these varied settings, and each interaction of two settings,
    whose effect is significant. The largest comes first."""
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
    lead = _lead(table, factor, _level_name(factor.worst))
    return f"{subject}: {_level_name(factor.best)} is {lead}."


def _decides_more_than_its_pairs(table: Table, factor: Factor) -> bool:
    """For a setting with a significant effect, return True if some row with its better value and
    some row with its worse value do not differ significantly as a pair."""
    better, worse = map(set, factor.sides)
    return any(
        pair.verdict is not Verdict.DIFFER
        for pair in table.pairs
        if better.intersection(pair.rows) and worse.intersection(pair.rows)
    )


def describe_pivot(table: Table, pivot: Pivot) -> str:
    """Say whether one setting's effect depends on another setting. The sentence quotes the values
    of the two for which the effect changes most."""
    (first, second), style = map(_setting_name, pivot.keys), number_style(table)
    one, other = (_level_name(level, first) for level in pivot.corners[0])
    here, there = (
        f"when {_level_name(level, second)}" if isinstance(level, bool) else f"with {level}"
        for level in pivot.corners[1]
    )
    change = f"{one} minus {other} is {_amount(table, pivot.difference)} higher {here} than {there}"
    if pivot.low is not None:
        change += f" (95% interval {interval(pivot.low, pivot.high, style)})"
    verb = {Verdict.DIFFER: "depends", Verdict.NO_EFFECT: "hardly depends"}.get(pivot.verdict)
    if verb:
        return f"The effect of the {first} {verb} on the {second}: {change}."
    return f"Whether the {first} and the {second} interact is {pivot.verdict}: {change}."


def _settings_without_effect(table: Table, factors: Sequence[Factor]) -> list[str]:
    """Return a sentence on the settings that are undecided, and one on those with no effect."""

    def undecided(factor: Factor) -> str:
        best, worst = _level_name(factor.best), _level_name(factor.worst)
        gap = f"{best} is {_amount(table, factor.difference)} ahead of {worst}"
        if len(factor.levels) > 2:
            gap = f"{_levels(factor)} span {_amount(table, max(factor.means) - min(factor.means))}"
        return f"{gap}; needs {_needed(factor)}"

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
    """Return the sentences that must be read before any finding: on seeds that failed, and on
    settings in which the rows differ unintentionally."""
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


def describe_handicaps(rows: Sequence[TableRow]) -> list[str]:
    """Return a sentence for each handicap, which names the rows that it keeps from being ranked."""
    return [
        f"This table cannot rank {in_words([row.name for row in rows if row.handicap == cause])} "
        f"against the other attention scores: {cause}."
        for cause in distinct(row.handicap for row in rows)
    ]


def _limits(table: Table) -> list[str]:
    """Return a sentence for each reason to doubt the ranking, such as too few seeds."""
    rows = [row for row in table.finished_rows if not row.outside]
    lines = describe_handicaps(rows)
    seeded = [row for row in rows if row.depends_on_seed]
    if seeded and all(len(row.seeds) == 1 for row in seeded):
        lines.append(ONE_SEED)
    elif single := [row.name for row in seeded if len(row.seeds) == 1 and not row.failed]:
        lines.append(f"With one seed, {in_words(single)} is assumed to vary as the other rows do.")
    elif not seeded and "sentences" not in table.compared.over:
        lines.append("No seed changes these scores, and a test needs a score for each sentence.")
    if noisy := [row.name for row in table.rows if row.standing is Standing.TOO_NOISY]:
        lines.append(
            f"The scores of {in_words(noisy)} vary too much to be ranked, though their means are "
            "behind a row that is not the best. More seeds would help."
        )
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
    """Return a sentence on each pair of the rows with these names, by the two names in each order.
    For a pair that a handicap kept from being tested, the sentence says so."""
    rows, sentences = [row for row in table.rows if row.name in names], {}
    for row, other in itertools.permutations(rows, 2):
        if row.handicap and not other.handicap and row.compared_in == other.compared_in:
            unfair = f"{row.name} cannot be ranked against {other.name}: {row.handicap}."
            sentences[row.name, other.name] = sentences[other.name, row.name] = unfair
    for pair in table.pairs:
        if all(name in names for name in pair.rows):
            for first, second in itertools.permutations(pair.rows):
                sentences[first, second] = _describe_pair(table, pair.starting_with(first))
    return sentences


def _describe_pair(table: Table, pair: Pair) -> str:
    """Say how far a pair's first row is ahead of its second, and give the verdict."""
    first, second = pair.rows
    opening = f"{first} is {_lead(table, pair, second)}."
    if pair.verdict is Verdict.NOT_TESTED:
        return f"{opening} This is not tested, since nothing shows how much the scores vary."
    p = f"(corrected p: {p_value(pair.p_adjusted)})"
    if pair.verdict is Verdict.DIFFER:
        return f"{opening} The difference is significant {p}."
    if pair.verdict is Verdict.NO_EFFECT:
        return f"{opening} Any difference is too small to matter {p}."
    return f"{opening} This is undecided {p}; to decide it would take {_needed(pair)}."


def describe_method(table: Table) -> list[str]:
    """Return a few sentences on the test behind every interval, p-value and verdict."""
    if not table.pairs and any(row.handicap for row in table.rows):
        return ["Nothing is tested, since no two rows can be compared fairly."]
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
        f"undecided, unless the interval lies within {NARROW:.0%} of the scores (for a percentage "
        "above 50, of what they lack of 100), which counts as no effect.",
        "The seeds that an undecided difference needs are an estimate. That many would show no "
        f"effect, or would have an {POWER:.0%} chance of finding a true difference of that size.",
    ]
