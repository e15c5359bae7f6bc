"""What a report shows, in plain sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxmt.metrics.comparisons import LEVEL, MOST_SEEDS

Entry = Mapping[str, Any]

MOST_NAMED = 6
NARROW = 0.1  # of the scores' size: a wider interval says too little to speak of no effect
ONE_SEED = (
    "With one seed a row, this table cannot rank close rows: another seed, or another processor, "
    "may put them in another order. Run --seeds=1,2,3 to test them."
)


def state(report: Entry) -> list[str]:
    rows = [row for row in report["rows"] if row["seeds"]]
    if not report["pairs"]:
        return []
    keys = report["uncontrolled_settings"]
    lines = (
        [f"The rows also differ in {listed(keys)}, which may explain what follows."] if keys else []
    )
    lines += [*filter(None, (_of_factor(report, factor) for factor in report["factors"]))]
    lines += [_of_pivot(pivot) for pivot in report["pivots"] if is_significant(pivot)]
    lines += [_of_best(report, row) for row in rows if row["standing"] == "best"]
    if not any(map(is_random, rows)):
        lines.append("These models take no updates, so seeds do not vary and nothing is tested.")
    elif single := [row["name"] for row in rows if len(row["seeds"]) == 1]:
        untested = f"With one seed, {listed(single)} cannot be ranked against close rows."
        lines.append(ONE_SEED if len(single) == len(rows) else untested)
    if failed := [row["name"] for row in rows if row["convergence"]["did_not_learn"]]:
        lines.append(f"At least one seed of {listed(failed)} did not learn.")
    unsettled = [row for row in rows if row["convergence"]["converged"] is False]
    if short := [row for row in unsettled if row["name"] not in failed]:
        which = "No row has" if len(short) == len(rows) else f"{len(short)} of the rows have not"
        lines.append(f"{which} converged, so the table may rank how fast they learn.")
    if lacking := sum(len(row["pending"]) + len(row["failed"]) for row in report["rows"]):
        lines.append(f"Trials that are pending or have failed are left out: {lacking}.")
    return lines


def is_random(row: Entry) -> bool:
    """A count-based model, or a pretrained one as it is, is the same at every seed."""
    return row["epochs"] is not None or row["parameters"] is None


def is_significant(test: Entry, by: str = "p_adjusted") -> bool:
    return test[by] is not None and test[by] < LEVEL


def short_name(key: str) -> str:
    return " and ".join(x.rpartition(".")[2].replace("_", " ") for x in key.split(" + "))


def style(report: Entry) -> str:
    """Enough decimals for the compared figure."""
    metric = report["compared"]["metric"]
    means = [(x if report["split"] == "test" else x["dev"])[metric]["mean"] for x in report["rows"]]
    largest = max((abs(mean) for mean in means if mean is not None), default=0)
    return ".1f" if largest >= 10 else ".2f" if largest >= 1 else ".3f"


def _condition(test: Entry) -> str:
    """For an effect that only the pooled variance shows."""
    if is_significant(test, "p_unpooled_adjusted"):
        return ""
    return ", provided that its rows vary alike between seeds"


def _of_factor(report: Entry, factor: Entry) -> str | None:
    name, form, label = short_name(factor["key"]), style(report), report["compared"]["label"]
    if factor["p"] is None:
        return None
    if is_significant(factor):
        subject = f"choice of {name}" if name.endswith("s") or " and " in name else name
        return (
            f"The {subject} matters ({factor['difference']:+{form}} {label}, "
            f"{factor['best']} against {factor['worst']}){_condition(factor)}."
        )
    ends = [factor[end + kind] for end in ("low", "high") for kind in ("", "_unpooled")]
    low, *_, high = sorted(end for end in ends if end is not None)  # of the wider interval
    bound = max(abs(low), abs(high))
    if factor["p"] < LEVEL or bound > NARROW * max(map(abs, factor["means"])):
        return (
            f"The effect of the {name} is undecided ({factor['difference']:+{form}} {label}, "
            f"{factor['best']} against {factor['worst']}; 95% interval {low:+{form}} to "
            f"{high:+{form}}{' before any correction' if low * high > 0 else ''})."
        )
    return f"No effect of the {name} was found (within ±{bound:{form}} {label})."


def of_pair(report: Entry, pair: Entry, first: str) -> str:
    """As that row minus the other."""
    form, label, (second,) = style(report), report["compared"]["label"], {*pair["rows"]} - {first}
    sign = 1 if first == pair["rows"][0] else -1
    lead = f"{first} minus {second}: {sign * pair['difference']:+{form}} {label}"
    if pair["p"] is None:
        if any(len(x["seeds"]) < 2 for x in report["rows"] if x["name"] in pair["rows"]):
            return f"{lead}. Testing that needs two seeds a row."
        return f"{lead}. It does not vary between seeds, so they give no test."
    if pair["low"] is None:
        return f"{lead}. They score the same at every seed."
    low, high = sorted(sign * pair[end] for end in ("low", "high"))
    lead += f" (95% interval {low:+{form}} to {high:+{form}})"
    verdict = "differ" if is_significant(pair) else "cannot be told apart"
    if (count := sum(x["p"] is not None for x in report["pairs"])) == 1:
        return f"{lead}. They {verdict}."
    return f"{lead}. After correcting for {count} pairs, which the interval is not, they {verdict}."


def _of_pivot(pivot: Entry) -> str:
    first, second = map(short_name, pivot["keys"])
    return f"The effect of the {first} depends on the {second}{_condition(pivot)}."


def _of_best(report: Entry, best: Entry) -> str:
    name, (metric, label) = best["name"], (report["compared"][x] for x in ("metric", "label"))
    rows = (x for x in report["rows"] if x["compared_in"] == best["compared_in"])
    alike = {
        x["name"]: (x if report["split"] == "test" else x["dev"])[metric]["mean"] for x in rows
    }
    lead = f"{name} has the best {report['split']} {label} ({alike[name]:{style(report)}})"
    if tied := [other for other, mean in alike.items() if mean == alike[name] and other != name]:
        lead += f", in a tie with {listed(tied)}"
    if any(x["compared_in"] not in (None, best["compared_in"]) for x in report["rows"]):
        lead = f"Of the {len(alike)} rows that were scored like it, {lead}"
    own = [x for x in report["pairs"] if name in x["rows"] and x["p"] is not None]
    unsure = {row["name"] for row in report["rows"] if row["standing"] == "may be best"}
    if not (close := [pair for pair in own if unsure & set(pair["rows"])]):
        is_clear = own and all(map(is_significant, own))
        return f"{lead}, and beats every row that could be tested." if is_clear else f"{lead}."
    rivals = [other for pair in close for other in pair["rows"] if other != name]
    nearest = min(close, key=lambda pair: abs(pair["difference"]))
    needed = f"about {x}" if (x := nearest["seeds_needed"]) else f"over {MOST_SEEDS}"
    which = f"the closest pair, with {rivals[close.index(nearest)]}," if close[1:] else "that"
    return (
        f"{lead}, but cannot be told from {listed(rivals)}. Deciding {which} would take {needed} "
        "seeds a row."
    )


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        return f"{'; '.join(names[: MOST_NAMED - 1])} and {len(names) - MOST_NAMED + 1} more rows"
    between = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, [between.join(names[:-1]), names[-1]]))
