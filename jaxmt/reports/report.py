"""A sweep's results as one object, report.json. The other formats are drawn from it."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxmt.config.active_settings import has_effect
from jaxmt.config.merging import Settings
from jaxmt.config.parts import ENDING
from jaxmt.config.schema import FURTHER_SCORES
from jaxmt.config.settings import DATA_PATHS, TEST_PREFIX, VOCABULARY_KEYS, listed, portable
from jaxmt.metrics import convergence
from jaxmt.metrics.applications import as_cost
from jaxmt.metrics.seeds import figure, welch
from jaxmt.metrics.translation import TOKENISED, signature_key
from jaxmt.reports import caveats, factors, findings, pairs, searches
from jaxmt.reports.breakdown import Breakdown
from jaxmt.reports.columns.by_task import columns_of
from jaxmt.reports.results import Results, RowResults
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import FREE_KEYS
from jaxmt.store.sweep_folder import Plan, Row
from jaxmt.tasks.checks import SELECTING

REPORT_VERSION = 1  # of report.json, which jaxmt writes anew and never reads
METRICS: tuple[str, ...] = ("perplexity", "bleu", "bleu_replaced", "chrf", "window_cut", "aer")
METRICS += ("word_perplexity", "unknown_share")
TESTED = ("perplexity", "bleu", "bleu_replaced")
SELECTORS = ("bleu", "perplexity", "score", *FURTHER_SCORES)
NO_SELECTION = "none"  # undoes a selection that the sweep has stored
_OF_WORDS = *VOCABULARY_KEYS, "data.units", "data.case", "data.tokenize", "data.split_hyphens"

Entry = dict[str, Any]


def check_selection(select: str | None, settings: Settings) -> None:
    if select == NO_SELECTION:
        return
    columns_of(settings).check_selection(select)
    if select is not None and select not in SELECTORS:
        raise InputError(f"select must be one of {', '.join(SELECTORS)}, not {select!r}")


def check_scored(select: str | None, settings: Settings) -> None:
    """Before training: refuses a dev score that these settings would not give."""
    check_selection(select, settings)
    scored = "chrf", settings["train.best_metric"], *listed(settings["decode.scores"])
    if select in FURTHER_SCORES and select not in scored:
        raise InputError(f"to select by {select}, add it to decode.scores")
    if select == "score" and settings["decode.metric"] == "bleu":
        raise InputError("these rows are scored by BLEU: select by bleu or perplexity")


def unfair_selection(select: str | None, rows: Sequence[Row]) -> str:
    """Say why `select` cannot choose among these rows' grid points, or return ""."""
    groups: dict[str, list[Row]] = {}
    for row in rows if select == "perplexity" else ():
        groups.setdefault(row.group, []).append(row)
    for group in groups.values():
        varied = [key for key in _OF_WORDS if len({row.config[key] for row in group}) > 1]
        if key := next(
            (x for x in varied if any(eases_prediction(x, y.config) for y in group)), ""
        ):
            return (
                f"perplexity cannot choose among values of {key}, since they change what a model "
                "must predict: an unknown word is easy. Select by another score or by none, or use "
                "data.units=unigram, which has no unknown words"
            )
    return ""


def eases_prediction(key: str, settings: Settings) -> bool:
    """Return True if another value of this setting would change what a model must predict, so that
    not even perplexities per word could be compared."""
    if key in VOCABULARY_KEYS:
        return settings["data.units"] != "unigram"
    return settings["data.units"] == "words" if key == "data.units" else key in _OF_WORDS


def build_report(
    results: Results, select: str | None, baseline: str
) -> tuple[dict[str, Any], dict[str, Breakdown]]:
    """The report, and by row name the sentences behind it. Without `select` or `baseline`, those
    that the sweep has stored hold."""
    plan = replace(results.plan, rows=[own.row for own in results.rows])
    columns, evaluation = columns_of(plan.rows[0].config), results.evaluation
    check_selection(select, plan.rows[0].config)
    if problem := unfair_selection(select, plan.rows):
        raise InputError(problem)
    select = select or results.choices.get("select")
    if unfair_selection(select, plan.rows):  # such rows were added after it was stored
        select = NO_SELECTION
    select = None if select == NO_SELECTION else select
    names = {name for row in plan.rows for name in (row.name, row.group)}
    if baseline and baseline not in names:
        known = ", ".join(row.name for row in plan.rows)
        raise InputError(f"the baseline {baseline} is not a row; there are {known}")
    chosen = results.choices.get("baseline")
    baseline = baseline or (chosen in names and chosen) or plan.baseline or plan.rows[0].group

    configs = [portable(row.config) for row in plan.rows]
    shared = {k: v for k, v in configs[0].items() if all(c.get(k) == v for c in configs)}
    entries = list(map(_entry, results.rows))
    for entry, config in zip(entries, configs, strict=True):
        entry["settings"] = {key: value for key, value in config.items() if key not in shared}
    intended = {key for row in plan.rows for key in (*row.overrides, *row.grid, *row.tuned)}
    if intended & set(SELECTING):
        intended.add("data.train")
    if columns.mixes_corpora and "data.corpus" in intended:
        intended |= set(DATA_PATHS)
    uncontrolled = _differing_keys(plan.rows, entries) - intended
    rejected = []
    if select:
        best = _best_of_each_group(entries, select)
        entries, rejected = best, [entry for entry in entries if entry not in best]

    split = "dev" if any(e["seeds"] for e in entries) else "test"
    split = "test" if any(e["test_set"] for e in entries) else split
    rows, breakdowns = {row.name: row for row in plan.rows}, {}
    done = {own.row.name: own.done for own in results.rows}
    for entry in entries:
        if breakdown := Breakdown.read(done[entry["name"]], split, evaluation):
            breakdowns[entry["name"]] = breakdown
        is_text = rows[entry["name"]].config["data.source"] == "text"
        buckets = breakdown.by_length() if breakdown and is_text and columns.compares_bleu else []
        entry["by_length"] = [x | {"bleu": figure(x["bleu"])} for x in buckets]
    paired = breakdowns if columns.compares_bleu else {}
    for entry in entries:
        entry["versus_baseline"] = _compare(entry, entries, baseline, paired)

    report: dict[str, Any] = {
        "format_version": REPORT_VERSION,
        "name": plan.name,
        "task": columns.kind,
        "evaluation": evaluation,
        "synthetic": any(entry["synthetic"] for entry in entries),
        "split": split,
        "baseline": baseline,
        "selected_by": select,
        "published_label": plan.published_label,
        "departures": _departures(plan, {entry["name"] for entry in entries}),
        "findings": [],
        "warnings": caveats.of_table(entries, results.rows, columns.compares_bleu),
        "rows": entries,
        "rejected": [{key: e[key] for key in ("name", "failures", "dev")} for e in rejected],
        "shared_settings": shared,
        "uncontrolled_settings": sorted(uncontrolled),
    }
    metric, label = columns.headline(report)
    groups = pairs.comparable(entries, split, metric, paired)
    resampled = groups and all(x.sample.resampled is not None for own in groups for x in own)
    over = ["seeds", "sentences"] if resampled else ["seeds"]
    report["compared"] = {"metric": metric, "label": label, "over": over}
    report["pairs"] = pairs.compare(groups, metric)
    report["factors"], report["pivots"] = factors.analyse(
        groups[0] if groups else [], rows, metric, uncontrolled
    )
    report["warnings"] += caveats.of_groups(
        [[x.entry["name"] for x in own] for own in groups], label
    )
    report["findings"] = findings.state(report)
    return report, breakdowns


def _differing_keys(rows: Sequence[Row], entries: Sequence[Entry]) -> set[str]:
    """Data counts as different if its content is, wherever the files were."""
    ignored = {*FREE_KEYS, *DATA_PATHS}
    if all(x.config["train.steps"] and x.config["train.schedule"] not in ENDING for x in rows):
        ignored.add("train.epochs")
    items = {item for row in rows for item in row.config.items() if item[0] not in ignored}
    items |= {(f"data.{split}", str(sha)) for e in entries for split, sha in e["sha256"].items()}
    return {key for key, count in Counter(key for key, _ in items).items() if count > 1}


def _departures(plan: Plan, names: set[str]) -> dict[str, dict[str, Any]]:
    """The published settings that the reported rows do not all have."""
    configs = [row.config for row in plan.rows if row.name in names]
    departures = {}
    for key, published in plan.published_settings.items():
        ours = list(dict.fromkeys(x[key] for x in configs if key in x and has_effect(key, x)))
        if any(value != published for value in ours):
            departures[key] = {"ours": ours, "published": published}
    return departures


def _entry(own: RowResults) -> Entry:
    """A row's figures come from its finished seeds; the others are listed, never averaged in."""
    row, done = own.row, {seed.seed: seed.result for seed in own.seeds if seed.result}
    failures = {seed.seed: seed.failure for seed in own.seeds if seed.failure}
    pending = [x.seed for x in own.seeds if x.seed not in done and x.seed not in failures]
    results, search = list(done.values()), searches.describe(own)
    first = results[0] if results else {}
    scored = {split: first[split] for split in ("dev", "test") if first.get(split)}
    manifests = [seed.manifest for seed in own.done]
    named = [split for split in first if split.startswith(TEST_PREFIX)]
    data = {split: first[split]["data"] for split in (*scored, *named)}
    signatures = _signatures(results, "test" if "test" in scored else "dev")
    if manifests:
        data["train"] = manifests[0]["data"]["train"]

    hashes = {item for record in manifests + results for item in record.get("parts", {}).items()}
    logs = [seed.metrics for seed in own.done]
    logged = [line for log in logs for line in log]
    speeds = [x["target_tokens_per_second"] for x in logged if "target_tokens_per_second" in x]

    verdicts = [convergence.judge(x.metrics, row.config, (x.result or {})["dev"]) for x in own.done]
    judged = convergence.of_seeds(verdicts)

    def mean(key: str) -> float | None:
        values = [result[key] for result in results if result.get(key) is not None]
        return statistics.fmean(values) if values else None

    return {
        "name": row.name,
        "group": row.group,
        "reuses": row.reuses,
        "grid": portable(row.grid),
        "seeds": list(done),
        "failed": [seed for seed in failures if seed not in done],
        "pending": pending,
        "failures": [{"seed": seed, **failure} for seed, failure in failures.items()],
        "best_was_damaged": [seed for seed in done if done[seed].get("best_was_damaged")],
        "skipped_updates": [result.get("skipped_updates", 0) for result in results],
        "products": sorted({name for result in results for name in result.get("products", ())}),
        "epochs": mean("epochs"),
        "seconds": mean("seconds"),
        "tokens_per_second": statistics.median(speeds) if speeds else None,
        "tokens_per_word": mean("tokens_per_word"),
        "sentences_per_second": mean("sentences_per_second"),
        "parameters": first.get("parameters"),
        **{key: first[key] for key in ["trained_parameters"] if key in first},
        **_figures(row, results, "test"),
        "dev": _figures(row, results, "dev"),
        "by_frequency": _by_frequency(results, "test" if "test" in scored else "dev"),
        "test_set": data["test"]["name"] if "test" in data else None,
        "test_lines": data["test"]["lines"] if "test" in data else None,
        "synthetic": any(facts["synthetic"] for facts in data.values()),
        "sha256": {split: facts["sha256"] for split, facts in data.items()},
        "signature": signatures[0] if len(signatures) == 1 else None,
        "signatures": signatures,
        **_further_signatures(scored.get("test", scored.get("dev", {}))),
        "tests": {x.removeprefix(TEST_PREFIX): _further_test(row, results, x) for x in named},
        "warnings": caveats.of_row(own, judged) + searches.notices(search),
        "convergence": judged,
        "search": search,
        "standing": None,
        "compared_in": None,
        "decode": first.get("decode"),
        "alignments": [result.get("alignment") for result in results],
        "link_alignments": [result.get("link_alignment") for result in results],
        "devices": sorted({manifest["devices"] for manifest in manifests}),
        "published": row.published,
        "plugins": [list(x) for x in sorted(hashes)],
        **columns_of(row.config).facts(row, results, logs),
    }


def _figures(row: Row, results: Sequence[dict[str, Any]], split: str) -> dict[str, Any]:
    figures = columns_of(row.config).figures(row, results, split)
    for metric in dict.fromkeys([*METRICS, *FURTHER_SCORES]):
        values = [r[split][metric] for r in results if r[split].get(metric) is not None]
        if values or metric in METRICS:
            figures[metric] = figure(values)
    return figures


def _further_test(row: Row, results: Sequence[dict[str, Any]], split: str) -> dict[str, Any]:
    facts = {key: results[0][split]["data"][key] for key in ("name", "lines")}
    return facts | _figures(row, results, split) | {"signatures": _signatures(results, split)}


def _further_signatures(scores: dict[str, Any]) -> dict[str, str]:
    return {key: scores[key] for key in map(signature_key, FURTHER_SCORES) if key in scores}


def _signatures(results: Sequence[dict[str, Any]], split: str) -> list[str]:
    """Return the distinct signatures of the seeds' BLEU."""
    return list(dict.fromkeys(x[split]["signature"] for x in results if "signature" in x[split]))


def _by_frequency(results: Sequence[dict[str, Any]], split: str) -> list[dict[str, Any]]:
    seeds = filter(None, (result[split].get("by_frequency") for result in results))
    return [
        each[0] | {key: figure([bucket[key] for bucket in each]) for key in ("recall", "f1")}
        for each in zip(*seeds, strict=True)
    ]


def _comparable(figures: dict[str, Any], metric: str) -> dict[str, Any]:
    """Finer pieces have a lower perplexity per token, so rows are compared per word."""
    per_word = metric == "perplexity" and figures["word_perplexity"]["values"]
    return figures["word_perplexity" if per_word else metric]


def _best_of_each_group(entries: Sequence[Entry], metric: str) -> list[Entry]:
    """By the dev mean alone. A setting that lacks seeds ranks after those that lack fewer."""

    def rank(entry: Entry) -> tuple:
        if metric == "score" and metric not in entry["dev"]:
            raise InputError(f"{entry['name']} is scored by BLEU: select by bleu or perplexity")
        mean = _comparable(entry["dev"], metric)["mean"] if metric in entry["dev"] else None
        if mean is None and entry["seeds"]:
            hint = f": add {metric} to decode.scores" if metric in FURTHER_SCORES else ""
            hint += "; --select=none shows every grid point"
            raise InputError(f"{entry['name']} has no dev scores to select by{hint}")
        lacking = len(entry["failed"]) + len(entry["pending"])
        return mean is None, lacking, (mean or 0) * as_cost(metric, entry.get("metric", ""), entry)

    groups = dict.fromkeys(entry["group"] for entry in entries)
    return [min((e for e in entries if e["group"] == group), key=rank) for group in groups]


def _compare(
    entry: Entry, entries: Sequence[Entry], baseline: str, breakdowns: dict[str, Breakdown]
) -> dict[str, Any] | None:
    """Where a grid has made several baseline rows, the one nearest this row's grid point.
    Scores on different test sets, or of different tokens, are not compared."""
    candidates = [other for other in entries if baseline in (other["name"], other["group"])]
    if not candidates or entry in candidates:
        return None
    other = min(candidates, key=lambda other: len(other["grid"].items() ^ entry["grid"].items()))
    if other["sha256"].get("test") != entry["sha256"].get("test"):
        return None
    if TOKENISED in (*entry["signatures"], *other["signatures"]) and any(
        entry["settings"].get(key) != other["settings"].get(key) for key in pairs.TOKENISING
    ):
        return None
    tested = (*TESTED, "score") if "score" in entry and "score" in other else TESTED
    tests = {m: welch(*(_comparable(x, m)["values"] for x in (entry, other))) for m in tested}
    tests["token_perplexity"] = welch(entry["perplexity"]["values"], other["perplexity"]["values"])
    ours, theirs = (breakdowns.get(each["name"]) for each in (entry, other))
    paired = ours.bootstrap(theirs) if ours and theirs and ours.is_comparable(theirs) else None
    return {"row": other["name"], **tests, "bootstrap": paired}
