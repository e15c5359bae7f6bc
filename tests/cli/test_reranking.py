import json

import pytest
from sacrebleu.metrics import BLEU

import jaxmt
from jaxmt.cli.main import main
from jaxmt.text import nbest

SOURCES = ["cats drink the red milk", "", "the big dogs eat fish"]
# The system prefers a wrong candidate each time, by more than the model can make up for.
LISTS = """\
0 ||| CATS DRINK THE RED FISH ||| LM= -1 TM= 0 1 ||| 0 ||| 0-0
2 ||| THE BIG DOGS EAT MILK ||| LM= -1 TM= 0 2 ||| 0

0 ||| CATS DRINK THE RED MILK ||| LM= -1 TM= 0 2 ||| -100
2 ||| THE BIG DOGS EAT FISH ||| LM= -1 TM= 0 1 ||| -100
"""


@pytest.fixture
def files(tmp_path):
    texts = {"source": "\n".join(SOURCES), "ref": "\n".join(SOURCES).upper(), "nbest": LISTS}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    return [f"--{name}={tmp_path / name}" for name in ("source", "nbest")]


def test_features_in_each_notation():
    line = "1 |||  ||| d: 1 LM0= -3e1 d: 2 w=4 ||| 5"
    assert nbest.parse([line], "x", 2) == [[], [("", {"d": 1, "d 2": 2, "LM0": -30, "w": 4}, 5)]]
    assert nbest.parse([nbest.as_line(0, "a ||| b", {}, 1)], "x", 1) == [[("a ||| b", {}, 1)]]


def test_weights_are_even_or_tuned_or_read(trained, files, tmp_path, printed):
    right = [line.upper() for line in SOURCES]
    assert printed("rerank", trained, *files).splitlines()[0].endswith("FISH")
    dev = [f"--dev-{name}={tmp_path / name}" for name in ("source", "nbest", "ref")]
    saved = tmp_path / "weights.json"
    assert printed("rerank", trained, *files, *dev, f"--save-weights={saved}").splitlines() == right
    assert list(json.loads(saved.read_text()))[:4] == ["total", "words", "run 1", "system LM"]
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"system sparse": 9}))
    assert printed("rerank", trained, *files, f"--weights={saved}").splitlines() == right


def test_tuning_scores_joined_text_by_its_script_and_skips_blank_references(
    trained, files, tmp_path, capsys
):
    outputs = ["今天天气很好", "", "我们去公园"]
    references = [["今天天气很好我们去学校", "", "我们去公园看花"], [None, None, "我们去公园吧"]]
    lines = [nbest.as_line(n, "@@ ".join(x), {}, 0) for n, x in enumerate(outputs) if x]
    (tmp_path / "nbest").write_text("\n".join(lines), "utf-8")
    rows = (f"{first}\t{second or ''}\n" for first, second in zip(*references, strict=True))
    (tmp_path / "ref").write_text("".join(rows), "utf-8")
    dev = [f"--dev-{name}={tmp_path / name}" for name in ("source", "nbest", "ref")]
    assert main(["rerank", str(trained), *files, *dev, "--num-refs=2"]) == 0
    said, expected = capsys.readouterr().err, BLEU(tokenize="zh").corpus_score(outputs, references)
    assert f"Dev BLEU: {expected.score:.2f} by" in said and expected.score > 20
    assert "@@ were joined" in said and "unit is the character" in said


def test_jaxmts_own_lists_are_reranked_by_half_the_total_and_half_log_p(
    trained, files, tmp_path, printed
):
    lists = printed(
        "translate", trained, f"--input={tmp_path}/source", "--nbest=3", "--format=moses"
    )
    best, second, _ = nbest.parse(lists.splitlines(), "x", 3)[0]
    scores = jaxmt.load(trained).score(SOURCES[:1] * 2, [best.text, second.text]).log_probs
    assert [x.features["log_prob"] for x in (best, second)] == pytest.approx(scores, abs=1e-3)
    for lead, winner in (-0.01, best), (0.01, second):
        totals = 0, scores[0] - scores[1] + lead
        lines = [
            nbest.as_line(0, x.text, {}, total)
            for x, total in zip((best, second), totals, strict=True)
        ]
        (tmp_path / "nbest").write_text("\n".join([*lines, "2 ||| a ||| ||| 0"]))
        assert printed("rerank", trained, *files).splitlines()[0] == winner.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("CATS", "nbest, line 1: expected NUMBER"),
        ("\n3 ||| a ||| ||| 0", "nbest, line 2: there is no sentence 3"),
        ("0 ||| a ||| LM= nan ||| 0", "nbest, line 1: 'nan' is not a finite"),
        ("2 ||| a ||| ||| 0", "no candidate numbered 0"),
        ("", "has no candidates"),
    ],
)
def test_bad_lists_are_refused_before_a_run_is_opened(content, message, files, tmp_path, refused):
    (tmp_path / "nbest").write_text(content)
    assert message in refused("rerank", "absent", *files)


def test_bad_options_are_refused(files, tmp_path, refused):
    (tmp_path / "weights").write_text('{"run 2": 1}')
    assert "has 'run 2'" in refused("rerank", "absent", *files, f"--weights={tmp_path}/weights")
    assert "tuning needs" in refused("rerank", "absent", *files, "--dev-ref=x")
    assert "would overwrite" in refused("rerank", "absent", *files, f"--output={tmp_path}/nbest")
