"""`Report`: a sweep's table, with the figures and examples that explain it, and its files.

The modules that draw are imported where they are needed, because matplotlib is slow to load.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from jaxmt.config.parts import PLUGIN
from jaxmt.config.run_filter import Where
from jaxmt.inspection.sentences import MAX_TRACED_WORDS
from jaxmt.metrics import applications
from jaxmt.reports import flat_records, formats, outside_systems, paper
from jaxmt.reports.added_metrics import add_metrics, with_absolute_path, without_folders
from jaxmt.reports.bilingual_rows import with_bilingual_rows_joined
from jaxmt.reports.building import build_table
from jaxmt.reports.checked_rows import Results, with_moved_files_alike
from jaxmt.reports.detail_tables import shared_length_buckets
from jaxmt.reports.reading import read_results
from jaxmt.reports.results_file import write_results
from jaxmt.reports.score_tables import added_names
from jaxmt.reports.table import DRAWN_ROWS, ranking_score_name, unit_name
from jaxmt.runtime import files
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.files import expand_user
from jaxmt.store.ownership.claims import claim_report
from jaxmt.store.ownership.outputs import check_is_free
from jaxmt.store.ownership.written import WrittenFiles
from jaxmt.store.records import Json
from jaxmt.store.sweep_folder import Layout, SweepFolder
from jaxmt.tasks.opened import PathLike, PluginFiles
from jaxmt.tasks.translation.traces import Trace

if TYPE_CHECKING:
    from jaxmt.inspection.plots.figures import Figure
    from jaxmt.reports.pages import RunPages

_PLOTTED_SCORES = {
    "bleu": "BLEU",
    "bleu_replaced": "BLEU after replacement",
    "perplexity": "perplexity",
    "chrf": "chrF",
    "aer": "AER",
    "unknown_share": "share of <unk>",
}


class Report:
    """The report of one or several sweeps, as `jaxmt.report` returns it.

    `data` is the content of report.json. A plot is None while there is nothing to draw. No report
    is written until `write` or `store` is called.

    A table has one task and one metric. If a folder's sweeps differ in those, this is the report of
    the table with the most rows, and `others` has a `Report` for each further table.
    """

    def __init__(
        self,
        results: Results,
        sweep: SweepFolder | None,
        select: str | None = None,
        baseline: str = "",
        plugin: PluginFiles = None,
        layout: Layout | None = None,
        metrics: Sequence[str] = (),
    ) -> None:
        """`sweep` is the sweep whose own report this is, if there is one. The options that are not
        given are those which the sweep has stored."""
        self.others = [Report(other, None, plugin=plugin) for other in results.other_tables]
        self._metrics = list(map(with_absolute_path, metrics)) or results.choices.metrics
        results = add_metrics(
            with_moved_files_alike(results),
            self._metrics,
            plugin,
            sweep.path if sweep else None,
            # Otherwise a new system would cost all rows the metrics that it cannot be given.
            required=bool(metrics or results.new_systems),
        )
        self._results, self._sweep, self._plugin = results, sweep, plugin
        self._folder = report_folder(sweep, results.evaluation) if sweep else None
        self._layout = layout or results.choices.layout
        self._shown = with_bilingual_rows_joined(results)
        self.table, self._breakdowns = build_table(self._shown, select, baseline)
        self._texts = {name: x.texts for name, x in self._breakdowns.items() if x.texts}
        self._drawn = self.table.rows[:DRAWN_ROWS]

    @functools.cached_property
    def data(self) -> Json:
        """The content of report.json."""
        return self.table.to_json()

    def records(self) -> list[dict[str, Any]]:
        """Return one flat record for each row and seed, as `pandas.DataFrame` takes them. Those of
        the `others` are included."""
        return flat_records.trial_records([(x._shown, x.table) for x in (self, *self.others)])

    def sources(self) -> list[str]:
        """Return the test set's source sentences, for another system to translate."""
        return outside_systems.sources_to_translate(self._results, self._plugin)

    def latex(
        self,
        rows: Sequence[str] = (),
        columns: Sequence[str] = (),
        *,
        bold: bool = False,
        spread: str = "deviation",
    ) -> str:
        """Return a table for a paper, with these rows and columns.

        Each is a name, optionally followed by a colon and the label to print. `spread` is
        "deviation", "interval" or "none".
        """
        layout = paper.changed_layout(None, rows, columns, bold, spread)
        return formats.paper_latex(paper.paper_table(self.table, layout))

    def store(self, path: PathLike) -> None:
        """Write the small file that `jaxmt.report` can read in place of the sweeps' folders."""
        if self.others:
            raise InputError(
                "a file of results holds one table, and these sweeps make several; name or filter "
                "the sweeps of one table"
            )
        choices = msgspec.structs.replace(
            self._results.choices,
            baseline=self.table.baseline,
            select=self.table.selected_by,
            layout=self._layout,
            metrics=list(map(without_folders, self._metrics)),
        )
        check_is_free(path := expand_user(path))
        write_results(dataclasses.replace(self._results, choices=choices), path)

    def plot_differences(self) -> "Figure | None":
        """Draw each row's difference from the leading row, with its 95% interval."""
        from jaxmt.reports.plots import differences

        return differences(self.table)

    def plot_setting(self, key: str) -> "Figure | None":
        """Draw the compared score against a numeric setting of the grid, such as a model's size."""
        from jaxmt.reports.plots import score_by_setting

        if key not in (known := {name for row in self.table.rows for name in row.grid}):
            raise InputError(
                f"{key} is not on the grid; it has {', '.join(sorted(known)) or 'none'}"
            )
        return score_by_setting(self.table, key)

    def plot_flops(self) -> "Figure | None":
        """Draw the compared score against the FLOPs that training one seed took."""
        from jaxmt.reports.plots import score_by_flops

        return score_by_flops(self.table)

    def plot_scores(self, metric: str | None = None) -> "Figure | None":
        """Draw each seed's score as a dot. By default it is the score that the rows are compared
        by: BLEU, a language model's perplexity per word, or an application's "score"."""
        from jaxmt.reports.plots import seed_dots

        table = self.table
        labels = _PLOTTED_SCORES | {"word_perplexity": f"perplexity per {unit_name(table.rows)}"}
        if table.rows[0].score:
            labels["score"] = applications.label(ranking_score_name(table.rows))
        labels |= {name: applications.label(name) for name in added_names(table)}
        metric = metric or table.compared.metric
        if metric not in labels:
            raise InputError(f"the metric must be one of {', '.join(labels)}, not {metric!r}")
        values = {row.name: row.on(table.split).by_key(metric).values for row in self._drawn}
        synthetic = " (synthetic data)" if table.synthetic else ""
        return seed_dots(values, f"{table.split.title()} {labels[metric]}{synthetic}")

    def plot_lengths(self) -> "Figure | None":
        """Draw each row's BLEU by source length."""
        from jaxmt.reports.plots import bleu_by_length

        return bleu_by_length(shared_length_buckets(self._drawn))

    def plot_agreement(self) -> "Figure | None":
        """Draw the language models' accuracy in subject-verb agreement, by the distance."""
        from jaxmt.reports.plots import agreement_by_distance

        return agreement_by_distance({row.name: row.agreement or [] for row in self._drawn})

    def plot_curves(self, key: str = "dev_perplexity") -> "Figure | None":
        """Draw one value of metrics.jsonl against the step, for every seed that has begun."""
        from jaxmt.inspection.plots.curves import curves

        logs = {row.name: [seed.metrics for seed in row.seeds] for row in self._shown.rows}
        return curves({row.name: logs[row.name] for row in self._drawn}, key)

    def plot_cost(self) -> "Figure | None":
        """Draw the minutes that one trial of each row took."""
        from jaxmt.reports.plots import bars

        return bars({row.name: row.minutes for row in self._drawn}, "Minutes per trial")

    def plot_attention(self, sentence: int | None = None) -> "Figure | None":
        """Draw each row's attention on the test sentence with this line number, from 1. By default
        it is the sentence that the runs stored."""
        from jaxmt.inspection.plots.attention import heat_maps

        return heat_maps(self.traces(sentence))

    def traces(self, sentence: int | None = None) -> dict[str, Trace]:
        """Return one test sentence, forced through its reference by each row's first finished seed.

        The runs have stored one sentence. Another, given by its line from 1, loads each model.
        """
        return self._example(sentence)[1]

    def differences(self, row: str, other: str, *, count: int = 10) -> list[Json]:
        """Return the sentences whose BLEU differs most between two rows."""
        if count < 1:
            raise InputError(f"the count must be at least 1, not {count}")
        for name in row, other:
            if name not in self._texts:
                known = ", ".join(self._texts) or "none"
                raise InputError(f"{name} is not a row with scored sentences; there are {known}")
        ours, theirs = self._breakdowns[row], self._breakdowns[other]
        if not ours.has_same_sentences(theirs):
            raise InputError(f"{row} and {other} were scored on different sentences")
        return msgspec.to_builtins(ours.most_different(theirs, count))

    def write(
        self, *, sentence: int | None = None, output: PathLike | None = None, pages: bool = False
    ) -> Path:
        """Write every format and figure, and return the folder that has them.

        That folder is `output`, or by default the sweep's own, which then remembers any new
        outside systems. With `pages`, each run's model is loaded to draw its full page. The
        `others` are written to its subfolders table-2, table-3 and so on.
        """
        from jaxmt.reports.pages import RunPages

        folder = self._checked_folder(output)
        # A sentence that cannot be drawn is refused before anything is written.
        example = self._example(sentence) if sentence is not None else None
        written, contents = claim_report(folder), self._text_files()
        written.check([*contents, "report.html"])
        if self._sweep and self._results.new_systems and not output:
            self._sweep.add_systems(self._results.new_systems)
        reported = {row.name for row in self.table.rows}
        is_sweeps_own = self._folder is not None and folder.resolve() == self._folder.resolve()
        run_pages = RunPages(self._results, reported, written, self._plugin, is_sweeps_own)
        if pages:
            run_pages.write_full()
        for name, content in contents.items():
            written.write(name, content)
        self._write_page(written, *(example or self._example(None)), run_pages)
        for number, other in enumerate(self.others, 2):
            other.write(output=other_table_folder(folder, number), pages=pages)
        return folder

    def _checked_folder(self, output: PathLike | None) -> Path:
        """Return the folder to write to. Refuse an `output` inside another run or sweep."""
        if not (folder := expand_user(output) if output else self._folder):
            raise InputError(
                "only a single sweep's unfiltered report has a folder of its own; give an output"
            )
        default = self._folder.resolve() if self._folder else None
        if folder.resolve() != default:
            if SweepFolder(folder).exists():
                raise InputError(
                    f"{folder} is {'another' if self._sweep else 'a'} sweep, whose own report this "
                    "would replace; choose another output"
                )
            check_is_free(folder)
            if not (default and folder.resolve().parent in (default, default.parent)):
                check_is_free(folder / "report.json")  # It may be another sweep's report-NAME/.
        return folder

    def _text_files(self) -> dict[str, bytes]:
        """Return the content of each of the report's files but the pages and figures, by name."""
        texts = {
            "report.md": formats.markdown(self.table),
            "report.csv": flat_records.as_csv(self.table),
            "report.tex": formats.latex(self.table),
        }
        if self._layout:
            for_paper = paper.paper_table(self.table, self._layout, strict=False)
            texts["table.tex"] = formats.paper_latex(for_paper)
            texts["table.md"] = formats.as_markdown(for_paper)
        encoded = {name: text.encode() for name, text in texts.items()}
        return {"report.json": files.json_file(self.table.to_json()), **encoded}

    def _write_page(
        self, written: WrittenFiles, line: int, traces: dict[str, Trace], run_pages: "RunPages"
    ) -> None:
        """Write report.html, its figures and the runs' brief pages. `traces` has each row's
        attention on the test sentence with the number `line`."""
        from jaxmt.inspection.plots.attention import heat_maps
        from jaxmt.inspection.plots.figures import file_names, save_for_paper
        from jaxmt.reports.pages import report_page
        from jaxmt.reports.plots import numeric_settings

        figures = {
            "differences": self.plot_differences(),
            **{name: self.plot_setting(key) for key, name in numeric_settings(self.table).items()},
            "flops": (flops := self.plot_flops()),
            "scores": self.plot_scores(),
            "lengths": self.plot_lengths(),
            "agreement": self.plot_agreement(),
            "dev_perplexity": self.plot_curves("dev_perplexity"),
            "loss": self.plot_curves("loss"),
            "cost": None if flops else self.plot_cost(),  # The page shows one of the two.
            "attention": heat_maps(traces),
        }
        links, missing_pages = run_pages.write_brief(self.table.split)
        comparable = self._drawn_with_text() if self.table.compares_bleu else []
        page = report_page(
            self.table,
            missing=self._describe_missing(traces) + missing_pages,
            figures=figures,
            line=line,
            traces=traces,
            breakdowns={name: self._breakdowns[name] for name in comparable},
            links=links,
        )
        written.write("report.html", page.encode())
        placed = {f"report.figures/{name}": figure for name, figure in figures.items()}
        written.delete(r"report\.figures/.+", keep=file_names(placed))  # These are outdated.
        save_for_paper(placed, written)

    def _drawn_with_text(self) -> list[str]:
        """Return the names of the drawn rows whose sentences and translations are stored."""
        return [row.name for row in self._drawn if row.name in self._texts]

    def _drawn_with_runs(self) -> list[str]:
        """Return the names of the rows in the figures that have both stored translations and a
        model. An outside system has no model."""
        return [name for name in self._drawn_with_text() if self._texts[name].run]

    def _example(self, asked: int | None) -> tuple[int, dict[str, Trace]]:
        """Return the number, from 1, of the test sentence whose attention is drawn, and each row's
        attention and probabilities along its reference.

        A line that is `asked` for is refused if it cannot be drawn. Otherwise the line is the one
        that the runs stored, or 0 if there is none, and a row that cannot be drawn is left out.
        """
        if not (names := self._drawn_with_runs()):
            if asked is None:
                return 0, {}
            if self.table.has_sentences:
                raise InputError("no finished run has stored its sentences yet")
            raise InputError("these rows' models have no attention to draw")
        first, breakdown = self._texts[names[0]], self._breakdowns[names[0]]
        assert first.example
        line = first.example.line if asked is None else asked
        if not 1 <= line <= len(first.sources):
            raise InputError(f"the sentence must be from 1 to {len(first.sources)}, not {asked}")
        names = [name for name in names if breakdown.has_same_sentences(self._breakdowns[name])]
        if asked is not None:
            if not first.can_trace(line):
                raise InputError(f"sentence {line} is blank or has over {MAX_TRACED_WORDS} words")
            return line, {name: self._texts[name].trace(line, self._plugin) for name in names}

        if not first.can_trace(line):
            return 0, {}
        if not self._plugin:  # A plugin's tokenizer would be needed to show the row's subwords.
            units = {row.name: row.row.config["data.units"] for row in self._shown.rows}
            names = [name for name in names if PLUGIN not in units[name]]
        traces = {name: self._texts[name].trace_if_possible(line, self._plugin) for name in names}
        return line, {name: trace for name, trace in traces.items() if trace}

    def _describe_missing(self, traces: dict[str, Trace]) -> list[str]:
        """Return a sentence for each thing that the page lacks, such as unfinished seeds. `traces`
        has the rows whose attention could be drawn."""
        table, lines = self.table, []
        buckets, drawn = shared_length_buckets(table.rows), self._drawn_with_runs()
        for row in table.rows:
            name = row.name
            if row.pending:
                seeds = "seeds" if len(row.pending) > 1 else "seed"
                lines.append(f"{name}: {seeds} {', '.join(map(str, row.pending))} not finished.")
            lacks_lengths = name in self._texts and row.by_length and not buckets[name]
            if table.has_sentences and row.seeds and name not in self._breakdowns:
                lines.append(
                    f"{name}: no {table.split} sentences are stored, so it has no bootstrap, "
                    "lengths or examples; `jaxmt sweep evaluate` makes a report that has them."
                )
            elif table.compares_bleu and (lacks_lengths or (name in drawn and name not in traces)):
                lines.append(
                    f"{name}: its {table.split} sentences cannot be shown beside the others'."
                )
        if table.has_sentences and self._breakdowns.keys() - self._texts.keys():
            lines.append("A file of results has no sentences, so its rows have no examples.")
        has_baseline = any(row.is_named(table.baseline) for row in table.finished_rows)
        if len(table.rows) > 1 and not has_baseline:
            lines.append("The baseline has no scores to compare with; --baseline picks another.")
        if len(table.rows) > DRAWN_ROWS:
            lines.append(f"Figures show the first {DRAWN_ROWS} rows; --select narrows a grid.")
        return lines


def report(
    workdir: PathLike | Sequence[PathLike],
    *,
    select: str | None = None,
    baseline: str = "",
    evaluation: str = "",
    plugin: PluginFiles = None,
    systems: Mapping[str, PathLike] | None = None,
    metrics: Sequence[str] = (),
    replace: bool = False,
    where: Where | None = None,
) -> Report:
    """Read a sweep, finished or not, or a file of its results; or join several into one table. A
    folder that is no sweep stands for all the sweeps below it.

    The options are those of `jaxmt sweep report`. `systems` has files of other systems'
    translations of the test set, by the names of their rows. With `replace`, a retrained row takes
    the place of an earlier sweep's row of the same name. `where` maps settings to a value or a list
    of values, and keeps only the runs that have them. No report is written.
    """
    results, sweep = read_results(workdir, evaluation, plugin, systems, replace, where)
    metrics = [metrics] if isinstance(metrics, str) else metrics
    return Report(results, sweep, select, baseline, plugin, metrics=metrics)


def report_folder(folder: SweepFolder, evaluation: str) -> Path:
    """Return where a sweep keeps its report of the scores from training or of this evaluation."""
    return folder.path / f"report-{evaluation}" if evaluation else folder.path


def other_table_folder(output: Path, number: int) -> Path:
    """Return where a report of several tables puts the one with this number, from 2."""
    return output / f"table-{number}"


def write_report(
    folder: SweepFolder,
    *,
    select: str | None = None,
    baseline: str = "",
    evaluation: str = "",
    plugin: PluginFiles = None,
) -> Json:
    """Write a sweep's report into its own folder, and return the content of report.json."""
    made = Report(*read_results(folder.path, evaluation, plugin), select, baseline, plugin)
    made.write()
    return made.data


def refresh(folder: SweepFolder) -> None:
    """Write the sweep's report again, if it has one."""
    if (folder.path / "report.json").exists():
        write_report(folder)
