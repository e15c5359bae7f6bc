"""Compare jaxmt's T5 with that of the transformers library: logits, translations and BLEU.

python -m experiments.pretrained --test=newstest2014 --output=FILE [--table=SWEEP]

It needs torch and transformers, and the part `serving` needs CTranslate2.
"""

import argparse
import contextlib
import math
import re
import runpy
import tempfile
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import sacrebleu

import jaxmt
from experiments.benchmark.processes import run_kernel
from experiments.common import software
from jaxmt.data import user_files
from jaxmt.runtime import files, process

MODELS = "google-t5/t5-small", "google/flan-t5-small"
PARTS = "logits", "search", "serving"
PREFIX = "translate English to German: "
COMPARED, BATCH = 20, 16  # pairs whose logits are compared, and sentences in the peer's search
# With no length penalty, both libraries look for the likeliest output.
SEARCH = {"beam_size": 4, "length_penalty": 0.0, "max_length_ratio": 2.0, "max_length_extra": 10}


class Peer:
    """A pretrained encoder-decoder in transformers. `prefix` is put before every source."""

    def __init__(self, model: str | Path, prefix: str, dtype: str = "float32") -> None:
        import transformers

        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, dtype=dtype)
        self.model.requires_grad_(False)
        self._prefix = prefix

    def _batch(self, sources: Sequence[str], **options: Any) -> Any:
        lines = [self._prefix + line for line in sources]
        return self.tokenizer(lines, padding=True, return_tensors="pt", **options)

    def _forced(self, source: str, target: str) -> tuple[Any, Any]:
        """Return the logits for one pair under teacher forcing, and the target's ids."""
        batch = self._batch([source], text_target=[target])
        return self.model(**batch).logits[0], batch.labels[0]

    def logits(self, sources: Sequence[str], targets: Sequence[str]) -> list[np.ndarray]:
        return [found.numpy() for found, _ in map(self._forced, sources, targets)]

    def loss(self, sources: Sequence[str], targets: Sequence[str], smoothing: float = 0) -> float:
        """Return the mean cross-entropy per target token, with this label smoothing."""
        import torch

        found, labels = map(torch.cat, zip(*map(self._forced, sources, targets), strict=True))
        return float(torch.nn.functional.cross_entropy(found, labels, label_smoothing=smoothing))

    def limits(self, sources: Sequence[str]) -> list[int]:
        """Return the longest output, in subwords, that jaxmt's search would allow each source."""
        counts = map(len, self.tokenizer(list(sources), add_special_tokens=False).input_ids)
        ratio, extra = SEARCH["max_length_ratio"], int(SEARCH["max_length_extra"])
        return [math.floor(ratio * count) + extra for count in counts]

    def translate(self, sources: Sequence[str], beam: int, limits: Sequence[int]) -> list[str]:
        """Translate each source into at most its limit of subwords. transformers takes one limit
        for a batch, so only sentences with the same limit share one."""
        options: dict[str, Any] = {"num_beams": beam, "forced_eos_token_id": None}
        options |= {"suppress_tokens": [self.model.config.decoder_start_token_id]}
        options |= {"length_penalty": 0.0} if beam > 1 else {}
        translations = [""] * len(sources)
        for limit in set(limits):
            with_limit = [number for number, allowed in enumerate(limits) if allowed == limit]
            for start in range(0, len(with_limit), BATCH):
                members = with_limit[start : start + BATCH]
                batch = self._batch([sources[number] for number in members])
                ids = self.model.generate(**batch, **options, max_new_tokens=limit)
                texts = self.tokenizer.batch_decode(ids, skip_special_tokens=True)
                for number, text in zip(members, texts, strict=True):
                    translations[number] = " ".join(text.split())
        return translations


def logits(translator: Any, sources: Sequence[str], targets: Sequence[str]) -> list[np.ndarray]:
    """Return jaxmt's logits for each pair, [target, vocabulary], in the pretrained model's order of
    subwords."""
    import jax

    @jax.jit
    def forced(model: Any, batch: Any) -> Any:
        features, _ = model(batch.source, batch.source > 0, batch.previous)
        x, kernel, bias = model.output.operands(features, model.target_embedder.embedding[...])
        return x @ kernel + bias

    batch, rows = translator.batch(sources, targets), translator._tokenizers[1].rows()
    found = np.asarray(forced(translator.model, batch))[..., 1:][..., np.argsort(rows)]
    return [row[is_real] for row, is_real in zip(found, batch.target > 0, strict=True)]


def _load_pretrained(model: str, test: Path, folder: Path) -> Any:
    """Make a run of the pretrained model in `folder`, without training, and return its
    translator."""
    data, train = {"source_prefix": PREFIX, "test": test}, {"epochs": 0, "evaluate": False}
    decode = SEARCH | {"split_sentences": False}  # transformers does not split lines either
    settings = {"model.pretrained": model, "data": data, "train": train, "decode": decode}
    jaxmt.train("pretrained", folder, settings)
    return jaxmt.load(folder)


def _largest_gap(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    return max(float(abs(x - y).max()) for x, y in zip(ours, theirs, strict=True))


def compare_logits(model: str, test: Path, folder: Path) -> dict[str, Any]:
    """Return the largest differences between the two libraries' logits. transformers also runs in
    float64, which shows how much of a difference is due to float32's rounding."""
    split = user_files.from_files(str(test), ("en", "de")).read()
    pairs = split.sources[:COMPARED], split.targets[:COMPARED]
    ours = logits(_load_pretrained(model, test, folder), *pairs)
    theirs, exact = (Peer(model, PREFIX, x).logits(*pairs) for x in ("float32", "float64"))
    return {
        "pairs": COMPARED,
        "largest_logit": max(float(abs(x).max()) for x in exact),
        "largest_gap": _largest_gap(ours, theirs),
        "largest_gap_to_float64": _largest_gap(ours, exact),
        "peers_largest_gap_to_float64": _largest_gap(theirs, exact),
    }


def compare_search(model: str, test: Path, folder: Path) -> dict[str, Any]:
    """Translate the test set with both libraries, and return their BLEU, their processor time and
    the number of identical lines."""
    split = user_files.from_files(str(test), ("en", "de")).read()
    translator, peer = _load_pretrained(model, test, folder), Peer(model, PREFIX)
    searches = {
        "jaxmt": translator.translate,
        "transformers": lambda x: peer.translate(x, int(SEARCH["beam_size"]), peer.limits(x)),
    }
    figures: dict[str, Any] = {"model": model, "test": test.name, "search": SEARCH}
    texts, bleu = [], sacrebleu.BLEU()
    for name, search in searches.items():
        started = time.process_time()
        texts.append(search(split.sources))
        score = bleu.corpus_score(texts[-1], [split.targets]).score
        figures[name] = {"bleu": score, "processor_seconds": time.process_time() - started}
    same = sum(ours == theirs for ours, theirs in zip(*texts, strict=True))
    return figures | {"lines": len(texts[0]), "same": same, "signature": str(bleu.get_signature())}


def compare_serving(model: str, test: Path, folder: Path) -> dict[str, Any]:
    """Export the model for CTranslate2 in each number type, translate the test set with the code in
    the export's README, and return each one's BLEU, processor time and file size."""
    split = user_files.from_files(str(test), ("en", "de")).read()
    _load_pretrained(model, test, folder)
    figures: dict[str, Any] = {"model": model, "test": test.name, "search": SEARCH}
    texts = []
    for name in "ctranslate2", "ctranslate2-int8":
        jaxmt.export(folder, served := folder.with_name(name), format=name)
        translate, started = readme_names(served)["translate"], time.process_time()
        texts.append(translate(split.sources))
        figures[name] = {
            "processor_seconds": time.process_time() - started,
            "bleu": sacrebleu.corpus_bleu(texts[-1], [split.targets]).score,
            "megabytes": (served / "model.bin").stat().st_size / 1e6,
        }
    same = sum(exact == rounded for exact, rounded in zip(*texts, strict=True))
    return figures | {"lines": len(texts[0]), "same": same}


def readme_code(folder: Path) -> str:
    """Return the Python code in the README of an export for CTranslate2."""
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)
    return code


def readme_names(folder: Path) -> dict[str, Any]:
    """Run the code in the README of an export for CTranslate2, and return the names it defines."""
    code, names = readme_code(folder), runpy.run_path(str(folder / "tokenizer.py"))
    with contextlib.chdir(folder):
        exec(code.replace("from tokenizer import Tokenizer", ""), names)
    return names


def _machine() -> dict[str, Any]:
    return run_kernel("machine") | software() | {"transformers": metadata.version("transformers")}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.pretrained", description=__doc__)
    add = parser.add_argument
    add("--test", type=Path, metavar="PREFIX", help="the raw test set, in PREFIX.en and PREFIX.de")
    add(
        "--output",
        type=Path,
        metavar="FILE",
        required=True,
        help="the JSON file for the results; other parts in it are kept",
    )
    add("--parts", nargs="*", choices=PARTS, default=PARTS)
    add(
        "--table",
        type=Path,
        metavar="SWEEP",
        help="also store the report of this sweep of pretrained:multi30k",
    )
    given = parser.parse_args()
    if given.parts and not given.test:
        parser.error("the comparisons need --test")
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        runs = {model: (model, given.test, Path(scratch, model)) for model in MODELS}
        if "logits" in given.parts:
            results["logits"] = {model: compare_logits(*run) for model, run in runs.items()}
        if "search" in given.parts:
            results["search"] = compare_search(*runs[MODELS[0]])
        if "serving" in given.parts:
            results["serving"] = compare_serving(*runs[MODELS[0]])
    results = {name: part | {"machine": _machine()} for name, part in results.items()}
    results |= {"table": files.read_json(given.table / "report.json")} if given.table else {}
    kept = files.read_json(given.output) if given.output.exists() else {}
    files.write_json(given.output, kept | results)


if __name__ == "__main__":
    process.set_up()
    main()
