"""`translate` on input that is longer than a block."""

import io
import sys

import pytest

from jaxmt.cli import translate
from jaxmt.cli.main import main

LINES = ["cats drink milk", "", "dogs eat fish", "the red fish", "dogs see the big cats"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(translate, "BLOCK", 2)


def test_a_block_is_written_before_the_next_is_read(trained, capsysbinary, monkeypatch):
    written = []

    class Pipe(io.BytesIO):
        def readline(self, *limit):
            if line := super().readline(*limit):
                written.append(capsysbinary.readouterr().out)
            return line

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe("\n".join(LINES).encode())))
    assert main(["translate", str(trained)]) == 0
    assert [text.count(b"\n") for text in written] == [0, 0, 2, 0, 2]
    output = b"".join(written) + capsysbinary.readouterr().out
    assert output.decode().splitlines() == [line.upper() for line in LINES]


def test_an_output_is_replaced_only_once_it_is_complete(trained, tmp_path, capsys):
    path, text = tmp_path / "text", "".join(f"{line}\n" for line in LINES)
    (output := tmp_path / "output").write_text("earlier")
    arguments = ["translate", str(trained), f"--input={path}", f"--output={output}"]
    path.write_bytes(text.encode() + b"\xfc\n")
    assert main(arguments) == 2
    assert "line 6: not UTF-8" in capsys.readouterr().err
    assert (output.read_text(), set(tmp_path.iterdir())) == ("earlier", {path, output})
    path.write_text(text)
    output.chmod(0o600)
    assert main(arguments) == 0
    assert output.read_text() == text.upper()
    assert output.stat().st_mode & 0o777 == 0o600


def test_a_descriptor_as_the_output_keeps_what_its_file_holds(trained, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    source.write_text(LINES[0])
    target.write_text("earlier\n")
    with target.open("ab") as stream:
        output = f"--output=/dev/fd/{stream.fileno()}"
        assert main(["translate", str(trained), f"--input={source}", output]) == 0
    assert target.read_text() == f"earlier\n{LINES[0].upper()}\n"
