"""A sweep's report, with the views that explain its table."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmt.analysis import formats, significance
from jaxmt.analysis.breakdown import Breakdown
from jaxmt.analysis.records import records
from jaxmt.analysis.report import build_report
from jaxmt.analysis.sentences import MAX_TRACED_WORDS
from jaxmt.config.parts import PLUGIN
from jaxmt.runs.sweep_folder import SweepFolder
from jaxmt.system import files
from jaxmt.system.errors import InputError
from jaxmt.tasks.columns import Columns
from jaxmt.tasks.load import Place, task_at
from jaxmt.tasks.task import report_columns
from jaxmt.tasks.translation.traces import Trace, make_trace
from jaxmt.tasks.vocabularies import with_plugin

if TYPE_CHECKING:
    from jaxmt.analysis.plots.figures import Figure

# Past this many rows, colours repeat and figures cannot be read.
DRAWN_ROWS = 30
_METRICS = {
    "bleu": "BLEU",
    "bleu_replaced": "BLEU after replacement",
    "perplexity": "perplexity",
    "chrf": "chrF",
    "aer": "AER",
    "word_perplexity": "perplexity per word",
    "unknown_share": "share of <unk>",
}


class Report:
    """What `report` returns. `data` is report.json. A plot with nothing to show is None."""

    def __init__(
        self, folder: SweepFolder, select: str | None, baseline: str, evaluation: str, plugin: Any
    ) -> None:
        self._folder, self._plugin = folder, plugin
        self.data, self._breakdowns = build_report(folder, select, baseline, evaluation)
        self._drawn = self.data["rows"][:DRAWN_ROWS]
        self._columns = report_columns(self.data)

    def records(self) -> list[dict[str, Any]]:
        """One flat record for each row and seed, as `pandas.DataFrame` takes them."""
        return records(self._folder, self.data)

    def plot_scores(self, metric: str | None = None) -> "Figure | None":
        """Each seed as a dot: by default its BLEU, "score" or perplexity per word, by the task."""
        from jaxmt.analysis.plots.rows import seeds

        known = dict(_METRICS)
        if "score" in self._drawn[0]:
            known["score"] = Columns().headline(self.data)[1]
        metric = metric or self._columns.headline(self.data)[0]
        if metric not in known:
            raise InputError(f"the metric must be one of {', '.join(known)}, not {metric!r}")
        split = self.data["split"]
        rows = {x["name"]: (x if split == "test" else x["dev"])[metric] for x in self._drawn}
        label = f"{split.title()} {known[metric]}" + (
            " (synthetic data)" if self.data["synthetic"] else ""
        )
        return seeds({name: figure["values"] for name, figure in rows.items()}, label)

    def plot_lengths(self) -> "Figure | None":
        """BLEU by source length."""
        from jaxmt.analysis.plots.rows import by_length

        return by_length(significance.shared_buckets(self._drawn))

    def plot_agreement(self) -> "Figure | None":
        """The language models' accuracy in the probe, by the distance from subject to verb."""
        from jaxmt.analysis.plots.rows import by_distance

        return by_distance({row["name"]: row.get("agreement", []) for row in self._drawn})

    def plot_curves(self, key: str = "dev_perplexity") -> "Figure | None":
        """One figure of metrics.jsonl against the step, for every seed that has begun."""
        from jaxmt.analysis.plots.curves import curves

        planned = {row.name: row for row in self._folder.plan().rows}
        rows = [planned[entry["name"]] for entry in self._drawn]
        logs = {x.name: [self._folder.run(x, seed).metrics() for seed in x.seeds] for x in rows}
        return curves(logs, key)

    def plot_cost(self) -> "Figure | None":
        from jaxmt.analysis.plots.rows import bars

        minutes = {row["name"]: row["seconds"] and row["seconds"] / 60 for row in self._drawn}
        return bars(minutes, "Minutes per trial")

    def plot_attention(self, sentence: int | None = None) -> "Figure | None":
        from jaxmt.analysis.plots.sentences import attention

        return attention(self.traces(sentence))

    def traces(self, sentence: int | None = None) -> dict[str, Trace]:
        """One test sentence, forced through its reference by each row's first finished seed. The
        runs stored one; another, given by its line from 1, loads each model."""
        return self._example(sentence)[1]

    def differences(self, row: str, other: str, *, count: int = 10) -> list[dict[str, Any]]:
        """The sentences whose BLEU differs most between two rows."""
        if count < 1:
            raise InputError(f"the count must be at least 1, not {count}")
        for name in row, other:
            if name not in self._breakdowns:
                known = ", ".join(self._breakdowns) or "none"
                raise InputError(f"{name} is not a row with scored sentences; there are {known}")
        if not self._breakdowns[row].is_comparable(self._breakdowns[other]):
            raise InputError(f"{row} and {other} were scored on different sentences")
        return self._breakdowns[row].most_different(self._breakdowns[other], count)

    def write(self, *, sentence: int | None = None) -> Path:
        """Writes every format and figure, and returns the folder that has them."""
        example = self._example(sentence) if sentence is not None else None
        folder = report_folder(self._folder, self.data["evaluation"])
        files.write_json(folder / "report.json", self.data)
        for suffix, text in ("md", formats.markdown), ("csv", formats.csv), ("tex", formats.latex):
            files.write_text(folder / f"report.{suffix}", text(self.data))
        self._write_page(folder, example or self._example(None))
        return folder

    def _write_page(self, folder: Path, example: tuple[int, dict[str, Trace]]) -> None:
        from jaxmt.analysis.pages.report_page import report_page
        from jaxmt.analysis.plots.figures import PAPER_FORMATS, save_for_paper
        from jaxmt.analysis.plots.sentences import attention

        figures = {
            "scores": self.plot_scores(),
            "lengths": self.plot_lengths(),
            "agreement": self.plot_agreement(),
            "dev_perplexity": self.plot_curves("dev_perplexity"),
            "loss": self.plot_curves("loss"),
            "cost": self.plot_cost(),
            "attention": attention(example[1]),
        }
        compared = [x for x in self._drawn if (x["versus_baseline"] or {}).get("bootstrap")]
        pairs = [(row["name"], row["versus_baseline"]["row"]) for row in compared]
        differences = [(pair, self.differences(*pair, count=5)) for pair in pairs]
        page = report_page(self.data, self._missing(example[1]), figures, example, differences)
        files.write_text(folder / "report.html", page)
        for name, suffix in itertools.product(figures, PAPER_FORMATS):  # some may be outdated
            (folder / "report.figures" / f"{name}.{suffix}").unlink(missing_ok=True)
        save_for_paper(figures, folder / "report.figures")

    def _example(self, line: int | None) -> tuple[int, dict[str, Trace]]:
        names = [row["name"] for row in self._drawn if row["name"] in self._breakdowns]
        if not names:
            if line is not None:
                if self._columns.stores_sentences:
                    raise InputError("no finished run has stored its sentences yet")
                raise InputError("these rows' models have no attention to draw")
            return 0, {}
        first = self._breakdowns[names[0]]
        number = first.example["line"] if line is None else line
        if not 1 <= number <= len(first.sources):
            raise InputError(f"the sentence must be from 1 to {len(first.sources)}, not {line}")
        pair = first.sources[number - 1], first.references[number - 1]
        if not pair[0].strip() or max(len(side.split()) for side in pair) > MAX_TRACED_WORDS:
            if line is None:
                return 0, {}
            raise InputError(f"sentence {line} is blank or has over {MAX_TRACED_WORDS} words")
        rows = {name: self._breakdowns[name] for name in names}
        alike = {name: row for name, row in rows.items() if row.is_comparable(first)}
        if line is None and not self._plugin:  # a user's tokenizer is needed to show its pieces
            alike = {k: x for k, x in alike.items() if PLUGIN not in x.runs[0].config().data.units}
        return number, {name: _trace(row, number, self._plugin) for name, row in alike.items()}

    def _missing(self, traces: dict[str, Trace]) -> list[str]:
        lines, rows, split = [], self.data["rows"], self.data["split"]
        buckets = significance.shared_buckets(rows)
        for row in rows:
            name = row["name"]
            if pending := row["pending"]:
                seeds = f"seed{'s' if len(pending) > 1 else ''} {', '.join(map(str, pending))}"
                lines.append(f"{name}: {seeds} not finished.")
            lines += [
                f"{name}: seed {x['seed']} {x['status']} ({x['reason']})." for x in row["failures"]
            ]
            if not self._columns.stores_sentences:
                continue
            if row["seeds"] and name not in self._breakdowns:
                lines.append(
                    f"{name}: no {split} sentences are stored, so it has no bootstrap, lengths or "
                    "examples; `jaxmt sweep evaluate` makes a report that has them."
                )
            elif not self._columns.compares_bleu:
                continue
            elif row["seeds"] and (
                row["by_length"] and not buckets[name] or row in self._drawn and name not in traces
            ):
                lines.append(f"{name}: its {split} sentences cannot be shown beside the others'.")
        baselines = [x for x in rows if self.data["baseline"] in (x["name"], x["group"])]
        if rows[1:] and not any(row["seeds"] for row in baselines):
            lines.append("The baseline has no scores to compare with; --baseline picks another.")
        if len(rows) > DRAWN_ROWS:
            lines.append(f"Figures show the first {DRAWN_ROWS} rows; --select narrows a grid.")
        return lines


def _trace(row: Breakdown, line: int, plugin: Any) -> Trace:
    run, pair = row.runs[0], (row.sources[line - 1], row.references[line - 1])
    steps = [row.example[key] for key in ("log_probs", "attention", "centres")]
    task = task_at(run.path, plugin)
    if line != row.example["line"]:
        loaded = task.restore([run], "best")
        forced = next(loaded.engine.force_decode(loaded.weights, pair[:1], pair[1:], 1))
        steps = [forced.log_probs, forced.attention, forced.centres]
    trace = make_trace(task.config, with_plugin(task.config, run.tokenizers()), pair, *steps)
    return dataclasses.replace(trace, alignment=row.alignment)


def report_folder(folder: SweepFolder, evaluation: str) -> Path:
    return folder.path / f"report-{evaluation}" if evaluation else folder.path


def report(
    workdir: str | os.PathLike[str],
    *,
    select: str | None = None,
    baseline: str = "",
    evaluation: str = "",
    plugin: Place | Sequence[Place] | None = None,
) -> Report:
    """Reads a sweep, finished or not. The options are those of `jaxmt sweep report`."""
    return Report(SweepFolder(workdir), select, baseline, evaluation, plugin)


def write_report(folder: SweepFolder, **options: Any) -> dict[str, Any]:
    made = report(folder.path, **options)
    made.write()
    return made.data
