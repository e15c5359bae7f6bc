"""How folders/ was written, by the code of the first release (commit e84430c).

The files are never made anew: a test that fails against them has found a broken promise. This
script is their record, and runs only against that commit, whose internals it reads.

All data is synthetic. The script works in an empty /data, because a run stores the paths of its
input. Each folder is one archive, as a checkpoint alone is some 25 files. Only the sweep's page and
figures are left out, which every report draws again.
"""

import io
import json
import os
import random
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import jax
import numpy as np
import sentencepiece
import soundfile
from PIL import Image, ImageDraw

import jaxmt
from jaxmt.data.corpora import catalog
from jaxmt.text.lines import Text
from tests.release import outputs, surface
from tests.release.outputs import DATA, FOLDERS

INPUTS = Path(DATA, "inputs")
LINES = 6
NOISE = 1e-3  # thousands of times a float32's rounding


def section(name, **settings):
    return {f"{name}.{key.replace('__', '.')}": value for key, value in settings.items()}


def own(name):
    return section(
        "data", train=f"{INPUTS}/{name}", dev=f"{INPUTS}/held-{name}", test=f"{INPUTS}/held-{name}"
    )


SMALL = section("model", hidden_size=12, embed_size=8, num_layers=1, dropout=0.1)
SMALL |= section("train", steps=300, epochs=1000, batch_size=8, shapes=1, devices=1)
SMALL |= section("train", learning_rate=0.02, checkpoint_every=1000, log_every=100)
SMALL |= section("decode", beam_size=2, batch_size=200)
TEXT = SMALL | own("pairs") | section("data", tokenize="moses")
STREAM = SMALL | own("pairs.en") | section("train", window=6) | section("decode", probe=False)
APPLIED = SMALL | section("train", dev_beam_size=2)
PICTURES = APPLIED | section("data", image__height=16, image__max_width=32)
PICTURES |= section("model", grid__filters=8) | section("train", warmup_steps=20)

RUNS = {
    "recurrent": (
        "luong",
        TEXT
        | section("data", case="truecase", annotation="posunk", links=f"{INPUTS}/aligned.txt")
        | section("model", num_layers=2, output_dropout=0.1)
        | section("model", attention__window="local_p", attention__radius=2)
        | section("train", checkpoint_every=150)
        | section("decode", learn_dictionary=True, length_penalty=0.6, coverage_penalty=0.1),
    ),
    "transformer": (
        "luong",
        TEXT
        | section("data", units="bpe", merges=60, min_count=1, case="lower")
        | section("model", encoder="transformer", decoder="transformer", tie_embeddings="all")
        | section("model", embed_size=12, transformer__heads=2, transformer__feedforward_size=16)
        | section("train", schedule="inverse_sqrt", warmup_steps=30, label_smoothing=0.1)
        | section("train", batch_tokens=160),
    ),
    "speller": (
        "luong",
        TEXT
        | section("model", embedder="hybrid", speller="separate_path", output="hierarchical")
        | section("model", characters__embed_size=4, characters__max_length=8, cell="gru")
        | section("model", bidirectional=True, reverse_source=False, bridge="backward")
        | section("model", attention__score="concat", attention__order="before", readout="maxout")
        | section("model", init="orthogonal")
        | section("train", optimizer="adadelta", learning_rate=1.0, normalize="sentences"),
    ),
    "plugin": (
        "luong",
        SMALL
        | own("pairs")
        | section("data", units="sentencepiece", source_codes=f"{INPUTS}/pieces.model")
        | section("model", encoder="convolutional", cell="plugin:Gated", init="uniform")
        | section("model", attention__score="plugin:Cosine", attention__window="plugin:Fading")
        | section("train", optimizer="sgd", learning_rate=0.3, normalize="sentences")
        | section("model", init_range=0.4)
        | section("train", steps=900, schedule="halving", decay_after=28, decay_every=3),
    ),
    "lm_counts": ("lm", own("pairs.en") | {"model.order": 3, "data.min_count": 2}),
    "lm_recurrent": (
        "lm",
        STREAM
        | section("model", decoder="recurrent", cell="mogrifier", mogrifier__rounds=2)
        | section("model", tie_embeddings="target", variational=True, input_dropout=0.2)
        | section("model", state_dropout=0.1, embedding_dropout=0.1, weight_dropout=0.1)
        | section("train", optimizer="rmsprop", weight_decay=1e-4, average_after=4),
    ),
    "lm_transformer": (
        "lm",
        STREAM
        | section("model", decoder="transformer", embedder="char_cnn", embed_size=12)
        | section("model", characters__embed_size=4, characters__widths=2, characters__filters=4)
        | section("model", transformer__positions="relative", transformer__memory=6)
        | section("model", transformer__heads=2, transformer__feedforward_size=16)
        | section("model", transformer__pre_norm=True),
    ),
    "algorithms": ("applications/algorithms:toy", APPLIED),
    "summarization": (
        "applications/summarization:toy",
        APPLIED | {"model.embed_size": 12, "data.vocab_size": 60},
    ),
    "parsing": ("applications/parsing:toy", APPLIED),
    "question_answering": (
        "applications/question_answering:toy",
        APPLIED | {"model.embed_size": 12},
    ),
    "inference": ("applications/inference:toy", APPLIED),
    "speech": ("applications/speech:toy", APPLIED | own("speech.tsv")),
    "image_to_latex": (
        "applications/image_to_latex:toy",
        PICTURES
        | own("formulas.tsv")
        | section("model", grid__read_rows=True)
        | section("train", learning_rate=0.004, steps=1000),
    ),
    "captioning": ("applications/captioning:toy", PICTURES | own("scenes.tsv")),
}
SWEPT = {"model.hidden_size": 8, "model.embed_size": 8, "data.vocab_size": 40}
SWEPT |= {"train.steps": 200, "train.devices": 1, "decode.beam_size": 1}
SWEEP = ["sweep", "run", "--config=vocabulary:toy", "--only=words*", "--seeds=1,2", "--jobs=1"]
SWEEP += ["--grid=model.cell=lstm,gru", *(f"--config.{key}={x}" for key, x in SWEPT.items())]


def write(name, lines):
    (INPUTS / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_pairs():
    """Raw text, word for word, with names that are seen once."""
    chance = random.Random(1)
    parts = [
        {"The": "Die", "One": "Eine", "Ann's": "Annas"},
        {"old": "alte", "small": "kleine", "green": "grüne"},
        {"cat": "Katze", "goat": "Ziege", "owl": "Eule"},
        {"sees": "sieht", "hears": "hört", "greets": "grüßt"},
    ]

    def pair():
        words = [chance.choice(list(part.items())) for part in parts]
        name = "".join(chance.choice("bklmr") + chance.choice("aio") for _ in range(3)).title()
        words.append(chance.choice([(name, name), ("them", "sie"), ("us", "uns")]))
        del words[1 : chance.randint(1, 2)]
        end = chance.choice(".!")
        return [" ".join(side) + end for side in zip(*words, strict=True)]

    training = [pair() for _ in range(203)]
    for name, pairs in ("pairs", training), ("held-pairs", [pair() for _ in range(LINES)]):
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            write(f"{name}.{language}", lines)
    places = [range(len(source.split())) for source, _ in training]
    write("aligned.txt", (" ".join(f"{x}-{x}" for x in each) for each in places))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for each in training for line in each),
        model_writer=(model := io.BytesIO()),
        vocab_size=70,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    (INPUTS / "pieces.model").write_bytes(model.getvalue())


def write_media():
    """Two of three things, side by side: pitches, marks or coloured squares."""
    lists = {"speech": [], "formulas": [], "scenes": []}
    noise = np.random.default_rng(1)
    for first, second in np.ndindex(3, 3):
        stem, times = f"{first}{second}", np.arange(800 + 80 * first) / 8000
        wave = np.concatenate([np.sin(2 * np.pi * 500 * 2**x * times) for x in (first, second)])
        wave = wave / 2 + noise.normal(0, 0.01, len(wave))
        soundfile.write(INPUTS / f"{stem}.wav", wave, 8000)
        formula, scene = Image.new("L", (32, 16), "white"), Image.new("RGB", (48, 24), "white")
        for place, x in enumerate((first, second)):
            mark = 16 * place + 3, 2 + 4 * x, 16 * place + 12, 4 + 5 * x
            ImageDraw.Draw(formula).rectangle(mark, "black")
            square = 24 * place + 4, 4, 24 * place + 19, 19
            ImageDraw.Draw(scene).rectangle(square, ("red", "green", "blue")[x])
        for name, image, words, join in [
            ("speech", None, ("lo", "mid", "hi"), " "),
            ("formulas", formula, (r"\alpha", "x^{2}", r"\frac{1}{y}"), "+"),
            ("scenes", scene, ("a red square", "a green square", "a blue square"), " and "),
        ]:
            file = f"{name}-{stem}.png" if image else f"{stem}.wav"
            if image:
                image.save(INPUTS / file)
            lists[name].append(f"{file}\t{words[first]}{join}{words[second]}")
    for name, lines in lists.items():
        write(f"{name}.tsv", lines)
        write(f"held-{name}.tsv", lines[:LINES])


def lines_of(folder):
    """The first dev examples."""
    settings = surface.read_json(folder / "config.json")
    data = settings["data"]
    if settings["model"]["encoder"] == "none":
        return {"targets": list(Text.file(Path(data["dev"])))}
    if not data["dev"]:
        place = catalog.from_name(data["corpus"], "dev", ("en", "de"))
    elif data["format"] == "parallel":
        place = catalog.from_files(data["dev"], ("en", "de"))
    else:
        rows = [line.split("\t") for line in Text.file(Path(data["dev"]))]
        return {"sources": [f"{INPUTS}/{x}" for x, _ in rows], "targets": [x for _, x in rows]}
    split = place.read()
    return {"sources": split.sources[:LINES], "targets": split.targets[:LINES]}


def safely_written(model, case):
    """None for a line whose text depends on a close call: it changes under noise on the weights."""
    found, exact = outputs.written(model, case), model._weights
    if case["overrides"].get("train.steps"):  # counts are the same on any processor
        noise = np.random.default_rng(0)
        for _ in range(12):
            model._weights = jax.tree.map(
                lambda x: x * noise.normal(1, NOISE, x.shape).astype(x.dtype), exact
            )
            again = outputs.written(model, case)
            assert again != found
            found = [
                x if x and x["text"] == y["text"] else None
                for x, y in zip(found, again, strict=True)
            ]
        model._weights = exact
    assert sum(map(bool, found)) >= LINES // 2
    return found


def answers(folder, case):
    model = jaxmt.load(folder, **outputs.plugin(case))
    found = {"step": model.step, "scores": outputs.scores(model, case)}
    return found | {"written": safely_written(model, case)}


def make_run(name, scratch):
    folder = Path(name)
    case = dict(zip(("config", "overrides"), RUNS[name], strict=True))
    result = jaxmt.train(case["config"], folder, case["overrides"] | outputs.plugin(case))
    assert result["status"] == "done"
    case |= lines_of(folder)
    case |= {"weights": outputs.weights(folder), **answers(folder, case)}
    if name == "recurrent":
        case["insides"] = outputs.insides(jaxmt.load(folder), case)
    if name == "lm_counts":
        case["recounted"] = outputs.recounted(case, scratch / "begun")
        case["arpa"] = outputs.arpa(folder)[::10]
    else:
        case["resumed"] = outputs.resumed(case, shutil.copytree(folder, scratch / "resumed"))
        case["begun"] = outputs.begun(case, scratch / "begun")
    return case


def make_export(name, make, run):
    case = {"run": run, "overrides": RUNS[run][1], **lines_of(Path(run))}
    case["steps"] = make(run, name)
    return case | {"weights": outputs.weights(name), **answers(name, case)}


def make_sweep():
    surface.command(*SWEEP, "--workdir=sweep")
    surface.command("sweep", "evaluate", "sweep", "--beam=2", "--name=wider", "--jobs=1")
    for pattern in "report.figures", "report.html":
        for path in list(Path("sweep").rglob(pattern)):
            (shutil.rmtree if path.is_dir() else os.remove)(path)
    status = json.loads(surface.command("sweep", "status", "sweep", "--json"))["trials"]
    reusing = next(Path("sweep").glob("words-dictionary*/seed-2"))
    case = {"command": SWEEP, "overrides": SWEPT, "reusing": reusing.as_posix()}
    case |= {"status": status, **lines_of(reusing)}
    return case | answers(reusing, case)


def store(name, case=None):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FOLDERS / f"{name}.tar.xz", "x:xz") as archive:
        archive.add(name, filter=anonymous)
    if case:
        (FOLDERS / f"{name}.json").write_text(json.dumps(case, ensure_ascii=False) + "\n", "utf-8")
    print("Stored", name, file=sys.stderr)


def main():
    FOLDERS.mkdir()
    INPUTS.mkdir(parents=True)
    os.chdir(DATA)
    write_pairs()
    write_media()
    store("inputs")
    for name in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            store(name, make_run(name, Path(scratch)))
    store("export", make_export("export", jaxmt.export, "transformer"))
    store("average", make_export("average", jaxmt.average, "recurrent"))
    store("sweep", make_sweep())


if __name__ == "__main__":
    main()
