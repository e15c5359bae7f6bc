import json
import subprocess
import sys

import pytest

from jaxmt.cli.main import main
from tests.helpers import command, flags, plain_config, read_json, write_pair


def test_translate_writes_one_line_per_input_line(trained):
    text = "\ufeffcats drink milk\r\n\n   \ndogs\u2028eat\rZörblat"
    out, _ = command("translate", trained, "--replace-unk", stdin=text.encode())
    assert out == "CATS DRINK MILK\n\n\nDOGS EAT Zörblat\n"


def test_nbest_lists_as_json_lines(trained, tmp_path):
    (tmp_path / "in").write_text("cats drink milk\n\n")
    options = f"--input={tmp_path}/in", f"--output={tmp_path}/out", "--nbest=3", "--format=jsonl"
    assert main(["translate", str(trained), *options]) == 0
    first, blank = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert (first["source"], first["hypotheses"][0]["text"]) == (
        "cats drink milk",
        "CATS DRINK MILK",
    )
    assert (len(first["hypotheses"]), [h["text"] for h in blank["hypotheses"]]) == (3, [""])


def test_score_and_evaluate_reproduce_the_runs_result(trained, tiny, capsys):
    result, test = read_json(trained / "result.json")["test"], tiny["data.test"]
    assert (
        main(["score", str(trained), f"--source={test}.en", f"--target={test}.de", "--json"]) == 0
    )
    scores = json.loads(capsys.readouterr().out)
    assert (scores["tokens"], len(scores["log_probs"])) == (result["tokens"], 9)
    assert scores["perplexity"] == pytest.approx(result["perplexity"])

    options = f"--hyp={trained}/eval/test.txt", f"--ref={test}.de", "--tokenize=none", "--json"
    assert main(["evaluate", *options]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores.pop("warnings") == [] and scores.items() <= result.items()
    assert main(["evaluate", *options, f"--ref={trained}/eval/test.txt"]) == 0
    assert json.loads(capsys.readouterr().out)["bleu"] == pytest.approx(100)


@pytest.mark.parametrize("verb", [["train"], ["sweep", "run"]], ids=" ".join)
@pytest.mark.parametrize("split", ["train", "dev", "test"])
def test_bad_files_are_refused_before_the_first_step(verb, split, tiny, tmp_path, refused):
    prefix = write_pair(tmp_path / "bad", ["a"] * 10, ["b"] * 9)
    arguments = *verb, "--config=luong", f"--workdir={tmp_path}/run"
    arguments += (*flags(tiny | {f"data.{split}": prefix}),)
    assert f"{prefix}.en has 10, {prefix}.de has 9" in refused(*arguments)
    (tmp_path / "bad.de").write_bytes(b"a\n\xfc\n")
    assert f"{prefix}.de, line 2: not UTF-8" in refused(*arguments)
    (tmp_path / "bad.de").unlink()
    assert f"no file {prefix}.de" in refused(*arguments)
    assert not list(tmp_path.glob("run/[!.]*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --config=luong --config.model.dropuot=0.1", "model.dropout"),
        ("sweep run --config=luong --grid=model.dropuot=0.1,0.2", "model.dropout"),
        ("sweep run --config=luong --grid=model.dropout", "KEY=A,B"),
        ("train --config=luong --config.model.dropout", "needs a value"),
        ("train --config=luong --config.data.target_lang=fr", "languages en and de"),
        ("train", "--config"),
        ("translate nowhere", "not a run folder"),
        ("translate nowhere --nbest=2 --format=text", "jsonl"),
        ("translate nowhere --output=no/such/folder", "cannot write"),
        ("sweep report nowhere", "not a sweep folder"),
        ("evaluate --hyp=absent --ref=absent", "cannot read absent"),
        ("evaluate --hyp=a --gold=b", "--alignments and --gold"),
        ("inspect nowhere", "not a run folder"),
        ("inspect nowhere --input=a", "--html"),
        ("inspect nowhere --diff=a --nearest=b", "either"),
        ("export nowhere --output=a", "not a run folder"),
    ],
)
def test_a_mistake_exits_2_with_one_message(arguments, message, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refused(*arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_diverged_run_exits_1_and_false_turns_an_option_off(tiny, tmp_path):
    settings = tiny | {"train.learning_rate": 1e30, "model.attention.scale": False}
    arguments = "train", plain_config(tmp_path), f"--workdir={tmp_path}/run", *flags(settings)
    assert main([*arguments, "--config.model.input_feeding", "False"]) == 1
    assert read_json(tmp_path / "run/config.json")["model"]["input_feeding"] is False


def test_a_dry_run_lists_trials_and_writes_nothing(tmp_path, capsys):
    options = f"--workdir={tmp_path}/sweep", "--only=global-[dg]*", "--seeds=1,2", "--dry-run"
    assert main(["sweep", "run", "--config=luong", *options]) == 0
    expected = [f"global-{score}/seed-{seed}" for seed in (1, 2) for score in ("dot", "general")]
    _, _, *lines, total = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == expected and total.startswith("4 trials to run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", ["--help", "evaluate --hyp=f --ref=f", "sweep status ."])
def test_light_commands_do_not_import_jax(arguments, tmp_path):
    (tmp_path / "f").write_text("a b c d\n")
    plan = {"format_version": 1, "name": "", "baseline": "", "published_label": "", "rows": []}
    (tmp_path / "sweep.json").write_text(json.dumps(plan))
    line = [sys.executable, "-X", "importtime", "-m", "jaxmt", *arguments.split()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "jaxmt.cli.main" in imported and "jax" not in imported
