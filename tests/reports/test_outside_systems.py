"""Other systems' translations as rows. All text here is synthetic, and sacreBLEU is the oracle."""

import gzip
import json
import random
import shutil

import pytest
import sacrebleu
from sacremoses import MosesTokenizer

import jaxmt
from tests.helpers import TINY, WORDS, flags, plain_config, read_json, write_pair
from tests.release.test_folders import unpack


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def damaged(lines, share, seed=0):
    """Return the lines with about this share of their inner words replaced."""
    rng = random.Random(seed)
    return [
        " ".join(
            [words[0], *("zzz" if rng.random() < share else x for x in words[1:-1]), words[-1]]
        )
        for words in (line.split() or [""] for line in lines)
    ]


def sentences(count, seed):
    rng = random.Random(seed)
    drawn = (rng.sample(WORDS, rng.randint(5, 8)) for _ in range(count))
    return [f"{first.title()}, {' '.join(rest)}." for first, *rest in drawn]


def rows_of(report):
    return {row["name"]: row for row in report["rows"]}


def pair_of(report, *names):
    return next(pair for pair in report["pairs"] if set(pair["rows"]) == set(names))


# In a sweep that an earlier release stored.


@pytest.fixture
def sweep(tmp_path):
    return unpack("sweep", tmp_path)


@pytest.fixture
def llm(sweep, tmp_path):
    stored = read_json(min(sweep.glob("*/seed-1/eval/test.json")))
    return write(tmp_path / "llm.txt", damaged(stored["references"], 0.2))


def test_a_runs_own_translations_get_its_scores(sweep):
    outputs = min(sweep.glob("*/seed-1/eval/test.txt"))
    own = read_json(outputs.parents[1] / "result.json")["test"]
    row = rows_of(jaxmt.report(sweep, systems={"copy": outputs}).data)["copy"]
    assert (row["bleu"]["mean"], row["chrf"]["mean"]) == pytest.approx((own["bleu"], own["chrf"]))
    assert row["outside"] and row["compared_in"] == 1 and row["perplexity"]["mean"] is None
    assert not (sweep / "systems.json").exists()


def test_a_system_is_remembered_replaced_renamed_and_removed(sweep, llm, printed, tmp_path):
    def reported(*options):
        return json.loads(printed("sweep", "report", sweep, "--json", *options))

    before, lines = reported(), llm.read_text("utf-8").splitlines()
    first = reported(f"--system=llm:{llm}", "--baseline=llm")
    assert list(rows_of(first)) == [*rows_of(before), "llm"]
    for key in "shared_settings", "uncontrolled_settings", "departures":
        assert first[key] == before[key]
    assert [x["rows"] for x in first["factors"]] == [x["rows"] for x in before["factors"]]

    llm.unlink()
    sweep = sweep.rename(tmp_path / "moved")
    assert reported() == first
    worse = reported(f"--system=llm:{write(llm, damaged(lines, 0.6, 1))}")
    assert rows_of(worse)["llm"]["chrf"]["mean"] < rows_of(first)["llm"]["chrf"]["mean"]

    printed("sweep", "rename", sweep, "llm", "gpt")
    renamed = read_json(sweep / "report.json")
    assert renamed["baseline"] == "gpt" and list(rows_of(renamed)) == [*rows_of(before), "gpt"]
    printed("sweep", "remove", sweep, "gpt")
    assert read_json(sweep / "report.json") == before
    assert (sweep / ".removed/gpt.txt").read_bytes() == llm.read_bytes()


@pytest.mark.slow
def test_a_system_survives_storing_and_joining(sweep, llm, refused, tmp_path):
    jaxmt.report(sweep, systems={"llm": llm}).write()
    report, file = jaxmt.report(sweep), tmp_path / "results.json"
    report.store(file)
    assert b"zzz" not in file.read_bytes()
    for places in [file], [file, sweep], [sweep, file]:
        again = jaxmt.report(places).data
        assert again["pairs"] == report.data["pairs"]
        assert rows_of(again)["llm"]["bleu"] == rows_of(report.data)["llm"]["bleu"]
    assert "holds no sentences" in refused("sweep", "report", file, f"--system=new:{llm}")

    write(llm, damaged(llm.read_text("utf-8").splitlines(), 0.5, 1))
    jaxmt.report(sweep, systems={"llm": llm}).write()
    assert list(rows_of(jaxmt.report([sweep, file]).data))[-2:] == ["llm", "results/llm"]
    jaxmt.report(sweep).store(file)


def test_files_as_people_save_them_give_the_same_row(sweep, llm, tmp_path):
    clean = llm.read_bytes()
    forms = {
        "windows.txt": b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"),
        "unended.txt": clean.removesuffix(b"\n"),
        "padded.txt": clean + b"\n\n",
        "packed.gz": gzip.compress(clean),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
    paths = {name: tmp_path / name for name in ["llm.txt", *forms]}
    rows = rows_of(jaxmt.report(sweep, systems=paths).data)
    assert len({(rows[name]["bleu"]["mean"], rows[name]["chrf"]["mean"]) for name in paths}) == 1


def test_bad_files_and_names_are_refused(sweep, llm, refused, printed, tmp_path):
    lines, row = llm.read_text("utf-8").splitlines(), jaxmt.report(sweep).table.rows[0].name
    short, blank = (
        write(tmp_path / "short", lines[1:]),
        write(tmp_path / "blank", [""] * len(lines)),
    )
    for systems, fault in (
        ([f"a:{short}"], f"short has {len(lines) - 1}, the test set"),
        ([f"a:{write(tmp_path / 'zh', ['我们明天早上去学校看老师'] * len(lines))}"], "segmenter"),
        ([f"a:{blank}"], "has no text"),
        ([f"{row.upper()}:{llm}"], "already has a row"),
        ([f"a:{llm}", f"a:{short}"], "two systems are named a"),
        ([f"a b:{llm}"], "may hold only"),
        ([llm], "takes NAME:FILE"),
    ):
        assert fault in refused("sweep", "report", sweep, *(f"--system={x}" for x in systems))
    assert not (sweep / "systems.json").exists()

    printed("sweep", "report", sweep, f"--system=llm:{llm}")
    assert "outside system named llm" in refused("sweep", "rename", sweep, row, "llm")
    assert "already has a row" in refused("sweep", "rename", sweep, "llm", row)
    assert "part of the sweep" in refused("sweep", "report", sweep, f"--store={sweep}/systems.json")


@pytest.mark.slow
@pytest.mark.pages
def test_the_page_shows_a_systems_sentences(sweep, llm):
    report = jaxmt.report(sweep, systems={"llm": llm})
    assert "zzz" in (report.write() / "report.html").read_text("utf-8")
    assert "llm" not in report.traces()


# In a sweep that is trained here, on held-out text with capitals and punctuation.


@pytest.mark.slow
def test_a_system_follows_the_rows_through_scoring_training_and_a_mirror(tmp_path, printed):
    corpus, folder = sentences(400, 0), tmp_path / "sweep"
    settings = TINY | {"data.holdout": 40, "data.tokenize": "moses", "train.steps": 20}
    settings |= {"data.train": write_pair(tmp_path / "train", corpus, corpus)}
    settings |= {"decode.bleu_tokenize": "auto", "decode.scores": "ter", "decode.beam_size": 1}
    run = "sweep", "run", plain_config(tmp_path), f"--workdir={folder}", "--json", "--jobs=1"
    run += *flags(settings), f"--mirror={tmp_path / 'mirror'}"
    (trained,) = rows_of(json.loads(printed(*run)))

    references = printed("sweep", "report", folder, "--save-sources=-").splitlines()
    assert len(references) == 40 and set(references) <= set(corpus)  # The task is to copy.
    lines = damaged(references, 0.2)
    llm = write(tmp_path / "llm", lines)
    report = json.loads(printed("sweep", "report", folder, f"--system=llm:{llm}", "--json"))
    row = rows_of(report)["llm"]
    for key in "bleu", "chrf", "ter":
        expected = getattr(sacrebleu, f"corpus_{key}")(lines, [references]).score
        assert row[key]["mean"] == pytest.approx(expected)
    assert row["signature"] == rows_of(report)[trained]["signature"] and not row["warnings"]

    options = "--name=tokens", "--config.decode.bleu_tokenize=none", "--json", "--jobs=1"
    row = rows_of(json.loads(printed("sweep", "evaluate", folder, *options)))["llm"]
    ours, theirs = (
        [MosesTokenizer("de").tokenize(line, return_str=True) for line in text]
        for text in (lines, references)
    )
    expected = sacrebleu.corpus_bleu(ours, [theirs], tokenize="none", force=True).score
    assert row["bleu"]["mean"] == pytest.approx(expected) and row["signature"] == "tokenised"
    assert [warning["kind"] for warning in row["warnings"]] == ["rewritten"]
    assert jaxmt.report(folder, evaluation="tokens").sources() == references

    options = "--name=errors", "--config.decode.metric=wer", "--json", "--jobs=1"
    row = rows_of(json.loads(printed("sweep", "evaluate", folder, *options)))["llm"]
    errors, words = " ".join(ours).count("zzz"), len(" ".join(theirs).split())
    assert row["score"]["mean"] == pytest.approx(100 * errors / words)

    assert json.loads(printed(*run)) == report
    shutil.rmtree(folder)
    assert rows_of(json.loads(printed(*run)))["llm"] == rows_of(report)["llm"]
    printed("sweep", "remove", folder, "llm")
    printed(*run)
    shutil.rmtree(folder)
    assert list(rows_of(json.loads(printed(*run)))) == [trained]


# Without a sweep.


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    references = sentences(200, 1)
    texts = {"ref": references, "src": sentences(200, 2), "bad": damaged(references, 0.5)}
    texts |= {"good": damaged(references, 0.1), "twin": damaged(references, 0.1, 1)}
    for name, lines in texts.items():
        write(tmp_path / name, lines)
    return texts


def test_evaluate_compares_several_files(files, printed, refused, tmp_path):
    command = "evaluate", "--hyp", "bad", "llm:good", "--hyp=twin", "--ref=ref"
    report = json.loads(printed(*command, "--json"))
    for name, file in ("bad", "bad"), ("llm", "good"), ("twin", "twin"):
        expected = sacrebleu.corpus_bleu(files[file], [files["ref"]]).score
        assert rows_of(report)[name]["bleu"]["mean"] == pytest.approx(expected)
    assert pair_of(report, "bad", "llm")["p_adjusted"] < 0.05
    assert pair_of(report, "twin", "llm")["p_adjusted"] > 0.05
    assert not report["shared_settings"]
    assert "seed" not in printed(*command).lower()
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(files)

    write(tmp_path / "short", files["good"][1:])
    assert "short has 199, ref has 200" in refused(*command, "--hyp=short")
    assert "short has 199, ref has 200" in refused(*command, "--source=short")
    assert "two systems are named twin" in refused(*command, "--hyp=twin")


def test_evaluate_takes_a_plugins_metric_of_the_sources(files, printed, refused, tmp_path):
    (tmp_path / "ratio.py").write_text(
        "def ratio(hypotheses, references, sources):\n"
        "    return [len(h) / len(s) for h, s in zip(hypotheses, sources)]\n"
    )
    expected = sum(len(h) / len(s) for h, s in zip(files["bad"], files["src"], strict=True)) / 200
    command = "evaluate", "--hyp=bad", "--ref=ref", "--metric=plugin:ratio", "--plugin=ratio.py"
    assert "source" in refused(*command)
    command += "--source=src", "--json"
    assert json.loads(printed(*command))["ratio"] == pytest.approx(expected)
    report = json.loads(printed(*command, "--hyp=good"))
    assert rows_of(report)["bad"]["added"]["ratio"]["mean"] == pytest.approx(expected)
    assert report["compared"]["metric"] == "ratio"


@pytest.mark.slow
@pytest.mark.pages
@pytest.mark.parametrize("options", [[], ["--source=src"]])
def test_evaluate_writes_the_page(files, printed, tmp_path, options):
    printed("evaluate", "--hyp", "bad", "good", "--ref=ref", "--output=out", *options)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "Compare two rows" in page and "zzz" in page
    assert any(line in page for line in files["src"]) == bool(options)


def test_a_shifted_file_draws_a_warning_and_files_get_short_names(tmp_path, printed):
    lines = sentences(120, 0)
    for folder, text in ("acme", damaged(lines, 0.2)), ("other", [*lines[1:], lines[0]]):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / "out.txt", text)
    given = "--hyp", *sorted(tmp_path.glob("*/out.txt")), "--ref", write(tmp_path / "ref", lines)
    rows = rows_of(json.loads(printed("evaluate", *given, "--json")))
    kinds = {name: [x["kind"] for x in row["warnings"]] for name, row in rows.items()}
    assert kinds == {"acme/out.txt": [], "other/out.txt": ["misaligned"]}
