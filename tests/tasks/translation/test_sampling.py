import json
import os
import pty
import select
import subprocess
import sys

import pytest

import jaxmt

LINES = ["cats drink milk", "", "cats drink milk"]


def test_samples_follow_from_their_seed_line_and_number(trained, printed, tmp_path, refused):
    model = jaxmt.load(trained)

    def texts(lines=LINES, count=4, **options):
        lists = model.sample(lines, count, temperature=4, batch_size=8, **options)
        return [[x.text for x in each] for each in lists]

    drawn = texts()
    assert drawn[1] == [""] * 4 and drawn[0] != drawn[2] and len(set(drawn[0])) > 1
    assert texts(count=3) == [each[:3] for each in drawn] and texts(seed=2) != drawn
    assert texts(LINES[2:] * 2, first_line=2)[0] == drawn[2]

    options = "--prompt=cats drink milk", "--count=8", "--temperature=4", "--format=jsonl"
    listed = json.loads(printed("sample", trained, *options))["hypotheses"]
    assert [x["text"] for x in listed[:4]] == drawn[0]
    scores = model.score(LINES[:1] * 8, [x["text"] for x in listed]).log_probs
    assert [x["log_prob"] for x in listed] == pytest.approx(scores, abs=1e-3)
    assert "top-p must be" in refused("sample", trained, "--prompt=cats", "--top-p=0")


def test_translate_answers_each_line_at_a_terminal(trained):
    keyboard, terminal = pty.openpty()
    line = [sys.executable, "-m", "jaxmt", "translate", str(trained)]
    with subprocess.Popen(line, stdin=terminal, stdout=subprocess.PIPE, text=True) as process:
        try:
            for typed in "cats drink milk", "", "dogs eat":
                os.write(keyboard, f"{typed}\n".encode())
                assert select.select([process.stdout], [], [], 120)[0]
                assert process.stdout.readline() == f"{typed.upper()}\n"
            os.write(keyboard, b"\x04")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
