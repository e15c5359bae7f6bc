"""Measure BLEU by length and the alignment error rate on Europarl, against eflomal and a diagonal.

The global model is also trained with its attention guided by eflomal's links.

Run it in a checkout: python -m experiments.alignment --corpus=DIR --gold=DIR
docs/results.md describes the two folders. Repeat the command to resume.
"""

import argparse
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jaxmt
from experiments.common import run_with_progress
from jaxmt.data import user_files
from jaxmt.runtime import files
from jaxmt.sweeps.run import evaluate_sweep
from jaxmt.text import links
from jaxmt.text.lines import Text, read_parallel

LANGUAGES = ("en", "de")
ROWS = "*-[ag]*"  # no-attention, and the three windows with the general score
SETTINGS = {
    "data.vocab_size": 5000,
    "data.links_base": 1,  # RWTH's file counts from 1, and names the German word first
    "data.links_reversed": True,
    "model.bidirectional": True,
    "model.reverse_source": False,
    "model.layer_norm": True,
    "model.tie_embeddings": "target",
    "train.learning_rate": 0.003,
    "train.batch_size": 32,
    "train.epochs": 8,
    "decode.bleu_tokenize": "none",  # the corpus is tokenised
    "decode.split_sentences": False,  # the experiment is about long lines
    "decode.max_length_ratio": 2.0,
    "decode.max_length_extra": 10,
}
GUIDANCE = Path(__file__).parents[1] / "examples" / "guided_alignment.py"

Pairs = list[tuple[str, str]]
Alignments = list[set[links.Link]]


def write_lines(path: Path, lines: Iterable[str]) -> None:
    files.write_text(path, "".join(f"{line}\n" for line in lines))


def read_pairs(prefix: Path) -> Pairs:
    """Return the lowercased sentence pairs of PREFIX.en and PREFIX.de."""
    split = user_files.from_files(str(prefix), LANGUAGES).read()
    return [(a.lower(), b.lower()) for a, b in zip(split.sources, split.targets, strict=True)]


def write_pairs(prefix: Path, pairs: Pairs) -> None:
    for language, lines in zip(LANGUAGES, zip(*pairs, strict=True), strict=True):
        write_lines(prefix.with_suffix(f".{language}"), lines)


def eflomal(program: str, pairs: Pairs, prefix: Path) -> list[Alignments]:
    """Align the pairs with eflomal, and return its links in both directions.

    The first alignments have at most one link for each German word, and the second for each English
    word. eflomal takes no seed, so its first result is kept at `prefix` and reused.
    """
    paths = [prefix.with_suffix(suffix) for suffix in (".en", ".de", ".forward", ".reverse")]
    if not prefix.with_suffix(".done").exists():
        if not shutil.which(program):
            raise jaxmt.InputError(f"the program {program} was not found: pip install eflomal")
        write_pairs(prefix, pairs)
        options = (f"-{letter}{path}" for letter, path in zip("stfr", paths, strict=True))
        subprocess.run([program, "--overwrite", *options], check=True)
        prefix.with_suffix(".done").touch()
    return [[x.sure for x in links.parse(Text.file(path), str(path))] for path in paths[2:]]


def diagonal(pairs: Pairs) -> Alignments:
    """Link each target word to the source word at the same relative position in its sentence."""
    sizes = ((len(source.split()), len(target.split())) for source, target in pairs)
    return [{(int((j + 0.5) * s / t), j) for j in range(t)} for s, t in sizes]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.alignment", description=__doc__)
    add = parser.add_argument
    add(
        "--corpus",
        type=Path,
        required=True,
        help="a folder with {train,dev,test}.{en,de}, plain or .gz",
    )
    add("--gold", type=Path, required=True, help="a folder with gold.{en,de,talp}")
    add("--workdir", type=Path, default=Path("runs/europarl"), help="the folder for the runs")
    add("--eflomal", default="eflomal-align", metavar="PROGRAM", help="the aligner's command")
    add(
        "--output",
        type=Path,
        metavar="JSON",
        help="the file for the results (default: WORKDIR/alignment.json)",
    )
    given = parser.parse_args(argv)
    data, sweep = given.workdir / "data", given.workdir / "sweep"

    train, dev = (read_pairs(given.corpus / name) for name in ("train", "dev"))
    gold, talp = read_pairs(given.gold / "gold"), Text.file(given.gold / "gold.talp")
    true_links = read_parallel([talp])[0]
    sure, possible = zip(*links.parse_gold(true_links, talp.origin, 1, True), strict=True)
    forward, reverse = eflomal(given.eflomal, gold + dev + train, data / "eflomal")
    baselines = {
        "eflomal": forward,
        "eflomal, both directions intersected": list(map(set.intersection, forward, reverse)),
        "diagonal": diagonal(gold),
    }

    # The dev set gets eflomal's links, so that the gold ones play no part in any choice.
    write_pairs(data / "dev", dev)
    guessed = forward[len(gold) : len(gold) + len(dev)]
    write_lines(
        data / "dev.links", (links.as_line((j + 1, i + 1) for i, j in sorted(x)) for x in guessed)
    )
    write_pairs(data / "gold", gold)
    write_lines(data / "gold.links", true_links)
    places = {"train": given.corpus / "train", "dev": data / "dev", "test": given.corpus / "test"}
    settings = SETTINGS | {f"data.{name}": str(path) for name, path in places.items()}
    table = jaxmt.sweep("luong:multi30k", sweep, settings, seeds=[1], only=ROWS)

    # The guiding links come from the training pairs alone, so no model learns of a gold sentence.
    eflomal(given.eflomal, train, data / "guide")
    settings |= {"plugin": str(GUIDANCE), "train.loss_term": "plugin:guidance"}
    settings |= {"options.links": str(data / "guide.forward")}
    guided_sweep, delays = given.workdir / "guided", {"options.delay": [0, 1]}
    guided = jaxmt.sweep(
        "luong:multi30k", guided_sweep, settings, seeds=[1], only="global-general", grid=delays
    )

    results: dict[str, Any] = {
        "rows": _figures(table, sweep, data / "gold"),
        "guided": _figures(guided, guided_sweep, data / "gold"),
        "baselines": {
            name: jaxmt.alignment_scores(found[: len(gold)], sure, possible)
            for name, found in baselines.items()
        },
        "shared_settings": table["shared_settings"],
    }
    files.write_json(given.output or given.workdir / "alignment.json", results)


def _figures(table: dict[str, Any], sweep: Path, gold: Path) -> dict[str, Any]:
    """Score a sweep on the gold alignments, and return the figures of each row of its `table`."""
    aligned = evaluate_sweep(sweep, {"data.test": str(gold)}, name="gold")
    return {
        row["name"]: _row_figures(row, on_gold, sweep / row["name"] / "seed-1")
        for row, on_gold in zip(table["rows"], aligned["rows"], strict=True)
    }


def _row_figures(row: dict[str, Any], on_gold: dict[str, Any], run: Path) -> dict[str, Any]:
    """Return a row's scores, from its reports on the test set and on the gold alignments."""
    return {
        **{key: row[key]["mean"] for key in ("perplexity", "bleu", "bleu_replaced", "window_cut")},
        "by_length": [x | {"bleu": x["bleu"]["mean"]} for x in row["by_length"]],
        "dev_aer": row["dev"]["aer"]["mean"],
        "aer": on_gold["aer"]["mean"],
        "link_alignment": files.read_json(run / "eval/gold/result.json")["link_alignment"],
        "seconds": row["seconds"],
    }


if __name__ == "__main__":
    run_with_progress("alignment", main)
