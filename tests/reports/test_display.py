"""What a reader sees of a table: the terminal, the figures, and LaTeX for a paper. The frozen
files are real results, and all other scores are made up."""

import csv
import io
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

import jaxmt
from jaxmt.inspection.plots.figures import line_style
from jaxmt.metrics.significance import summarize
from jaxmt.metrics.tables import interval
from jaxmt.reports import formats, paper, plots
from jaxmt.reports.building import build_table
from jaxmt.reports.findings import state_findings
from jaxmt.reports.flat_records import as_csv
from jaxmt.reports.reading import read_results
from jaxmt.reports.score_tables import main_table, mean_and_deviation
from jaxmt.reports.short_summary import short_summary
from jaxmt.reports.table import Table
from jaxmt.runtime.notices import Notice, NoticeKind
from tests.reports import test_report
from tests.reports.test_findings import make

FROZEN = Path(__file__).parent / "frozen"


@pytest.fixture(scope="module")
def tuned():
    return jaxmt.report(FROZEN / "luong_tuned.results.json.gz")


@pytest.fixture(scope="module")
def transformer():
    return jaxmt.report(FROZEN / "transformer.results.json.gz")


def made_up(path, rows, select=None, **options):
    """Return the table of rows that map a name to each seed's (dev BLEU, test BLEU)."""
    test_report.make(path, rows, **options)
    return build_table(read_results(path)[0], select, "")[0]


def with_rows(table, change):
    return replace(table, rows=[replace(row, **change(row)) for row in table.rows])


# The terminal.


def test_eight_rows_take_at_most_30_lines_with_warnings_too(tuned):
    kinds = NoticeKind.TEST_IN_TRAIN, NoticeKind.REACHED_LIMIT, NoticeKind.DROPPED_PAIRS
    notices = [Notice(kind, f"Long warning {n}. " * 30) for kind in kinds for n in range(3)]
    warned = with_rows(tuned.table, lambda row: {"warnings": notices[3:4] * ("local" in row.name)})
    warned = replace(warned, warnings=[*warned.warnings, *notices])
    for table in tuned.table, warned:
        lines = formats.terminal(table).splitlines()
        assert len(lines) < 30  # The command adds one, which says where the files are.
        assert max(map(len, lines)) <= 106 and table.findings[0].startswith(lines[0])
        assert all(any(line.startswith(row.name) for line in lines) for row in table.rows)
        assert not re.search("signature|Paper|train.epochs", "\n".join(lines))
    assert lines[-3:] == [
        "Warning: dev or test lines are in the training data, so scores are too good.",
        "Warning (4 rows): many outputs were cut off at the length limit.",
        "report.html has 3 more warnings.",
    ]
    assert "Long warning 2." in formats.markdown(warned)


@pytest.mark.parametrize("name_length", [0, 60, 600])
@pytest.mark.parametrize("warnings", [0, 1, 4, 5, 6, len(NoticeKind)])
def test_many_warnings_and_long_findings_fit_too(name_length, warnings, tuned):
    longer = msgspec.json.encode(tuned.table).replace(b"-general", b"-general" + b"x" * name_length)
    table = msgspec.json.decode(longer, type=Table)
    notices = [Notice(kind, "Long. " * 50) for kind in list(NoticeKind)[:warnings]]
    table = replace(table, warnings=notices, uncontrolled_settings=["model.hidden_size"])
    table = replace(table, findings=state_findings(table))
    lines = (text := formats.terminal(table)).splitlines()
    assert len(lines) < 30
    for part in "The rows also differ", "no clear winner", "cannot rank", "not converged":
        assert part in text
    left_out = sum(finding[:9] not in text for finding in table.findings)
    assert (f"has {left_out} more finding" in lines[-1]) == bool(left_out)


def test_a_verdict_does_not_read_as_worse_than_the_baseline(tuned, transformer):
    (line,) = (x for x in formats.terminal(tuned.table).splitlines() if "+10.2" in x)
    assert "not the best" in line and tuned.data["rows"][1]["standing"] == "worse"
    assert "BLEU on longer inputs" in formats.terminal(transformer.table)
    assert "BLEU on longer inputs" in transformer.latex(columns=["test.longer_bleu"])


@pytest.mark.parametrize("kind", NoticeKind)
def test_no_warning_is_lost_or_cut_short_when_there_are_no_findings(kind, tuned):
    notices = [Notice(kind, "Long. " * 50)]
    table = with_rows(tuned.table, lambda row: {"warnings": notices * ("local" in row.name)})
    _, (line,) = short_summary(replace(table, findings=[], warnings=notices))
    assert line.endswith(".") and len(line) <= 100


def test_a_synthetic_table_of_eight_rows_is_short_and_has_no_published_figures(tmp_path):
    table = jaxmt.report(make(tmp_path)).table
    assert len(table.rows) == 8 and any(row.published for row in table.rows)
    assert len(formats.terminal(table).splitlines()) < 30 and "Paper" not in formats.markdown(table)


def test_columns_that_say_nothing_are_left_out(tuned):
    def headers(table):
        return set(main_table(table).headers)

    table = tuned.table
    assert {"BLEU replaced", "Paper"} <= headers(table)
    subwords = replace(table, shared_settings=table.shared_settings | {"data.units": "bpe"})
    unchanged = with_rows(table, lambda row: {"bleu_replaced": row.bleu})
    assert "BLEU replaced" not in headers(subwords) | headers(unchanged)
    assert not re.search("Paper|paper's", formats.markdown(replace(table, synthetic=True)))


def test_an_added_metric_has_a_column_everywhere(tuned):
    def added(row):
        scores = {"comet": summarize([x / 100 for x in row.bleu.values])}
        return {"added": scores, "added_signatures": {"comet": "model:tiny"}}

    table = with_rows(tuned.table, added)
    assert "COMET" in formats.terminal(table) and "model:tiny" in formats.markdown(table)
    record = next(csv.DictReader(io.StringIO(as_csv(table))))
    assert float(record["comet_mean"]) == pytest.approx(table.rows[0].bleu.mean / 100)
    text = paper.paper_table(table, paper.changed_layout(None, [], ["comet"], bold=True))
    assert (7, 1) in text.bold and text.notes[-1] == "COMET signature: model:tiny."


def test_an_end_near_zero_shows_its_side():
    assert interval(0.04, 3.81, ".1f") == "+0.04 to +3.8"
    assert interval(-1.26, 0, ".1f") == "-1.3 to +0.0"


def test_the_table_and_the_csv_give_the_pairs_own_interval(transformer):
    table, text = transformer.table, main_table(transformer.table)
    records = csv.DictReader(io.StringIO(as_csv(table)))
    for row, cells, record in list(zip(table.rows, text.cells, records, strict=True))[1:]:
        pair = table.pair(row.name, "base")
        shown = [float(x) for x in re.findall(r"[-+][\d.]+", cells[3])]
        assert shown == pytest.approx([pair.difference, pair.low, pair.high], abs=0.05)
        stored = [float(record[f"bleu_{x}"]) for x in ("difference", "low", "high", "p")]
        assert stored == pytest.approx([pair.difference, pair.low, pair.high, pair.p_adjusted])


# The figures.


def test_the_first_figure_draws_each_rows_gap_to_the_leader(tuned):
    (axes,), table = tuned.plot_differences().axes, tuned.table
    means = {row.name: row.bleu.mean for row in table.rows if not row.handicap}
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert names[:5] == sorted(means, key=means.get, reverse=True)
    assert all(name.endswith("-dot") for name in names[5:])
    assert [remark.get_text() for remark in axes.texts[5:]] == ["not ranked"] * 3
    leader, *others = names[:5]
    bars, dots = axes.lines[2::2], axes.lines[3::2]
    for name, bar, dot, remark in zip(others, bars, dots, axes.texts[1:5], strict=True):
        pair = table.pair(name, leader)
        assert dot.get_xdata() == pytest.approx([means[name] - means[leader]])
        assert bar.get_xdata() == pytest.approx([pair.low, pair.high])
        assert remark.get_text().endswith("worse" if pair.high < 0 else "may be best")


def test_rows_differ_without_colour_and_no_small_bucket_is_drawn(tuned):
    styles = {(line_style(n)["marker"], line_style(n)["linestyle"]) for n in range(30)}
    assert len(styles) == 30
    for figure in tuned.plot_lengths(), tuned.plot_curves(), tuned.plot_flops():
        assert len({x.get_marker() for x in figure.legends[0].legend_handles[:8]}) == 8
    lines = tuned.plot_lengths().axes[0].lines
    assert len({line.get_xdata()[0] for line in lines}) == 8
    assert min(bucket.sentences for bucket in tuned.table.rows[0].by_length) >= 20


GRID = {"base,a": [(10, 5), (12, 7)], "base,b": [(9, 50), (9, 52)]}


@pytest.mark.parametrize(
    ("select", "label", "means"), [(None, "Test BLEU", [6, 51]), ("bleu", "Dev BLEU", [11, 9])]
)
def test_a_numeric_grid_has_a_curve(select, label, means, tmp_path):
    table = made_up(tmp_path, GRID, select)
    assert list(plots.numeric_settings(table)) == ["train.learning_rate"]
    (axes,) = plots.score_by_setting(table, "train.learning_rate").axes
    assert axes.get_ylabel() == f"{label} (synthetic data)"
    assert axes.lines[-1].get_xydata().tolist() == [[0.1, means[0]], [0.2, means[1]]]


def test_a_count_of_zero_is_no_point_of_a_curve_and_words_have_none(tmp_path):
    table = made_up(tmp_path, GRID)
    sizes = with_rows(table, lambda row: {"grid": {"data.vocab_size": 500 * ("b" in row.name[4:])}})
    level, curve = plots.score_by_setting(sizes, "data.vocab_size").axes[0].lines
    assert list(level.get_ydata()) == [6, 6] and curve.get_xydata().tolist() == [[500, 51]]
    assert not plots.numeric_settings(with_rows(table, lambda row: {"grid": {"a": row.name}}))


def test_the_curve_over_flops_is_the_best_score_within_each_budget(tuned):
    rows, curve = tuned.table.rows, tuned.plot_flops().axes[0].lines[0].get_xydata()
    assert len(curve) == 8
    for budget, score in curve[[0, 3, -1]]:
        assert score == max(row.bleu.mean for row in rows if row.training_flops <= budget)
    with pytest.raises(jaxmt.InputError, match="not on the grid"):
        tuned.plot_setting("model.hidden_size")


# LaTeX.


def bold_rows(table, *columns):
    """Return the names of the bold rows in each of these columns."""
    text = paper.paper_table(table, paper.changed_layout(None, [], columns, bold=True))
    return [
        [cells[0] for line, cells in enumerate(text.cells) if (line, column) in text.bold]
        for column in range(1, len(text.headers))
    ]


def test_the_best_of_each_column_is_bold_on_every_test_set(transformer):
    columns = "bleu", "test.longer_bleu", "test.longer_perplexity", "parameters"
    assert bold_rows(transformer.table, *columns) == [["buckets"], ["rotary"], ["rotary"], []]

    def other_test_set(row):
        is_other = row.name in ("learned", "alibi")
        return {"sha256": row.sha256 | {"test": ["1"]}, "compared_in": 2} if is_other else {}

    mixed = with_rows(transformer.table, other_test_set)
    assert bold_rows(mixed, *columns[:2]) == [["learned", "buckets"], ["rotary"]]


def test_the_test_set_does_not_choose_which_grid_point_is_bold(tmp_path):
    table = made_up(tmp_path, {"base,a": [(10, 10.1)], "base,b": [(9, 10.9)]})
    assert bold_rows(table, "bleu") == [["base,a"]]
    assert "Chosen on dev" in formats.terminal(table)


def test_the_dev_choice_leads_even_if_another_grid_point_wins_on_the_test_set(tmp_path):
    table = made_up(tmp_path, GRID)
    assert table.pairs[0].p_adjusted < 0.05 and bold_rows(table, "bleu") == [["base,a"]]
    assert [row.name for row in table.leaders] == ["base,a"]
    assert {row.standing for row in table.rows} == {"may be best"}
    assert not re.search(r"\| (Best|Worst) ", formats.markdown(table))


def test_a_caption_says_what_the_dagger_and_the_intervals_are_about(tuned):
    text = tuned.latex(columns=["bleu", "chrf"], bold=True, spread="interval")
    assert "worse in BLEU than" in text and "over seeds only" in text
    assert all("dagger" in line for line in text.splitlines() if "-general & " in line)


def test_a_plugins_mean_and_deviation_have_the_same_decimals():
    cells = [mean_and_deviation(summarize(x), ".4g") for x in ([90, 90.8333], [90, 90], [1e-9] * 2)]
    assert cells == ["90.42 ± 0.59", "90.00 ± 0.00", "1e-09 ± 0"]


def test_a_caption_can_be_printed_and_warnings_are_comments(tuned, tmp_path):
    for text in tuned.latex(bold=True), formats.latex(tuned.table):
        printed = "\n".join(line for line in text.splitlines() if not line.startswith("%"))
        caption = re.search(r"\\caption\{.*", printed)[0]
        assert caption.startswith(r"\caption{Results on multi30k") and len(caption) < 600
        assert "over 3 seeds" in caption and "BLEU signature" in caption
        assert not re.search("Warning|train.epochs|jaxmt|--seeds|report.json", printed)
        assert re.search(r"^% Warning: .*Raise train.epochs", text, re.MULTILINE)
    table = made_up(tmp_path, {"base": [(1, 9)] * 3, "new": ["diverged", "diverged", (1, 20)]})
    caption = re.search(r"\\caption\{.*", formats.latex(table))[0]
    assert "left out: 2 of 3 for new" in caption and "synthetic" in caption


@pytest.mark.slow
def test_a_sweep_keeps_its_table_for_a_paper(tmp_path, printed, refused):
    original = make(tmp_path / "table")
    report, folder = jaxmt.report(original), shutil.copytree(original, tmp_path / "copy")
    rows, columns = ["*-general", "no-attention:No α"], ["chrf", "bleu:Test BLEU"]
    options = [*(f"--row={row}" for row in rows), f"--columns={','.join(columns)}", "--bold"]
    printed("sweep", "report", folder, *options)
    text = (folder / "table.tex").read_text()
    assert text == report.latex(rows, columns, bold=True)
    header, *lines = (x[:-3].split(" & ") for x in text.splitlines() if x.endswith(r"\\"))
    assert header == ["Row", "chrF", "Test BLEU"]
    assert [x[0] for x in lines][2:] == [r"local\_p-general", r"No {\ensuremath{\alpha}}"]
    best = report.table.leaders[0].bleu
    assert rf"{{\bfseries\boldmath {best.mean:.1f} $\pm$ {best.std:.1f}{{" in text
    assert sum("dagger" in x[2] for x in lines) == 3
    half = 4.3027 * best.std / 3**0.5
    assert f"{best.mean - half:.1f}, {best.mean + half:.1f}]" in report.latex(spread="interval")

    printed("sweep", "rename", folder, "no-attention", "none")
    assert (folder / "table.tex").read_text() == text
    printed("sweep", "report", folder, "--no-bold")
    changed = (folder / "table.tex").read_text()
    assert "bfseries" not in changed and "Test BLEU" in changed and "alpha" in changed
    assert read_results([folder, original])[0].choices.layout is None
    assert "nearest are none" in refused("sweep", "report", folder, "--row=nome")
    assert "there are bleu" in refused("sweep", "report", folder, "--columns=blue")
