"""A sweep's report, with the views that explain its table."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmt.config.parts import PLUGIN
from jaxmt.inspection.sentences import MAX_TRACED_WORDS
from jaxmt.metrics.tables import unit_name
from jaxmt.reports import examples, formats, paper, significance, stored_results
from jaxmt.reports.columns.base import Columns
from jaxmt.reports.columns.by_task import report_columns
from jaxmt.reports.join_sweeps import join
from jaxmt.reports.records import records
from jaxmt.reports.replacing_results import check_nothing_is_lost
from jaxmt.reports.report import build_report
from jaxmt.reports.results import Results, read_sweep
from jaxmt.reports.trial_pages import TrialPages
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.paths import expanded
from jaxmt.store.ownership.claims import claim_report
from jaxmt.store.ownership.outputs import check_is_free
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.sweep_folder import SweepFolder
from jaxmt.tasks.load import Place
from jaxmt.tasks.translation.traces import Trace

if TYPE_CHECKING:
    from jaxmt.inspection.plots.figures import Figure

# Past this many rows, colours repeat and figures cannot be read.
DRAWN_ROWS = 30
_METRICS = {
    "bleu": "BLEU",
    "bleu_replaced": "BLEU after replacement",
    "perplexity": "perplexity",
    "chrf": "chrF",
    "aer": "AER",
    "unknown_share": "share of <unk>",
}


class Report:
    """What `report` returns. `data` is report.json. A plot with nothing to show is None."""

    def __init__(
        self,
        results: Results,
        folder: Path | None,
        select: str | None,
        baseline: str,
        plugin: Any,
    ) -> None:
        self._results, self._folder, self._plugin = results, folder, plugin
        self.data, self._breakdowns = build_report(results, select, baseline)
        self._texts = {name: x.texts for name, x in self._breakdowns.items() if x.texts}
        self._drawn = self.data["rows"][:DRAWN_ROWS]
        self._columns = report_columns(self.data)

    def records(self) -> list[dict[str, Any]]:
        """One flat record for each row and seed, as `pandas.DataFrame` takes them."""
        return records(self._results, self.data)

    def latex(
        self,
        rows: Sequence[str] = (),
        columns: Sequence[str] = (),
        *,
        bold: bool = False,
        spread: str = "deviation",
    ) -> str:
        """A table for a paper. Each row or column is a name, and after a colon what to call it.
        `spread` is "deviation", "interval" or "none"."""
        layout = paper.make_layout(rows, columns, bold, spread)
        return formats.paper_latex(paper.table(self.data, layout))

    def store(self, path: Place) -> None:
        """Writes the small file that `report` can read in place of the sweeps' folders."""
        chosen = {"baseline": self.data["baseline"], "select": self.data["selected_by"]}
        results = dataclasses.replace(self._results, choices=self._results.choices | chosen)
        check_is_free(path := expanded(path))
        check_nothing_is_lost(path, results)
        stored_results.write(results, path)

    def plot_scores(self, metric: str | None = None) -> "Figure | None":
        """Each seed as a dot: by default its BLEU, "score" or perplexity per word, by the task."""
        from jaxmt.reports.plots import seeds

        known = _METRICS | {"word_perplexity": f"perplexity per {unit_name(self.data)}"}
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
        from jaxmt.reports.plots import by_length

        return by_length(significance.shared_buckets(self._drawn))

    def plot_agreement(self) -> "Figure | None":
        """The language models' accuracy in the probe, by the distance from subject to verb."""
        from jaxmt.reports.plots import by_distance

        return by_distance({row["name"]: row.get("agreement", []) for row in self._drawn})

    def plot_curves(self, key: str = "dev_perplexity") -> "Figure | None":
        """One figure of metrics.jsonl against the step, for every seed that has begun."""
        from jaxmt.inspection.plots.curves import curves

        logs = {x.row.name: [seed.metrics for seed in x.seeds] for x in self._results.rows}
        logs = {entry["name"]: logs[entry["name"]] for entry in self._drawn}
        return curves(logs, key)

    def plot_cost(self) -> "Figure | None":
        from jaxmt.reports.plots import bars

        minutes = {row["name"]: row["seconds"] and row["seconds"] / 60 for row in self._drawn}
        return bars(minutes, "Minutes per trial")

    def plot_attention(self, sentence: int | None = None) -> "Figure | None":
        from jaxmt.inspection.plots.sentences import attention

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
            if name not in self._texts:
                known = ", ".join(self._texts) or "none"
                raise InputError(f"{name} is not a row with scored sentences; there are {known}")
        if not self._breakdowns[row].is_comparable(self._breakdowns[other]):
            raise InputError(f"{row} and {other} were scored on different sentences")
        return self._breakdowns[row].most_different(self._breakdowns[other], count)

    def write(
        self, *, sentence: int | None = None, output: Place | None = None, pages: bool = False
    ) -> Path:
        """Writes every format and figure, and returns the folder that has them: `output`, or by
        default the sweep's own. With `pages`, each run's model is loaded to draw its full page."""
        if not (folder := expanded(output) if output else self._folder):
            raise InputError("only a single sweep's report has a folder of its own; give an output")
        own = self._folder and self._folder.resolve()
        if output and folder.resolve() != own:
            if SweepFolder(folder).exists():
                raise InputError(f"{folder} is another sweep, whose report this would replace")
            check_is_free(folder)
            if not (own and folder.resolve().parent in (own, own.parent)):
                check_is_free(folder / "report.json")  # It may be another sweep's report-NAME/.
        example = self._example(sentence) if sentence is not None else None
        reported = {row["name"] for row in self.data["rows"]}
        written, texts = claim_report(folder), self._texts_by_file()
        written.check([*texts, "report.html"])
        runs = TrialPages(self._results, reported, written, self._plugin)
        if pages:
            runs.write_full()
        for name, content in texts.items():
            written.write(name, content)
        self._write_page(written, example or self._example(None), runs)
        return folder

    def _texts_by_file(self) -> dict[str, bytes]:
        makers = {"md": formats.markdown, "csv": formats.csv, "tex": formats.latex}
        texts = {f"report.{suffix}": make(self.data) for suffix, make in makers.items()}
        if layout := self._results.choices.get("layout"):
            table = paper.table(self.data, layout, strict=False)
            texts["table.tex"] = formats.paper_latex(table)
            texts["table.md"] = formats.as_markdown(table)
        encoded = {name: text.encode() for name, text in texts.items()}
        return {"report.json": files.json_file(self.data), **encoded}

    def _write_page(
        self, written: WrittenFiles, example: tuple[int, dict[str, Trace]], runs: TrialPages
    ) -> None:
        from jaxmt.inspection.plots.figures import file_names, save_for_paper
        from jaxmt.inspection.plots.sentences import attention
        from jaxmt.reports.pages.report_page import report_page

        figures = {
            "scores": self.plot_scores(),
            "lengths": self.plot_lengths(),
            "agreement": self.plot_agreement(),
            "dev_perplexity": self.plot_curves("dev_perplexity"),
            "loss": self.plot_curves("loss"),
            "cost": self.plot_cost(),
            "attention": attention(example[1]),
        }
        links, lacking = runs.write_brief(self.data["split"])
        missing = self._missing(example[1]) + lacking
        names = [row["name"] for row in self._drawn if row["name"] in self._texts]
        compared = {name: self._breakdowns[name] for name in names if self._columns.compares_bleu}
        page = report_page(self.data, missing, figures, example, compared, links)
        written.write("report.html", page.encode())
        placed = {f"report.figures/{name}": drawing for name, drawing in figures.items()}
        written.delete(r"report\.figures/.+", keep=file_names(placed))  # These are outdated.
        save_for_paper(placed, written)

    def _example(self, line: int | None) -> tuple[int, dict[str, Trace]]:
        names = [row["name"] for row in self._drawn if row["name"] in self._texts]
        if not names:
            if line is not None:
                if self._columns.stores_sentences:
                    raise InputError("no finished run has stored its sentences yet")
                raise InputError("these rows' models have no attention to draw")
            return 0, {}
        first = self._texts[names[0]]
        number = first.example["line"] if line is None else line
        if not 1 <= number <= len(first.sources):
            raise InputError(f"the sentence must be from 1 to {len(first.sources)}, not {line}")
        if not examples.can_be_drawn(first, number):
            if line is None:
                return 0, {}
            raise InputError(f"sentence {line} is blank or has over {MAX_TRACED_WORDS} words")
        same = self._breakdowns[names[0]].is_comparable
        alike = {name: self._texts[name] for name in names if same(self._breakdowns[name])}
        if line is None and not self._plugin:  # a user's tokenizer is needed to show its pieces
            rows = {own.row.name: own.row for own in self._results.rows}
            alike = {k: x for k, x in alike.items() if PLUGIN not in rows[k].config["data.units"]}
        traces = {}
        for name, row in alike.items():
            # One trial's damaged files cost the page only that row's map.
            with contextlib.suppress(*([InputError] if line is None else [])):
                traces[name] = examples.trace(row, number, self._plugin)
        return number, traces

    def _missing(self, traces: dict[str, Trace]) -> list[str]:
        lines, rows, split = [], self.data["rows"], self.data["split"]
        buckets = significance.shared_buckets(rows)
        for row in rows:
            name = row["name"]
            if pending := row["pending"]:
                seeds = f"seed{'s' if len(pending) > 1 else ''} {', '.join(map(str, pending))}"
                lines.append(f"{name}: {seeds} not finished.")
            if not self._columns.stores_sentences:
                continue
            if row["seeds"] and name not in self._breakdowns:
                lines.append(
                    f"{name}: no {split} sentences are stored, so it has no bootstrap, lengths or "
                    "examples; `jaxmt sweep evaluate` makes a report that has them."
                )
            elif not self._columns.compares_bleu:
                continue
            elif name in self._texts and (
                row["by_length"] and not buckets[name] or row in self._drawn and name not in traces
            ):
                lines.append(f"{name}: its {split} sentences cannot be shown beside the others'.")
        if self._breakdowns.keys() - self._texts.keys():
            lines.append("A file of results has no sentences, so its rows have no examples.")
        baselines = [x for x in rows if self.data["baseline"] in (x["name"], x["group"])]
        if rows[1:] and not any(row["seeds"] for row in baselines):
            lines.append("The baseline has no scores to compare with; --baseline picks another.")
        if len(rows) > DRAWN_ROWS:
            lines.append(f"Figures show the first {DRAWN_ROWS} rows; --select narrows a grid.")
        return lines


def report_folder(folder: SweepFolder, evaluation: str) -> Path:
    return folder.path / f"report-{evaluation}" if evaluation else folder.path


def report(
    workdir: Place | Sequence[Place],
    *,
    select: str | None = None,
    baseline: str = "",
    evaluation: str = "",
    plugin: Place | Sequence[Place] | None = None,
) -> Report:
    """Reads a sweep, finished or not, or a file of its results; or several, as one table. The
    options are those of `jaxmt sweep report`."""
    return Report(*read_results(workdir, evaluation), select, baseline, plugin)


def read_results(
    workdir: Place | Sequence[Place], evaluation: str = ""
) -> tuple[Results, Path | None]:
    """Also the folder for their report, if they are one sweep's."""
    given = [workdir] if isinstance(workdir, str | os.PathLike) else workdir
    if not (folders := list(map(SweepFolder, given))):
        raise InputError("give at least one sweep")
    parts = []
    for folder in folders:
        if folder.path.is_file():
            results = stored_results.read(folder.path)
            if evaluation and evaluation != results.evaluation:
                raise InputError(f"{folder.path} was not stored from the evaluation {evaluation}")
        else:
            results = read_sweep(folder, evaluation)
        parts.append((folder.path.name.partition(".")[0] or folder.path.name, results))
    if parts[1:]:
        return join(parts), None
    return results, None if folder.path.is_file() else report_folder(folder, evaluation)


def write_report(folder: SweepFolder, **options: Any) -> dict[str, Any]:
    made = report(folder.path, **options)
    made.write()
    return made.data


def refresh(folder: SweepFolder) -> None:
    """Writes the sweep's report again, if it has one."""
    if (folder.path / "report.json").exists():
        write_report(folder)
