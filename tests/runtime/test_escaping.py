import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from jaxmt.cli.streams import writing
from jaxmt.inspection.pages import rendering
from jaxmt.reports import formats
from jaxmt.reports.flat_records import as_csv
from jaxmt.reports.report import write_report
from jaxmt.runtime import files, process
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.escaping import one_line, printable
from tests.reports.test_report import make, written_table

RAW, SHOWN = "a\x1b[31m\x07\r\x9b\u202eb", r"a\x1b[31m\x07\r\x9b\u202eb"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")


def test_only_control_characters_are_written_out():
    assert printable(RAW) == str(InputError(RAW)) == SHOWN
    assert printable("\udc9b\u2066") == r"\udc9b\u2066"
    kept = "größer\t中 می\u200cروم 👩\u200d🔬\n"
    assert printable(kept) == kept and one_line("a\tb\nc") == "a b c"


def test_a_refusal_names_a_file_in_one_printable_line(refused):
    assert f"{SHOWN} c is not a sweep" in refused("sweep", "status", f"{RAW}\nc")


def test_whatever_a_command_prints_is_printable_but_its_data_and_progress_bars(capsys):
    process.set_up()
    print(RAW)
    print(RAW, file=sys.stderr)
    sys.stderr.write("\r50%")
    with writing(None) as output:
        output.write(RAW.encode())
    assert tuple(capsys.readouterr()) == (f"{SHOWN}\n{RAW}", f"{SHOWN}\n\r50%")


def test_data_is_printable_on_a_terminal():
    screen, terminal = pty.openpty()
    with writing(Path(f"/dev/fd/{terminal}")) as output:
        output.write(RAW.encode())
    assert os.read(screen, 100).decode() == SHOWN
    os.close(screen), os.close(terminal)


@pytest.mark.parametrize("set_up", ["", "logging.basicConfig(format='%(message)s')"])
def test_a_users_program_is_shown_each_warning_once_and_printable(set_up):
    code = f"import logging, jaxmt\n{set_up}\nlogging.getLogger('jaxmt.a').warning('%s', {RAW!a})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert done.stderr.decode() == f"{SHOWN}\n"


def test_json_keeps_the_value(tmp_path):
    files.write_json(path := tmp_path / "a.json", {"name": f"{RAW}ü\udc9b"})
    assert files.read_json(path) == {"name": f"{RAW}ü\udc9b"}
    assert not CONTROL.search(text := path.read_text("utf-8")) and "ü" in text
    assert json.loads(rendering._json({"words": [RAW, '"\\']})) == {"words": [SHOWN, '"\\']}


def test_tables_are_printable(tmp_path):
    table = written_table(make(tmp_path, {"base": [(1, 10)]}))
    table = replace(table, name=RAW, rows=[replace(table.rows[0], name=RAW)])
    for form in formats.terminal, formats.markdown, formats.latex, as_csv:
        assert not CONTROL.search(text := form(table)) and "u202eb" in text


@pytest.mark.slow
@pytest.mark.pages
def test_pages_and_figures_are_printable(tmp_path, monkeypatch):
    from matplotlib.text import Text

    import jaxmt

    monkeypatch.setattr("jaxmt.store.sweep_folder.folder_name", str)  # A plan refuses such a name.
    write_report(make(tmp_path, {"base": [(1, 10)], RAW: [(1, 11)]}))
    page = (tmp_path / "report.html").read_bytes().decode()
    assert SHOWN in page and not CONTROL.search(page)
    assert SHOWN in [x.get_text() for x in jaxmt.report(tmp_path).plot_scores().findobj(Text)]
